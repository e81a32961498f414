"""What this machine offers, and how a process lives on it."""

import atexit
import ctypes
import gc
import math
import os
import platform
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_GC_THRESHOLDS = 10_000, 10, 100
_LIBRARIES = ("pipeline-alex", "torch", "timm", "transformers", "numpy", "pillow", "hickle", "h5py")
_QUOTA_FILES = {
    "sys/fs/cgroup": ("cpu.max",),
    "sys/fs/cgroup/cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us"),
    "sys/fs/cgroup/cpu,cpuacct": ("cpu.cfs_quota_us", "cpu.cfs_period_us"),
}
_QUIETLY: dict[str, Any] = {"capture_output": True, "check": True, "timeout": 120}
_ASK_TORCH = """from torch import cuda
gpus = range(cuda.device_count() if cuda.is_available() else 0)
print(min((cuda.get_device_properties(gpu).total_memory for gpu in gpus), default=0))"""


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def usable_cores() -> int:
    """Cores that this process may use. It ignores OMP_NUM_THREADS, which the engines set apart."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_cpu_quotas(Path("/"))])


def _cpu_quotas(root: Path) -> Iterator[int]:
    """In cores: of this process's control group and those above it, under cgroup v2 or v1."""
    groups = {"/"}  # a container sees its own group as the top
    with suppress(OSError):
        lines = (line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().split("\n"))
        groups |= {line[2] for line in lines if line[2:] and {"", "cpu"} & {*line[1].split(",")}}
    for group in {above for name in groups for above in (Path(name), *Path(name).parents)}:
        for mount, names in _QUOTA_FILES.items():
            with suppress(OSError, ValueError):
                folder = root / mount / group.relative_to("/")
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if int(quota) > 0:
                    yield math.ceil(int(quota) / int(period))


def cpu_has_bfloat16() -> bool:
    with suppress(OSError):
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return False


def has_nvidia_gpu() -> bool:
    """By the driver, which answers at once. Whether torch can use it is another matter."""
    with suppress(OSError, subprocess.SubprocessError):
        return bool(subprocess.run(["nvidia-smi", "-L"], **_QUIETLY).stdout.strip())
    return False


def gpu_gigabytes() -> float:
    """Of the smallest GPU that training would find, or 0. Torch is asked in a process apart."""
    with suppress(OSError, subprocess.SubprocessError, ValueError, IndexError):
        found = subprocess.run([sys.executable, "-c", _ASK_TORCH], **_QUIETLY)
        return int(found.stdout.split()[-1]) / 2**30
    return 0


def keep_freed_memory() -> None:
    """glibc would hand each step's activations back to the kernel, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it takes
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def spare_garbage_collection() -> None:
    """For a command's own process, where walking the libraries' objects is a fifth of start-up."""
    gc.set_threshold(*_GC_THRESHOLDS)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """Or the objects are all walked once more at the end."""
    gc.freeze()
    if "triton" in sys.modules:  # it would then print a page about the objects that are left
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def exit_with_parent(parent: int) -> None:
    """End this process once `parent` has gone, even if that was by kill -9."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

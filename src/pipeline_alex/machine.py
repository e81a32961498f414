"""What this machine offers, and how a process lives on it."""

import ctypes
import math
import os
import platform
import threading
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_LIBRARIES = ("pipeline-alex", "torch", "timm", "transformers", "numpy", "pillow", "hickle", "h5py")


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def usable_cores() -> int:
    """Cores that this process may use. It ignores OMP_NUM_THREADS, which the engines set apart."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def keep_freed_memory() -> None:
    """glibc would hand each step's activations back to the kernel, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it takes
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def exit_with_parent(parent: int) -> None:
    """End this process once `parent` has gone, even if that was by kill -9."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

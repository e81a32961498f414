import platform
import subprocess
import sys

import pytest

from pipeline_alex import machine

STEPS = """
import resource, sys
from pipeline_alex.machine import keep_freed_memory

def step():
    return len([bytearray(b"x") * 2**22 for _ in range(8)])

if sys.argv[1] == "kept":
    keep_freed_memory()
step()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(20):
    step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it sets glibc's allocator")
def test_later_steps_reuse_the_pages_of_the_first():
    plain, kept = (
        int(subprocess.check_output([sys.executable, "-c", STEPS, mode]))
        for mode in ("plain", "kept")
    )
    assert kept * 10 < plain


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        (
            "0::/a/b",
            {"cpu.max": "max 100000", "a/cpu.max": "250000 100000", "a/b/cpu.max": "9 1"},
            3,
        ),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "4:cpu,cpuacct:/job",
            {"cpu/job/cpu.cfs_quota_us": "4", "cpu/job/cpu.cfs_period_us": "2"},
            2,
        ),
        ("4:cpu:/host/job", {"cpu/cpu.cfs_quota_us": "10", "cpu/cpu.cfs_period_us": "2"}, 5),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "2"}, None),
        ("0::/a\n3:memory:/b", {"b/cpu.max": "1 1"}, None),
    ],
)
def test_the_tightest_quota_above_the_process_is_found(tmp_path, groups, files, cores):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert min(machine._cpu_quotas(tmp_path), default=None) == cores

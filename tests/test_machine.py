import platform
import subprocess
import sys

import pytest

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

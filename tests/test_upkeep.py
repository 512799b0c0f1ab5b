import platform
import subprocess
import sys

import pytest

FRAGMENT_THE_HEAP = """
import psutil
from storysofar.launch.heap import Heap

heap, blocks = Heap(), [b"x" * (50_000 + at) for at in range(1000)]
del blocks[:-1]  # The last one keeps glibc from cutting the heap short by itself.
before = psutil.Process().memory_info().rss
heap.shrink()
print((before - psutil.Process().memory_info().rss) // 10**6)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is asked to give memory back.")
def test_freed_memory_goes_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", FRAGMENT_THE_HEAP])) >= 40

"""Memory that the driver's compiler frees must stay with the process."""

import platform

import pytest

from tests.runtime.support import run_python

PROGRAM = """
import ctypes, os, resource
from kaio.runtime._backends._cuda._code import keep_compiler_heap

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
if os.environ["MODE"] == "keep":
    keep_compiler_heap()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [libc.malloc(1 << 16) for _ in range(110)]
    for block in blocks:
        ctypes.memset(block, 1, 1 << 16)
    for block in blocks:
        libc.free(block)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def page_faults(mode):
    return int(run_python(PROGRAM, MODE=mode).stdout)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_repeated_compilations_take_no_page_faults():
    usual = page_faults("plain")
    if usual < 100:
        pytest.skip("this allocator keeps the memory anyway")
    assert page_faults("keep") < usual / 10

"""Compiles the programs in cuda/ to PTX, and runs their kernels."""

import functools
from pathlib import Path

import numpy as np

from kaio.ir import Target
from kaio.runtime._backends._backend import JitOptions
from kaio.runtime._formats._nvrtc import CudaSource, compile_cuda
from tests.corpus.expected import BLOCK, COOPERATIVE, EXPECTED, FIRST_SM, SIZE, X

MODES = {"optimised": [], "lineinfo": ["-lineinfo"], "debug": ["-G"]}


@functools.cache
def compiled(program, target, mode):
    path = Path(__file__).with_name("cuda") / f"{program}.cu"
    flags = ["-std=c++17", "--device-int128", *MODES[mode]]
    source = CudaSource(path.read_text(encoding="utf-8"), path, flags=flags)
    return compile_cuda(source, Target(target), False, JitOptions()).ptx


def kernels_of(program, target):
    return [name for name in EXPECTED[program] if Target(target).sm >= FIRST_SM.get(name, 0)]


def launch(module, name):
    out = np.zeros(SIZE, np.int32)
    module.function(name).configure(SIZE // BLOCK, BLOCK, cooperative=name in COOPERATIVE)(X, out)
    return out


def check(module, program, name):
    expected = EXPECTED[program][name]
    tolerance = 1.5 if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(launch(module, name), expected, rtol=0, atol=tolerance)

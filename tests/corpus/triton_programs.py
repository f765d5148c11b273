"""Runs the PTX of the kernels in triton_kernels/, and says what they must give."""

import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

with zipfile.ZipFile(Path(__file__).with_name("triton_kernels") / "ptx.zip") as _archive:
    PROGRAMS = json.loads(_archive.read("ptx.json"))
_SCRATCH_BYTES = 1024


class Case(NamedTuple):
    inputs: list
    expected: np.ndarray
    #: The arguments after the output.
    sizes: tuple = ()
    grid: int = 1
    tolerance: float = 0


def _softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _collatz(n):
    return 0 if n == 1 else 1 + _collatz(3 * n + 1 if n % 2 else n // 2)


def _cases():
    random = np.random.default_rng(0)
    reals = random.standard_normal((16, 128), np.float32)
    small = random.integers(0, 32, (32, 16), np.int32)
    ragged, halves = reals.ravel()[:624].reshape(3, 208), reals.reshape(64, 32).astype(np.float16)
    narrow = reals.astype(ml_dtypes.bfloat16)
    centred = narrow.astype(np.float32) - narrow.astype(np.float32).mean(axis=1, keepdims=True)
    whole = small.reshape(4, 128).astype(np.float32)
    starts = np.array([1, 6, 7, 12])
    yield "softmax", Case([ragged], _softmax(ragged), (208,), 3, 1e-6)
    yield "layer_norm", Case([narrow], centred / centred.std(1, keepdims=True), tolerance=1e-5)
    yield "scan_columns", Case([small], small.cumsum(axis=0, dtype=np.int32))
    yield "sort", Case([small], np.sort(small.ravel()[:256]))
    yield "transpose", Case([halves], halves.T)
    yield "histogram", Case([small], np.bincount(small.ravel()).astype(np.int32), grid=2)
    yield "argmax", Case([reals], reals[:8].argmax(axis=1).astype(np.int32))
    yield "locked_sum", Case([whole, np.zeros(1, np.int32)], whole.sum(axis=0), grid=4)
    yield "atomic_maximum", Case([reals], reals.reshape(-1, 4).max(axis=0), grid=16)
    yield "collatz", Case([starts], np.array([*map(_collatz, starts)], np.int32), grid=4)
    a, b = random.integers(-4, 5, (2, 64, 160))
    formats = {"bf16": ml_dtypes.bfloat16, "tf32": "f4", "fp8": ml_dtypes.float8_e4m3fn}
    for name, dtype in (formats | {"i8": "i1", "tma": "f2"}).items():
        product = (a @ b.T).astype("i4" if name == "i8" else "f4")
        yield f"matmul_{name}", Case([a.astype(dtype), b.astype(dtype)], product, (160,))
    q, k, v = (random.standard_normal((3, 192, 32)) / 2).astype(np.float16)
    mixed = _softmax(q[:64].astype(np.float32) @ k.T) @ v
    yield "attention", Case([q, k, v], mixed, (192,), tolerance=1e-3)


CASES = dict(_cases())


def check(device, program):
    compiled, name = PROGRAMS[program], program.split()[0]
    case = CASES[name]
    out = np.zeros(case.expected.shape, case.expected.dtype)
    # Triton adds two pointers, of which the first is to room for tensor maps.
    scratch = [np.zeros(_SCRATCH_BYTES, np.uint8) for _ in range(2)]
    function = device.load_ptx(compiled["ptx"]).function(name)
    start = function.configure(
        case.grid, compiled["threads"], shared_bytes=compiled["shared_bytes"]
    )
    start(*case.inputs, out, *case.sizes, *scratch)
    np.testing.assert_allclose(out, case.expected, rtol=0, atol=case.tolerance)

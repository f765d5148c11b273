"""The gate of a SwiGLU layer, `silu(gate) * up`, in one pass over memory and for any float type."""

import math
from typing import TypeVar

import numpy as np

import kaio
from kaio import Array, bf16, f16, f32, f64

T = TypeVar("T", f16, bf16, f32, f64)


def silu(x):
    """A kernel can call any plain function."""
    return x / (1 + math.exp(-x))


@kaio.kernel
def silu_gate(gate: Array[T], up: Array[T], out: Array[T]):
    i = kaio.global_idx.x
    if i < len(out):
        out[i] = silu(f32(gate[i])) * up[i]  # computed in f32, and rounded once by the store


def main(n=10_000):
    rng = np.random.default_rng(0)
    for dtype, tolerance in (np.float32, 1e-6), (np.float16, 1e-3):
        gate, up = rng.normal(0, 3, (2, n)).astype(dtype)
        out = np.empty(n, dtype)
        silu_gate.over(n)(gate, up, out)  # compiled once for each dtype

        wide = gate.astype(np.float64)
        np.testing.assert_allclose(out, wide / (1 + np.exp(-wide)) * up, rtol=tolerance, atol=1e-7)
        print(f"the SiLU gate of {n} {out.dtype} values matches NumPy")


if __name__ == "__main__":
    main()

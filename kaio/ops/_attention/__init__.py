"""`kaio.ops.attention`."""

import math
from typing import Any

import kaio
from kaio import bf16, f16, f32, f64
from kaio._operators._options import as_flag, as_float
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result
from kaio.ops._attention._launches import add_launches

_WIDEST_HEAD, _LONGEST = 256, 2**30


def attention(
    q: Any, k: Any, v: Any, causal: bool = False, scale: float | None = None, *, out: Any = None
) -> Any:
    """Return `softmax(q @ k.T * scale) @ v` for arrays of [batch, heads, length, dim].

    `k` and `v` may have fewer heads, each of which then serves a run of `q`'s. `scale` is
    `1 / sqrt(dim)` unless given. With `causal`, the last query sees every key, and each one before
    it a key fewer. A query that sees none gives zeros.
    """
    causal = as_flag("attention", "causal", causal)
    binary_scale = (
        None if scale is None else as_float("attention", "scale", scale) * math.log2(math.e)
    )
    # Masks and maxima can be taken before the scale is applied only if it keeps the order.
    keeps_order = binary_scale is None or 2.0**-60 < binary_scale < 2.0**60
    return ATTENTION({"q": q, "k": k, "v": v, "scale": binary_scale}, out, causal, keeps_order)


def _results(arguments: tuple[Any, ...], *_: Any) -> list[Result]:
    q, k, v, _scale = arguments
    if not q.dtype is k.dtype is v.dtype or q.dtype not in (f16, bf16, f32, f64):
        raise kaio.ArgumentError(
            "arguments 'q', 'k' and 'v' must all be of f16, bf16, f32 or f64, and are of "
            f"{q.dtype}, {k.dtype} and {v.dtype}"
        )
    if problem := _mismatch(q.shape, k.shape, v.shape):
        raise kaio.ArgumentError(
            f"arguments 'q', 'k' and 'v' have the shapes {q.shape}, {k.shape} and {v.shape}, but "
            f"{problem}"
        )
    return [Result(q.dtype, (*q.shape[:3], v.shape[3]))]


def _mismatch(q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...]) -> str | None:
    if not len(q) == len(k) == len(v) == 4:
        return "each must be [batch, heads, length, dim]"
    if k[:3] != v[:3]:
        return "'k' and 'v' may differ only in their last size"
    if (q[0], q[3]) != (k[0], k[3]):
        return "'q' and 'k' must agree in their first and last sizes"
    if q[1] % k[1] if k[1] else q[1]:
        return "the heads of 'q' must be a multiple of those of 'k'"
    if max(q[3], v[3]) > _WIDEST_HEAD:
        return f"a head can have at most {_WIDEST_HEAD} elements"
    return f"a length can be at most {_LONGEST}" if max(q[2], k[2]) > _LONGEST else None


ATTENTION = PlannedOperator(
    "attention", _results, add_launches, arrays=("q", "k", "v"), no_overlap=("q", "k", "v")
)

"""`kaio.ops.attention`."""

# mypy: disable-error-code="no-any-return"

import math
from typing import Any, Literal, overload

import kaio
from kaio import bf16, f16, f32, f64
from kaio._operators._backward import Backward
from kaio._operators._options import as_flag, as_float
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Splitting
from kaio._operators._views import Result
from kaio.ops._attention._backward import gradients, gradients_of_result
from kaio.ops._attention._launches import add_launches
from kaio.ops._typing import AnyArray, ArrayT

_MAX_HEAD_DIM, _MAX_LENGTH = 256, 2**30


@overload
def attention(
    q: AnyArray[ArrayT],
    k: AnyArray[ArrayT],
    v: AnyArray[ArrayT],
    causal: bool = False,
    scale: float | None = None,
    *,
    return_lse: Literal[False] = False,
    deterministic: bool = True,
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT: ...
@overload
def attention(
    q: AnyArray[ArrayT],
    k: AnyArray[ArrayT],
    v: AnyArray[ArrayT],
    causal: bool = False,
    scale: float | None = None,
    *,
    return_lse: Literal[True],
    deterministic: bool = True,
    out: tuple[AnyArray[ArrayT], AnyArray[ArrayT]] | None = None,
) -> tuple[ArrayT, ArrayT]: ...
def attention(
    q: AnyArray[ArrayT],
    k: AnyArray[ArrayT],
    v: AnyArray[ArrayT],
    causal: bool = False,
    scale: float | None = None,
    *,
    return_lse: bool = False,
    deterministic: bool = True,
    out: Any = None,
) -> Any:
    """Compute scaled dot-product attention, `softmax(q @ k.T * scale) @ v`.

    torch and JAX can differentiate it once. The memory use of both passes is linear in the lengths.

    Args:
        q: Queries of shape `(batch, heads, queries, dim)`, of `f16`, `bf16`, `f32` or `f64`.
        k: Keys of shape `(batch, key_heads, keys, dim)`, of the same dtype. `key_heads` must divide
            `heads`, and each key head serves that many consecutive query heads.
        v: Values of shape `(batch, key_heads, keys, value_dim)`, of the same dtype.
        causal: Whether to mask later keys. The last query sees every key, and each earlier query
            one key fewer. torch's `is_causal` is the same only for equal lengths.
        scale: The factor of the scores. The default is `1 / sqrt(dim)`.
        return_lse: Whether to return the log-sum-exp of each query's scaled scores too. Gradients
            pass through it.
        deterministic: If False, the last bits of the gradient of `q` may differ from run to run.
        out: The array for the result, or a pair with `return_lse`. It must not overlap an input.

    Returns:
        An array of shape `(batch, heads, queries, value_dim)` with the inputs' dtype. A query that
        sees no key gives zeros. With `return_lse`, a pair of that and an array of shape
        `(batch, heads, queries)`, of `f32`, or of `f64` for `f64`. It has `-inf` for such a query.

    Raises:
        ArgumentError: If the shapes or dtypes are not as above, `dim` or `value_dim` exceeds 256, a
            length exceeds 2**30, or `out` doesn't match the result or overlaps an input.

    Examples:
        With equal scores, each query gets the mean of the values that it sees.

        >>> import numpy as np
        >>> import kaio
        >>> q = k = np.zeros((1, 1, 3, 8), np.float32)
        >>> v = np.array([2, 4, 9], np.float32).reshape(1, 1, 3, 1)
        >>> kaio.ops.attention(q, k, v, causal=True).ravel().round(3)
        array([2., 3., 5.], dtype=float32)
        >>> _, lse = kaio.ops.attention(q, k, v, causal=True, return_lse=True)
        >>> np.exp(lse).ravel().round(3)
        array([1., 2., 3.], dtype=float32)
    """
    causal = as_flag("attention", "causal", causal)
    binary_scale = (
        None if scale is None else as_float("attention", "scale", scale) * math.log2(math.e)
    )
    # The kernel can apply the scale after masking and taking the maximum only if scaling keeps the
    # scores' order, so it must be positive and neither tiny nor huge.
    keeps_order = binary_scale is None or 2.0**-60 < binary_scale < 2.0**60
    if deterministic is not True:
        deterministic = as_flag("attention", "deterministic", deterministic)
    with_lse = return_lse is not False and as_flag("attention", "return_lse", return_lse)
    return (ATTENTION_WITH_LSE if with_lse else ATTENTION)(
        {"q": q, "k": k, "v": v, "scale": binary_scale}, out, causal, keeps_order, deterministic
    )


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


def _results_with_lse(arguments: tuple[Any, ...], *_: Any) -> list[Result]:
    (out,) = _results(arguments)
    return [out, Result(f64 if out.dtype is f64 else f32, out.shape[:3])]


def _mismatch(q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...]) -> str | None:
    if not len(q) == len(k) == len(v) == 4:
        return "each must be [batch, heads, length, dim]"
    if k[:3] != v[:3]:
        return "'k' and 'v' may differ only in their last size"
    if (q[0], q[3]) != (k[0], k[3]):
        return "'q' and 'k' must agree in their first and last sizes"
    if q[1] % k[1] if k[1] else q[1]:
        return "the heads of 'q' must be a multiple of those of 'k'"
    if max(q[3], v[3]) > _MAX_HEAD_DIM:
        return f"a head can have at most {_MAX_HEAD_DIM} elements"
    return f"a length can be at most {_MAX_LENGTH}" if max(q[2], k[2]) > _MAX_LENGTH else None


def _keeping_lse(arguments: dict[str, Any], _wanted: Any, *options: Any) -> dict[str, Any]:
    """The forward of a call that will be differentiated."""
    if "out" in arguments or "out[0]" in arguments:
        raise ATTENTION.in_place_error("out")
    return dict(zip(("out", "lse"), ATTENTION_WITH_LSE(arguments, None, *options), strict=True))


def _operator(results: Any, backward: Any, outputs: list[str]) -> PlannedOperator:
    arrays = ("q", "k", "v")
    derivative = Backward("attention", backward, outputs, options=3, forward=_keeping_lse)
    splitting = Splitting({"out[1]": "batch head _", "*": "batch head _ _"})
    return PlannedOperator(
        "attention",
        results,
        add_launches,
        arrays,
        arrays,
        derivative,
        splitting=splitting,
        autocast=arrays,
    )


ATTENTION = _operator(_results, gradients_of_result, ["out"])
ATTENTION_WITH_LSE = _operator(_results_with_lse, gradients, ["out", "lse"])

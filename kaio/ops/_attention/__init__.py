"""`kaio.ops.attention`."""

# mypy: disable-error-code="no-any-return, comparison-overlap"

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from kaio import f32, f64
from kaio._operators._backward import Backward
from kaio._operators._options import as_flag, as_float
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result
from kaio.ops._attention._arguments import (
    ARRAYS,
    MODERATE,
    Options,
    check_extras,
    check_shapes,
    optional_arguments,
)
from kaio.ops._attention._backward import check_wanted, gradients, gradients_of_result
from kaio.ops._attention._launches import add_launches
from kaio.ops._attention._splitting import AttentionSplitting
from kaio.ops._typing import AnyArray, ArrayT


class _Keywords(TypedDict, total=False):
    window: tuple[int | None, int | None] | None
    softcap: float | None
    bias: Any
    sinks: Any
    score: Callable[..., Any] | None
    mask: Any
    operands: Sequence[Any]
    blocks: Any
    dropout: float
    seed: Any
    starts: Any
    key_starts: Any
    key_lengths: Any
    pages: Any
    deterministic: bool


@overload
def attention(
    q: AnyArray[ArrayT],
    k: AnyArray[ArrayT],
    v: AnyArray[ArrayT],
    causal: bool = False,
    scale: float | None = None,
    *,
    return_lse: Literal[False] = False,
    out: AnyArray[ArrayT] | None = None,
    **options: Unpack[_Keywords],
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
    out: tuple[AnyArray[ArrayT], AnyArray[ArrayT]] | None = None,
    **options: Unpack[_Keywords],
) -> tuple[ArrayT, ArrayT]: ...
def attention(
    q: AnyArray[ArrayT],
    k: AnyArray[ArrayT],
    v: AnyArray[ArrayT],
    causal: bool = False,
    scale: float | None = None,
    *,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    bias: AnyArray[ArrayT] | None = None,
    sinks: AnyArray[ArrayT] | None = None,
    score: Callable[..., Any] | None = None,
    mask: Callable[..., Any] | AnyArray[ArrayT] | None = None,
    operands: Sequence[Any] = (),
    blocks: AnyArray[ArrayT] | None = None,
    dropout: float = 0.0,
    seed: int | AnyArray[ArrayT] | None = None,
    starts: AnyArray[ArrayT] | None = None,
    key_starts: AnyArray[ArrayT] | None = None,
    key_lengths: AnyArray[ArrayT] | None = None,
    pages: AnyArray[ArrayT] | None = None,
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
        window: `(left, right)`: a query sees so many keys before its own and after it. Its own is
            found as for `causal`. None on a side sets no limit there.
        softcap: If given, each scaled score `s` becomes `softcap * tanh(s / softcap)`.
        bias: Floats that broadcast to `(batch, heads, queries, keys)`, and are added next.
        sinks: One more logit for each head, which takes a share of the weights and has no value.
        score: `score(s, at, *operands)` returns the score that replaces `s`. `at` has the integers
            `batch`, `head`, `query` and `key`. It is compiled into the kernel.
        mask: `mask(at, *operands)` returns whether the query sees the key. It may also be an
            array of booleans that broadcasts as `bias` does.
        operands: Arrays and numbers for the two functions, which get no gradients.
        blocks: What `attention_blocks` gave for this mask, to save finding it again.
        dropout: The probability with which a weight is dropped.
        seed: An integer, or an array of one, that decides which are. For torch's tensors the
            default comes from torch's generator.
        starts: For sequences that are packed into a batch of 1, the row at which each starts, and
            last the row at which they end.
        key_starts: The same for `k` and `v`. The default is `starts`.
        key_lengths: Each sequence's number of keys. Later ones are ignored, whatever they hold.
        pages: A page table of shape `(sequences, most pages)`, with `key_lengths`. `k` and `v` then
            have the shape `(pages, key_heads, page size, dim)`, and there is no gradient.
        return_lse: Whether to return the log-sum-exp of each query's final scores too.
            Gradients pass through it.
        deterministic: If False, the last bits of the gradient of `q` may differ from run to run.
        out: The array for the result, or a pair with `return_lse`. It must not overlap an input.

    Returns:
        An array of shape `(batch, heads, queries, value_dim)` with the inputs' dtype. A query that
        sees no key gives zeros. With `return_lse`, a pair of that and an array of shape
        `(batch, heads, queries)`, of `f32`, or of `f64` for `f64`. It has `-inf` for such a query.

    Raises:
        ArgumentError: If the shapes or dtypes are not as above, `dim` or `value_dim` exceeds 256, a
            length exceeds 2**30, options don't go together, or `out` doesn't match the result or
            overlaps an input.
        CompileError: If `score` or `mask` is not valid kernel code.
        KernelError: On the simulator and in checked mode, for a bad offset, length or page number.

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
        >>> def is_even(at):
        ...     return at.key % 2 == 0
        >>> kaio.ops.attention(q, k, v, mask=is_even, window=(1, 1)).ravel().round(3)
        array([2. , 5.5, 9. ], dtype=float32)
    """
    causal = as_flag("attention", "causal", causal)
    binary_scale = (
        None if scale is None else as_float("attention", "scale", scale) * math.log2(math.e)
    )
    # The kernel can apply the scale after masking and taking the maximum only if scaling keeps the
    # scores' order, so it must be positive and neither tiny nor huge.
    keeps_order = binary_scale is None or 1 / MODERATE < binary_scale < MODERATE
    if deterministic is not True:
        deterministic = as_flag("attention", "deterministic", deterministic)
    with_lse = return_lse is not False and as_flag("attention", "return_lse", return_lse)
    operator = ATTENTION_WITH_LSE if with_lse else ATTENTION
    arguments = {"q": q, "k": k, "v": v, "scale": binary_scale}
    if (
        window is softcap is bias is sinks is score is mask is blocks is None
        and starts is key_starts is key_lengths is pages is None
        and (type(operands), type(dropout)) == (tuple, float)
        and not (operands or dropout)
    ):
        return operator(arguments, out, causal, keeps_order, deterministic, (), None, None)
    given: dict[str, Any] = {"window": window, "softcap": softcap, "bias": bias, "sinks": sinks}
    given |= {"score": score, "mask": mask, "operands": operands, "blocks": blocks}
    given |= {"seed": seed, "starts": starts, "key_starts": key_starts, "key_lengths": key_lengths}
    given |= {"pages": pages, "dropout": dropout}
    more, *functions = optional_arguments("attention", q, given)
    options = causal, keeps_order, deterministic, tuple(more), *functions
    return operator(arguments | more, out, *options)


def _results(arguments: tuple[Any, ...], *options: Any) -> list[Result]:
    (q, k, v), own = arguments[:3], Options(*options)
    check_shapes(q, k, v, extras := own.extras(arguments))
    check_extras(q, k, extras, own)
    return [Result(q.dtype, (*q.shape[:3], v.shape[3]))]


def _results_with_lse(arguments: tuple[Any, ...], *options: Any) -> list[Result]:
    (out,) = _results(arguments, *options)
    return [out, Result(f64 if out.dtype is f64 else f32, out.shape[:3])]


def _keeping_lse(arguments: dict[str, Any], wanted: Any, *options: Any) -> dict[str, Any]:
    """The forward of a call that will be differentiated."""
    if "out" in arguments or "out[0]" in arguments:
        raise ATTENTION.in_place_error("out")
    check_wanted(wanted, Options(*options))
    return dict(zip(("out", "lse"), ATTENTION_WITH_LSE(arguments, None, *options), strict=True))


class _EveryName:
    def __contains__(self, name: object) -> bool:
        return True


def _operator(results: Any, backward: Any, outputs: list[str]) -> PlannedOperator:
    return PlannedOperator(
        "attention",
        results,
        add_launches,
        ARRAYS,
        _EveryName(),
        Backward("attention", backward, outputs, 1, takes_wanted=True, forward=_keeping_lse),
        splitting=AttentionSplitting(["out[1]"]),
        autocast=("q", "k", "v"),
    )


ATTENTION = _operator(_results, gradients_of_result, ["out"])
ATTENTION_WITH_LSE = _operator(_results_with_lse, gradients, ["out", "lse"])

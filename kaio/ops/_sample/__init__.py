"""`kaio.ops.sample`."""

# mypy: disable-error-code="no-any-return"

import math
import numbers
from typing import Any

import kaio
from kaio import i64
from kaio._errors import type_name
from kaio._operators._options import as_float, plain
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result, View, broadcast_shape
from kaio.ops._axes import merge_leading_axes
from kaio.ops._checks import check_floats, check_integers
from kaio.ops._sample import _kernel
from kaio.ops._typing import AnyArray, ArrayT

_SETTINGS = "temperature", "top_k", "top_p", "seed"
#: Tokens are numbered in 32 bits, with room for a last run that is not whole.
_MOST_TOKENS = 2**30


def sample(
    logits: AnyArray[ArrayT],
    *,
    temperature: Any = 1.0,
    top_k: Any = None,
    top_p: Any = None,
    seed: Any,
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Draw one token from each row of logits, with the probabilities of their softmax.

    Tokens rank by logit, and by lowest index among equals. NaN counts as `-inf`, and neither is
    drawn. If a row has `+inf`, only those tokens are drawn. A row with nothing to draw gives 0.

    Each setting is a number, or an array that broadcasts to the result. A graph's replay reads the
    arrays again. Their values are not checked: one that is out of range counts as the nearest in
    range.

    Args:
        logits: An array of `f16`, `bf16`, `f32` or `f64`, with the tokens on its last axis.
        temperature: What the logits are divided by. With 0, the result is the first in rank.
        top_k: Keep only so many tokens, the first in rank. `None` and 0 keep all.
        top_p: Of those, keep only the fewest that have at least this share of their probability,
            from 0 to 1. The first is always kept. `None` keeps all.
        seed: An integer of up to 64 bits. Rows that share one seed get independent draws. With a
            seed for each row, a row's token doesn't depend on its place in the batch. Change the
            seed for every step.
        out: The array for the result.

    Returns:
        The tokens' indices: an array of `i64`, with the shape of `logits` without its last axis.

    Raises:
        ArgumentError: If a shape or dtype is not as above, a number is out of range, a row has no
            tokens, or `out` doesn't match the result or overlaps an input.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> logits = np.array([[0.0, 2.0, 1.0], [3.0, -np.inf, 3.0]], np.float32)
        >>> kaio.ops.sample(logits, temperature=0, seed=0).tolist()
        [1, 0]
        >>> int(kaio.ops.sample(logits, top_k=2, top_p=0.9, seed=7)[0]) in (1, 2)
        True
    """
    top_k, top_p = 0 if top_k is None else top_k, 1.0 if top_p is None else top_p
    if _is_number(temperature):
        temperature = as_float("sample", "temperature", temperature)
        _require(0 <= temperature < math.inf, "temperature", "finite and at least 0", temperature)
    if _is_number(top_k):
        top_k = _as_integer("top_k", top_k)
        _require(top_k >= 0, "top_k", "at least 0", top_k)
        top_k = min(top_k, _MOST_TOKENS)
    if _is_number(top_p):
        top_p = as_float("sample", "top_p", top_p)
        _require(0 <= top_p <= 1, "top_p", "from 0 to 1", top_p)
    if _is_number(seed):
        seed = _as_integer("seed", seed)
        if not -(2**63) <= seed < 2**63:
            _require(0 < seed < 2**64, "seed", "an integer of up to 64 bits", seed)
            seed -= 2**64
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    return SAMPLE({"logits": logits, **settings}, out)


def _is_number(setting: Any) -> bool:
    return type(setting) in (int, float) or not hasattr(plain(setting), "shape")


def _as_integer(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if type(value) is bool or not isinstance(number := plain(value), numbers.Integral):
        raise kaio.ArgumentError(
            f"sample: argument {name!r} must be an integer or an array of them, but is of type "
            f"{type_name(value)}"
        )
    return int(number)


def _require(holds: bool, name: str, what: str, value: Any) -> None:
    if not holds:
        raise kaio.ArgumentError(f"sample: {name} must be {what}, not {value!r}")


def _results(arguments: tuple[Any, ...]) -> list[Result]:
    logits, *settings = arguments
    check_floats("logits", logits)
    if not logits.shape or not 0 < logits.shape[-1] <= _MOST_TOKENS:
        raise kaio.ArgumentError(
            f"argument 'logits' needs a last axis of 1 to 2**30 tokens, but has the shape "
            f"{logits.shape}"
        )
    shape = logits.shape[:-1]
    for name, setting in zip(_SETTINGS, settings, strict=True):
        if type(setting) is View:
            (check_integers if name in ("top_k", "seed") else check_floats)(name, setting)
            if broadcast_shape(setting.shape, shape) != shape:
                raise kaio.ArgumentError(
                    f"argument {name!r} has the shape {setting.shape}, which doesn't broadcast to "
                    f"{shape}, that of 'logits' without its last axis"
                )
    return [Result(i64, shape)]


def _plan(plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View]) -> None:
    (logits, *settings), (out,) = arguments, outputs
    rows, seed = math.prod(out.shape), settings[-1]
    shares_seed = type(seed) is not View or math.prod(seed.shape) < rows
    singles = [x.broadcast_to(out.shape) for x in (out, *settings) if type(x) is View]
    logits, out, *arrays = merge_leading_axes([logits, *(x.with_new_axis(0) for x in singles)])
    settings = [arrays.pop(0) if type(each) is View else each for each in settings]
    kernel = _kernel.kernel(_kernel.lanes_for(logits.shape[-1]))
    plan.launch(kernel, rows, logits, out, *settings, int(shares_seed))


SAMPLE = PlannedOperator("sample", _results, _plan, ("logits",), ("logits", *_SETTINGS))

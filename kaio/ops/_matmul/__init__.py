"""`kaio.ops.matmul`: checks its arguments, and runs the plan for arrays like them."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

import kaio
from kaio.ops._call import Call
from kaio.ops._functions import first_like
from kaio.ops._matmul._plan import Plan, plan
from kaio.ops._matmul._shapes import as_product, result_shape
from kaio.ops._views import View

_CACHED_PLANS = 1024


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    epilogue: Callable[..., Any] | None = None,
    operands: tuple[Any, ...] = (),
    tf32: bool = False,
) -> Any:
    """Return `a @ b` as NumPy defines it, for arrays of f16, bf16, f32 or f64 with any strides.

    Sums are kept in f32, or in f64 for f64. `epilogue(total, *operands)` is applied to each before
    it is rounded; an operand is a number, or an array that broadcasts to the result. `tf32` lets
    the tensor cores multiply f32 inputs, which they round to 11 bits.
    """
    if not isinstance(operands, tuple | list):
        raise kaio.ArgumentError("matmul: operands must be a tuple, as in operands=(bias,)")
    if epilogue is None and operands:
        raise kaio.ArgumentError("matmul: operands are for an epilogue, and none was given")
    if epilogue is not None and not callable(epilogue):
        raise kaio.ArgumentError(f"matmul: epilogue must be a function, not {epilogue!r}")
    arrays = {f"operands[{n}]": each for n, each in enumerate(operands) if not _is_number(each)}
    call = Call("matmul", {"a": a, "b": b, **arrays}, out)
    left, right, *given = call.inputs
    result = call.output(left.dtype, result_shape(left, right, *given), elementwise_from=2)
    if 0 not in result.shape:
        views = iter(given)
        extras = tuple(None if _is_number(each) else next(views) for each in operands)
        function = None if epilogue is None else first_like(epilogue)
        launches = _cached_plan(call.device, left, right, result, extras, function, bool(tf32))
        try:
            launches.run(call, operands)
        except kaio.ArgumentError as error:
            # Only a launch knows which numbers it can pass, and it has its own name for them.
            _, found, rest = str(error).partition("argument 'extras[")
            if found:
                raise call.error(f"argument 'operands[{rest}") from None
            raise
    return call.result()


def _is_number(item: Any) -> bool:
    return isinstance(item, numbers.Number | np.generic)


def _check_arity(epilogue: Callable[..., Any], operands: int) -> None:
    try:
        inspect.signature(epilogue, follow_wrapped=False).bind(*range(1 + operands))
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError as error:
        raise kaio.ArgumentError(
            f"matmul: the epilogue can't take the sum and {operands} "
            f"operand{'s' * (operands != 1)}: {error}"
        ) from None


@functools.lru_cache(_CACHED_PLANS)
def _cached_plan(
    device: kaio.Device,
    a: View,
    b: View,
    out: View,
    extras: tuple[View | None, ...],
    epilogue: Callable[..., Any] | None,
    tf32: bool,
) -> Plan:
    if epilogue is not None:
        _check_arity(epilogue, len(extras))
    return plan(device, as_product(a, b, out, extras), epilogue, tf32)

"""`kaio.ops.matmul`."""

import inspect
from collections.abc import Callable
from typing import Any

import kaio
from kaio._operators._functions import first_like
from kaio._operators._options import as_flag
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result, View
from kaio.ops._matmul._launches import add_launches
from kaio.ops._matmul._shapes import as_product, check_dtypes, result_shape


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
    arguments, tf32 = {"a": a, "b": b}, as_flag("matmul", "tf32", tf32)
    if epilogue is None:
        return MATMUL(arguments, out, None, tf32)
    arguments |= {f"operands[{n}]": each for n, each in enumerate(operands)}
    try:
        return MATMUL(arguments, out, first_like(epilogue), tf32)
    except kaio.ArgumentError as error:
        # Only a launch knows which numbers it can pass, and it has its own name for them.
        _, found, rest = str(error).partition("argument 'extras[")
        if found:
            raise kaio.ArgumentError(f"matmul: argument 'operands[{rest}") from None
        raise


def _results(arguments: tuple[Any, ...], epilogue: Any, tf32: bool) -> list[Result]:
    a, b, *operands = arguments
    if None in operands:
        raise kaio.ArgumentError(
            f"argument 'operands[{operands.index(None)}]' must be an array or a number, not None"
        )
    if epilogue is not None:
        _check_arity(epilogue, len(operands))
    check_dtypes(a, b)
    return [Result(a.dtype, result_shape(a, b, *(x for x in operands if type(x) is View)))]


def _check_arity(epilogue: Callable[..., Any], operands: int) -> None:
    try:
        inspect.signature(epilogue, follow_wrapped=False).bind(*range(1 + operands))
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError as error:
        raise kaio.ArgumentError(
            f"the epilogue can't take the sum and {operands} "
            f"operand{'s' * (operands != 1)}: {error}"
        ) from None


def _plan_product(
    plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View], epilogue: Any, tf32: bool
) -> None:
    a, b, *operands = arguments
    add_launches(plan, as_product(a, b, outputs[0], tuple(operands)), epilogue, tf32)


MATMUL = PlannedOperator(
    "matmul", _results, _plan_product, arrays=("a", "b"), no_overlap=("a", "b")
)

"""`kaio.ops.matmul`."""

# mypy: disable-error-code="no-any-return"

import functools
import operator
from collections.abc import Callable
from typing import Any

import kaio
from kaio import f32
from kaio._operators._arrays import is_f16
from kaio._operators._backward import Backward
from kaio._operators._functions import first_like
from kaio._operators._options import as_flag, named_type
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result, View
from kaio.ops._checks import check_function
from kaio.ops._matmul._epilogues import TOTAL, epilogue_gradients
from kaio.ops._matmul._gradients import in_range_of_f16, operand_gradients
from kaio.ops._matmul._launches import add_launches
from kaio.ops._matmul._shapes import as_product, check_dtypes, result_shape
from kaio.ops._matmul._splitting import ProductSplitting
from kaio.ops._typing import AnyArray, ArrayT

#: For a and for b, whether it is given as its transpose. Only the backward sets these flags, as JAX
#: would copy a transposed array.
Transposed = tuple[bool, bool]
_AS_GIVEN = False, False


def matmul(
    a: AnyArray[ArrayT],
    b: AnyArray[ArrayT],
    *,
    out: AnyArray[ArrayT] | None = None,
    epilogue: Callable[..., Any] | None = None,
    operands: tuple[Any, ...] = (),
    tf32: bool = False,
    dtype: Any = None,
) -> ArrayT:
    """Compute `a @ b` as NumPy defines it, with an optional fused epilogue.

    Products are added up in `f32`, or in `f64` for `f64`, and each sum is rounded once.

    Args:
        a: A vector, a matrix or a batch of matrices, of `f16`, `bf16`, `f32` or `f64`.
        b: The right operand, of the same dtype. Batch axes broadcast.
        out: The array for the result. It must not overlap `a` or `b`, but may be in `operands`.
        epilogue: A function of scalars, `epilogue(total, *operands)`, that is applied to each sum
            before it is rounded. Values that it captures are compiled in. Gradients pass through.
        operands: The epilogue's further arguments: numbers, or arrays that broadcast to the result.
        tf32: Whether the tensor cores may multiply `f32` inputs, which they round to 11 bits. It
            has no effect on other dtypes, or before sm_80.
        dtype: The result's dtype, in kaio's, NumPy's or torch's spelling: that of the inputs, which
            is the default, or `f32` for inputs of 16 bits.

    Returns:
        An array of `dtype`, with the shape that NumPy gives `a @ b`.

    Raises:
        ArgumentError: If the shapes or dtypes don't go together, the epilogue can't take the
            operands, or `out` doesn't match the result or overlaps an input unsafely.
        CompileError: If the epilogue is not valid kernel code.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> a = np.array([[1, 2], [3, 4]], np.float32)
        >>> kaio.ops.matmul(a, a).tolist()
        [[7.0, 10.0], [15.0, 22.0]]
        >>> def bias_and_relu(total, bias):
        ...     return max(total + bias, 0)
        >>> bias = np.array([-10, 1], np.float32)
        >>> kaio.ops.matmul(a, a, epilogue=bias_and_relu, operands=(bias,)).tolist()
        [[0.0, 11.0], [5.0, 23.0]]
    """
    arguments, tf32 = {"a": a, "b": b}, as_flag("matmul", "tf32", tf32)
    if epilogue is None and type(operands) is tuple and not operands:
        return MATMUL(arguments, out, None, tf32, dtype, _AS_GIVEN)
    return with_epilogue(MATMUL, arguments, out, epilogue, operands, tf32, dtype, _AS_GIVEN)


def with_epilogue(
    op: PlannedOperator, arguments: Any, out: Any, epilogue: Any, operands: Any, *options: Any
) -> Any:
    """Call an op that takes an epilogue as its first option, and its operands as last arguments."""
    if not isinstance(operands, tuple | list):
        raise kaio.ArgumentError(f"{op.name}: operands must be a tuple, as in operands=(bias,)")
    if epilogue is None and operands:
        raise kaio.ArgumentError(f"{op.name}: operands are for an epilogue, and none was given")
    if epilogue is None:
        return op(arguments, out, None, *options)
    if not callable(epilogue):
        raise kaio.ArgumentError(f"{op.name}: epilogue must be a function, not {epilogue!r}")
    arguments |= {f"operands[{n}]": each for n, each in enumerate(operands)}
    try:
        return op(arguments, out, first_like(epilogue), *options)
    except kaio.ArgumentError as error:
        # A number's range is checked at launch, where the kernel calls the operands `extras`.
        # Report the error under the name that the caller used.
        _, found, rest = str(error).partition("argument 'extras[")
        if found:
            raise kaio.ArgumentError(f"{op.name}: argument 'operands[{rest}") from None
        raise


def _factors(arguments: tuple[Any, ...], transposed: Transposed) -> list[Any]:
    return [x.T if turns else x for x, turns in zip(arguments, transposed, strict=False)]


def _results(
    arguments: tuple[Any, ...], epilogue: Any, tf32: bool, dtype: Any, transposed: Transposed
) -> list[Result]:
    (a, b), operands = _factors(arguments, transposed), arguments[2:]
    check_epilogue(epilogue, operands)
    check_dtypes(a, b)
    result = a.dtype if dtype is None else named_type(dtype)
    if result is not a.dtype and not (result is f32 and a.dtype.bits == 16):
        allowed = f"{a.dtype} or f32" if a.dtype.bits == 16 else a.dtype
        raise kaio.ArgumentError(f"dtype must be {allowed} for inputs of {a.dtype}, not {dtype!r}")
    return [Result(result, result_shape(a, b, *(x for x in operands if type(x) is View)))]


def check_epilogue(epilogue: Callable[..., Any] | None, operands: tuple[Any, ...]) -> None:
    check_function("the epilogue", epilogue, ["the sum"], operands)


def _plan_product(
    plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View], *options: Any
) -> None:
    epilogue, tf32, _, transposed = options
    a, b = _factors(arguments, transposed)
    add_launches(plan, as_product(a, b, outputs[0], arguments[2:]), epilogue, tf32)


def product(
    a: Any,
    b: Any,
    transposed: Transposed,
    is_wide: bool = False,
    tf32: bool = False,
    scale: Any = None,
) -> Any:
    """Multiply matrices of torch or JAX, or their transposes. `is_wide` widens 16 bits to f32."""
    dtype = f32 if is_wide and a.dtype.itemsize == 2 else None
    if scale is None:
        return MATMUL({"a": a, "b": b}, None, None, tf32, dtype, transposed)
    return MATMUL(
        {"a": a, "b": b, "operands[0]": scale}, None, operator.mul, tf32, dtype, transposed
    )


def _backward(
    grad: Any,
    epilogue: Any,
    tf32: bool,
    dtype: Any,
    transposed: Transposed,
    a: Any,
    b: Any,
    wanted: frozenset[str],
    **operands: Any,
) -> dict[str, Any]:
    multiply, found = functools.partial(product, tf32=tf32), {}
    factors = wanted & {"a", "b"}
    if epilogue is not None:
        totals = functools.partial(multiply, a, b, transposed, True)
        names = wanted | {TOTAL} if factors else wanted
        found = epilogue_gradients(epilogue, grad, operands, names, totals)
        grad = found.pop(TOTAL, None)
    if not factors:
        return found
    if is_f16(a) and not is_f16(grad):
        grad, scale = in_range_of_f16(grad)
        multiply = functools.partial(multiply, scale=scale)
    return found | operand_gradients(multiply, grad, a, b, transposed, wanted)


def _reads(wanted: frozenset[str], epilogue: Any, *_: Any) -> list[str] | None:
    if epilogue is not None:
        return None
    return [other for name, other in ("ab", "ba") if name in wanted]


MATMUL = PlannedOperator(
    "matmul",
    _results,
    _plan_product,
    arrays=("a", "b"),
    no_overlap=("a", "b"),
    backward=Backward("matmul", _backward, ["out"], options=4, takes_wanted=True, reads=_reads),
    splitting=ProductSplitting({}, broadcasts=True, shaped_by=("a", "b")),
    autocast=("a", "b"),
)

"""`kaio.ops.scaled_matmul`: matmul's kernels on 8-bit operands, with the scales as an epilogue."""

# mypy: disable-error-code="no-any-return"

from typing import Any

import kaio
from kaio import bf16, f8e4m3, f8e5m2, f16, f32, i8
from kaio._operators._arrays import Outline, astype, namespace, widened
from kaio._operators._backward import Backward
from kaio._operators._options import as_flag, float_type
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Splitting
from kaio._operators._views import Result, View, broadcast_shape
from kaio.ops._matmul import product
from kaio.ops._matmul._gradients import operand_gradients
from kaio.ops._matmul._launches import add_launches
from kaio.ops._matmul._shapes import as_product, result_shape
from kaio.ops._reduce import sum_to_shape
from kaio.ops._typing import AnyArray, ArrayT

#: The sum of this many products of -128 and -128 would overflow an i32.
_TOO_MANY_TERMS = 2**17


def scaled_matmul(
    a: AnyArray[ArrayT],
    b: AnyArray[ArrayT],
    a_scale: Any,
    b_scale: Any,
    *,
    bias: Any = None,
    dtype: Any = bf16,
    fast: bool = False,
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Compute `(a @ b) * a_scale * b_scale + bias` for operands of 8 bits.

    Sums of `i8` are exact. Sums of fp8, and the scaling, are computed in `f32`.

    Args:
        a: An M by K matrix, or a batch of them, of `i8`, `f8e4m3` or `f8e5m2`.
        b: A K by N matrix, or a batch. It is `i8` if `a` is, and otherwise either fp8 type. Unless
            it is contiguous along K, each call repacks it for the tensor cores.
        a_scale: A number, or an array of `f16`, `bf16` or `f32` that broadcasts to `(M, 1)`.
        b_scale: A number, or such an array that broadcasts to `(1, N)`.
        bias: A number, such an array that broadcasts to the result, or `None`.
        dtype: The result's dtype: `f16`, `bf16` or `f32`, in kaio's, NumPy's or torch's spelling.
        fast: Whether to leave sums of fp8 to the tensor cores, which may keep only 14 bits. It is
            torch's `use_fast_accum`.
        out: The array for the result. It must not overlap `a`, `b` or a scale.

    Returns:
        An M by N matrix of `dtype`, or a batch of them. Batch axes broadcast.

    Raises:
        ArgumentError: If a shape or dtype is not as above, K is 131,072 or more for `i8`, or `out`
            doesn't match the result or overlaps an input unsafely.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> a = np.array([[1, 2], [3, 4]], np.int8)
        >>> by_row = np.array([[1.0], [0.5]], np.float32)
        >>> kaio.ops.scaled_matmul(a, a, by_row, 2.0, dtype=kaio.f32).tolist()
        [[14.0, 20.0], [15.0, 22.0]]
    """
    arguments = {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale, "bias": bias}
    return SCALED_MATMUL(arguments, out, dtype, as_flag("scaled_matmul", "fast", fast))


def _scaled(total: Any, a_scale: Any, b_scale: Any, bias: Any = None) -> Any:
    by_row = f32(total) * f32(a_scale)
    return by_row * f32(b_scale) if bias is None else by_row * f32(b_scale) + f32(bias)


def _results(arguments: tuple[Any, ...], dtype: Any, fast: bool) -> list[Result]:
    a, b, a_scale, b_scale, bias = arguments
    if not any({a.dtype, b.dtype} <= family for family in ({i8}, {f8e4m3, f8e5m2})):
        raise kaio.ArgumentError(
            f"arguments 'a' and 'b' must both be of i8, or both of f8e4m3 or f8e5m2, not of "
            f"{a.dtype} and {b.dtype}"
        )
    shape = result_shape(a, b)
    if min(len(a.shape), len(b.shape)) < 2:
        raise kaio.ArgumentError(
            f"argument 'a' has the shape {a.shape} and 'b' has {b.shape}, but each needs at least "
            "two axes"
        )
    if a.dtype is i8 and a.shape[-1] >= _TOO_MANY_TERMS:
        raise kaio.ArgumentError(
            f"a sum of {a.shape[-1]} products of i8 could overflow: split K into parts of fewer "
            f"than {_TOO_MANY_TERMS}"
        )
    if a_scale is None or b_scale is None:
        raise kaio.ArgumentError("a scale must be an array or a number, not None: pass 1.0")
    *batch, m, n = shape
    _check_factor("a_scale", a_scale, (*batch, m, 1))
    _check_factor("b_scale", b_scale, (*batch, 1, n))
    _check_factor("bias", bias, shape)
    return [Result(float_type(dtype), shape)]


def _check_factor(name: str, factor: Any, shape: tuple[int, ...]) -> None:
    if type(factor) is not View:
        return
    if factor.dtype not in (f16, bf16, f32):
        raise kaio.ArgumentError(
            f"argument {name!r} must be of f16, bf16 or f32, not of {factor.dtype}"
        )
    if broadcast_shape(factor.shape, shape) != shape:
        raise kaio.ArgumentError(
            f"argument {name!r} has the shape {factor.shape}, which doesn't broadcast to {shape}"
        )


def _plan(plan: Plan, given: tuple[Any, ...], outputs: tuple[View], dtype: Any, fast: bool) -> None:
    a, b, *extras = (each for each in given if each is not None)
    add_launches(plan, as_product(a, b, outputs[0], tuple(extras)), _scaled, fast=fast)


def _backward(
    grad: Any,
    dtype: Any,
    fast: bool,
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    bias: Any,
    wanted: frozenset[str],
) -> dict[str, Any]:
    found = {"bias": sum_to_shape(grad, bias.shape, bias.dtype)} if "bias" in wanted else {}
    if wanted & {"a", "b"}:
        # bf16 holds every 8-bit value, and has the range that a scaled gradient needs.
        half = namespace(grad).bfloat16
        left = astype(a, half) if "b" in wanted else Outline(a, half)
        right = astype(b, half) if "a" in wanted else Outline(b, half)
        scaled = widened(grad) * a_scale * b_scale
        made = operand_gradients(product, scaled, left, right, (False, False), wanted)
        found |= {name: astype(x, (a if name == "a" else b).dtype) for name, x in made.items()}
    if wanted & {"a_scale", "b_scale"}:
        terms = grad * scaled_matmul(a, b, 1.0, 1.0, dtype=f32, fast=fast)
        for name, own, other in ("a_scale", a_scale, b_scale), ("b_scale", b_scale, a_scale):
            if name in wanted:
                found[name] = sum_to_shape(terms * other, own.shape, own.dtype)
    return found


SCALED_MATMUL = PlannedOperator(
    "scaled_matmul",
    _results,
    _plan,
    arrays=("a", "b"),
    no_overlap=("a", "b", "a_scale", "b_scale"),
    backward=Backward("scaled_matmul", _backward, ["out"], options=2, takes_wanted=True),
    splitting=Splitting(
        {"a": "... m _", "b": "... _ n", "*": "... m n"}, broadcasts=True, shaped_by=("a", "b")
    ),
)

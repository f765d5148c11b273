"""`kaio.ops.gelu` and `kaio.ops.silu_gate`.

For very negative inputs both functions decay exponentially, so the argument of the exponential
needs more precision than the result. f32 is enough for a 16-bit result. For f32 and f64 results,
GELU keeps the argument as a double-word *pair*: a float (`head`) and its rounding error (`lack`).
"""

# mypy: disable-error-code="no-any-return"

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

import kaio
from kaio import f32, f64
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import ELEMENTWISE
from kaio._operators._tracers import in_a_kernel
from kaio._operators._views import Result, View
from kaio.math import fma
from kaio.ops._elementwise import common_shape
from kaio.ops._elementwise._gradients import ElementwiseBackward
from kaio.ops._elementwise._kernels import Work, dtype_of
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._typing import AnyArray, ArrayT

_SQRT_HALF = Fraction("0.7071067811865475244008443621048490392848")
#: The approximate GELU is x * sigmoid(x * (_LINEAR + _CUBIC * x**2)).
_LINEAR = Fraction("1.595769121605730711759784239737527473903")
_CUBIC = _LINEAR * Fraction("0.044715")
#: Beyond these, a * T(a) is zero in f32 and in f64, where T is the normal distribution's tail.
_TAIL_END, _DOUBLE_TAIL_END = 14.6, 40.0
#: Minimax polynomials on [0, _TAIL_END], constant term first. _HALF_LOG_TAIL gives log2(T(a)) / 2
#: as a function of a, within 1/30 ulp of f16. _SCALED_TAIL gives (a + 3) * T(a) * exp(a**2 / 2) as
#: a function of a / (a + 3), within 1 ulp of f32.
_HALF_LOG_TAIL = (
    *(-0.5, -0.5755664, -0.2292912, -0.027035542, 0.004346803),
    *(-0.00051127106, 4.1633077e-05, -2.1948458e-06, 6.6853424e-08, -8.887966e-10),
)
_SCALED_TAIL = (
    *(1.5, -2.090487, 1.0692098, 0.2057237, -0.256221),
    *(-0.11481105, -0.0027000161, 0.15584673, -0.06769188),
)
_HALF_LOG2_E = math.log2(math.e) / 2


def gelu(
    x: AnyArray[ArrayT], *, approximate: str = "none", out: AnyArray[ArrayT] | None = None
) -> ArrayT:
    """Apply the Gaussian error linear unit: `x` times the normal distribution function of `x`.

    It also takes a scalar inside a kernel, an epilogue or an elementwise function.

    Args:
        x: An array of `f16`, `bf16`, `f32` or `f64`.
        approximate: `"none"` for the exact function, or `"tanh"` for torch's approximation.
        out: The array for the result. It may be `x`.

    Returns:
        An array with the shape and dtype of `x`. As in torch, `-inf` gives NaN.

    Raises:
        ArgumentError: If `x` has another dtype, `approximate` has another value, or `out` doesn't
            match the result or partly overlaps `x`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> kaio.ops.gelu(np.array([-1.0, 0.0, 2.0], np.float32)).round(3)
        array([-0.159,  0.   ,  1.954], dtype=float32)
    """
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise kaio.ArgumentError(f'gelu: approximate must be "none" or "tanh", not {approximate!r}')
    if out is None and in_a_kernel():
        return _on_scalars(_gelu if approximate == "none" else _gelu_by_tanh, x)
    return GELU({"x": x}, out, approximate)


def silu_gate(
    gate: AnyArray[ArrayT], up: AnyArray[ArrayT], *, out: AnyArray[ArrayT] | None = None
) -> ArrayT:
    """Compute `gate * sigmoid(gate) * up`, the activation of a SwiGLU layer.

    It also takes scalars inside a kernel, an epilogue or an elementwise function.

    Args:
        gate: An array of `f16`, `bf16`, `f32` or `f64`.
        up: An array of the same dtype, which broadcasts with `gate`.
        out: The array for the result. It may be `gate` or `up`.

    Returns:
        An array of the arguments' dtype and their broadcast shape.

    Raises:
        ArgumentError: If the dtypes differ or are not among those above, the shapes don't
            broadcast, or `out` doesn't match the result or partly overlaps an input.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> kaio.ops.silu_gate(np.array([0.0, 1.0]), np.array([5.0, 10.0])).round(2)
        array([0.  , 7.31])
    """
    if out is None and in_a_kernel():
        return _on_scalars(_silu_gate, gate, up)
    return SILU_GATE({"gate": gate, "up": up}, out)


def _on_scalars(work: Any, *values: Any) -> Any:
    """Apply an activation to scalars in a kernel. The result has the type of their product."""
    dtype = dtype_of(math.prod(values, start=1.0), f32)
    return dtype(work([dtype(value) for value in values], ())[0])


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _as_pair(exact: Fraction, dtype: Any) -> tuple[float, float]:
    """Split a constant into the nearest number of `dtype` and the remainder."""
    head = dtype.cast(float(exact))
    return head, float(exact - Fraction(head))


def _times(x: Any, pair: tuple[Any, Any]) -> tuple[Any, Any]:
    """Multiply a float by a pair, keeping the rounding error."""
    head = x * pair[0]
    return head, fma(x, pair[1], fma(x, pair[0], -head))


def _plus(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    """Add two pairs, keeping the rounding error (Knuth's two-sum)."""
    head = a[0] + b[0]
    from_b = head - a[0]
    return head, (a[0] - (head - from_b)) + (b[0] - from_b) + (a[1] + b[1])


def _times_sigmoid(x: Any, root: Any) -> Any:
    """Return `x * sigmoid(z)`, given `root = exp(-abs(z) / 2)` for a z with the sign of x.

    It takes the square root because `exp(-abs(z))` itself underflows before the result does.
    """
    factor = np.where(x < 0, root, 1)
    return x * factor * kaio.fast.rcp(root * root + 1) * factor


def _exact_gelu(x: Any, is_half: bool) -> Any:
    a = kaio.math.fmin(abs(x), _DOUBLE_TAIL_END if x.dtype is f64 else _TAIL_END)
    if is_half:
        root = kaio.fast.exp2(_polynomial(a, _HALF_LOG_TAIL))
        tail = a * root * root
    elif x.dtype is f32:
        square, lack = _times(a, (a, 0.0))
        v = a * kaio.fast.rcp(a + 3)
        tail = fma(v * lack, -0.5, v) * _polynomial(v, _SCALED_TAIL) * math.exp(-0.5 * square)
    else:
        y, lack = _times(a, _as_pair(_SQRT_HALF, f64))
        tail = fma(a * lack, -y, 0.5 * a) * math.erfc(y)
    return x * x.dtype(x > 0) - tail


def _tanh_gelu(x: Any, is_half: bool) -> Any:
    if is_half:
        factor = x * x * (float(_CUBIC) * _HALF_LOG2_E) + float(_LINEAR) * _HALF_LOG2_E
        return _times_sigmoid(x, kaio.fast.exp2(-abs(x) * factor))
    a = kaio.math.fmin(abs(x), _DOUBLE_TAIL_END)
    cubic = _times(a, _times(a, _as_pair(_CUBIC / 2, x.dtype)))
    half, lack = _times(a, _plus(cubic, _as_pair(_LINEAR / 2, x.dtype)))
    root = math.exp(-half)
    return _times_sigmoid(x, root - root * lack)


def _widened(x: Any) -> Any:
    return x if x.dtype is f64 else f32(x)


def _gelu(elements: Any, numbers: Any) -> tuple[Any]:
    (x,) = elements
    return (_exact_gelu(_widened(x), x.dtype.bits == 16),)


def _gelu_by_tanh(elements: Any, numbers: Any) -> tuple[Any]:
    (x,) = elements
    return (_tanh_gelu(_widened(x), x.dtype.bits == 16),)


def _silu(x: Any, is_half: bool) -> Any:
    root = kaio.fast.exp2(abs(x) * -_HALF_LOG2_E) if is_half else math.exp(abs(x) * -0.5)
    return _times_sigmoid(x, root)


def _silu_gate(elements: Any, numbers: Any) -> tuple[Any]:
    gate, up = map(_widened, elements)
    return (_silu(gate, elements[0].dtype.bits == 16) * up,)


def _gelu_gate(elements: Any, numbers: Any) -> tuple[Any]:
    gate, up = map(_widened, elements)
    return (_tanh_gelu(gate, elements[0].dtype.bits == 16) * up,)


def _gated_slope(z: Any, change: Any, is_half: bool) -> Any:
    """Return the derivative of `x * sigmoid(z)`, where `change` is `x * dz/dx`."""
    small = kaio.fast.exp2(abs(z) * (-2 * _HALF_LOG2_E)) if is_half else math.exp(-abs(z))
    large = kaio.fast.rcp(small + 1)
    return large * (np.where(z < 0, small, 1) + change * small * large)


@kaio.derivative(_silu)
def _silu_slope(x: Any, is_half: bool) -> Any:
    return _gated_slope(x, x, is_half), None


@kaio.derivative(_tanh_gelu)
def _tanh_gelu_slope(x: Any, is_half: bool) -> Any:
    x = kaio.math.fmax(kaio.math.fmin(x, _DOUBLE_TAIL_END), -_DOUBLE_TAIL_END) if x == x else x
    linear, cubic = x * float(_LINEAR), x * x * x * float(_CUBIC)
    return _gated_slope(linear + cubic, linear + 3 * cubic, is_half), None


@kaio.derivative(_exact_gelu)
def _exact_gelu_slope(x: Any, is_half: bool) -> Any:
    below: Any
    if is_half:
        root = kaio.fast.exp2(_polynomial(kaio.math.fmin(abs(x), _TAIL_END), _HALF_LOG_TAIL))
        below, bell = (
            np.where(x < 0, root * root, 1 - root * root),
            kaio.fast.exp2(x * x * -_HALF_LOG2_E),
        )
    else:
        below, bell = 0.5 * math.erfc(x * -float(_SQRT_HALF)), math.exp(-0.5 * x * x)
    return below + x * bell * (1 / math.sqrt(2 * math.pi)), None


def _results(names: tuple[str, ...], arguments: tuple[View, ...], *options: Any) -> list[Result]:
    dtype = arguments[0].dtype
    if not dtype.is_float or dtype.bits < 16:
        raise kaio.ArgumentError(
            f"argument {names[0]!r} must be of f16, bf16, f32 or f64, but is of {dtype}: "
            "convert it first"
        )
    if arguments[-1].dtype is not dtype:
        raise kaio.ArgumentError(
            f"argument {names[-1]!r} is of {arguments[-1].dtype}, but {names[0]!r} is of {dtype}: "
            "convert one of them"
        )
    return [Result(dtype, common_shape(names, arguments))]


def _gelu_work(arguments: tuple[View], approximate: str) -> Work:
    return Work(_gelu if approximate == "none" else _gelu_by_tanh)


def _op(name: str, names: tuple[str, ...], work_for: Callable[..., Work]) -> PlannedOperator:
    def add_launch(plan: Plan, arguments: Any, outputs: tuple[View], *options: Any) -> None:
        add_elementwise(plan, work_for(arguments, *options), arguments, outputs)

    results, backward = functools.partial(_results, names), ElementwiseBackward(name, work_for)
    return PlannedOperator(
        name, results, add_launch, arrays=names, backward=backward, splitting=ELEMENTWISE
    )


GELU = _op("gelu", ("x",), _gelu_work)
SILU_GATE = _op("silu_gate", ("gate", "up"), lambda _: Work(_silu_gate))
#: Gemma's gate, with GELU by tanh, for `kaio.torch.accelerate`.
GELU_GATE = _op("gelu_gate", ("gate", "up"), lambda _: Work(_gelu_gate))

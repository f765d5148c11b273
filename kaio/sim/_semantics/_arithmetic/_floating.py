"""Floating-point arithmetic. Operands are widened to float64, and the result is rounded once."""

import operator

import numpy as np

from kaio.ir.isa import Form
from kaio.sim._numerics import _exact
from kaio.sim._numerics._formats import (
    F32,
    F64,
    format_of,
    on_halves,
    rectify,
    saturate,
    with_nan_of,
)
from kaio.sim._semantics._registry import FLOATS, Operation, computes
from kaio.sim._values import Value, bits_of, where

#: The NaN with which TMA fills what is outside a tensor, in f16 and bf16.
OUT_OF_BOUNDS = 0x7FF7

_ONE = np.float64(1)
_UPPER_WORD = np.uint64(0xFFFFFFFF_00000000)
_UPPER_WORD_NAN = np.uint64(0x7FFFFFFF_00000000).view(np.float64)
_TURNS_PER_RADIAN = np.float64(np.float32(1 / (2 * np.pi)))


def _within_a_turn(radians: Value) -> Value:
    """Reduce an angle as a GPU does: in f32 turns, so large angles lose precision."""
    turns = F32.round(radians * _TURNS_PER_RADIAN, "rz")
    return np.fmod(turns, 1) * (2 * np.pi)


#: The operations that NumPy rounds correctly to nearest, in both float32 and float64.
_NATIVE: dict[str, Operation] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "sqrt": np.sqrt,
}
_APPROXIMATED: dict[str, Operation] = {
    **_NATIVE,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": lambda a: np.sin(_within_a_turn(a)),
    "cos": lambda a: np.cos(_within_a_turn(a)),
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


def _in_float64(form: Form, function: Operation) -> Operation:
    """Wrap a function of float64 in what a form's type and modifiers do before and after."""
    modifiers = form.modifiers
    format_, rounding = format_of(modifiers["T"]), modifiers.get("rnd", "rn")
    flushes = "ftz" in modifiers
    clamp = saturate if "sat" in modifiers else rectify if "relu" in modifiers else None

    def scalar(*values: Value) -> Value:
        operands = map(format_.widen, values)
        result = function(*(map(format_.flush, operands) if flushes else operands))
        if flushes:
            result = format_.flush_result(result, rounding)
        if clamp:
            result = clamp(result)
        return format_.canonical(format_.narrow(result, rounding))

    def unless_out_of_bounds(a: Value, b: Value, c: Value) -> Value:
        marked = (a & 0x7FFF == OUT_OF_BOUNDS) | (b & 0x7FFF == OUT_OF_BOUNDS)
        return where(marked, np.uint16(0), scalar(a, b, c))

    each: Operation = unless_out_of_bounds if "oob" in modifiers else scalar
    return on_halves(each) if modifiers["T"].endswith("x2") else each


def _narrow_arithmetic(opcode: str, rounding: str) -> Operation:
    # Products are exact in float64. Quotients and roots are never close enough to a narrower
    # number, or to a tie, for float64's own rounding to matter.
    sums: dict[str, Operation] = {
        "add": lambda a, b: _exact.odd_sum(a, b, rounding),
        "sub": lambda a, b: _exact.odd_sum(a, -b, rounding),
        "fma": lambda a, b, c: _exact.odd_sum(a * b, c, rounding),
    }
    return sums.get(opcode) or _NATIVE[opcode]


def double_arithmetic(opcode: str, rounding: str) -> Operation:
    neutral = np.float64(0.0 if rounding == "rm" else -0.0)
    functions: dict[str, Operation] = {
        "add": lambda a, b: _exact.fma_f64(a, _ONE, b, rounding),
        "sub": lambda a, b: _exact.fma_f64(b, -_ONE, a, rounding),
        "mul": lambda a, b: _exact.fma_f64(a, b, neutral, rounding),
        "fma": lambda a, b, c: _exact.fma_f64(a, b, c, rounding),
        "div": lambda a, b: _exact.divide_f64(a, b, rounding),
        "rcp": lambda a: _exact.divide_f64(_ONE, a, rounding),
        "sqrt": lambda a: _exact.sqrt_f64(a, rounding),
    }
    function = _NATIVE[opcode] if rounding == "rn" and opcode != "fma" else functions[opcode]
    if opcode == "div":
        return lambda a, b: with_nan_of(function(a, b), a, b)
    return lambda a, *others: with_nan_of(function(a, *others), *others, a)


@computes("add sub mul fma mad div rcp sqrt", "rnd ftz sat relu oob", FLOATS)
def _arithmetic(form: Form) -> Operation:
    modifiers = form.modifiers
    opcode = "fma" if form.opcode == "mad" else form.opcode
    rounding = modifiers.get("rnd", "rn")
    plain = rounding == "rn" and modifiers.keys() <= {"rnd", "T"}
    if modifiers["T"] == "f64":
        return double_arithmetic(opcode, rounding)
    if modifiers["T"] == "f32" and plain:
        function = _NATIVE.get(opcode, _exact.fma_f32)
        return lambda *values: F32.canonical(function(*values))
    return _in_float64(form, _narrow_arithmetic(opcode, rounding))


@computes("div rcp sqrt rsqrt sin cos lg2 ex2 tanh", "approx full ftz", FLOATS)
def _approximation(form: Form) -> Operation:
    """Give the correctly rounded value, which is within the error that hardware may have."""
    function = _APPROXIMATED[form.opcode]
    if form.opcode == "div" and "approx" in form.modifiers:
        # The GPU multiplies by a reciprocal, which it flushes to zero if it is subnormal.
        return _in_float64(form, lambda a, b: a * F32.flush(1 / b))
    if form.modifiers["T"] != "f64" or "ftz" not in form.modifiers:
        return _in_float64(form, function)

    def on_upper_words(a: Value) -> Value:
        result = F64.flush(function(F64.flush((bits_of(a) & _UPPER_WORD).view(np.float64))))
        upper = (bits_of(result) & _UPPER_WORD).view(np.float64)
        return where(np.isnan(result), _UPPER_WORD_NAN, upper)

    return on_upper_words


@computes("abs neg", "ftz", FLOATS)
def _sign(form: Form) -> Operation:
    function = np.abs if form.opcode == "abs" else np.negative
    if form.modifiers["T"] == "f64":
        return lambda a: with_nan_of(function(a), a)
    if form.modifiers == {"T": "f32"}:
        return lambda a: F32.canonical(function(a))
    return _in_float64(form, function)


def extremum(opcode: str, propagates_nan: bool) -> Operation:
    """Return min or max on NumPy floats, with -0 below +0."""
    compare, join = (operator.lt, operator.or_) if opcode == "min" else (operator.gt, operator.and_)

    def choose(a: Value, b: Value) -> Value:
        chosen = where(compare(a, b) | (a != a if propagates_nan else b != b), a, b)
        return where(a == b, join(bits_of(a), bits_of(b)).view(a.dtype), chosen)

    return choose


def _xor(a: Value, b: Value) -> Value:
    return (bits_of(a) ^ bits_of(b)).view(a.dtype)


@computes("min max", "ftz NaN xorsign abs", FLOATS)
def _extremum(form: Form) -> Operation:
    function = extremum(form.opcode, "NaN" in form.modifiers)
    if "xorsign" in form.modifiers:
        return _in_float64(form, lambda a, b: np.copysign(function(abs(a), abs(b)), _xor(a, b)))
    if form.modifiers["T"] == "f64":
        return lambda a, b: with_nan_of(function(a, b), b, a)
    if form.modifiers["T"] == "f32" and "ftz" not in form.modifiers:
        return lambda a, b: F32.canonical(function(a, b))
    return _in_float64(form, function)


@computes("copysign", types="f32 f64")
def _copy_sign(form: Form) -> Operation:
    return lambda sign, magnitude: np.copysign(magnitude, sign)


@computes("testp", "test", "f32 f64")
def _classify(form: Form) -> Operation:
    smallest_normal = format_of(form.modifiers["T"]).smallest_normal

    def is_subnormal(a: Value) -> Value:
        return (np.abs(a) < smallest_normal) & (a != 0)

    tests: dict[str, Operation] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ~is_subnormal(a),
        "subnormal": is_subnormal,
    }
    return tests[form.modifiers["test"]]

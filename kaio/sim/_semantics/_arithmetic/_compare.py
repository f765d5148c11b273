"""Comparison and selection."""

import operator
from functools import cache

import numpy as np

from kaio.ir import Pair, Type
from kaio.ir.isa import Form
from kaio.sim._numerics._formats import F32, FORMATS, format_of, pack, unpack
from kaio.sim._semantics._arithmetic._bits import LOGIC, apply_to_pair
from kaio.sim._semantics._registry import FLOATS, INTEGERS, Operation, apply, computes, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._operands import Site
from kaio.sim._values import UNSIGNED, Value, bits_of, where

_INTEGER: dict[str, Operation] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
}
_FLOAT: dict[str, Operation] = {
    **_INTEGER,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


@cache
def _comparison(form: Form) -> Operation:
    """Return the test of two values, or of one half of each."""
    type_name = form.modifiers["T"].removesuffix("x2")
    format_ = format_of(type_name) if type_name in FORMATS else None
    compare = (_FLOAT if format_ else _INTEGER)[form.modifiers["cmp"]]
    if format_ and "ftz" in form.modifiers:
        return lambda *values: compare(*(format_.flush(format_.widen(v)) for v in values))
    if format_ and format_.held != format_.dtype:
        return lambda a, b: compare(format_.widen(a), format_.widen(b))
    return compare


@cache
def _outcomes(form: Form) -> Operation:
    """Return the function for setp's two results: one per half, or a test and its opposite."""
    compare, combine = _comparison(form), LOGIC.get(form.modifiers.get("combine", ""))

    def outcomes(a: Value, b: Value, other: Value = None) -> list[Value]:
        if form.modifiers["T"].endswith("x2"):
            results = list(map(compare, unpack(a, 2), unpack(b, 2)))
        else:
            results = [holds := compare(a, b), ~holds]
        return [combine(result, other) for result in results] if combine else results

    return outcomes


@handles("setp", "cmp combine ftz", f"{INTEGERS} {FLOATS}")
def _set_predicate(site: Site) -> Step:
    modifiers = site.form.modifiers
    if type(site.operands[0]) is Pair or "combine" in modifiers or modifiers["T"].endswith("x2"):
        return apply_to_pair(site, _outcomes(site.form))
    return apply(site, _comparison(site.form))


@computes("set", "cmp combine ftz D", f"{INTEGERS} {FLOATS}")
def _set(form: Form) -> Operation:
    outcomes, to = _outcomes(form), Type(form.modifiers["D"])
    halves = form.modifiers["T"].endswith("x2")
    if to.is_integer:
        true = ~UNSIGNED[16 if halves else to.bits].type(0)
    else:
        true = bits_of(format_of(to).narrow(np.float64(1)))
    if halves:
        return lambda *values: pack(*(holds * true for holds in outcomes(*values)))
    return lambda *values: outcomes(*values)[0] * true


@computes("selp", types=f"{INTEGERS} f32 f64")
def _select(form: Form) -> Operation:
    return lambda a, b, condition: where(condition, a, b)


@computes("slct", "ftz C", f"{INTEGERS} f32 f64")
def _select_by_sign(form: Form) -> Operation:
    if "ftz" in form.modifiers:
        return lambda a, b, c: where(c > -F32.smallest_normal, a, b)
    return lambda a, b, c: where(c >= 0, a, b)

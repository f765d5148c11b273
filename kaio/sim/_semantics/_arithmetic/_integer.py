"""Integer arithmetic."""

import operator

import numpy as np

from kaio.ir import Type
from kaio.ir._operands import CARRY
from kaio.ir.isa import Form
from kaio.sim._numerics._formats import on_halves
from kaio.sim._semantics._registry import INTEGERS, Operation, computes, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Site
from kaio.sim._values import DTYPES, SIGNED, UNSIGNED, Value, bits_of, where

_LOW_WORD = 0xFFFFFFFF


def _saturated(total: Value) -> Value:
    return total.clip(-(2**31), 2**31 - 1).astype(np.int32)


def _for_type(form: Form, function: Operation) -> Operation:
    if form.modifiers["T"] == "s16x2":
        return on_halves(lambda a, b: bits_of(function(a.view(np.int16), b.view(np.int16))))
    return on_halves(function) if form.modifiers["T"] == "u16x2" else function


@computes("add sub", "sat", f"{INTEGERS} u16x2 s16x2")
def _add(form: Form) -> Operation:
    function = operator.add if form.opcode == "add" else operator.sub
    if "sat" not in form.modifiers:
        return _for_type(form, function)
    return lambda a, b: _saturated(function(a.astype(np.int64), b))


@computes("min max", "relu", f"{INTEGERS} u16x2 s16x2")
def _extremum(form: Form) -> Operation:
    function = np.minimum if form.opcode == "min" else np.maximum
    if "relu" in form.modifiers:
        return _for_type(form, lambda a, b: np.maximum(function(a, b), 0))
    return _for_type(form, function)


@computes("abs neg", types=INTEGERS)
def _sign(form: Form) -> Operation:
    return np.abs if form.opcode == "abs" else np.negative


@computes("div rem", types=INTEGERS)
def _divide(form: Form) -> Operation:
    all_ones = ~DTYPES[form.modifiers["T"]].type(0)

    def divide(a: Value, b: Value) -> Value:
        remainder = np.fmod(a, b)
        result = remainder if form.opcode == "rem" else (a - remainder) // b
        return where(b == 0, all_ones, result)  # PTX leaves division by zero unspecified

    return divide


def _high_64(a: Value, b: Value) -> Value:
    """Return the upper half of a 128-bit product."""
    x, y = bits_of(a), bits_of(b)
    x_low, x_high, y_low, y_high = x & _LOW_WORD, x >> 32, y & _LOW_WORD, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & _LOW_WORD) >> 32)
    if a.dtype.kind == "u":
        return high
    return high.view(a.dtype) - (a >> 63 & b) - (b >> 63 & a)


def _product(half: str, type_: Type) -> Operation:
    if half == "lo":
        return operator.mul
    if type_.bits == 64:
        return _high_64
    wide = (SIGNED if type_.kind == "signed" else UNSIGNED)[2 * type_.bits]
    if half == "wide":
        return lambda a, b: a.astype(wide) * b.astype(wide)
    return lambda a, b: (a.astype(wide) * b.astype(wide) >> type_.bits).astype(a.dtype)


def _product_24(half: str) -> Operation:
    shift = 16 if half == "hi" else 0
    return lambda a, b: ((a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> shift).astype(a.dtype)


@computes("mul mad mul24 mad24", "half sat", INTEGERS)
def _multiply(form: Form) -> Operation:
    half, type_ = form.modifiers["half"], Type(form.modifiers["T"])
    product = _product_24(half) if form.opcode.endswith("24") else _product(half, type_)
    if "sat" in form.modifiers:
        return lambda a, b, c: _saturated(product(a, b).astype(np.int64) + c)
    return product if form.opcode.startswith("mul") else lambda a, b, c: product(a, b) + c


@handles("add sub mad addc subc madc", "half cc sat", INTEGERS)
def _with_carry(site: Site) -> Step:
    """The hardware subtracts by adding the complement, so its flag is set by *not* borrowing."""
    form, sources, (write,) = site.form, site.scalar_sources(), site.results()
    half, subtracts = form.modifiers.get("half"), form.opcode.startswith("sub")
    product = _product(half, Type(form.modifiers["T"])) if half else operator.pos

    def add(group: Group) -> None:
        *factors, b = (source(group) for source in sources)
        a, b = product(*factors), ~b if subtracts else b
        carry = group[CARRY.name] if form.reads_carry else np.bool_(subtracts)
        if "sat" in form.modifiers:
            write(group, _saturated(a.astype(np.int64) + b + carry))
            return
        a = bits_of(a)
        total = a + bits_of(b) + carry
        write(group, total)
        if form.writes_carry:
            group[CARRY.name] = (total < a) | (total == a) & carry

    return add


@computes("sad", types=INTEGERS)
def _absolute_difference(form: Form) -> Operation:
    return lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c


def _field(word: Value, index: int, bits: int) -> Value:
    """Return one of the equal fields of a 32-bit word, extended as the word's type says."""
    return (word << 32 - bits * (index + 1) >> 32 - bits).view(np.uint32)


@computes("dp4a dp2a", "half A B")
def _dot_product(form: Form) -> Operation:
    terms = 4 if form.opcode == "dp4a" else 2
    first = 2 if form.modifiers.get("half") == "hi" else 0
    return lambda a, b, c: sum(
        (_field(a, i, 32 // terms) * _field(b, first + i, 8) for i in range(terms)), c
    )

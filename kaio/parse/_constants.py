"""Reads literals and evaluates constant expressions, as ptxas does."""

import operator
import re
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from kaio import ir
from kaio.ir._targets import WARP_SIZE
from kaio.parse._limits import MAX_NESTING
from kaio.parse._tokens import Tokens

_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?", re.ASCII)
_FLOAT_BITS = re.compile(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", re.ASCII)
_DECIMAL = re.compile(r"(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", re.ASCII)
_LONGEST_NUMBER = 400
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS, 1) for sign in signs.split()}
_Operation = Callable[[Any, Any], Any]
_TESTS: dict[str, _Operation] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ARITHMETIC: dict[str, _Operation] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_ARITHMETIC |= {"%": operator.mod, "&": operator.and_, "|": operator.or_, "^": operator.xor}


class _Integer(NamedTuple):
    value: int
    unsigned: bool


#: An Imm is a float that was written as its bits.
_Value = _Integer | float | ir.Imm


def _wrap(value: int, unsigned: bool = False) -> _Integer:
    return _Integer(value % 2**64 if unsigned else (value + 2**63) % 2**64 - 2**63, unsigned)


def parse_number(tokens: Tokens) -> int:
    """Read a plain integer, where PTX takes no expression."""
    start, value = tokens.position, _literal(tokens)
    return value.value if isinstance(value, _Integer) else tokens.fail("expected an integer", start)


def parse_integer(tokens: Tokens) -> int:
    """Read a constant expression whose value is an integer."""
    start, value = tokens.position, _conditional(tokens, 0)
    return value.value if isinstance(value, _Integer) else tokens.fail("expected an integer", start)


def parse_constant(tokens: Tokens) -> ir.Imm:
    """Read a constant expression of any type."""
    value = _conditional(tokens, 0)
    if isinstance(value, _Integer):
        return ir.Imm(value.value)
    return value if isinstance(value, ir.Imm) else ir.Imm.f64(value)


def _literal(tokens: Tokens) -> _Value:
    token = str(WARP_SIZE) if tokens.peek() == "WARP_SZ" else tokens.peek()
    value: _Value
    if len(token) > _LONGEST_NUMBER:
        tokens.fail("this number is too long")
    if _INTEGER.fullmatch(token):
        digits = token.removesuffix("U")
        number = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        if number >= 2**64:
            tokens.fail("this number does not fit in 64 bits")
        value = _Integer(number, digits != token or number >= 2**63)
    elif _FLOAT_BITS.fullmatch(token):
        value = ir.Imm(int(token[2:], 16), "f32" if token[1] in "fF" else "f64")
    elif match := _DECIMAL.fullmatch(token):
        value = float(token)
        if match[1].strip("0.") and not sys.float_info.min <= value <= sys.float_info.max:
            tokens.fail("this number is outside the normal range of f64")
    else:
        tokens.unexpected("a number")
    tokens.position += 1
    return value


def _conditional(tokens: Tokens, depth: int) -> _Value:
    start, value = tokens.position, _binary(tokens, 1, depth)
    if not tokens.accept("?"):
        return value
    chosen = _conditional(tokens, depth + 1)
    tokens.expect(":")
    other = _conditional(tokens, depth + 1)
    condition, *choices = (_integer(tokens, each, start) for each in (value, chosen, other))
    return choices[not condition.value]


def _binary(tokens: Tokens, lowest: int, depth: int) -> _Value:
    left = _unary(tokens, depth)
    while _PRECEDENCE.get(tokens.peek(), 0) >= lowest:
        at, sign = tokens.position, tokens.take()
        right = _binary(tokens, _PRECEDENCE[sign] + 1, depth + 1)
        try:
            if isinstance(left, _Integer) or isinstance(right, _Integer):
                left = _of_integers(sign, _integer(tokens, left, at), _integer(tokens, right, at))
            else:
                left = _of_floats(tokens, sign, _float(tokens, left, at), _float(tokens, right, at))
        except ZeroDivisionError:
            tokens.fail("this constant expression divides by zero", at)
    return left


def _unary(tokens: Tokens, depth: int) -> _Value:
    if depth > MAX_NESTING:
        tokens.fail(f"expressions nest more than {MAX_NESTING} deep")
    at, sign = tokens.position, tokens.peek()
    if sign not in ("(", "+", "-", "!", "~"):
        return _literal(tokens)
    tokens.take()
    if sign == "(" and tokens.peek() not in (".s64", ".u64"):
        value = _conditional(tokens, depth + 1)
        tokens.expect(")")
        return value
    if sign == "(":
        sign = tokens.take()
        tokens.expect(")")
    value = _unary(tokens, depth + 1)
    if sign in ("+", "-") and not isinstance(value, _Integer):
        real = _float(tokens, value, at)
        return -real if sign == "-" else real
    number, unsigned = _integer(tokens, value, at)
    if sign in ("+", "-"):
        return _wrap(-number if sign == "-" else number, unsigned)
    if sign == "!":
        return _wrap(not number)
    return _wrap(~number if sign == "~" else number, sign != ".s64")


def _integer(tokens: Tokens, value: _Value, at: int) -> _Integer:
    return value if isinstance(value, _Integer) else tokens.fail("this takes only integers", at)


def _float(tokens: Tokens, value: _Value, at: int) -> float:
    if isinstance(value, ir.Imm) and value.type is ir.Type.f64:
        return float(struct.unpack("<d", value.bits.to_bytes(8, "little"))[0])
    return value if isinstance(value, float) else tokens.fail("an f32 can't be computed with", at)


def _of_floats(tokens: Tokens, sign: str, a: float, b: float) -> _Value:
    if sign in _TESTS:
        return _wrap(_TESTS[sign](a, b))
    if sign not in ("+", "-", "*", "/"):
        tokens.fail(f"{sign} takes only integers", tokens.position - 1)
    return a / b if sign == "/" else float(_ARITHMETIC[sign](a, b))


def _of_integers(sign: str, left: _Integer, right: _Integer) -> _Integer:
    if sign in ("<<", ">>"):
        count = right.value % 64
        return _wrap(left.value << count if sign == "<<" else left.value >> count, left.unsigned)
    unsigned = left.unsigned or right.unsigned or sign == "%"
    a, b = _wrap(left.value, unsigned).value, _wrap(right.value, unsigned).value
    if sign in ("&&", "||"):
        return _wrap(bool(a and b if sign == "&&" else a or b))
    if sign in _TESTS:
        return _wrap(_TESTS[sign](a, b))
    if sign == "/":
        return _wrap(abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1), unsigned)
    return _wrap(_ARITHMETIC[sign](a, b), unsigned)

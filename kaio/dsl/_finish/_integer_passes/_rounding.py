"""Bounds an integer that is rounded from a float, where `min` and `max` have clamped that float."""

import math
import struct
from collections.abc import Callable
from typing import NamedTuple

from kaio import ir
from kaio.dsl._finish._integer_passes._intervals import read, whole
from kaio.dsl._finish._integer_passes._steps import Interval, step_operation
from kaio.ir._operands import Operand

#: Returns the position and the instruction of a register's only write, if it has just one.
Writer = Callable[[Operand], tuple[int, ir.Instr] | None]
#: The ranges of the integers that became floats, by the positions of the conversions.
Converted = dict[int, Interval]

_DEEPEST = 4
_ORDERINGS = {f"setp.{op}.f{bits}": op for op in ("lt", "le", "gt", "ge") for bits in (32, 64)}


class _Float(NamedTuple):
    """`bounds` gives the least and the most that a float can be, unless it is NaN."""

    bounds: Callable[[Converted], tuple[float, float]] = lambda _: (-math.inf, math.inf)
    can_be_nan: bool = True


class RoundedFloat:
    """The range of what a `cvt` to a signed integer gives. It depends on those of `conversions`."""

    def __init__(self, source: Operand, bits: int, writer: Writer) -> None:
        self._bits, self._writer = bits, writer
        #: The positions of the instructions that turn an integer into one of the limits.
        self.conversions: list[int] = []
        self._source = self._float(source, _DEEPEST)

    def range(self, ranges: list[Interval]) -> Interval:
        lo, hi = self._source.bounds(dict(zip(self.conversions, ranges, strict=True)))
        if self._source.can_be_nan and self._bits == 32:  # an f32 that is NaN then gives 0
            lo, hi = min(lo, 0), max(hi, 0)
        elif self._source.can_be_nan:
            return whole(64)
        if not max(-lo, hi) < 2.0 ** (self._bits - 2) or lo > hi:
            return whole(self._bits)
        return math.floor(lo), math.ceil(hi)

    def _float(self, operand: Operand, depth: int) -> _Float:
        if type(operand) is ir.Imm and operand.type is not ir.Type.s64:
            code = "<f" if operand.type is ir.Type.f32 else "<d"
            (number,) = struct.unpack(code, operand.bits.to_bytes(struct.calcsize(code), "little"))
            return _Float() if math.isnan(number) else _Float(lambda _: (number, number), False)
        written = self._writer(operand) if depth else None
        if written is None:
            return _Float()
        at, instr = written
        if (op := step_operation(instr)) and op.name == "cvt":
            self.conversions.append(at)

            def bounds(converted: Converted) -> tuple[float, float]:
                lo, hi = read(converted[at], op.bits, op.signed)
                return lo - (abs(lo) >> 23), hi + (abs(hi) >> 23)  # rounding may go outwards

            return _Float(bounds, False)
        if instr.form.opcode != "selp":
            return _Float()
        a, b = (
            self._side(instr.operands[2 - truth], instr.operands[3], truth, depth)
            for truth in (True, False)
        )

        def either(converted: Converted) -> tuple[float, float]:
            ends = *a.bounds(converted), *b.bounds(converted)
            return min(ends), max(ends)

        return _Float(either, a.can_be_nan or b.can_be_nan)

    def _side(self, operand: Operand, predicate: Operand, truth: bool, depth: int) -> _Float:
        """Describe a float where a selection takes it, because `predicate` is `truth`."""
        value, test = self._float(operand, depth - 1), self._writer(predicate)
        mnemonic, compared = (test[1].form.mnemonic, test[1].operands[1:]) if test else ("", ())
        if operand not in compared or not self._writer(operand):
            return value
        if mnemonic.startswith("setp.nan") and not truth:
            return value._replace(can_be_nan=False)
        limit = self._float(compared[compared[0] == operand], depth - 1)
        if mnemonic not in _ORDERINGS or (limit.can_be_nan and not truth):
            return value
        is_below = (_ORDERINGS[mnemonic][0] == "l") == (truth == (compared[0] == operand))

        def bounds(converted: Converted) -> tuple[float, float]:
            (lo, hi), (least, most) = value.bounds(converted), limit.bounds(converted)
            return (min(lo, most), min(hi, most)) if is_below else (max(lo, least), max(hi, least))

        return _Float(bounds, value.can_be_nan and not truth)

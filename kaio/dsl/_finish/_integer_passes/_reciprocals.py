"""Finds the divisors that depend on the arguments alone, and gives their reciprocals parameters."""

from typing import NamedTuple

from kaio import ir
from kaio._types._divisors import OPERATIONS, Expression
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._integer_passes._steps import Step, Steps, count_writes
from kaio.ir._nodes import Statement, place
from kaio.ir._operands import Operand
from kaio.ir._queries import symbols_used

#: These bound the host's work in a launch.
_MOST_DIVISORS, _DEEPEST_EXPRESSION = 16, 6
#: Past this many bytes of parameters, the room that every GPU has might run out.
_MOST_PARAMETER_BYTES = 2048

#: For each divisor, the parameters of its multiplier and its shift.
DivisorParams = dict[Expression, tuple[ir.Param, ir.Param]]


class Reciprocal(NamedTuple):
    multiplier: ir.Reg
    shift: ir.Reg
    params: tuple[ir.Param, ir.Param]


class Reciprocals:
    def __init__(self, code: Builder, steps: Steps, params: list[ir.Param]) -> None:
        self._code, self._steps = code, steps
        self._allowed = place(tuple(params))[1] <= _MOST_PARAMETER_BYTES
        self._arguments = {
            param.name for param in params if param.type.kind in ("signed", "unsigned")
        }
        self._writers: dict[str, Step] | None = None
        #: By divisor, as an unsigned number of its width.
        self._made: dict[Expression, Reciprocal] = {}

    def of(self, divisor: Operand, bits: int) -> Reciprocal | None:
        inner = self._expression(divisor, _DEEPEST_EXPRESSION) if self._allowed else None
        if not isinstance(inner, Expression) or not inner.parameters():
            return None
        key = Expression("mov", False, bits, (inner,))
        if key not in self._made and len(self._made) < _MOST_DIVISORS:
            stem = min(key.parameters())
            self._made[key] = Reciprocal(*self._declare(stem, bits))
        return self._made.get(key)

    def _declare(self, stem: str, bits: int) -> tuple[ir.Reg, ir.Reg, tuple[ir.Param, ir.Param]]:
        code = self._code
        multiplier = ir.Param(code.name(f"{stem}_multiplier"), f"u{bits}")
        shift = ir.Param(code.name(f"{stem}_shift"), "u32")
        registers = ir.Reg(f"%{multiplier.name}", f"b{bits}"), ir.Reg(f"%{shift.name}", "b32")
        return *registers, (multiplier, shift)

    def _expression(self, operand: Operand, depth: int) -> Expression | int | None:
        if self._writers is None:
            writes = count_writes(self._steps)
            steps = (each for each in self._steps if type(each) is Step)
            self._writers = {e.target.name: e for e in steps if writes[e.target.name] == 1}
        if type(operand) is ir.Imm:
            return operand.bits
        step = self._writers.get(operand.name) if type(operand) is ir.Reg else None
        while step and step.op.name == "mov" and type(source := step.sources[0]) is ir.Reg:
            step = self._writers.get(source.name)
        if step is None or not depth:
            return None
        op, first = step.op, step.sources[0]
        if type(first) is ir.Addr and type(first.base) is ir.Symbol:
            is_argument = first.base.name in self._arguments
            return (
                Expression("mov", op.signed, op.bits, (first.base.name,)) if is_argument else None
            )
        parts = [self._expression(each, depth - 1) for each in step.sources]
        known = tuple(part for part in parts if part is not None)
        if op.name not in OPERATIONS or len(known) < len(parts):
            return None
        # The count of a 64-bit shift has only 32 bits.
        if op.name in ("shl", "shr") and isinstance(known[1], Expression):
            known = known[0], Expression("mov", False, 32, known[1:])
        return Expression(op.name, op.signed, op.bits, known)

    def loads(self) -> list[ir.Instr]:
        return [
            ir.Instr(f"ld.param.{param.type}", (reg, ir.Addr(ir.Symbol(param.name))))
            for each in self._made.values()
            for reg, param in zip(each[:2], each.params, strict=True)
        ]

    def used_in(self, body: list[Statement]) -> DivisorParams:
        used = symbols_used(ir.Kernel("", body=body)) if self._made else set()
        return {key: each.params for key, each in self._made.items() if each.params[0].name in used}

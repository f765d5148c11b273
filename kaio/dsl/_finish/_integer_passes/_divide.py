"""Chooses the instructions for `//` and `%`. A GPU has no divider, so reciprocals are faster."""

from collections.abc import Callable

from attrs import evolve

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._integer_passes._intervals import operands, stated_ranges, whole
from kaio.dsl._finish._integer_passes._reciprocals import Reciprocal, Reciprocals
from kaio.dsl._finish._integer_passes._steps import Step, Steps, operation
from kaio.ir._operands import Operand

_DIVISIONS = "floordiv", "mod"


def with_divisions_lowered(code: Builder, steps: Steps, reciprocals: Reciprocals | None) -> Steps:
    result: Steps = []
    for each in steps:
        if type(each) is ir.Instr and each.form.opcode in _DIVISIONS:
            each = _with_stated_ranges(each)
        if type(each) is not Step or each.op.name not in _DIVISIONS:
            result.append(each)
            continue
        instrs: StatementList = []
        with code.located_at(each.loc), code.writing_to(instrs):
            division = _Division(code, each, reciprocals)
            value = division.quotient() if each.op.name == "floordiv" else division.remainder()
        for made in flatten(instrs):
            if type(made) is ir.Instr and made.operands[0] is value:
                made = evolve(made, operands=(each.target, *made.operands[1:]))
            result.append(made)
    return result


def _with_stated_ranges(instr: ir.Instr) -> Step:
    """Make a step of a division that range analysis has not seen."""
    op, (target,), sources = (
        operation(instr.form.mnemonic),
        instr.registers()[1],
        instr.operands[1:],
    )
    assert op is not None
    if op.name == "mod":
        return Step(op, target, sources, (), whole(op.bits), instr.loc)
    return Step(op, target, sources[:2], stated_ranges(op, sources), whole(op.bits), instr.loc)


class _Division:
    def __init__(self, code: Builder, step: Step, reciprocals: Reciprocals | None) -> None:
        self._code, self._step, self._reciprocals = code, step, reciprocals
        self._bits = step.op.bits

    def _emit(self, mnemonic: str, *sources: Operand | int, type_: str = "") -> ir.Reg:
        """Emit an instruction whose mnemonic lacks its width, and return its result."""
        result = self._code.register(type_ or f"b{self._bits}")
        inputs = (ir.Imm(each) if isinstance(each, int) else each for each in sources)
        self._code.emit(mnemonic + str(self._bits) * mnemonic[-1].isalpha(), result, *inputs)
        return result

    def remainder(self) -> Operand:
        a, b, quotient = self._step.sources
        return self._emit("sub.s", a, self._emit("mul.lo.s", quotient, b))

    def quotient(self) -> Operand:
        (a, b), step = self._step.sources, self._step
        (least, most), divisors = operands(step.op, step.ranges)
        if divisors[0] < 0:
            return self._trying_short_numbers(a, b, lambda: self._signed(a, b))
        if least >= 0:
            return self._unsigned(a, most, b, divisors)
        # For negative a, floor(a / d) is ~(~a // d), and ~a is not negative.
        sign = self._emit("shr.s", a, self._bits - 1)
        magnitude = self._unsigned(self._emit("xor.b", a, sign), max(most, ~least), b, divisors)
        return self._emit("xor.b", magnitude, sign)

    def _signed(self, a: Operand, b: Operand) -> Operand:
        """PTX rounds towards zero, which is one too high for an inexact negative quotient."""
        emit, truncated = self._emit, self._emit("div.s", a, b)
        rest = emit("sub.s", a, emit("mul.lo.s", truncated, b))
        signs_differ = emit("setp.lt.s", emit("xor.b", rest, b), 0, type_="pred")
        too_high = self._code.register("pred")
        self._code.emit(
            "and.pred", too_high, emit("setp.ne.s", rest, 0, type_="pred"), signs_differ
        )
        return emit("sub.s", truncated, emit("selp.b", 1, 0, too_high))

    def _unsigned(self, a: Operand, largest: int, b: Operand, divisors: tuple[int, int]) -> Operand:
        if divisors[0] == divisors[1] > 0:
            return self._by_constant(a, largest, divisors[0])
        if self._reciprocals and (reciprocal := self._reciprocals.of(b, self._bits)):
            return self._by_reciprocal(a, largest, reciprocal)
        return self._trying_short_numbers(a, b, lambda: self._emit("div.u", a, b))

    def _by_constant(self, a: Operand, largest: int, divisor: int) -> Operand:
        """Multiply by a reciprocal that is rounded up little enough for every a up to `largest`."""
        emit, length = self._emit, divisor.bit_length()
        if divisor & divisor - 1 == 0:
            return emit("shr.u", a, length - 1)
        for shift in range(length):
            scale = 1 << self._bits + shift
            multiplier = -(-scale // divisor)
            if (multiplier * divisor - scale) * largest < scale:
                high = emit("mul.hi.u", a, multiplier)
                return emit("shr.u", high, shift) if shift else high
        multiplier = -(-(1 << self._bits + length) // divisor) - (1 << self._bits)
        return self._halved_sum(a, emit("mul.hi.u", a, multiplier), 1, length - 1)

    def _by_reciprocal(self, a: Operand, largest: int, reciprocal: Reciprocal) -> Operand:
        emit, (multiplier, shift, _) = self._emit, reciprocal
        if largest < 1 << self._bits - 1:
            return emit("shr.u", emit("mad.hi.u", a, multiplier, a), shift)
        first = emit("min.u32", shift, 1, type_="b32")
        second = emit("sub.u32", shift, first, type_="b32")
        return self._halved_sum(a, emit("mul.hi.u", a, multiplier), first, second)

    def _halved_sum(
        self, a: Operand, high: Operand, first: Operand | int, second: Operand | int
    ) -> Operand:
        """`(a + high) >> first + second`, where the sum needs one bit more than a register has."""
        emit = self._emit
        half = emit("shr.u", emit("sub.u", a, high), first)
        return emit("shr.u", emit("add.u", half, high), second)

    def _trying_short_numbers(
        self, a: Operand, b: Operand, in_full: Callable[[], Operand]
    ) -> Operand:
        """Take a cheap way if the numbers turn out to be short and not negative, as most are."""
        reciprocal = self._reciprocals and self._reciprocals.of(b, 32)
        if self._bits == 32 and not reciprocal:
            return in_full()
        code, emit = self._code, self._emit
        slow, done, result = (
            code.label("wide"),
            code.label("divided"),
            code.register(f"b{self._bits}"),
        )
        most = 2**31 - 1 if reciprocal else 2**32 - 1
        code.emit("bra", slow, guard=emit("setp.gt.u", emit("or.b", a, b), most, type_="pred"))
        if self._bits == 64:
            a, b = (emit("cvt.u32.u64", each, type_="b32") for each in (a, b))
        if reciprocal:
            scaled = emit("mad.hi.u32", a, reciprocal.multiplier, a, type_="b32")
            short = emit("shr.u32", scaled, reciprocal.shift, type_="b32")
        else:
            short = emit("div.u32", a, b, type_="b32")
        code.emit("cvt.u64.u32" if self._bits == 64 else "mov.b32", result, short)
        code.emit("bra", done)
        code.place(slow)
        code.emit(f"mov.b{self._bits}", result, in_full())
        code.place(done)
        return result

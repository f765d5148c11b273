"""Computes 64-bit integers in 32 bits, where they fit or where only their low bits are used.

A 64-bit register may get a *twin* that holds its low bits. If it is *narrowed*, its instructions
write the twin alone, and the twin is extended for the readers that need all 64 bits.
"""

from collections import defaultdict
from functools import reduce

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._integer_passes._intervals import hull, operands, read, whole, wrapped
from kaio.dsl._finish._integer_passes._steps import (
    TRUNCATE,
    Interval,
    Operation,
    Step,
    Steps,
    count_writes,
)
from kaio.ir._operands import Operand, with_registers

#: The low bits of these results depend only on the low bits of their sources.
_MODULAR = {"mov", "selp", "add", "sub", "neg", "not", "and", "or", "xor", "shl", "mod"}
_MODULAR |= {"mul.lo", "mad.lo", "mul.wide", "mad.wide", "ld.param", "position"}
_PRODUCTS = {"mul.lo", "mad.lo", "mul.wide", "mad.wide", "shl"}
_WIDE = ir.Type.b64


def narrowed(code: Builder, steps: Steps) -> Steps:
    return _Narrowing(code, steps).rewritten()


def _kind_that_holds(*ranges: Interval) -> str | None:
    """Return "s" or "u" if those 32-bit integers include all these numbers."""
    lo, hi = reduce(hull, ranges)
    if lo >= -(2**31) and hi < 2**31:
        return "s"
    return "u" if lo >= 0 and hi < 2**32 else None


def _in_32_bits(step: Step) -> Operation | None:
    """Return the operation that gives a step's result, or its low bits, from its sources' twins."""
    op = step.op
    if op.name == "cvt" and op.result[0] in "sub":
        return Operation("mov", "b", 32)
    if op.name in _MODULAR:
        return Operation(op.name.replace("wide", "lo"), op.kind, 32)
    numbers = operands(op, step.ranges[: 1 if op.name == "shr" else 2])
    if op.name == "floordiv":
        numbers.append(read(step.result, 64, op.signed))
    kind = _kind_that_holds(*numbers)
    if kind is None and op.name.startswith("setp"):
        # Extending the sign keeps the order of unsigned numbers too.
        signed = (read(each, 64, signed=True) for each in step.ranges)
        return op._replace(bits=32) if _kind_that_holds(*signed) == "s" else None
    if kind is None or (op.name == "abs" and kind == "u"):
        return None
    return op._replace(kind=kind, bits=32)


def _widening(step: Step) -> Step | None:
    """Return a 64-bit product as one of 32-bit factors, which a GPU does in one instruction."""
    op, sources, ranges = step.op, step.sources, step.ranges
    if op.name == "shl" and type(count := sources[1]) is ir.Imm and 0 <= count.bits < 31:
        sources = sources[0], ir.Imm(factor := 1 << count.bits)
        ranges = ranges[0], (factor, factor)
    elif op.name not in ("mul.lo", "mad.lo"):
        return None
    if op.bits != 64 or not (kind := _kind_that_holds(*ranges[:2])):
        return None
    wide = Operation("mad.wide" if op.name == "mad.lo" else "mul.wide", kind, 32)
    return step._replace(op=wide, sources=sources, ranges=ranges)


def _wide_registers(sources: tuple[Operand, ...]) -> list[ir.Reg]:
    return [each for each in sources if type(each) is ir.Reg and each.type is _WIDE]


class _Narrowing:
    def __init__(self, code: Builder, steps: Steps) -> None:
        self._code, self._steps, self._writes = code, steps, count_writes(steps)
        #: What the statement at hand is rewritten to, and its line.
        self._piece: Steps = []
        self._loc: ir.Loc | None = None
        self._writers: defaultdict[str, list[Step]] = defaultdict(list)
        self._ranges: dict[str, Interval] = {}
        #: The registers that are not narrowed, and those of which something needs all the bits.
        self._kept: set[str] = set()
        self._read_whole: set[str] = set()
        self._twins: dict[str, ir.Reg] = {}
        kept, read_whole = list[ir.Reg](), list[ir.Reg]()
        for each in steps:
            if type(each) is ir.Instr:
                read_whole += _wide_registers(each.registers()[0])
                kept += _wide_registers(each.registers()[1])
            elif type(each) is Step and each.target.type is _WIDE:
                name = each.target.name
                self._writers[name].append(each)
                self._ranges[name] = hull(self._ranges.get(name, each.result), each.result)
                kept += [each.target] * (_in_32_bits(each) is None)
            elif type(each) is Step and each.op.bits == 64 and _in_32_bits(each) is None:
                read_whole += _wide_registers(each.sources)
        self._decide(kept, read_whole)

    def _decide(self, kept: list[ir.Reg], read_whole: list[ir.Reg]) -> None:
        while kept or read_whole:
            if not kept:
                name = (reg := read_whole.pop()).name
                if name not in self._read_whole:
                    self._read_whole.add(name)
                    kept += [reg] * (not self._is_cheap_to_extend(name))
            elif (name := kept.pop().name) not in self._kept:
                self._kept.add(name)
                for step in self._writers[name]:
                    read_whole += _wide_registers(step.sources[2 if _widening(step) else 0 :])

    def _is_cheap_to_extend(self, name: str) -> bool:
        writers = self._writers[name]
        # A widening product costs no more than a narrow one, and can fuse with the sum after it.
        if not writers or (len(writers) == 1 and writers[0].op.name in _PRODUCTS):
            return False
        return _kind_that_holds(self._ranges[name]) is not None

    def rewritten(self) -> Steps:
        pieces: list[Steps] = []
        for each in self._steps:
            pieces.append([])
            self._piece = pieces[-1]
            if type(each) is Step:
                self._loc = each.loc
                self._rewrite_step(each)
            elif type(each) is ir.Instr:
                self._loc = each.loc
                self._rewrite_instr(each)
            else:
                self._piece.append(each)
        # Only now is it known which of the registers that stay wide need a twin.
        twinned = self._kept & self._twins.keys()
        for piece in pieces if twinned else ():
            last = piece[-1]
            if isinstance(last, Step | ir.Instr):
                for reg in [last.target] if isinstance(last, Step) else last.registers()[1]:
                    if reg.name in twinned:
                        piece.append(_truncation(reg, self._twins[reg.name], last.loc))
        return [each for piece in pieces for each in piece]

    def _rewrite_instr(self, instr: ir.Instr) -> None:
        extended = {reg.name: self._whole(reg) for reg in _wide_registers(instr.registers()[0])}
        if self._piece:
            changed = (with_registers(o, lambda r: extended.get(r.name, r)) for o in instr.operands)
            instr = self._code.with_operands(instr, changed, instr.guard)
        self._piece.append(instr)

    def _rewrite_step(self, step: Step) -> None:
        target = step.target
        if step.op.bits == 32 and target.type is not _WIDE:
            self._piece.append(step)
            return
        op = _in_32_bits(step)
        if op is None or target.name in self._kept:
            wide = _widening(step) or step
            factors = 0 if wide is step else 2
            sources = [self._low(each, wide.op) for each in wide.sources[:factors]]
            sources += [with_registers(each, self._whole) for each in wide.sources[factors:]]
            self._piece.append(wide._replace(sources=tuple(sources)))
            return
        twin = self._twin(target) if target.type is _WIDE else target
        lows = tuple([self._low(each, op) for each in step.sources])
        *ranges, result = [wrapped(lo, hi, 32) for lo, hi in (*step.ranges, step.result)]
        is_copy = step.is_new_copy or (op.name == "mov" and step.op.name != "mov")
        low = Step(op, twin, lows, tuple(ranges), result, step.loc, is_copy)
        keeps_all_bits = op.name == "and" and lows[1] == ir.Imm(-1)
        self._piece.append(low.as_copy(lows[0]) if keeps_all_bits else low)
        if target.name in self._read_whole and self._writes[target.name] == 1:
            self._piece.append(self._extension(target, target))

    def _twin(self, reg: ir.Reg) -> ir.Reg:
        if reg.name not in self._twins:
            code = self._code
            twin = self._twins[reg.name] = code.register("b32")
            if reg.name not in self._kept and reg.name in code.variables_of:
                code.variables_of[twin.name] = code.variables_of.pop(reg.name)
        return self._twins[reg.name]

    # A phi is converted where it is read, so that a loop carries it in only one width.

    def _low(self, operand: Operand, reader: Operation) -> Operand:
        if type(operand) is ir.Imm:
            return ir.Imm(read((operand.bits, operand.bits), 32, reader.kind != "u")[0])
        if type(operand) is not ir.Reg or operand.type is not _WIDE:
            return operand
        if operand.name not in self._kept or self._writes[operand.name] == 1:
            return self._twin(operand)
        self._piece.append(_truncation(operand, low := self._code.register("b32"), self._loc))
        return low

    def _whole(self, reg: ir.Reg) -> ir.Reg:
        if reg.type is not _WIDE or reg.name in self._kept or self._writes[reg.name] < 2:
            return reg
        self._piece.append(self._extension(reg, extended := self._code.register("b64")))
        return extended

    def _extension(self, reg: ir.Reg, target: ir.Reg) -> Step:
        held = self._ranges[reg.name]
        kind = "u" if held[0] >= 0 else "s"
        op = Operation("cvt", kind, 32, f"{kind}64")
        return Step(op, target, (self._twin(reg),), (wrapped(*held, 32),), held, self._loc)


def _truncation(reg: ir.Reg, target: ir.Reg, loc: ir.Loc | None) -> Step:
    return Step(TRUNCATE, target, (reg,), (whole(64),), whole(32), loc)

"""Removes what the ranges have decided: tests, the branches on them, clamps, masks and the like."""

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._integer_passes._intervals import operands, read, within
from kaio.dsl._finish._integer_passes._steps import BITS, TRUNCATE, Step, Steps, count_writes
from kaio.dsl._scalar._integers import decide
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

_ONES = {"div.rn.f32": ir.Imm.f32(1), "div.rn.f64": ir.Imm.f64(1)}


def folded(code: Builder, steps: Steps) -> Steps:
    folder, result = _Folder(code, steps), Steps()
    for each in steps:
        if type(each) is Step:
            result.append(folder.step(each))
        elif type(each) is not ir.Instr:
            result.append(each)
        elif (instr := folder.instr(each)) is not None:
            result.append(instr)
    return result


def _with_literals(step: Step) -> Step:
    """Put in the number wherever a source can have only one."""
    for at, (lo, hi) in enumerate(step.ranges):
        if lo == hi and type(source := step.sources[at]) is ir.Reg and step.op.name != "cvt":
            number = ir.Imm(read((lo, hi), BITS[source.type], step.op.kind != "u")[0])
            step = step._replace(sources=(*step.sources[:at], number, *step.sources[at + 1 :]))
    return step


class _Folder:
    def __init__(self, code: Builder, steps: Steps) -> None:
        self._code, self._writes = code, count_writes(steps)
        self._known: dict[str, bool] = {}

    def _truth(self, predicate: Operand) -> bool | None:
        if type(predicate) is ir.Imm:
            return bool(predicate.bits)
        if type(predicate) is ir.Not:
            truth = self._truth(predicate.reg)
            return None if truth is None else not truth
        return self._known.get(predicate.name) if type(predicate) is ir.Reg else None

    def _settle(self, target: ir.Reg, truth: bool, loc: ir.Loc | None) -> ir.Instr:
        if self._writes[target.name] == 1:
            self._known[target.name] = truth
        return ir.Instr("mov.pred", (target, ir.Imm(int(truth))), None, loc)

    def instr(self, instr: ir.Instr) -> ir.Instr | None:
        if instr.guard:
            runs = self._truth(instr.guard)
            if runs is None or instr.form.opcode != "bra":
                return instr
            return self._code.with_operands(instr, instr.operands, None) if runs else None
        if not instr.operands or type(target := instr.operands[0]) is not ir.Reg:
            return instr
        mnemonic, sources = instr.form.mnemonic, instr.operands[1:]
        if mnemonic in _ONES and sources[0] == _ONES[mnemonic]:  # the same bits, in fewer steps
            return ir.Instr(mnemonic.replace("div", "rcp"), (target, sources[1]), None, instr.loc)
        if target.type is not ir.Type.pred and instr.form.opcode != "selp":
            return instr
        truths = [*map(self._truth, sources)]
        if instr.form.opcode == "selp" and truths[2] is not None:
            move = f"mov.{instr.form.modifiers['T']}"
            return ir.Instr(move, (target, sources[not truths[2]]), None, instr.loc)
        if mnemonic in ("mov.pred", "not.pred") and truths[0] is not None:
            return self._settle(target, truths[0] != (mnemonic == "not.pred"), instr.loc)
        if mnemonic in ("and.pred", "or.pred") and truths != [None, None]:
            deciding = mnemonic == "or.pred"
            if deciding in truths or None not in truths:
                return self._settle(target, (deciding in truths) == deciding, instr.loc)
            return ir.Instr("mov.pred", (target, sources[truths.index(None)]), None, instr.loc)
        return instr

    def step(self, step: Step) -> Step | Statement:
        op, (lo, hi) = step.op, step.result
        if op.name.startswith("setp"):
            truth = decide(op.name[5:], *operands(op, step.ranges))
            return (
                _with_literals(step)
                if truth is None
                else self._settle(step.target, truth, step.loc)
            )
        if op.name == "mov" or step.target.type not in BITS:
            return _with_literals(step)
        if op.name == "position" and read(step.ranges[0], op.bits, signed=True)[0] >= 0:
            if op.bits == 32:
                return step.as_copy(step.sources[0])
            return step._replace(op=TRUNCATE, sources=step.sources[:1], ranges=step.ranges[:1])
        if lo == hi and op.name != "position":
            return step.as_copy(ir.Imm(lo))
        kept, step = self._source_kept(step), _with_literals(step)
        return step if kept is None else step.as_copy(step.sources[kept])

    def _source_kept(self, step: Step) -> int | None:
        """Return the index of the source that an operation leaves as it is, if there is one."""
        op, ranges = step.op, step.ranges
        match op.name:
            case "selp" if (truth := self._truth(step.sources[2])) is not None:
                return int(not truth)
            case "add" | "or" | "xor" if (0, 0) in ranges:
                return 1 - ranges.index((0, 0))
            case "sub" if ranges[1] == (0, 0):
                return 0
            case "and" if ranges[1][0] == (mask := ranges[1][1]) and mask & mask + 1 == 0:
                return 0 if within(ranges[0], (0, mask)) else None
            case "abs" if operands(op, ranges)[0][0] >= 0:
                return 0
            case "min" | "max":
                a, b = operands(op, ranges)
                if a[1] <= b[0] or b[1] <= a[0]:
                    return int((a[1] <= b[0]) != (op.name == "min"))
            case "mod":
                a, b, _ = operands(op, ranges)
                return 0 if within(a, (0, b[0] - 1)) else None
        return None

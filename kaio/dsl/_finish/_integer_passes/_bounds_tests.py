"""Makes one unsigned comparison of `0 <= i and i < n`, since a negative `i` then counts as huge."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kaio import ir
from kaio.dsl._finish._integer_passes._intervals import operands
from kaio.dsl._finish._integer_passes._steps import MIRRORED, NEGATED, Step, Steps, count_writes
from kaio.ir._operands import Operand

#: How many `and`s or `or`s deep the two halves are looked for.
_DEEPEST = 6
_JOINS = "and.pred", "or.pred"


class _Half(NamedTuple):
    at: int
    tested: Operand
    is_lower: bool


def with_bounds_tests_merged(steps: Steps) -> Steps:
    if not any(type(each) is ir.Instr and each.form.mnemonic in _JOINS for each in steps):
        return steps
    result, writes = list(steps), count_writes(steps)
    reads = Counter[Operand](each for step in steps if type(step) is Step for each in step.sources)
    reads.update(reg for each in steps if type(each) is ir.Instr for reg in each.registers()[0])
    #: Where each predicate of this basic block is made, if it has one writer and one reader.
    made: dict[Operand, int] = {}

    def halves(predicate: Operand, mnemonic: str, depth: int) -> Iterator[_Half]:
        maker = result[made[predicate]] if predicate in made else None
        if type(maker) is Step:
            yield from _as_half(made[predicate], maker, is_negated=mnemonic == "or.pred")
        elif type(maker) is ir.Instr and maker.form.mnemonic == mnemonic and depth:
            for each in maker.operands[1:]:
                yield from halves(each, mnemonic, depth - 1)

    for at, each in enumerate(steps):
        if type(each) is Step and each.op.name.startswith("setp"):
            target: Operand = each.target
        elif type(each) is ir.Instr and each.form.mnemonic in _JOINS:
            mnemonic, (target, *sides) = each.form.mnemonic, each.operands
            found = [half for side in sides for half in halves(side, mnemonic, _DEEPEST)]
            uppers = {half.tested: half.at for half in found if not half.is_lower}
            for lower in (half for half in found if half.is_lower and half.tested in uppers):
                _merge(result, lower.at, uppers.pop(lower.tested), mnemonic == "and.pred")
        else:
            # The index may have another value after a merge of paths, or after a write to it.
            written = [each.target] if type(each) is Step else []
            written += each.registers()[1] if type(each) is ir.Instr else ()
            if type(each) is ir.Label or any(writes[reg.name] > 1 for reg in written):
                made.clear()
            continue
        is_guarded = type(each) is ir.Instr and each.guard
        if type(target) is ir.Reg and writes[target.name] == reads[target] == 1 and not is_guarded:
            made[target] = at
    return result


def _as_half(at: int, step: Step, is_negated: bool) -> Iterator[_Half]:
    """Yield each way to read a comparison as `index >= 0`, or as `index < n` with n >= 0."""
    relation = NEGATED[step.op.name[5:]] if is_negated else step.op.name[5:]
    ranges = operands(step.op, step.ranges)
    for side, index in enumerate(step.sources if step.op.signed else ()):
        seen, limit = MIRRORED[relation] if side else relation, ranges[1 - side]
        if (seen, limit) in (("ge", (0, 0)), ("gt", (-1, -1))):
            yield _Half(at, index, is_lower=True)
        elif seen in ("lt", "le") and limit[0] >= 0:
            yield _Half(at, index, is_lower=False)


def _merge(steps: Steps, lower_at: int, upper_at: int, neutral: bool) -> None:
    lower, upper = steps[lower_at], steps[upper_at]
    if type(lower) is Step and type(upper) is Step and lower.op.signed and upper.op.signed:
        steps[lower_at] = ir.Instr(
            "mov.pred", (lower.target, ir.Imm(int(neutral))), None, lower.loc
        )
        steps[upper_at] = upper._replace(op=upper.op._replace(kind="u"))

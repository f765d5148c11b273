"""Recognises a loop that counts, and the plain kind that most loop passes need."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kaio import ir
from kaio._types._sizes import SMALL
from kaio.dsl._finish._queries import is_a, jump_target, label_positions
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand
from kaio.ir.isa import Effect

_TESTS = [f"setp.{op}.{kind}{bits}" for op in ("lt", "gt") for kind in "su" for bits in (32, 64)]
_PLAIN_EFFECTS = Effect.NONE, Effect.READS, Effect.WRITES
#: How many instructions before a loop its counter's first value is looked for.
_PREHEADER = 64
_ADDS = "add.s32", "add.u32", "add.s64", "add.u64"


class CountedLoop(NamedTuple):
    """It adds `step` to `counter`, and goes on while the sum has not reached `limit`."""

    counter: ir.Reg
    step: ir.Reg | ir.Imm
    limit: Operand
    test: ir.Instr
    #: Everything else but the jump back.
    trip: list[ir.Instr | ir.Label]

    @property
    def rises(self) -> bool:
        return self.test.form.mnemonic.startswith("setp.lt")

    @property
    def instrs(self) -> list[ir.Instr]:
        return [each for each in self.trip if type(each) is ir.Instr]

    def conditional(self) -> set[int]:
        """Return the ids of the instructions that a branch may skip."""
        pending, found = set[str](), set[int]()
        for each in self.trip:
            if isinstance(each, ir.Label):
                pending.discard(each.name)
            elif is_a(each, "bra"):
                pending.add(jump_target(each))
            elif pending:
                found.add(id(each))
        return found


def as_plain(statements: Sequence[Statement]) -> CountedLoop | None:
    """Accept a counted loop only if it has no other way out, inner loop, barrier or atomic."""
    labels = label_positions(statements)
    for at, each in enumerate(statements[:-1]):
        if is_a(each, "bra"):
            if labels.get(jump_target(each), -1) < at:
                return None
        elif type(each) is ir.Instr and (
            each.guard or not each.operands or each.form.effect not in _PLAIN_EFFECTS
        ):
            return None
    return as_counted(statements)


def as_counted(statements: Sequence[Statement]) -> CountedLoop | None:
    """`statements` are those after a loop's label, up to and including its jump back."""
    *body, back = statements
    trip = [each for each in body if isinstance(each, ir.Instr | ir.Label)]
    if len(trip) < len(body) or type(back) is not ir.Instr:
        return None
    instrs = {at: each for at, each in enumerate(trip) if type(each) is ir.Instr}
    written = [(reg, at) for at, each in instrs.items() for reg in each.registers()[1]]
    writes = Counter[Operand](reg for reg, _ in written)
    positions: dict[object, int] = {reg: at for reg, at in written if writes[reg] == 1}

    def writer(reg: object, *mnemonics: str) -> ir.Instr | None:
        found = instrs[positions[reg]] if reg in positions else None
        return found if found and not found.guard and found.form.mnemonic in mnemonics else None

    test = writer(back.guard, *_TESTS)
    add = test and writer(test.operands[1], *_ADDS)
    move = add and writer(add.operands[1], "mov.b32", "mov.b64")
    if not (test and add and move):
        return None
    (following, counter, step), limit = add.operands, test.operands[2]
    in_order = positions[following] < min(positions[back.guard], positions[counter])
    if not in_order or move.operands[1] != following or writes[step] or writes[limit]:
        return None
    if any(back.guard in each.registers()[0] for each in instrs.values()):
        return None
    if positions[counter] < max(label_positions(trip).values(), default=0):
        return None
    assert type(counter) is ir.Reg and isinstance(step, ir.Reg | ir.Imm)
    return CountedLoop(counter, step, limit, test, [each for each in trip if each is not test])


def constant_start(loop: CountedLoop, body: Sequence[Statement], top: int) -> ir.Imm | None:
    """Return the counter's first value in the loop at `top`, if that is a constant."""
    for at in reversed(range(max(top - _PREHEADER, 0), top)):
        if type(each := body[at]) is not ir.Instr or each.guard:
            break
        if loop.counter in each.registers()[1]:
            start = each.operands[1]
            return start if is_a(each, "mov") and type(start) is ir.Imm else None
    return None


def known_trips(loop: CountedLoop, body: Sequence[Statement], top: int) -> int | None:
    """Return how many trips the loop at `top` makes, if its start, step and limit are constants."""
    start = constant_start(loop, body, top)
    numbers = [each.bits for each in (start, loop.limit, loop.step) if type(each) is ir.Imm]
    lowest = -SMALL if loop.test.form.modifiers["T"][0] == "s" else 0
    if len(numbers) < 3 or min(numbers[:2]) < lowest or max(map(abs, numbers)) >= SMALL:
        return None
    first, stop, step = numbers
    if not step or (step > 0) != loop.rises or stop + step < lowest:
        return None
    return len(range(first, stop, step)) or None

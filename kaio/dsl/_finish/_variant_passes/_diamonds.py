"""Takes out of a short `if` and its `else` what both begin with, and the store that both end with.

What is left is often short enough for ptxas to run without a branch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._queries import instructions, is_a, jump_target, label_positions
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand, with_registers
from kaio.ir.isa import Effect

_LONGEST_ARM = 24
_ADDRESS_OPCODES = "add", "sub", "mul", "mad", "shl", "position"


class _Diamond(NamedTuple):
    """The positions of the branch, of the label of its `else`, and of the label after both."""

    branch: int
    middle: int
    end: int


def with_arms_merged(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    if len(label_positions(body)) < 2 or not (diamonds := list(_diamonds(body))):
        return list(body)
    result: StatementList = list(body)
    instrs = instructions(body).values()
    writes = Counter[Operand](reg for each in instrs for reg in each.registers()[1])
    for branch, middle, end in diamonds:
        first = list(instructions(body[branch + 1 : middle - 1]).values())
        second = list(instructions(body[middle + 1 : end]).values())
        before = _take_common_start(code, first, second, writes)
        if after := _take_common_store(code, first, second):
            arms = [body[branch], *first, body[middle - 1], body[middle], *second, body[end]]
            result[branch : end + 1] = [
                [*before, *arms, after],
                *[StatementList()] * (end - branch),
            ]
    return list(flatten(result))


def _diamonds(body: Sequence[Statement]) -> Iterator[_Diamond]:
    jumps = Counter(jump_target(each) for each in body if is_a(each, "bra"))

    def arm_end(start: int) -> int:
        for at, each in enumerate(body[start : start + _LONGEST_ARM], start):
            effects = Effect.NONE, Effect.READS, Effect.WRITES
            if type(each) is not ir.Instr or each.guard or each.form.effect not in effects:
                return at
        return len(body)

    def is_only_jump_to(jump: ir.Instr, at: int) -> bool:
        name = jump_target(jump)
        return at < len(body) and body[at] == ir.Label(name) and jumps[name] == 1

    for at, branch in enumerate(body):
        if is_a(branch, "bra") and branch.guard and (last := arm_end(at + 1)) < len(body):
            leave, end = body[last], arm_end(last + 2)
            if not is_a(leave, "bra") or leave.guard:
                continue
            if is_only_jump_to(branch, last + 1) and is_only_jump_to(leave, end):
                yield _Diamond(at, last + 1, end)


def _take_common_start(
    code: Builder, first: list[ir.Instr], second: list[ir.Instr], writes: Counter[Operand]
) -> list[ir.Instr]:
    """Remove the loads and the arithmetic that both arms could begin with, and return them."""
    common: list[ir.Instr] = []
    for instr in list(first):
        if not _could_lead(instr, first, writes):
            continue
        same = (e for e in second if (e.form, e.operands[1:]) == (instr.form, instr.operands[1:]))
        if twin := next((each for each in same if _could_lead(each, second, writes)), None):
            common.append(first.pop(first.index(instr)))
            second.remove(twin)
            old, new = twin.operands[0], instr.registers()[1][0]
            second[:] = [_renamed(code, each, old, new) for each in second]
    return common


def _could_lead(instr: ir.Instr, arm: list[ir.Instr], writes: Counter[Operand]) -> bool:
    is_load = is_a(instr, "ld")
    if not (is_load or instr.form.opcode in _ADDRESS_OPCODES) or instr.form.writes_carry:
        return False
    earlier = arm[: arm.index(instr)]
    if is_load and any(each.form.effect & Effect.WRITES for each in earlier):
        return False
    changed = {reg for each in earlier for reg in each.registers()[1]}
    return writes[instr.operands[0]] == 1 and changed.isdisjoint(instr.registers()[0])


def _renamed(code: Builder, instr: ir.Instr, old: Operand, new: ir.Reg) -> ir.Instr:
    if old not in instr.registers()[0]:
        return instr
    operands = (with_registers(each, lambda r: new if r == old else r) for each in instr.operands)
    return code.with_operands(instr, operands, None)


def _take_common_store(
    code: Builder, first: list[ir.Instr], second: list[ir.Instr]
) -> ir.Instr | None:
    """Replace a store to one address that ends both arms with a move, and return one for both."""
    lasts = [
        [each for each in arm if each.form.effect is not Effect.NONE][-1:]
        for arm in (first, second)
    ]
    if not all(last and is_a(last[0], "st") for last in lasts):
        return None
    (a,), (b,) = lasts
    (address, value), other = a.operands[:2], b.operands[1]
    if a.form is not b.form or address != b.operands[0] or len(a.operands) > 2:
        return None
    if type(value) is not ir.Reg or type(other) is not ir.Reg or value.type is not other.type:
        return None
    changed = {reg for each in (*first, *second) for reg in each.registers()[1]}
    if type(address) is not ir.Addr or address.base in changed:
        return None
    chosen = code.register(value.type)
    for arm, store in (first, a), (second, b):
        at = next(at for at, each in enumerate(arm) if each is store)
        arm[at] = ir.Instr(f"mov.{value.type}", (chosen, store.operands[1]), None, store.loc)
    return code.with_operands(a, (address, chosen), None)

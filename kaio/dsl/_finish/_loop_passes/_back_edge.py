"""Ends each loop in one conditional jump to its top, as ptxas unrolls no other.

A traced loop tests, leaves if it is done, moves its carried values into place, and jumps back. The
moves can come first unless the code after the loop reads what they overwrite.
"""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import TypeGuard

import attrs

from kaio import ir
from kaio.dsl._finish._queries import find_loops, is_a, jump_target, label_positions
from kaio.ir._nodes import Statement


def with_conditional_back_edges(body: Sequence[Statement], mutable: Set[str]) -> list[Statement]:
    """A move to one of the `mutable` registers is no carried value's, and stays where it is."""
    labels, result = label_positions(body), list(body)
    last_read: dict[str, int] = {}
    jumps_to: defaultdict[int, list[int]] = defaultdict(list)
    for at, each in enumerate(body):
        if type(each) is ir.Instr:
            last_read |= {reg.name: at for reg in each.registers()[0]}
        if is_a(each, "bra"):
            jumps_to[labels[jump_target(each)]].append(at)

    for _, end in reversed(find_loops(body)):
        back, moves = body[end], list[ir.Instr]()
        while is_a(previous := body[end - len(moves) - 1], "mov"):
            moves.insert(0, previous)
        # The test either jumps out of the loop, or jumps to the moves over the code that leaves.
        before_moves = end - len(moves) - 1
        test_at, *others = jumps_to.get(before_moves, [before_moves])
        test, leaving = body[test_at], body[test_at + 1 : before_moves]
        if others or not is_a(test, "bra") or not test.guard or not is_a(back, "bra") or back.guard:
            continue
        stays = test.guard
        if test_at == before_moves:
            stays = stays.reg if isinstance(stays, ir.Not) else ir.Not(stays)
            leaving = [attrs.evolve(test, guard=None)]
        if not _is_straight_to_a_jump(leaving) or labels[jump_target(leaving[-1])] < end:
            continue
        overwritten = {reg.name for move in moves for reg in move.registers()[1]}
        needed = {reg.name for each in (test, *leaving) for reg in each.registers()[0]}
        needed |= mutable
        if any(name in needed or last_read.get(name, 0) > end for name in overwritten):
            continue
        if labels[jump_target(leaving[-1])] == end + 1:
            leaving = leaving[:-1]
        result[test_at : end + 1] = [*moves, attrs.evolve(back, guard=stays), *leaving]
    return result


def _is_straight_to_a_jump(code: Sequence[Statement]) -> TypeGuard[Sequence[ir.Instr]]:
    if not code or not is_a(jump := code[-1], "bra") or jump.guard:
        return False
    return all(type(each) is ir.Instr and each.form.opcode != "bra" for each in code[:-1])

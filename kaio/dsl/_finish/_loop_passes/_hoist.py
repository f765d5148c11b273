"""Moves address arithmetic out of the loops that don't change its inputs.

ptxas does so only after unrolling, too late to see that the copies of an access share a base, and
not at all for arithmetic inside a branch.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeGuard

from kaio import ir
from kaio.dsl._finish._queries import Span, find_loops, is_a
from kaio.ir._nodes import Statement

#: What addresses are made of. None can fault, so one may run even if its branch is never taken.
_ADDRESS_OPCODES = frozenset(["add", "sub", "mul", "mad", "shl", "cvt", "position"])
_INTEGER_REGISTERS = frozenset(["b32", "b64"])


def with_invariants_hoisted(body: Sequence[Statement]) -> list[Statement]:
    # Around a wgmma registers are scarce, and ptxas keeps descriptors in uniform ones only if it
    # moves them itself.
    products = [at for at, each in enumerate(body) if is_a(each, "wgmma.mma_async")]
    starting = {
        loop.top: loop
        for loop in find_loops(body)
        if bisect(products, loop.top) == bisect(products, loop.end)
    }
    writes: defaultdict[str, list[int]] = defaultdict(list)
    for at, each in enumerate(body):
        for reg in each.registers()[1] if type(each) is ir.Instr else ():
            writes[reg.name].append(at)

    def changes(reg: ir.Reg, loop: Span) -> bool:
        return bisect(writes[reg.name], loop.top) != bisect(writes[reg.name], loop.end)

    places: list[list[Statement]] = [[each] for each in body]
    enclosing: list[Span] = []
    for at, each in enumerate(body):
        enclosing = [loop for loop in enclosing if at < loop.end]
        if at in starting:
            enclosing.append(starting[at])
        if not enclosing or not _is_address_arithmetic(each):
            continue
        inputs, (result,) = each.registers()
        for loop in enclosing if len(writes[result.name]) == 1 else ():
            if not any(changes(reg, loop) for reg in inputs):
                places[loop.top].insert(-1, places[at].pop())
                writes[result.name] = [loop.top]
                break
    return [each for place in places for each in place]


def _is_address_arithmetic(statement: Statement) -> TypeGuard[ir.Instr]:
    return (
        type(statement) is ir.Instr
        and statement.form.opcode in _ADDRESS_OPCODES
        and not statement.guard
        and all(reg.type in _INTEGER_REGISTERS for regs in statement.registers() for reg in regs)
    )

"""Starts read-only loads ahead of a division or a square root that comes before them.

ptxas expands those into code with a branch, and moves no load across it, so a thread would wait for
memory once on each side.
"""

from collections import Counter
from collections.abc import Sequence

from kaio import ir
from kaio.dsl._finish._queries import WITH_BRANCHES, has_any, instructions
from kaio.ir._nodes import Statement
from kaio.ir.isa import Effect

_ADDRESS_OPCODES = "add", "sub", "mul", "mad", "shl", "position"
#: How many registers may hold early loads, in one stretch of straight code.
_MOST_REGISTERS = 8


def with_early_loads(body: Sequence[Statement]) -> list[Statement]:
    if not has_any(body, WITH_BRANCHES):
        return list(body)
    instrs = instructions(body).values()
    writes = Counter(reg for each in instrs for reg in each.registers()[1])
    result: list[Statement] = []
    #: The instructions from the first that branches on, and which of them writes each register.
    late: dict[int, ir.Instr] = {}
    writers: dict[ir.Reg, int] = {}
    room = 0
    for at, each in enumerate(body):
        if type(each) is not ir.Instr or _ends_a_stretch(each, writes):
            result += [*late.values(), each]
            late, writers = {}, {}
        elif not late and each.form.mnemonic not in WITH_BRANCHES:
            result.append(each)
        else:
            room = room if late else _MOST_REGISTERS
            late[at], written = each, each.registers()[1]
            writers |= dict.fromkeys(written, at)
            if "nc" in each.form.modifiers and len(written) <= room:
                needed = _with_address(at, late, writers)
                result += map(late.pop, needed)
                room -= len(written) if needed else 0
    return [*result, *late.values()]


def _ends_a_stretch(instr: ir.Instr, writes: Counter[ir.Reg]) -> bool:
    is_plain = not instr.guard and instr.form.effect in (Effect.NONE, Effect.READS, Effect.WRITES)
    return not is_plain or any(writes[reg] > 1 for reg in instr.registers()[1])


def _with_address(load: int, late: dict[int, ir.Instr], writers: dict[ir.Reg, int]) -> list[int]:
    """Return the positions of a load and of its address's late arithmetic, if that is short."""
    found = [load]
    for at in found:  # the loop appends to this list
        for writer in map(writers.get, late[at].registers()[0]):
            if writer in late and writer not in found:
                instr = late[writer]
                is_integer = instr.form.modifiers.get("T", "f")[0] in "sub"
                if not (instr.form.opcode in _ADDRESS_OPCODES and is_integer) or len(found) > 8:
                    return []
                found.append(writer)
    return sorted(found)

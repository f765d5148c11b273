"""Moves arithmetic out of the loops that don't change its inputs.

ptxas does so only after unrolling, too late to see that the copies of an access share a base, and
not at all for arithmetic in or after a branch. It gives a division or a root a branch of its own.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._queries import Span, find_loops, is_a
from kaio.ir._nodes import Statement

#: What addresses are made of. None can fault, so one may run even if its branch is never taken.
_ADDRESS_OPCODES = frozenset(["add", "sub", "mul", "mad", "shl", "cvt", "position"])
_ARITHMETIC = {*_ADDRESS_OPCODES, "fma", "neg", "abs", "min", "max", "div", "sqrt", "rcp"}
_INTEGER_REGISTERS = frozenset(["b32", "b64"])


def with_invariants_hoisted(code: Builder, body: Sequence[Statement]) -> list[Statement]:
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
        if not enclosing or type(each) is not ir.Instr or not _may_move(code, each):
            continue
        inputs, (result,) = each.registers()
        for loop in enclosing if len(writes[result.name]) == 1 else ():
            if not any(changes(reg, loop) for reg in inputs):
                places[loop.top].insert(-1, places[at].pop())
                writes[result.name] = [loop.top]
                break
    return [each for place in places for each in place]


def _may_move(code: Builder, instr: ir.Instr) -> bool:
    """Code for any size, such as the ops', has registers to spare only for addresses."""
    if instr.guard or instr.form.opcode not in _ARITHMETIC:
        return False
    types = {reg.type for regs in instr.registers() for reg in regs}
    if code.options.sizes and not types.isdisjoint(("f32", "f64")):
        return True
    return instr.form.opcode in _ADDRESS_OPCODES and types <= _INTEGER_REGISTERS

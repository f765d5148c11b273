"""Unrolls short counted loops that load, so that several trips' loads are in flight.

ptxas unrolls a loop of unknown length only if it stores nothing, and only by four.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._loop_passes._stepping import SteppedTrip
from kaio.dsl._finish._queries import find_loops, instructions
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand
from kaio.ir.isa import Effect

#: A longer trip has enough work of its own to hide its loads.
_LONGEST_TRIP = 48
#: A trip this short does next to nothing but wait for its loads.
_BARE_TRIP = 12


def _stages(trip: Sequence[ir.Instr]) -> tuple[int, ...]:
    """How many trips each unrolled loop takes at a time. It leaves the rest to the next."""
    return (16, 4) if len(trip) <= _BARE_TRIP else (4,)


class _Counted(NamedTuple):
    """A loop that adds `step` to `counter`, and goes on while the sum is below `limit`."""

    counter: ir.Reg
    step: ir.Reg | ir.Imm
    limit: Operand
    test: ir.Instr
    #: Everything else but the jump back.
    trip: list[ir.Instr]


def with_loading_loops_unrolled(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    result: StatementList = list(body)
    reads = _count_reads(instructions(body).values())
    for top, end in find_loops(body):
        if end - top <= _LONGEST_TRIP and (loop := _as_counted(body[top + 1 : end + 1])):
            label, back, after = body[top], body[end], code.label("finished")
            ahead: StatementList = []
            inside = _count_reads(loop.trip)
            written = (reg for each in loop.trip for reg in each.registers()[1])
            outside: set[Operand] = {reg for reg in written if reads[reg] > inside[reg]}
            with code.located_at(loop.test.loc), code.writing_to(ahead):
                for copies in _stages(loop.trip):
                    _emit_unrolled(code, loop, SteppedTrip(code, loop.trip, outside), copies, after)
            result[top], result[end] = [ahead, label], [back, ir.Label(after.name)]
    return list(flatten(result))


def _count_reads(instrs: Iterable[ir.Instr]) -> Counter[ir.Reg]:
    return Counter(reg for each in instrs for reg in each.registers()[0])


def _as_counted(statements: Sequence[Statement]) -> _Counted | None:
    """Recognise a loop that is worth unrolling: no branch, barrier, atomic or pragma is in it."""
    instrs = [each for each in statements if type(each) is ir.Instr]
    if len(instrs) < len(statements):
        return None
    *trip, back = instrs
    effects = {each.form.effect for each in trip}
    loads = [each for each in trip if each.form.effect is Effect.READS]
    is_guarded = any(each.guard for each in trip)
    if is_guarded or not effects <= {Effect.NONE, Effect.READS, Effect.WRITES}:
        return None
    if not any(each.form.space == "global" for each in loads):
        return None

    written = [(reg, at) for at, each in enumerate(trip) for reg in each.registers()[1]]
    writes = Counter[Operand](reg for reg, _ in written)
    positions: dict[object, int] = {reg: at for reg, at in written if writes[reg] == 1}

    def writer(reg: object, *mnemonics: str) -> ir.Instr | None:
        found = trip[positions[reg]] if reg in positions else None
        return found if found and found.form.mnemonic in mnemonics else None

    test = writer(back.guard, "setp.lt.s32", "setp.lt.u32", "setp.lt.s64", "setp.lt.u64")
    add = test and writer(test.operands[1], "add.s32", "add.u32", "add.s64", "add.u64")
    move = add and writer(add.operands[1], "mov.b32", "mov.b64")
    if not (test and add and move):
        return None
    (following, counter, step), limit = add.operands, test.operands[2]
    in_order = positions[following] < min(positions[back.guard], positions[counter])
    if not in_order or move.operands[1] != following or writes[step] or writes[limit]:
        return None
    if any(back.guard in each.registers()[0] for each in trip):
        return None
    assert type(counter) is ir.Reg and isinstance(step, ir.Reg | ir.Imm)
    return _Counted(counter, step, limit, test, [each for each in trip if each is not test])


def _emit_unrolled(
    code: Builder, loop: _Counted, trip: SteppedTrip, copies: int, after: ir.Symbol
) -> None:
    """Emit a loop that runs `copies` trips at a time, and leaves any others to what follows."""
    counter, step, limit, test, _ = loop
    bits, below = counter.type[1:], test.form.mnemonic

    def result(type_: str, mnemonic: str, *inputs: Operand) -> ir.Reg:
        reg = code.register(type_)
        code.emit(mnemonic, reg, *inputs)
        return reg

    # The last copy runs `reach` past the counter. These tests are exact, whatever the operands.
    reach: Operand
    if isinstance(step, ir.Imm):
        reach = ir.Imm(step.bits * (copies - 1) % 2 ** int(bits))
    else:
        reach = result(counter.type, f"mul.lo.u{bits}", step, ir.Imm(copies - 1))
    room = result(counter.type, f"sub.u{bits}", limit, counter)
    longest_step = 2 ** int(bits) // copies
    tests: list[tuple[str, Operand, Operand]] = [(below, counter, limit)]
    tests.append((f"setp.lt.u{bits}", reach, room))
    if not (isinstance(step, ir.Imm) and 0 <= step.bits < longest_step):
        tests.append((f"setp.lt.u{bits}", step, ir.Imm(longest_step)))
    remainder = code.label("remainder")
    for each in tests:
        code.emit("bra", remainder, guard=ir.Not(result("pred", *each)))
    trip.emit_start(remainder)
    last_start = result(counter.type, f"sub.u{bits}", limit, reach)

    top = code.label("unrolled")
    code.place(top)
    trip.emit_copies(copies)
    code.emit("bra", top, guard=result("pred", below, counter, last_start))
    code.body.append(test)
    code.emit("bra", after, guard=ir.Not(test.registers()[1][0]))
    code.place(remainder)

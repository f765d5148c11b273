"""Unrolls short counted loops that load, so that several trips' loads are in flight.

ptxas unrolls a loop of unknown length only if it stores nothing, and only by four.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._loop_passes._counted import CountedLoop, as_plain, known_trips
from kaio.dsl._finish._loop_passes._stepping import SteppedTrip
from kaio.dsl._finish._queries import WITH_BRANCHES, Span, find_loops, instructions, is_a
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand
from kaio.ir.isa import Effect

#: A trip this short does next to nothing but wait for its loads.
_BARE_TRIP = 12
#: A longer trip has enough work of its own to hide its loads,
_LONGEST_TRIP = 46
#: unless it is straight code of up to this length, with up to this many loads.
_LONGEST_STRAIGHT_TRIP, _FEW_LOADS = 96, 4
#: A loop of known length is replaced by its copies if they have at most this many instructions.
_LONGEST_RUN = 400


def with_loading_loops_unrolled(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    """Where a loop is replaced by its copies, the one around it gets its turn."""
    seen: set[Statement] = set()
    while (loops := _new_innermost(body, seen)) and (code.options.sizes or not seen):
        seen.update(body[top] for top, _ in loops)
        body = _with_unrolled(code, body, loops)
    return list(body)


def _new_innermost(body: Sequence[Statement], seen: set[Statement]) -> list[Span]:
    loops = find_loops(body)
    ends = [-1, *(loop.end for loop in loops)]
    return [
        Span(top, end)
        for (top, end), previous in zip(loops, ends, strict=False)
        if previous < top and end - top <= _LONGEST_RUN and body[top] not in seen
    ]


def _with_unrolled(code: Builder, body: Sequence[Statement], loops: list[Span]) -> list[Statement]:
    result: StatementList = list(body)
    reads = _count_reads(instructions(body).values())
    for top, end in loops:
        loop = as_plain(body[top + 1 : end + 1])
        copies = loop and _copies(code, loop)
        if loop is None or copies is None or body[top] in code.rare_labels:
            continue
        trips = known_trips(loop, body, top) if code.options.sizes else None
        trips = trips if trips and trips * (end - top) <= _LONGEST_RUN else None
        if not (copies or trips):
            continue
        inside = _count_reads([*loop.instrs, loop.test])
        written = (reg for each in loop.instrs for reg in each.registers()[1])
        outside: set[Operand] = {reg for reg in written if reads[reg] > inside[reg]}
        unroller, ahead = _Unroller(code, loop, outside), StatementList()
        with code.located_at(loop.test.loc), code.writing_to(ahead):
            is_needed = unroller.emit(trips, copies)
        if not is_needed:
            result[top : end + 1] = [ahead, *[StatementList()] * (end - top)]
            continue
        # The loop itself stays behind the copies, for whatever they leave.
        result[top] = [ahead, body[top], *[ir.Pragma("nounroll")] * unroller.peels]
        result[end] = [body[end], *unroller.ending()]
    return list(flatten(result))


def _count_reads(instrs: Iterable[ir.Instr]) -> Counter[ir.Reg]:
    return Counter(reg for each in instrs for reg in each.registers()[0])


def _changing(code: Builder, loop: CountedLoop) -> list[ir.Instr]:
    """Return the instructions of a trip, but for those that ptxas can move out of a small loop."""
    changed = Counter(reg for each in loop.instrs for reg in each.registers()[1])
    found = []
    for each in loop.instrs:
        reads, writes = each.registers()
        is_pure = each.form.effect is Effect.NONE or "nc" in each.form.modifiers
        is_fixed = not any(changed[r] for r in reads) and all(changed[r] == 1 for r in writes)
        if code.options.sizes and is_pure and is_fixed:
            changed.subtract(writes)
        else:
            found.append(each)
    return found


def _copies(code: Builder, loop: CountedLoop) -> tuple[int, ...] | None:
    """Return how many trips to run at a time, or None if not even stepped addresses would gain."""
    instrs, labels = _changing(code, loop), len(loop.trip) - len(loop.instrs)
    loads = sum(e.form.effect is Effect.READS and e.form.space == "global" for e in instrs)
    # A trip that branches gains only by its stepped addresses, and those need small arrays.
    if not loads or not (code.options.sizes or (loop.rises and not labels)):
        return None
    if (size := len(instrs) + labels) <= _LONGEST_TRIP:
        return (16, 4) if size <= _BARE_TRIP else (4,)
    is_straight = not labels and not any(each.form.mnemonic in WITH_BRANCHES for each in instrs)
    is_waiting = is_straight and size <= _LONGEST_STRAIGHT_TRIP and loads <= _FEW_LOADS
    return (2,) if is_waiting and code.options.sizes else ()


class _Unroller:
    def __init__(self, code: Builder, loop: CountedLoop, outside: set[Operand]) -> None:
        self._code, self._loop, self._outside = code, loop, outside
        self._trip, self._after = SteppedTrip(code, loop, outside), code.label("finished")
        #: Whether the last trips are copies too, which then share their addresses.
        self.peels = code.options.sizes is not None

    def emit(self, trips: int | None, groups: tuple[int, ...]) -> bool:
        """Emit the copies, or exactly `trips` of them. Return whether the loop is still needed."""
        code = self._code
        plain = code.label("plain")
        is_tested = self._trip.emit_start(plain)
        if trips:
            list(self._trip.emit_copies(trips))
            if is_tested:
                code.emit("bra", self._after)
        else:
            for copies in groups:
                self._emit_unrolled(copies)
            for _ in self._trip.emit_copies(groups[-1] - 1) if self.peels else ():
                self._leave_if_done()
        if is_tested:
            code.place(plain)
        return is_tested or not trips

    def ending(self) -> list[Statement]:
        """Return what follows the loop.

        A carried value and its next one are equal there. If only the first comes out of the copies,
        ptxas keeps one register for it and not two.
        """
        moves, changed = list[Statement](), set[Operand]()
        for move in reversed(self._loop.trip if self.peels else []):
            if not is_a(move, "mov") or ir.Vec in map(type, move.operands):
                break
            carried, following = move.operands
            if following in self._outside and changed.isdisjoint(move.operands):
                moves.append(ir.Instr(move.form, (following, carried), None, move.loc))
            changed.add(carried)
        return [ir.Label(self._after.name), *moves]

    def _leave_if_done(self) -> None:
        test = self._loop.test
        self._code.body.append(test)
        self._code.emit("bra", self._after, guard=ir.Not(test.registers()[1][0]))

    def _emit_unrolled(self, copies: int) -> None:
        """Emit a loop that runs `copies` trips at a time, and leaves any others to what follows."""
        code, (counter, step, limit, test, _), rises = self._code, self._loop, self._loop.rises
        bits, before = counter.type[1:], test.form.mnemonic

        def result(type_: str, mnemonic: str, *inputs: Operand) -> ir.Reg:
            reg = code.register(type_)
            code.emit(mnemonic, reg, *inputs)
            return reg

        # The last copy runs `reach` past the counter. These tests are exact, whatever the operands.
        stride: Operand
        reach: Operand
        if isinstance(step, ir.Imm):
            stride = ir.Imm((step.bits if rises else -step.bits) % 2 ** int(bits))
            reach = ir.Imm(stride.bits * (copies - 1) % 2 ** int(bits))
        else:
            stride = step if rises else result(counter.type, f"neg.s{bits}", step)
            reach = result(counter.type, f"mul.lo.u{bits}", stride, ir.Imm(copies - 1))
        ends = (limit, counter) if rises else (counter, limit)
        room = result(counter.type, f"sub.u{bits}", *ends)
        longest = 2 ** int(bits) // copies
        tests: list[tuple[str, Operand, Operand]] = [(before, counter, limit)]
        tests.append((f"setp.lt.u{bits}", reach, room))
        if not (isinstance(stride, ir.Imm) and stride.bits < longest):
            tests.append((f"setp.lt.u{bits}", stride, ir.Imm(longest)))
        remainder = code.label("remainder")
        for each in tests:
            code.emit("bra", remainder, guard=ir.Not(result("pred", *each)))
        last_start = result(counter.type, f"{'sub' if rises else 'add'}.u{bits}", limit, reach)

        top = code.label("unrolled")
        code.place(top)
        list(self._trip.emit_copies(copies))
        code.emit("bra", top, guard=result("pred", before, counter, last_start))
        self._leave_if_done()
        code.place(remainder)

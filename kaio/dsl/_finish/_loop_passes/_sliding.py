"""Gives a loop over sliding windows a second version, for when all of them are whole.

A window that moves with the counter is whole on every trip if it is on the first and the last. With
no rare path in it, a loop can be unrolled, and its unchanging loads can be moved out of it.
"""

from collections import Counter
from collections.abc import Iterator, Set

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._integer_passes._steps import MIRRORED, step_operation
from kaio.dsl._finish._integer_passes._versions import count_uses, settled, used_only_in, version
from kaio.dsl._finish._loop_passes._counted import CountedLoop, as_counted, constant_start
from kaio.dsl._finish._queries import find_loops, is_a, jump_target, register_inputs, sources
from kaio.ir._cleanup import clean_up
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

_LONGEST_LOOP = 600


def with_window_tests_hoisted(code: Builder, body: list[Statement]) -> list[Statement]:
    if not code.rare_labels:
        return body
    result: StatementList = list(body)
    uses, taken = count_uses(body), -1
    for top, end in find_loops(body):  # an inner loop comes before those around it
        if top < taken or end - top > _LONGEST_LOOP or body[top] in code.rare_labels:
            continue
        whole, loop = body[top : end + 1], as_counted(body[top + 1 : end + 1])
        local = used_only_in(whole, uses)
        labels = (ir.Symbol(each.name) for each in whole if type(each) is ir.Label)
        if not (loop and _can_have_versions(loop)) or any(uses[e] for e in {*labels} - local):
            continue
        indices = _Indices(code, loop, local)
        if not (tests := {id(each): each for each in indices.window_tests()}):
            continue
        # The unroller looks for a constant start right before each version.
        start, loc = constant_start(loop, body, top), loop.test.loc
        restart = [ir.Instr("mov.b32", (loop.counter, start), None, loc)] if start else []
        inside = [settled(tests[id(each)], True) if id(each) in tests else each for each in whole]
        ahead, edge, after = StatementList(), code.label("edge", loc), code.label("finished", loc)
        with code.located_at(loc), code.writing_to(ahead):
            code.emit("bra", edge, guard=ir.Not(indices.emit_check([*tests.values()])))
            code.body += [*restart, *version(code, inside, local)]
            code.emit("bra", after)
            code.place(edge)
        result[top], result[end] = [ahead, *restart, body[top]], [body[end], ir.Label(after.name)]
        taken = end
    return clean_up(list(flatten(result)))


def _can_have_versions(loop: CountedLoop) -> bool:
    """Threads that work together must stay in one version."""
    is_simple = loop.counter.type is ir.Type.b32 and loop.step == ir.Imm(1 if loop.rises else -1)
    return is_simple and all(each.form.scope == "thread" for each in loop.instrs)


class _Indices:
    """The registers that a loop computes from its counter and from what it doesn't change."""

    def __init__(self, code: Builder, loop: CountedLoop, local: Set[Operand]) -> None:
        self._code, self._loop = code, loop
        self._writes = Counter[Operand](reg for e in loop.instrs for reg in e.registers()[1])
        self._made_by: dict[Operand, ir.Instr] = {}
        #: 1 for the counter plus a fixed number, -1 for such a number minus it, 0 for that number.
        self._slopes: dict[Operand, int] = {loop.counter: 1}
        for each in filter(step_operation, loop.instrs):
            target, slope = each.operands[0], self._slope_of(each)
            if target in local and self._writes[target] == 1 and slope is not None:
                self._made_by[target], self._slopes[target] = each, slope

    def _slope(self, operand: Operand) -> int | None:
        return self._slopes.get(operand) if self._writes[operand] else 0

    def _slope_of(self, instr: ir.Instr) -> int | None:
        slopes = [slope for each in instr.operands[1:] if (slope := self._slope(each)) is not None]
        if len(slopes) < len(instr.operands) - 1:
            return None
        if not any(slopes):
            return 0
        sign = {"add": 1, "sub": -1, "mov": 0}.get(instr.form.opcode)
        slope = None if sign is None else slopes[0] + sign * slopes[-1]
        return slope if slope in (1, -1) else None

    def window_tests(self) -> Iterator[ir.Instr]:
        """Yield the comparisons that keep to the whole windows, and can be made before the loop."""
        instrs, rare = self._loop.instrs, self._code.rare_labels
        jumps = (e for e in instrs if is_a(e, "bra") and ir.Label(jump_target(e)) in rare)
        conjunctions = (each for each in instrs if each.form.mnemonic in ("and.pred", "mov.pred"))
        guards = [each.guard.reg for each in jumps if type(each.guard) is ir.Not]
        wanted = sources(register_inputs(conjunctions), guards)
        for each in instrs:
            op = step_operation(each)
            if op and op.bits == 32 and op.name[5:] in ("lt", "le", "gt", "ge"):
                slopes = [*map(self._slope, each.operands[1:])]
                if each.operands[0] in wanted and 0 in slopes and None not in slopes:
                    yield each

    def emit_check(self, tests: list[ir.Instr]) -> ir.Reg:
        """Return whether the tests hold on all trips, for every thread that runs with this one.

        A warp whose threads took different versions would take the time of both.
        """
        loop = self._loop
        last = self._emit("b32", "sub.s32", loop.limit, loop.step)
        ends: list[dict[Operand, Operand]] = [{loop.counter: loop.counter}, {loop.counter: last}]
        needs: dict[tuple[str, Operand, Operand], None] = {}
        needs[loop.test.form.mnemonic, loop.counter, loop.limit] = None
        for test in tests:
            (_, relation, type_), (_, index, bound) = test.form.mnemonic.split("."), test.operands
            if self._slope(bound):
                index, bound, relation = bound, index, MIRRORED[relation]
            low, high = (self._value(index, end) for end in ends)
            if (self._slope(index) == 1) != loop.rises:
                low, high = high, low
            if self._slope(index):  # with its ends in order, it has not wrapped between them
                needs[f"setp.le.{type_}", low, high] = None
            extreme = low if relation[0] == "g" else high
            needs[f"setp.{relation}.{type_}", extreme, self._value(bound, ends[0])] = None
        holds, *others = (self._emit("pred", *each) for each in needs)
        for other in others:
            holds = self._emit("pred", "and.pred", holds, other)
        return self._emit("pred", "vote.sync.all.pred", holds, self._emit("b32", "activemask.b32"))

    def _value(self, operand: Operand, known: dict[Operand, Operand]) -> Operand:
        """Emit an operand's value on the trip whose counter is in `known`."""
        if operand not in known and (instr := self._made_by.get(operand)):
            inputs = [self._value(each, known) for each in instr.operands[1:]]
            target = known[operand] = self._code.register(instr.registers()[1][0].type)
            self._code.body.append(self._code.with_operands(instr, (target, *inputs), None))
        return known.get(operand, operand)

    def _emit(self, type_: str, mnemonic: str, *inputs: Operand) -> ir.Reg:
        self._code.emit(mnemonic, result := self._code.register(type_), *inputs)
        return result

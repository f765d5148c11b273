"""Run-time branches: jumps to a label, and the merge of their states where it is placed."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from kaio import ir
from kaio.dsl._core._builder import BasicBlock, Builder, StatementList
from kaio.dsl._core._value import Value, fresh
from kaio.dsl._flow._merge import Merge, Path, Phi, source_value
from kaio.dsl._flow._snapshots import Snapshot, restore
from kaio.dsl._flow._state import Trace
from kaio.dsl._flow._variable_names import named
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._signs import joined
from kaio.ir import isa

#: Two arms with at most this many instructions, none slow, both run, and the results are selected.
_SELECT_LIMIT = 8
_SLOW = ("div", "rem", "sqrt", "rcp", "floordiv")


def _is_slow(instr: ir.Instr) -> bool:
    opcode = instr.form.opcode
    return opcode in _SLOW and not (opcode == "floordiv" and type(instr.operands[2]) is ir.Imm)


def jump_unless(code: Builder, condition: Value, label: ir.Symbol) -> None:
    guard = condition.origin.a.register if condition.origin else ir.Not(condition.register)
    code.emit("bra", label, guard=guard)


def give_registers(phis: Sequence[Phi]) -> None:
    """Define the phis in the current block."""
    for phi in phis:
        place = fresh(phi.value.dtype)
        phi.value.reg, phi.value.block = place.reg, place.block
        named(phi.value, phi.value.variable)


def copy_in_parallel(code: Builder, moves: Sequence[tuple[Value, Any]]) -> None:
    """Write each source to its target's register, reading all of them before any is changed."""
    pending: list[tuple[ir.Reg, ir.Reg | ir.Imm]] = []
    overwritten = {target.reg for target, _ in moves}
    for target, source in moves:
        value = source_value(source, target.dtype)
        assert target.reg is not None
        operand = value.literal if value.is_constant else value.operand
        if operand != target.reg:
            if operand in overwritten:
                saved = fresh(target.dtype).register
                code.emit(f"mov.{saved.type}", saved, operand)
                operand = saved
            pending.append((target.reg, operand))
    for reg, operand in pending:
        code.emit(f"mov.{reg.type}", reg, operand)


class Edge(NamedTuple):
    path: Path
    value: Any
    block: BasicBlock
    #: Where the moves into the phis go, once those are known.
    moves: StatementList
    loc: ir.Loc | None


class Join:
    """A label that several paths may jump to, each with a state and perhaps a value."""

    def __init__(self, trace: Trace, construct: str, what: str = "") -> None:
        self.edges: list[Edge] = []
        self._trace, self._construct, self._what = trace, construct, what
        self._label: ir.Symbol | None = None
        self._loc = trace.code.loc()

    def jump(self, value: Any = None, origin: str = "", returning: bool = False) -> None:
        """End the current path here. If it is `returning`, the current call's variables end too."""
        code = self._trace.code
        loc = code.loc()
        origin = origin or (f"after line {loc.line}" if loc else "on one path")
        path = Path(self._trace.snapshot(value, returning), origin, code.block.facts)
        if not self.edges:
            self._label = code.label(self._construct, self._loc)
        assert self._label is not None
        self.edges.append(Edge(path, value, code.block, [], loc))
        code.body.append(self.edges[-1].moves)
        code.emit("bra", self._label)

    def jump_if(self, condition: Value, origin: str = "") -> None:
        code = self._trace.code
        stay, here = code.label("stay"), code.block
        jump_unless(code, condition, stay)
        code.start_block().facts = joined(here.facts, condition.implies[True])
        self.jump(origin=origin)
        code.place(stay)
        code.start_block([here]).facts = joined(here.facts, condition.implies[False])

    def arrive(self) -> Any:
        """Place the label, and go on with the merged state. Return the merged value."""
        code, edges = self._trace.code, self.edges
        assert self._label is not None
        self.edges = []
        code.place(self._label)
        code.start_block(edge.block for edge in edges)
        if len(edges) == 1:
            restore(edges[0].path.state)
            return edges[0].value
        merge = self._merge(edges)
        give_registers(merge.phis)
        for position, edge in enumerate(edges if merge.phis else ()):
            with code.located_at(edge.loc), code.writing_to(edge.moves, edge.block):
                copy_in_parallel(code, [(phi.value, phi.sources[position]) for phi in merge.phis])
        return merge.value

    def _merge(self, edges: list[Edge], condition: Value | None = None) -> Merge:
        combine = None if condition is None else partial(integers.select, condition)
        paths, values = [edge.path for edge in edges], [edge.value for edge in edges]
        merge = Merge(self._trace, paths, values, self._what, combine)
        merge.record_aliases()
        restore(merge.state)
        return merge

    def arrive_from(self, fork: "Fork") -> Any:
        """Like `arrive`, for the two arms of one fork. If they are cheap, no branch is left."""
        arms = fork.straight_code() if len(self.edges) == 2 else None
        if arms is None:
            return self.arrive()
        code, edges = self._trace.code, self.edges
        self.edges = []
        code.body[fork.start :] = arms
        code.enter(edges[0].block)
        fork.second.parent = edges[0].block
        code.start_block([edges[1].block]).facts = fork.facts
        return self._merge(edges, fork.condition).value


class Fork:
    """A two-way branch. The first arm is traced on creation, and the second after `switch`."""

    def __init__(self, trace: Trace, condition: Value) -> None:
        code = trace.code
        self._trace, self._opaque_calls = trace, trace.opaque_calls
        self.condition = condition
        self.start = len(code.body)
        self._state: Snapshot = trace.snapshot()
        self._otherwise = code.label("else")
        self.second = BasicBlock(code.block)
        self.facts = code.block.facts
        self.second.facts = joined(self.facts, condition.implies[False])
        jump_unless(code, condition, self._otherwise)
        code.start_block().facts = joined(self.facts, condition.implies[True])

    def switch(self) -> None:
        code = self._trace.code
        code.place(self._otherwise)
        code.enter(self.second)
        restore(self._state)

    def straight_code(self) -> StatementList | None:
        """Return both arms without their jumps, if running both is harmless and cheap."""
        body = self._trace.code.body
        # Besides the arms there are three jumps, two lists for moves, and a label.
        if (
            len(body) - self.start > _SELECT_LIMIT + 6
            or self._trace.opaque_calls != self._opaque_calls
        ):
            return None
        arms: StatementList = [
            item
            for item in body[self.start :]
            if type(item) is ir.Instr and item.form.effect is isa.Effect.NONE and not _is_slow(item)
        ]
        return arms if len(arms) == len(body) - self.start - 6 else None

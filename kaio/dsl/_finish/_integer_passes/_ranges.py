"""Range analysis: finds an interval for each integer that an instruction reads or writes.

Each register is a node of a graph. Where a branch has compared a register, the code under it reads
a node of its own, with what the comparison leaves.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kaio import ir
from kaio._types._sizes import SMALL
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._integer_passes import _intervals as intervals
from kaio.dsl._finish._integer_passes._conditions import Comparison, Conditions
from kaio.dsl._finish._integer_passes._dominators import Dominators
from kaio.dsl._finish._integer_passes._intervals import UNKNOWN, stated_ranges, whole, wrapped
from kaio.dsl._finish._integer_passes._rounding import RoundedFloat
from kaio.dsl._finish._integer_passes._solver import Node, grow, tighten
from kaio.dsl._finish._integer_passes._steps import (
    BITS,
    Interval,
    Operation,
    Step,
    Steps,
    step_operation,
)
from kaio.dsl._finish._integer_passes._totals import bound_totals
from kaio.ir._flow import BasicBlock, unlink
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

_KINDS = {"mov": "copy", "add": "add", "sub": "sub"} | dict.fromkeys(
    ("selp", "min", "max"), "choice"
)
_ROUNDINGS = {f"cvt.r{way}i.{pair}" for way in "nzmp" for pair in ("s32.f32", "s64.f32", "s64.f64")}
_TABLE_TYPES = {"s32": "<i4", "u32": "<u4", "s64": "<i8", "u64": "<u8"}
_NARROW_TYPES = {f"{k}{bits}": whole(bits, k == "s") for k in "su" for bits in (8, 16)}


def with_ranges(code: Builder, body: Sequence[Statement]) -> Steps:
    """Return the body with its integer instructions as steps."""
    graph = _Graph(code, body)
    grow(graph.nodes)
    if graph.has_phis:  # without any, the first sweep is exact
        tighten(graph.nodes)
        if bound_totals(graph.nodes):
            tighten(graph.nodes)
    steps: Steps = list(body)
    for at, (op, inputs, node) in graph.steps.items():
        instr = body[at]
        assert type(instr) is ir.Instr
        (target,) = instr.registers()[1]
        ranges = tuple([each.range for each in inputs])
        steps[at] = Step(
            op, target, instr.operands[1 : len(ranges) + 1], ranges, node.range, instr.loc
        )
    graph.unlink()
    return steps


class _Graph:
    def __init__(self, code: Builder, body: Sequence[Statement]) -> None:
        self._code, self._body = code, body
        self._tree = tree = Dominators(body, code.mutable)
        self._conditions = Conditions(body, tree)
        #: In an order in which only a loop leads back.
        self.nodes: list[Node] = []
        #: For each step's position, its operation and the nodes of its sources and its result.
        self.steps: dict[int, tuple[Operation, list[Node], Node]] = {}
        self.has_phis = False
        self._registers: dict[str, Node] = {}
        #: The nodes that the branches above this point have given registers, the latest last.
        self._restricted: dict[str, list[Node]] = {}
        self._tables = {name: content for content, name in code.tables.items()}
        self._extremes: dict[tuple[str, ...], Interval | None] = {}
        entered: list[list[str]] = []
        for block, is_entered in tree.walk():
            if not is_entered:
                self._forget(entered.pop())
                continue
            entered.append(self._assume(self._conditions.on_entry(block), block, block.start))
            for at in tree.positions[block]:
                if type(instr := body[at]) is ir.Instr:
                    self._add(instr, block, at)
                    if id(instr) in code.valid_indices:
                        entered[-1] += self._assume_valid(instr, block, at)

    def unlink(self) -> None:
        """Break its cycles once the ranges have been read, which spares the garbage collector."""
        unlink(self._tree.positions)
        for node in self.nodes:
            node.inputs = []
            node.phi = None

    def _node(
        self, bits: int, rule: Callable[..., Interval], inputs: list[Node], kind: str = ""
    ) -> Node:
        node = Node(bits, kind=kind)
        node.rule, node.inputs, node.number = rule, inputs, len(self.nodes)
        for each in inputs:
            each.readers.append(node)
        self.nodes.append(node)
        return node

    def _read(self, operand: Operand, bits: int, block: BasicBlock, at: int) -> Node:
        if type(operand) is ir.Imm:
            return Node(bits, wrapped(operand.bits, operand.bits, bits))
        if type(operand) is not ir.Reg or operand.type not in BITS:
            return Node(64, UNKNOWN)
        known = self._restricted.get(operand.name)
        if known and self._tree.is_stable(operand.name, block, at):
            return known[-1]
        return self._registers.get(operand.name) or Node(BITS[operand.type])

    def _assume(self, comparisons: list[Comparison], block: BasicBlock, at: int) -> list[str]:
        """Restrict registers from here on, and return their names."""
        names = []
        for reg, relation, op, compared_at, other in comparisons:
            if compared_at not in self.steps or not self._tree.is_stable(reg.name, block, at):
                continue
            inputs = [self._read(reg, op.bits, block, at), self.steps[compared_at][1][other]]
            node = self._node(op.bits, partial(_restriction, relation, op), inputs, "copy")
            self._restricted.setdefault(reg.name, []).append(node)
            names.append(reg.name)
            # What holds for a widened number holds for the number itself.
            made = self._definition(reg, block, at)
            if made and made[0].name == "cvt" and made[0].bits == 32 and type(made[1][0]) is ir.Reg:
                inputs = [self._read(small := made[1][0], 32, block, at), node]
                self._restricted.setdefault(small.name, []).append(self._node(32, _low, inputs))
                names.append(small.name)
        return names

    def _assume_valid(self, access: ir.Instr, block: BasicBlock, at: int) -> list[str]:
        """Restrict the indices of an access from here on, and return their names."""
        names = []
        for reg in self._code.valid_indices[id(access)]:
            if reg.name in self._registers and self._tree.is_stable(reg.name, block, at):
                inputs = [self._read(reg, 64, block, at), Node(64, (-SMALL, SMALL))]
                rule = partial(_restriction, "eq", Operation("setp.eq", "s", 64))
                self._restricted.setdefault(reg.name, []).append(
                    self._node(64, rule, inputs, "copy")
                )
                names.append(reg.name)
        return names

    def _forget(self, names: list[str]) -> None:
        for name in names:
            self._restricted[name].pop()

    def _only_write(self, reg: Operand) -> tuple[int, ir.Instr] | None:
        writes = self._tree.writes[reg.name] if type(reg) is ir.Reg else []
        if len(writes) != 1 or reg.name in self._code.mutable:  # type: ignore[union-attr]
            return None
        instr = self._body[writes[0][1]]
        return (writes[0][1], instr) if type(instr) is ir.Instr and not instr.guard else None

    def _definition(
        self, reg: Operand, block: BasicBlock, at: int
    ) -> tuple[Operation, tuple[Operand, ...]] | None:
        """Return how a register was computed, if the same sources would give the same here."""
        writes = self._tree.writes[reg.name] if type(reg) is ir.Reg else []
        if len(writes) != 1 or writes[0][1] not in self.steps:
            return None
        instr = self._body[writes[0][1]]
        assert type(instr) is ir.Instr
        for each in instr.registers()[0]:
            is_stable = partial(self._tree.is_stable, each.name)
            if not (is_stable(*writes[0]) and is_stable(block, at)):
                return None
        return self.steps[writes[0][1]][0], instr.operands[1:]

    def _add(self, instr: ir.Instr, block: BasicBlock, at: int) -> None:
        op = step_operation(instr)
        if instr.form.mnemonic in _ROUNDINGS and not instr.guard:
            (result,) = instr.registers()[1]
            rounded = RoundedFloat(instr.operands[1], bits := BITS[result.type], self._only_write)
            inputs = [self.steps[each][1][0] for each in rounded.conversions]
            self._write(result, self._node(bits, rounded.range, inputs))
            return
        if op is None:
            for reg in instr.registers()[1]:
                if reg.type in BITS:
                    known = self._in_table(instr) or _range_by_opcode(instr, BITS[reg.type])
                    self._write(reg, self._fixed(reg, known))
            return
        target, sources = instr.operands[0], instr.operands[1:]
        assert type(target) is ir.Reg
        inputs = self._inputs(op, sources, block, at)
        if target.type not in BITS:
            node = Node(64, UNKNOWN)
        elif op.name == "ld.param":
            node = self._fixed(target, whole(op.bits))
        elif self._counts_threads(op, sources):
            node = self._fixed(target, (0, SMALL))
        else:
            node = self._node(
                BITS[target.type], partial(intervals.result, op), inputs, _KINDS.get(op.name, "")
            )
        self.steps[at] = op, inputs, node
        if target.type in BITS:
            self._write(target, node)

    def _in_table(self, load: ir.Instr) -> Interval | None:
        """Return the least and the most that a load from a captured table can give."""
        _, roots = self._code.accesses.get(id(load), (None, ()))
        type_ = load.form.modifiers.get("T", "")
        if len(roots) != 1 or load.guard or type_ not in _TABLE_TYPES:
            return None
        if (key := (*roots, type_)) not in self._extremes:
            content = self._tables.get(key[0], b"")
            items = np.frombuffer(content, _TABLE_TYPES[type_], len(content) * 8 // int(type_[1:]))
            self._extremes[key] = (int(items.min()), int(items.max())) if items.size else None
        return self._extremes[key]

    def _inputs(
        self, op: Operation, sources: tuple[Operand, ...], block: BasicBlock, at: int
    ) -> list[Node]:
        bits = 64 if op.name == "mad.wide" else op.bits
        inputs = [self._read(each, bits, block, at) for each in sources]
        if op.name == "floordiv":
            pairs = zip(inputs, stated_ranges(op, sources), strict=False)
            rule = partial(_restriction, "eq", op)
            return [self._node(bits, rule, [node, Node(bits, known)]) for node, known in pairs]
        if op.name == "selp":
            for side in 0, 1:
                names = self._assume(self._conditions.where(sources[2], not side), block, at)
                inputs[side] = self._read_again(sources[side], bits, block, at)
                self._forget(names)
        elif op.name == "mov":
            inputs[0] = self._read_again(sources[0], bits, block, at)
        return inputs

    def _read_again(self, operand: Operand, bits: int, block: BasicBlock, at: int) -> Node:
        """Read a register. A sum such as `i + 1` gains from what has since been shown of `i`."""
        node, made = self._read(operand, bits, block, at), self._definition(operand, block, at)
        if not made or made[0].name not in ("add", "sub"):
            return node
        terms = [self._read(each, bits, block, at) for each in made[1]]
        again = self._node(bits, partial(intervals.result, made[0]), terms)
        return self._node(bits, _low, [node, again], "copy")

    def _counts_threads(self, op: Operation, sources: tuple[Operand, ...]) -> bool:
        """Whether this is `block_idx.x * block_dim.x` or the like, in a grid known to be small."""
        sizes, special = self._code.options.sizes, self._code.special_registers.get
        if not (op.name in ("mul.lo", "mul.wide") and sizes and sizes.grid):
            return False
        return special("ntid.x") in sources and (
            special("ctaid.x") in sources or special("nctaid.x") in sources
        )

    def _fixed(self, reg: ir.Reg, default: Interval) -> Node:
        value = self._code.bounds.get(reg.name, default)
        return self._node(BITS[reg.type], lambda _: value, [])

    def _write(self, reg: ir.Reg, node: Node) -> None:
        if len(self._tree.writes[reg.name]) == 1:
            self._registers[reg.name] = node
            return
        self.has_phis = True
        node.phi = phi = self._registers.setdefault(reg.name, Node(node.bits, kind="phi"))
        phi.merge = None if reg.name in self._code.mutable else self._tree.merge_of(reg.name)
        node.is_carried = bool(phi.readers)
        phi.inputs.append(node)


def _restriction(relation: str, op: Operation, ranges: list[Interval]) -> Interval:
    return intervals.restricted(ranges[0], relation, ranges[1], op)


def _low(ranges: list[Interval]) -> Interval:
    """Combine two ranges of the same low bits. Only if they lie close can both be used."""
    (lo, hi), (least, most) = ranges
    if max(hi, most) - min(lo, least) < 2**32 and max(lo, least) <= min(hi, most):
        return max(lo, least), min(hi, most)
    return min(ranges, key=lambda each: each[1] - each[0])


def _range_by_opcode(instr: ir.Instr, bits: int) -> Interval:
    """Return what is known of the result of an instruction that is no step."""
    opcode, words = instr.form.opcode, instr.form.mnemonic.split(".")
    if instr.guard:
        return whole(bits)
    if opcode in ("popc", "clz"):
        return 0, 64
    if opcode == "ld" or (words[:-1] == ["cvt", f"{words[-1][0]}32"] and bits == 32):
        return _NARROW_TYPES.get(words[-1], whole(bits))
    if opcode == "bfe" and type(length := instr.operands[3]) is ir.Imm and 0 < length.bits < bits:
        return whole(length.bits, words[-1][0] == "s")
    return whole(bits)

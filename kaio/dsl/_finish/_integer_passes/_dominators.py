"""The dominator tree of a body, and where each register holds one value for all that follows.

The tracer writes most registers once. A *phi*, which merges the values of several paths, is written
at the end of each block that leads to the merge.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from kaio import ir
from kaio.ir._flow import BasicBlock, ControlFlow
from kaio.ir._nodes import Statement


class Dominators:
    """`mutable` names the registers that are changed in place."""

    def __init__(self, body: Sequence[Statement], mutable: Set[str]) -> None:
        blocks = ControlFlow(body).blocks
        ends = [block.start for block in blocks[1:]] + [len(body)]
        #: The positions of each block's statements.
        self.positions = {b: range(b.start, end) for b, end in zip(blocks, ends, strict=True)}
        self._order = _reverse_postorder(blocks[0])
        self.parent = _immediate_dominators(self._order)
        self._children: defaultdict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        for block in self._order[1:]:
            self._children[self.parent[block]].append(block)
        self._steps = list(self._walk())
        self._entered: dict[BasicBlock, int] = {}
        self._left: dict[BasicBlock, int] = {}
        for time, (block, is_entered) in enumerate(self._steps):
            (self._entered if is_entered else self._left)[block] = time
        #: The block and the position of each write to a register.
        self.writes: defaultdict[str, list[tuple[BasicBlock, int]]] = defaultdict(list)
        for block in self._order:
            for at in self.positions[block]:
                if type(instr := body[at]) is ir.Instr:
                    for reg in instr.registers()[1]:
                        self.writes[reg.name].append((block, at))
        #: Whether no register is written twice, as in a kernel that has no loop and merges nothing.
        self.is_single_assignment = not mutable and all(len(w) == 1 for w in self.writes.values())
        self._mutable = mutable
        self._phis: dict[str, tuple[BasicBlock | None, dict[BasicBlock, int]]] = {}

    def walk(self) -> Iterator[tuple[BasicBlock, bool]]:
        """Yield each block with True, then those that it dominates, then itself with False."""
        return iter(self._steps)

    def _walk(self) -> Iterator[tuple[BasicBlock, bool]]:
        pending = [(self._order[0], True)]
        while pending:
            block, is_entered = pending.pop()
            yield block, is_entered
            if is_entered:
                pending.append((block, False))
                pending += [(child, True) for child in reversed(self._children[block])]

    def dominates(self, first: BasicBlock, second: BasicBlock) -> bool:
        return self._entered[first] <= self._entered.get(second, -1) < self._left[first]

    def merge_of(self, name: str) -> BasicBlock | None:
        """Return the block at whose start a phi takes its value, or None for another register."""
        if name not in self._phis:
            writes = self.writes[name]
            following = {each for block, _ in writes for each in block.successors()}
            merge = following.pop() if len(following) == 1 else None
            self._phis[name] = merge, dict(reversed(writes))
        return self._phis[name][0]

    def is_stable(self, name: str, block: BasicBlock, at: int) -> bool:
        """Whether a register is stable at a position.

        If it is stable at two positions, of which the first dominates the second, it has not been
        written between them.
        """
        if name in self._mutable:
            return False
        if len(self.writes[name]) == 1:
            return True
        merge = self.merge_of(name)
        if merge is None or not self.dominates(merge, block):
            return False
        return self._phis[name][1].get(block, at) >= at


def _reverse_postorder(entry: BasicBlock) -> list[BasicBlock]:
    """Order the reachable blocks so that only a loop jumps back, and else as in the source."""
    order, seen, pending = [], set(), [(entry, False)]
    while pending:
        block, is_done = pending.pop()
        if is_done:
            order.append(block)
        elif block not in seen:
            seen.add(block)
            pending.append((block, True))
            pending += [(b, False) for b in sorted(block.successors(), key=lambda b: b.start)]
    return order[::-1]


def _immediate_dominators(order: list[BasicBlock]) -> dict[BasicBlock, BasicBlock]:
    """One sweep is enough, because a traced loop is entered only at its top."""
    rank = {block: number for number, block in enumerate(order)}
    parent = {order[0]: order[0]}
    for block in order[1:]:
        if len(block.predecessors) == 1:
            parent[block] = block.predecessors[0]
            continue
        # Taking the latest first keeps this linear where many branches lead to one block.
        common, *others = sorted(filter(parent.get, block.predecessors), key=lambda b: -rank[b])
        for other in others:
            while common is not other:
                if rank[common] > rank[other]:
                    common = parent[common]
                else:
                    other = parent[other]
        parent[block] = common
    return parent

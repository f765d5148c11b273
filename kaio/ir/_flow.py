"""Control flow and liveness: a body's basic blocks, and the registers live at their edges.

The front end uses this to name registers, and the simulator to schedule threads and free memory.
Calls and indexed jumps are not followed: the front end has none, and the simulator lowers them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from kaio.ir._nodes import Instr, Label, Statement
from kaio.ir._operands import Symbol
from kaio.ir._queries import WAIT_FOR_DEPENDENCIES
from kaio.ir.isa import Effect

#: The effects of the instructions after which control does not simply go on.
_LEAVES = (Effect.BRANCHES, Effect.EXITS)


class BasicBlock:
    """Straight-line code. `start` is the position in the body of its first statement."""

    def __init__(self, start: int) -> None:
        self.start = start
        #: Its instructions, but for `last`.
        self.body: list[Instr] = []
        #: The instruction that ends it. There is none if it just runs into a label.
        self.last: Instr | None = None
        #: The block that it falls through to, and the one that it jumps to.
        self.following: BasicBlock | None = None
        self.target: BasicBlock | None = None
        self.predecessors: list[BasicBlock] = []
        #: The registers that are live before and after it, once `find_live` has run.
        self.live_in: set[str] = set()
        self.live_out: set[str] = set()

    def instructions(self) -> list[Instr]:
        return [*self.body, self.last] if self.last else self.body

    def successors(self) -> "list[BasicBlock]":
        return [block for block in (self.following, self.target) if block]


class ControlFlow:
    """The basic blocks of a body in source order, and the block that each label starts.

    With `split_at_waits`, an instruction that involves a whole warp or block, or that waits for
    earlier kernels, ends a block too.
    """

    def __init__(self, body: Sequence[Statement], split_at_waits: bool = False) -> None:
        block = BasicBlock(0)
        self.blocks = [block]
        self.labels: dict[str, BasicBlock] = {}
        for at, statement in enumerate(body):
            if block.last or (type(statement) is Label and block.body):
                self.blocks.append(block := BasicBlock(at))
            if type(statement) is Label:
                self.labels[statement.name] = block
            elif type(statement) is Instr:
                form = statement.form
                waits = form.scope != "thread" or form.mnemonic == WAIT_FOR_DEPENDENCIES
                if form.effect in _LEAVES or (split_at_waits and waits):
                    block.last = statement
                else:
                    block.body.append(statement)
        for block, following in zip(self.blocks, [*self.blocks[1:], None], strict=True):
            if not (block.last and always_leaves(block.last)):
                block.following = following
            if block.last and (label := jump_target(block.last)):
                block.target = self.labels.get(label)
            for successor in block.successors():
                successor.predecessors.append(block)


def unlink(blocks: Iterable[BasicBlock]) -> None:
    """Break the cycles among blocks that are done with, which spares the garbage collector."""
    for block in blocks:
        block.following = block.target = None
        block.predecessors.clear()


def jump_target(statement: Statement) -> str | None:
    """Return the label that a statement jumps to, if it is a jump."""
    if type(statement) is Instr and statement.form.effect is Effect.BRANCHES:
        label = statement.operands[0]
        return label.name if type(label) is Symbol else None
    return None


def always_leaves(statement: Statement) -> bool:
    """Whether a statement is a jump or an exit with no guard."""
    return type(statement) is Instr and not statement.guard and statement.form.effect in _LEAVES


def set_bits(bits: int) -> Iterator[int]:
    """Yield the positions of the ones in a number, highest first."""
    while bits:
        yield (position := bits.bit_length() - 1)
        bits ^= 1 << position


class Liveness:
    """The registers that are live `before` and `after` each block, as bit sets over `names`.

    It is quickest with blocks in flow order. A guarded write may leave the old value in place, so
    that stays live if the result is. With `guarded_writes_read`, the old value is live even if the
    result is not.
    """

    def __init__(self, blocks: Iterable[BasicBlock], guarded_writes_read: bool = False) -> None:
        # Only a register that some block reads before it writes it can be live between blocks.
        positions: dict[str, int] = {}
        overwritten: dict[BasicBlock, set[str]] = {}
        self.before: defaultdict[BasicBlock, int] = defaultdict(int)
        self.after: dict[BasicBlock, int] = {}
        for block in blocks:
            written = overwritten[block] = set()
            for instr in block.instructions():
                reads, writes = instr.registers()
                if instr.guard is not None:
                    reads, writes = (reads + writes if guarded_writes_read else reads), ()
                for reg in reads:
                    if reg.name not in written:
                        self.before[block] |= 1 << positions.setdefault(reg.name, len(positions))
                for reg in writes:
                    written.add(reg.name)
        self.names = list(positions)
        pending = dict.fromkeys(overwritten)
        while pending:
            block, _ = pending.popitem()
            live = 0
            for successor in block.successors():
                live |= self.before[successor]
            self.after[block] = live
            killed = sum(1 << positions[name] for name in overwritten[block] if name in positions)
            if gained := live & ~(killed | self.before[block]):
                self.before[block] |= gained
                pending |= dict.fromkeys(block.predecessors)


def find_live(blocks: Collection[BasicBlock]) -> None:
    """Fill in each block's `live_in` and `live_out`."""
    live = Liveness(blocks)
    names, bits = set[str](), 0

    def names_in(wanted: int) -> set[str]:
        # One block's set is much like the last one's.
        nonlocal names, bits
        names ^= {live.names[bit] for bit in set_bits(bits ^ wanted)}
        bits = wanted
        return names.copy()

    for block in blocks:
        block.live_in, block.live_out = names_in(live.before[block]), names_in(live.after[block])

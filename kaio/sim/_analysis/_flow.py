"""A kernel's basic blocks as the simulator runs them: cut at each wait, and put in order."""

from collections.abc import Sequence

from kaio.ir import Instr
from kaio.ir._flow import BasicBlock, ControlFlow, find_live
from kaio.ir._nodes import Statement
from kaio.sim._analysis._graphs import flow_order

_RETURN = Instr("ret")


def names_in(instr: Instr) -> tuple[list[str], list[str]]:
    """Return the names of the registers that an instruction reads, and of those it writes."""
    reads, writes = instr.registers()
    return [reg.name for reg in reads], [reg.name for reg in writes]


class Flow(ControlFlow):
    """Here a block's `live_out` also has the registers that its last instruction names.

    Lanes wait at that instruction, and need them until they go on.
    """

    def __init__(self, body: Sequence[Statement]) -> None:
        super().__init__((*body, _RETURN), split_at_waits=True)
        self.instrs = [instr for block in self.blocks for instr in block.instructions()]
        self.types = {r.name: r.type for i in self.instrs for side in i.registers() for r in side}
        index = {block: at for at, block in enumerate(self.blocks)}
        edges = [[index[each] for each in block.successors()] for block in self.blocks]
        #: An edge to a block that is no later in this order closes a loop.
        self.order = {self.blocks[at]: order for order, at in enumerate(flow_order(edges))}
        find_live(self.order)
        for block in self.blocks:
            if block.last:
                block.live_out.update(*names_in(block.last))

    def ranks(self) -> dict[BasicBlock, int]:
        """Return each block's priority. The lowest runs first.

        Lanes reconverge if each block runs after all that lead to it, and loops finish first.
        Blocks that can only lead to a trap go before all others, though: without the trapping lanes
        the rest may go wrong too, and the trap is the error to report.
        """
        trapping: set[BasicBlock] = set()
        for block in reversed(self.order):
            opcode = block.last.form.opcode if block.last else None
            if opcode not in ("ret", "exit") and trapping.issuperset(block.successors()):
                trapping.add(block)
        return {b: order - len(self.blocks) * (b in trapping) for b, order in self.order.items()}

"""Finds threads that skip a barrier of their whole block, and go on with the code after it.

A GPU releases the barrier once those threads have exited, just as it does for threads that return
early, which is legal. What tells the two apart is that threads which skipped the barrier store
something in code that the waiting threads have yet to run.
"""

from collections import Counter

import numpy as np

from kaio._errors import BarrierError
from kaio.ir._flow import BasicBlock
from kaio.ir.isa import Effect
from kaio.sim._analysis._graphs import reachable
from kaio.sim._state._group import Group
from kaio.sim._state._reports import error_for, location, name_threads
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array


def _before(block: BasicBlock) -> set[BasicBlock]:
    return reachable([block], lambda each: each.predecessors)


def _tail(barrier: BasicBlock, blocks: list[BasicBlock], traced: bool) -> set[BasicBlock]:
    """Return the basic blocks after a barrier, less those that an early return may run too."""
    after = reachable(barrier.successors(), BasicBlock.successors)
    tail = after - _before(barrier)
    if traced:  # kaio gives each `return` its own `ret`, and the last is the kernel's end
        ends = [b for b in blocks if b in after and b.last and b.last.form.opcode == "ret"]
        return tail & _before(ends[-1]) if ends and ends[-1].start > barrier.start else set()
    if barrier in after:  # in a loop, nvcc's `return` looks just like the loop's exit
        return set()
    # Other compilers also merge the common ending of two paths, and set its operands on each path.
    # A live register with several writers is the sign of that.
    writers = Counter(r.name for b in blocks for i in b.instructions() for r in i.registers()[1])
    merged = [block for block in tail if any(writers[name] > 1 for name in block.live_in)]
    return tail - reachable(merged, BasicBlock.successors)


class Bypass:
    def __init__(self, wave: Wave, blocks: list[BasicBlock]) -> None:
        self._wave = wave
        self._blocks = {block.start: block for block in blocks}
        self._tails: dict[BasicBlock, set[BasicBlock]] = {}
        #: For each lane, the start of the last basic block in which it stored while diverged, or
        #: -1.
        self._last_store = np.full(wave.size, -1)
        #: The lanes that have exited, by that block.
        self._exited: dict[BasicBlock, Array] = {}

    def note_store(self, block: BasicBlock, lanes: Array) -> None:
        self._last_store[lanes] = block.start

    def note_exit(self, lanes: Array) -> None:
        stores = self._last_store[lanes]
        for start in np.bincount(stores[stores >= 0]).nonzero()[0].tolist():
            earlier = self._exited.get(self._blocks[start], lanes[:0])
            self._exited[self._blocks[start]] = np.concatenate((earlier, lanes[stores == start]))

    def check(self, barrier: BasicBlock, group: Group) -> None:
        """Raise if threads have exited after skipping the barrier at which a group waits."""
        wave = self._wave
        if self._exited and barrier not in self._tails:
            self._tails[barrier] = _tail(barrier, [*self._blocks.values()], wave.launch.traced)
        for block, exited in self._exited.items():
            if block in self._tails[barrier]:
                waiting = group.lane_array() // wave.block_threads
                if (left := np.isin(waiting, exited // wave.block_threads)).any():
                    raise self._error(barrier, group, int(left.argmax()), block)

    def _error(self, barrier: BasicBlock, group: Group, at: int, block: BasicBlock) -> Exception:
        assert barrier.last
        size = self._wave.block_threads
        blocks, threads = np.divmod(self._exited[block], size)
        who = name_threads(np.sort(threads[blocks == group.lane_array()[at] // size]))
        store = next(each for each in block.instructions() if Effect.WRITES in each.form.effect)
        fault = group.fault(BarrierError, at, f"divergent barrier: {who} went round this barrier")
        fault.notes = [
            f"{location(store)}: they went on to this store",
            "All threads of a block must reach the barrier, or else return before it.",
        ]
        return error_for(fault, barrier.last, self._wave)

"""A block's sixteen barriers.

As in hardware, they count warps. A warp arrives once all its threads have arrived or exited.
"""

from typing import NamedTuple

import numpy as np

from kaio._errors import BarrierError
from kaio.ir import Instr
from kaio.ir._targets import WARP_SIZE
from kaio.sim._ordering._order import Order
from kaio.sim._ordering._vector_clocks import EMPTY_CLOCK, VectorClock, join
from kaio.sim._state._actions import Barrier
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._state._reports import error_for, list_threads
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, group_by, pick, spread

_BARRIERS = 16
_WHOLE_BLOCK = 0


class Waiter(NamedTuple):
    group: Group
    barrier: Barrier
    instr: Instr


class _Arrival(NamedTuple):
    """The lanes of one waiter that name the same barrier."""

    waiter: Waiter
    #: Which of the waiter's lanes have been released, for all barriers together.
    released: Array
    positions: Array
    lanes: Array
    warps: Array


class Barriers:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._order = wave.find(Order)
        #: The thread count that stands for a whole block.
        self._everyone = wave.block_warps * WARP_SIZE
        #: By barrier and block, how many warps have arrived with `bar.arrive` and gone on.
        self.passed = np.zeros((_BARRIERS, wave.blocks), np.int64)
        #: By barrier and block, the vector clock that those warps released.
        self._published: dict[tuple[int, int], VectorClock] = {}

    def pass_at_once(self, group: Group, barrier: Barrier) -> bool:
        """The fast path: let a group through if it has all of the wave's living threads."""
        if group.size != self._wave.living or barrier.threads or barrier.vote:
            return False
        number = barrier.number(group)
        if number.ndim or number >= _BARRIERS or self.passed[number].any():
            return False
        if self._order:
            self._order.synchronize_blocks(None)
        return True

    def release(self, waiters: list[Waiter]) -> list[Array]:
        """Complete the barriers that can complete. Return which of each waiter's lanes go on."""
        by_number: dict[int, list[_Arrival]] = {}
        released = [np.zeros(waiter.group.size, bool) for waiter in waiters]
        for waiter, flags in zip(waiters, released, strict=True):
            numbers = spread(waiter.barrier.number(waiter.group), waiter.group.size)
            for number in np.unique(numbers).tolist():
                positions = (numbers == number).nonzero()[0]
                if number >= _BARRIERS:
                    raise self._misuse(waiter, positions[0], f"there is no barrier {number}")
                lanes = waiter.group.lane_array()[positions]
                arrival = _Arrival(waiter, flags, positions, lanes, self._wave.warp_of[lanes])
                by_number.setdefault(number, []).append(arrival)
        for number, arrivals in by_number.items():
            self._complete(number, arrivals)
        return released

    def _complete(self, number: int, arrivals: list[_Arrival]) -> None:
        wave = self._wave
        shape = wave.blocks, wave.block_warps
        living = wave.living_masks().reshape(shape)
        present = wave.warp_masks(np.concatenate([a.lanes for a in arrivals])).reshape(shape)
        arrived = (present == living) & (living != 0)
        passing = np.zeros(shape, bool)
        for arrival in arrivals:
            passing.flat[arrival.warps] = not arrival.waiter.barrier.waits
        passing &= arrived
        waiting = arrived & ~passing

        threads = self._thread_counts(number, arrivals)
        self._check_alignment(arrivals, arrived, threads == _WHOLE_BLOCK)
        living_warps, waiting_warps = np.count_nonzero(living, axis=1), waiting.sum(axis=1)
        passed = self.passed[number] + passing.sum(axis=1)
        total = passed + waiting_warps
        needed = np.where(threads == _WHOLE_BLOCK, living_warps, threads // WARP_SIZE).clip(min=1)
        # A barrier that lacks only warps that have exited is released too.
        deserted = (waiting_warps == living_warps) & (waiting_warps > 0) & (total < needed)
        deserted &= total + wave.block_warps - living_warps >= needed
        needed = np.where(deserted, total, needed)

        # More warps than it needs complete the barrier several times over, in order.
        completions = total // needed
        turn = (passed[:, None] + waiting.cumsum(axis=1) - 1) // needed[:, None]
        free = passing | (waiting & (turn < completions[:, None]))
        self.passed[number] = np.maximum(passed - completions * needed, 0)
        for arrival in arrivals:
            arrival.released[arrival.positions] = free.ravel()[arrival.warps]
        if order := self._order:
            whole = (threads == _WHOLE_BLOCK) | (threads == self._everyone)
            together = whole & (passed == 0) & (completions > 0)
            if together.any():
                order.synchronize_blocks(together.nonzero()[0])
            self._order_warps(order, number, arrivals, free & ~together[:, None])
        meetings = turn * wave.blocks + np.arange(wave.blocks)[:, None]
        self._tally([a for a in arrivals if a.waiter.barrier.vote], meetings.ravel())

    def _order_warps(
        self, order: Order, number: int, arrivals: list[_Arrival], free: Array
    ) -> None:
        """Record the order that a barrier gives when it is not for a whole block at once."""
        lanes = np.concatenate([a.lanes for a in arrivals])
        waits = np.concatenate([np.full(len(a.lanes), a.waiter.barrier.waits) for a in arrivals])
        leaving = free.ravel()[self._wave.warp_of[lanes]]
        lanes, waits = lanes[leaving], waits[leaving]
        blocks = lanes // self._wave.block_threads
        for (block,), at in group_by(blocks):
            earlier = self._published.pop((number, block), EMPTY_CLOCK)
            clock = join([earlier, order.publish(lanes[at])])
            order.learn(lanes[at[waits[at]]], clock)
            if self.passed[number, block]:
                self._published[number, block] = clock
        order.share_fences(lanes[waits], blocks[waits])

    def _thread_counts(self, number: int, arrivals: list[_Arrival]) -> Array:
        """Return how many threads each block's barrier is for."""
        wave = self._wave
        counts = np.full(wave.blocks, _WHOLE_BLOCK, np.int64)
        stated = []
        for waiter, _, positions, lanes, _ in arrivals:
            read = waiter.barrier.threads
            threads = pick(read(waiter.group), positions) if read else np.uint32(_WHOLE_BLOCK)
            threads, blocks = spread(threads, len(lanes)), lanes // wave.block_threads
            if (threads % WARP_SIZE).any():
                first = (threads % WARP_SIZE != 0).argmax()
                text = f"a barrier's thread count must be a multiple of 32, not {threads[first]}"
                raise self._misuse(waiter, positions[first], text)
            # A count of all the block's warps agrees with no count.
            stated.append((blocks, np.where(threads == _WHOLE_BLOCK, self._everyone, threads)))
            np.maximum.at(counts, blocks, threads.astype(np.int64))
        agreed = np.where(counts == _WHOLE_BLOCK, self._everyone, counts)
        for blocks, threads in stated:
            if (differs := agreed[blocks] != threads).any():
                text = f"threads disagree about how many take part in barrier {number}"
                raise self._disagreement(text, int(blocks[differs.argmax()]), arrivals)
        return counts

    def _check_alignment(self, arrivals: list[_Arrival], arrived: Array, whole: Array) -> None:
        """Require that a warp is at a single instruction of an aligned barrier.

        If the barrier has no thread count, the whole block must be.
        """
        if len(arrivals) == 1:
            return
        places, aligned = np.zeros(arrived.shape, int), np.zeros(arrived.shape, bool)
        block_places = np.zeros(len(arrived), int)
        for arrival in arrivals:
            here = np.zeros(arrived.shape, bool)
            here.flat[arrival.warps] = True
            places += here
            if arrival.waiter.barrier.aligned:
                aligned |= here
                block_places += here.any(axis=1)
        divergent = (arrived & aligned & (places > 1)).any(axis=1) | (whole & (block_places > 1))
        if divergent.any():
            text = (
                "divergent barrier: threads that must reach the same barrier are at different ones"
            )
            raise self._disagreement(text, int(divergent.argmax()), arrivals)

    def _tally(self, arrivals: list[_Arrival], meeting_of_warp: Array) -> None:
        """Write the results of `bar.red` for the lanes that were released."""
        votes, voters = np.zeros((2, max(meeting_of_warp.max(), 0) + 1), np.int64)
        counted = []
        for (group, barrier, _), released, positions, _, warps in arrivals:
            assert barrier.vote and barrier.tally
            free = released[positions]
            if free.any():
                some, meetings = Subgroup(group, positions[free]), meeting_of_warp[warps[free]]
                np.add.at(votes, meetings, barrier.vote(some).astype(np.int64))
                np.add.at(voters, meetings, 1)
                counted.append((some, barrier.tally, meetings))
        for some, tally, meetings in counted:
            tally(some, votes[meetings], voters[meetings])
            some.commit()

    def _misuse(self, waiter: Waiter, position: int, text: str) -> Exception:
        return error_for(waiter.group.fault(BarrierError, position, text), waiter.instr, self._wave)

    def _disagreement(self, text: str, block: int, arrivals: list[_Arrival]) -> BarrierError:
        wave = self._wave
        whereabouts = [(a.lanes, a.waiter.instr, a.waiter.instr.form.mnemonic) for a in arrivals]
        return BarrierError(
            f"{text}, in kernel {wave.launch.name}, {wave.name_block(block)}\n"
            + list_threads(wave, block, whereabouts)
        )

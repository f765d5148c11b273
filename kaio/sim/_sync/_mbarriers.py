"""The mbarriers in a wave's shared memory.

Their state is kept in Python objects. Memory holds only `MARK`, which shows whether an ordinary
store has overwritten one.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from kaio._errors import BarrierError, UninitializedReadError
from kaio.ir import Instr
from kaio.sim._memory import Piece
from kaio.sim._ordering._order import Order
from kaio.sim._ordering._stamps import BLOCK_SHIFT, INDEX_BITS, Kind, Role, acting_for
from kaio.sim._ordering._vector_clocks import VectorClock, join
from kaio.sim._state._group import Fault, Group
from kaio.sim._state._reports import cite
from kaio.sim._state._wave import Wave
from kaio.sim._sync import _mbarrier_reports as reports
from kaio.sim._sync._mbarrier_state import NBYTES, MBarrier
from kaio.sim._values import Array, group_by, spread

#: The largest arrival count, and the largest transaction count.
MOST = (1 << 20) - 1
MARK = 0x6D626172
_WORD = np.dtype(np.uint64)


class MBarriers:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._order = wave.find(Order)
        self._at: dict[int, MBarrier] = {}
        self._count_in_block = Counter[int]()
        #: For each lane, the offset of the mbarrier that it is waiting for, or -1.
        self._awaited = np.full(wave.size, -1)
        #: For each lane, the offset of the mbarrier that it last got through, or -1, and the
        #: instruction of its last arrival.
        self._passed = np.full(wave.size, -1)
        self.last_arrival = np.full(wave.size, None)

    def initialise(self, offsets: Array, counts: Array) -> None:
        wave = self._wave
        for offset, count in set(zip(offsets.tolist(), counts.tolist(), strict=True)):
            block = offset // wave.shared_stride
            index = self._count_in_block[block] % (1 << INDEX_BITS)
            self._count_in_block[block] += 1
            agent = acting_for(wave.first_block + block << BLOCK_SHIFT | index, Kind.MBARRIER)
            seen, idle = np.zeros(wave.block_threads, int), np.full(wave.block_threads, None)
            self._at[offset] = MBarrier(offset, block, agent, count, count, seen, idle)

    def invalidate(self, barrier: MBarrier) -> None:
        self._wave.shared.bytes_at(barrier.offset, NBYTES).fill(0)

    def find(self, group: Group, piece: Piece) -> list[tuple[MBarrier, Array]]:
        """Return each barrier that a group names, with the positions of the lanes that do."""
        words, index = piece.elements(_WORD)
        lost = spread(words[index] >> 32 != MARK, group.size)
        for (offset,), at in (found := list(group_by(spread(piece.offsets, group.size)))):
            if lost[at[0]] or offset not in self._at:
                why = "has been overwritten or invalidated"
                why = why if offset in self._at else "has had no mbarrier.init"
                text = f"{reports.name(self._wave, offset)} {why}"
                raise group.fault(UninitializedReadError, int(at[0]), text)
        return [(self._at[offset], at) for (offset,), at in found]

    def arrive(
        self, barrier: MBarrier, lanes: Array, counts: Array, nbytes: Array, instr: Instr
    ) -> Array:
        """Let each lane in turn expect bytes and arrive. Return the state that each found."""
        wave, states, start = self._wave, np.empty(len(lanes), np.int64), 0
        drops, self.last_arrival[lanes] = "drop" in instr.form.opcode, instr
        while start < len(lanes):
            totals = counts[start:].cumsum()
            taken = max(int(totals.searchsorted(barrier.pending, side="right")), 1)
            turn, count = slice(start, start + taken), int(totals[taken - 1])
            if count > barrier.pending:
                text = f"{reports.name(wave, barrier.offset)} gets more arrivals in phase "
                text += f"{barrier.phase} than the {barrier.expected} that it expects"
                notes = reports.wrong_count(wave, barrier) if barrier.is_stalled() else []
                raise Fault(BarrierError, int(lanes[start]), text, notes)
            states[turn] = barrier.phase << 32 | barrier.pending - totals[:taken] + counts[turn]
            if self._order:
                barrier.arriving = join([barrier.arriving, self._order.publish(lanes[turn])])
            barrier.pending -= count
            barrier.expected -= count * drops
            self.expect(barrier, lanes[turn], int(nbytes[turn].sum()), instr)
            start += taken
        return states.view(_WORD)

    def expect(self, barrier: MBarrier, lanes: Array, nbytes: int, instr: Instr) -> None:
        """Add to the transaction count, or subtract, and end the phase if it is complete."""
        wave = self._wave
        barrier.nbytes += nbytes
        if nbytes:
            barrier.counted.enter(instr, nbytes)
        if barrier.nbytes > MOST:
            text = f"an mbarrier can expect at most {MOST} bytes, not {barrier.nbytes}"
            raise Fault(BarrierError, int(lanes[0]), text)
        if not barrier.pending and not barrier.nbytes:
            barrier.end_phase()
            if self._order:
                barrier.endings.append(self._order.timeline.now)
        elif not barrier.pending and barrier.nbytes < 0 and barrier.counted.last_copy:
            raise reports.excess(wave, barrier, int(lanes[0]))
        wave.note_change()

    def check_phase(self, barrier: MBarrier, lanes: Array, nbytes: int) -> None:
        """Refuse copies that could land while the phase before is still open."""
        if (order := self._order) and (stamp := barrier.previous.last_copy):
            ordered = order.follows(np.full(len(lanes), stamp), lanes)
            if not ordered.all():
                lane = int(lanes[ordered.argmin()])
                raise reports.between_phases(
                    self._wave, barrier, lane, nbytes, self.idle_waits(lane)
                )

    def credit(self, barrier: MBarrier, lanes: Array, nbytes: int, instr: Instr) -> None:
        """Count the bytes that a copy, begun by some lanes, has just delivered."""
        if order := self._order:
            if nbytes:
                self.check_phase(barrier, lanes, nbytes)
                tick = order.timeline.tick(Role(instr, 0, writes=True))
                stamp = barrier.agent << order.timeline.shift | tick
                barrier.last_copy = barrier.counted.last_copy = stamp
            moved = VectorClock.of_actor(barrier.agent, order.timeline.now)
            barrier.arriving = join([barrier.arriving, moved, order.publish(lanes)])
        self.expect(barrier, lanes, -nbytes, instr)

    def test(self, barrier: MBarrier, lanes: Array, parities: Array, instr: Instr) -> Array:
        """Return for which lanes the latest phase of that parity is complete."""
        passed: Array = parities & 1 != barrier.phase & 1
        self._awaited[lanes] = np.where(passed, -1, barrier.offset)
        if not passed.all():
            barrier.last_test, lanes = instr, lanes[passed]
        if len(lanes):
            threads = lanes % self._wave.block_threads
            idle = barrier.seen[threads] == barrier.phase
            barrier.seen[threads], self._passed[lanes] = barrier.phase, barrier.offset
            barrier.idle_waits[threads] = None
            barrier.idle_waits[threads[idle]] = instr
            if self._order:
                self._order.learn(lanes, barrier.completed)
        return passed

    def signalled_by(self, agent: int) -> MBarrier | None:
        return next((each for each in self._at.values() if each.agent == agent), None)

    def with_copies(self) -> list[MBarrier]:
        return [each for each in self._at.values() if each.last_copy]

    def idle_waits(self, lane: int, suspect: MBarrier | None = None) -> list[str]:
        """Point out a lane's last wait if no new phase had ended for it: a sign of wrong parity.

        The wait is that at `suspect`, or else at the mbarrier that the lane last got through.
        """
        wave, barrier = self._wave, suspect or self._at.get(int(self._passed[lane]))
        block, thread = divmod(lane, wave.block_threads)
        if not barrier or barrier.block != block:
            return []
        instr = barrier.idle_waits[thread]
        # A producer's first wait for a free stage is meant to pass at once.
        if not instr or not (suspect or barrier.seen[thread]):
            return []
        text = f"this wait passed though no new phase of {reports.name(wave, barrier.offset)}"
        return cite(instr, f"{text} had ended: is its parity wrong?", wave)

    def explain(self, lanes: Array) -> list[str]:
        """Suggest why some lanes are deadlocked, if their mbarriers show a likely cause."""
        wave = self._wave
        awaited = [
            (self._at[offset], int(lanes[at[0]]) % wave.block_threads)
            for (offset,), at in group_by(self._awaited[lanes])
            if offset in self._at
        ]
        for barrier, _ in awaited:
            if barrier.is_stalled():
                return reports.wrong_count(wave, barrier)
        if any(barrier.pending < barrier.expected for barrier, _ in awaited):
            return []
        return reports.wrong_parity(wave, awaited)

    def waiters(self, lanes: Array) -> Iterator[tuple[Array, str | None]]:
        """Sort lanes by the barrier that they wait for, if any, and describe that one."""
        for (offset,), at in group_by(self._awaited[lanes]):
            barrier = self._at.get(offset)
            yield lanes[at], reports.waiting_for(self._wave, barrier) if barrier else None

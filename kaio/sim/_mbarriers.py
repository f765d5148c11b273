"""The mbarriers in a wave's shared memory.

Their state is kept here. Memory holds only a mark, which tells that nothing has overwritten one.
"""

import bisect
from collections import Counter
from collections.abc import Iterator

import numpy as np
from attrs import Factory, define

from kaio._errors import BarrierError, UninitializedReadError
from kaio.ir import Instr
from kaio.sim import _mbarrier_reports as reports
from kaio.sim import _traffic
from kaio.sim._group import Fault, Group
from kaio.sim._memory import Piece
from kaio.sim._reports import cite, name_element
from kaio.sim._values import Array, Value, spread
from kaio.sim._wave import Wave
from kaio.sim.checks._knowledge import NOTHING, Knowledge, alike, join
from kaio.sim.checks._stamps import BLOCK_SHIFT, INDEX_BITS, Kind, Role, Scope, acting_for

NBYTES = 8
MOST = (1 << 20) - 1
_MARK = 0x6D626172
_WORD = np.dtype(np.uint64)


@define
class Ledger:
    """The bytes of one phase, by the id of the instruction that expected or brought them."""

    expected: dict[int, tuple[Instr, int]] = Factory(dict)
    brought: dict[int, tuple[Instr, int]] = Factory(dict)
    #: The stamp of its last copy, if checks are on.
    last_copy: int = 0

    def enter(self, instr: Instr, nbytes: int) -> None:
        entries = self.expected if nbytes > 0 else self.brought
        entries[id(instr)] = instr, entries.get(id(instr), (instr, 0))[1] + abs(nbytes)

    def totals(self) -> tuple[int, int]:
        expected, brought = (
            sum(nbytes for _, nbytes in each.values()) for each in (self.expected, self.brought)
        )
        return expected, brought


@define
class MBarrier:
    offset: int
    #: The actor of the copies that signal it.
    agent: int
    expected: int
    pending: int
    #: For each thread of its block, how many phases had ended when it last got through.
    seen: Array
    #: And that wait, if no new phase had ended for it.
    idle_waits: Array
    #: Of copies: those expected, less those made.
    nbytes: int = 0
    phase: int = 0
    #: What has been published for this phase, and for those before.
    arriving: Knowledge = NOTHING
    completed: Knowledge = NOTHING
    #: This phase's, and that of the one before.
    ledger: Ledger = Factory(Ledger)
    previous: Ledger = Factory(Ledger)
    #: The stamp of its last copy, and the tick at which each phase ended, if checks are on.
    last_copy: int = 0
    endings: list[int] = Factory(list)
    #: The last test that failed.
    last_test: Instr | None = None

    def end_phase(self) -> None:
        self.phase, self.pending = self.phase + 1, self.expected
        self.completed, self.arriving = join([self.completed, self.arriving]), NOTHING
        self.previous, self.ledger = self.ledger, Ledger()

    def phase_at(self, tick: int) -> int:
        return bisect.bisect_right(self.endings, tick)


class MBarriers:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._at: dict[int, MBarrier] = {}
        self._count_in_block = Counter[int]()
        #: For each lane, where it has waited in vain since it last got through, or -1.
        self._awaited = np.full(wave.size, -1)
        #: For each lane, where it last got through, or -1, and its last arrival.
        self._passed = np.full(wave.size, -1)
        self.last_arrival = np.full(wave.size, None)

    def initialise(self, group: Group, pieces: list[Piece], role: Role, counts: Value) -> None:
        counts = spread(counts, group.size).astype(np.int64)
        if (wrong := (counts < 1) | (counts > MOST)).any():
            text = f"an mbarrier counts from 1 to {MOST} arrivals, not {counts[wrong.argmax()]}"
            raise group.fault(BarrierError, int(wrong.argmax()), text)
        wave, offsets = self._wave, self._offsets(group, pieces)
        _traffic.write(group, pieces, role, [counts.view(_WORD) | np.uint64(_MARK << 32)])
        for offset, count in set(zip(offsets.tolist(), counts.tolist(), strict=True)):
            block = wave.first_block + offset // wave.shared_stride
            index = self._count_in_block[block] % (1 << INDEX_BITS)
            self._count_in_block[block] += 1
            agent = acting_for(block << BLOCK_SHIFT | index, Kind.MBARRIER)
            seen, idle = np.zeros(wave.block_threads, int), np.full(wave.block_threads, None)
            self._at[offset] = MBarrier(offset, agent, count, count, seen, idle)

    def invalidate(self, barrier: MBarrier) -> None:
        self._wave.shared.bytes_at(barrier.offset, NBYTES).fill(0)

    def _offsets(self, group: Group, pieces: list[Piece]) -> Array:
        for piece in pieces:
            if piece.space != "shared":
                first = 0 if piece.positions is None else int(piece.positions[0])
                text = f"an mbarrier must be in shared memory, not {piece.space} memory"
                raise group.fault(BarrierError, first, text)
        return spread(pieces[0].offsets, group.size)

    def find(self, group: Group, pieces: list[Piece], role: Role) -> list[tuple[MBarrier, Array]]:
        """Check an operation. Return each barrier with the positions of the lanes that name it."""
        wave, offsets = self._wave, self._offsets(group, pieces)
        if wave.checks:
            role = role._replace(writes=False, scope=Scope.CLUSTER)
            wave.checks.races.read(group.lane_array(), pieces[0], role)
        words, index = pieces[0].elements(_WORD)
        lost = spread(words[index] >> 32 != _MARK, group.size)
        for (offset,), at in (found := list(alike(offsets))):
            if lost[at[0]] or offset not in self._at:
                why = "has been overwritten or invalidated"
                why = why if offset in self._at else "has had no mbarrier.init"
                text = f"the mbarrier at {self._name(offset)} {why}"
                raise group.fault(UninitializedReadError, int(at[0]), text)
        return [(self._at[offset], at) for (offset,), at in found]

    def _name(self, offset: int) -> str:
        piece = Piece(None, "shared", self._wave.shared, offset)
        return name_element(self._wave, piece, offset, NBYTES)

    def arrive(
        self, barrier: MBarrier, lanes: Array, counts: Array, nbytes: Array, instr: Instr
    ) -> Array:
        """Let lanes expect bytes and then arrive, in turn. Return the state that each found."""
        wave, states, start = self._wave, np.empty(len(lanes), np.int64), 0
        drops, self.last_arrival[lanes] = "drop" in instr.form.opcode, instr
        while start < len(lanes):
            totals = counts[start:].cumsum()
            taken = max(int(totals.searchsorted(barrier.pending, side="right")), 1)
            turn, count = slice(start, start + taken), int(totals[taken - 1])
            if count > barrier.pending:
                text = f"the mbarrier at {self._name(barrier.offset)} gets more arrivals in phase "
                text += f"{barrier.phase} than the {barrier.expected} that it expects"
                notes = (
                    reports.wrong_count(wave, barrier)
                    if not barrier.pending and barrier.nbytes
                    else []
                )
                raise Fault(BarrierError, int(lanes[start]), text, notes)
            states[turn] = barrier.phase << 32 | barrier.pending - totals[:taken] + counts[turn]
            if wave.checks:
                barrier.arriving = join([barrier.arriving, wave.checks.order.publish(lanes[turn])])
            barrier.pending -= count
            barrier.expected -= count * drops
            self.expect(barrier, lanes[turn], int(nbytes[turn].sum()), instr)
            start += taken
        return states.view(_WORD)

    def expect(self, barrier: MBarrier, lanes: Array, nbytes: int, instr: Instr) -> None:
        wave = self._wave
        barrier.nbytes += nbytes
        if nbytes:
            barrier.ledger.enter(instr, nbytes)
        if barrier.nbytes > MOST:
            text = f"an mbarrier can expect at most {MOST} bytes, not {barrier.nbytes}"
            raise Fault(BarrierError, int(lanes[0]), text)
        if not barrier.pending and not barrier.nbytes:
            barrier.end_phase()
            if wave.checks:
                barrier.endings.append(wave.checks.timeline.now)
        elif not barrier.pending and barrier.nbytes < 0 and barrier.ledger.last_copy:
            raise reports.excess(wave, barrier, int(lanes[0]))
        wave.note_change()

    def check_phase(self, barrier: MBarrier, lanes: Array, nbytes: int) -> None:
        """Refuse copies that could land while the phase before is still open."""
        if (checks := self._wave.checks) and (stamp := barrier.previous.last_copy):
            ordered = checks.order.follows(np.full(len(lanes), stamp), lanes)
            if not ordered.all():
                lane = int(lanes[ordered.argmin()])
                raise reports.between_phases(self._wave, barrier, lane, nbytes)

    def credit(self, barrier: MBarrier, lanes: Array, nbytes: int, instr: Instr) -> None:
        """Report bytes that the barrier's agent has just moved for some lanes."""
        if checks := self._wave.checks:
            if nbytes:
                self.check_phase(barrier, lanes, nbytes)
                tick = checks.timeline.tick(Role(instr, 0, writes=True))
                stamp = barrier.agent << checks.timeline.shift | tick
                barrier.last_copy = barrier.ledger.last_copy = stamp
            moved = Knowledge.of_actor(barrier.agent, checks.timeline.now)
            barrier.arriving = join([barrier.arriving, moved, checks.order.publish(lanes)])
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
            if self._wave.checks:
                self._wave.checks.order.learn(lanes, barrier.completed)
        return passed

    def signalled_by(self, agent: int) -> MBarrier | None:
        return next((each for each in self._at.values() if each.agent == agent), None)

    def with_copies(self) -> list[MBarrier]:
        return [each for each in self._at.values() if each.last_copy]

    def idle_waits(self, lane: int, suspect: MBarrier | None = None) -> list[str]:
        """Point out a lane's last wait, at a suspect or anywhere, if it waited for nothing."""
        wave, barrier = self._wave, suspect or self._at.get(int(self._passed[lane]))
        block, thread = divmod(lane, wave.block_threads)
        if not barrier or barrier.offset // wave.shared_stride != block:
            return []
        instr = barrier.idle_waits[thread]
        if not instr or not (suspect or barrier.seen[thread]):  # a producer's first waits are so
            return []
        text = f"this wait passed though no new phase of {reports.name(wave, barrier)} had ended"
        return cite(instr, f"{text}: is its parity wrong?", wave)

    def explain(self, lanes: Array) -> list[str]:
        """Say why lanes may be waiting for ever, if there are signs."""
        wave = self._wave
        awaited = [
            (self._at[offset], int(lanes[at[0]]) % wave.block_threads)
            for (offset,), at in alike(self._awaited[lanes])
            if offset in self._at
        ]
        for barrier, _ in awaited:
            if barrier.nbytes and not barrier.pending:
                return reports.wrong_count(wave, barrier)
        if any(barrier.pending < barrier.expected for barrier, _ in awaited):
            return []
        return reports.wrong_parity(wave, awaited)

    def waiters(self, lanes: Array) -> Iterator[tuple[Array, str | None]]:
        """Sort lanes by the barrier that they wait for, if any, and describe that one."""
        for (offset,), at in alike(self._awaited[lanes]):
            text = None
            if barrier := self._at.get(offset):
                text = f"waiting for phase {barrier.phase} of the mbarrier at {self._name(offset)}"
                lacks = [f"{barrier.pending} of {barrier.expected} arrivals"] * (
                    barrier.pending > 0
                )
                lacks += [f"{barrier.nbytes} bytes"] * (barrier.nbytes > 0)
                text += f", which lacks {' and '.join(lacks)}" * bool(lacks)
                text += (
                    f", and got {-barrier.nbytes} bytes too many," if barrier.nbytes < 0 else ","
                )
            yield lanes[at], text

"""The mbarriers in a wave's shared memory.

Their state is kept here. Memory holds only a mark, which tells that nothing has overwritten one.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from attrs import define

from kaio._errors import BarrierError, UninitializedReadError
from kaio.sim import _traffic
from kaio.sim._group import Fault, Group
from kaio.sim._memory import Piece
from kaio.sim._reports import name_element
from kaio.sim._values import Array, Value, spread
from kaio.sim._wave import Wave
from kaio.sim.checks._knowledge import NOTHING, Knowledge, alike, join
from kaio.sim.checks._stamps import BLOCK_SHIFT, INDEX_BITS, Kind, Role, Scope, acting_for

NBYTES = 8
MOST = (1 << 20) - 1
_MARK = 0x6D626172
_WORD = np.dtype(np.uint64)


@define
class MBarrier:
    offset: int
    #: The actor of the copies that signal it.
    agent: int
    expected: int
    pending: int
    #: Of copies: those expected, less those made.
    nbytes: int = 0
    phase: int = 0
    #: What has been published for this phase, and for those before.
    arriving: Knowledge = NOTHING
    completed: Knowledge = NOTHING

    def settle(self) -> None:
        if not self.pending and not self.nbytes:
            self.phase, self.pending = self.phase + 1, self.expected
            self.completed, self.arriving = join([self.completed, self.arriving]), NOTHING


class MBarriers:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._at: dict[int, MBarrier] = {}
        self._count_in_block = Counter[int]()
        #: For each lane, where it has waited in vain since it last got through, or -1.
        self._awaited = np.full(wave.size, -1)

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
            self._at[offset] = MBarrier(offset, agent, count, count)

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
        self, barrier: MBarrier, lanes: Array, counts: Array, nbytes: Array, drops: bool = False
    ) -> Array:
        """Let lanes expect bytes and then arrive, in turn. Return the state that each found."""
        wave, states, start = self._wave, np.empty(len(lanes), np.int64), 0
        while start < len(lanes):
            totals = counts[start:].cumsum()
            taken = max(int(totals.searchsorted(barrier.pending, side="right")), 1)
            turn, count = slice(start, start + taken), int(totals[taken - 1])
            if count > barrier.pending:
                text = f"the mbarrier at {self._name(barrier.offset)} gets more arrivals in phase "
                text += f"{barrier.phase} than the {barrier.expected} that it expects"
                raise Fault(BarrierError, int(lanes[start]), text)
            states[turn] = barrier.phase << 32 | barrier.pending - totals[:taken] + counts[turn]
            if wave.checks:
                barrier.arriving = join([barrier.arriving, wave.checks.order.publish(lanes[turn])])
            barrier.pending -= count
            barrier.expected -= count * drops
            self.expect(barrier, lanes[turn], int(nbytes[turn].sum()))
            start += taken
        return states.view(_WORD)

    def expect(self, barrier: MBarrier, lanes: Array, nbytes: int) -> None:
        barrier.nbytes += nbytes
        if barrier.nbytes > MOST:
            text = f"an mbarrier can expect at most {MOST} bytes, not {barrier.nbytes}"
            raise Fault(BarrierError, int(lanes[0]), text)
        barrier.settle()
        self._wave.note_change()

    def credit(self, barrier: MBarrier, lanes: Array, nbytes: int) -> None:
        """Report bytes that the barrier's agent has just moved for some lanes."""
        if checks := self._wave.checks:
            moved = Knowledge.of_actor(barrier.agent, checks.timeline.now)
            barrier.arriving = join([barrier.arriving, moved, checks.order.publish(lanes)])
        self.expect(barrier, lanes, -nbytes)

    def test(self, barrier: MBarrier, lanes: Array, parities: Array) -> Array:
        """Return for which lanes the latest phase of that parity is complete."""
        passed: Array = parities & 1 != barrier.phase & 1
        self._awaited[lanes] = np.where(passed, -1, barrier.offset)
        if self._wave.checks and passed.any():
            self._wave.checks.order.learn(lanes[passed], barrier.completed)
        return passed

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

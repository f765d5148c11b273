"""Error messages for races, with advice that fits each case."""

import numpy as np

from kaio._errors import RaceError
from kaio.ir import Instr
from kaio.ir._targets import WARP_SIZE, WARPGROUP_SIZE
from kaio.sim._memory import Piece
from kaio.sim._ordering._order import Order
from kaio.sim._ordering._stamps import BLOCK_SHIFT, Kind, Role, index_of, kind_of
from kaio.sim._state._group import Fault
from kaio.sim._state._reports import cite, in_python, location, name_element, name_shared, quote
from kaio.sim._state._wave import Wave
from kaio.sim._sync import _mbarrier_reports
from kaio.sim._sync._mbarriers import MBarriers

_WAITS = {
    Kind.COPY: "Its thread must wait with cp.async.wait_group; other threads then need a barrier.",
    Kind.BULK_SOURCE: "Its thread must wait with cp.async.bulk.wait_group.read; other threads "
    "then need a barrier.",
    Kind.BULK_TARGET: "Its thread must wait with cp.async.bulk.wait_group; other threads then "
    "need a barrier.",
    Kind.MMA: "Its warpgroup must wait with wgmma.wait_group; other threads then need a barrier.",
}
_REUSED = "a stage is reused too early: "


def _noun(role: Role) -> str:
    noun = "write" if role.writes else "read"
    return f"atomic {noun}" if role.scope else noun


class RaceReports:
    def __init__(self, wave: Wave, order: Order) -> None:
        self._order = order
        self._wave = wave
        self._timeline = order.timeline

    def _earlier(self, stamp: int) -> tuple[int, Kind, Role]:
        """Decode a stamp into a lane, a kind and a role. The lane may be outside this wave."""
        wave, actor = self._wave, int(stamp) >> self._timeline.shift
        lane = ((actor >> BLOCK_SHIFT) - wave.first_block) * wave.block_threads + index_of(actor)
        return lane, Kind(kind_of(actor)), self._timeline.role(int(stamp))

    def _describe(self, stamp: int) -> list[str]:
        lane, kind, role = self._earlier(stamp)
        wave, what = self._wave, _noun(role)
        who = wave.name_thread(lane)
        if kind is Kind.MBARRIER:
            block = (int(stamp) >> self._timeline.shift + BLOCK_SHIFT) - wave.first_block
            who = f"a copy that signals an mbarrier of {wave.name_block(block)}"
        elif kind is Kind.MMA:
            who = f"the warpgroup that starts at {who}"
        if kind is not Kind.THREAD:
            what += f" of {role.instr.form.mnemonic}"
        return [f"{location(role.instr)}: the {what} by {who}", *quote(role.instr, wave)]

    def race(
        self, lane: int, piece: Piece, offset: int, role: Role, stamp: int, agent: int | None
    ) -> Fault:
        """Report that a lane's access races with the earlier one that has `stamp`.

        `agent` makes the lane's access, if that is asynchronous.
        """
        other, kind, earlier = self._earlier(stamp)
        element = name_element(self._wave, piece, int(offset), role.nbytes)
        if kind is Kind.THREAD:
            text = f"data race on {element}: this {_noun(role)} is not ordered with another "
            text += f"thread's {_noun(earlier)}"
            unacquired = self._order.follows(np.array([stamp]), np.array([lane]))[0]
            advice = [self._advice(lane, other, role, earlier, unacquired)]
        else:
            text = f"{_noun(role)} of {element} before an asynchronous {_noun(earlier)} of it was"
            text += " waited for"
            advice = self._missing_wait(lane, stamp) if kind is Kind.MBARRIER else [_WAITS[kind]]
        if piece.space == "shared" and role.writes and not earlier.writes:
            reused = kind is not Kind.THREAD or agent is not None
            if agent is not None and kind_of(agent) == Kind.MBARRIER and kind is not Kind.MBARRIER:
                reused, advice = self._refill(lane, agent, stamp)
            text = _REUSED * reused + text
        elif kind is Kind.MBARRIER and role.writes and agent == int(stamp) >> self._timeline.shift:
            barrier = self._wave.part(MBarriers).signalled_by(agent)
            if barrier and barrier.phase_at(int(stamp) & self._timeline.mask) < barrier.phase:
                text, advice = _REUSED + text, self._wait_for_readers(lane, barrier.block)
        return Fault(RaceError, lane, text, [*self._describe(stamp), *advice])

    def _missing_wait(self, lane: int, stamp: int) -> list[str]:
        """Advise a lane that has not waited for a copy which signals an mbarrier."""
        wave, timeline = self._wave, self._timeline
        barrier = wave.part(MBarriers).signalled_by(int(stamp) >> timeline.shift)
        if barrier is None:
            return ["Wait for that phase of its mbarrier first."]
        phase = barrier.phase_at(int(stamp) & timeline.mask)
        unexpected = _mbarrier_reports.unexpected_bytes(wave, barrier)
        advice = f"{'If it is right, wait' if unexpected else 'Wait'} first for phase {phase} of "
        advice += f"{_mbarrier_reports.name(wave, barrier.offset)}, with parity {phase & 1}."
        return [*unexpected, *wave.part(MBarriers).idle_waits(lane, barrier), advice]

    def _refill(self, lane: int, agent: int, stamp: int) -> tuple[bool, list[str]]:
        """Advise a lane whose copy overwrites what another read.

        Also return whether this is surely a pipeline stage that was reused too early.
        """
        wave, (other, kind, _) = self._wave, self._earlier(stamp)
        mbarriers, barrier = wave.part(MBarriers), wave.part(MBarriers).signalled_by(agent)
        assert barrier
        if (idle := mbarriers.idle_waits(other, barrier)) or not barrier.phase:
            advice = "If that read is of what this copy brings, it must wait for phase "
            advice += f"{barrier.phase} of {_mbarrier_reports.name(wave, barrier.offset)}, with "
            advice += f"parity {barrier.phase & 1}. If not, it must be over before the copy begins."
            return False, [*idle, advice]
        readers = other + np.arange(WARPGROUP_SIZE if kind is Kind.MMA else 1)
        begun = self._order.actors[readers] << self._timeline.shift | stamp & self._timeline.mask
        released = self._order.follows(begun, np.full_like(readers, lane))
        if kind is not Kind.THREAD and released.any():
            wait = "wgmma.wait_group" if kind is Kind.MMA else "cp.async.bulk.wait_group.read"
            arrival = mbarriers.last_arrival[readers[released.argmax()]]
            notes = cite(arrival, "the stage is released here", wave) if arrival else []
            return True, [*notes, f"Release a stage only after the {wait} that covers its reads."]
        return True, self._wait_for_readers(lane, other // wave.block_threads)

    def _wait_for_readers(self, lane: int, block: int) -> list[str]:
        advice = _mbarrier_reports.wait_for_readers(self._wave, lane, block)
        return [*self._wave.part(MBarriers).idle_waits(lane), advice]

    def _advice(self, lane: int, other: int, role: Role, earlier: Role, unacquired: bool) -> str:
        blocks, threads = np.divmod([lane, other], self._wave.block_threads)
        if unacquired:
            return "It saw the other's flag, but needs an acquire or a fence before it reads on."
        if role.scope and earlier.scope:
            return "Both are atomic, but the scope of one leaves out the other thread."
        if role.instr is earlier.instr and role.writes:
            return "They store different values. Use an atomic, or give each its own element."
        if blocks[0] != blocks[1]:
            if blocks[0] // self._wave.cluster_blocks == blocks[1] // self._wave.cluster_blocks:
                return "Put a cluster barrier between them."
            return "Blocks run in no set order. Use atomics, a fence and a flag, or two launches."
        if threads[0] // WARP_SIZE == threads[1] // WARP_SIZE:
            return "Put a barrier or a warp sync between them: even a warp has no set order."
        return "Put a barrier between them."

    def unfenced(
        self, lane: int, piece: Piece, offset: int, role: Role, stamp: int, fence: Instr | None
    ) -> Fault:
        element = name_element(self._wave, piece, int(offset), role.nbytes)
        mnemonic, earlier = role.instr.form.mnemonic, self._earlier(stamp)[2]
        text = f"{mnemonic} reads {element}, and may not see an ordinary store to it"
        if role.writes:
            text = f"{mnemonic} writes {element}, and may overtake an ordinary "
            text += f"{_noun(earlier)} of it"
        notes = self._describe(stamp)
        if fence:
            notes += cite(fence, "this proxy fence is not ordered between the two", self._wave)
        if piece.space == "global":
            advice = "Put fence.proxy.async.global between them, as just before the copy."
        elif role.writes:
            text = _REUSED + text
            advice = "Put fence.proxy.async between them: in every thread that uses the stage, "
            advice += "before it frees the stage."
        else:
            advice = "Put fence.proxy.async between them: in every thread that stores, after its "
            advice += "stores and before the barrier."
        return Fault(RaceError, int(lane), text, [*notes, advice])

    def changed_source(self, lane: int, piece: Piece, offset: int, role: Role, stamp: int) -> Fault:
        element = name_element(self._wave, piece, int(offset), role.nbytes)
        text = f"{element} was written before an asynchronous read of it was waited for"
        notes = [*self._describe(stamp), *cite(role.instr, "the copy that reads it", self._wave)]
        return Fault(RaceError, int(lane), text, [*notes, _WAITS[Kind.COPY]])

    def _early_exit(self, host: int, when: str, notes: list[str]) -> RaceError:
        block = f"{self._wave.name_block(host)} of kernel {self._wave.launch.name}"
        text = f"{block} may exit, and give up its shared memory, {when}"
        return RaceError("\n".join([text, *notes]))

    def still_landing(self, host: int, name: str, copy: Instr) -> RaceError:
        advice = f"One of its threads must wait for every phase of {name} that has copies."
        notes = [*cite(copy, "that copy", self._wave), advice]
        return self._early_exit(host, "while a copy is still landing there", notes)

    def outlived(self, host: int, offset: int, stamp: int) -> RaceError:
        wave, (_, kind, role) = self._wave, self._earlier(stamp)
        element = name_shared(wave, int(offset), role.nbytes)
        advice = _WAITS[kind] if kind is Kind.BULK_SOURCE else "End with a cluster barrier."
        if role.instr.form.opcode == "mbarrier.arrive" and wave.launch.traced:
            advice += " For a pipeline, it is enough that its producer ends with .drain()."
        notes = [*self._describe(stamp), advice, *in_python([advice], wave)]
        return self._early_exit(host, f"before this {_noun(role)} of {element}", notes)

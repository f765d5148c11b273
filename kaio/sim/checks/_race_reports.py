"""The wording of races."""

from kaio._errors import RaceError
from kaio.sim._group import Fault
from kaio.sim._memory import Piece
from kaio.sim._reports import location, name_element, quote
from kaio.sim._wave import WARP, Wave
from kaio.sim.checks._stamps import BLOCK_SHIFT, Kind, Role, Timeline, index_of, kind_of

_WAITS = {
    Kind.COPY: "Its thread must wait with cp.async.wait_group; other threads then need a barrier.",
    Kind.BULK_SOURCE: "Its thread must wait with cp.async.bulk.wait_group.read; other threads "
    "then need a barrier.",
    Kind.BULK_TARGET: "Its thread must wait with cp.async.bulk.wait_group; other threads then "
    "need a barrier.",
    Kind.MMA: "Its warpgroup must wait with wgmma.wait_group; other threads then need a barrier.",
    Kind.MBARRIER: "Wait for that phase of its mbarrier first.",
}
_NOUNS = {(True, True): "atomic write", (False, True): "atomic read"}
_NOUNS |= {(True, False): "write", (False, False): "read"}


def _noun(role: Role) -> str:
    return _NOUNS[role.writes, bool(role.scope)]


class RaceReports:
    def __init__(self, wave: Wave, timeline: Timeline) -> None:
        self._wave = wave
        self._timeline = timeline

    def _earlier(self, stamp: int) -> tuple[int, Kind, Role]:
        """Return the lane, which is outside this wave if need be, and what it did."""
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
        self, lane: int, piece: Piece, offset: int, role: Role, stamp: int, unacquired: bool
    ) -> Fault:
        other, kind, earlier = self._earlier(stamp)
        element = name_element(self._wave, piece, int(offset), role.nbytes)
        if kind is Kind.THREAD:
            text = (
                f"data race on {element}: this {_noun(role)} is not ordered with another thread's"
            )
            text += f" {_noun(earlier)}"
            advice = self._advice(int(lane), other, role, earlier, unacquired)
        else:
            text = f"{_noun(role)} of {element} before an asynchronous {_noun(earlier)} of it was"
            text += " waited for"
            advice = _WAITS[kind]
        return Fault(RaceError, int(lane), text, [*self._describe(stamp), advice])

    def _advice(self, lane: int, other: int, role: Role, earlier: Role, unacquired: bool) -> str:
        blocks, threads = zip(
            *(divmod(n, self._wave.block_threads) for n in (lane, other)), strict=True
        )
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
        if threads[0] // WARP == threads[1] // WARP:
            return "Put a barrier or a warp sync between them: even a warp has no set order."
        return "Put a barrier between them."

    def unfenced(self, lane: int, piece: Piece, offset: int, role: Role, stamp: int) -> Fault:
        element = name_element(self._wave, piece, int(offset), role.nbytes)
        text = (
            f"{role.instr.form.mnemonic} reads {element}, and may not see an ordinary store to it"
        )
        advice = "Put fence.proxy.async between them."
        return Fault(RaceError, int(lane), text, [*self._describe(stamp), advice])

    def outlived(self, host: int, offset: int, stamp: int) -> RaceError:
        wave, (_, kind, role) = self._wave, self._earlier(stamp)
        piece = Piece(None, "shared", wave.shared, offset)
        element = name_element(wave, piece, int(offset), role.nbytes)
        text = f"{wave.name_block(host)} of kernel {wave.launch.name} may exit, and give up its "
        text += f"shared memory, before this {_noun(role)} of {element}"
        advice = _WAITS[kind] if kind is Kind.BULK_SOURCE else "End with a cluster barrier."
        return RaceError("\n".join([text, *self._describe(stamp), advice]))

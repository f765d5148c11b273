"""Works out how many blocks a multiprocessor holds, by the rules of NVIDIA's calculator."""

from typing import NamedTuple

from kaio.ir._targets import (
    ARCHITECTURES,
    RESERVED_SHARED,
    SM_PARTITIONS,
    SM_REGISTERS,
    WARP_SIZE,
    Target,
)

#: A warp's registers are allocated in multiples of this.
_REGISTER_UNIT = 256


class TargetOccupancy(NamedTuple):
    """How much of one multiprocessor a kernel can fill with blocks of one size."""

    threads: int
    #: 0 if such a block can't be launched.
    blocks_per_multiprocessor: int
    #: Resident warps over the most that a multiprocessor holds.
    fraction: float
    #: What runs out: "registers", "shared memory", "barriers", "warps" or "blocks".
    limited_by: tuple[str, ...]

    def __str__(self) -> str:
        blocks, limits = self.blocks_per_multiprocessor, " and ".join(self.limited_by)
        return (
            f"{self.fraction:.0%}: {blocks} block{'s' * (blocks != 1)} of {self.threads} threads "
            f"a multiprocessor, limited by {limits}"
        )


def _round_up(value: int, unit: int) -> int:
    return value + -value % unit


def occupancy(
    target: Target, threads: int, registers: int = 0, shared_bytes: int = 0, barriers: int = 0
) -> TargetOccupancy:
    """Return how many blocks fit on one SM. `registers` is per thread, and 0 is not counted."""
    room, warps = ARCHITECTURES[target.sm], -(-threads // WARP_SIZE)
    reserved, unit = (RESERVED_SHARED, 128) if target.sm >= 80 else (0, 256)
    limits = {}
    if registers:
        per_warp = _round_up(registers * WARP_SIZE, _REGISTER_UNIT)
        limits["registers"] = SM_REGISTERS // SM_PARTITIONS // per_warp * SM_PARTITIONS // warps
    if taken := _round_up(shared_bytes + reserved, unit):
        limits["shared memory"] = (target.max_shared + reserved) // taken
    if barriers and room.barriers:
        limits["barriers"] = room.barriers // barriers
    limits |= {"warps": room.warps // warps, "blocks": room.blocks}
    blocks = min(limits.values())
    # If the SM has no slot for another warp or block, using fewer resources would gain nothing, so
    # those are not named as limits.
    reached = [name for name, most in limits.items() if most == blocks]
    fixed = [name for name in reached if name in ("warps", "blocks")]
    return TargetOccupancy(threads, blocks, blocks * warps / room.warps, tuple(fixed or reached))

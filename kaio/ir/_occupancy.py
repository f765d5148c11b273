"""Works out how many blocks a multiprocessor holds, by the rules of NVIDIA's calculator."""

from typing import NamedTuple

from kaio.ir._targets import Target

WARP = 32
#: The register file has four parts, and each warp lies within one.
_PARTS = 4
_REGISTERS_PER_PART = 16384
_REGISTER_UNIT = 256


class Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    #: Before sm_90, barriers limit nothing.
    barriers: int | None = None


MULTIPROCESSORS = {
    70: Multiprocessor(64, 32),
    72: Multiprocessor(64, 32),
    75: Multiprocessor(32, 16),
    80: Multiprocessor(64, 32),
    86: Multiprocessor(48, 16),
    87: Multiprocessor(48, 16),
    88: Multiprocessor(48, 16),
    89: Multiprocessor(48, 24),
    90: Multiprocessor(64, 32, 64),
    100: Multiprocessor(64, 32, 64),
    101: Multiprocessor(48, 24, 24),
    103: Multiprocessor(64, 32, 32),
    107: Multiprocessor(32, 16, 16),
    110: Multiprocessor(48, 24, 24),
    120: Multiprocessor(48, 24, 24),
    121: Multiprocessor(48, 24, 24),
}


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
    room, warps = MULTIPROCESSORS[target.sm], -(-threads // WARP)
    # From sm_80, the driver takes some shared memory in each block.
    reserved, unit = (1024, 128) if target.sm >= 80 else (0, 256)
    limits = {}
    if registers:
        per_part = _REGISTERS_PER_PART // _round_up(registers * WARP, _REGISTER_UNIT)
        limits["registers"] = per_part * _PARTS // warps
    if taken := _round_up(shared_bytes + reserved, unit):
        limits["shared memory"] = (target.max_shared + reserved) // taken
    if barriers and room.barriers:
        limits["barriers"] = room.barriers // barriers
    limits |= {"warps": room.warps // warps, "blocks": room.blocks}
    blocks = min(limits.values())
    # Where the multiprocessor has no place for another block, using less would gain nothing.
    reached = [name for name, most in limits.items() if most == blocks]
    fixed = [name for name in reached if name in ("warps", "blocks")]
    return TargetOccupancy(threads, blocks, blocks * warps / room.warps, tuple(fixed or reached))

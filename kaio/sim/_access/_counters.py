"""Counts what a launch does, instruction by instruction, in the units that a GPU's counters use.

An instruction counts once for each warp that has a thread at it.
"""

from collections import Counter, defaultdict

import numpy as np

from kaio.ir import Instr, Loc
from kaio.ir._flow import BasicBlock
from kaio.ir._targets import WARP_SIZE
from kaio.sim._memory import SLOT_BITS, Piece
from kaio.sim._ordering._stamps import Role
from kaio.sim._state._group import Group
from kaio.sim._values import Array, pick, spread

SECTOR_BYTES = 32
_BANKS, _BANK_BYTES = 32, 4


def _distinct(keys: Array) -> Array:
    """As `np.unique`, and quick for keys that are nearly in order."""
    keys = np.sort(keys, kind="stable")
    distinct: Array = keys[np.diff(keys, prepend=keys[:1] - 1) != 0]
    return distinct


def _warps(group: Group, positions: Array | None = None) -> Array:
    return pick(pick(group.wave.warp_of, group.lanes), positions)  # type: ignore[no-any-return]


def _pairs_agree(warps: Array, laneids: Array, offsets: Array) -> Array:
    """Return for each lane whether, throughout its warp, lanes load the same address in pairs."""
    table = np.full((warps.max() + 1, WARP_SIZE), -1)
    table[warps, laneids] = offsets
    agree = np.zeros(len(table), bool)
    for distance in (1, 2):
        other = table[:, np.arange(WARP_SIZE) ^ distance]
        agree |= ((table == other) | (table < 0) | (other < 0)).all(axis=1)
    result: Array = agree[warps]
    return result


def _shared_passes(warps: Array, laneids: Array, offsets: Array, role: Role) -> tuple[int, int]:
    """Return how many passes over the banks some accesses take, and the fewest that they could.

    A pass moves 128 bytes, so wide accesses go by half or quarter warps, unless lanes pair up.
    """
    opcode, width = role.instr.form.opcode, max(role.nbytes, _BANK_BYTES)
    together = np.full(len(warps), _BANKS * _BANK_BYTES // width)
    if opcode == "ld" and width > _BANK_BYTES:
        together <<= _pairs_agree(warps, laneids, offsets)
    turns, units = warps * WARP_SIZE + laneids // together, offsets // width
    keys = turns << SLOT_BITS | units
    # Atomics on one address are serialised.
    keys = keys if opcode in ("atom", "red") else _distinct(keys)
    columns = _BANKS * _BANK_BYTES // width
    turns = np.unique(keys >> SLOT_BITS, return_inverse=True)[1]
    depths = np.bincount(turns * columns + keys % columns, minlength=(turns.max() + 1) * columns)
    return int(depths.reshape(-1, columns).max(axis=1).sum()), int(turns.max()) + 1


class Counters:
    """The counts of a profile. Pass one to `Program.launch`, and then read `by_place`."""

    def __init__(self) -> None:
        self._of_blocks = defaultdict[BasicBlock, Counter[str]](Counter)
        self._of_places = defaultdict[Loc | None, Counter[str]](Counter)

    def run(self, block: BasicBlock, group: Group) -> None:
        counts = self._of_blocks[block]
        counts["instructions"] += len(_distinct(_warps(group)))
        counts["thread_instructions"] += group.size

    def branch(self, instr: Instr, group: Group, taken: Array) -> None:
        warps, taken = _warps(group), spread(taken, group.size)
        counts, takers = self._of_places[instr.loc], np.bincount(warps, taken)
        counts["branches"] += len(_distinct(warps))
        counts["divergent_branches"] += int(((takers > 0) & (takers < np.bincount(warps))).sum())

    def access(self, group: Group, piece: Piece, role: Role) -> None:
        warps, counts = _warps(group, piece.positions), self._of_places[role.instr.loc]
        offsets, way = spread(piece.offsets, len(warps)), "store" if role.writes else "load"
        if piece.space == "global":
            places = _distinct(warps << SLOT_BITS | offsets)
            sectors = len(_distinct(places // SECTOR_BYTES)) * -(-role.nbytes // SECTOR_BYTES)
            counts[f"{way}_sectors"] += sectors
            counts[f"{way}_bytes"] += len(places) * role.nbytes
        elif piece.space == "shared" and not role.proxied and role.nbytes <= 4 * _BANK_BYTES:
            laneids = group.wave.laneid_of[group.lanes_at(piece.positions)]
            passes, fewest = _shared_passes(warps, laneids, offsets, role)
            counts["shared_wavefronts"] += passes
            counts[f"{way}_conflicts"] += passes - fewest

    def by_place(self) -> dict[Loc, Counter[str]]:
        """Return the counts of each instruction of the PTX text that ran."""
        found = defaultdict(Counter, {loc: Counter(c) for loc, c in self._of_places.items()})
        for block, counts in self._of_blocks.items():
            for instr in block.instructions():
                found[instr.loc].update(counts)
        return {loc: counts for loc, counts in found.items() if loc}

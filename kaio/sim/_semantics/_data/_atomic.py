"""Atomic read-modify-write instructions: `atom` and `red`."""

from collections.abc import Sequence

import numpy as np

from kaio.ir._operands import Operand
from kaio.sim._access._addressing import Access
from kaio.sim._checks._checker import Checks
from kaio.sim._memory import Piece
from kaio.sim._numerics._formats import pack, unpack
from kaio.sim._ordering._stamps import MemScope, Role
from kaio.sim._semantics._data._atomic_scans import apply_sorted, apply_unsorted, scan_for
from kaio.sim._semantics._registry import FLOATS, INTEGERS, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Site
from kaio.sim._state._wave import Wave
from kaio.sim._values import DTYPES, Array, pick, spread

TYPES = f"{INTEGERS} {FLOATS} b128"


class Update:
    """An atomic operation on each of the consecutive items that make up an access."""

    def __init__(
        self, op: str, type_name: str, results: Sequence[Operand] = (), flushes: bool = True
    ) -> None:
        self.dtype = DTYPES[type_name]
        self._op = op
        self._packed = type_name.endswith("x2")
        self._type = type_name.removesuffix("x2")
        self._results = results
        self._as_in_memory = flushes or self._type != "f32"

    def apply(
        self,
        group: Group,
        pieces: list[Piece],
        role: Role,
        values: Sequence[Array],
        expected: Array | None = None,
        agents: Array | None = None,
    ) -> list[Array]:
        """Return what each lane found, which means nothing unless the update has `results`."""
        checks = group.wave.find(Checks)
        if self._packed:
            values = [half for value in values for half in unpack(value, 2)]
        found = [np.empty_like(value) for value in values]
        for piece in pieces:
            positions = piece.positions
            lanes, at = group.lanes_at(positions), ... if positions is None else positions
            if checks:
                own = None if agents is None else agents[at]
                checks.races.update(lanes, piece, role, own, bool(self._results))
                taints = checks.unwritten.update(lanes, piece, role, values[0][at])
                checks.unwritten.assign(self._results[:1], lanes, taints)
            compared = [] if expected is None else [expected[at]]
            for item, (value, result) in enumerate(zip(values, found, strict=True)):
                operands = [*compared, pick(value, positions)]
                if (held := self._apply_to_item(group.wave, piece, item, operands)) is not None:
                    result[at] = held
            piece.storage.note_stores(piece.offsets, role.nbytes)
            if checks and agents is None:
                wrote = found[0][at] == compared[0] if compared else np.ones(len(lanes), bool)
                checks.races.hand_off(lanes, piece, role, wrote, bool(self._results))
        return list(map(pack, found[::2], found[1::2])) if self._packed else found

    def _apply_to_item(
        self, wave: Wave, piece: Piece, item: int, operands: list[Array]
    ) -> Array | None:
        elements, index = piece.elements(DTYPES[self._type])
        elements = elements[item:]
        result_unused = not self._results and index.ndim and not wave.watched
        if result_unused and apply_unsorted(self._op, self._type, elements, index, operands[0]):
            wave.note_change()
            return None
        scan = scan_for(self._op, self._type, self._as_in_memory and piece.space == "global")
        found, changed = apply_sorted(elements, index, scan, operands)
        if changed:
            wave.note_change()
        return found


@handles("atom red multimem.red", "order within space op noftz hint vec", TYPES)
def _atomic(site: Site) -> Step:
    modifiers = site.form.modifiers
    sources, expected = site.sources(site.at("value")), site.named("expected")
    nbytes = len(sources) * DTYPES[modifiers["T"]].itemsize
    access = Access(site, site.at("address"), nbytes, writes=True)
    role = access.role._replace(scope=access.role.scope or MemScope.DEVICE)
    writers = site.results() if site.form.opcode == "atom" and site.result_is_used() else []
    update = Update(modifiers["op"], modifiers["T"], site.items(0) if writers else ())

    def run(group: Group) -> None:
        values = [spread(source(group), group.size) for source in sources]
        compared = spread(expected(group), group.size) if expected else None
        found = update.apply(group, access.locate(group), role, values, compared)
        for write, result in zip(writers, found, strict=False):
            write(group, result if group.size > 1 else result[0])

    return run

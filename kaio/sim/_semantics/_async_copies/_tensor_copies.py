"""TMA's copies of boxes of a tensor, and the instructions that change tensor maps."""

from collections.abc import Sequence

import numpy as np

from kaio._errors import KernelError
from kaio.ir import Addr, Type
from kaio.ir._targets import WARP_SIZE
from kaio.sim._access import _transfer
from kaio.sim._access._addressing import Access
from kaio.sim._memory import WIDEST_ACCESS
from kaio.sim._ordering._stamps import MemScope
from kaio.sim._semantics._async_copies import _boxes, _tensor_map
from kaio.sim._semantics._async_copies._copies import BULK_SLOTS, BulkCopy
from kaio.sim._semantics._async_copies._tensor_map import ALIGNMENT, NBYTES
from kaio.sim._semantics._data._atomic import Update
from kaio.sim._semantics._registry import handles
from kaio.sim._state._actions import Step, Wait
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._state._operands import Reader, Site, reader
from kaio.sim._sync._waits import all_of, leading_lanes
from kaio.sim._values import UNSIGNED, Array, spread

_CHUNK = UNSIGNED[8 * WIDEST_ACCESS]


def _maps(group: Group, access: Access) -> list[tuple[bytes, Array]]:
    """Return the maps that lanes name, each with the positions of those lanes."""
    # All fields are in a map's first 64 bytes. A GPU does not read a map through the ordinary
    # caches, so these reads are not shown to the checks.
    rows = np.empty((group.size, ALIGNMENT // WIDEST_ACCESS), _CHUNK)
    for piece in access.locate(group):
        chunks, index = piece.elements(_CHUNK)
        at = ... if piece.positions is None else piece.positions
        rows[at] = chunks[np.atleast_1d(index)[:, None] + np.arange(rows.shape[1])]
    found: dict[bytes, list[int]] = {}
    for position, row in enumerate(rows):
        found.setdefault(row.tobytes(), []).append(position)
    return [(data, np.array(positions)) for data, positions in found.items()]


def _columns(group: Group, readers: Sequence[Reader]) -> Array:
    return np.stack([spread(read(group), group.size) for read in readers], axis=1).astype(np.int64)


def _reduction(op: str, element: str) -> Update:
    name = element.removesuffix(".ftz").replace("tf32", "f32")
    return Update(op, name, flushes=element.endswith("ftz"))


@handles("cp.async.bulk.tensor cp.reduce.async.bulk.tensor", f"{BULK_SLOTS} dim mode")
def _tensor_copy(site: Site) -> Step:
    modifiers, bulk, position = site.form.modifiers, BulkCopy(site), site.at("map")
    operand, loads = site.operands[position], modifiers["src"] == "global"
    assert type(operand) is Addr and operand.coordinates
    corner = [reader(item, Type.s32, site.layout) for item in operand.coordinates.items]
    access, box = Access(site, position, ALIGNMENT), bulk.target if loads else bulk.source

    shifts = [] if (at := site.position("offsets")) is None else site.sources(at)
    im2col = modifiers.get("mode", "tile") != "tile"

    def copy(group: Group) -> None:
        for data, positions in _maps(group, access):
            some, tensor = Subgroup(group, positions), _tensor_map.decode(data)
            if not tensor or len(tensor.shape) != len(corner) or bool(tensor.column) != im2col:
                kind = "im2col" if im2col else "tiled"
                text = f"this is not the {kind} map of a tensor with {len(corner)} axes"
                raise some.fault(KernelError, 0, text)
            starts, shared = _columns(some, corner), _columns(some, [box.address])[:, 0]
            for text, lanes in _boxes.problems(tensor, starts, shared, loads).items():
                if lanes.any():
                    raise some.fault(KernelError, int(lanes.argmax()), text)
            offsets = _columns(some, shifts) if shifts else 0 * starts
            update = _reduction(modifiers["op"], tensor.element) if "op" in modifiers else None
            bulk.move(some, _boxes.units(tensor, starts, offsets, shared, loads), update)

    return copy


@handles("tensormap.replace", "mode field space b1024", "b32 b64")
def _replace(site: Site) -> Step:
    name, axis = site.form.modifiers["field"], site.literal("axis")
    access, value = Access(site, 0, ALIGNMENT, writes=True), site.source(site.at("value"))

    def replace(group: Group) -> None:
        values, rows = spread(value(group), group.size).tolist(), [b""] * group.size
        for data, positions in _maps(group, access):
            for at in positions.tolist():
                rows[at] = _tensor_map.replace(data, name, axis, values[at])
        chunks = np.frombuffer(b"".join(rows), _CHUNK).reshape(group.size, -1)
        _transfer.write(group, access.locate(group), access.role, list(chunks.T))

    return replace


@handles("tensormap.cp_fenceproxy", "dst src proxy order within sync aligned")
def _publish(site: Site) -> Wait:
    target, source = Access(site, 0, WIDEST_ACCESS, writes=True), Access(site, 1, WIDEST_ACCESS)
    reads, writes = (end.role._replace(scope=MemScope.NONE) for end in (source, target))

    def copy(group: Group) -> None:
        some = leading_lanes(group, NBYTES // WIDEST_ACCESS)
        offsets = (group.wave.laneid_of[some.lane_array()] * WIDEST_ACCESS).astype(np.uint64)
        pieces = source.locate_at(some, source.address(some) + offsets)
        values, taints = _transfer.read(some, pieces, reads, _CHUNK)
        pieces = target.locate_at(some, target.address(some) + offsets)
        _transfer.write(some, pieces, writes, values, taints)

    return Wait(all_of(WARP_SIZE, site.form), copy)

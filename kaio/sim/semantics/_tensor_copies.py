"""Copies of boxes of a tensor, and changes to tensor maps."""

import math

import numpy as np

from kaio._errors import KernelError
from kaio.ir import Addr, Type
from kaio.sim import _traffic
from kaio.sim._actions import Step, Wait
from kaio.sim._addressing import Access
from kaio.sim._collectives import all_of
from kaio.sim._group import Group, Subgroup
from kaio.sim._memory import WIDEST_ACCESS
from kaio.sim._operands import Site, reader
from kaio.sim._values import UNSIGNED, Array, spread
from kaio.sim._wave import WARP
from kaio.sim.checks._stamps import Scope
from kaio.sim.semantics import _tensor_map
from kaio.sim.semantics._atomic import Update
from kaio.sim.semantics._copies import BULK_SLOTS, BulkCopy, Run
from kaio.sim.semantics._registry import handles
from kaio.sim.semantics._tensor_map import ALIGNMENT, NBYTES, TensorMap, swizzled

_CHUNK = UNSIGNED[8 * WIDEST_ACCESS]
_BOX_ALIGNMENT = 128
#: What fills a box beyond the tensor if the map asks for NaN, whatever the format.
_NAN_FILLER = int("7ff7" * 8, 16)


def _maps(group: Group, access: Access) -> list[tuple[bytes, Array]]:
    """Return the maps that lanes name, each with the positions of those lanes."""
    # The fields are all in the first half. Reads of it go round the checks, as they do the caches.
    rows = np.empty((group.size, ALIGNMENT // WIDEST_ACCESS), _CHUNK)
    for piece in access.locate(group):
        chunks, index = piece.elements(_CHUNK)
        at = ... if piece.positions is None else piece.positions
        rows[at] = chunks[np.atleast_1d(index)[:, None] + np.arange(rows.shape[1])]
    found: dict[bytes, list[int]] = {}
    for position, row in enumerate(rows):
        found.setdefault(row.tobytes(), []).append(position)
    return [(data, np.array(positions)) for data, positions in found.items()]


def _objection(tensor: TensorMap | None, starts: Array, shared: Array, loads: bool) -> str | None:
    if tensor is None or len(tensor.shape) != starts.shape[1]:
        return f"this is not the map of a tensor with {starts.shape[1]} axes"
    if tensor.interleave:
        return "the simulator does not support interleaved tensor maps"
    width = tensor.box[0] * tensor.itemsize
    if width % WIDEST_ACCESS or width > tensor.swizzle > WIDEST_ACCESS:
        return f"a box's rows must be a multiple of 16 bytes that fits the swizzle, not {width}"
    if (starts[:, 0] * tensor.itemsize % WIDEST_ACCESS).any():
        return "a box is misaligned: it must start at a multiple of 16 bytes in its tensor"
    if (shared % _BOX_ALIGNMENT).any():
        return "a box is misaligned: it must start at a multiple of 128 bytes in shared memory"
    return "a box that is stored can't start below 0" if not loads and starts.min() < 0 else None


def _round_to_tf32(data: Array) -> Array:
    words = data.view(np.uint32)
    rounded = words + 0xFFF + (words >> 13 & 1) & 0xFFFFE000
    result: Array = np.where(np.isnan(data.view(np.float32)), 0x7FFFE000, rounded).view(data.dtype)
    return result


def _tiles(tensor: TensorMap, starts: Array, shared: Array, loads: bool) -> Run:
    """Return the units of a box for each lane, given its corner and its place in shared memory."""
    itemsize = tensor.itemsize
    # A load fills in element by element. A store goes on to the end of a row's last 16 bytes.
    unit = math.gcd(WIDEST_ACCESS, tensor.shape[0] * itemsize) if loads else WIDEST_ACCESS
    steps = [unit // itemsize, *tensor.steps[1:]]
    along = [np.arange(0, size, step) for size, step in zip(tensor.box, steps, strict=True)]
    within = [axis.ravel() for axis in np.meshgrid(*along[::-1], indexing="ij")][::-1]
    indices = starts[:, :, None] + np.stack(within)
    inside = ((indices >= 0) & (indices < np.array(tensor.shape)[:, None])).all(axis=1).ravel()
    offsets = (indices * np.array(tensor.strides)[:, None]).sum(axis=1).ravel()
    in_tensor = offsets.astype(np.uint64) + np.uint64(tensor.address)
    rows, columns = np.divmod(np.arange(len(within[0])), len(along[0]))
    pitch = max(tensor.box[0] * itemsize, tensor.swizzle)
    in_box = swizzled(shared[:, None] + rows * pitch + columns * unit, tensor.swizzle)
    positions, in_box = np.arange(len(starts)).repeat(len(rows)), in_box.ravel().astype(np.uint64)
    if not loads:
        return Run(positions[inside], in_box[inside], in_tensor[inside], unit)
    convert = _round_to_tf32 if tensor.element.startswith("tf32") else None
    return Run(
        positions, in_tensor, in_box, unit, inside, _NAN_FILLER * tensor.fills_with_nan, convert
    )


def _reduction(op: str, element: str) -> tuple[Update, str]:
    name = element.removesuffix(".ftz").replace("tf32", "f32")
    return Update(op, name, flushes=element.endswith("ftz")), name


@handles("cp.async.bulk.tensor cp.reduce.async.bulk.tensor", f"{BULK_SLOTS} dim mode")
def _tensor_copy(site: Site) -> Step:
    modifiers, bulk, position = site.form.modifiers, BulkCopy(site), site.at("map")
    operand, loads = site.operands[position], modifiers["src"] == "global"
    assert type(operand) is Addr and operand.coordinates
    corner = [reader(item, Type.s32, site.layout) for item in operand.coordinates.items]
    access, box = Access(site, position, ALIGNMENT), bulk.target if loads else bulk.source

    def copy(group: Group) -> None:
        if modifiers.get("mode", "tile") != "tile":
            raise group.fault(KernelError, 0, "the simulator does not support im2col copies")
        for data, positions in _maps(group, access):
            some, tensor = Subgroup(group, positions), _tensor_map.decode(data)
            starts = np.stack([spread(read(some), some.size) for read in corner], axis=1)
            starts = starts.astype(np.int64)
            shared = spread(box.address(some), some.size).astype(np.int64)
            if objection := _objection(tensor, starts, shared, loads):
                first = next(
                    at
                    for at in range(some.size)
                    if _objection(tensor, starts[at : at + 1], shared[at : at + 1], loads)
                    == objection
                )
                raise some.fault(KernelError, first, objection)
            assert tensor
            update = _reduction(modifiers["op"], tensor.element) if "op" in modifiers else None
            bulk.move(some, _tiles(tensor, starts, shared, loads), update)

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
        _traffic.write(group, access.locate(group), access.role, list(chunks.T))

    return replace


@handles("tensormap.cp_fenceproxy", "dst src proxy order within sync aligned")
def _publish(site: Site) -> Wait:
    target, source = Access(site, 0, WIDEST_ACCESS, writes=True), Access(site, 1, WIDEST_ACCESS)
    reads, writes = (end.role._replace(scope=Scope.NONE) for end in (source, target))

    def copy(group: Group) -> None:
        wave, lanes = group.wave, group.lane_array()
        if wave.checks:
            wave.checks.order.synchronize_warps(lanes, wave.warp_of[lanes], whole=True)
        firsts = (wave.laneid_of[lanes] < NBYTES // WIDEST_ACCESS).nonzero()[0]
        some = Subgroup(group, firsts)
        offsets = (wave.laneid_of[lanes[firsts]] * WIDEST_ACCESS).astype(np.uint64)
        pieces = source.locate_at(some, source.address(some) + offsets)
        values, taints = _traffic.read(some, pieces, reads, _CHUNK)
        pieces = target.locate_at(some, target.address(some) + offsets)
        _traffic.write(some, pieces, writes, values, taints)

    return Wait(all_of(WARP, site.form), copy)

"""Maps the bytes of a TMA box in a tensor to those in shared memory.

Arrays have a row for each lane that begins a copy. `starts` has a column for each axis.
"""

import math

import numpy as np

from kaio.sim._memory import WIDEST_ACCESS
from kaio.sim._semantics._async_copies._copies import Units
from kaio.sim._semantics._async_copies._tensor_map import TensorMap, swizzled
from kaio.sim._values import Array

_BOX_ALIGNMENT = 128
#: What fills a box beyond the tensor if the map asks for NaN, whatever the format.
_NAN_FILLER = int("7ff7" * 8, 16)


def problems(tensor: TensorMap, starts: Array, shared: Array, loads: bool) -> dict[str, Array]:
    """Return a message for each way that a copy can be wrong, with the lanes that it applies to."""
    width, everyone = tensor.box[0] * tensor.itemsize, np.ones(len(starts), bool)
    unfit = width % WIDEST_ACCESS or width > tensor.swizzle > WIDEST_ACCESS
    found = {
        f"a box's rows must be a multiple of 16 bytes that fits the swizzle, not {width}": (
            everyone * bool(unfit and not tensor.interleave)
        ),
        "a box is misaligned: it must start at a multiple of 16 bytes in its tensor": (
            starts[:, 0] * (tensor.interleave or tensor.itemsize) % WIDEST_ACCESS != 0
        ),
        "a box is misaligned: it must start at a multiple of 128 bytes in shared memory": (
            shared % _BOX_ALIGNMENT != 0
        ),
        "a box that is stored can't start below 0": (starts.min(axis=1) < 0) & (not loads),
    }
    if tensor.column:
        found["the simulator does not support im2col maps that are interleaved"] = everyone * bool(
            tensor.interleave
        )
        lowest, highest = np.array(tensor.column.lowest), np.array(tensor.column.highest)
        outside = (starts[:, 1:-1] < lowest) | (starts[:, 1:-1] > highest)
        found["an im2col copy must start inside its map's bounding box"] = outside.any(axis=1)
    return found


def _tile_rows(tensor: TensorMap, starts: Array) -> Array:
    """Return each row's index along the outer axes, in an array of (lanes, axes, rows)."""
    counts = [-(-size // step) for size, step in zip(tensor.box, tensor.steps, strict=True)]
    if tensor.interleave:  # this axis counts slices of channels, and a box has just one
        counts[-2] = 1
    steps = np.indices(counts[:0:-1]).reshape(len(counts) - 1, math.prod(counts[1:]))[::-1]
    rows: Array = starts[:, 1:, None] + steps * np.array(tensor.steps[1:], int)[:, None]
    return rows


def _column_rows(tensor: TensorMap, starts: Array, offsets: Array) -> Array:
    """As `_tile_rows`, for pixels that follow each other through the bounding box of each image."""
    assert tensor.column
    turns, indices = np.arange(tensor.column.pixels), []
    corners = zip(tensor.column.lowest, tensor.column.highest, strict=True)
    for axis, (lowest, highest) in enumerate(corners, 1):
        start, step = starts[:, axis, None], tensor.steps[axis]
        beyond = turns - (highest - start) // step - 1
        laps, within = np.divmod(beyond, (highest - lowest) // step + 1)
        index = np.where(beyond < 0, start + turns * step, lowest + within * step)
        indices.append(index + offsets[:, axis - 1, None])
        turns = np.where(beyond < 0, 0, laps + 1)
    return np.stack([*indices, starts[:, -1:] + turns * tensor.steps[-1]], axis=1)


def _round_to_tf32(data: Array) -> Array:
    words = data.view(np.uint32)
    rounded = words + 0xFFF + (words >> 13 & 1) & 0xFFFFE000
    result: Array = np.where(np.isnan(data.view(np.float32)), 0x7FFFE000, rounded).view(data.dtype)
    return result


def units(tensor: TensorMap, starts: Array, offsets: Array, shared: Array, loads: bool) -> Units:
    """Cut the copy of a box into units.

    `offsets` are those of an im2col load, and `shared` is each box's address in shared memory.
    """
    cell = tensor.interleave or tensor.itemsize
    row_bytes = tensor.shape[0] * cell
    # A load fills what is outside the tensor element by element. A store writes up to the end of a
    # row's last 16 bytes.
    unit = math.gcd(WIDEST_ACCESS, row_bytes) if loads else WIDEST_ACCESS
    along = np.arange(0, tensor.box[0] * cell, unit)
    if tensor.interleave:
        along = along[along // cell % tensor.steps[0] == 0]
    columns = (starts[:, :1] * cell + along)[:, None, :]
    rows = _column_rows(tensor, starts, offsets) if tensor.column else _tile_rows(tensor, starts)
    sizes, strides = (np.array(each[1:], int)[:, None] for each in (tensor.shape, tensor.strides))
    rows_inside: Array = np.logical_and.reduce((rows >= 0) & (rows < sizes), axis=1)
    inside = (rows_inside[:, :, None] & (columns >= 0) & (columns < row_bytes)).ravel()
    in_tensor = ((rows * strides).sum(axis=1)[:, :, None] + columns).ravel().astype(np.uint64)
    in_tensor += np.uint64(tensor.address)

    pitch = len(along) * unit if tensor.interleave else max(len(along) * unit, tensor.swizzle)
    within = (np.arange(rows.shape[2])[:, None] * pitch + np.arange(len(along)) * unit).ravel()
    in_box = swizzled(shared[:, None] + within, tensor.swizzle).ravel().astype(np.uint64)
    positions = np.arange(len(starts)).repeat(len(within))
    if not loads:
        return Units(positions[inside], in_box[inside], in_tensor[inside], unit)
    convert = _round_to_tf32 if tensor.element.startswith("tf32") else None
    filler = _NAN_FILLER * tensor.fills_with_nan
    return Units(positions, in_tensor, in_box, unit, inside, filler, convert)

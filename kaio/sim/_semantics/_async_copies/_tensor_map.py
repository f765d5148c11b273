"""The 128 bytes of a tensor map, laid out as Hopper has them.

NVIDIA does not publish the layout. It comes from what the driver and `tensormap.replace` write,
and the tests hold it to both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kaio.sim._values import Array

NBYTES, ALIGNMENT = 128, 64
#: The element types, by their numbers in `tensormap.replace`. Reductions flush those with "ftz".
_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16")
_TYPES_WITH_TF32 = (*_TYPES, "tf32", "tf32.ftz")


class Field(NamedTuple):
    """A bit field of a tensor map."""

    #: Its runs of bits, lowest first, each as a start and a length.
    runs: tuple[tuple[int, int], ...]
    #: It holds (value - least) // step.
    least: int = 0
    step: int = 1

    def read(self, bits: int) -> int:
        held = 0
        for start, length in reversed(self.runs):
            held = held << length | bits >> start & (1 << length) - 1
        return held * self.step + self.least

    def write(self, bits: int, value: int) -> int:
        held = (value - self.least) // self.step
        for start, length in self.runs:
            mask = (1 << length) - 1
            bits, held = bits & ~(mask << start) | (held & mask) << start, held >> length
        return bits


def _field(word: int, bit: int, length: int, least: int = 0) -> Field:
    return Field(((32 * word + bit, length),), least)


#: By the names that `tensormap.replace` uses, if it has any, with an item for each axis.
FIELDS = {
    "global_address": [_field(0, 0, 64)],
    "im2col": [_field(2, 0, 1)],
    "rank": [_field(2, 4, 3)],
    "elemtype": [_field(2, 7, 4)],
    "tf32": [_field(2, 16, 1)],
    "interleave_layout": [_field(2, 11, 2)],
    "swizzle_mode": [_field(2, 13, 2)],
    "fill_mode": [_field(2, 15, 1)],
    "global_stride": [Field(((96 + 32 * n, 32), (224 + 4 * n, 4)), step=16) for n in range(4)],
    "global_dim": [_field(8 + n, 0, 32, least=1) for n in range(5)],
    "element_stride": [_field(13, 3 * n, 3, least=1) for n in range(5)],
    "box_dim": [_field(13, 24 + 8 * n, 8, least=1) for n in range(5)],
    "corners": [_field(14, 0, 16), _field(14, 16, 16)],
    "pixels": [_field(15, 0, 10, least=1)],
}
#: The corners of an im2col map are signed, and have this many bits for each axis, by rank.
CORNER_BITS = {3: 16, 4: 8, 5: 5}


class Column(NamedTuple):
    """What an im2col copy takes from the images of a tensor."""

    pixels: int
    #: The bounding box, along all axes but the first and last.
    lowest: list[int]
    highest: list[int]


class TensorMap(NamedTuple):
    """A decoded tensor map. Axes are innermost first."""

    address: int
    element: str
    shape: list[int]
    #: In bytes.
    strides: list[int]
    box: list[int]
    steps: list[int]
    #: The bytes of each step along the first axis, if that is not one element.
    interleave: int
    #: The bytes of a row that the pattern spans, or 16 if there is none.
    swizzle: int
    fills_with_nan: bool
    column: Column | None

    @property
    def itemsize(self) -> int:
        return self.strides[0]


def _column(held: dict[str, list[int]], rank: int) -> Column:
    bits = CORNER_BITS[rank]
    sign = 1 << bits - 1
    lower, upper = (
        [((corner >> bits * axis) + sign) % (2 * sign) - sign for axis in range(rank - 2)]
        for corner in held["corners"]
    )
    ends = zip(held["global_dim"][1:], upper, strict=False)
    return Column(held["pixels"][0], lower, [size - 1 + beyond for size, beyond in ends])


def decode(data: bytes) -> TensorMap | None:
    """Return None for bytes that are no tensor map."""
    bits = int.from_bytes(data, "little")
    held = {name: [field.read(bits) for field in fields] for name, fields in FIELDS.items()}
    rank, number = held["rank"][0] + 1, held["elemtype"][0]
    if rank > len(FIELDS["box_dim"]) or number >= len(_TYPES) or (held["im2col"][0] and rank < 3):
        return None
    itemsize = int("".join(filter(str.isdigit, _TYPES[number]))) // 8
    return TensorMap(
        held["global_address"][0],
        _TYPES[number].replace("f32", "tf32") if held["tf32"][0] else _TYPES[number],
        held["global_dim"][:rank],
        [itemsize, *held["global_stride"]][:rank],
        held["box_dim"][:rank],
        held["element_stride"][:rank],
        16 * held["interleave_layout"][0],
        16 << held["swizzle_mode"][0],
        bool(held["fill_mode"][0]),
        _column(held, rank) if held["im2col"][0] else None,
    )


def replace(data: bytes, name: str, axis: int, value: int) -> bytes:
    bits = int.from_bytes(data, "little")
    if name == "elemtype":  # tf32 is f32 with a flag
        element = _TYPES_WITH_TF32[value]
        bits = FIELDS["tf32"][0].write(bits, "tf32" in element)
        value = _TYPES.index(element.replace("tf32", "f32"))
    if axis < len(FIELDS[name]):
        bits = FIELDS[name][axis].write(bits, value)
    return bits.to_bytes(len(data), "little")


def encode(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    element: str,
    swizzle: int,
) -> bytes:
    """Return the map of a tiled tensor. `strides` are in bytes, from the second axis on."""
    fields = {
        "global_address": [address],
        "rank": [len(shape) - 1],
        "elemtype": [_TYPES_WITH_TF32.index(element)],
        "swizzle_mode": [(swizzle // 32).bit_length()],
        "global_dim": shape,
        "global_stride": strides,
        "box_dim": box,
    }
    data = bytes(NBYTES)
    for name, values in fields.items():
        for axis, value in enumerate(values):
            data = replace(data, name, axis, value)
    return data


def swizzled(addresses: Array, span: int | Array, phase: int | Array = 0) -> Array:
    """Return where bytes of shared memory really lie, in a pattern for rows of `span` bytes."""
    moved: Array = addresses ^ np.left_shift((addresses >> 7) - phase & (span >> 4) - 1, 4)
    return moved

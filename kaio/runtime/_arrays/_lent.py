"""Device memory that another library lends for work on one of its streams.

A launch reads one of these far more quickly than it reads the library's own array.
"""

import math
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType
from kaio._types._layout import Shape, byte_range, classify, contiguous_strides
from kaio._types._signature import VECTOR_BYTES
from kaio.runtime._device import Device


class LentLayout:
    """What stays the same from one loan to the next."""

    def __init__(
        self, dtype: ScalarType, shape: Shape, read_only: bool, strides: Shape | None = None
    ) -> None:
        self.shape, self.read_only = shape, read_only
        self.strides = contiguous_strides(shape) if strides is None else strides
        self.nbytes = math.prod(shape) * dtype.itemsize
        #: Its range of addresses, from that of its first element.
        self.low, self.high = byte_range(dtype.itemsize, 0, shape, self.strides)
        #: For an aligned address, and for any other.
        self.specs = [classify(dtype, at, shape, self.strides) for at in (0, 1)]


class Lent:
    """Users' functions for a grid get these, so it has an array's usual attributes."""

    __slots__ = ("address", "device", "layout", "owner", "spec", "stream")

    def __init__(
        self, layout: LentLayout, address: int, device: Device, stream: int, owner: Any = None
    ) -> None:
        """`owner` is the library's array, which a graph keeps and asks for its stream."""
        self.layout, self.address, self.owner = layout, address, owner
        self.spec = layout.specs[address % VECTOR_BYTES != 0]
        self.device, self.stream = device, stream

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def lender(self) -> Any:
        return self if self.owner is None else self.owner

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.dtype.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.spec.dtype.itemsize

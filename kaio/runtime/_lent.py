"""Contiguous arrays that another runtime lends for work on one of its streams."""

import math
from typing import Any

import numpy as np

from kaio._dtypes import ScalarType
from kaio._signature import VECTOR_BYTES
from kaio.runtime._device import Device
from kaio.runtime._layout import Shape, classify, contiguous_strides


class LentLayout:
    """What stays the same from one loan to the next."""

    def __init__(self, dtype: ScalarType, shape: Shape, read_only: bool) -> None:
        self.shape, self.read_only = shape, read_only
        self.nbytes = math.prod(shape) * dtype.itemsize
        #: For an aligned address, and for any other.
        self.specs = [classify(dtype, at, shape, contiguous_strides(shape)) for at in (0, 1)]


class Lent:
    """Users' functions for a grid get these, so it has an array's usual attributes."""

    __slots__ = ("address", "device", "nbytes", "read_only", "shape", "spec", "stream")

    def __init__(self, layout: LentLayout, address: int, device: Device, stream: int) -> None:
        self.shape, self.nbytes, self.read_only = layout.shape, layout.nbytes, layout.read_only
        self.spec = layout.specs[address % VECTOR_BYTES != 0]
        self.address, self.device, self.stream = address, device, stream

    def __len__(self) -> int:
        return self.shape[0]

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

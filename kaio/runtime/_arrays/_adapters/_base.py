"""The interface of an adapter, and helpers that several adapters share."""

import abc
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType
from kaio._types._layout import Layout, Shape, layout_of
from kaio._types._signature import ArraySpec
from kaio.runtime._arrays._checks import ArrayChecks
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._backends._host import native_element_type

#: Takes an array. Returns a cache key with all that an op's plan and checks depend on, and the
#: array's address.
Fingerprint = Callable[[Any], tuple[object, int]]
#: Takes an array, and returns a view of it or a new array of the same library.
Maker = Callable[[Any], Any]


class Adapter(abc.ABC):
    """Reads one library's arrays.

    Only `accepts` and `describe` are required. The other methods are fast paths, or let ops return
    that library's arrays.
    """

    #: Whether the library has its own streams and graphs. If so, ops allocate through it, since
    #: only it knows when memory can be reused.
    has_streams = False

    @abc.abstractmethod
    def accepts(self, value: object) -> bool:
        """Whether the value is an array of this library."""

    @abc.abstractmethod
    def describe(self, value: Any, what: str) -> ArrayDescriptor:
        """Return a new descriptor, or raise an ArgumentError that calls the array `what`."""

    def check(
        self, checks: ArrayChecks, name: str, array: ArrayDescriptor, assumed: ArraySpec
    ) -> list[str]:
        """Add code to a launch wrapper that checks that its variable `name` is like `array`.

        Return the expressions for the array's PTX parameters.
        """
        checks.source.require_type(name, array.value)
        found = checks.source.let(f"{checks.source.refer(self.describe)}({name}, '')")
        return checks.descriptor(found, array, assumed)

    def fingerprint(self, value: Any) -> Fingerprint | None:
        """Return the fingerprint function for arrays of this value's class, if there is one."""
        return None

    def viewer(self, model: Any, layout: Layout, offset: int) -> Maker:
        """Return a function that describes a view of an array, starting `offset` bytes in.

        The function accepts any array with the same fingerprint as `model`.
        """
        return lambda x: self.describe(x, "an array").view(layout, offset)

    def allocator(self, dtype: ScalarType, shape: Shape) -> Maker | None:
        """Return a function that allocates on a given array's device, if the library can."""
        return None

    def precedence(self, value: Any) -> int:
        """Rank a host array. An op's result is of the library of its lowest-ranked argument."""
        return 0

    def convert(self, buffer: Any, model: ArrayDescriptor) -> Any:
        """Return an op's result, which is a Buffer, as an array of the library of `model`."""
        return buffer


def device_layout(dtype: np.dtype[Any], shape: Shape, byte_strides: Any, what: str) -> Layout:
    """Return the layout of a device array with a NumPy dtype and byte strides (None: C order)."""
    if not dtype.isnative:
        raise ArgumentError(f"{what} is byte-swapped, and a GPU can't read it: convert it first")
    element = native_element_type(dtype, what)
    if byte_strides is None:
        return layout_of(element, shape)
    pairs = list(zip(shape, map(operator.index, byte_strides), strict=True))
    if any(stride % element.itemsize and size > 1 for size, stride in pairs):
        raise ArgumentError(f"{what} has strides that split its {element} elements: pass a copy")
    return layout_of(element, shape, tuple(stride // element.itemsize for _, stride in pairs))


def aligned(array: ArrayDescriptor, what: str) -> ArrayDescriptor:
    """Return the array, or raise if its address is not a multiple of its element size."""
    if array.address % array.dtype.itemsize:
        raise ArgumentError(f"{what} is not aligned to its {array.dtype} elements: pass a copy")
    return array

"""What an adapter does for its library, and what several of them need."""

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

#: Takes an array, and returns all that an op's plan and checks depend on, and the address.
Fingerprint = Callable[[Any], tuple[object, int]]
#: Makes something of an array: a view of it, or a new one of its library.
Maker = Callable[[Any], Any]


class Adapter(abc.ABC):
    """Only `accepts` and `describe` are required. The rest are faster ways, or for ops' results."""

    #: The library has streams and graphs of its own, so only it knows when its memory is free.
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
        """Make a launch wrapper check that `name` is like `array`. Return its PTX parameters."""
        checks.source.require_type(name, array.value)
        found = checks.source.let(f"{checks.source.refer(self.describe)}({name}, '')")
        return checks.descriptor(found, array, assumed)

    def fingerprint(self, value: Any) -> Fingerprint | None:
        """Return a quick way to tell arrays of this one's class apart, if there is one."""
        return None

    def viewer(self, model: Any, layout: Layout, offset: int) -> Maker:
        """Return what describes a view, `offset` bytes in, of arrays with a model's fingerprint."""
        return lambda x: self.describe(x, "an array").view(layout, offset)

    def allocator(self, dtype: ScalarType, shape: Shape) -> Maker | None:
        """Return what makes a contiguous array beside a given one, if the library can."""
        return None

    def precedence(self, value: Any) -> int:
        """An op on host arrays returns the kind of array for which this is lowest."""
        return 0

    def convert(self, buffer: Any, model: ArrayDescriptor) -> Any:
        """Return an op's result, which is a Buffer, as an array of the library of `model`."""
        return buffer


def device_layout(dtype: np.dtype[Any], shape: Shape, byte_strides: Any, what: str) -> Layout:
    """Check a device array that is given in NumPy's terms. No strides mean C order."""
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
    """Return the array, unless its elements lie where a GPU can't load them."""
    if array.address % array.dtype.itemsize:
        raise ArgumentError(f"{what} is not aligned to its {array.dtype} elements: pass a copy")
    return array


def type_name(value: object) -> str:
    kind = type(value)
    package = f"{kind.__module__}".partition(".")[0]  # torch.compile needs the formatting
    return kind.__name__ if package in ("builtins", "__main__") else f"{package}.{kind.__name__}"

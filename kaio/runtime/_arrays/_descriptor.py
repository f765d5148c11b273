"""Describes an array in one way, whichever library it comes from."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType
from kaio._types._layout import Layout, Shape, layout_of, ranges_overlap
from kaio._types._signature import VECTOR_BYTES
from kaio.runtime._backends._host import element_type
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._dispatch import Access, Allocation, Foreign, Tracked


class Lease:
    """The one reference to an allocation that a Buffer and its views share. `free` drops it."""

    #: Keeps the memory past `free`, once it is exported through `__cuda_array_interface__`. That
    #: protocol never says when the consumer is done.
    held_for_export: Tracked | None = None

    def __init__(self, memory: Tracked) -> None:
        self.memory: Tracked | None = memory

    def check(self, what: str) -> Tracked:
        memory = self.memory
        if memory is None:
            raise ArgumentError(f"{what} was freed, and can't be used any more")
        return memory

    def free(self) -> None:
        self.memory = None


class ArrayDescriptor:
    """An array's layout and address, with what is needed to order its work and keep it alive.

    A launch also accepts a descriptor as an argument, and reads it faster than a library's array.
    """

    #: The argument's name in errors, and the object that was passed.
    path = ""
    value: Any = None
    #: For a host array, its memory. The descriptor then describes a contiguous copy at address 0,
    #: until staging calls `relocate`.
    host: NDArray[Any] | None = None
    #: For a staged host array, the region that its address is relative to. Arrays in different
    #: regions never overlap.
    region: object = None

    def __init__(
        self,
        layout: Layout,
        address: int = 0,
        device: DeviceState | None = None,
        stream: int | None = None,
        owner: Any = None,
    ) -> None:
        # What wrappers read has no default in the class, which would make CPython read it slowly.
        self.layout = layout
        self.address = address
        self.spec = layout.specs[address % VECTOR_BYTES != 0]
        #: Its lowest address and the one past its highest, or (0, 0) if it is empty.
        self.byte_range = (address + layout.low, address + layout.high) if layout.high else (0, 0)
        #: Set if kaio owns the memory.
        self.lease: Lease | None = None
        self.read_only = False
        #: An object to keep alive until the device is done with the array. It is needed for
        #: libraries whose stream kaio does not know.
        self.keep: object = None
        #: None for a host array, and for an empty array whose library names no device.
        self.device = device
        #: The current stream of the library that owns the memory, if that is not kaio.
        self.stream = stream
        #: That library's array. A graph keeps it alive, and finds the library's stream through it.
        self.owner = owner

    @classmethod
    def on_host(cls, host: NDArray[Any], what: str) -> "ArrayDescriptor":
        array = cls(layout_of(element_type(host, what), host.shape))
        array.host, array.read_only = host, not host.flags.writeable
        return array

    @classmethod
    def leased(
        cls, layout: Layout, address: int, device: DeviceState, lease: Lease
    ) -> "ArrayDescriptor":
        array = cls(layout, address, device)
        array.lease = lease
        return array

    @classmethod
    def allocate(cls, device: DeviceState, shape: Shape, dtype: ScalarType) -> "ArrayDescriptor":
        memory = Allocation(device._dispatcher, math.prod(shape) * dtype.itemsize)
        return cls.leased(layout_of(dtype, shape), memory.address, device, Lease(memory))

    def view(self, layout: Layout, offset: int = 0) -> "ArrayDescriptor":
        """Return another array in the same memory, which starts `offset` bytes further on."""
        view = ArrayDescriptor(layout, self.address + offset, self.device, self.stream, self.owner)
        view.lease, view.read_only, view.keep = self.lease, self.read_only, self.keep
        return view

    def relocate(self, address: int, strides: Shape | None = None) -> None:
        """Give a host array the address, and perhaps the strides, of its copy on the device."""
        if strides is not None:
            self.layout = layout_of(self.dtype, self.shape, strides)
        moved = ArrayDescriptor(self.layout, address)
        self.address, self.spec, self.byte_range = address, moved.spec, moved.byte_range

    @property
    def known_device(self) -> DeviceState:
        """The device of an array that is known to be on one."""
        assert self.device is not None
        return self.device

    @property
    def dtype(self) -> ScalarType:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> Shape:
        return self.layout.strides

    @property
    def is_contiguous(self) -> bool:
        return self.spec.layout == "contiguous"

    def overlaps(self, other: "ArrayDescriptor") -> bool:
        return self.region is other.region and ranges_overlap(self.byte_range, other.byte_range)

    def access(self, writes: bool) -> Access:
        """Describe a use of kaio's own memory to the dispatcher."""
        assert self.lease is not None
        memory = self.lease.check("this Buffer")
        # Any launch may write its module's variables, but counts as a read so that launches can
        # overlap. An explicit use of a variable must wait for them, so it counts as a write.
        fields = memory, *self.byte_range, writes or not isinstance(memory, Allocation)
        return tuple.__new__(Access, fields)  # in half the time of Access(...)

    def foreign(self, writes: bool) -> Foreign:
        """Describe a use of another library's memory to the dispatcher."""
        return Foreign(self if self.owner is None else self.owner, self.stream, self.keep, writes)

    def read_only_error(self) -> ArgumentError:
        copy = "such as its .copy()" if isinstance(self.value, np.ndarray) else "such as a Buffer"
        return ArgumentError(
            f"argument {self.path!r} is read-only, but the kernel writes to it: "
            f"pass a writable array, {copy}"
        )


class ArrayHandle:
    """Wraps a descriptor for users' code, with the usual attributes of an array."""

    def __init__(self, array: ArrayDescriptor) -> None:
        self._array = array

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements, as NumPy's dtype."""
        return self._array.dtype.dtype

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._array.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The size of one element, in bytes."""
        return self._array.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The size of all its elements, in bytes."""
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("an array with no axes has no length")
        return self.shape[0]


def dependencies(
    arrays: Iterable[tuple[ArrayDescriptor, bool]],
) -> tuple[list[Access], list[Foreign]]:
    """Return the dispatcher's records for device arrays, each given with whether it is written."""
    accesses, foreign = [], []
    for array, writes in arrays:
        if array.lease is not None:
            accesses.append(array.access(writes))
        elif array.stream is not None:
            foreign.append(array.foreign(writes))
    return accesses, foreign

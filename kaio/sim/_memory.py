"""The memory of a simulated device.

Each allocation has its own *slot* of 2**40 addresses, so an overrun can't land in a neighbour.
"""

import threading
from typing import NamedTuple

import numpy as np

from kaio._errors import OutOfBoundsError, OutOfMemoryError
from kaio.sim._values import JUNK_BYTE, Array, DType, Value
from kaio.sim._written import Written

SLOT_BITS = 40
#: Where the other state spaces appear in the generic address space.
WINDOWS = {"shared": 1 << SLOT_BITS, "local": 2 << SLOT_BITS, "param": 3 << SLOT_BITS}
WIDEST_ACCESS = 16
#: In a shared address, the block's rank in its cluster starts at this bit.
RANK_SHIFT = 24

_SLOTS = range(16, 1 << 22)
_PAGE_BITS = 20
_FILLED_AT_ONCE = 16 << 20


def padded(nbytes: int) -> int:
    return nbytes + -nbytes % WIDEST_ACCESS


class Storage:
    """The bytes of one allocation, or of a wave's shared or local memory.

    They start as `JUNK_BYTE`. A large storage is filled a page at a time, as it is first used.
    """

    def __init__(self, nbytes: int, tracked: bool = False) -> None:
        self.nbytes = nbytes
        #: Where it starts, if it is in global memory.
        self.address = 0
        #: There, how many allocations were made before it.
        self.age = 0
        #: Which bytes have been written. None if all of them count as written.
        self.written = Written(nbytes) if tracked and nbytes else None
        self._data = np.empty(padded(nbytes), np.uint8)
        self._views: dict[DType, Array] = {}
        self._unfilled: Array | None = None
        self._lock = threading.Lock()
        if nbytes <= _FILLED_AT_ONCE:
            self._data.fill(JUNK_BYTE)
        else:
            self._unfilled = np.ones((nbytes >> _PAGE_BITS) + 1, bool)

    def bytes_at(self, offset: int, nbytes: int) -> Array:
        if self._unfilled is not None and nbytes:
            self._fill(np.arange(offset >> _PAGE_BITS, ((offset + nbytes - 1) >> _PAGE_BITS) + 1))
        return self._data[offset : offset + nbytes]

    def count_as_written(self, offset: int, nbytes: int) -> None:
        if nbytes == self.nbytes:
            self.written = None
        elif self.written and nbytes:
            self.written.mark_range(offset, nbytes)

    def note_stores(self, offsets: Value, nbytes: int) -> None:
        if self.written:
            self.written.mark(offsets, nbytes)
            if self.written.is_complete():
                self.written = None

    def elements(self, dtype: DType, offsets: Value) -> Array:
        """Return the whole storage as `dtype`, for aligned accesses at these byte offsets."""
        if self._unfilled is not None:
            self._fill(np.atleast_1d(offsets >> _PAGE_BITS))
        view = self._views.get(dtype)
        if view is None:
            view = self._views[dtype] = self._data.view(dtype)
        return view

    def _fill(self, pages: Array) -> None:
        with self._lock:
            unfilled = self._unfilled
            if unfilled is None or not (fresh := unfilled[pages]).any():
                return
            for page in np.unique(pages[fresh]).tolist():
                self._data[page << _PAGE_BITS : (page + 1) << _PAGE_BITS] = JUNK_BYTE
                unfilled[page] = False
            if not unfilled.any():
                self._unfilled = None


class Piece(NamedTuple):
    """The part of an access that falls in one storage. Generic addresses may span several."""

    #: The positions in the group of the lanes that access this storage. None is all of them.
    positions: Array | None
    space: str
    storage: Storage
    #: Each of those lanes' offset in the storage, in bytes, as int64.
    offsets: Value

    def elements(self, dtype: DType) -> tuple[Array, Value]:
        """Return the storage as an array of `dtype`, and each lane's index in it."""
        shift = dtype.itemsize.bit_length() - 1
        return self.storage.elements(dtype, self.offsets), self.offsets >> shift


class Memory:
    """The global memory of one simulated device. If `tracked`, it knows what has been written."""

    def __init__(self, capacity: int = 64 << 30, tracked: bool = True) -> None:
        self.capacity = capacity
        self._tracked = tracked
        self._allocations: dict[int, Storage] = {}
        self.used = self.allocation_count = 0
        self._turn = 0
        # Reentrant, because the garbage collector may free a buffer in the middle of `allocate`.
        self._lock = threading.RLock()

    def allocate(self, nbytes: int) -> int:
        """Return the address of `nbytes` new bytes, which read as NaNs until they are written."""
        refusal = f"can't allocate {nbytes} bytes on the simulator"
        with self._lock:
            left = self.capacity - self.used
            if nbytes > left:
                raise OutOfMemoryError(f"{refusal}: {left} of {self.capacity} are free", nbytes)
            if len(self._allocations) == len(_SLOTS):
                raise OutOfMemoryError(f"{refusal}: {len(_SLOTS)} allocations are live", nbytes)
            try:
                storage = Storage(nbytes, self._tracked)
            except MemoryError:
                raise OutOfMemoryError(f"{refusal}: the host is out of memory", nbytes) from None
            # Slots are used round-robin, so that a freed address stays invalid for a long time.
            while (slot := _SLOTS[self._turn % len(_SLOTS)]) in self._allocations:
                self._turn += 1
            self._turn += 1
            self._allocations[slot] = storage
            self.used += nbytes
            storage.age, self.allocation_count = self.allocation_count, self.allocation_count + 1
        storage.address = slot << SLOT_BITS
        return storage.address

    def free(self, address: int) -> None:
        with self._lock:
            if address % (1 << SLOT_BITS) or self.find(address) is None:
                raise ValueError(f"{address:#x} is not the address of a live allocation")
            nbytes = self._allocations.pop(address >> SLOT_BITS).nbytes
            self.used -= nbytes

    def find(self, address: int) -> Storage | None:
        """Return the allocation whose slot an address is in, even if it is past the end."""
        return self._allocations.get(address >> SLOT_BITS)

    def _range(self, address: int, nbytes: int) -> tuple[Storage, int]:
        storage, offset = self.find(address), address % (1 << SLOT_BITS)
        if storage is None or not 0 <= nbytes <= storage.nbytes - offset:
            raise OutOfBoundsError(f"{nbytes} bytes at {self.describe(address)} are out of bounds")
        return storage, offset

    def bytes_at(self, address: int, nbytes: int) -> Array:
        """Return a writable view of a range inside one allocation, which then counts as written."""
        storage, offset = self._range(address, nbytes)
        storage.count_as_written(offset, nbytes)
        return storage.bytes_at(offset, nbytes)

    def read(self, address: int, data: Array) -> None:
        storage, offset = self._range(address, data.nbytes)
        data[:] = storage.bytes_at(offset, data.nbytes)

    def write(self, address: int, data: Array) -> None:
        self.bytes_at(address, data.nbytes)[:] = data

    def fill(self, address: int, nbytes: int, value: int) -> None:
        self.bytes_at(address, nbytes).fill(value)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        (into, offset), (out_of, start) = self._range(target, nbytes), self._range(source, nbytes)
        into.bytes_at(offset, nbytes)[:] = out_of.bytes_at(start, nbytes)
        if out_of.written is None:
            into.count_as_written(offset, nbytes)
        elif nbytes:
            if into.written is None:
                into.written = Written(into.nbytes)
                into.written.mark_range(0, into.nbytes)
            into.written.copy_range(offset, out_of.written, start, nbytes)

    def describe(self, address: int) -> str:
        """Say where an address lies, in terms of the nearest allocation."""
        start = (address + (1 << SLOT_BITS - 1)) >> SLOT_BITS << SLOT_BITS
        storage = self.find(start)
        if storage is None:
            return f"address {address:#x} (in no live allocation)"
        return f"offset {address - start} of a global allocation of {storage.nbytes} bytes"

"""Copies host arrays to the device for one launch, and the written ones back.

An array normally becomes a contiguous copy. If a written array shares memory with another argument
or with itself, the whole address range is copied unchanged, so that the kernel sees the same
overlaps as it would on device arrays.
"""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio._types._layout import may_overlap_itself, may_share_memory
from kaio._types._signature import VECTOR_BYTES
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._backends._backend import Backend, Bytes
from kaio.runtime._backends._host import as_bytes, bytes_at, convert
from kaio.runtime._queue._dispatch import Allocation, Dispatcher

HostArray = tuple[ArrayDescriptor, NDArray[Any]]


class Region:
    """One device allocation and the host arrays that are staged in it.

    With a `span`, it is an exact copy of that range of host addresses. Without one, it holds one
    contiguous copy.
    """

    def __init__(self, members: list[HostArray], span: tuple[int, int] | None = None) -> None:
        self._members = members
        self._span = span
        for argument, array in members:
            argument.region = self
            if span is not None:
                strides = tuple(stride // array.itemsize for stride in array.strides)
                argument.relocate(array.ctypes.data - span[0] + span[0] % VECTOR_BYTES, strides)

    def upload(self, dispatcher: Dispatcher, stream: int) -> None:
        if self._span is None:
            argument, array = self._members[0]
            data, padding = as_bytes(convert(array, argument.dtype)), 0
        else:
            low, high = self._span
            data, padding = bytes_at(low, high - low), low % VECTOR_BYTES
        self._memory = Allocation(dispatcher, padding + data.nbytes, stream)
        self._start, self._nbytes = self._memory.address + padding, data.nbytes
        if data.nbytes:
            dispatcher.backend.write(self._start, data, stream)
        for argument, _ in self._members:
            argument.relocate(argument.address + self._memory.address)

    def download(self, backend: Backend, stream: int, written: Collection[str]) -> None:
        changed = [member for member in self._members if member[0].path in written]
        if not changed or not self._nbytes:
            return
        first = changed[0][1]
        if self._span is None and first.flags.c_contiguous and first.dtype.isnative:
            backend.read(self._start, as_bytes(first), stream)
            return
        data: Bytes = np.empty(self._nbytes, np.uint8)
        backend.read(self._start, data, stream)
        for argument, array in changed:
            strides = [stride * array.itemsize for stride in argument.strides]
            offset = argument.address - self._start
            array[...] = np.ndarray(array.shape, argument.dtype.dtype, data, offset, strides)

    def check_unwritten(self, backend: Backend, stream: int) -> None:
        """Raise if the kernel changed a read-only array. For foreign code, that shows only now."""
        if self._span or not self._nbytes or any(a.flags.writeable for _, a in self._members):
            return
        argument, array = self._members[0]
        data: Bytes = np.empty(self._nbytes, np.uint8)
        backend.read(self._start, data, stream)
        if not np.array_equal(data, as_bytes(convert(array, argument.dtype))):
            raise argument.read_only_error()

    def release(self) -> None:
        """Drop the device memory and the host arrays, which a reference cycle would keep alive."""
        vars(self).clear()


def plan_regions(arrays: list[ArrayDescriptor], written: Collection[str]) -> list[Region]:
    """Group the host arrays into regions, and update their descriptors to match."""
    views: dict[tuple[Any, ...], list[HostArray]] = {}
    for argument in arrays:
        if argument.read_only and argument.path in written:
            raise argument.read_only_error()
        if (array := argument.host) is not None:
            identity = array.ctypes.data, array.shape, array.strides, array.dtype
            views.setdefault(identity, []).append((argument, array))
    regions = []
    for cluster, span in _clusters(list(views.values())):
        if _writes_shared_memory(cluster, written):
            members = [member for view in cluster for member in view]
            _check_mirrorable(members)
            regions.append(Region(members, span))
        else:
            regions += map(Region, cluster)
    return regions


def _clusters(
    views: list[list[HostArray]],
) -> Iterator[tuple[list[list[HostArray]], tuple[int, int]]]:
    """Yield each group of views whose address ranges overlap, with the group's range."""
    cluster: list[list[HostArray]] = []
    low = high = 0
    bounded = [(byte_bounds(view[0][1]), view) for view in views]
    for (start, end), view in sorted(bounded, key=lambda item: item[0]):
        if not view[0][1].size:
            yield [view], (0, 0)
        elif cluster and start < high:
            cluster.append(view)
            high = max(high, end)
        else:
            if cluster:
                yield cluster, (low, high)
            cluster, low, high = [view], start, end
    if cluster:
        yield cluster, (low, high)


def _writes_shared_memory(cluster: list[list[HostArray]], written: Collection[str]) -> bool:
    views = [(view[0][1], any(member[0].path in written for member in view)) for view in cluster]
    if any(writes and may_overlap_itself(a.itemsize, a.shape, a.strides) for a, writes in views):
        return True
    return any(
        (writes_a or writes_b) and may_share_memory(a, b)
        for (a, writes_a), (b, writes_b) in itertools.combinations(views, 2)
    )


def _check_mirrorable(members: list[HostArray]) -> None:
    for argument, array in members:
        offsets = array.ctypes.data, *array.strides
        if not array.dtype.isnative or any(offset % array.itemsize for offset in offsets):
            raise ArgumentError(
                f"argument {argument.path!r} is byte-swapped or misaligned, and overlaps memory "
                "that the kernel writes: pass a copy of it"
            )

"""Scratch copies of a call's arrays, so that trial runs never write to the caller's.

The whole address range of each written array is copied, which preserves strides, alignment and
overlaps. Host arrays are uploaded once.
"""

import copy
from collections.abc import Collection, Iterator
from typing import Any, Self

from kaio._errors import OutOfMemoryError
from kaio._types._structs import ON_HOST, rebuild
from kaio.runtime import Buffer, Device
from kaio.runtime._arrays._descriptor import ArrayDescriptor, Lease
from kaio.runtime._arrays._staging import plan_regions
from kaio.runtime._backends._backend import DEFAULT_STREAM
from kaio.runtime._launch._arguments import Argument, Arguments, ConstArgument, StructArgument
from kaio.runtime._queue._dispatch import Allocation, Tracked

#: The alignment of every device allocation.
_ALIGNMENT = 256


class Scratch:
    """The copies for one tuning. They use the default stream, so the caller must synchronise."""

    def __init__(self, device: Device, arguments: Arguments, written: Collection[str]) -> None:
        self._device, self._arguments, self._written = device, arguments, written
        self._regions = plan_regions(arguments.arrays, written)
        self._memory: list[Allocation] = []
        #: The target, the source and the size of each copy.
        self._copies: list[tuple[int, int, int]] = []
        self._moved_by: dict[str, int] = {}

    def __enter__(self) -> Self:
        try:
            self._allocate()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._memory.clear()
        for region in self._regions:
            region.release()

    def _allocate(self) -> None:
        dispatcher = self._device._dispatcher
        for region in self._regions:
            region.upload(dispatcher, DEFAULT_STREAM)
        for low, high, paths in _overlapping_groups(self._arguments.arrays):
            if written := [path for path in paths if path in self._written]:
                try:
                    self._memory.append(Allocation(dispatcher, low % _ALIGNMENT + high - low))
                except OutOfMemoryError as error:
                    raise OutOfMemoryError(
                        f"tuning needs a copy of argument {written[0]!r}: {error}. Tune on smaller "
                        "arrays with a key that they share, or pick a configuration with .using()",
                        error.requested,
                    ) from None
                start = self._memory[-1].address + low % _ALIGNMENT
                self._copies.append((start, low, high - low))
                self._moved_by |= dict.fromkeys(paths, start - low)

    def reset(self) -> None:
        """Restore the copies from the caller's arrays."""
        for target, source, nbytes in self._copies:
            self._device._backend.copy(target, source, nbytes, DEFAULT_STREAM)

    def stand_in(self, argument: Argument) -> Any:
        """Return an argument's value, with Buffers that are safe to write for its arrays."""
        if isinstance(argument, ArrayDescriptor):
            address = argument.address + self._moved_by.get(argument.path, 0)
            lease = Lease(Tracked())
            return Buffer(ArrayDescriptor.leased(argument.layout, address, self._device, lease))
        if isinstance(argument, ConstArgument):
            return argument.spec.value
        if not isinstance(argument, StructArgument):
            return argument.value
        fields = {name: self.stand_in(field) for name, field in argument.fields}
        fields |= {
            name: getattr(argument.value, name) for name in fields if fields[name] is ON_HOST
        }
        if isinstance(argument.value, tuple):
            return rebuild(argument.type, fields)
        # Bypass the class's `__init__` and `__setattr__`, which may validate or convert values.
        twin = copy.copy(argument.value)
        twin = object.__new__(argument.type) if twin is argument.value else twin
        for name, value in fields.items():
            object.__setattr__(twin, name, value)
        return twin


def _overlapping_groups(arrays: list[ArrayDescriptor]) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the bounds and the paths of each group of arrays that overlap."""
    low, high, paths = 0, 0, list[str]()
    for (start, end), path in sorted((a.byte_range, a.path) for a in arrays if 0 not in a.shape):
        if paths and start >= high:
            yield low, high, paths
            paths = []
        low, high = (low, max(high, end)) if paths else (start, end)
        paths.append(path)
    if paths:
        yield low, high, paths

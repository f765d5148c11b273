"""Checks the arrays of one call of an op, and copies host arrays to the device and back."""

import numbers
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio._operators._plan import allocator
from kaio._operators._views import VECTOR_BYTES, Argument, Number, Result, View
from kaio._types._layout import may_overlap_itself, may_share_memory
from kaio.runtime import Buffer, Device
from kaio.runtime._arrays._adapters import adapter_of, describe_array, not_an_array
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._arrays._dlpack import bits_at
from kaio.runtime._launch._general import choose_device


class Pair(NamedTuple):
    """An output and another array, by position, that must not overlap.

    They may overlap if the distance between their addresses is between `least` and `most`. With
    `may_coincide`, a distance of 0 is allowed, for an op that works in place.
    """

    output: int
    other: int
    least: int
    most: int
    may_coincide: bool

    def may_clash(self, addresses: Sequence[int]) -> bool:
        distance = addresses[self.other] - addresses[self.output]
        return self.least < distance < self.most and not (self.may_coincide and distance == 0)


class Call:
    """One call of an op, with its arguments on the device."""

    def __init__(
        self, given: Mapping[str, Any], outs: Sequence[Any], arrays: Collection[str]
    ) -> None:
        names = out_names(len(outs))
        self._described = {
            position: _describe(name, value)
            for position, (name, value) in enumerate(
                [*given.items(), *zip(names, outs, strict=True)]
            )
            if name in arrays or name in names or not (value is None or is_number(value))
        }
        self._outs = [self._described[len(given) + n] for n in range(len(outs))]
        described = list(self._described.values())
        self.device = Device(choose_device(described, None))
        self.has_host_arrays = any(each.host is not None for each in described)
        # The model is the argument whose library allocates the results and temporaries. Prefer a
        # library with its own streams and graphs, since only it knows when memory can be reused.
        on_device = [at for at, each in self._described.items() if each.device]
        streamed = [at for at in on_device if adapter_of(self._described[at].value).has_streams]
        self.model_position = next(iter(streamed or on_device), None)
        self.model = (
            None if self.model_position is None else self._described[self.model_position].value
        )
        #: The arguments and then the outputs, indexed by the `slot` of a View or Number.
        self.values: list[Any] = []
        self.arguments = tuple([self._add(*each) for each in enumerate(given.values())])
        self.pairs: list[Pair] = []
        self._updated: list[int] = []

    def _add(self, slot: int, value: Any) -> Argument:
        array = self._described.get(slot)
        if array is None:
            self.values.append(value)
            return None if value is None else Number(slot, type(value))
        if array.host is not None:
            array = _describe(array.path, self.device.alloc_from(array.host))
        self.values.append(array.value)
        return View(
            slot, array.dtype, array.shape, array.strides, array.address % VECTOR_BYTES == 0
        )

    def add_updates(self, names: Collection[str]) -> None:
        """Check the arguments that the op writes in place."""
        self._updated = [slot for slot, each in self._described.items() if each.path in names]
        paths = [each.path for each in self._described.values()]
        for slot in self._updated:
            self._check_out(slot, self._described[slot], paths, len(self.arguments))

    def add_outputs(
        self, results: Sequence[Result], no_overlap: Container[str]
    ) -> tuple[View, ...]:
        check_outs([Result(out.dtype, out.shape) for out in self._outs], results)
        views: list[Any] = []
        for position, result in enumerate(results):
            slot, out = len(self.values), self._outs[position] if self._outs else None
            if out is not None:
                self._check_out(slot, out, no_overlap, slot)
            if out is not None and out.host is None:
                views.append(self._add(slot, out.value))
            else:
                self.values.append(allocator(self.model, self.device, *result)(self.model))
                views.append(View.dense(slot, *result))
        return tuple(views)

    def _check_out(
        self, slot: int, out: ArrayDescriptor, no_overlap: Container[str], end: int
    ) -> None:
        """Check an array that is written, also against the others in the slots before `end`."""
        what = f"argument {out.path!r}"
        if out.read_only:
            advice = ", or none" * (slot not in self._updated)
            raise ArgumentError(f"{what} is read-only: pass a writable array{advice}")
        if may_overlap_itself(out.dtype.itemsize, out.shape, _footprint(out).strides):
            raise ArgumentError(f"the elements of {what} overlap each other: pass a copy")
        for position, each in self._described.items():
            if position >= end or position == slot:
                continue
            is_alike = each.path not in no_overlap and each not in self._outs and _alike(out, each)
            if _overlap(out, each) and not (is_alike and _start(out) == _start(each)):
                raise ArgumentError(
                    f"{what} overlaps {each.path!r}, which would be overwritten while it is still "
                    "needed: pass another array"
                )
            (low, high), (first, last) = (
                [n - x.address for n in x.byte_range] for x in (out, each)
            )
            self.pairs.append(Pair(slot, position, low - last, high - first, is_alike))

    def finish(self) -> list[Any]:
        """Return the outputs, as the kind of array that the op was given."""
        made = self.values[len(self.arguments) :]
        for slot in self._updated:
            if (host := self._described[slot].host) is not None:
                self.values[slot].copy_to(host)
        if not self._outs:
            return [self._converted(each) if isinstance(each, Buffer) else each for each in made]
        for array, out in zip(made, self._outs, strict=True):
            if out.host is not None:
                (array if isinstance(array, Buffer) else self.device.alloc_from(array)).copy_to(
                    out.host
                )
        return [out.value for out in self._outs]

    def _converted(self, buffer: Buffer) -> Any:
        if self.model_position is not None:
            model = self._described[self.model_position]
        elif self._described:
            model = min(
                self._described.values(), key=lambda x: adapter_of(x.value).precedence(x.value)
            )
        else:
            return buffer.to_host()
        return adapter_of(model.value).convert(buffer, model)


def out_names(count: int) -> list[str]:
    return ["out"] if count == 1 else [f"out[{n}]" for n in range(count)]


def check_outs(outs: Sequence[Result], results: Sequence[Result]) -> None:
    """`outs` has the dtype and shape of each array in `out=`."""
    if outs and len(outs) != len(results):
        raise ArgumentError(
            f"argument 'out' must hold {len(results)} array{'s' * (len(results) > 1)}, and "
            f"has {len(outs)}"
        )
    for name, out, result in zip(out_names(len(outs)), outs, results, strict=False):
        if out.dtype is not result.dtype or out.shape != result.shape:
            raise ArgumentError(
                f"argument {name!r} must be of {result.dtype} with the shape {result.shape}, but "
                f"is of {out.dtype} with {out.shape}"
            )


def is_number(item: Any) -> bool:
    return isinstance(item, numbers.Number | np.generic)


def _describe(name: str, value: Any) -> ArrayDescriptor:
    array = describe_array(name, value)
    if array is None:
        raise not_an_array(name, value)
    return array


def _footprint(array: ArrayDescriptor) -> NDArray[Any]:
    """Return a NumPy array for overlap tests. For a device array, it must never be read."""
    return bits_at(None, array.layout, array.address, True) if array.host is None else array.host


def _overlap(first: ArrayDescriptor, second: ArrayDescriptor) -> bool:
    on_device = first.host is None
    if on_device != (second.host is None) or (on_device and not first.overlaps(second)):
        return False
    return may_share_memory(_footprint(first), _footprint(second))


def _start(array: ArrayDescriptor) -> int:
    return int(_footprint(array).ctypes.data)


def _alike(first: ArrayDescriptor, second: ArrayDescriptor) -> bool:
    """Whether two arrays, once broadcast together, have each element at the same byte offset."""

    def places(array: NDArray[Any]) -> Any:
        axes = enumerate(zip(array.shape, array.strides, strict=True), -array.ndim)
        return array.itemsize, [(at, n, s) for at, (n, s) in axes if n > 1]

    return bool(places(_footprint(first)) == places(_footprint(second)))

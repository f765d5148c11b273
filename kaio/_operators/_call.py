"""Checks the arrays of one call of an op, and carries those of the host to the device and back."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio._operators._kinds import allocate, has_own_streams
from kaio._operators._views import VECTOR_BYTES, Argument, Number, Result, View
from kaio._types._layout import may_overlap_itself
from kaio.runtime import Buffer
from kaio.runtime._arrays._describe import ArrayArgument, describe_array, type_name
from kaio.runtime._launch._general import choose_device
from kaio.runtime._queue import _torch

_OVERLAP_EFFORT = 10_000


class Pair(NamedTuple):
    """An output and another array, by position, and the distances at which they might overlap."""

    output: int
    other: int
    least: int
    most: int
    may_coincide: bool

    def may_clash(self, addresses: Sequence[int]) -> bool:
        distance = addresses[self.other] - addresses[self.output]
        return self.least < distance < self.most and not (self.may_coincide and distance == 0)


class Call:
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
        self.device = choose_device(described, None)
        self.has_host_arrays = any(each.host is not None for each in described)
        # New arrays are of one array's library. One that has its own streams and graphs comes
        # first, since it alone knows when its memory is free again.
        on_device = [at for at, each in self._described.items() if each.device]
        streamed = [at for at in on_device if has_own_streams(self._described[at].value)]
        self.model_position = next(iter(streamed or on_device), None)
        self.model = (
            None if self.model_position is None else self._described[self.model_position].value
        )
        #: What the kernels get, by slot.
        self.values: list[Any] = []
        self.arguments = tuple([self._add(*each) for each in enumerate(given.values())])
        self.pairs: list[Pair] = []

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

    def add_outputs(self, results: Sequence[Result], kept: Collection[str]) -> tuple[View, ...]:
        check_outs([Result(out.dtype, out.shape) for out in self._outs], results)
        views: list[Any] = []
        for position, result in enumerate(results):
            slot, out = len(self.values), self._outs[position] if self._outs else None
            if out is not None:
                self._check_out(slot, out, kept)
            if out is not None and out.host is None:
                views.append(self._add(slot, out.value))
            else:
                self.values.append(allocate(self.model, self.device, *result))
                views.append(View.dense(slot, *result))
        return tuple(views)

    def _check_out(self, slot: int, out: ArrayArgument, kept: Collection[str]) -> None:
        what = f"argument {out.path!r}"
        if out.read_only:
            raise ArgumentError(f"{what} is read-only: pass a writable array, or none")
        if may_overlap_itself(out.dtype.itemsize, out.shape, _footprint(out).strides):
            raise ArgumentError(f"the elements of {what} overlap each other: pass a copy")
        for position, each in self._described.items():
            if position >= slot:
                break
            is_alike = each.path not in kept and each not in self._outs and _alike(out, each)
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
        if not self._outs:
            at = self.model_position
            on_host = min(self._described.values(), key=_rank_on_host, default=None)
            first = on_host if at is None else self._described[at]
            return [_like(first, each) for each in made]
        for array, out in zip(made, self._outs, strict=True):
            if out.host is not None:
                (array if isinstance(array, Buffer) else self.device.alloc_from(array)).copy_to(
                    out.host
                )
        return [out.value for out in self._outs]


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


def not_an_array(name: str, value: Any) -> ArgumentError:
    return ArgumentError(
        f"argument {name!r} must be an array, but is of type {type_name(value)}: "
        "pass a kaio.Buffer, a NumPy array, or an array of torch, CuPy, JAX or numba"
    )


def _describe(name: str, value: Any) -> ArrayArgument:
    array = describe_array(name, value)
    if array is None:
        raise not_an_array(name, value)
    if _torch.is_tensor(value):
        from kaio.torch._tensors import refuse_gradient

        refuse_gradient("", name, value)
    return array


def _rank_on_host(array: ArrayArgument) -> tuple[bool, ...]:
    """A result is of the kind that ranks lowest: torch's, and NumPy's only if there is no other."""
    value = array.value
    return not _torch.is_tensor(value), isinstance(value, np.ndarray), not _is_committed(value)


def _is_committed(value: Any) -> bool:
    """Whether an array keeps to its device. JAX moves those that nobody has put anywhere."""
    return bool(getattr(value, "committed", True))


def _like(model: ArrayArgument | None, made: Any) -> Any:
    if not isinstance(made, Buffer) or (model and isinstance(model.value, Buffer)):
        return made
    if model is None or isinstance(model.value, np.ndarray):
        return made.to_host()
    if _torch.is_tensor(model.value):
        made.copy_to(tensor := allocate(model.value, made.device, made._spec.dtype, made.shape))
        return tensor
    if not hasattr(model.value, "__array_namespace__"):
        return made if model.device else made.to_host()
    library = model.value.__array_namespace__()
    if model.device:
        return library.from_dlpack(made)
    place = model.value.device if _is_committed(model.value) else None
    return library.asarray(made.to_host(), device=place)


class _Addresses:
    """Stands for device memory, so that NumPy can reason about it. It is never read."""

    def __init__(self, array: ArrayArgument) -> None:
        itemsize = array.dtype.itemsize
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"V{itemsize}",
            "data": (array.address or VECTOR_BYTES, True),
            "shape": array.shape,
            "strides": tuple(stride * itemsize for stride in array.strides),
        }


def _footprint(array: ArrayArgument) -> NDArray[Any]:
    return np.asarray(_Addresses(array)) if array.host is None else array.host


def _overlap(first: ArrayArgument, second: ArrayArgument) -> bool:
    on_device = first.host is None
    if on_device != (second.host is None) or (on_device and not first.overlaps(second)):
        return False
    effort: Any = _OVERLAP_EFFORT
    try:
        return bool(np.shares_memory(_footprint(first), _footprint(second), max_work=effort))
    except np.exceptions.TooHardError:
        return True


def _start(array: ArrayArgument) -> int:
    return int(_footprint(array).ctypes.data)


def _alike(first: ArrayArgument, second: ArrayArgument) -> bool:
    """Whether, once broadcast together, they have each element equally far from their first."""

    def places(array: NDArray[Any]) -> Any:
        axes = enumerate(zip(array.shape, array.strides, strict=True), -array.ndim)
        return array.itemsize, [(at, n, s) for at, (n, s) in axes if n > 1]

    return bool(places(_footprint(first)) == places(_footprint(second)))

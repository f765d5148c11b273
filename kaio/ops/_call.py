"""The arrays of one call of an op: where they are, and how to make more of their kind."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio.ops._views import VECTOR_BYTES, Shape, View
from kaio.runtime import Buffer, _cupy, _torch
from kaio.runtime._arrays import ArrayArgument, Restrided, describe_array, type_name
from kaio.runtime._launch import choose_device
from kaio.runtime._layout import contiguous_strides, may_overlap_itself

_OVERLAP_EFFORT = 10_000


class Call:
    """Host arrays are copied to the device, and a result goes back if all arrays were there."""

    def __init__(self, op: str, inputs: Mapping[str, Any], out: Any) -> None:
        self.op = op
        given = {**inputs, "out": out} if out is not None else inputs
        described = [self._describe(name, value) for name, value in given.items()]
        try:
            self.device = choose_device(described, None)
        except ArgumentError as error:
            raise self.error(str(error)) from None
        self._inputs = described[: len(inputs)]
        self._out = described[-1] if out is not None else None
        #: New arrays are of this one's library. One that has its own streams and graphs comes
        #: first, since it alone knows when its memory is free again.
        on_device = [each for each in described if each.device]
        streamed = [x for x in on_device if _torch.is_tensor(x.value) or _cupy.is_array(x.value)]
        self._model = (streamed or on_device or described)[0]
        self._arrays: list[Any] = []
        self._layouts: list[tuple[Shape, Shape]] = []
        self.inputs = [self._add(self._on_device(each)) for each in self._inputs]

    def error(self, text: str) -> ArgumentError:
        return ArgumentError(f"{self.op}: {text}")

    def _describe(self, name: str, value: Any) -> ArrayArgument:
        try:
            array = describe_array(name, value, f"{self.op}: argument {name!r}")
        except ArgumentError as error:
            raise self.error(str(error).removeprefix(f"{self.op}: ")) from error.__cause__
        if array is None:
            raise self.error(
                f"argument {name!r} must be an array, but is of type {type_name(value)}: "
                "pass a kaio.Buffer, a NumPy array, or an array of torch, CuPy, JAX or numba"
            )
        if (
            _torch.is_tensor(value)
            and value.requires_grad
            and sys.modules["torch"].is_grad_enabled()
        ):
            raise self.error(
                f"argument {name!r} needs a gradient, and this op has no backward: "
                "pass its .detach(), or call under torch.no_grad()"
            )
        return array

    def _on_device(self, array: ArrayArgument) -> ArrayArgument:
        if array.host is None:
            return array
        return self._describe(array.path, self.device.alloc_from(array.host))

    def _add(self, array: ArrayArgument) -> View:
        self._arrays.append(array.value)
        self._layouts.append((array.shape, array.strides))
        aligned = array.address % VECTOR_BYTES == 0
        return View(len(self._arrays) - 1, array.dtype, array.shape, array.strides, aligned)

    def allocate(self, dtype: Any, shape: Shape) -> View:
        """Add a contiguous array that has not been written, on the stream that the others use."""
        model = self._model.value if self._model.device else None
        if _torch.is_tensor(model):
            array = model.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.numpy_name))  # type: ignore[union-attr]
        elif _cupy.is_array(model):
            with model.device:  # type: ignore[union-attr]
                array = sys.modules["cupy"].empty(shape, dtype.dtype)
        else:
            array = self.device.alloc_empty(shape, dtype)
        self._arrays.append(array)
        self._layouts.append((shape, contiguous_strides(shape)))
        return View(len(self._arrays) - 1, dtype, *self._layouts[-1])

    def output(self, dtype: Any, shape: Shape, elementwise_from: int) -> View:
        """Add `out`, or a new array. The inputs from that position on may be `out` itself."""
        out = self._out
        if out is not None:
            self._check_out(out, dtype, shape, elementwise_from)
        self._result = len(self._arrays)
        return (
            self.allocate(dtype, shape) if out is None or out.host is not None else self._add(out)
        )

    def _check_out(
        self, out: ArrayArgument, dtype: Any, shape: Shape, elementwise_from: int
    ) -> None:
        if (out.dtype, out.shape) != (dtype, shape):
            raise self.error(
                f"argument 'out' must be of {dtype} with the shape {shape}, but is of {out.dtype} "
                f"with {out.shape}"
            )
        if out.read_only:
            raise self.error("argument 'out' is read-only: pass a writable array, or none")
        is_dense = out.host is None and contiguous_strides(shape) == out.strides
        if not is_dense and may_overlap_itself(dtype.itemsize, shape, _footprint(out).strides):
            raise self.error("the elements of argument 'out' overlap each other: pass a copy")
        for position, each in enumerate(self._inputs):
            if _overlap(out, each) and (position < elementwise_from or not _coincide(out, each)):
                raise self.error(
                    f"argument 'out' overlaps {each.path!r}, which would be overwritten while it "
                    "is still needed: pass another array"
                )

    def array(self, view: View) -> Any:
        """Return a view as an array that a kernel takes."""
        array, layout = self._arrays[view.slot], (view.shape, view.strides)
        if layout == self._layouts[view.slot]:
            return array
        if isinstance(array, Buffer):
            return array._view(view.dtype, array._address, *layout)
        if _torch.is_tensor(array):
            return array.as_strided(*layout)
        if _cupy.is_array(array):
            strides = [stride * view.dtype.itemsize for stride in view.strides]
            return sys.modules["cupy"].ndarray(view.shape, array.dtype, array.data, strides)
        return Restrided(array, *layout)

    def result(self) -> Any:
        """Return the output, as the kind of array that the op was given."""
        made, out, model = self._arrays[self._result], self._out, self._model
        if out is not None:
            if out.host is not None:
                self.device.alloc_from(made).copy_to(out.host)
            return out.value
        if not isinstance(made, Buffer) or isinstance(model.value, Buffer):
            return made
        if isinstance(model.value, np.ndarray):
            return made.to_host()
        if _torch.is_tensor(model.value):
            made.copy_to(tensor := model.value.new_empty(made.shape))
            return tensor
        if not hasattr(model.value, "__array_namespace__"):
            return made if model.device else made.to_host()
        library = model.value.__array_namespace__()
        return library.from_dlpack(made) if model.device else library.asarray(made.to_host())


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


def _coincide(first: ArrayArgument, second: ArrayArgument) -> bool:
    """Whether, once broadcast together, they have each element in the same place."""

    def places(array: NDArray[Any]) -> Any:
        axes = enumerate(zip(array.shape, array.strides, strict=True), -array.ndim)
        return array.ctypes.data, array.itemsize, [(at, n, s) for at, (n, s) in axes if n > 1]

    return bool(places(_footprint(first)) == places(_footprint(second)))

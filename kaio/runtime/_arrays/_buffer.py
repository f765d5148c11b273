"""Typed arrays in a device's memory."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import Any, NoReturn, SupportsIndex, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

import kaio
from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType, scalar_type
from kaio._types._layout import Shape, as_shape, layout_of
from kaio.runtime._arrays import _transfer
from kaio.runtime._arrays._descriptor import ArrayDescriptor, ArrayHandle, Lease
from kaio.runtime._backends._backend import DEFAULT_STREAM
from kaio.runtime._queue._dispatch import Foreign
from kaio.runtime._queue._streams import CudaStream, Stream, handle_on
from kaio.runtime._queue._untraced import untraced, untraced_methods

_Index = SupportsIndex | slice | EllipsisType | None


@untraced_methods
class Buffer(ArrayHandle):
    """An array in a device's memory, made by `Device.alloc_from`, `alloc_zeros` or `alloc_empty`.

    Indexing with ints, slices, `None` and `...` returns a view, as in NumPy, and so do `reshape`
    and `view`. The memory is freed when its last view is dropped, or by `free`. Other libraries
    take a Buffer without a copy, through DLPack or `__cuda_array_interface__`.

    Comparing a Buffer of one element, or testing its truth, waits for the device and uses that
    element. With any other number of elements it raises `ArgumentError`.
    """

    #: With a high priority, NumPy lets the Buffer evaluate `np.int32(0) == buffer`.
    __array_priority__ = 100

    @property
    def _lease(self) -> Lease:
        return cast(Lease, self._array.lease)

    def _described(self) -> ArrayDescriptor:
        """Return a new descriptor whose `value` is this Buffer. Raise if the memory was freed."""
        self._lease.check("this Buffer")
        array = self._array.view(self._array.layout)
        array.value = self
        return array

    def _view(
        self, dtype: ScalarType, shape: Shape, strides: Shape | None = None, offset: int = 0
    ) -> "Buffer":
        self._lease.check("this Buffer")
        return Buffer(self._array.view(layout_of(dtype, shape, strides), offset))

    @property
    def device(self) -> "kaio.Device":
        """The device that holds its memory."""
        return cast("kaio.Device", self._array.device)

    @untraced
    def _value(self) -> Any:
        """Return the only element as a Python number, which compares exactly with any other."""
        if self.size != 1:
            raise ArgumentError(
                f"{self!r} has {self.size} elements, and only a single one can be compared or be "
                "true or false: use .to_host() for the values, or `is` to tell Buffers apart"
            )
        return self.to_host().item()

    def _compare(self, test: Callable[[Any, Any], Any], other: Any) -> Any:
        if isinstance(other, Buffer):
            return test(self._value(), other._value())
        if isinstance(other, list | tuple):
            raise ArgumentError("to compare a Buffer with a sequence, use its .to_host().tolist()")
        if isinstance(other, numbers.Number | np.generic) or hasattr(other, "__dlpack__"):
            return test(self._value(), other)
        return NotImplemented

    def __bool__(self) -> bool:
        return bool(self._value())

    def __eq__(self, other: object) -> Any:
        return self._compare(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(operator.ne, other)

    def __lt__(self, other: object) -> Any:
        return self._compare(operator.lt, other)

    def __le__(self, other: object) -> Any:
        return self._compare(operator.le, other)

    def __gt__(self, other: object) -> Any:
        return self._compare(operator.gt, other)

    def __ge__(self, other: object) -> Any:
        return self._compare(operator.ge, other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        strides = "" if self._array.is_contiguous else f", strides={self._array.strides}"
        place = f"device={self.device}{', freed' if self._lease.memory is None else ''}"
        return f"Buffer({self._array.dtype}, shape={self.shape}{strides}, {place})"

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("a Buffer is in device memory: call .to_host() for a NumPy array")

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        # These would catch the error of `__array__` and return False.
        if function in (np.array_equal, np.array_equiv):
            self.__array__()
        return getattr(function, "__wrapped__", function)(*args, **kwargs)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Buffer can't be pickled or deep-copied: use .to_host() or .copy()")

    def __dlpack_device__(self) -> tuple[int, int]:
        from kaio.runtime._arrays import _export

        return _export.dlpack_device(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from kaio.runtime._arrays import _export

        return _export.dlpack(self._described(), stream, max_version, dl_device, copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device._backend.ordinal is None:
            raise AttributeError("a Buffer of the simulator is on no GPU: use DLPack or .to_host()")
        from kaio.runtime._arrays import _export

        return _export.cuda_array_interface(self._described())

    def _dummy(self) -> NDArray[np.uint8]:
        """Return an array that is never read, on which NumPy can work out a view's layout.

        Its elements are one byte long, so its byte counts are element counts.
        """
        return np.lib.stride_tricks.as_strided(
            np.empty(1, np.uint8), self.shape, self._array.strides
        )

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> "Buffer":
        """Return a view, as NumPy's basic indexing does. One element is a view with no axes.

        Raises:
            ArgumentError: The index has something other than ints, slices, `None` and `...`.
            IndexError: An int is out of range, or there are more indices than axes.
        """
        items = [_basic_index(item) for item in (index if isinstance(index, tuple) else (index,))]
        if ... not in items:
            items.append(...)
        whole = self._dummy()
        part = whole[tuple(items)]
        dtype = self._array.dtype
        offset = (part.ctypes.data - whole.ctypes.data + 2**63) % 2**64 - 2**63
        return self._view(dtype, part.shape, part.strides, offset * dtype.itemsize)

    def __iter__(self) -> Iterator["Buffer"]:
        """Yield a view for each index of the first axis."""
        return map(self.__getitem__, range(len(self)))

    def reshape(self, *shape: int | tuple[int, ...]) -> "Buffer":
        """Return a view with another shape.

        Args:
            *shape: The new sizes, as separate ints or one tuple. One may be -1, to be inferred.

        Returns:
            A contiguous Buffer over the same memory.

        Raises:
            ArgumentError: The number of elements differs, or this Buffer is not contiguous.
        """
        asked = sizes = as_shape(shape[0] if len(shape) == 1 else shape, least=-1)
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes = tuple(self.size // -math.prod(asked) if n == -1 else n for n in asked)
        if -1 in sizes or math.prod(sizes) != self.size:
            raise ArgumentError(f"can't reshape a Buffer of shape {self.shape} to {asked}")
        if not self._array.is_contiguous:
            raise ArgumentError(f"can't reshape the strided {self!r} in place: use .copy() first")
        return self._view(self._array.dtype, sizes)

    def transpose(self, *axes: int | tuple[int, ...]) -> "Buffer":
        """Return a view with the axes in another order.

        Args:
            *axes: The old axis for each new one, as separate ints or one tuple. By default they
                are reversed.

        Returns:
            A Buffer over the same memory.

        Raises:
            ArgumentError: These are not all the axes, each once.
        """
        try:
            turned = self._dummy().transpose(*axes)
        except (TypeError, ValueError) as error:
            raise ArgumentError(
                f"can't transpose a Buffer of shape {self.shape} by {axes}: {error}"
            ) from None
        return self._view(self._array.dtype, turned.shape, turned.strides)

    @property
    def T(self) -> "Buffer":
        """A view with the axes reversed."""
        return self.transpose()

    def view(self, dtype: DTypeLike) -> "Buffer":
        """Return a view that reads the same bits as another type.

        Args:
            dtype: The new element type. If its size differs, the last axis is resized to match.

        Returns:
            A Buffer over the same memory.

        Raises:
            ArgumentError: The size differs, and the last axis is not contiguous or its rows are not
                aligned to the new type.
        """
        new, old_size = scalar_type(dtype), self._array.dtype.itemsize
        if new.itemsize == old_size:
            return self._view(new, self.shape, self._array.strides)
        if not self.shape or self._array.spec.layout == "strided":
            raise ArgumentError(f"to view {self!r} as {new}, its last axis must be contiguous")
        in_bytes = [n * old_size for n in (*self._array.strides[:-1], self.shape[-1])]
        if any(n % new.itemsize for n in (self._array.address, *in_bytes)):
            raise ArgumentError(
                f"to view {self!r} as {new}, each row must start and end on a multiple of "
                f"{new.itemsize} bytes"
            )
        *strides, last = (n // new.itemsize for n in in_bytes)
        return self._view(new, (*self.shape[:-1], last), (*strides, 1))

    def expect(self, dtype: DTypeLike) -> "Buffer":
        """Check the element type.

        Args:
            dtype: The type that the elements must have.

        Returns:
            This Buffer.

        Raises:
            ArgumentError: It has another dtype.
        """
        if scalar_type(dtype) is not self._array.dtype:
            raise ArgumentError(f"expected a Buffer of {scalar_type(dtype)}, but this is {self!r}")
        return self

    def to_host(self, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """Wait for the work queued on this Buffer, and copy it to the host.

        Args:
            dtype: A type to convert to. By default the Buffer's own.

        Returns:
            A new contiguous NumPy array.

        Raises:
            ArgumentError: The Buffer was freed, or a value doesn't fit in `dtype`.
            InvalidConfigError: A graph is being captured.
        """
        wanted = self._array.dtype if dtype is None else scalar_type(dtype)
        return _transfer.download(self._described(), wanted)

    def copy(self) -> "Buffer":
        """Copy this Buffer on its device.

        Returns:
            A new contiguous Buffer.

        Raises:
            ArgumentError: The Buffer was freed.
            OutOfMemoryError: The device has no room for the copy.
        """
        return self.device.alloc_from(self)

    def copy_from(
        self, data: object, *, stream: Stream | CudaStream | None = None, wait: bool = True
    ) -> None:
        """Overwrite this Buffer with data of the same shape, converted to its dtype.

        Args:
            data: Anything that NumPy can make an array of, or a device array of any library.
            stream: The stream to copy on. By default the current one.
            wait: If False, and `data` is pinned, contiguous and of this dtype, only queue the copy.
                Don't change `data` until the stream has finished it.

        Raises:
            ArgumentError: The shapes differ, a value doesn't fit, floats are given for an integer
                Buffer, or the Buffer was freed.
            InvalidConfigError: The stream is not one of this device.
        """
        if not self._copy_pinned(data, True, stream, wait):
            with self._on(stream):
                _transfer.copy_from(self._described(), data, wait)

    def copy_to(
        self, out: object, *, stream: Stream | CudaStream | None = None, wait: bool = True
    ) -> None:
        """Overwrite an array of the same shape with this Buffer, converted to that array's dtype.

        Args:
            out: A writable host or device array of any library.
            stream: The stream to copy on. By default the current one.
            wait: If False, and `out` is pinned, contiguous and of this dtype, only queue the copy.
                Don't use `out` until the stream has finished it.

        Raises:
            ArgumentError: `out` is read-only or of another shape, a value doesn't fit, floats would
                go into an integer array, or the Buffer was freed.
            InvalidConfigError: The stream is not one of this device.
        """
        if not self._copy_pinned(out, False, stream, wait):
            with self._on(stream):
                _transfer.copy_to(self._described(), out, wait)

    def _copy_pinned(self, host: Any, to_device: bool, stream: Any, wait: bool) -> bool:
        """Copy to or from an array of `alloc_pinned`, or return False if `host` is not one.

        This is a fast path: the general path's overhead is longer than copying 1 MB.
        """
        array = self._array
        layout, device = array.layout, array.known_device
        backend, dispatcher = device._backend, device._dispatcher
        if not (
            type(host) is np.ndarray
            and backend.owns_pinned(host)
            and (host.shape, host.dtype) == (layout.shape, layout.dtype.dtype)
            and host.flags.c_contiguous
            and (to_device or host.flags.writeable)
            and array.is_contiguous
            and host.size
        ):
            return False
        copy, access = backend.write if to_device else backend.read, self._array.access(to_device)
        busy = access.memory.uses or access.memory.exported_to_other_stream
        if stream is None and not busy and dispatcher.all_on_default_stream():
            copy(self._array.address, host, DEFAULT_STREAM, wait)
        elif wait:
            return False
        else:
            asked = None if stream is None else handle_on(self.device, stream)
            work = functools.partial(copy, self._array.address, host, wait=False)
            dispatcher.submit(work, asked, [access], [Foreign(host, None, host)])
        return True

    def _on(self, stream: Any) -> Any:
        handle = None if stream is None else handle_on(self.device, stream)
        return self.device._dispatcher.using(handle)

    def free(self) -> None:
        """Free the memory now. Using this Buffer or any of its views is then an error.

        Queued work, graphs and other libraries that still use the memory keep it until they are
        done. Freeing twice does nothing.

        Raises:
            ArgumentError: The Buffer is a module's variable.
        """
        self._lease.free()


def _basic_index(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    raise ArgumentError(f"a Buffer is indexed by ints and slices, not by {type(item).__name__}")

"""Watches the contents of the arrays, tensors and other buffers that a kernel captured."""

import contextlib
import ctypes
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from kaio._torch_hooks import version_of
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._rewrite._user_code import is_internal

#: The most that a launch compares for one buffer. That takes a few microseconds.
MAX_COMPARED_BYTES = 64 << 10
#: A buffer of up to this size is watched even if the kernel is not seen to read it.
_TINY_BYTES = 1 << 10
#: How many single elements of larger buffers a launch compares.
_MOST_ELEMENTS = 256

#: The attributes and functions that tell nothing of a buffer's contents.
LAYOUT_NAMES = {
    *("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "device", "typecode"),
    *("format", "len", "__len__", "dim", "numel", "stride", "element_size", "ndimension"),
    *("nelement", "is_cuda", "is_contiguous", "result_type", "finfo", "iinfo", "empty_like"),
    *("zeros_like", "ones_like"),
}

Test = Callable[[], bool]

_is_buffer: WeakKeyDictionary[type, bool] = WeakKeyDictionary()
#: Arrays that were found to be reachable through one view alone, by id.
_private: WeakValueDictionary[int, Any] = WeakValueDictionary()
_PRIVATE_VIEW = np.empty(1)[:]


def is_buffer(item: Any) -> bool:
    """Whether an object keeps numbers in memory of its own, which may change in place."""
    cls = type(item)
    known = _is_buffer.get(cls)
    if known is None:
        known = hasattr(cls, "__dlpack__") or hasattr(cls, "__cuda_array_interface__")
        if issubclass(cls, bytes | np.generic):
            known = issubclass(cls, np.void)  # a record is a view of its array
        elif not known and not is_internal(cls.__module__):
            with contextlib.suppress(TypeError), memoryview(item):
                known = True
        _is_buffer[cls] = known
    return known


def is_tensor(item: Any) -> bool:
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def _owner(item: Any) -> Any:
    """Return the object whose memory a view shows."""
    while True:
        inner = item.obj if type(item) is memoryview else getattr(item, "base", None)
        if inner is None or not (is_buffer(inner) or hasattr(inner, "__array_interface__")):
            return item
        item = inner


def _is_writable(item: Any) -> bool:
    if isinstance(item, np.ndarray | np.void):
        return bool(item.flags.writeable)
    if type(item).__module__.startswith("jax"):
        return False
    return not _is_on_host(item) or is_tensor(item) or not memoryview(item).readonly


def _is_on_host(item: Any) -> bool:
    if is_tensor(item):
        return bool(item.is_cpu) and not item.is_sparse
    return isinstance(item, np.ndarray) or not (
        hasattr(type(item), "__dlpack__") or hasattr(type(item), "__cuda_array_interface__")
    )


def _has_private_base(item: Any) -> bool:
    """`reshape`, `linspace` and `load` give a view of an array that nothing else refers to."""
    if not isinstance(item, np.ndarray) or type(item.base) is not np.ndarray:
        return False
    if item.base.base is None and sys.getrefcount(item.base) == sys.getrefcount(_PRIVATE_VIEW.base):
        _private[id(item.base)] = item.base
    return id(item.base) in _private


def _size(item: Any) -> int:
    if is_tensor(item):
        return int(item.numel() * item.element_size())
    return int(item.nbytes if hasattr(item, "nbytes") else memoryview(item).nbytes)


def _layout_test(item: Any) -> Test:
    if is_tensor(item) and not item.is_sparse:  # `t.data = other` moves it, and keeps its version
        place = item.data_ptr(), item.shape, item.stride(), item.dtype
        return lambda: (item.data_ptr(), item.shape, item.stride(), item.dtype) == place
    if hasattr(item, "dtype"):
        shape, dtype = item.shape, item.dtype
        return lambda: item.shape == shape and item.dtype == dtype
    size = _size(item)
    return lambda: _size(item) == size


def _bytes_test(item: Any) -> Test:
    if isinstance(item, np.ndarray | np.void):
        seen, shape, dtype = item.tobytes(), item.shape, item.dtype
        if type(item) is np.ndarray and item.flags.c_contiguous:
            begins: Any = seen.startswith  # it compares in place, with no copy
            return lambda: item.shape == shape and item.dtype is dtype and begins(item)
        return lambda: item.tobytes() == seen and item.shape == shape and item.dtype == dtype
    seen = bytes(memoryview(item))
    return lambda: bytes(memoryview(item)) == seen


def _tensor_test(tensor: Any) -> Test | None:
    address, shape, steps = tensor.data_ptr(), tensor.shape, tensor.stride()
    is_in_place = _layout_test(tensor)
    if not address:
        return is_in_place
    if tensor.is_cpu and _size(tensor) <= MAX_COMPARED_BYTES:
        # Writes through `.numpy()` and `.data` leave the version as it is, so look at the memory.
        size = tensor.element_size()
        span = size * (1 + sum((n - 1) * step for n, step in zip(shape, steps, strict=True)))
        memory = (ctypes.c_char * span).from_address(address)
        view = np.ndarray(shape, f"V{size}", memory, strides=[size * step for step in steps])
        seen = view.tobytes()
        return lambda: is_in_place() and view.tobytes() == seen

    def has_version() -> bool:
        # torch fixes the size of the memory that it shares with another library.
        return not tensor.is_inference() and tensor.untyped_storage().resizable()

    if not has_version():
        return None
    version = version_of(tensor)
    return lambda: version_of(tensor) == version and is_in_place() and has_version()


def contents_test(item: Any) -> Test | None:
    """Return a test of whether a buffer still holds what it does now, if there is a quick one."""
    if is_tensor(item):
        return None if item.is_sparse else _tensor_test(item)
    if not _is_writable(item):
        owner = item if _has_private_base(item) else _owner(item)
        if not _is_writable(owner):
            if not isinstance(owner, np.ndarray):
                return lambda: True
            return lambda: not owner.flags.writeable
    if _is_on_host(item) and _size(item) <= MAX_COMPARED_BYTES:
        return _bytes_test(item)
    return None


def _refusal(item: Any) -> Refusal:
    name = "array" if isinstance(item, np.ndarray) else type(item).__name__
    if is_tensor(item):
        problem = "has no version that follows its writes, as it is an inference tensor or shared"
        advice = "Pass it as an argument, or capture a .clone() made outside inference mode."
    elif not _is_on_host(item):
        problem = "is on a device"
        advice = "Pass it as an argument, or capture a NumPy copy of it."
    else:
        problem = (
            f"is {'writable' if _is_writable(item) else 'a view of writable memory'} and has "
            f"{_size(item):,} bytes, of which a launch compares at most {MAX_COMPARED_BYTES:,}"
        )
        advice = (
            "Pass it as an argument, or make it read-only: "
            "table = np.array(table); table.flags.writeable = False."
        )
    return Refusal(
        f"a launch could not tell whether this captured {name} has changed: it {problem}\n{advice}"
    )


def read_only(item: Any) -> Refusal:
    name = "NumPy array" if isinstance(item, np.ndarray) else type(item).__name__
    return Refusal(
        f"this {name} was captured by the kernel, so it is read-only\n"
        "Pass it as an argument to write to it."
    )


def _element(holder: Any, key: Any) -> Any:
    """Return a view of the one element of a NumPy array that `key` picks, or else `holder`."""
    parts = key if type(key) is tuple else (key,)
    if isinstance(holder, np.ndarray) and all(isinstance(n, int | np.integer) for n in parts):
        return holder[(*parts, ...)]
    return holder


class Buffers:
    """The buffers that a kernel can reach, and what it has read of each. All are by id."""

    def __init__(self) -> None:
        self.reached: dict[int, Any] = {}
        self._owners: set[int] = set()
        self._contents: dict[int, Test] = {}
        self._layouts: dict[int, Test] = {}
        #: The views of a buffer whose contents are watched.
        self._derived: set[int] = set()
        self._elements = 0

    def add(self, item: Any) -> None:
        self.reached[id(item)] = item
        self._owners.add(id(_owner(item)))

    def shares_memory(self, item: Any) -> bool:
        """Whether this is a captured buffer, or a view of one."""
        return bool(self._owners) and is_buffer(item) and id(_owner(item)) in self._owners

    def read_layout(self, item: Any) -> None:
        if id(item) in self.reached and id(item) not in self._layouts:
            self._layouts[id(item)] = _layout_test(item)

    def read(self, item: Any) -> None:
        """Note that the kernel read the contents of `item`, if that is a captured buffer."""
        if id(item) in self.reached and not self.try_to_read(item):
            raise _refusal(item)

    def try_to_read(self, item: Any) -> bool:
        if id(item) not in self._contents and id(item) not in self._derived:
            if (test := contents_test(item)) is None:
                return False
            self._contents[id(item)] = test
        return True

    def read_part(self, holder: Any, part: Any, key: Any = None) -> None:
        """Note that the kernel took an item or a view. Of a large buffer, only that is watched."""
        is_small = _is_on_host(holder) and _size(holder) <= MAX_COMPARED_BYTES
        if not is_small and is_buffer(part) and _is_view(part, holder):
            self.read_layout(holder)
        elif self.try_to_read(holder):
            if id(part) in self.reached and _is_view(part, holder):
                self._derived.add(id(part))
        else:
            self._elements += 1
            element = _element(holder, key) if self._elements <= _MOST_ELEMENTS else holder
            self.read_layout(holder)
            self.add(element)
            self.read(element)

    def was_written(self, item: Any) -> bool:
        return id(item) in self._contents and not self._contents[id(item)]()

    def tests(self) -> list[Test]:
        """Return what a launch must ask."""
        # Watch all tiny buffers, since no hook sees Python unpack one or use it as an index.
        for key, item in self.reached.items():
            if key not in self._layouts and _is_on_host(item) and _size(item) <= _TINY_BYTES:
                self.try_to_read(item)
        return [*(self._layouts | self._contents).values()]


def _is_view(part: Any, holder: Any) -> bool:
    if is_tensor(holder):
        return is_tensor(part) and part._base is not None
    return _owner(part) is _owner(holder)

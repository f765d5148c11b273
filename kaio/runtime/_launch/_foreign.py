"""Binds a call to foreign code: a kernel that kaio did not trace, known only by its parameters."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kaio import ir
from kaio._torch_hooks import in_autograd_function
from kaio.runtime._arrays._staging import Region, plan_regions
from kaio.runtime._launch._executable import Executable
from kaio.runtime._launch._general import Binding
from kaio.runtime._launch._parameters import FLOATS, pack_parameter
from kaio.runtime._launch._wrapper import FLOAT_CODES, INTEGER_CODES, WrapperWriter
from kaio.runtime._launch._written_pointers import Writes
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._libraries import is_tensor


class ForeignBinding(Binding):
    """`given` has each parameter's name, its declaration, and the argument."""

    def __init__(
        self,
        executable: Executable,
        given: list[tuple[str, ir.Param, Any]],
        is_open: Callable[[], bool],
        find_writes: Callable[[], Writes],
    ) -> None:
        self._executable, self._given, self.is_current = executable, given, is_open
        self._packed = [pack_parameter(*item) for item in given]
        self.arrays = [array for each in self._packed for _, array in each.pointers]
        # The code may write through any pointer, so every writable host array is copied back. For
        # tensors, read the PTX to find out, since autograd fails if it is told of a write that did
        # not happen.
        self._maybe_written, unwritten = set[str](), set[str]()
        for (_, param, _), packed in zip(given, self._packed, strict=True):
            for _, array in packed.pointers:
                if is_tensor(array.value) and param.name not in find_writes().certain:
                    is_possible = param.name in find_writes().possible
                    (self._maybe_written if is_possible else unwritten).add(array.path)
        self._writable = {array.path for array in self.arrays if not array.read_only}
        self.written = self.reported = self._writable - unwritten
        # In an autograd.Function, leave uncertain writes to its author's `mark_dirty`.
        if self._maybe_written and in_autograd_function():
            self.reported = self.written - self._maybe_written

    def resolve(self, device: DeviceState) -> tuple[Executable, list[Region]]:
        return self._executable, plan_regions(self.arrays, self._writable)

    def parameters(self) -> list[bytes]:
        return [each.resolved() for each in self._packed]

    def wrapper_writer(self) -> WrapperWriter | None:
        writer = WrapperWriter(self.written, self._maybe_written)
        names = writer.source.unpack("args", len(self._given))
        for name, (path, param, value), packed in zip(
            names, self._given, self._packed, strict=True
        ):
            if not packed.pointers:
                writer.source.require_type(name, value)
                writer.parameters.append(_scalar(writer, name, path, param, value))
            elif (array := packed.pointers[0][1]).value is value:
                address, *_ = writer.add_array(name, array, array.spec._replace(aligned=False))
                writer.parameters.append(("q", address))
            else:  # a struct that holds arrays
                return None
        writer.arrays.finish()
        return writer


def _scalar(
    writer: WrapperWriter, name: str, path: str, param: ir.Param, value: Any
) -> tuple[str, str]:
    if param.type in FLOATS and type(value) is float:
        return FLOAT_CODES[FLOATS[param.type].name], name
    if param.type.is_integer and type(value) is int and param.nbytes <= 8:
        return INTEGER_CODES[f"{'i' if value < 0 else 'u'}{param.type.bits}"], name
    if isinstance(value, np.generic) and value.dtype.kind in "iu":
        return INTEGER_CODES[f"{value.dtype.kind}{8 * value.itemsize}"], name
    if type(value) is np.float32:
        return FLOAT_CODES["f32"], name
    encode = writer.source.refer(functools.partial(_without_pointers, path, param))
    return f"{param.nbytes}s", f"{encode}({name})"


def _without_pointers(path: str, param: ir.Param, value: Any) -> bytes | None:
    """Return a parameter's bytes. If it holds an array, return None so that the wrapper fails."""
    packed = pack_parameter(path, param, value)
    return None if packed.pointers else packed.data

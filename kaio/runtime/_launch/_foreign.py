"""Launches code that kaio did not trace, of which only the declared parameter types are known."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from kaio import ir
from kaio.runtime._arrays._describe import announce_writes
from kaio.runtime._arrays._staging import plan_regions
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._launch._config import Setup
from kaio.runtime._launch._executable import Executable
from kaio.runtime._launch._general import choose_device, run, wants_wrapper
from kaio.runtime._launch._launchable import Wrapper
from kaio.runtime._launch._parameters import FLOATS, Packed, pack_parameter
from kaio.runtime._launch._wrapper import FLOAT_CODES, INTEGER_CODES, Writer
from kaio.runtime._launch._written_pointers import Writes
from kaio.runtime._queue import _torch

#: Each parameter's name, its declaration, and the argument.
Given = list[tuple[str, ir.Param, Any]]


def launch_foreign(
    executable: Executable,
    given: Given,
    setup: Setup,
    grid: Dim3,
    is_open: Callable[[], bool],
    find_writes: Callable[[], Writes],
) -> Wrapper | None:
    parameters = [pack_parameter(*item) for item in given]
    arrays = [array for parameter in parameters for _, array in parameter.pointers]
    choose_device(arrays, executable.device)
    # The code may write through any pointer, so all that can be copied back is. But autograd
    # fails if told of a write that did not happen, so for a tensor it is worth finding out.
    written = {array.path for array in arrays if not array.read_only}
    doubtful, unwritten = set(), set()
    for (_, param, _), parameter in zip(given, parameters, strict=True):
        for _, array in parameter.pointers:
            if _torch.is_tensor(array.value) and param.name not in find_writes().certain:
                doubtful.add(array.path)
                if param.name not in find_writes().possible:
                    unwritten.add(array.path)
    regions = plan_regions(arrays, written)
    start = executable.prepare(setup, waits=bool(regions))
    if 0 in grid:
        return None

    def pack() -> bytes:
        return executable.pack([parameter.resolved() for parameter in parameters])

    # Within an autograd.Function, its author declares what is written in place, with mark_dirty.
    silent = doubtful if doubtful and _torch.in_autograd_function() else unwritten
    announce_writes(array for array in arrays if array.path not in silent)
    run(executable, setup, grid, start, pack, arrays, regions, written - unwritten)
    if not wants_wrapper(executable, regions):
        return None
    writer = _write(given, parameters, written - unwritten, doubtful - unwritten)
    return None if writer is None else writer.finish(setup, executable, start, is_open)


def _write(
    given: Given, parameters: list[Packed], written: Collection[str], doubtful: Collection[str]
) -> Writer | None:
    writer = Writer(written, doubtful)
    names = writer.source.unpack("args", len(given))
    for name, (path, param, value), packed in zip(names, given, parameters, strict=True):
        if not packed.pointers:
            writer.source.require_type(name, value)
            writer.parameters.append(_scalar(writer, name, path, param, value))
        elif (array := packed.pointers[0][1]).value is value:
            address, *_ = writer.arrays.add(name, array, array.spec._replace(aligned=False))
            writer.parameters.append(("q", address))
        else:  # a struct that holds arrays
            return None
    writer.arrays.finish()
    return writer


def _scalar(writer: Writer, name: str, path: str, param: ir.Param, value: Any) -> tuple[str, str]:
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
    """For a value that holds an array, give what the wrapper fails to pack."""
    packed = pack_parameter(path, param, value)
    return None if packed.pointers else packed.data

"""Has a compiled XLA program call back into Python with its own buffers."""

import functools
import threading
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from kaio._errors import ArgumentError
from kaio._operators._jax import _abi
from kaio._operators._jax._sharding import result_type, sharded_like
from kaio._operators._views import Result
from kaio._types._layout import Layout, layout_of
from kaio.runtime import Device
from kaio.runtime._arrays._descriptor import ArrayDescriptor, ArrayHandle
from kaio.runtime._arrays._dlpack import bits_at
from kaio.runtime._backends._host import native_element_type

_TARGET = "kaio_call"

#: Queues the work, given the inputs and the results as arrays that a launch takes.
Work = Callable[[list[Any], list[Any]], object]


class _Call(NamedTuple):
    work: Work
    inputs: list[Layout]
    results: list[Layout]


_lock = threading.Lock()
# Compiled programs refer to these by number. XLA never says when it drops a program, so they are
# kept until the process ends.
_calls: dict[int, _Call] = {}
_numbers: dict[Hashable, int] = {}


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | jax.core.Tracer | np.ndarray)


def layout(array: Any, what: str) -> Result:
    """Return the dtype and shape of an array as JAX would hold it."""
    dtype = array.dtype
    if not jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    return Result(native_element_type(dtype, what), tuple(array.shape))


def call(
    name: str,
    key: Hashable,
    work: Work,
    inputs: Sequence[Any],
    results: Sequence[Result],
    aliases: dict[int, int],
) -> list[Any]:
    """Emit a call of `work`, and return its results. Equal keys must mean the same work.

    `aliases` maps an input's position to that of the result that starts with its values. XLA copies
    the input if it is still needed.
    """
    given = tuple(layout(each, "an input") for each in inputs)
    with _lock:
        _register()
        if (number := _numbers.get((key, given, *results))) is None:
            # A program from another process may hold any number. The checksum keeps it from
            # matching an unrelated call.
            checksum = zlib.crc32(repr((name, given, results)).encode())
            number = _numbers[key, given, *results] = len(_calls) << 32 | checksum
            read = [layout_of(*each) for each in given]
            _calls[number] = _Call(work, read, [layout_of(*each) for each in results])
    shapes = [result_type(shape, dtype.dtype, inputs) for dtype, shape in results]
    function = functools.partial(
        jax.ffi.ffi_call(_TARGET, shapes, input_output_aliases=aliases, vmap_method="sequential"),
        number=np.int64(number),
    )
    usual = [jax.dtypes.canonicalize_dtype(each.dtype) for each in shapes]
    if usual == [each.dtype for each in shapes]:
        made = function(*inputs)
    else:  # the kernel writes 64-bit values, which are then narrowed as JAX does
        arrays = [*map(jax.numpy.asarray, inputs)]
        with jax.enable_x64(True):
            made = [x.astype(dtype) for x, dtype in zip(function(*arrays), usual, strict=True)]
    return [sharded_like(each, inputs) for each in made]


@functools.cache
def _register() -> list[Any]:
    """Return the handlers, which the cache keeps alive."""
    handlers = []
    for platform, run in (("cpu", _run_on_host), ("CUDA", _run_on_gpu)):
        handlers.append(_abi.Function(functools.partial(_handle, run)))
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handlers[-1]), platform=platform)
    return handlers


def _handle(run: Callable[[_Call, Any], None], address: int) -> int | None:
    frame = _abi.CallFrame.from_address(address)
    try:
        extension = frame.extension and _abi.Extension.from_address(frame.extension)
        if extension and extension.type == _abi.METADATA_EXTENSION:
            metadata = extension.metadata[0]
            (metadata.version.major, metadata.version.minor), metadata.traits = _abi.VERSION, 0
        elif call := _calls.get(frame.attributes.items[0][0].value[0]):
            run(call, frame)
        else:
            raise ArgumentError("this program was traced by another process: trace it again here")
    except BaseException as error:  # ctypes would swallow it, and return a garbage pointer to XLA
        return _abi.create_error(frame, f"{type(error).__name__}: {error}")
    return None


def _run(call: _Call, frame: Any, wrap: Callable[[Layout, int, bool], Any]) -> None:
    inputs = zip(call.inputs, _abi.addresses(frame.arguments), strict=True)
    results = zip(call.results, _abi.addresses(frame.results), strict=True)
    call.work([wrap(*each, True) for each in inputs], [wrap(*each, False) for each in results])


def _run_on_host(call: _Call, frame: Any) -> None:
    def wrap(layout: Layout, address: int, read_only: bool) -> Any:
        return bits_at(None, layout, address, read_only).view(layout.dtype.dtype)

    _run(call, frame, wrap)


def _run_on_gpu(call: _Call, frame: Any) -> None:
    ordinal, stream = _abi.gpu_and_stream(frame)
    device = _gpu(ordinal)

    def wrap(layout: Layout, address: int, read_only: bool) -> ArrayHandle:
        array = ArrayDescriptor(layout, address, device, stream)
        array.read_only = read_only
        return ArrayHandle(array)

    _run(call, frame, wrap)


_gpu = functools.cache(Device)

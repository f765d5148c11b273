"""Has XLA call Python on its own buffers, while it runs a compiled program."""

import functools
import threading
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.backend
import numpy as np

from kaio import ir
from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType
from kaio.jax import _abi
from kaio.jax._sharding import result_type, sharded_like
from kaio.runtime import Device
from kaio.runtime._arrays._lent import Lent, LentLayout
from kaio.runtime._backends._host import bytes_at, native_element_type

_TARGET = "kaio_call"

#: An array's element type and shape.
Layout = tuple[ScalarType, tuple[int, ...]]
#: Queues the work, given the inputs and the results as arrays that a launch takes.
Work = Callable[[list[Any], list[Any]], object]


class _Call(NamedTuple):
    work: Work
    inputs: list[LentLayout]
    results: list[LentLayout]


_lock = threading.Lock()
# Compiled programs hold these by number, and XLA does not say when it drops one.
_calls: dict[int, _Call] = {}
_numbers: dict[Hashable, int] = {}


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | jax.core.Tracer | np.ndarray)


def layout(array: Any, what: str) -> Layout:
    """Return that of an array as JAX would hold it."""
    dtype = array.dtype
    if not jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    return native_element_type(dtype, what), tuple(array.shape)


def default_target() -> ir.Target:
    """Return the target that launches will have. It opens no GPU if JAX has one, since each rank
    of a job would take memory on the first."""
    device = jax.extend.backend.get_default_device()
    if device.platform == "cpu":
        return Device().info().target
    return ir.Target.for_device(*map(int, device.compute_capability.split(".")))


def call(
    name: str,
    key: Hashable,
    work: Work,
    inputs: Sequence[Any],
    results: Sequence[Layout],
    aliases: dict[int, int],
) -> list[Any]:
    """Return the results of `work`. Calls with an equal key and like arrays do the same work.

    `aliases` maps an input to the result that starts with its values. XLA copies it if it must.
    """
    given = tuple(layout(each, "an input") for each in inputs)
    with _lock:
        _register()
        if (number := _numbers.get((key, given, *results))) is None:
            # The checksum keeps a program from another process from running some other call here.
            checksum = zlib.crc32(repr((name, given, results)).encode())
            number = _numbers[key, given, *results] = len(_calls) << 32 | checksum
            read = [LentLayout(*each, read_only=True) for each in given]
            _calls[number] = _Call(work, read, [LentLayout(*each, False) for each in results])
    shapes = [result_type(shape, dtype.dtype, inputs) for dtype, shape in results]
    function = functools.partial(
        jax.ffi.ffi_call(_TARGET, shapes, input_output_aliases=aliases, vmap_method="sequential"),
        number=np.int64(number),
    )
    usual = [jax.dtypes.canonicalize_dtype(each.dtype) for each in shapes]
    if usual == [each.dtype for each in shapes]:
        made = function(*inputs)
    else:  # the work writes 64 bits, which are then narrowed as JAX's own results are
        arrays = [*map(jax.numpy.asarray, inputs)]
        with jax.enable_x64(True):
            made = [x.astype(dtype) for x, dtype in zip(function(*arrays), usual, strict=True)]
    return [sharded_like(each, inputs) for each in made]


def without_derivative(name: str, function: Callable[..., Any], advice: str) -> Any:
    def refuse(*_: Any) -> None:
        raise ArgumentError(
            f"{name} has no backward, so JAX can't differentiate it: {advice}pass its inputs "
            "through jax.lax.stop_gradient"
        )

    guarded = jax.custom_jvp(function)
    guarded.defjvp(refuse)
    return guarded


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
    except BaseException as error:  # ctypes would drop it, and hand XLA a wild pointer
        return _abi.create_error(frame, f"{type(error).__name__}: {error}")
    return None


def _run(call: _Call, frame: Any, wrap: Callable[[LentLayout, int], Any]) -> None:
    call.work(
        [*map(wrap, call.inputs, _abi.addresses(frame.arguments))],
        [*map(wrap, call.results, _abi.addresses(frame.results))],
    )


def _run_on_host(call: _Call, frame: Any) -> None:
    _run(call, frame, _host_array)


def _host_array(lent: LentLayout, address: int) -> Any:
    memory = bytes_at(address, lent.nbytes) if lent.nbytes else np.empty(0, np.uint8)
    array = memory.view(lent.specs[0].dtype.dtype).reshape(lent.shape)
    array.flags.writeable = not lent.read_only
    return array


def _run_on_gpu(call: _Call, frame: Any) -> None:
    ordinal, stream = _abi.gpu_and_stream(frame)
    device = _gpu(ordinal)
    _run(call, frame, lambda lent, address: Lent(lent, address, device, stream))


_gpu = functools.cache(Device)

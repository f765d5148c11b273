"""The general launch path, which takes anything and explains what it refuses."""

import struct
from collections.abc import Callable, Collection
from typing import NamedTuple

from kaio._errors import ArgumentError
from kaio._types._signature import ArraySpec, Signature, leaves
from kaio.runtime._arrays._describe import ArrayArgument, announce_writes, dependencies
from kaio.runtime._arrays._staging import Region, plan_regions
from kaio.runtime._backends._backend import Dim3, Start
from kaio.runtime._backends._profiling import active_probe
from kaio.runtime._device import Device
from kaio.runtime._launch._arguments import Arguments, ScalarArgument
from kaio.runtime._launch._config import Setup
from kaio.runtime._launch._executable import Executable
from kaio.runtime._launch._launchable import Wrapper
from kaio.runtime._launch._wrapper import TracedWriter
from kaio.runtime._queue._dispatch import Foreign
from kaio.runtime._queue._streams import check_usable


class Compiled(NamedTuple):
    """A kernel traced from Python, ready on one device."""

    executable: Executable
    signature: Signature
    #: False once it must no longer be launched.
    is_current: Callable[[], bool]


def choose_device(arrays: list[ArrayArgument], asked: Device | None) -> Device:
    device, reason = asked, f"the launch is on {asked}"
    for array in arrays:
        if device is None and array.device is not None:
            device, reason = array.device, f"{array.path!r} is on {array.device}"
        elif array.device not in (None, device):
            raise ArgumentError(
                f"argument {array.path!r} is on the device {array.device}, but {reason}: "
                "put all the arrays on one device"
            )
    if active_probe.get() is None:
        return device or Device()
    if device and not device._backend.synchronous:
        raise ArgumentError(f"a profile comes from the simulator, and {reason}: pass NumPy arrays")
    return device or Device("sim")


def aliased_pairs(
    arrays: list[ArrayArgument], signature: Signature
) -> list[tuple[ArrayArgument, ArrayArgument]]:
    """Return the pairs of a cached read and a write that overlap, which the code forbids."""
    read = [array for array in arrays if array.path in signature.read_only]
    written = [array for array in arrays if array.path in signature.written]
    return [(first, second) for first in read for second in written if first.overlaps(second)]


def launch_traced(
    arguments: Arguments,
    setup: Setup,
    grid: Dim3,
    compile_for: Callable[[Device, bool], Compiled],
) -> Wrapper | None:
    """Launch what `compile_for(device, distinct)` gives for the arguments as they then are."""
    arrays = arguments.arrays
    device = choose_device(arrays, setup.device)
    specs = arguments.specs()
    compiled = optimistic = compile_for(device, True)
    # Only now is it known what is written, which decides how host arrays travel.
    regions = plan_regions(arrays, compiled.signature.written)
    aliased = bool(aliased_pairs(arrays, compiled.signature))
    if aliased or (regions and specs != arguments.specs()):
        compiled = compile_for(device, not aliased)
    executable, signature = compiled.executable, compiled.signature
    start = executable.prepare(setup, waits=bool(regions))
    if 0 in grid:
        return None
    assumed = [spec for name, root in signature.arguments for _, spec in leaves(name, root)]

    def pack() -> bytes:
        parameters, words = [], {}
        for leaf, spec in zip(arguments.leaves, assumed, strict=True):
            if isinstance(leaf, ScalarArgument):
                parameters.append(leaf.data)
            elif isinstance(spec, ArraySpec):
                words[leaf.path] = leaf.address, *leaf.shape, *leaf.strides[: spec.open_strides]
                parameters += [struct.pack("<q", word) for word in words[leaf.path]]
        parameters += [encode(*words[path]) for path, encode in executable.tensor_maps]
        return executable.pack(parameters)

    announce_writes(array for array in arrays if array.path in signature.written)
    run(executable, setup, grid, start, pack, arrays, regions, signature.written)
    if not wants_wrapper(executable, regions) or not (
        setup.device or any(a.device for a in arrays)
    ):
        return None  # with no device given, the default one may change
    writer = TracedWriter(arguments, assumed, optimistic.signature, aliased)
    return writer.finish(setup, executable, start, compiled.is_current)


def wants_wrapper(executable: Executable, regions: list[Region]) -> bool:
    """Many kernels run only once, and a first result should not wait for a wrapper."""
    is_first, executable.has_run = not executable.has_run, True
    return not (is_first or regions)


def run(
    executable: Executable,
    setup: Setup,
    grid: Dim3,
    start: Start,
    pack: Callable[[], bytes],
    arrays: list[ArrayArgument],
    regions: list[Region],
    written: Collection[str],
) -> None:
    """Copy host arrays in, launch in order with the device arrays' other work, and copy back."""
    dispatcher, backend = executable.device._dispatcher, executable.device._backend
    if setup.stream is not None:
        check_usable(executable.device, setup.stream)
    executable.dump()

    def work(stream: int) -> None:
        if regions and backend.is_capturing(stream):
            path = next(array.path for array in arrays if array.host is not None)
            raise ArgumentError(
                f"argument {path!r} is a host array, which a CUDA graph can't capture: "
                "move it to the device first"
            )
        try:
            for region in regions:
                region.upload(dispatcher, stream)
            start(grid, stream, pack())
            if regions:
                backend.synchronize(stream)
            if executable.signature is None:
                for region in regions:
                    region.check_unwritten(backend, stream)
            for region in regions:
                region.download(backend, stream, written)
        finally:
            for region in regions:
                region.release()

    accesses, foreign = dependencies((array, array.path in written) for array in arrays)
    executable.submit(work, setup.stream, accesses, [*foreign, Foreign(executable, None)])

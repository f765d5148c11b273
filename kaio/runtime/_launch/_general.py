"""The general launch path. It accepts any valid call, and explains what is wrong with others."""

import abc
from collections.abc import Callable, Collection

from kaio._errors import ArgumentError
from kaio.runtime._arrays._adapters import report_writes
from kaio.runtime._arrays._descriptor import ArrayDescriptor, dependencies
from kaio.runtime._arrays._staging import Region
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._backends._profiling import active_probe
from kaio.runtime._launch._config import Setup
from kaio.runtime._launch._executable import Executable, Wrapper
from kaio.runtime._launch._wrapper import WrapperWriter
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._dispatch import Foreign
from kaio.runtime._queue._streams import check_usable


class Binding(abc.ABC):
    """The arguments of one call, matched to the parameters of traced or of foreign code."""

    arrays: list[ArrayDescriptor]
    #: The paths of the arrays that the code may write, and of those to report to autograd.
    #: `resolve` sets these and `is_current`.
    written: Collection[str]
    reported: Collection[str]
    #: Returns False once the code is stale: a captured value changed, or its module was closed.
    is_current: Callable[[], bool]

    @abc.abstractmethod
    def resolve(self, device: DeviceState) -> tuple[Executable, list[Region]]:
        """Return the code to launch, and the regions in which host arrays are staged."""

    @abc.abstractmethod
    def parameters(self) -> list[bytes]:
        """Return the PTX parameters, once the host arrays have their addresses on the device."""

    @abc.abstractmethod
    def wrapper_writer(self) -> WrapperWriter | None:
        """Generate a wrapper's checks and parameters for calls like this, or return None."""


def choose_device(arrays: list[ArrayDescriptor], asked: DeviceState | None) -> DeviceState:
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
        return device or DeviceState()
    if device and not device._backend.synchronous:
        raise ArgumentError(f"a profile comes from the simulator, and {reason}: pass NumPy arrays")
    return device or DeviceState("sim")


def launch(binding: Binding, setup: Setup, grid: Dim3) -> Wrapper | None:
    """Copy host arrays in, launch in order with the device arrays' other work, and copy back.

    Return a wrapper for calls like this one, if it is worth making.
    """
    arrays = binding.arrays
    device = choose_device(arrays, setup.device)
    executable, regions = binding.resolve(device)
    start = executable.prepare(setup, waits=bool(regions))
    if 0 in grid:
        return None
    report_writes(array for array in arrays if array.path in binding.reported)
    if setup.stream is not None:
        check_usable(device, setup.stream)
    executable.dump()
    backend = device._backend

    def work(stream: int) -> None:
        if regions and backend.is_capturing(stream):
            path = next(array.path for array in arrays if array.host is not None)
            raise ArgumentError(
                f"argument {path!r} is a host array, which a CUDA graph can't capture: "
                "move it to the device first"
            )
        try:
            for region in regions:
                region.upload(device._dispatcher, stream)
            start(grid, stream, executable.pack(binding.parameters()))
            if regions:
                backend.synchronize(stream)
            if executable.signature is None:
                for region in regions:
                    region.check_unwritten(backend, stream)
            for region in regions:
                region.download(backend, stream, binding.written)
        finally:
            for region in regions:
                region.release()

    accesses, foreign = dependencies((array, array.path in binding.written) for array in arrays)
    executable.submit(work, setup.stream, accesses, [*foreign, Foreign(executable, None)])
    if probe := active_probe.get():
        probe.signature = executable.signature
    # Generate no wrapper at the first launch, since many kernels run only once.
    is_first, executable.has_run = not executable.has_run, True
    # Nor if neither the launch nor an array names the device, since the default may change.
    if is_first or regions or not (setup.device or any(array.device for array in arrays)):
        return None
    writer = binding.wrapper_writer()
    return None if writer is None else writer.finish(setup, executable, start, binding.is_current)

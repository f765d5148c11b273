"""Finds a device by its name, and holds what the rest of the runtime needs of it."""

import functools
import numbers
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self, cast

from kaio import ir
from kaio._errors import DeviceNotFoundError, ValidationError
from kaio.runtime._backends._backend import Backend, Image
from kaio.runtime._queue._dispatch import Dispatcher
from kaio.runtime._queue._untraced import untraced

_SPELLINGS = 'write 0 or "cuda:0" for a GPU, and "sim" or "sim:sm_80" for the simulator'
_SIMULATED_TARGET = "sm_90a"
_CACHED_IMAGES = 256
#: Options may follow a name as `str(device)` writes them, so that KAIO_DEVICE can set them too.
_OPTION = "(?:checks=False|gpu_code=True)"

_lock = threading.RLock()
_devices: dict[tuple[str, bool, bool], "DeviceState"] = {}


class DeviceState:
    """The base class of `Device`, which adds the methods that make buffers, streams and modules."""

    #: The `Device` class, which sets this at import. Every instance is made of that class, so lower
    #: layers can return devices to users without importing it.
    _public_class: ClassVar[type["DeviceState"]]
    _name: str
    _checks: bool
    _gpu_code: bool
    _backend: Backend
    _dispatcher: Dispatcher
    #: Loads PTX that is never closed explicitly. An evicted image stays loaded while it is in use.
    _cached_image: Callable[[str], Image]

    @untraced
    def __new__(
        cls,
        which: "int | str | DeviceState | None" = None,
        *,
        checks: bool = True,
        gpu_code: bool = False,
    ) -> Self:
        if isinstance(which, DeviceState):
            checks, gpu_code = checks and which._checks, gpu_code or which._gpu_code
            which = which._name
        with _lock:
            spelling = _default_name() if which is None else _canonical_name(which)
            name = spelling.partition(" ")[0]
            checks = checks and "checks=False" not in spelling
            gpu_code = gpu_code or "gpu_code=True" in spelling
            is_gpu = name.startswith("cuda")
            key = name, bool(checks) or is_gpu, bool(gpu_code) and not is_gpu
            if key not in _devices:
                device = object.__new__(DeviceState._public_class)
                device._open(*key)
                _devices[key] = device
            return cast(Self, _devices[key])

    def _open(self, name: str, checks: bool, gpu_code: bool) -> None:
        kind, _, detail = name.partition(":")
        if kind == "cuda":
            from kaio.runtime._backends._cuda._backend import CudaBackend

            self._backend = gpu = CudaBackend(int(detail))
            self._dispatcher = Dispatcher(gpu, gpu.foreign_graphs)
        else:
            from kaio.runtime._backends._simulator import SimulatorBackend

            self._backend = SimulatorBackend(ir.Target(detail), checks, gpu_code)
            self._dispatcher = Dispatcher(self._backend)
        self._name, self._checks, self._gpu_code = name, checks, gpu_code

        @functools.lru_cache(_CACHED_IMAGES)
        def cached_image(text: str) -> Image:
            return self._backend.load_ptx(text)

        self._cached_image = cached_image

    def _options(self) -> list[str]:
        return ["checks=False"] * (not self._checks) + ["gpu_code=True"] * self._gpu_code

    def __str__(self) -> str:
        return f"{self._name} ({', '.join(self._options())})" if self._options() else self._name

    def __repr__(self) -> str:
        return f"Device({', '.join([repr(self._name), *self._options()])})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), checks=self._checks, gpu_code=self._gpu_code), (
            self._name,
        )


def _canonical_name(which: object) -> str:
    if isinstance(which, numbers.Integral) and not isinstance(which, bool):
        return f"cuda:{which}"
    if isinstance(which, str):
        if match := re.fullmatch(r"cuda|(?:cuda:)?(-?\d{1,9})", which):
            return f"cuda:{int(match[1] or 0)}"
        if match := re.fullmatch(rf"sim(?::(.+?))?( \({_OPTION}(?:, {_OPTION})?\))?", which):
            try:
                return f"sim:{ir.Target(match[1] or _SIMULATED_TARGET)}{match[2] or ''}"
            except ValidationError as error:
                raise DeviceNotFoundError(f"there is no device {which!r}: {error}") from None
    raise DeviceNotFoundError(f"{which!r} does not name a device: {_SPELLINGS}")


def _default_name() -> str:
    chosen = os.environ.get("KAIO_DEVICE", "").strip()
    if not chosen:
        return _first_available()
    try:
        return _canonical_name(chosen)
    except DeviceNotFoundError as error:
        raise DeviceNotFoundError(f"KAIO_DEVICE: {error}") from None


@functools.cache
def _first_available() -> str:
    try:
        return DeviceState(0)._name
    except DeviceNotFoundError as error:
        warnings.warn(
            f"kaio is running on its CPU simulator, because {error}. "
            "Set KAIO_DEVICE=sim to choose the simulator and silence this.",
            RuntimeWarning,
            stacklevel=user_stack_level(),
        )
        return _canonical_name("sim")


def user_stack_level() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("kaio."):
        level, frame = level + 1, frame.f_back
    return level

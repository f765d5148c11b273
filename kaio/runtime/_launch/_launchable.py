"""`[grid, block]` and `configure`, which kernels and loaded functions share."""

import abc
import inspect
from typing import Any

import kaio
from kaio._cache import BoundedDict, make_room
from kaio._errors import InvalidConfigError
from kaio._types._binder import Binder
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._launch._config import Dims, Setup, as_block, as_grid, as_setup
from kaio.runtime._launch._executable import Wrapper
from kaio.runtime._launch._launcher import Launcher
from kaio.runtime._queue._streams import CudaStream, Stream
from kaio.runtime._queue._untraced import graph_break, untraced, untraced_methods

_CACHED_CONFIGURATIONS = 1024


class Launchable(abc.ABC):
    """The base class of `Kernel` and `Function`, which makes their launchers."""

    __name__: str

    def __init_subclass__(cls) -> None:
        untraced_methods(cls, quick=["over"])

    def __init__(self, name: str, signature: inspect.Signature, block: Dim3 | None) -> None:
        self.__name__ = name
        self.__signature__ = signature
        self._block = block
        self._binder = Binder(name, signature)
        # Every launch reads this, and CPython reads a plain dict faster than a subclass.
        self._launchers: dict[Any, Launcher] = {}
        self._wrappers = BoundedDict[Setup, list[Wrapper]](_CACHED_CONFIGURATIONS)

    @abc.abstractmethod
    def _launch(self, setup: Setup, grid: Dim3, values: tuple[Any, ...]) -> Wrapper | None:
        """Check everything and launch. Return a wrapper for calls like this one, if any."""

    def _spellings(self) -> str:
        name = self.__name__
        return f"{name}[grid, block](...) or {name}.configure(grid=..., block=...)(...)"

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise InvalidConfigError(f"a launch needs a grid and a block: write {self._spellings()}")

    @graph_break
    def __getitem__(self, config: tuple[Dims, Dims]) -> Launcher:
        """Return the launcher for `[grid, block]`. Each is an int, or a tuple of up to three.

        Raises:
            InvalidConfigError: The grid or the block is malformed, or is past a limit.
        """
        try:
            grid, block = config
            # Only plain ints may be keys, since 2.0 and True equal 2 and 1 but must be refused.
            if type(grid) is int is type(block) or (is_plain(grid) and is_plain(block)):
                return self._launchers[config]
        except (KeyError, TypeError, ValueError):
            pass
        if not isinstance(config, tuple) or len(config) != 2:
            raise InvalidConfigError(
                f"{self.__name__}[...] takes a grid and a block, not {config!r}: "
                f"write {self._spellings()}"
            )
        key = config if is_plain(grid) and is_plain(block) else None
        return self._launcher(as_grid(grid), Setup(as_block(block)), key)

    @untraced
    def configure(
        self,
        grid: Dims,
        block: Dims | None = None,
        *,
        cluster: Dims | None = None,
        shared_bytes: int = 0,
        stream: Stream | CudaStream | None = None,
        device: "kaio.Device | int | str | None" = None,
        cooperative: bool = False,
        dependent: bool = False,
    ) -> Launcher:
        """Make a launcher with any of the launch settings.

        Args:
            grid: The number of blocks: an int, or a tuple of up to three for x, y and z.
            block: The threads of a block, likewise. Leave it out if the kernel declares one.
            cluster: The blocks of a cluster, likewise. The grid must be a multiple of it.
            shared_bytes: The dynamic shared memory of each block.
            stream: A `Stream`, or any object with `__cuda_stream__`. By default the current one.
            device: Where to run. By default the arrays' device, or else `Device()`.
            cooperative: Require that all the blocks run at once.
            dependent: Let the kernel start while the one before it on the stream still runs. It
                waits for that one before it touches global memory. Before sm_90 this is ignored.

        Returns:
            A launcher, to be called with the kernel's arguments.

        Raises:
            InvalidConfigError: A setting is malformed, is past a limit, or differs from the one
                that the kernel declares.
            DeviceNotFoundError: There is no such device.
        """
        if block is None and self._block is None:
            raise InvalidConfigError(f"{self.__name__} declares no block, so pass block=...")
        shape = as_block(self._block if block is None else block)
        settings = shared_bytes, stream, device, cooperative, cluster, dependent
        key = as_grid(grid), as_setup(shape, *settings)
        if stream is not None:  # a cached launcher would keep the stream alive
            return self._launcher(*key, stream=stream)
        return self._launchers.get(("configure", key)) or self._launcher(*key, ("configure", key))

    @untraced
    def _launcher(self, grid: Dim3, setup: Setup, key: Any = None, stream: Any = None) -> Launcher:
        """Make a launcher, and cache it if there is a key."""
        if self._block not in (None, setup.block):
            raise InvalidConfigError(
                f"{self.__name__} was compiled for the block {self._block}, "
                f"and can't be launched with {setup.block}"
            )
        if (wrappers := self._wrappers.get(setup)) is None:
            wrappers = self._wrappers[setup] = []
        # Wrappers don't check for an empty grid, so its launcher gets none and takes the general
        # path.
        launcher = Launcher(self, grid, setup, [] if 0 in grid else wrappers, stream)
        if key is not None:
            make_room(self._launchers, _CACHED_CONFIGURATIONS)
            self._launchers[key] = launcher
        return launcher


def is_plain(dims: Any) -> bool:
    """Whether this is exactly an int or a tuple of ints, and so is safe to use as a cache key."""
    if type(dims) is not tuple:
        return type(dims) is int
    for size in dims:  # noqa: SIM110 (all() takes three times as long)
        if type(size) is not int:
            return False
    return True

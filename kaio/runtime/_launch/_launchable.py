"""`[grid, block]` and `configure`, which kernels and loaded functions share."""

import abc
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from kaio._errors import ArgumentError, InvalidConfigError
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._device import Device
from kaio.runtime._launch._config import Dims, Setup, as_block, as_grid, as_setup
from kaio.runtime._queue._untraced import graph_break, untraced, untraced_methods

Launcher = Callable[..., None]

#: Given a grid and a fallback, makes a launcher for calls like the one that the wrapper was made
#: for. That returns None once it has launched, and passes any other call on to the fallback.
Wrapper = Callable[[Dim3, Callable[..., Any]], Callable[..., Any]]

_CACHED_CONFIGURATIONS = 512
_WRAPPERS_PER_SETUP = 16
_VAR_POSITIONAL = inspect.Parameter.VAR_POSITIONAL


class _Local:
    """Stops cloudpickle before it reaches the handles that a launcher holds."""

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a launcher belongs to its process: send the kernel, and give it its grid over there"
        )


_LOCAL = _Local()


class Launchable(abc.ABC):
    """Builds launchers. A launch tries the wrappers of recent calls, then the general path."""

    __name__: str

    def __init_subclass__(cls) -> None:
        untraced_methods(cls, quick=["over"])

    def __init__(self, name: str, signature: inspect.Signature, block: Dim3 | None) -> None:
        self.__name__ = name
        self.__signature__ = signature
        self._block = block
        self._launchers: dict[Any, Launcher] = {}
        self._wrappers: dict[Setup, list[Wrapper]] = {}
        self._tails: dict[tuple[Any, ...], list[tuple[str, Any]]] = {}
        kinds = [parameter.kind for parameter in signature.parameters.values()]
        #: A call with this many positional arguments and no others needs no binding.
        self._plain_count = len(kinds) if max(kinds, default=0) < _VAR_POSITIONAL else -1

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
        """Return the launcher for `[grid, block]`."""
        try:
            grid, block = config
            # Only plain ints may be keys, since 2.0 and True would find the entries of 2 and 1.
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
        stream: Any = None,
        device: Device | int | str | None = None,
        cooperative: bool = False,
    ) -> Launcher:
        """Return a reusable launcher. `block` may be left out if the kernel declares one."""
        if block is None and self._block is None:
            raise InvalidConfigError(f"{self.__name__} declares no block, so pass block=...")
        shape = as_block(self._block if block is None else block)
        setup = as_setup(shape, shared_bytes, stream, device, cooperative, cluster)
        launcher = self._launcher(as_grid(grid), setup)
        vars(launcher)["_stream"] = stream  # its handle must stay valid
        return launcher

    @untraced
    def _launcher(self, grid: Dim3, setup: Setup, key: Any = None) -> Launcher:
        """Make a launcher. Under `key` goes whichever launcher suits the latest call best."""
        if self._block not in (None, setup.block):
            raise InvalidConfigError(
                f"{self.__name__} was compiled for the block {self._block}, "
                f"and can't be launched with {setup.block}"
            )
        if len(self._wrappers) >= _CACHED_CONFIGURATIONS:
            self._wrappers.clear()
        # An empty grid is checked like any other, but must never reach a wrapper's launch.
        wrappers = [] if 0 in grid else self._wrappers.setdefault(setup, [])
        plain_count = self._plain_count
        favourite: Wrapper | None = None
        first_try: Launcher

        @untraced
        def search(*args: Any, **kwargs: Any) -> None:
            nonlocal favourite, first_try
            if kwargs or len(args) != plain_count:
                args = self._in_order(args, kwargs)
            for wrapper in wrappers:
                if wrapper(grid, _decline)(*args) is None:
                    if wrapper is not favourite and plain_count >= 0:
                        favourite, first_try = wrapper, wrapper(grid, search)
                        self._publish(first_try, key, grid, setup)
                    return
            made = self._launch(setup, grid, args)
            if made is not None and made not in wrappers:
                wrappers[:] = [made, *wrappers[: _WRAPPERS_PER_SETUP - 1]]

        first_try = search

        def launcher(*args: Any, **kwargs: Any) -> None:
            first_try(*args, **kwargs)

        return self._publish(launcher, key, grid, setup)

    def _publish(self, launcher: Launcher, key: Any, grid: Dim3, setup: Setup) -> Launcher:
        launcher.__name__, launcher.__qualname__ = self.__name__, f"{self.__name__}.<launcher>"
        graph_break(launcher).__module__ = __name__
        vars(launcher).update(__signature__=self.__signature__, _local=_LOCAL)
        vars(launcher)["_configuration"] = self, grid, setup  # for kaio.profile
        if key is not None:
            if len(self._launchers) >= _CACHED_CONFIGURATIONS:
                self._launchers.clear()
            self._launchers[key] = launcher
        return launcher

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Return a value for each parameter. Each shape of call is checked only once."""
        shape = (len(args), *kwargs)
        tail = self._tails.get(shape)
        if tail is None:
            parameters = list(self.__signature__.parameters.values())
            try:
                self.__signature__.bind(*args, **kwargs)
            except TypeError as error:
                names = ", ".join(parameter.name for parameter in parameters)
                raise ArgumentError(
                    f"{self.__name__}({names}) takes {len(parameters)} "
                    f"argument{'s' * (len(parameters) != 1)}, and was given "
                    f"{len(args) + len(kwargs)}: {error}"
                ) from None
            tail = self._tails[shape] = [(p.name, p.default) for p in parameters[len(args) :]]
        return (*args, *[kwargs.get(name, default) for name, default in tail])


def _decline(*_: Any) -> bool:
    return False


def is_plain(dims: Any) -> bool:
    """Whether this is an int or a tuple of ints, with no subclass or look-alike in it."""
    if type(dims) is not tuple:
        return type(dims) is int
    for size in dims:  # noqa: SIM110 (all() takes three times as long)
        if type(size) is not int:
            return False
    return True

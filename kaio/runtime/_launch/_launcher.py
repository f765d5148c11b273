"""A kernel with its launch configuration, ready to be called."""

import inspect
import weakref
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from kaio._errors import ArgumentError
from kaio._types._binder import Binder
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._launch._config import Setup
from kaio.runtime._launch._executable import Wrapper
from kaio.runtime._queue._untraced import graph_break, untraced

_WRAPPERS_PER_SETUP = 16


class Target(Protocol):
    """What a launcher needs of a kernel or a loaded function."""

    __name__: str
    __signature__: inspect.Signature
    _binder: Binder

    def _launch(self, setup: Setup, grid: Dim3, values: tuple[Any, ...]) -> Wrapper | None: ...


class Launcher:
    """A kernel with its launch settings, made by `k[grid, block]`, `k.over` or `k.configure`.

    Call it with the kernel's arguments, by position or keyword, to queue a launch. The call returns
    None, and waits only if an argument is a host array or the kernel prints or is checked. A
    launcher can be called any number of times, from any thread.

    Raises:
        ArgumentError: In a call, an argument doesn't fit its parameter.
        InvalidConfigError: The kernel or the device can't run with these settings.
        CompileError: The kernel can't be compiled for these arguments.
        KernelError: The call waited, and the kernel failed one of its checks.
    """

    # `__call__` is a slot that holds the wrapper of the latest call, so that Python calls that
    # wrapper directly. A method in between would add 3% to a launch.
    # Type checkers must see only a method, or pyright binds the first argument to `self`.
    if TYPE_CHECKING:

        def __call__(self, /, *args: object, **kwargs: object) -> None: ...
    else:
        __slots__ = ("__call__", "__dict__", "__weakref__")

    def __init__(
        self, target: Target, grid: Dim3, setup: Setup, wrappers: list[Wrapper], stream: object
    ) -> None:
        self.__name__, self.__signature__ = target.__name__, target.__signature__
        self._target, self._grid, self._setup = target, grid, setup
        setattr(self, "__call__", _Search(self, wrappers, stream).launch)  # noqa: B010

    def __repr__(self) -> str:
        return f"<launcher of {self.__name__}, grid {self._grid}, block {self._setup.block}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a launcher belongs to its process: send the kernel, and give it its grid over there"
        )

    def __copy__(self) -> "Launcher":
        return self

    def __deepcopy__(self, memo: object) -> "Launcher":
        return self


class _Search:
    """Finds the wrapper for a call, and makes it the launcher's `__call__`.

    It refers to the launcher weakly. A cycle would keep the stream until a garbage collection.
    """

    def __init__(self, launcher: Launcher, wrappers: list[Wrapper], stream: object) -> None:
        self._launcher = weakref.ref(launcher)
        self._target, self._grid, self._setup = launcher._target, launcher._grid, launcher._setup
        #: The wrappers of recent calls, which all launchers with this setup share.
        self._wrappers = wrappers
        self._stream = stream  # keeps the stream alive, since the setup holds only its handle
        self._latest: Wrapper | None = None

    @untraced
    def launch(self, /, *args: Any, **kwargs: Any) -> None:
        """Try the wrappers of recent calls, and then the general path."""
        binder, wrappers = self._target._binder, self._wrappers
        args = binder.bind(args, kwargs)
        for wrapper in wrappers:
            if wrapper(self._grid, decline)(*args) is None:
                # A wrapper takes every argument by position, so with keyword-only parameters it
                # can't be called directly.
                is_better = wrapper is not self._latest and binder.positional_count >= 0
                if is_better and (launcher := self._launcher()) is not None:
                    self._latest = wrapper
                    call = graph_break(wrapper(self._grid, self.launch))
                    setattr(launcher, "__call__", call)  # noqa: B010
                return
        made = self._target._launch(self._setup, self._grid, args)
        if made is not None and made not in wrappers:
            wrappers[:] = [made, *wrappers[: _WRAPPERS_PER_SETUP - 1]]


def decline(*_: Any) -> bool:
    """The fallback for a wrapper that is only being tried."""
    return False

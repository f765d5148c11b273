"""A tuned kernel and its launchers, as users see them."""

import functools
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from kaio._errors import ArgumentError, InvalidConfigError
from kaio._jit import _pickling
from kaio._jit._kernel import Kernel, Specialization
from kaio._tuning._autotune._fit import Misfit, nothing_fits
from kaio._tuning._autotune._keys import Key
from kaio._tuning._autotune._results import Tuning
from kaio._tuning._autotune._search import Request
from kaio._tuning._autotune._tuner import Tuner
from kaio._tuning._autotune._variants import Config, Settings, as_configs, label, make_variant
from kaio.runtime import Device
from kaio.runtime._launch._config import Dims, as_block, as_setup
from kaio.runtime._queue._untraced import (
    graph_break,
    is_watched,
    untraced,
    untraced_methods,
    unwatched,
)

#: A size, or a function of the configuration and the arguments that gives one.
Size = Dims | Callable[[Any], Dims]

_BLOCKS, _THREADS = Settings(), Settings(covers=True)


@functools.partial(untraced_methods, quick=["over", "__getitem__"])
class TunedKernel:
    """A kernel with several configurations, whose parameters its callers leave out."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        target: Callable[..., Any],
        configs: tuple[Config, ...],
        key: Key,
        progress: bool,
        tuned: Iterable[str] = (),
    ) -> None:
        """`tuned` has more names that are not the caller's to pass."""
        if not (isinstance(target, Kernel) or inspect.isfunction(target)):
            raise ArgumentError(
                f"autotune takes a kernel, or a function that returns one, not {target!r}"
            )
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(self, name, getattr(target, name))
        self._target, self._configs, self._key, self._progress = target, configs, key, progress
        self._tuned = {*tuned, *(name for config in configs for name in config)}

    @functools.cached_property
    def _tuner(self) -> Tuner:
        """It waits for first use, since annotations and makers may name what is defined later."""
        return Tuner(
            self.__name__, self._target, self._configs, self._tuned, self._key, self._progress
        )

    def __repr__(self) -> str:
        return f"<tuned kernel {self.__qualname__}>"

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidConfigError(f"a launch needs a grid: write {self._spellings()}")

    def _spellings(self) -> str:
        name = self.__name__
        return f"{name}.over(n)(...), {name}[grid](...) or {name}.configure(grid=...)(...)"

    def over(self, n: Size) -> "TunedLauncher":
        """Return a launcher with enough blocks, and whole clusters, for `n` threads."""
        return TunedLauncher(self, _THREADS, n)

    def __getitem__(self, grid: Size | tuple[Size, Dims]) -> "TunedLauncher":
        """Return the launcher for `[grid]`. As for any kernel, a pair is `[grid, block]`."""
        if isinstance(grid, tuple) and len(grid) == 2:
            return TunedLauncher(self, Settings(block=as_block(grid[1])), grid[0])
        return TunedLauncher(self, _BLOCKS, grid)

    def configure(
        self,
        grid: Size,
        block: Dims | None = None,
        *,
        cluster: Dims | None = None,
        shared_bytes: int | Callable[[Any], int] | None = None,
        stream: Any = None,
        device: Device | int | str | None = None,
        cooperative: bool = False,
    ) -> "TunedLauncher":
        """Return a reusable launcher. It can't set what the configurations do."""
        fixed = 0 if shared_bytes is None or callable(shared_bytes) else shared_bytes
        setup = as_setup((1, 1, 1), fixed, stream, device, cooperative, cluster)
        shape = None if block is None else as_block(block)
        settings = Settings(
            False, shape, setup.cluster, setup.stream, setup.device, setup.cooperative
        )
        return TunedLauncher(self, settings, grid, shared_bytes, stream)

    @property
    def configs(self) -> list[dict[str, Any]]:
        """All the configurations."""
        return [*map(dict, self._configs)]

    @property
    def best_config(self) -> dict[str, Any] | None:
        """The configuration that the latest launch ran."""
        latest = self._tuner.shortcuts.latest
        return None if latest is None else dict(latest.config)

    @property
    def tunings(self) -> list[Tuning]:
        """The result for each kind of call so far, oldest first."""
        return [choice.tuning for choice in [*self._tuner.choices.values()] if choice.tuning]

    def using(self, config: Mapping[str, Any]) -> "TunedKernel":
        """Return the kernel with only this configuration, so that it is never tuned."""
        configs = as_configs([config])
        return TunedKernel(self._target, configs, self._key, self._progress, self._tuned)

    def specialize(self, /, **params: Any) -> Specialization:
        """As a kernel's, given a configuration's values too. The result has `ptx` and `ir`."""
        config = {name: params.pop(name) for name in [*params] if name in self._tuned}
        try:
            variant = make_variant(self._target, config, self._tuned)
        except Misfit as misfit:
            raise nothing_fits(self.__name__, [(label(config), str(misfit))]) from None
        return variant.kernel.specialize(**variant.constants, **params)

    def __copy__(self) -> "TunedKernel":
        return self

    def __deepcopy__(self, memo: object) -> "TunedKernel":
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        has_name = _pickling.find(self.__module__, self.__qualname__) is self
        if has_name and self.__module__ not in _pickling.MAIN:
            return self.__qualname__
        try:
            import cloudpickle
        except ImportError:
            if has_name:
                return self.__qualname__
            raise pickle.PicklingError(
                f"{self!r} can't be imported by its name: define it at the top of a module, or "
                "pip install cloudpickle so that its code can be sent"
            ) from None
        parts = self._target, self._configs, self._key, self._progress, self._tuned
        return _unpack, (cloudpickle.dumps(parts),)


def _unpack(data: bytes) -> TunedKernel:
    return TunedKernel(*pickle.loads(data))


class TunedLauncher:
    """Takes the kernel's own arguments, without those that the configurations set."""

    __slots__ = ("_owner", "_shared_bytes", "_size", "_stream", "_tuned_settings")

    def __init__(
        self,
        owner: TunedKernel,
        settings: Settings,
        size: Any,
        shared_bytes: Any = None,
        stream: Any = None,
    ) -> None:
        self._owner, self._tuned_settings, self._size = owner, settings, size
        self._shared_bytes = shared_bytes
        self._stream = stream  # its handle must stay valid

    def __repr__(self) -> str:
        return f"<launcher of {self._owner!r}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a launcher belongs to its process: send the kernel, and give it its grid over there"
        )

    @property
    def __signature__(self) -> inspect.Signature:
        return self._owner._tuner.signature

    @property
    def _request(self) -> Request:
        return Request(self._tuned_settings, self._size, self._shared_bytes)

    @graph_break
    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        try:  # as `untraced` does, without the time of its call
            if "torch._dynamo" in sys.modules and is_watched():
                unwatched()(self, args, kwargs)
                return
        finally:
            pass
        tuner = self._owner._tuner
        if kwargs or len(args) != tuner.binder.positional_count:  # saves the time of a call
            args = tuner.binder.bind(args, kwargs)
        if not tuner.shortcuts.launch(self._tuned_settings, self._size, self._shared_bytes, args):
            tuner.launch(self._request, args)

    @untraced
    def tune(self, /, *args: Any, **kwargs: Any) -> Tuning | None:
        """Tune for these arguments, unless that has been done, and leave them as they are.

        There is no result for a single configuration, an empty grid or a graph's capture.
        """
        tuner = self._owner._tuner
        return tuner.tune(self._request, tuner.binder.bind(args, kwargs))

    def _winner(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Return the plain launcher that a call would run, and its args and kwargs."""
        tuner = self._owner._tuner
        return tuner.winner(self._request, tuner.binder.bind(args, kwargs))

"""The public classes of the autotuner: a tuned kernel and its launchers."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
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
from kaio.runtime._queue._streams import CudaStream, Stream
from kaio.runtime._queue._untraced import (
    dynamo_bypass,
    graph_break,
    under_dynamo,
    untraced,
    untraced_methods,
)

#: A size, or a function of the configuration and the arguments that gives one.
Size = Dims | Callable[[Any], Dims]

_BLOCKS, _THREADS = Settings(), Settings(covers=True)


@functools.partial(untraced_methods, quick=["over", "__getitem__"])
class TunedKernel:
    """A kernel with several configurations, as `@kaio.autotune` returns it.

    Launch it with `k.over(n)(...)`, `k[grid](...)` or `k.configure(...)(...)`, leaving out the
    arguments that the configurations set. If they set no block, `k[grid, block](...)` works too.

    A grid or a number of threads may be a function, which is called at every launch. It gets an
    object with the configuration's values and the call's arguments by name, as in `lambda c:
    kaio.cdiv(len(c.x), c.TILE)`.
    """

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
        """`tuned` names more parameters that callers leave out, besides those in `configs`."""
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
        """Made at first use, since the kernel may refer to names that are defined after it."""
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
        """Make a launcher with enough blocks for a number of threads, rounded up to whole clusters.

        Args:
            n: The number of threads: an int, a tuple of up to three, or a function that gives one.

        Returns:
            A launcher, which checks `n` when it is called.
        """
        return TunedLauncher(self, _THREADS, n)

    def __getitem__(self, grid: Size | tuple[Size, Dims]) -> "TunedLauncher":
        """Return the launcher for `[grid]`. A pair is `[grid, block]`, as for any kernel."""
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
        stream: Stream | CudaStream | None = None,
        device: Device | int | str | None = None,
        cooperative: bool = False,
        dependent: bool = False,
    ) -> "TunedLauncher":
        """Make a launcher with any of the launch settings.

        Its calls raise `InvalidConfigError` if a setting is given both here and by a configuration.

        Args:
            grid: The number of blocks: an int, a tuple of up to three, or a function that gives
                one.
            block: The threads of a block: an int, or a tuple of up to three.
            cluster: The blocks of a cluster, likewise.
            shared_bytes: The dynamic shared memory of each block, or a function that gives it.
            stream: A `Stream`, or any object with `__cuda_stream__`. By default the current one.
            device: Where to run. By default the arrays' device, or else `Device()`.
            cooperative: Require that all the blocks run at once.
            dependent: Let the kernel start while the one before it on the stream still runs. It
                waits for that one before it touches global memory. Before sm_90 this is ignored.

        Returns:
            A launcher, to be called with the kernel's arguments.

        Raises:
            InvalidConfigError: A setting is malformed, or is past a limit.
            DeviceNotFoundError: There is no such device.
        """
        fixed = 0 if shared_bytes is None or callable(shared_bytes) else shared_bytes
        setup = as_setup((1, 1, 1), fixed, stream, device, cooperative, cluster, dependent)
        shape = None if block is None else as_block(block)
        modes = setup.cooperative, setup.dependent
        settings = Settings(False, shape, setup.cluster, setup.stream, setup.device, *modes)
        return TunedLauncher(self, settings, grid, shared_bytes, stream)

    @property
    def configs(self) -> list[dict[str, Any]]:
        """A copy of each configuration, in the order given."""
        return [*map(dict, self._configs)]

    @property
    def best_config(self) -> dict[str, Any] | None:
        """The configuration that the latest launch used, or None before the first launch."""
        latest = self._tuner.shortcuts.latest
        return None if latest is None else dict(latest.config)

    @property
    def tunings(self) -> list[Tuning]:
        """The result for each kind of call so far, oldest first."""
        return [choice.tuning for choice in [*self._tuner.choices.values()] if choice.tuning]

    def using(self, config: Mapping[str, object]) -> "TunedKernel":
        """Choose a configuration yourself.

        Args:
            config: The configuration. It need not be among `configs`.

        Returns:
            A kernel with only that configuration, which is never tuned.

        Raises:
            ArgumentError: `config` is not a dict of names.
            InvalidConfigError: Its `block`, `cluster` or `shared_bytes` is malformed.
        """
        configs = as_configs([config])
        return TunedKernel(self._target, configs, self._key, self._progress, self._tuned)

    def specialize(self, /, **params: object) -> Specialization:
        """Fix a configuration, and the types and constants that the annotations leave open.

        Args:
            **params: The configuration's values, and anything that `Kernel.specialize` takes.

        Returns:
            An object with `ptx` and `ir` methods.

        Raises:
            ArgumentError: A name is unknown, a value doesn't fit, or one that the configurations
                set is missing.
            CompileError: A parameter is still open.
            InvalidConfigError: The function that makes the kernel refuses the configuration.
        """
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
        # Without cloudpickle, a name in the main script still serves spawned workers.
        if has_name and not (self.__module__ in _pickling.MAIN and find_spec("cloudpickle")):
            return self.__qualname__
        parts = self._target, self._configs, self._key, self._progress, self._tuned
        return _pickling.by_value(self, TunedKernel, parts)


class TunedLauncher:
    """A tuned kernel with its launch settings, made by `k[grid]`, `k.over` or `k.configure`.

    Call it as a `Launcher`, without the arguments that the configurations set. The first call of
    each kind tunes, and then launches the winner. Besides a `Launcher`'s errors, a call raises
    `InvalidConfigError` if no configuration fits, with the reason for each.
    """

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
        self._stream = stream  # keeps the stream alive, since the settings hold only its handle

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
    def __call__(self, /, *args: object, **kwargs: object) -> None:
        try:  # `untraced`, inlined to save a call
            if "torch._dynamo" in sys.modules and under_dynamo():
                dynamo_bypass()(self, args, kwargs)
                return
        finally:
            pass
        tuner = self._owner._tuner
        # `bind` checks this too, but a call takes time.
        if kwargs or len(args) != tuner.binder.positional_count:
            args = tuner.binder.bind(args, kwargs)
        if not tuner.shortcuts.launch(self._tuned_settings, self._size, self._shared_bytes, args):
            tuner.launch(self._request, args)

    @untraced
    def tune(self, /, *args: object, **kwargs: object) -> Tuning | None:
        """Tune for a call without launching it. If that was done before, return that result.

        Args:
            *args: The kernel's arguments. No array among them is changed.
            **kwargs: Likewise.

        Returns:
            The result. It is None if there is only one configuration, if the grid is empty, or if a
            graph is being captured and no result is cached.

        Raises:
            InvalidConfigError: No configuration fits.
            ArgumentError: An argument doesn't fit its parameter.
            OutOfMemoryError: The device has no room for copies of the arrays that are written.
        """
        tuner = self._owner._tuner
        return tuner.tune(self._request, tuner.binder.bind(args, kwargs))

    def _winner(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Return the untuned launcher that a call would run, with its args and kwargs."""
        tuner = self._owner._tuner
        return tuner.winner(self._request, tuner.binder.bind(args, kwargs))

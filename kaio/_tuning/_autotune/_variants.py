"""Configurations, and the kernel and launch settings that each one gives."""

import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from kaio._cache import BoundedDict
from kaio._errors import ArgumentError, InvalidConfigError
from kaio._jit._kernel import Kernel
from kaio._tuning._autotune._fit import Misfit, fitting
from kaio._types._annotations import ConstRule
from kaio.runtime import Device
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._launch._arguments import Arguments
from kaio.runtime._launch._config import Setup, as_dims, as_shared_bytes
from kaio.runtime._launch._dump import stable_repr
from kaio.runtime._launch._launchable import is_plain
from kaio.runtime._queue._device_state import DeviceState

Config = dict[str, Any]
Values = tuple[Any, ...]

MOST_SIZES = 512
LAUNCH_SETTINGS = "block", "cluster", "shared_bytes"
_EXAMPLE = '@kaio.autotune([{"block": 128, "TILE": 2}, ...]) or @kaio.autotune({"TILE": [2, 4]})'


def as_configs(given: Any) -> tuple[Config, ...]:
    if isinstance(given, Mapping):
        for name, values in given.items():
            if not isinstance(values, list | range):
                raise ArgumentError(
                    f"{name!r} needs a list of the values to try, not {values!r}: write {_EXAMPLE}"
                )
        given = [dict(zip(given, each, strict=True)) for each in itertools.product(*given.values())]
    configs = [*given] if isinstance(given, Iterable) and not isinstance(given, Kernel) else []
    if not configs:
        raise ArgumentError(f"autotune needs one configuration or more: write {_EXAMPLE}")
    for config in configs:
        if not isinstance(config, Mapping) or not all(isinstance(name, str) for name in config):
            raise ArgumentError(f"a configuration is a dict of names, not {config!r}: {_EXAMPLE}")
        for name in ("block", "cluster"):
            if config.get(name) is not None:
                as_dims(config[name], name)
        as_shared_bytes(config.get("shared_bytes", 0))
    return tuple(map(dict, configs))


def label(config: Config) -> str:
    """Describe a configuration, in text that is the same in every process."""
    pairs = [f"{name}={stable_repr(value)}" for name, value in config.items()]
    return ", ".join(pairs) or "the defaults"


class Names:
    """The argument of a user's size or key function. Both `c.TILE` and `c["TILE"]` work."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.__dict__ = values

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __repr__(self) -> str:
        return f"<names {', '.join(self.__dict__)}>"


def namer(names: list[str], known: Config) -> Callable[..., Names]:
    """Generate a function from a call's arguments to Names. Generated code keeps launches fast."""
    parameters = ", ".join(f"v{n}" for n in range(len(names)))
    items = "".join(f"{name!r}: v{n}, " for n, name in enumerate(names))
    text = f"lambda {parameters}: Names({{**known, {items}}})"
    function: Callable[..., Names] = eval(text, {"Names": Names, "known": known})
    return function


class Settings(NamedTuple):
    """A tuned launcher's settings, other than its size and its shared bytes."""

    #: True if the size counts threads, as for `over`. False if it counts blocks.
    covers: bool = False
    block: Dim3 | None = None
    cluster: Dim3 | None = None
    stream: int | None = None
    device: DeviceState | None = None
    cooperative: bool = False
    dependent: bool = False


class Variant:
    """A configuration with its kernel."""

    def __init__(self, config: Config, kernel: Kernel, tuned: set[str], taken: set[str]) -> None:
        """`tuned` has the names that any configuration sets.

        `taken` has those that the function that made the kernel has consumed.
        """
        self.config, self.kernel = config, kernel
        parameters = kernel.__signature__.parameters
        own = [
            name
            for name, rule in zip(parameters, kernel._rules, strict=True)
            if name in tuned and (name not in LAUNCH_SETTINGS or isinstance(rule, ConstRule))
        ]
        if unknown := config.keys() - {*own, *taken, *LAUNCH_SETTINGS}:
            raise ArgumentError(
                f"a configuration sets {min(unknown)!r}, which is no parameter of "
                f"{kernel.__name__}({', '.join(parameters)}) and none of the launch settings "
                f"{', '.join(LAUNCH_SETTINGS)}"
            )
        #: The values of the parameters that callers leave out.
        self.constants = {name: config.get(name, parameters[name].default) for name in own}
        for name, value in self.constants.items():
            if value is inspect.Parameter.empty:
                raise ArgumentError(
                    f"the configuration {label(config)} lacks {name!r}, which others set: "
                    f"give it a value, or give that parameter of {kernel.__name__} a default"
                )
        self.open = [each for each in parameters.values() if each.name not in own]
        names = [each.name for each in self.open]
        self.name_arguments = namer(names, self.constants | config)
        self._placed = BoundedDict[Any, tuple[Dim3, Setup]](MOST_SIZES)
        self._tail = tuple(self.constants.values())
        order = [[*names, *own].index(name) for name in parameters]
        self._arrange: Callable[[Values], Values] = (
            tuple if order == sorted(order) else operator.itemgetter(*order)
        )

    def values(self, args: Values) -> Values:
        """Return all the kernel's arguments, given the caller's."""
        return self._arrange(args + self._tail)

    def arguments(self, args: Values) -> Arguments:
        return self.kernel._arguments(self.values(args))

    def extent(self, size: Any, shared_bytes: Any, args: Values) -> tuple[Any, Any]:
        """Return a launcher's size and shared bytes for one call."""
        return (
            size(self.name_arguments(*args)) if callable(size) else size,
            shared_bytes(self.name_arguments(*args)) if callable(shared_bytes) else shared_bytes,
        )

    def place(self, settings: Settings, size: Any, shared_bytes: Any) -> tuple[Dim3, Setup]:
        """Return the grid and the setup of a launch, or raise Misfit if they pass a limit."""
        # Only plain ints may be keys, since 2.0 and True equal 2 and 1 but must be refused.
        if not (is_plain(size) and (shared_bytes is None or type(shared_bytes) is int)):
            return self._place(settings, size, shared_bytes)
        if (placed := self._placed.get(key := (settings, size, shared_bytes))) is None:
            placed = self._placed[key] = self._place(*key)
        return placed

    def _place(self, settings: Settings, size: Any, shared_bytes: Any) -> tuple[Dim3, Setup]:
        kernel = self.kernel
        block = self._setting("block", settings.block)
        cluster = self._setting("cluster", settings.cluster)
        shared_bytes = as_shared_bytes(self._setting("shared_bytes", shared_bytes) or 0)
        shape = None if block is None else as_dims(block, "block")
        x, y, z = as_dims(size, "number of threads" if settings.covers else "grid")
        if shape and kernel._block not in (None, shape):
            raise InvalidConfigError(
                f"{kernel.__name__} declares the block {kernel._block}, and can't be launched with "
                f"{shape}: to tune a declared block, decorate a function that makes the kernel"
            )
        if not (shape or kernel._block or settings.covers):
            raise InvalidConfigError(
                f"{kernel.__name__} has no block: put one in each configuration, declare one, "
                f"or write {kernel.__name__}[grid, block](...)"
            )
        with fitting():
            if settings.covers and not shape:
                covering = kernel.over(size)
                (x, y, z), shape = covering._grid, covering._setup.block
            elif settings.covers and shape and 0 not in shape:
                x, y, z = (-(-n // each) for n, each in zip((x, y, z), shape, strict=True))
            launcher = kernel.configure(
                (x, y, z),
                shape,
                cluster=cluster,
                shared_bytes=shared_bytes,
                device=Device(settings.device) if settings.device else None,
                cooperative=settings.cooperative,
                dependent=settings.dependent,
            )
        grid, setup = launcher._grid, launcher._setup
        if settings.covers and (cluster := setup.cluster or kernel._cluster):
            x, y, z = (n + -n % each for n, each in zip(grid, cluster, strict=True))
            grid = x, y, z
        return grid, setup._replace(stream=settings.stream)

    def _setting(self, name: str, launchers: Any) -> Any:
        own = self.config.get(name)
        if own is not None and launchers is not None:
            hint = ". For a grid of two axes write configure(grid=(x, y))" * (name == "block")
            raise InvalidConfigError(
                f"the configurations of {self.kernel.__name__} set {name}, so a launch can't{hint}"
            )
        return launchers if own is None else own


def make_variant(target: Callable[..., Any], config: Config, tuned: set[str]) -> Variant:
    if isinstance(target, Kernel):
        return Variant(config, target, tuned, set())
    signature = inspect.signature(target)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    given = {name: config[name] for name in config if takes_all or name in signature.parameters}
    advice = "Put @kaio.autotune above @kaio.kernel, or above a function that returns a kernel"
    try:
        signature.bind(**given)
    except TypeError as error:
        raise ArgumentError(
            f"{target.__name__} can't be called with the configuration {label(config)}: {error}. "
            f"{advice} and takes the configuration's values by their names"
        ) from None
    try:
        with fitting():
            kernel = target(**given)
    except AssertionError as error:
        raise Misfit.of_assertion(error) from None
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"{target.__name__} returned {kernel!r}, which is no kernel. {advice}")
    return Variant(config, kernel, tuned, set(given))

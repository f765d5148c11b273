"""The general path of a tuned launch: loads or measures the ranking, and launches the winner."""

import inspect
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kaio._cache import BoundedDict
from kaio._errors import ArgumentError
from kaio._tuning._autotune import _cache
from kaio._tuning._autotune._fit import Misfit, fitting, naming_config, nothing_fits
from kaio._tuning._autotune._keys import CallKey, Key, KeyReader
from kaio._tuning._autotune._progress import Progress
from kaio._tuning._autotune._results import Ranking, Tuning, for_key
from kaio._tuning._autotune._search import Request, Search
from kaio._tuning._autotune._shortcuts import Shortcuts
from kaio._tuning._autotune._variants import Config, Values, Variant, label, make_variant
from kaio._tuning._timing import duration
from kaio._types._binder import Binder
from kaio._types._signature import ConstSpec
from kaio.runtime import Device
from kaio.runtime._arrays._descriptor import dependencies
from kaio.runtime._launch._arguments import Arguments
from kaio.runtime._launch._dump import describe_spec
from kaio.runtime._launch._general import choose_device
from kaio.runtime._queue._device_state import user_stack_level
from kaio.runtime._queue._streams import check_usable

_REMEMBERED = 4096

# Tunings run one at a time, since they would disturb each other's timings.
_tuning_lock = threading.RLock()


class Choice(NamedTuple):
    #: The variants to try, best first.
    order: list[Variant]
    tuning: Tuning | None = None
    #: Returns False once a value that the winning kernel captured has changed.
    is_current: Callable[[], bool] = lambda: True


class Tuner:
    def __init__(
        self,
        name: str,
        target: Callable[..., Any],
        configs: Sequence[Config],
        tuned: set[str],
        key: Key,
        progress: bool,
    ) -> None:
        self._name, self._configs, self._key, self._progress = name, configs, key, progress
        self._tuned = tuned
        self._variants = [self._make(target, config) for config in configs]
        self._made = [each for each in self._variants if isinstance(each, Variant)]
        #: The label of each configuration that gave no kernel, with the reason.
        self._unmade = [
            (label(config), each)
            for config, each in zip(configs, self._variants, strict=True)
            if isinstance(each, str)
        ]
        if not self._made:
            raise nothing_fits(name, self._unmade)
        self._model = self._made[0]
        self.signature = inspect.Signature(self._model.open)
        self._names = [*self.signature.parameters]
        self._check_parameters()
        constants = ", ".join(self._model.constants)
        self.binder = Binder(
            name, self.signature, f". The configurations set {constants}" * bool(constants)
        )
        self.choices = BoundedDict[Any, Choice](_REMEMBERED)
        self._keys = KeyReader(key, self._names)
        self.shortcuts = Shortcuts(self._keys)

    def _make(self, target: Callable[..., Any], config: Config) -> Variant | str:
        try:
            with naming_config(label(config)):
                return make_variant(target, config, self._tuned)
        except Misfit as misfit:
            return str(misfit)

    def _check_parameters(self) -> None:
        for variant in self._made:
            mine, first = variant.open, self._model.open
            if len(mine) != len(first) or not all(map(_alike, mine, first)):
                raise ArgumentError(
                    f"the kernels of {self._name} must have the same parameters and defaults, but "
                    f"those for {label(self._model.config)} and {label(variant.config)} differ"
                )
        for name in self._key if isinstance(self._key, tuple) else ():
            if name not in self._names:
                raise ArgumentError(
                    f"the key names {name!r}, which is not among the arguments of "
                    f"{self._name}({', '.join(self._names)})"
                )

    def launch(self, request: Request, args: Values) -> None:
        # Bind the arguments for the latest winner, which will probably win and can reuse them.
        likeliest = self.shortcuts.latest or self._model
        arguments = likeliest.arguments(args)
        choice, key = self._choose(request, args, arguments)
        reasons = [*self._unmade]
        # The winner may not fit every call with its key, for instance if the grid is too large.
        for variant in choice.order:
            try:
                extent = variant.extent(request.size, request.shared_bytes, args)
                grid, setup = variant.place(request.settings, *extent)
                bound = arguments if variant is likeliest else variant.arguments(args)
                with fitting():
                    wrapper = variant.kernel._launch_bound(setup, grid, bound)
            except Misfit as misfit:
                reasons.append((label(variant.config), str(misfit)))
                continue
            self.shortcuts.latest = variant
            is_settled = choice.tuning is not None or len(self._variants) == 1
            if wrapper is not None and is_settled and variant is choice.order[0]:
                self.shortcuts.add(key, request.settings, args, variant, extent[1], setup, wrapper)
            return
        raise nothing_fits(self._name, reasons)

    def winner(self, request: Request, args: Values) -> tuple[Any, ...]:
        """Return the untuned launcher of the best variant that fits, with its args and kwargs."""
        arguments = self._model.arguments(args)
        choice, _ = self._choose(request, args, arguments)
        device = Device(choose_device(arguments.arrays, request.settings.device))
        search = self._search(request, args, device)
        best = min(search.candidates.values(), key=lambda each: choice.order.index(each.variant))
        variant, grid, setup = best[:3]
        kernel = variant.kernel
        given = dict(zip(kernel.__signature__.parameters, variant.values(args), strict=True))
        bound = inspect.BoundArguments(kernel.__signature__, given)
        return kernel._launcher(grid, setup), bound.args, bound.kwargs

    def tune(self, request: Request, args: Values) -> Tuning | None:
        return self._choose(request, args, self._model.arguments(args))[0].tuning

    def _search(self, request: Request, args: Values, device: Device) -> Search:
        return Search(self._name, self._configs, self._variants, request, args, device)

    def _choose(
        self, request: Request, args: Values, arguments: Arguments
    ) -> tuple[Choice, CallKey]:
        settings = request.settings
        device = Device(choose_device(arguments.arrays, settings.device))
        if settings.stream is not None:
            check_usable(device, settings.stream)
        key = self._keys.read(args, arguments)
        if len(self._variants) == 1:
            return Choice(self._made), key
        known_as = (
            settings._replace(covers=False, stream=None, device=device),
            None if callable(request.shared_bytes) else request.shared_bytes,
            *[root.spec for root in arguments.roots if root.path in self._names],
            ConstSpec((*key.parts.values(),)),
        )
        if (choice := self.choices.get(known_as)) and choice.is_current():
            return choice, key
        with _tuning_lock:
            if not ((choice := self.choices.get(known_as)) and choice.is_current()):
                choice = self._decide(request, args, arguments, device, key)
            if choice.tuning is not None:
                self.choices[known_as] = choice
            return choice, key

    def _decide(
        self, request: Request, args: Values, arguments: Arguments, device: Device, key: CallKey
    ) -> Choice:
        began = time.perf_counter()
        search = self._search(request, args, device)
        if not search.has_work:
            return Choice(self._made)
        cache_key = search.cache_key(label(key.parts))
        ranking = _cache.load(cache_key, self._configs, search.candidates)
        cached = ranking is not None
        if ranking is None and _is_capturing(device, request.settings.stream, arguments):
            warnings.warn(
                f"{self._name} can't be tuned while a graph is captured, so the graph gets the "
                "first configuration that fits: call the launcher's .tune(...) before the capture",
                RuntimeWarning,
                stacklevel=user_stack_level(),
            )
            return Choice(self._made)
        if ranking is None:
            with Progress(self._name, len(self._configs), self._progress) as progress:
                ranking = search.run(self._model, progress)
                fault = _cache.store(cache_key, self._name, device.info().name, ranking)
                progress.finish(_summary(key, ranking, time.perf_counter() - began, fault))
        tuning = Tuning(
            arguments={p: describe_spec(s) for p, s in arguments.specs() if p in self._names},
            key=key.parts,
            device=device.info().name,
            trials=tuple(trial for _, trial in ranking),
            cached=cached,
        )
        order = [each for n, _ in ranking if isinstance(each := self._variants[n], Variant)]
        return Choice(order, tuning, search.candidates[ranking[0][0]].unchanged)


def _alike(first: inspect.Parameter, second: inspect.Parameter) -> bool:
    if (first.name, first.kind) != (second.name, second.kind):
        return False
    try:
        return (
            first.default is second.default
            or len({*map(ConstSpec, (first.default, second.default))}) == 1
        )
    except TypeError:  # arrays
        return False


def _is_capturing(device: Device, asked: int | None, arguments: Arguments) -> bool:
    """Whether this launch would go into any library's graph. Tuning would break that capture."""
    _, foreign = dependencies((array, False) for array in arguments.arrays)
    return device._backend.is_capturing(device._dispatcher.choose(asked, foreign))


def _summary(key: CallKey, ranking: Ranking, seconds: float, fault: str | None) -> str:
    best, skipped = ranking[0][1], sum(trial.timing is None for _, trial in ranking)
    assert best.timing is not None
    why = "the first that fits, on the simulator" if best.timing.simulated else None
    return (
        for_key(key.parts)
        + f"in {seconds:.1f} s: {label(best.config)} ({why or duration(best.timing.median)}; "
        + f"{len(ranking) - skipped} ran, {skipped} skipped)"
        + f". It is not saved, so set KAIO_CACHE_DIR: {fault}" * bool(fault)
    )

"""Compiles the configurations, runs them on scratch arrays and ranks them."""

import contextvars
import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from kaio._errors import InvalidConfigError
from kaio._tuning._autotune._cache import VERSION, digest
from kaio._tuning._autotune._fit import Misfit, fitting, naming_config, nothing_fits
from kaio._tuning._autotune._progress import Progress
from kaio._tuning._autotune._results import Ranking, Trial
from kaio._tuning._autotune._scratch import Scratch
from kaio._tuning._autotune._variants import Config, Settings, Values, Variant, label
from kaio._tuning._benchmark import Contender, Read, take_turns
from kaio._tuning._stopwatch import Call, Reading, Stopwatch, wall_time
from kaio._tuning._timing import Timing
from kaio.emit import emit_ptx
from kaio.runtime import Device
from kaio.runtime._backends._backend import DEFAULT_STREAM, Dim3
from kaio.runtime._launch._arguments import Arguments
from kaio.runtime._launch._config import Setup
from kaio.runtime._queue import _log

_FIRST_SAMPLES = 3
#: Configurations within this factor of the best are timed again in turn, since a GPU's clock
#: drifts.
_CLOSE = 1.3
_MOST_FINALISTS = 8
_SECONDS_PER_FINALIST = 0.05


class Request(NamedTuple):
    """What a launcher asks for. The size and the shared bytes may be functions of the call."""

    settings: Settings
    size: Any
    shared_bytes: Any


class Candidate(NamedTuple):
    """A configuration that compiles for this call, with its launch settings."""

    variant: Variant
    grid: Dim3
    setup: Setup
    written: frozenset[str]
    #: Returns False once a value that its kernel captured has changed.
    unchanged: Callable[[], bool]
    #: Everything that affects its speed, for the key of the cache on disk.
    identity: list[Any]


class Search:
    """The tuning of one call. The constructor traces each configuration, and `run` times them."""

    def __init__(
        self,
        name: str,
        configs: Sequence[Config],
        variants: Sequence[Variant | str],
        request: Request,
        args: Values,
        device: Device,
    ) -> None:
        """In `variants`, a string is the reason that a configuration gave no kernel."""
        self._name, self._configs, self._args, self._device = name, configs, args, device
        self._skipped = {n: each for n, each in enumerate(variants) if isinstance(each, str)}
        self.candidates: dict[int, Candidate] = {}
        for index, variant in enumerate(variants):
            if isinstance(variant, Variant):
                self._attempt(index, functools.partial(self._trace, index, variant, request))
        if not self.candidates:
            raise self._nothing_fits()

    def _attempt(self, index: int, action: Callable[[], None]) -> None:
        try:
            with naming_config(label(self._configs[index])):
                action()
        except Misfit as misfit:
            self._skipped[index] = str(misfit)
            self.candidates.pop(index, None)

    def _trace(self, index: int, variant: Variant, request: Request) -> None:
        kernel, extent = variant.kernel, variant.extent(*request[1:], self._args)
        grid, setup = variant.place(request.settings, *extent)
        arguments = variant.arguments(self._args)
        target = str(self._device.info().target)
        with fitting():
            module, unchanged = traced = kernel._traced_for(
                arguments.specs(), arguments.default_float, arguments.size_of, target
            )
            module.validate()
        shared_bytes = None if callable(request.shared_bytes) else setup.shared_bytes
        identity = [emit_ptx(module), kernel._asks_for_checks()]
        launch = [setup.block, setup.cluster, shared_bytes, setup.cooperative]
        written = traced.signature.written
        self.candidates[index] = Candidate(
            variant, grid, setup, written, unchanged, [*identity, *launch]
        )

    def _nothing_fits(self) -> InvalidConfigError:
        skipped = sorted(self._skipped.items())
        return nothing_fits(self._name, [(label(self._configs[n]), why) for n, why in skipped])

    @property
    def has_work(self) -> bool:
        return any(0 not in candidate.grid for candidate in self.candidates.values())

    def cache_key(self, call: str) -> str:
        info, found = self._device.info(), self.candidates
        machine = [info.name, str(info.target), info.multiprocessors, self._device._checks]
        code = [
            [label(config), found[index].identity if index in found else None]
            for index, config in enumerate(self._configs)
        ]
        return digest([VERSION, machine, self._device._backend.driver_version(), call, code])

    def run(self, model: Variant, progress: Progress) -> Ranking:
        """Time and rank the candidates. `model` is any variant, used to read the arguments."""
        written = frozenset[str]().union(*(each.written for each in self.candidates.values()))
        arguments = model.arguments(self._args)
        self._device.synchronize()  # work on any stream may still be writing the arrays
        with Scratch(self._device, arguments, written) as scratch:
            return contextvars.copy_context().run(self._rank, model, arguments, scratch, progress)

    def _rank(
        self, model: Variant, arguments: Arguments, scratch: Scratch, progress: Progress
    ) -> Ranking:
        device, simulated = self._device, self._device._backend.ordinal is None
        _log.muted.set(True)
        device._dispatcher.enter(DEFAULT_STREAM)
        roots = {root.path: root for root in arguments.roots}
        args = tuple(scratch.stand_in(roots[each.name]) for each in model.open)
        clock = wall_time if simulated else Stopwatch(device, [DEFAULT_STREAM], cold=True).read

        def read(call: Call, hold: float) -> Reading:
            scratch.reset()
            return clock(call, hold)

        contenders: dict[int, Contender] = {}

        def enter(index: int) -> None:
            contenders[index] = self._first_samples(self.candidates[index], args, read, simulated)

        for index in [*self.candidates]:
            progress.show(index, label(self._configs[index]))
            self._attempt(index, functools.partial(enter, index))
        if not contenders:
            raise self._nothing_fits()
        progress.show(len(self._configs), "")
        order = [*contenders] if simulated else _fastest_first(contenders)
        return [*self._trials({index: contenders[index] for index in order}, simulated)]

    def _first_samples(
        self, candidate: Candidate, args: Values, read: Read, simulated: bool
    ) -> Contender:
        variant, grid, setup = candidate[:3]
        if 0 in grid:
            raise Misfit(f"its grid {grid} is empty, and those of others are not")
        setup, values = setup._replace(stream=None, device=self._device), variant.values(args)
        contender = Contender(functools.partial(variant.kernel._launch, setup, grid, values), read)
        with fitting():
            if not simulated:
                contender.warm_up()
            for _ in range(1 if simulated else _FIRST_SAMPLES):
                contender.take_sample()
        return contender

    def _trials(
        self, contenders: dict[int, Contender], simulated: bool
    ) -> Iterator[tuple[int, Trial]]:
        for index, contender in contenders.items():
            timing = Timing(
                samples=tuple(contender.samples),
                device=self._device.info().name,
                cold=not simulated,
                simulated=simulated,
                includes_host=contender.includes_host,
            )
            yield index, Trial(config=dict(self._configs[index]), timing=timing)
        for index, reason in sorted(self._skipped.items()):
            yield index, Trial(config=dict(self._configs[index]), skipped=reason)


def _fastest_first(contenders: dict[int, Contender]) -> list[int]:
    def median(index: int) -> float:
        return statistics.median(contenders[index].samples)

    order = sorted(contenders, key=median)
    finalists = [n for n in order[:_MOST_FINALISTS] if median(n) <= _CLOSE * median(order[0])]
    if len(finalists) > 1:
        for index in finalists:
            contenders[index].samples.clear()
        take_turns([contenders[index] for index in finalists], _SECONDS_PER_FINALIST, None)
    return [*sorted(sorted(finalists), key=median), *order[len(finalists) :]]

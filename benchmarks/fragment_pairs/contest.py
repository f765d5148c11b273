"""Compiles, checks and times the two sides of one case on a GPU."""

import importlib
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

import kaio
from benchmarks.fragment_pairs.cases import Case, describe
from benchmarks.fragment_pairs.sources import new_prepare
from benchmarks.harness import compare_on_gpu, wall_time

TUNING_ROUNDS = 9
ROUNDS = 40
FIRST_RESULT_ROUNDS = 3

Launch = Callable[[], object]


def does_not_compile(error: Exception) -> bool:
    is_kaios = isinstance(error, kaio.CompileError | kaio.InvalidConfigError)
    return is_kaios or type(error).__name__ == "OutOfResources"


class Contest:
    """Its public methods are the steps of a run, in order."""

    def __init__(self, case: Case, sides: list[str], verbose: bool) -> None:
        self._case, self._sides, self._verbose = case, sides, verbose

    def compile(self) -> None:
        """Compile every configuration of each side, and check them all against torch."""
        self._problem = self._case.problem("cuda", small=False)
        self._arguments = *self._problem.inputs, *self._problem.outputs
        modules = [importlib.import_module(self._case.module(side)) for side in self._sides]
        # Both compilers spend most of their time outside Python.
        with ThreadPoolExecutor() as pool:
            compiled = pool.map(self._compiled, self._sides, [each.prepare for each in modules])
        self._launches = dict(zip(self._sides, compiled, strict=True))
        for side, launches in self._launches.items():
            for config, launch in launches.items():
                self._problem.check(launch, f"{side} with {config}")
        torch.cuda.empty_cache()

    def _compiled(self, side: str, prepare: Callable[..., Launch]) -> dict[str, Launch]:
        torch.cuda.synchronize()  # this gives the thread torch's context, which Triton expects
        launches, errors = {}, []
        for config in self._case.configs:
            try:
                launch = prepare(*self._arguments, **config)
                launch()
                torch.cuda.synchronize()
                launches[describe(config)] = launch
            except Exception as error:
                error.add_note(f"This was {side} with {describe(config)}.")
                if not does_not_compile(error):
                    raise
                errors.append(error)
                reason = str(error).partition("\n")[0]
                print(f"{self._case.name}: skipped {side} with {describe(config)}: {reason}")
        if not launches:
            raise errors[0]
        return launches

    def speed(self) -> dict[str, float]:
        """Return the microseconds of each side's best configuration, and of any libraries."""
        best, lines = {}, []
        for side, launches in self._launches.items():
            timings = kaio.benchmark(launches, repeats=TUNING_ROUNDS, device=0)
            times = {config: timing.median * 1e6 for config, timing in timings.items()}
            chosen = min(times, key=times.get)
            best[side] = launches[chosen]
            for config in times if self._verbose else [chosen]:
                note = "best" * (config == chosen)
                lines.append(f"  {side:8} {note:4} {times[config]:9.1f} us  {config}")
        title = f"{self._case.name}, {torch.cuda.get_device_name()}"
        medians = compare_on_gpu(title, {**best, **self._problem.libraries}, ROUNDS, "us")
        print(*lines, sep="\n")
        return medians

    def first_result(self) -> dict[str, float]:
        """Return the milliseconds that each side takes from a new function to its result."""
        times: dict[str, list[float]] = {side: [] for side in self._sides}
        with tempfile.TemporaryDirectory() as folder:
            for side in self._sides * FIRST_RESULT_ROUNDS:
                times[side].append(self._first_result(new_prepare(self._case.module(side), folder)))
        return {side: statistics.median(each) * 1e3 for side, each in times.items()}

    def _first_result(self, prepare: Callable[..., Launch]) -> float:
        config = self._case.configs[0]
        return wall_time(lambda: (prepare(*self._arguments, **config)(), torch.cuda.synchronize()))

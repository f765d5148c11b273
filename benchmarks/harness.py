"""Times contenders in turn, and prints their medians and ratios."""

import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import kaio

#: Runs once and returns the seconds that it took.
Trial = Callable[[], float]

_UNITS = {"ms": 1e3, "us": 1e6}


def wall_time(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare(title: str, trials: dict[str, Trial], rounds: int, unit: str) -> dict[str, float]:
    """Print and return median times. Each round runs every trial, starting from a different one."""
    names = list(trials)
    times: dict[str, list[float]] = {name: [] for name in names}
    for name in names * 2:  # warm-up
        trials[name]()
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(trials[name]() * _UNITS[unit])
    return _show(title, times, rounds, unit)


def compare_on_gpu(
    title: str, launches: dict[str, Callable[[], object]], rounds: int, unit: str
) -> dict[str, float]:
    """As `compare`, on the GPU's own clock and with a cold L2 cache."""
    timings = kaio.benchmark(launches, repeats=rounds, device=0)
    assert not any(timing.includes_host for timing in timings.values()), timings
    times = {name: [each * _UNITS[unit] for each in t.samples] for name, t in timings.items()}
    return _show(title, times, rounds, unit)


def _show(title: str, times: dict[str, list[float]], rounds: int, unit: str) -> dict[str, float]:
    print(f"\n{title} (median and quartiles of {rounds} rounds)")
    medians = {}
    for name, samples in times.items():
        low, medians[name], high = statistics.quantiles(samples, n=4)
        print(f"  {name:28} {medians[name]:9.3f} {unit}  ({low:.3f} to {high:.3f})")
    return medians


def print_figure(label: str, value: float) -> None:
    print(f"  {label:28} {value:9.3f}")


def record(label: str, ratio: float) -> None:
    """Note kaio's speed over a peer's for the README's chart, if KAIO_RATIOS names a file."""
    if path := os.environ.get("KAIO_RATIOS"):
        with Path(path).open("a", encoding="utf-8") as file:
            print(json.dumps({"label": label, "ratio": round(ratio, 3)}), file=file)

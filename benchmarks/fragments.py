"""Kernels written with fragments against Triton: their speed, length and time to a first result.

PYTHONPATH=. python benchmarks/fragments.py [PATTERN]          # times them on a GPU
PYTHONPATH=. python benchmarks/fragments.py [PATTERN] --small  # checks kaio's without one
"""

import argparse
import importlib
import math
import os
import re
import statistics
import sys
import tempfile
import time
import traceback
from typing import Any

from benchmarks.fragment_pairs.cases import CASES, Case, Config, describe
from benchmarks.fragment_pairs.contest import Contest
from benchmarks.fragment_pairs.processes import Worker
from benchmarks.fragment_pairs.sources import count_lines

#: For each case's name, a figure for each side.
Figures = dict[str, dict[str, float]]


def sides_of(case: Case, kaio_only: bool) -> list[str]:
    return ["kaio"] if kaio_only and case.peer == "Triton" else ["kaio", case.peer]


def check_small(case: Case, config: Config | None = None) -> None:
    """Run a case's kaio kernels on the default device, against torch on the CPU."""
    problem, config = case.problem("cpu", small=True), config or case.configs[0]
    for side in sides_of(case, kaio_only=True):
        prepare = importlib.import_module(case.module(side)).prepare
        launch = prepare(*problem.inputs, *problem.outputs, **config)
        problem.check(launch, f"{side} with {describe(config)}")


def check_all_small(cases: list[Case], every_config: bool) -> list[str]:
    """Return the names of the cases that fail."""
    if not os.environ.get("KAIO_DEVICE", "").startswith("sim"):
        os.environ["KAIO_DEVICE"] = "sim"
    failed = []
    for case in cases:
        for config in case.configs if every_config else case.configs[:1]:
            try:
                check_small(case, config)
                print(f"{case.name} with {describe(config)} agrees with torch", flush=True)
            except Exception:
                failed.append(case.name)
                print(f"\n{case.name} with {describe(config)} FAILED\n{traceback.format_exc()}")
    return failed


def together(workers: list[Worker], step: str, seconds: float) -> dict[str, Any]:
    """Have these workers take a step at the same time. Return the results of those that succeed."""
    alive = [worker for worker in workers if not worker.has_failed]
    for worker in alive:
        worker.begin(step)
    results = {worker.name: worker.finish(seconds) for worker in alive}
    return {name: result for name, result in results.items() if result is not None}


def measure(cases: list[Case], options: argparse.Namespace) -> list[str]:
    """Print the figures, and return the names of the cases that fail."""
    began, speeds, firsts = time.monotonic(), {}, {}
    workers = [
        Worker(case.name, Contest(case, sides_of(case, options.kaio_only), options.verbose))
        for case in cases
    ]
    together(workers, "compile", options.limit)
    print(f"Compiled and checked in {time.monotonic() - began:.0f} s", flush=True)
    for worker in workers:  # each has the GPU to itself
        speeds |= together([worker], "speed", options.limit)
    if not options.kaio_only:  # this is work for the CPU, and each case has a core of its own
        firsts = together(workers, "first_result", options.limit)
    for worker in workers:
        worker.stop()
    summarise([case for case in cases if case.name in speeds], speeds, firsts)
    print(f"The run took {time.monotonic() - began:.0f} s")
    return [worker.name for worker in workers if worker.has_failed]


def summarise(cases: list[Case], speeds: Figures, firsts: Figures) -> None:
    """Speed is the peer's time over kaio's, and the other ratios are kaio's over the peer's."""
    titles = "microseconds", "lines", "lines of bodies", "first result, ms"
    print(f"\n{'':32}" + "".join(f"{title:>24}" for title in titles))
    lasts = "speed", "ratio", "ratio", "ratio"
    print(f"{'case':22}{'peer':10}" + "".join(f"{'kaio':>9}{'peer':>8}{n:>7}" for n in lasts))
    ratios: dict[str, list[float]] = {}
    for case in cases:
        sides = "kaio", case.peer
        times, first = (
            [each.get(case.name, {}).get(side, math.nan) for side in sides]
            for each in (speeds, firsts)
        )
        pairs = times, *zip(*(count_lines(case.module(side)) for side in sides), strict=True), first
        own = [times[1] / times[0], *(ours / theirs for ours, theirs in pairs[1:])]
        cells = (
            f"{ours:9.{digits}f}{theirs:8.{digits}f}{ratio:7.3f}"
            for (ours, theirs), ratio, digits in zip(pairs, own, (1, 0, 0, 0), strict=True)
        )
        print(f"{case.name:22}{case.peer:10}" + "".join(cells).replace("nan", "  -"))
        if case.peer == "Triton" and case.peer in speeds[case.name]:
            ratios[case.name] = own
    if ratios:
        means = (statistics.geometric_mean(each) for each in zip(*ratios.values(), strict=True))
        label = f"geometric mean of {len(ratios)}"
        print(
            f"{label:22}{'Triton':10}" + "".join(f"{m:24.3f}" for m in means).replace("nan", "  -")
        )
        slowest = min(ratios, key=lambda name: ratios[name][0])
        print(f"\nThe slowest is {slowest}, with {ratios[slowest][0]:.3f} of Triton's speed")
    for case in cases:
        times = speeds[case.name]
        for library in sorted(times.keys() - {"kaio", case.peer}):
            print(f"{case.name} has {times[library] / times['kaio']:.3f} of {library}'s speed")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="a regex to find in a case's name")
    add("--small", action="store_true", help="only check kaio's kernels, on the simulator")
    add("--verbose", action="store_true", help="show every configuration, or with --small check it")
    add("--kaio-only", action="store_true", help="leave out Triton and the times to a first result")
    add("--limit", type=float, default=75, help="the seconds after which a step counts as hung")
    options = parser.parse_args(argv)
    cases = [case for case in CASES if re.search(options.pattern, case.name)]
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    if options.small:
        failed = check_all_small(cases, options.verbose)
    elif options.kaio_only:
        failed = measure(cases, options)
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
            os.environ.update(CUDA_CACHE_DISABLE="1", TRITON_CACHE_DIR=empty)
            failed = measure(cases, options)
    if failed:
        print("FAILED:", ", ".join(dict.fromkeys(failed)))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

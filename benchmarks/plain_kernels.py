"""Ordinary kernels, as a new user first typed them, against the same algorithms in CUDA C.

PYTHONPATH=. python benchmarks/plain_kernels.py [PATTERN]          # times them on a GPU
PYTHONPATH=. python benchmarks/plain_kernels.py [PATTERN] --small  # checks them without one
"""

import argparse
import re
import statistics
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import kaio
from benchmarks.harness import compare_on_gpu
from benchmarks.plain import CASES
from benchmarks.plain.case import Case, Problem, compile_cuda

ROUNDS = 15
#: Results are compared in pieces that fit the CPU's cache, which is several times as quick.
PIECE = 2**16


def check(case: Case, got: np.ndarray, expected: np.ndarray, what: str) -> None:
    assert got.shape == expected.shape, f"{what}: the shapes are {got.shape} and {expected.shape}"
    got, expected = got.ravel(), expected.ravel()
    allowed = case.tolerance * max(float(expected.max()), -float(expected.min()))
    wrong = 0
    for start in range(0, got.size, PIECE):
        a, b = got[start : start + PIECE], expected[start : start + PIECE]
        wrong += a.size - np.count_nonzero(abs(a - b) <= allowed if case.tolerance else a == b)
    assert wrong <= case.outliers * got.size, (
        f"{what}: {wrong} of {got.size} elements differ by more than {allowed:.2g}"
    )


def contenders(
    case: Case, problem: Problem, device: kaio.Device, twin: Any
) -> tuple[dict[str, Callable[[], object]], Any]:
    """Return launches that work on the same memory and the same stream, and their output."""
    arguments = [device.alloc_from(each) if each.ndim else each for each in problem.arguments]
    shape, sizes = (problem.grid, problem.block), map(np.int32, problem.sizes)
    launches = {
        "kaio": partial(case.kernel.configure(*shape, device=device), *arguments),
        "CUDA C": partial(twin.function(case.name).configure(*shape), *arguments, *sizes),
    }
    return launches, arguments[-1]


def results(
    launches: dict[str, Callable[[], object]], out: Any, initial: np.ndarray
) -> Iterator[np.ndarray]:
    for name, launch in launches.items():
        out.copy_from(initial)
        launch()
        result = out.to_host()
        # Two kernels that both wrote nothing would agree with each other.
        assert result.flat[-1] != initial.flat[-1], f"{name} did not write the last element"
        yield result


def check_small(case: Case) -> None:
    """Run the kernel and its twin on the simulator, against the reference."""
    device, problem = kaio.Device("sim"), case.problem(small=True)
    expected = np.asarray(case.reference(*problem.arguments))
    ptx, _ = compile_cuda(case.source, "sm_90")
    with device.load_ptx(ptx) as twin:
        launches, out = contenders(case, problem, device, twin)
        for name, got in zip(launches, results(launches, out, problem.arguments[-1]), strict=True):
            check(case, got, expected, f"{name} against the reference")
    print(f"{case.label}: kaio and CUDA C agree with the reference")


def measure(case: Case, varied: bool) -> tuple[float, float]:
    """Return the microseconds that kaio and CUDA C take, once they are seen to agree."""
    device, problem = kaio.Device(0), case.problem(small=False)
    info = device.info()
    if varied:
        other = case.problem(small=True)
        case.kernel.configure(other.grid, other.block, device=device)(*other.arguments)
    with device.load_cubin(case.cubin("sm_{}{}".format(*info.compute_capability))) as twin:
        launches, out = contenders(case, problem, device, twin)
        check(case, *results(launches, out, problem.arguments[-1]), "kaio against CUDA C")
        times = compare_on_gpu(f"{case.label}, {info.name}", launches, ROUNDS, "us")
    return times["kaio"], times["CUDA C"]


def summarise(times: dict[Case, tuple[float, float]]) -> None:
    groups: dict[str, dict[str, float]] = {}
    print(f"\n{'kernel':32} {'kaio us':>9} {'CUDA us':>9} {'speed':>6}")
    for case, (ours, theirs) in times.items():
        groups.setdefault(case.group, {})[case.label] = theirs / ours
        print(f"{case.label:32} {ours:9.1f} {theirs:9.1f} {theirs / ours:6.2f}")
    groups["all"] = {name: speed for group in groups.values() for name, speed in group.items()}
    for group, speeds in groups.items():
        mean, slowest = statistics.geometric_mean(speeds.values()), min(speeds, key=speeds.get)
        print(
            f"{group} ({len(speeds)}): geometric mean {mean:.3f},"
            f" slowest {speeds[slowest]:.3f} ({slowest})"
        )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regex to find in group/name")
    parser.add_argument("--small", action="store_true", help="only check, on the simulator")
    parser.add_argument(
        "--varied", action="store_true", help="first launch each on other shapes and integers"
    )
    options = parser.parse_args(argv)
    cases = [case for case in CASES if re.search(options.pattern, case.label)]
    if not cases:
        parser.error(f"no kernel matches {options.pattern!r}")
    times, failed = {}, []
    for case in cases:
        try:
            if options.small:
                check_small(case)
            else:
                times[case] = measure(case, options.varied)
        except Exception:
            failed.append(case.label)
            print(f"\n{case.label} FAILED\n{traceback.format_exc()}")
        sys.stdout.flush()
    if times:
        summarise(times)
    if failed:
        print("FAILED:", ", ".join(failed))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

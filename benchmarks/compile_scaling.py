"""How the CPU time from function to PTX grows when a kernel grows tenfold. Needs no GPU.

python benchmarks/compile_scaling.py [PATTERN]
"""

import gc
import itertools
import re
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import Trial

ROUNDS = 5
PRELUDE = """
import kaio
from kaio import Array, f32, i32

def clamp(v):
    if v > 1:
        return 1
    return v

@kaio.kernel
def kernel(x: Array[f32], count: i32):
    s = x[{serial}]
"""
#: Yields the lines of a kernel of some size.
Lines = Callable[[int], Iterator[str]]


def repeated(statement: str, size: int) -> Iterator[str]:
    return (statement.format(n=n) for n in range(size))


def among_variables(statement: str, size: int) -> Iterator[str]:
    """As many statements as variables, all of which are live throughout."""
    yield from repeated("v{n} = x[{n}]", size)
    yield from (statement.format(n=n, other=(7 * n + 1) % size) for n in range(size))
    yield from repeated("x[{n}] = v{n}", size)


def among_items(size: int) -> Iterator[str]:
    yield f"v = [x[n] for n in range({size})]"
    yield from (f"if v[{(7 * n + 1) % size}] > 0: v[{n}] += 1" for n in range(size))
    yield "s = sum(v)"


def nest(before: list[str], after: list[str], depth: int) -> Iterator[str]:
    """Each level has these lines before and after the next one."""
    yield "total, trips = 0.0, 0"
    for n in range(depth):
        yield from ("    " * n + line.format(n=n) for line in before)
    yield "    " * depth + "total += x[trips]; trips += 1"
    for n in reversed(range(depth)):
        yield from ("    " * (n + 1) + line.format(n=n) for line in after)
    yield "s += total"


def window(shift: str, size: int) -> Iterator[str]:
    yield from (f"w = [0.0] * {size}", "for v in x:", f"    {shift}", "s += sum(w)")


def table(size: int) -> Iterator[str]:
    yield f"s += TABLE[:{size}][count]"


#: Each kind of growth, with its smaller size.
KINDS: dict[str, tuple[Lines, int]] = {
    "arithmetic": (partial(repeated, "s = s * 0.5 + x[{n}]"), 100),
    "branches": (partial(repeated, "if x[{n}] > s: s += x[{n}]"), 100),
    "loops": (partial(repeated, "for k in range(count): s += x[k + {n}]"), 100),
    "helper calls": (partial(repeated, "s = clamp(s + x[{n}])"), 100),
    "variables and branches": (partial(among_variables, "if v{other} > 0: v{n} += 1"), 300),
    "variables and stores in branches": (
        partial(among_variables, "if v{other} > 0: v{n} += 1; x[{n}] = 0"),
        300,
    ),
    "variables and helper calls": (partial(among_variables, "v{n} = clamp(v{other})"), 300),
    "variables and loops": (partial(among_variables, "for k in range(count): v{n} += x[k]"), 100),
    "list items and branches": (among_items, 300),
    "depth of for": (partial(nest, ["for i{n} in range(count):"], []), 2),
    "depth of while": (partial(nest, ["i{n} = 0", "while i{n} < count:"], ["i{n} += 1"]), 2),
    "depth of while True": (partial(nest, ["while True:"], ["if x[{n}] > total: break"]), 2),
    "window": (partial(window, "w = [v] + w[:-1]"), 128),
    "window in a branch": (partial(window, "if v > 0: w = [v] + [u / 2 for u in w[:-1]]"), 128),
    "table of f32": (table, 400_000),
}


def trial(path: Path, lines: Lines, size: int, names: dict, serials=itertools.count()) -> Trial:  # noqa: B008
    def run() -> float:
        serial = next(serials)  # another file and constant each time, so that nothing is cached
        body = "".join(f"    {line}\n" for line in (*lines(size), "x[0] = s"))
        (file := path / f"kernel{serial}.py").write_text(PRELUDE.format(serial=serial) + body)
        kernel = runpy.run_path(str(file), names)["kernel"]
        gc.collect()
        start = time.process_time()
        kernel.ptx(small=True)
        return time.process_time() - start

    return run


def one_round(small: Trial, large: Trial) -> tuple[float, float, float]:
    """Return both times in milliseconds, and their ratio.

    Five small runs on each side of the large one take as long as it does, so that a change in the
    machine's speed affects both alike.
    """
    times = [1e3 * run() for run in (*[small] * 5, large, *[small] * 5)]
    long = times.pop(5)
    return statistics.mean(times), long, long / statistics.mean(times)


def main(pattern: str = "") -> None:
    names = {"TABLE": np.random.default_rng(0).random(4_000_000, np.float32)}
    names["TABLE"].flags.writeable = False
    print(f"{'':34} {'size':>8} {'at that':>9} {'at 10x':>9} growth")
    with tempfile.TemporaryDirectory() as folder:
        for name, (lines, size) in KINDS.items():
            if re.search(pattern, name):
                trials = [trial(Path(folder), lines, n, names) for n in (size, 10 * size)]
                rounds = [one_round(*trials) for _ in range(ROUNDS)]
                small, large, growth = map(statistics.median, zip(*rounds, strict=True))
                print(f"{name:34} {size:8,} {small:6.0f} ms {large:6.0f} ms {growth:5.1f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""How the time from function to PTX grows when a kernel grows tenfold. Needs no GPU."""

import itertools
import runpy
import tempfile
from pathlib import Path

from harness import compare, print_figure, wall_time

STATEMENTS = {
    "arithmetic": "s = s * 0.5 + x[{n}]",
    "branches": "if x[{n}] > s: s += x[{n}]",
    "loops": "for k in range(count): s += x[k + {n}]",
    "branches, each with a variable of its own": "s = v{n} = x[{n}] if s > {n} else s",
    "helper calls": "s = clamp(s + x[{n}])",
}
PRELUDE = """
import kaio
from kaio import Array, f32, i32

def clamp(v):
    if v > 1:
        return 1
    return v

@kaio.kernel
def kernel(x: Array[f32], count: i32):
    s = x[0]
"""


def trial(folder: Path, statement: str, size: int, serial=itertools.count()):  # noqa: B008
    def run() -> float:
        first = next(serial)  # other constants each time, so that nothing is cached
        lines = [statement.format(n=first + n) for n in range(size)] + ["x[0] = s"]
        path = folder / f"kernel{first}.py"
        path.write_text(PRELUDE + "".join(f"    {line}\n" for line in lines))
        return wall_time(runpy.run_path(str(path))["kernel"].ptx)

    return run


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, statement in STATEMENTS.items():
            trials = {f"{n} statements": trial(Path(folder), statement, n) for n in (100, 1000)}
            small, large = compare(name, trials, rounds=5, unit="ms").values()
            print_figure("growth for 10x the code", large / small)


if __name__ == "__main__":
    main()

"""Importing kaio against `import numpy`, each in a new interpreter."""

import functools
import subprocess
import sys

from harness import compare, print_figure

# A bare `import kaio` leaves even NumPy for first use, so its types stand for it. The compiler and
# the runtime come later still, and that cost is shown as well.
STATEMENTS = ["import numpy", "from kaio import f32", "from kaio import kernel"]


def import_time(statement: str) -> float:
    code = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    trials = {statement: functools.partial(import_time, statement) for statement in STATEMENTS}
    times = compare("Import time", trials, 11, "ms")
    print_figure("time over NumPy's", times["from kaio import f32"] / times["import numpy"])
    print_figure(
        "the same, with the compiler", times["from kaio import kernel"] / times["import numpy"]
    )


if __name__ == "__main__":
    main()

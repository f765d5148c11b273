"""From a new saxpy function to PTX text, against numba-cuda."""

import fresh
import numpy as np
from harness import compare, print_figure, wall_time

import kaio


def with_kaio() -> float:
    function, _ = fresh.new_saxpy(fresh.KAIO)
    return wall_time(lambda: kaio.kernel(function).ptx("sm_80"))


def with_numba() -> float:
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs it; NumPy 2.5 dropped it
    from numba import cuda, float32

    function, _ = fresh.new_saxpy(fresh.NUMBA)
    signature = float32, float32[::1], float32[::1]
    return wall_time(lambda: cuda.compile_ptx(function, signature, cc=(8, 0)))


def main() -> None:
    times = compare("Function to PTX", {"kaio": with_kaio, "numba-cuda": with_numba}, 20, "ms")
    print_figure("time over numba-cuda's", times["kaio"] / times["numba-cuda"])
    print_figure("kaio's time, ms", times["kaio"])


if __name__ == "__main__":
    main()

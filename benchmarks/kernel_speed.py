"""Four of the examples against the same algorithms in CUDA C++ and numba-cuda. Needs a GPU."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import kernel_speed_numba as in_numba
import numpy as np
import torch
from harness import compare_on_gpu, print_figure

import kaio
from examples import heat, matmul, nbody, softmax

ROUNDS = 60
IN_CUDA = cupy.RawModule(
    code=Path(__file__).with_suffix(".cu").read_text(), options=("-std=c++17",)
)


class Problem(NamedTuple):
    title: str
    kernel: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Any, ...]
    #: CUDA C++ takes these after the arguments, as its arrays don't know their own sizes.
    sizes: tuple[int, ...]
    #: The part of the arguments that is written, and what belongs there, in f64.
    out: torch.Tensor
    expected: torch.Tensor


def row_softmax(rows: int = 32768, columns: int = 4096) -> Problem:
    x = torch.randn(rows, columns, device="cuda")
    out = torch.empty_like(x)
    shape = (rows,), (softmax.THREADS,)
    title, expected = f"softmax of {rows} x {columns}", x.double().softmax(1)
    return Problem(title, softmax.softmax, *shape, (x, out), (columns,), out, expected)


def tiled_matmul(n: int = 2048) -> Problem:
    a, b, out = torch.randn(3, n, n, device="cuda")
    shape = (kaio.cdiv(n, matmul.TILE),) * 2, (matmul.TILE,) * 2
    title, expected = f"matmul of {n} x {n}", a.double() @ b.double()
    return Problem(title, matmul.matmul, *shape, (a, b, out), (n, n, n), out, expected)


def gravity(n: int = 2**17) -> Problem:
    bodies, out = torch.rand(n, 4, device="cuda"), torch.empty(n, 3, device="cuda")
    sample = slice(None, None, 1001)  # all the pairs would not fit in memory
    positions, masses = bodies[:, :3].double(), bodies[:, 3:].double()
    offsets = positions - positions[sample, None]
    distances = (offsets.square().sum(2, keepdim=True) + nbody.SOFTENING).sqrt()
    shape = (kaio.cdiv(n, nbody.THREADS),), (nbody.THREADS,)
    title, expected = f"gravity between {n} bodies", (offsets * masses / distances**3).sum(1)
    return Problem(title, nbody.gravity, *shape, (bodies, out), (n,), out[sample], expected)


def heat_step(n: int = 16384, rate: float = 0.2) -> Problem:
    old, new = torch.rand(2, n, n, device="cuda")
    plate = old.double()
    neighbours = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
    expected = plate[1:-1, 1:-1] * (1 - 4 * rate) + rate * neighbours
    shape = (kaio.cdiv(n, 32), kaio.cdiv(n, 8)), (32, 8)
    title, arguments = f"heat stencil on {n} x {n}", (old, new, np.float32(rate))
    return Problem(title, heat.diffuse, *shape, arguments, (n, n), new[1:-1, 1:-1], expected)


def contenders(problem: Problem) -> dict[str, Callable[[], object]]:
    """Return launches that all work on the same memory, and all on the default stream."""
    name, grid, block = problem.kernel.__name__, problem.grid, problem.block

    def arguments(view: Callable[[torch.Tensor], Any]) -> list[Any]:
        return [view(each) if torch.is_tensor(each) else each for each in problem.arguments]

    for_cuda = *arguments(cupy.asarray), *map(np.int32, problem.sizes)
    for_numba = arguments(in_numba.cuda.as_cuda_array)
    return {
        "kaio": partial(problem.kernel[grid, block], *problem.arguments),
        "CUDA C++": partial(IN_CUDA.get_function(name), grid, block, for_cuda),
        "numba-cuda": partial(getattr(in_numba, name)[grid, block], *for_numba),
    }


def measure(problem: Problem, launches: dict[str, Callable[[], object]]) -> None:
    for name, launch in launches.items():
        problem.out.fill_(torch.nan)
        launch()
        error = (problem.out - problem.expected).abs().max() / problem.expected.abs().max()
        assert error < 1e-4, f"{name} has a relative error of {error:.2g} in the {problem.title}"
    title = f"{problem.title}, f32, {torch.cuda.get_device_name()}"
    times = compare_on_gpu(title, launches, ROUNDS, "ms")
    speed = {name: time / times["kaio"] for name, time in times.items()}
    print_figure("speed over CUDA C++'s", speed["CUDA C++"])
    print_figure("speed over numba-cuda's", speed["numba-cuda"])


def main() -> None:
    for make in (row_softmax, tiled_matmul, gravity, heat_step):
        problem = make()
        measure(problem, contenders(problem))


if __name__ == "__main__":
    main()

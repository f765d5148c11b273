"""The simulator with its checks on, against numba's and against plain loops. It needs no GPU."""

import os

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import sys

import numpy as np
from harness import compare, print_figure, wall_time
from numba import cuda, float32

import kaio
from kaio import Array, Array2D, f32

N, THREADS, SIDE, TILE = 65_536, 256, 64, 16


@kaio.kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]):
    i = kaio.global_idx.x
    if i < len(x):
        y[i] = a * x[i] + y[i]


@kaio.kernel
def reduction(x: Array[f32], sums: Array[f32]):
    partial, t = kaio.shared(f32, THREADS), kaio.thread_idx.x
    partial[t] = x[kaio.global_idx.x]
    kaio.barrier()
    half = kaio.block_dim.x // 2
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        kaio.barrier()
        half //= 2
    if t == 0:
        sums[kaio.block_idx.x] = partial[0]


@kaio.kernel
def matmul(a: Array2D[f32], b: Array2D[f32], c: Array2D[f32]):
    a_tile, b_tile = kaio.shared(f32, (TILE, TILE)), kaio.shared(f32, (TILE, TILE))
    x, y = kaio.thread_idx.x, kaio.thread_idx.y
    row, column = kaio.global_idx.y, kaio.global_idx.x
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x], b_tile[y, x] = a[row, start + x], b[start + y, column]
        kaio.barrier()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        kaio.barrier()
    c[row, column] = total


@cuda.jit
def numba_saxpy(a, x, y):
    i = cuda.grid(1)
    if i < len(x):
        y[i] = a * x[i] + y[i]


@cuda.jit
def numba_reduction(x, sums):
    partial, t = cuda.shared.array(THREADS, float32), cuda.threadIdx.x
    partial[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    half = cuda.blockDim.x // 2
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        cuda.syncthreads()
        half //= 2
    if t == 0:
        sums[cuda.blockIdx.x] = partial[0]


@cuda.jit
def numba_matmul(a, b, c):
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x], b_tile[y, x] = a[row, start + x], b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    c[row, column] = total


def loop_saxpy(a, x, y):
    for i in range(len(x)):
        y[i] = a * x[i] + y[i]


def loop_reduction(x, sums):
    for block in range(len(sums)):
        total = np.float32(0)
        for i in range(block * THREADS, (block + 1) * THREADS):
            total += x[i]
        sums[block] = total


def loop_matmul(a, b, c):
    for row in range(SIDE):
        for column in range(SIDE):
            total = np.float32(0)
            for k in range(SIDE):
                total += a[row, k] * b[k, column]
            c[row, column] = total


def workloads():
    """Yield a name, the three functions, the launch, the arguments and the expected result."""
    generator = np.random.default_rng(0)
    x, y = generator.random((2, N), np.float32)
    a, b = generator.random((2, SIDE, SIDE), np.float32)
    line, square = (N // THREADS, THREADS), ((SIDE // TILE,) * 2, (TILE, TILE))
    yield "saxpy", (saxpy, numba_saxpy, loop_saxpy), line, (np.float32(2), x, y), 2 * x + y
    sums = x.reshape(-1, THREADS).sum(axis=1)
    yield "reduction", (reduction, numba_reduction, loop_reduction), line, (x, 0 * sums), sums
    yield "matmul", (matmul, numba_matmul, loop_matmul), square, (a, b, 0 * a), a @ b


def trial(function, arguments, expected):
    def run():
        result = arguments[-1].copy()
        seconds = wall_time(lambda: function(*arguments[:-1], result))
        np.testing.assert_allclose(result, expected, rtol=1e-5)
        return seconds

    return run


def main():
    device, totals = kaio.Device("sim"), np.zeros(2)
    for name, (ours, theirs, loops), (grid, block), arguments, expected in workloads():
        launch = ours.configure(grid=grid, block=block, device=device)
        trials = {"kaio": launch, "plain loops": loops}
        trials = {who: trial(function, arguments, expected) for who, function in trials.items()}
        medians = compare(name, trials, rounds=15, unit="ms")
        totals += list(medians.values())
        if "--no-numba" not in sys.argv:
            numba_ms = 1e3 * trial(theirs[grid, block], arguments, expected)()
            print(f"  {'numba, once':28} {numba_ms:9.0f} ms")
            print_figure("numba / kaio", numba_ms / medians["kaio"])
    print("\nall three")
    print_figure("kaio / plain loops", totals[0] / totals[1])


if __name__ == "__main__":
    main()

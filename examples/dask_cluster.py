"""Runs a kernel on every chunk of a Dask array, in the worker processes of a local cluster.

Kernels pickle, so nothing else is needed. Each worker compiles for its own default device.
Needs `pip install "dask[array,distributed]"`.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import kaio
from kaio import Array, i64


def step(n):
    return n // 2 if n % 2 == 0 else 3 * n + 1


def count_steps(n):
    steps = 0
    while n > 1:
        n = step(n)
        steps += 1
    return steps


@kaio.kernel
def collatz(starts: Array[i64], steps: Array[i64]):
    i = kaio.global_idx.x
    if i < len(starts):
        steps[i] = count_steps(starts[i])


def on_chunk(starts):
    steps = np.empty_like(starts)
    collatz.over(len(starts))(starts, steps)
    return steps


def main(limit=4000):
    starts = da.arange(limit, chunks=limit // 8, dtype=np.int64)  # pyright: ignore
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster):
        steps = starts.map_blocks(on_chunk, meta=np.empty(0, np.int64)).compute()
    assert steps.tolist() == [count_steps(n) for n in range(limit)]
    print(f"Below {limit}, {steps.argmax()} takes the most Collatz steps: {steps.max()}")


if __name__ == "__main__":
    main()

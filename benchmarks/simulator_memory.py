"""The simulator's working memory as a grid grows, with its checks on. It needs no GPU."""

import time
import tracemalloc

import numpy as np
from harness import print_figure

import kaio
from kaio import Array, f32

THREADS = 256


@kaio.kernel
def reverse_blocks(x: Array[f32]):
    """It reads and writes all of its array, and shares it through shared memory."""
    tile, t = kaio.shared(f32, THREADS), kaio.thread_idx.x
    tile[t] = x[kaio.global_idx.x]
    kaio.barrier()
    x[kaio.global_idx.x] = tile[THREADS - 1 - t]


def main():
    device, peaks = kaio.Device("sim"), []
    for threads in (1 << 16, 1 << 20, 1 << 22, 1 << 24):
        data = np.arange(threads, dtype=np.float32)
        x = device.alloc_from(data)
        tracemalloc.start()
        start = time.perf_counter()
        reverse_blocks[threads // THREADS, THREADS](x)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (x.to_host() == data.reshape(-1, THREADS)[:, ::-1].ravel()).all()
        print(f"{threads:>12,} threads {peak / 2**20:8.1f} MiB beside the array {seconds:8.2f} s")
        peaks.append(peak)
    print_figure("memory, 16M over 1M threads", peaks[-1] / peaks[1])


if __name__ == "__main__":
    main()

"""Whether launches and allocations from 8 threads leave memory flat. Needs a GPU and Linux."""

import gc
import mmap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import print_figure

import kaio
from kaio import Array, i64

THREADS = 8
ROUNDS = 10
LAUNCHES = 1_000_000
CYCLES = 100_000
MIB = 1 << 20


@kaio.kernel
def count(step: Array[i64], total: Array[i64]) -> None:
    kaio.atomic.add(total, 0, step[len(step) - 1] + 1)


def memory(device: kaio.Device) -> tuple[float, float, int]:
    """Return the process's resident MiB, the GPU's used MiB and the bytes of kaio's buffers."""
    gc.collect()
    device.synchronize()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    state = device.memory()
    return resident / MIB, (device.info().total_memory - state.free) / MIB, state.used


def soak(device: kaio.Device, title: str, times: int, step: Callable[[int, kaio.Buffer], None]):
    """Half of the threads share the default stream, and the others each have their own."""
    streams = [device.create_stream() if i % 2 else device.stream for i in range(THREADS)]
    totals, each = [device.alloc_zeros(2, i64) for _ in streams], times // THREADS // ROUNDS

    def work(thread: int) -> None:
        with streams[thread]:
            for turn in range(each):
                step(turn, totals[thread])

    print(f"\n{title}, {device.info().name}: host MiB, GPU MiB and bytes of buffers by round")
    samples = []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(1 + ROUNDS):  # the first fills the caches
            list(pool.map(work, range(THREADS)))
            samples.append(memory(device))
            print("  {:10.1f} {:10.1f} {:10}".format(*samples[-1]))
    assert [total.to_host()[0] for total in totals] == [each * (1 + ROUNDS)] * THREADS
    host, gpu, buffers = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
    print_figure("growth on the host, MiB", host)
    print_figure("growth on the GPU, MiB", gpu)
    print_figure("growth of buffers, bytes", buffers)


def main() -> None:
    device = kaio.Device(0)

    def launch(_: int, total: kaio.Buffer) -> None:
        count[1, 1](total, total)

    def allocate(turn: int, total: kaio.Buffer) -> None:
        count[1, 1](device.alloc_zeros(1 << turn % 16, i64), total)

    soak(device, f"{LAUNCHES:,} launches", LAUNCHES, launch)
    soak(device, f"{CYCLES:,} buffers of 8 bytes to 256 KiB", CYCLES, allocate)


if __name__ == "__main__":
    main()

"""The rate of copies between pinned memory and a GPU, against torch's. Needs a GPU."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from harness import Trial, compare, print_figure, wall_time

import kaio

SIZES = (1 << 28, 1 << 24, 1 << 20)
COPIES = 10


def queued(copy: Callable[[], object]) -> Trial:
    """Time copies from the first call until the last has arrived."""

    def run() -> None:
        for _ in range(COPIES):
            copy()
        torch.cuda.synchronize()

    return lambda: wall_time(run) / COPIES


def measure(device: kaio.Device, nbytes: int) -> None:
    data = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    host, buffer = device.alloc_pinned(nbytes, kaio.u8), device.alloc_empty(nbytes, kaio.u8)
    their_host, tensor = torch.from_numpy(data).pin_memory(), torch.from_numpy(data).cuda()
    host[:] = data
    side, aside = device.create_stream(), buffer.copy()
    directions = {
        "to the GPU": (buffer.copy_from, lambda: tensor.copy_(their_host, non_blocking=True)),
        "from the GPU": (buffer.copy_to, lambda: their_host.copy_(tensor, non_blocking=True)),
    }
    for direction, (ours, theirs) in directions.items():
        trials = {
            "kaio": queued(partial(ours, host, wait=False)),
            "kaio, side stream": queued(
                partial(getattr(aside, ours.__name__), host, stream=side, wait=False)
            ),
            "torch": queued(theirs),
        }
        times = compare(f"{nbytes >> 20} MiB {direction}, {device.info().name}", trials, 30, "us")
        print_figure("GB/s", nbytes / times["kaio"] / 1e3)
        print_figure("rate over torch's", times["torch"] / times["kaio"])
        print_figure("the same, on a side stream", times["torch"] / times["kaio, side stream"])
        assert np.array_equal(host, data)
        host[:] = 0  # so that the way back has to restore it


if __name__ == "__main__":
    for size in SIZES:
        measure(kaio.Device(0), size)

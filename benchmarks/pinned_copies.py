"""The rate of copies between pinned memory and a GPU, against torch's. Needs a GPU."""

from collections.abc import Callable

import numpy as np
import torch
from harness import Trial, compare, judge, wall_time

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
    directions = {
        "to the GPU": (
            lambda: buffer.copy_from(host, wait=False),
            lambda: tensor.copy_(their_host, non_blocking=True),
        ),
        "from the GPU": (
            lambda: buffer.copy_to(host, wait=False),
            lambda: their_host.copy_(tensor, non_blocking=True),
        ),
    }
    for direction, (ours, theirs) in directions.items():
        title = f"{nbytes >> 20} MiB {direction}, {device.info().name}"
        times = compare(title, {"kaio": queued(ours), "torch": queued(theirs)}, 30, "us")
        print(f"  {'kaio, GB/s':28} {nbytes / times['kaio'] / 1e3:9.1f}")
        judge("rate over torch's", times["torch"] / times["kaio"], must=0.95, higher_is_better=True)
        assert np.array_equal(host, data)
        host[:] = 0  # so that the way back has to restore it


if __name__ == "__main__":
    for size in SIZES:
        measure(kaio.Device(0), size)

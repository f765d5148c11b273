"""Estimates pi from the share of random points in a square that fall in a quarter circle."""

import math

import numpy as np

import kaio
from kaio import Array, i64, u64


def is_hit(seed, sample):
    """Random numbers depend only on a seed and a counter, so threads keep no generator state."""
    x, y = kaio.random.uniform(seed, sample, size=2)
    return x * x + y * y < 1


@kaio.kernel(block=256, fma=False)  # unfused, so that the host rounds exactly as the device does
def count_hits(seed: u64, samples: i64, total: Array[i64]):
    hits = 0
    for sample in range(kaio.global_idx.x, samples, kaio.global_dim.x):
        hits += is_hit(seed, sample)
    hits = kaio.block.sum(hits)
    if kaio.thread_idx.x == 0:
        kaio.atomic.add(total, 0, hits)


def hits_on_device(seed, samples):
    total = np.zeros(1, np.int64)
    count_hits[64, 256](seed, samples, total)
    return total[0]


def main(samples=1_000_000, seed=2024):
    # The same function runs on the host, on NumPy scalars, and draws the same numbers.
    few = min(samples, 1000)
    assert hits_on_device(seed, few) == sum(is_hit(seed, sample) for sample in range(few))

    estimate = 4 * hits_on_device(seed, samples) / samples
    standard_error = math.sqrt(math.pi * (4 - math.pi) / samples)
    assert abs(estimate - math.pi) < 4 * standard_error
    print(f"pi is {estimate:.4f} +- {standard_error:.4f}, from {samples} points")


if __name__ == "__main__":
    main()

"""The pull on each body from all the others, written with one thread's arrays."""

from functools import partial

import numpy as np

import kaio


def pull(pos, mass, out, softening):
    if (i := kaio.global_idx.x) < len(pos):
        total = np.zeros(3)
        for j in range(len(pos)):
            d = pos[j] - pos[i]
            total += d * (mass[j] * kaio.fast.rsqrt(d @ d + softening) ** 3)
        out[i] = total


def prepare(pos, mass, softening, out, *, threads):
    return partial(kaio.kernel(block=threads)(pull).over(len(pos)), pos, mass, out, softening)

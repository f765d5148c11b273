"""Kernels and configurations for the tests of autotuning."""

import numpy as np

import kaio
from kaio import Array, Const, i32

CONFIGS = [{"block": 32, "PER": 1}, {"block": 64, "PER": 2}, {"block": 32, "PER": 4}]


@kaio.kernel
def add(x: Array, PER: Const[int], y: Array):
    for step in range(PER):
        i = kaio.global_idx.x + step * kaio.global_dim.x
        if i < len(y):
            y[i] += x[i]


def threads(c):
    return kaio.cdiv(len(c.y), c.PER)


def tuned_add(**options):
    return kaio.autotune(CONFIGS, **options)(add)


def pair(n=100, dtype=np.int32):
    return np.arange(n, dtype=dtype), np.zeros(n, dtype)


def reasons(tuned):
    return [trial.skipped for trial in tuned.tunings[-1].trials if trial.skipped]


@kaio.kernel
def staged(y: Array[i32], WORDS: Const[int] = 32):
    assert WORDS % 32 == 0, "whole warps only"
    tile = kaio.shared(i32, WORDS)
    if (i := kaio.thread_idx.x) < len(y):
        tile[i] = y[i]
        y[i] = tile[i] + 1

"""Viterbi scores of a hidden Markov model, with a block per sequence and a thread per state."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, f32, i32

STATES = 64


@kaio.kernel
def viterbi(
    initial: Array[f32],
    transition: Array2D[f32],
    emission: Array2D[f32],
    observed: Array2D[i32],
    out: Array2D[f32],
):
    scores = kaio.shared(f32, STATES)
    sequence, state = kaio.block_idx.x, kaio.thread_idx.x
    score = initial[state] + emission[observed[sequence, 0], state]
    for symbol in observed[sequence, 1:]:
        scores[state] = score
        kaio.barrier()
        best = -math.inf
        for before in range(STATES):
            best = max(best, scores[before] + transition[before, state])
        score = best + emission[symbol, state]
        kaio.barrier()
    out[sequence, state] = score


def make(rng, small):
    n, length, symbols = (2, 4, 5) if small else (8192, 100, 500)
    initial = np.log(rng.dirichlet(np.ones(STATES)))
    transition = np.log(rng.dirichlet(np.ones(STATES), STATES))
    emission = np.log(rng.dirichlet(np.ones(symbols), STATES)).T
    model = [np.ascontiguousarray(each, np.float32) for each in (initial, transition, emission)]
    observed = rng.integers(0, symbols, (n, length), np.int32)
    return Problem((*model, observed, poisoned((n, STATES))), (length,), (n * STATES,), (STATES,))


def reference(initial, transition, emission, observed, out):
    scores = initial + emission[observed[:, 0]]
    for symbols in observed.T[1:]:
        scores = (scores[:, :, None] + transition).max(axis=1) + emission[symbols]
    return scores


CASES = [Case(viterbi, make, reference, tolerance=1e-6)]

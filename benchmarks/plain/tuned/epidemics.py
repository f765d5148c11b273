"""Random outbreaks of a disease, simulated event by event with Gillespie's method."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, f32, i32, u32

FIRST_CASES = 5


class Xorshift:
    def __init__(self, seed):
        self.state = seed

    def random(self):
        self.state ^= (self.state << 13) & 0xFFFFFFFF
        self.state ^= self.state >> 17
        self.state ^= (self.state << 5) & 0xFFFFFFFF
        return (self.state >> 8) / 2**24


def outbreak(rng, population, beta, gamma, days):
    """Return how many had caught the disease by the end, and the most that had it at once."""
    susceptible, infected = population - FIRST_CASES, FIRST_CASES
    peak, t = infected, 0.0
    while infected > 0:
        infection = beta * susceptible * infected / population
        total = infection + gamma * infected
        t -= math.log(1 - rng.random()) / total
        if t > days:
            break
        if rng.random() * total < infection:
            susceptible -= 1
            infected += 1
            peak = max(peak, infected)
        else:
            infected -= 1
    return population - susceptible, peak


@kaio.kernel
def outbreaks(
    seeds: Array[u32], population: i32, beta: f32, gamma: f32, days: f32, out: Array2D[i32]
):
    run = kaio.global_idx.x
    if run < len(seeds):
        out[run] = outbreak(Xorshift(seeds[run]), population, beta, gamma, days)


def make_outbreaks(rng, small):
    n, population, days = (12, 15, 12) if small else (400_000, 500, 60)
    seeds, rates = rng.integers(1, 2**32, n, np.uint32), np.float32([0.31, 0.12, days])
    arguments = seeds, np.int32(population), *rates, poisoned((n, 2), np.int32)
    return Problem(arguments, (n,), (n,))


def outbreaks_reference(seeds, population, beta, gamma, days, out):
    model = int(population), float(beta), float(gamma), float(days)
    return [outbreak(Xorshift(seed), *model) for seed in seeds.tolist()]


CASES = [Case(outbreaks, make_outbreaks, outbreaks_reference, outliers=2e-3)]

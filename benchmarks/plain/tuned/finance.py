"""The payoffs of an Asian call option, by Monte Carlo with one path for each thread."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, f32, i32, u32


def xorshift(state):
    state = state ^ (state << 13)
    state = state ^ (state >> 17)
    return state ^ (state << 5)


def uniform(state):
    """Return a number above 0, so that it has a logarithm, and at most 1."""
    return ((state >> 8) + 1) / 2**24


@kaio.kernel
def monte_carlo(spot: f32, strike: f32, rate: f32, sigma: f32, steps: i32, payoffs: Array[f32]):
    path = kaio.global_idx.x
    if path < len(payoffs):
        state = u32(path + 1) * 2654435761
        dt = 1 / steps
        drift, spread = (rate - 0.5 * sigma * sigma) * dt, sigma * math.sqrt(dt)
        price, total = spot, 0.0
        for _ in range(steps):
            state = xorshift(state)
            size = math.sqrt(-2 * math.log(uniform(state)))
            state = xorshift(state)
            normal = size * math.cos(2 * math.pi * uniform(state))
            price *= math.exp(drift + spread * normal)
            total += price
        payoffs[path] = math.exp(-rate) * max(total / steps - strike, 0)


def make_option(rng, small):
    n, steps = (60, 6) if small else (2**20, 252)
    return Problem((*np.float32([100, 95, 0.05, 0.2]), np.int32(steps), poisoned(n)), (n,), (n,))


def option_reference(spot, strike, rate, sigma, steps, payoffs):
    state, draws = np.arange(1, len(payoffs) + 1, dtype=np.uint32) * 2654435761, []
    for _ in range(2 * steps):
        state = xorshift(state)
        draws.append(uniform(state))
    normals = np.sqrt(-2 * np.log(draws[::2])) * np.cos(2 * np.pi * np.array(draws[1::2]))
    returns = (rate - sigma**2 / 2) / steps + sigma / np.sqrt(steps) * normals
    return np.exp(-rate) * ((spot * np.exp(returns.cumsum(0))).mean(0) - strike).clip(0)


CASES = [Case(monte_carlo, make_option, option_reference, tolerance=1e-4)]

"""Simulate a shop's reordering rule under Poisson demand and late deliveries, for its cost."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, f32, i32

HOLDING, LOST_SALE, ORDERING = 0.05, 4.0, 20.0


class Random:
    def __init__(self, seed):
        self.state = seed

    def random(self):
        self.state = (self.state * 1664525 + 1013904223) % 2**32
        return (self.state >> 8) / 2**24

    def poisson(self, mean):
        limit, product, count = math.exp(-mean), self.random(), 0
        while product > limit:
            product *= self.random()
            count += 1
        return count


def simulate(rng, mean, reorder_at, full, days):
    stock, on_order, due, cost = full, 0, -1, 0.0
    for day in range(days):
        if day == due:
            stock += on_order
            on_order = 0
        demand = rng.poisson(1.5 * mean if day % 7 >= 5 else mean)
        sold = min(demand, stock)
        stock -= sold
        cost += HOLDING * stock + LOST_SALE * (demand - sold)
        if stock <= reorder_at and not on_order:
            on_order = full - stock
            due = day + 2 + int(4 * rng.random())
            cost += ORDERING
    return cost / days


@kaio.kernel
def stock_outs(seeds, means, reorder_at: i32, full: i32, days: i32, costs: Array[f32]):
    i = kaio.global_idx.x
    if i < len(costs):
        costs[i] = simulate(Random(seeds[i]), means[i], reorder_at, full, days)


def make(rng, small):
    runs, days = (12, 25) if small else (250_000, 180)
    seeds = rng.integers(0, 2**32, runs, np.uint32)
    means = rng.uniform(2, 5, runs).astype(np.float32)
    arguments = seeds, means, np.int32(12), np.int32(40), np.int32(days), poisoned(runs)
    return Problem(arguments, (runs,), (runs,), (8,) if small else (256,))


def reference(seeds, means, reorder_at, full, days, costs):
    return [
        simulate(Random(seed), mean, int(reorder_at), int(full), int(days))
        for seed, mean in zip(seeds.tolist(), means.tolist(), strict=True)
    ]


# A product within rounding of its limit changes one day's demand, and all the draws after it.
CASES = [Case(stock_outs, make, reference, tolerance=1e-4, outliers=1e-3)]

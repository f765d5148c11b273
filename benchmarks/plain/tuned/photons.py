"""Monte Carlo transport: how far each photon travels in a slab before it leaves or is absorbed."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, f32, u32


class Xorshift:
    def __init__(self, seed):
        self.state = seed

    def uniform(self):
        self.state ^= self.state << 13
        self.state ^= self.state >> 17
        self.state ^= self.state << 5
        return (self.state >> 8) / 2**24


def path_length(random, thickness, albedo, g):
    depth, mu, path = 0.0, 1.0, 0.0
    while True:
        step = -math.log(1 - random.uniform())
        depth += mu * step
        path += step
        if depth < 0 or depth > thickness or random.uniform() > albedo:
            return path
        # The Henyey-Greenstein phase function gives the angle of scattering.
        s = (1 - g * g) / (1 - g + 2 * g * random.uniform())
        cosine = (1 + g * g - s * s) / (2 * g)
        sines = math.sqrt(max((1 - mu * mu) * (1 - cosine * cosine), 0))
        mu = mu * cosine + sines * math.cos(2 * math.pi * random.uniform())


@kaio.kernel
def photon_paths(seeds: Array[u32], thickness: f32, albedo: f32, g: f32, paths: Array[f32]):
    i = kaio.global_idx.x
    if i < len(seeds):
        paths[i] = path_length(Xorshift(seeds[i]), thickness, albedo, g)


def make(rng, small):
    n = 40 if small else 2**22
    seeds = rng.integers(1, 2**32, n, np.uint32)
    return Problem((seeds, *np.float32([8, 0.9, 0.7]), poisoned(n)), (n,), (n,))


def reference(seeds, thickness, albedo, g, paths):
    random, g = Xorshift(seeds.copy()), float(g)
    depth, path = np.zeros((2, len(seeds)))
    mu, alive = np.ones(len(seeds)), np.ones(len(seeds), bool)
    while alive.any():
        step = -np.log1p(-random.uniform()) * alive
        depth, path = depth + mu * step, path + step
        alive &= (depth >= 0) & (depth <= thickness) & (random.uniform() <= albedo)
        cosine = (1 + g**2 - ((1 - g**2) / (1 - g + 2 * g * random.uniform())) ** 2) / (2 * g)
        sines = np.sqrt(np.maximum((1 - mu**2) * (1 - cosine**2), 0))
        mu = mu * cosine + sines * np.cos(2 * np.pi * random.uniform())
    return path


CASES = [Case(photon_paths, make, reference, tolerance=1e-5, outliers=1e-3)]

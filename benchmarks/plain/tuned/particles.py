"""Steps of particle simulations."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, f32, f64

SOFTENING = 1e-4


@kaio.kernel
def deposit_charge(positions: Array2D[f32], charges: Array[f32], h: f32, density: Array2D[f32]):
    p = kaio.global_idx.x
    if p < len(positions):
        ny, nx = density.shape
        x, y = positions[p]
        i, j = math.floor(x / h), math.floor(y / h)
        fx, fy = x / h - i, y / h - j
        for dj, wy in enumerate([1 - fy, fy]):
            for di, wx in enumerate([1 - fx, fx]):
                kaio.atomic.add(density, ((j + dj) % ny, (i + di) % nx), charges[p] * wx * wy)


def make_deposit(rng, small):
    n, ny, nx = (60, 4, 5) if small else (8_000_000, 500, 600)
    h = np.float32(0.3)
    # Some particles have drifted out of the box, on each side.
    positions = (1.2 * rng.random((n, 2), np.float32) - 0.1) * np.float32([nx * h, ny * h])
    arguments = positions, rng.random(n, np.float32), h, np.zeros((ny, nx), np.float32)
    return Problem(arguments, (n, ny, nx), (n,))


def deposit_reference(positions, charges, h, density):
    def weights(coordinates, cells):
        distance = (coordinates[:, None] / float(h) - np.arange(cells)) % cells
        return np.maximum(1 - np.minimum(distance, cells - distance), 0)

    (x, y), (ny, nx) = positions.T.astype(np.float64), density.shape
    return np.einsum("p,pj,pi->ji", charges, weights(y, ny), weights(x, nx))


@kaio.kernel
def gravity(positions: Array2D[f64], masses: Array[f64], accelerations: Array2D[f64]):
    i = kaio.global_idx.x
    if i >= len(positions):
        return
    x, y, z = positions[i]
    ax = ay = az = 0.0
    for j, other in enumerate(positions):
        if j == i:
            continue
        dx, dy, dz = other[0] - x, other[1] - y, other[2] - z
        squared = dx**2 + dy**2 + dz**2 + SOFTENING
        pull = masses[j] / (squared * math.sqrt(squared))
        ax += pull * dx
        ay += pull * dy
        az += pull * dz
    accelerations[i] = ax, ay, az


def make_gravity(rng, small):
    n = 13 if small else 10_000
    arguments = rng.normal(size=(n, 3)), rng.random(n), poisoned((n, 3), np.float64)
    return Problem(arguments, (n,), (n,), (128,))


def gravity_reference(positions, masses, accelerations):
    offsets = positions - positions[:, None]
    pulls = masses / ((offsets**2).sum(2) + SOFTENING) ** 1.5
    return (pulls[..., None] * offsets).sum(1)


CASES = [
    Case(deposit_charge, make_deposit, deposit_reference, tolerance=1e-4),
    Case(gravity, make_gravity, gravity_reference, tolerance=1e-11),
]

"""Lennard-Jones forces in a periodic box, from a list of each atom's neighbours."""

import itertools

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array2D, f32, i32


@kaio.kernel
def lennard_jones(
    positions: Array2D[f32], neighbours: Array2D[i32], box: f32, cutoff: f32, forces: Array2D[f32]
):
    i = kaio.global_idx.x
    if i >= len(positions):
        return
    x, y, z = positions[i]
    fx = fy = fz = 0.0
    for j in neighbours[i]:
        dx, dy, dz = x - positions[j, 0], y - positions[j, 1], z - positions[j, 2]
        dx -= box * round(dx / box)
        dy -= box * round(dy / box)
        dz -= box * round(dz / box)
        r2 = dx * dx + dy * dy + dz * dz
        if r2 < cutoff**2:
            inverse2 = 1 / r2
            inverse6 = inverse2**3
            strength = 24 * inverse2 * inverse6 * (2 * inverse6 - 1)
            fx += strength * dx
            fy += strength * dy
            fz += strength * dz
    forces[i] = fx, fy, fz


def make(rng, small):
    side, spacing = (4 if small else 96), 1.2
    n = side**3
    sites = np.indices((side,) * 3, np.float32).reshape(3, n).T
    positions = np.ascontiguousarray(spacing * sites + 0.2 * rng.random((n, 3), np.float32))
    atoms = np.arange(n, dtype=np.int32).reshape(side, side, side)
    shifts = [s for s in itertools.product(range(-2, 3), repeat=3) if 0 < np.dot(s, s) <= 4]
    neighbours = np.array([np.roll(atoms, s, (0, 1, 2)).ravel() for s in shifts]).T.copy()
    box, cutoff = np.float32(side * spacing), np.float32(2.2 if small else 2.5)
    return Problem((positions, neighbours, box, cutoff, poisoned((n, 3))), neighbours.shape, (n,))


def reference(positions, neighbours, box, cutoff, forces):
    offsets = positions[:, None].astype(np.float64) - positions[neighbours]
    offsets -= box * np.rint(offsets / box)
    r = np.linalg.norm(offsets, axis=2, keepdims=True)
    return ((r < cutoff) * (48 / r**14 - 24 / r**8) * offsets).sum(axis=1)


CASES = [Case(lennard_jones, make, reference, tolerance=1e-4, outliers=1e-4)]

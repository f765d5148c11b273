"""A time step of the acoustic wave equation, eighth order in space, as in seismic imaging."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import f32

WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
HALO = 4


@kaio.kernel
def wave_step(previous, current, velocity, dt: f32, spacing: f32, following):
    x, y, z = kaio.global_idx.x, kaio.global_idx.y, kaio.global_idx.z
    nz, ny, nx = current.shape
    if x >= nx or y >= ny or z >= nz:
        return
    if not (HALO <= x < nx - HALO and HALO <= y < ny - HALO and HALO <= z < nz - HALO):
        following[z, y, x] = 0
        return
    laplacian = 3 * WEIGHTS[0] * current[z, y, x]
    for r in range(1, HALO + 1):
        laplacian += WEIGHTS[r] * (
            current[z, y, x - r]
            + current[z, y, x + r]
            + current[z, y - r, x]
            + current[z, y + r, x]
            + current[z - r, y, x]
            + current[z + r, y, x]
        )
    courant = velocity[z, y, x] * dt / spacing
    following[z, y, x] = 2 * current[z, y, x] - previous[z, y, x] + courant**2 * laplacian


def make(rng, small):
    shape = (10, 11, 13) if small else (150, 300, 400)
    previous, current, velocity = (rng.random(shape, np.float32) for _ in range(3))
    velocity *= 3000
    velocity += 1500
    arguments = previous, current, velocity, np.float32(1e-3), np.float32(10), poisoned(shape)
    return Problem(arguments, shape, shape[::-1], (32, 4, 2))


def reference(previous, current, velocity, dt, spacing, following):
    field = current.astype(np.float64)
    laplacian = sum(
        WEIGHTS[abs(r)] * np.roll(field, r, axis)
        for axis in range(3)
        for r in range(-HALO, HALO + 1)
    )
    result = 2 * field - previous + (velocity * dt / spacing) ** 2 * laplacian
    return np.pad(result[HALO:-HALO, HALO:-HALO, HALO:-HALO], HALO)


CASES = [Case(wave_step, make, reference, tolerance=1e-5)]

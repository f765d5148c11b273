"""A step of heat conduction through an insulated block of mixed materials."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array3D, f32

FACES = [(-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1)]


@kaio.kernel
def conduct_heat(heat: Array3D[f32], conductivity: Array3D[f32], dt: f32, out: Array3D[f32]):
    x, y, z = kaio.global_idx.x, kaio.global_idx.y, kaio.global_idx.z
    nz, ny, nx = heat.shape
    if x >= nx or y >= ny or z >= nz:
        return
    here, k = heat[z, y, x], conductivity[z, y, x]
    flux = 0.0
    for dz, dy, dx in FACES:
        zz, yy, xx = z + dz, y + dy, x + dx
        if 0 <= zz < nz and 0 <= yy < ny and 0 <= xx < nx:
            other = conductivity[zz, yy, xx]
            flux += 2 * k * other / (k + other) * (heat[zz, yy, xx] - here)
    out[z, y, x] = here + dt * flux


def make_heat(rng, small):
    shape = (3, 5, 6) if small else (250, 300, 400)
    heat, conductivity = rng.random(shape, np.float32), rng.random(shape, np.float32) + 0.1
    arguments = heat, conductivity, np.float32(0.1), poisoned(shape)
    return Problem(arguments, shape, shape[::-1], (4, 4, 2) if small else (32, 4, 2))


def heat_reference(heat, conductivity, dt, out):
    result = heat.astype(np.float64)
    for axis in range(3):
        u, k, total = (np.moveaxis(each, axis, 0) for each in (heat, conductivity, result))
        flow = dt * 2 / (1 / k[1:] + 1 / k[:-1]) * (u[1:] - u[:-1])
        total[:-1] += flow
        total[1:] -= flow
    return result


CASES = [Case(conduct_heat, make_heat, heat_reference, tolerance=1e-5)]

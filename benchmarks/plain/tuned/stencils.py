"""Updates of periodic grids in three dimensions."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array3D, Array4D, f32

CENTRE, NEIGHBOUR = -7.5, {1: 4 / 3, 2: -1 / 12}


@kaio.kernel
def periodic_stencil(u: Array3D[f32], out: Array3D[f32]):
    k, j, i = kaio.global_idx.x, kaio.global_idx.y, kaio.global_idx.z
    nx, ny, nz = u.shape
    if i < nx and j < ny and k < nz:
        total = CENTRE * u[i, j, k]
        for r in (1, 2):
            total += NEIGHBOUR[r] * (
                u[(i - r) % nx, j, k]
                + u[(i + r) % nx, j, k]
                + u[i, (j - r) % ny, k]
                + u[i, (j + r) % ny, k]
                + u[i, j, (k - r) % nz]
                + u[i, j, (k + r) % nz]
            )
        out[i, j, k] = total


def make_stencil(rng, small):
    shape = (5, 9, 12) if small else (320, 320, 320)
    return Problem((rng.random(shape, np.float32), poisoned(shape)), shape, shape[::-1], (32, 8, 1))


def stencil_reference(u, out):
    shifts = [(r, axis) for r in (-2, -1, 1, 2) for axis in range(3)]
    return CENTRE * u + sum(NEIGHBOUR[abs(r)] * np.roll(u, r, axis) for r, axis in shifts)


VELOCITIES = [
    (0, 0, 0),
    *[(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)],
    *[(1, 1, 0), (-1, -1, 0), (1, -1, 0), (-1, 1, 0)],
    *[(1, 0, 1), (-1, 0, -1), (1, 0, -1), (-1, 0, 1)],
    *[(0, 1, 1), (0, -1, -1), (0, 1, -1), (0, -1, 1)],
]
WEIGHTS = [1 / 3] + [1 / 18] * 6 + [1 / 36] * 12


@kaio.kernel
def lattice_boltzmann(old: Array4D[f32], omega: f32, new: Array4D[f32]):
    k, j, i = kaio.global_idx.x, kaio.global_idx.y, kaio.global_idx.z
    _, nx, ny, nz = old.shape
    if i >= nx or j >= ny or k >= nz:
        return
    f = [
        old[q, (i - cx) % nx, (j - cy) % ny, (k - cz) % nz]
        for q, (cx, cy, cz) in enumerate(VELOCITIES)
    ]
    rho = ux = uy = uz = 0.0
    for q, (cx, cy, cz) in enumerate(VELOCITIES):
        rho += f[q]
        ux += cx * f[q]
        uy += cy * f[q]
        uz += cz * f[q]
    ux, uy, uz = ux / rho, uy / rho, uz / rho
    speed2 = ux * ux + uy * uy + uz * uz
    for q, (cx, cy, cz) in enumerate(VELOCITIES):
        cu = cx * ux + cy * uy + cz * uz
        equilibrium = WEIGHTS[q] * rho * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * speed2)
        new[q, i, j, k] = f[q] + omega * (equilibrium - f[q])


def make_lattice(rng, small):
    shape = (3, 5, 7) if small else (192, 192, 192)
    old = rng.random((19, *shape), np.float32)
    old += 4
    old *= np.float32(WEIGHTS).reshape(19, 1, 1, 1) / 4.5
    return Problem((old, np.float32(1.2), poisoned(old.shape)), shape, shape[::-1], (64, 4, 1))


def lattice_reference(old, omega, new):
    f = np.stack([np.roll(old[q], c, (0, 1, 2)) for q, c in enumerate(VELOCITIES)], axis=-1)
    rho = f.sum(-1, keepdims=True)
    u = f @ np.array(VELOCITIES) / rho
    cu, speed2 = u @ np.array(VELOCITIES).T, (u * u).sum(-1, keepdims=True)
    equilibrium = np.array(WEIGHTS) * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * speed2)
    return np.moveaxis(f + omega * (equilibrium - f), -1, 0)


CASES = [
    Case(periodic_stencil, make_stencil, stencil_reference, tolerance=1e-5),
    Case(lattice_boltzmann, make_lattice, lattice_reference, tolerance=1e-5),
]

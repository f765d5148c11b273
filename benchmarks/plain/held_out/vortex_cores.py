"""The Q criterion of a velocity field in three dimensions, which is positive inside vortices."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned


def slope(line, i, spacing):
    """Take a central difference, or a one-sided one at the ends."""
    before, after = max(i - 1, 0), min(i + 1, len(line) - 1)
    return (line[after] - line[before]) / ((after - before) * spacing)


@kaio.kernel
def vortex_cores(u, v, w, spacing, q):
    x, y, z = kaio.global_idx.x, kaio.global_idx.y, kaio.global_idx.z
    nz, ny, nx = q.shape
    if x >= nx or y >= ny or z >= nz:
        return
    gradient = [
        [slope(f[z, y], x, spacing), slope(f[z, :, x], y, spacing), slope(f[:, y, x], z, spacing)]
        for f in (u, v, w)
    ]
    strain = spin = 0.0
    for i in range(3):
        for j in range(3):
            strain += (0.5 * (gradient[i][j] + gradient[j][i])) ** 2
            spin += (0.5 * (gradient[i][j] - gradient[j][i])) ** 2
    q[z, y, x] = 0.5 * (spin - strain)


def make(rng, small):
    shape = (3, 5, 6) if small else (192, 256, 256)
    u, v, w = rng.random((3, *shape), np.float32)
    arguments = u, v, w, np.float32(0.1), poisoned(shape)
    return Problem(arguments, shape, shape[::-1], (4, 2, 2) if small else (32, 4, 2))


def reference(u, v, w, spacing, q):
    gradient = np.array([np.gradient(f.astype(float), float(spacing))[::-1] for f in (u, v, w)])
    return -0.5 * np.einsum("ij...,ji...->...", gradient, gradient)


CASES = [Case(vortex_cores, make, reference, tolerance=1e-5)]

"""Pictures in which each pixel iterates until it is done."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array2D, f32, i32


def sphere(x, y, z, radius):
    return math.sqrt(x * x + y * y + z * z) - radius


def cube(x, y, z, half):
    x, y, z = abs(x) - half, abs(y) - half, abs(z) - half
    return sphere(max(x, 0), max(y, 0), max(z, 0), 0) + min(max(x, y, z), 0)


def torus(x, y, z, radius):
    ring = math.sqrt(x * x + y * y) - radius
    return math.sqrt(ring * ring + z * z) - 0.15


def scene(x, y, z):
    d = y + 1
    d = min(d, sphere(x + 3, y + 0.4, z - 5, 0.6))
    d = min(d, sphere(x - 0.5, y + 0.5, z - 4, 0.5))
    d = min(d, sphere(x - 4, y - 0.2, z - 9, 1.2))
    d = min(d, sphere(x + 1, y - 2.5, z - 8, 0.8))
    d = min(d, sphere(x + 6, y - 1.5, z - 12, 1.5))
    d = min(d, cube(x + 1.2, y + 0.6, z - 4.5, 0.4))
    d = min(d, cube(x - 2.5, y + 0.3, z - 5.5, 0.7))
    d = min(d, cube(x + 4.5, y - 0.1, z - 8, 1.1))
    d = min(d, cube(x - 1, y - 0.5, z - 11, 1.5))
    d = min(d, cube(x - 5, y - 3.5, z - 10, 0.9))
    d = min(d, torus(x + 0.3, y - 0.6, z - 6, 0.9))
    d = min(d, torus(x - 2, y - 1.8, z - 7, 0.7))
    d = min(d, torus(x + 3.5, y - 2.2, z - 6.5, 0.8))
    d = min(d, torus(x - 3.2, y - 0.9, z - 4.2, 0.5))
    d = min(d, torus(x + 2, y - 0.8, z - 3.5, 0.4))
    return d


def depth(column, row, width, height):
    u, v = (column - 0.5 * width) / height, (0.5 * height - row) / height
    dz = 1 / math.sqrt(u * u + v * v + 1)
    dx, dy = u * dz, v * dz
    t = 0.0
    for _ in range(128):
        d = scene(t * dx, t * dy, t * dz)
        if d < 0.001 or t > 30:
            break
        t += d
    return min(t, 30)


@kaio.kernel
def ray_march(out: Array2D[f32]):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width = out.shape
    if x < width and y < height:
        out[y, x] = depth(x, y, width, height)


def make_rays(rng, small):
    height, width = shape = (18, 32) if small else (1080, 1920)
    return Problem((poisoned(shape),), shape, (width, height), (16, 16))


def rays_reference(out):
    height, width = out.shape
    return [[depth(x, y, width, height) for x in range(width)] for y in range(height)]


@kaio.kernel
def mandelbrot(limit: i32, out: Array2D[i32]):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width = out.shape
    if x < width and y < height:
        cr, ci = 3.0 * x / width - 2.0, 2.5 * y / height - 1.25
        zr = zi = 0.0
        steps = 0
        while steps < limit and zr * zr + zi * zi <= 4:
            zr, zi = zr * zr - zi * zi + cr, 2 * zr * zi + ci
            steps += 1
        out[y, x] = steps


def make_mandelbrot(rng, small):
    height, width, limit = (13, 21, 30) if small else (4096, 4096, 400)
    arguments = np.int32(limit), poisoned((height, width), np.int32)
    return Problem(arguments, (height, width), (width, height), (16, 16))


def mandelbrot_reference(limit, out):
    y, x = np.indices(out.shape)
    c = 3 * x / out.shape[1] - 2 + 1j * (2.5 * y / out.shape[0] - 1.25)
    z, steps = np.zeros_like(c), np.zeros_like(out)
    for _ in range(limit):
        inside = abs(z) <= 2
        z, steps = np.where(inside, z * z + c, z), steps + inside
    return steps


CASES = [
    Case(ray_march, make_rays, rays_reference, tolerance=1e-4, outliers=0.005),
    Case(mandelbrot, make_mandelbrot, mandelbrot_reference, outliers=0.01),
]

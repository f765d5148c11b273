"""Follow laser beams among flat mirrors in a plane, and measure how far each one's light gets."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, f32

BOUNCES = 6


def cross(ax, ay, bx, by):
    return ax * by - ay * bx


def first_hit(mirrors, x, y, dx, dy, skip):
    nearest, which = math.inf, -1
    for k, (x0, y0, x1, y1, _) in enumerate(mirrors):
        ex, ey = x1 - x0, y1 - y0
        facing = cross(dx, dy, ex, ey)
        if k == skip or abs(facing) < 1e-9:
            continue
        t = cross(x0 - x, y0 - y, ex, ey) / facing
        if 0 < t < nearest and 0 <= cross(x0 - x, y0 - y, dx, dy) / facing <= 1:
            nearest, which = t, k
    return nearest, which


def follow(mirrors, x, y, angle):
    """Return the length of the path, with each leg weighted by the power left in the beam."""
    dx, dy = math.cos(angle), math.sin(angle)
    power, reach, last = 1.0, 0.0, -1
    for _ in range(BOUNCES):
        t, last = first_hit(mirrors, x, y, dx, dy, last)
        if last < 0:
            break
        x, y = x + t * dx, y + t * dy
        reach += power * t
        x0, y0, x1, y1, reflectance = mirrors[last]
        nx, ny = y0 - y1, x1 - x0
        scale = 2 * (dx * nx + dy * ny) / (nx**2 + ny**2)
        dx, dy = dx - scale * nx, dy - scale * ny
        power *= reflectance
    return reach


@kaio.kernel
def mirror_maze(mirrors: Array2D[f32], beams: Array2D[f32], reaches: Array[f32]):
    i = kaio.global_idx.x
    if i < len(beams):
        x, y, angle = beams[i]
        reaches[i] = follow(mirrors, x, y, angle)


def make(rng, small):
    count, beam_count = (8, 20) if small else (64, 500_000)
    centres, halves = rng.uniform(-1, 1, (count, 2)), rng.normal(0, 1 / count**0.5, (count, 2))
    mirrors = np.column_stack([centres - halves, centres + halves, rng.uniform(0.6, 1, count)])
    beams = rng.uniform((-0.7, -0.7, -math.pi), (0.7, 0.7, math.pi), (beam_count, 3))
    arguments = np.float32(mirrors), np.float32(beams), poisoned(beam_count)
    return Problem(arguments, (count, beam_count), (beam_count,), (8,) if small else (256,))


def reference(mirrors, beams, reaches):
    return [follow(mirrors.tolist(), *beam) for beam in beams.tolist()]


# Rounding decides whether a beam that grazes the end of a mirror hits it.
CASES = [Case(mirror_maze, make, reference, tolerance=1e-4, outliers=1e-3)]

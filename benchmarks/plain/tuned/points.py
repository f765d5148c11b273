"""Searches for what is near each of many points."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, f32, i32


@kaio.kernel
def neighbour_search(
    positions: Array2D[f32],
    cell_start: Array[i32],
    cell_end: Array[i32],
    side: i32,
    radius: f32,
    density: Array[f32],
):
    i = kaio.global_idx.x
    if i >= len(positions):
        return
    x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
    home_x, home_y, home_z = int(x / radius), int(y / radius), int(z / radius)
    total = 0.0
    for dz in range(-1, 2):
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                cx, cy, cz = home_x + dx, home_y + dy, home_z + dz
                if not (0 <= cx < side and 0 <= cy < side and 0 <= cz < side):
                    continue
                cell = (cz * side + cy) * side + cx
                for j in range(cell_start[cell], cell_end[cell]):
                    rx, ry, rz = positions[j, 0] - x, positions[j, 1] - y, positions[j, 2] - z
                    gap = radius * radius - (rx * rx + ry * ry + rz * rz)
                    if gap > 0:
                        total += gap * gap * gap
    density[i] = total


def make_particles(rng, small):
    side, n, radius = (4, 100, 0.5) if small else (64, 2**21, 0.5)
    counts = np.bincount(rng.integers(0, side**3, n), minlength=side**3).astype(np.int32)
    corners = np.indices((side,) * 3).reshape(3, -1)[::-1].T.repeat(counts, axis=0)
    # The margin keeps rounding from moving a particle out of its cell.
    positions = (corners + rng.uniform(0.001, 0.999, (n, 3))) * radius
    ends = counts.cumsum(dtype=np.int32)
    cells = ends - counts, ends, np.int32(side), np.float32(radius)
    return Problem((positions.astype(np.float32, "C"), *cells, poisoned(n)), (n,), (n,))


def density_reference(positions, cell_start, cell_end, side, radius, density):
    gaps = radius**2 - ((positions - positions[:, None]) ** 2).sum(2)
    return (gaps.clip(0) ** 3).sum(1)


@kaio.kernel
def kmeans_assign(points: Array2D[f32], centres: Array2D[f32], labels: Array[i32]):
    i = kaio.global_idx.x
    if i < len(points):
        best, nearest = math.inf, 0
        for c in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                difference = points[i, d] - centres[c, d]
                distance += difference * difference
            if distance < best:
                best, nearest = distance, c
        labels[i] = nearest


def make_kmeans(rng, small):
    n, k, dimensions = (100, 7, 5) if small else (2**20, 64, 10)
    points, centres = (rng.random((rows, dimensions), np.float32) for rows in (n, k))
    return Problem((points, centres, poisoned(n, np.int32)), (n, k, dimensions), (n,))


def kmeans_reference(points, centres, labels):
    return ((points[:, None] - centres) ** 2).sum(2).argmin(1)


CASES = [
    Case(neighbour_search, make_particles, density_reference, tolerance=1e-5),
    Case(kmeans_assign, make_kmeans, kmeans_reference, outliers=1e-4),
]

"""The distance along each ray to a mesh of triangles, through a hierarchy of bounding boxes."""

from typing import NamedTuple

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, Array3D, f32, i32

FAR = 10.0
LEAF = 2
DEPTH = 32


class Vector(NamedTuple):
    x: float
    y: float
    z: float

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y, self.z - other.z)

    def dot(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    def cross(self, other):
        return Vector(
            self.y * other.z - self.z * other.y,
            self.z * other.x - self.x * other.z,
            self.x * other.y - self.y * other.x,
        )


def vector(row):
    return Vector(row[0], row[1], row[2])


def hits_box(box, origin, inverse, limit):
    enter, leave = 0.0, limit
    for axis in range(3):
        a = (box[0, axis] - origin[axis]) * inverse[axis]
        b = (box[1, axis] - origin[axis]) * inverse[axis]
        enter, leave = max(enter, min(a, b)), min(leave, max(a, b))
    return enter <= leave


def triangle_distance(corners, origin, direction):
    a, b, c = vector(corners[0]), vector(corners[1]), vector(corners[2])
    ab, ac = b - a, c - a
    p = direction.cross(ac)
    determinant = ab.dot(p)
    if abs(determinant) < 1e-12:
        return FAR
    scale, offset = 1 / determinant, origin - a
    u = offset.dot(p) * scale
    if u < 0 or u > 1:
        return FAR
    q = offset.cross(ab)
    v = direction.dot(q) * scale
    if v < 0 or u + v > 1:
        return FAR
    t = ac.dot(q) * scale
    return t if t > 0 else FAR


@kaio.kernel
def trace_mesh(
    origins: Array2D[f32],
    directions: Array2D[f32],
    boxes: Array3D[f32],
    children: Array[i32],
    triangles: Array3D[f32],
    distances: Array[f32],
):
    ray = kaio.global_idx.x
    if ray >= len(distances):
        return
    origin, direction = vector(origins[ray]), vector(directions[ray])
    inverse = [1 / d for d in direction]
    nearest = FAR
    stack = kaio.local(i32, DEPTH)
    stack[0] = 0
    top = 1
    while top > 0:
        top -= 1
        node = stack[top]
        if not hits_box(boxes[node], origin, inverse, nearest):
            continue
        child = children[node]
        if child >= 0:
            stack[top] = child + 1
            stack[top + 1] = child
            top += 2
        else:  # A leaf holds -1 minus the index of its first triangle.
            first = -1 - child
            for k in range(first, first + LEAF):
                nearest = min(nearest, triangle_distance(triangles[k], origin, direction))
    distances[ray] = nearest


def terrain(levels):
    """Return the triangles of hills over the unit square, two to a cell, in Z order."""
    cells = np.arange(4**levels)
    i, j = (sum((cells >> (2 * b + s) & 1) << b for b in range(levels)) for s in (0, 1))
    x = np.float32((i[:, None] + [0, 1, 0, 1, 1, 0]) / 2**levels)
    y = np.float32((j[:, None] + [0, 0, 1, 0, 1, 1]) / 2**levels)
    z = 0.08 * np.sin(9 * x) * np.cos(7 * y) + 0.01 * np.sin(60 * x + 45 * y)
    return np.stack([x, y, z], -1).reshape(-1, 3, 3)


def hierarchy(triangles):
    """Return the box and the first child of each node of a complete binary tree."""
    points = triangles.reshape(-1, 3 * LEAF, 3)
    layers = [np.stack([points.min(1), points.max(1)], 1)]
    while len(layers[-1]) > 1:
        left, right = layers[-1][::2], layers[-1][1::2]
        layers.append(np.stack([np.minimum(left, right)[:, 0], np.maximum(left, right)[:, 1]], 1))
    leaves = np.arange(len(points), dtype=np.int32)
    return np.concatenate(layers[::-1]), np.concatenate([2 * leaves[:-1] + 1, -1 - LEAF * leaves])


def make_mesh(rng, small):
    levels, height, width = (2, 4, 5) if small else (8, 1080, 1920)
    n, triangles = height * width, terrain(levels)
    across, up = np.meshgrid(np.linspace(-0.5, 0.52, width), np.linspace(-0.25, -1.1, height))
    directions = np.stack([across.ravel(), np.ones(n), up.ravel()], 1).astype(np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    origins = np.tile(np.float32([0.47, -0.3, 0.45]), (n, 1))
    arguments = origins, directions, *hierarchy(triangles), triangles, poisoned(n)
    return Problem(arguments, (n,), (n,), (128,))


def mesh_reference(origins, directions, boxes, children, triangles, distances):
    a, b, c = triangles.astype(np.float64).transpose(1, 0, 2)
    systems = np.stack(np.broadcast_arrays(b - a, c - a, -directions[:, None]), -1)
    solutions = np.linalg.solve(systems, (origins[:, None] - a)[..., None])
    u, v, t = np.moveaxis(solutions[..., 0], -1, 0)
    return np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, FAR).min(1, initial=FAR)


CASES = [Case(trace_mesh, make_mesh, mesh_reference, tolerance=1e-5, outliers=1e-3)]

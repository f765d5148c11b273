"""A ray tracer for shiny spheres, with shadows. A sphere is a centre, a radius and a colour."""

import math
from typing import NamedTuple

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array2D, f32


class Vector(NamedTuple):
    x: float
    y: float
    z: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, scale):
        return Vector(self.x * scale, self.y * scale, self.z * scale)

    def dot(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self):
        return self * (1 / math.sqrt(self.dot(self)))


SUN = Vector(0.48, 0.64, -0.6)
SKY = Vector(0.5, 0.7, 1.0)
BOUNCES = 3


def nearest_hit(spheres, origin, direction):
    nearest, which = math.inf, -1
    for k in range(len(spheres)):
        offset = Vector(spheres[k, 0], spheres[k, 1], spheres[k, 2]) - origin
        along = offset.dot(direction)
        discriminant = along**2 - offset.dot(offset) + spheres[k, 3] ** 2
        if discriminant > 0:
            t = along - math.sqrt(discriminant)
            if 0 < t < nearest:
                nearest, which = t, k
    return nearest, which


@kaio.kernel
def trace_spheres(spheres: Array2D[f32], image):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width, _ = image.shape
    if x >= width or y >= height:
        return
    origin = Vector(0.0, 0.0, 0.0)
    direction = Vector((x - width / 2) / height, (height / 2 - y) / height, 1.0).unit()
    colour, share = Vector(0.0, 0.0, 0.0), 1.0
    for _ in range(BOUNCES):
        t, k = nearest_hit(spheres, origin, direction)
        if k < 0:
            colour += SKY * share
            break
        cx, cy, cz, _radius, red, green, blue = spheres[k]
        point = origin + direction * t
        normal = (point - Vector(cx, cy, cz)).unit()
        origin = point + normal * 1e-3
        light = max(normal.dot(SUN), 0.0)
        if light > 0 and nearest_hit(spheres, origin, SUN)[1] >= 0:
            light = 0.0
        colour += Vector(red, green, blue) * (share * (0.1 + 0.6 * light))
        direction -= normal * (2 * direction.dot(normal))
        share *= 0.3
    image[y, x] = colour


def make(rng, small):
    height, width, count, radius = (6, 10, 6, 2) if small else (1080, 1920, 64, 0.8)
    low, high = (-7, -4, 6, radius / 2, 0, 0, 0), (7, 4, 12, radius, 1, 1, 1)
    spheres = rng.uniform(low, high, (count, 7)).astype(np.float32)
    arguments = spheres, poisoned((height, width, 3))
    return Problem(arguments, (count, height, width), (width, height), (16, 16))


def reference(spheres, image):
    centres, radii, colours = np.split(spheres.astype(np.float64), [3, 4], axis=1)

    def distances(origin, direction):
        along = (centres - origin) @ direction
        discriminant = along**2 - ((centres - origin) ** 2).sum(axis=1) + radii[:, 0] ** 2
        t = along - np.sqrt(abs(discriminant))
        return np.where((discriminant > 0) & (t > 0), t, np.inf)

    def shade(origin, direction, bounces):
        if bounces == 0:
            return np.zeros(3)
        t = distances(origin, direction)
        k = t.argmin()
        if np.isinf(t[k]):
            return np.array(SKY)
        normal = (origin + t[k] * direction - centres[k]) / radii[k]
        point = centres[k] + normal * (radii[k] + 1e-3)
        light = max(normal @ SUN, 0) * np.isinf(distances(point, SUN)).all()
        mirrored = shade(point, direction - 2 * (direction @ normal) * normal, bounces - 1)
        return colours[k] * (0.1 + 0.6 * light) + 0.3 * mirrored

    height, width, _ = image.shape
    result = np.empty(image.shape)
    for y, x in np.ndindex(height, width):
        direction = np.array([x - width / 2, height / 2 - y, height])
        result[y, x] = shade(np.zeros(3), direction / np.linalg.norm(direction), BOUNCES)
    return result


CASES = [Case(trace_spheres, make, reference, tolerance=2e-3, outliers=5e-3)]

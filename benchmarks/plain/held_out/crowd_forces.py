"""Accelerations of pedestrians in the social force model: a goal, other people and walls."""

import math
from dataclasses import dataclass

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array2D, f32

PACE, REACTION, RADIUS, SIGHT = 1.3, 0.5, 0.25, 5.0


@dataclass
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)

    def __mul__(self, scale):
        return Vector(self.x * scale, self.y * scale)

    def dot(self, other):
        return self.x * other.x + self.y * other.y

    def length(self):
        return math.sqrt(self.dot(self))


def vector_at(array, i):
    x, y = array[i]
    return Vector(x, y)


def acceleration(i, positions, velocities, goals, neighbours, walls):
    here = vector_at(positions, i)
    heading = vector_at(goals, i) - here
    heading = heading * (1 / heading.length())
    total = (heading * PACE - vector_at(velocities, i)) * (1 / REACTION)
    for j in neighbours[i]:
        if j < 0:
            break
        away = here - vector_at(positions, j)
        distance = away.length()
        if 0 < distance < SIGHT:
            # People react more to those ahead than to those behind.
            attention = 0.6 - 0.4 * heading.dot(away) / distance
            total += away * (2.1 * attention * math.exp((2 * RADIUS - distance) / 0.3) / distance)
    for x0, y0, x1, y1 in walls:
        along, offset = Vector(x1 - x0, y1 - y0), here - Vector(x0, y0)
        away = offset - along * min(max(offset.dot(along) / along.dot(along), 0), 1)
        distance = away.length()
        total += away * (10 * math.exp((RADIUS - distance) / 0.2) / max(distance, RADIUS))
    return total


@kaio.kernel
def crowd_forces(positions, velocities, goals, neighbours, walls, out: Array2D[f32]):
    i = kaio.global_idx.x
    if i < len(out):
        total = acceleration(i, positions, velocities, goals, neighbours, walls)
        out[i] = total.x, total.y


def make(rng, small):
    side, slots, wall_count = (5, 4, 3) if small else (768, 16, 48)
    people = side * side
    me = np.arange(people, dtype=np.int32)
    lattice = np.stack([me % side, me // side], axis=1)
    positions = np.float32(lattice + rng.uniform(-0.35, 0.35, (people, 2)))
    velocities = rng.standard_normal((people, 2), np.float32)
    goals = np.float32(rng.uniform(side + 1, 2 * side, (people, 2)))
    steps = sorted(np.ndindex(5, 5), key=lambda step: math.dist(step, (2, 2)))[1 : slots + 1]
    shifts = np.int32([(dy - 2) * side + dx - 2 for dy, dx in steps])
    neighbours = (me[:, None] + shifts) % people
    neighbours[np.arange(slots) >= rng.integers(slots // 2, slots + 1, (people, 1))] = -1
    walls = np.float32(rng.uniform(0, side, (wall_count, 4)))
    arguments = positions, velocities, goals, neighbours, walls, poisoned((people, 2))
    return Problem(arguments, (people, slots, wall_count), (people,), (32,) if small else (256,))


def reference(*arguments):
    *inputs, out = (array.tolist() for array in arguments)
    totals = [acceleration(i, *inputs) for i in range(len(out))]
    return [(total.x, total.y) for total in totals]


# The distance to a wall is a small difference of coordinates that run to several hundred.
CASES = [Case(crowd_forces, make, reference, tolerance=2e-3)]

"""Charged particles in a magnetic mirror, moved by Boris's method."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, f32, i32

LENGTH = 4.0


def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def magnetic_field(x, y, z):
    return -x * z / LENGTH**2, -y * z / LENGTH**2, 1 + z * z / LENGTH**2


@kaio.kernel
def boris_push(state: Array2D[f32], charges: Array[f32], dt: f32, steps: i32, out: Array2D[f32]):
    i = kaio.global_idx.x
    if i >= len(state):
        return
    x, y, z, vx, vy, vz = state[i]
    half = 0.5 * dt * charges[i]
    for _ in range(steps):
        t = [half * b for b in magnetic_field(x, y, z)]
        scale = 2 / (1 + t[0] ** 2 + t[1] ** 2 + t[2] ** 2)
        ux, uy, uz = cross((vx, vy, vz), t)
        wx, wy, wz = cross((vx + ux, vy + uy, vz + uz), t)
        vx += scale * wx
        vy += scale * wy
        vz += scale * wz
        x += dt * vx
        y += dt * vy
        z += dt * vz
    out[i] = x, y, z, vx, vy, vz


def make_push(rng, small):
    n, steps = (20, 6) if small else (2_000_000, 200)
    state = rng.random((n, 6), np.float32) - 0.5
    charges = rng.choice(np.float32([-2, -1, 1, 2]), n)
    arguments = state, charges, np.float32(0.1), np.int32(steps), poisoned((n, 6))
    return Problem(arguments, (n,), (n,))


def push_reference(state, charges, dt, steps, out):
    position, velocity = np.hsplit(state.astype(np.float64), 2)
    for _ in range(steps):
        t = 0.5 * dt * charges[:, None] * np.stack(magnetic_field(*position.T), 1)
        s = 2 * t / (1 + (t * t).sum(1, keepdims=True))
        velocity = velocity + np.cross(velocity + np.cross(velocity, t), s)
        position = position + dt * velocity
    return np.hstack([position, velocity])


CASES = [Case(boris_push, make_push, push_reference, tolerance=2e-4)]

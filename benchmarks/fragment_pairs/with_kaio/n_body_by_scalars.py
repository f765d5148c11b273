"""The pull on each body from all the others, written with scalars."""

from functools import partial

import kaio
from kaio import f32


def pull(pos, mass, out, softening):
    if (i := kaio.global_idx.x) < len(pos):
        x, y, z = f32(0), f32(0), f32(0)
        for j in range(len(pos)):
            dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
            strength = mass[j] * kaio.fast.rsqrt(dx * dx + dy * dy + dz * dz + softening) ** 3
            x, y, z = x + dx * strength, y + dy * strength, z + dz * strength
        out[i, 0], out[i, 1], out[i, 2] = x, y, z


def prepare(pos, mass, softening, out, *, threads):
    return partial(kaio.kernel(block=threads)(pull).over(len(pos)), pos, mass, out, softening)

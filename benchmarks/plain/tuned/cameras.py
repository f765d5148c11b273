"""Colour from a camera sensor's RGGB mosaic, by Malvar, He and Cutler's linear filters."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array2D, Array3D, u16

WHITE = 4095


def mirror(i, n):
    if i < 0:
        return -i
    if i >= n:
        return 2 * n - 2 - i
    return i


@kaio.kernel
def demosaic(raw: Array2D[u16], rgb: Array3D[u16]):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width = raw.shape
    if x >= width or y >= height:
        return

    def at(dy, dx):
        return raw[mirror(y + dy, height), mirror(x + dx, width)]

    centre = at(0, 0)
    near_x, near_y = at(0, -1) + at(0, 1), at(-1, 0) + at(1, 0)
    far_x, far_y = at(0, -2) + at(0, 2), at(-2, 0) + at(2, 0)
    corners = at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1)
    # The colours are in sixteenths.
    if x % 2 == y % 2:
        red = 16 * centre
        green = 8 * centre + 4 * (near_x + near_y) - 2 * (far_x + far_y)
        blue = 12 * centre + 4 * corners - 3 * (far_x + far_y)
    else:
        red = 10 * centre + 8 * near_x - 2 * (corners + far_x) + far_y
        green = 16 * centre
        blue = 10 * centre + 8 * near_y - 2 * (corners + far_y) + far_x
    if y % 2 == 1:
        red, blue = blue, red
    for channel, value in enumerate((red, green, blue)):
        rgb[y, x, channel] = min(max(value + 8, 0) // 16, WHITE)


def make_demosaic(rng, small):
    height, width = (6, 10) if small else (4000, 6000)
    raw = rng.integers(0, WHITE + 1, (height, width), np.uint16)
    arguments = raw, poisoned((height, width, 3), np.uint16)
    return Problem(arguments, (height, width), (width, height), (4, 4) if small else (32, 8))


def demosaic_reference(raw, rgb):
    def symmetric(corner):
        return np.pad(corner, (0, 2), "reflect")

    own = symmetric([[0, 0, 0], [0, 0, 0], [0, 0, 16]])
    cross = symmetric([[0, 0, -2], [0, 0, 4], [-2, 4, 8]])
    diagonal = symmetric([[0, 0, -3], [0, 4, 0], [-3, 0, 12]])
    row = symmetric([[0, 0, 1], [0, -2, 0], [-2, 8, 10]])
    filters = np.array(
        [[[own, cross, diagonal], [row, own, row.T]], [[row.T, own, row], [diagonal, cross, own]]]
    )
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(raw, 2, "reflect"), (5, 5))
    y, x = np.indices(raw.shape)
    sums = np.einsum("yxij,yxcij->yxc", windows, filters[y % 2, x % 2])
    return np.clip((sums + 8) // 16, 0, WHITE)


CASES = [Case(demosaic, make_demosaic, demosaic_reference)]

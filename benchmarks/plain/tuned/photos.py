"""A bilateral filter, which smooths a colour image and keeps its edges."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import f32, i32


@kaio.kernel
def bilateral_filter(image, radius: i32, sigma_space: f32, sigma_colour: f32, out):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width, _ = image.shape
    if x >= width or y >= height:
        return
    space_scale, colour_scale = -0.5 / sigma_space**2, -0.5 / sigma_colour**2
    r0, g0, b0 = image[y, x]
    red = green = blue = total = 0.0
    for row in range(max(y - radius, 0), min(y + radius + 1, height)):
        for column in range(max(x - radius, 0), min(x + radius + 1, width)):
            r, g, b = image[row, column]
            distance = (row - y) ** 2 + (column - x) ** 2
            difference = (r - r0) ** 2 + (g - g0) ** 2 + (b - b0) ** 2
            weight = math.exp(distance * space_scale + difference * colour_scale)
            red += weight * r
            green += weight * g
            blue += weight * b
            total += weight
    out[y, x] = red / total, green / total, blue / total


def make(rng, small):
    height, width, radius = (7, 18, 2) if small else (1440, 2560, 4)
    image = rng.random((height, width, 3), np.float32)
    arguments = image, np.int32(radius), np.float32(2), np.float32(0.3), poisoned(image.shape)
    return Problem(arguments, (height, width), (width, height), (16, 16))


def reference(image, radius, sigma_space, sigma_colour, out):
    result = np.empty(image.shape)
    rows, columns = np.indices(image.shape[:2])
    for y, x in np.ndindex(rows.shape):
        near = (abs(rows - y) <= radius) & (abs(columns - x) <= radius)
        space = ((rows - y) ** 2 + (columns - x) ** 2)[near] / sigma_space**2
        colour = ((image[near] - image[y, x]) ** 2).sum(axis=1) / sigma_colour**2
        result[y, x] = np.average(image[near], axis=0, weights=np.exp(-(space + colour) / 2))
    return result


CASES = [Case(bilateral_filter, make, reference, tolerance=2e-5)]

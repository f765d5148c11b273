"""Filters that look at a window round each pixel."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array2D, f32

SIDE = 5


@kaio.kernel
def convolve(image: Array2D[f32], weights: Array2D[f32], size: int, out: Array2D[f32]):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width = image.shape
    if x >= width or y >= height:
        return
    half = size // 2
    total = 0.0
    for i in range(size):
        for j in range(size):
            row, column = y + half - i, x + half - j
            if 0 <= row < height and 0 <= column < width:
                total += weights[i][j] * image[row][column]
    out[y][x] = total


def make_convolution(rng, small):
    height, width, size = (6, 9, 3) if small else (3000, 4000, 7)
    image, weights = rng.random((height, width), np.float32), rng.random((size, size), np.float32)
    arguments = image, weights, np.int32(size), poisoned(image.shape)
    return Problem(arguments, (height, width), (width, height), (16, 16))


def convolution_reference(image, weights, size, out):
    windows = sliding_window_view(np.pad(image, size // 2), weights.shape)
    return (windows * weights[::-1, ::-1]).sum((2, 3), np.float64)


def insertion_sort(items):
    for i in range(1, len(items)):
        item = items[i]
        j = i - 1
        while j >= 0 and items[j] > item:
            items[j + 1] = items[j]
            j -= 1
        items[j + 1] = item


def clamp(v, low, high):
    return max(low, min(v, high))


@kaio.kernel
def median_filter(image: Array2D[f32], out: Array2D[f32]):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width = image.shape
    if x < width and y < height:
        window = kaio.local(f32, SIDE * SIDE)
        count = 0
        for dy in range(-(SIDE // 2), SIDE // 2 + 1):
            for dx in range(-(SIDE // 2), SIDE // 2 + 1):
                window[count] = image[clamp(y + dy, 0, height - 1), clamp(x + dx, 0, width - 1)]
                count += 1
        insertion_sort(window)
        out[y, x] = window[count // 2]


def make_median(rng, small):
    height, width = shape = (4, 6) if small else (1080, 1920)
    arguments = rng.random(shape, np.float32), poisoned(shape)
    return Problem(arguments, shape, (width, height), (16, 16))


def median_reference(image, out):
    windows = sliding_window_view(np.pad(image, SIDE // 2, "edge"), (SIDE, SIDE))
    return np.median(windows, (2, 3))


CASES = [
    Case(convolve, make_convolution, convolution_reference, tolerance=1e-5),
    Case(median_filter, make_median, median_reference),
]

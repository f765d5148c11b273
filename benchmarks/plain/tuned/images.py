"""Filters and rearrangements of images."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, Array3D, Array4D, f32, i32, u8


@kaio.kernel
def box_blur(image: Array3D[u8], radius: i32, out: Array3D[u8]):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width, _ = image.shape
    if x < width and y < height:
        red = green = blue = 0
        for dy in range(-radius, radius + 1):
            row = min(max(y + dy, 0), height - 1)
            for dx in range(-radius, radius + 1):
                column = min(max(x + dx, 0), width - 1)
                red += image[row, column, 0]
                green += image[row, column, 1]
                blue += image[row, column, 2]
        count = (2 * radius + 1) ** 2
        out[y, x, 0] = red // count
        out[y, x, 1] = green // count
        out[y, x, 2] = blue // count


def make_blur(rng, small):
    height, width, radius = (9, 13, 2) if small else (2160, 3840, 4)
    image = rng.integers(0, 256, (height, width, 3), np.uint8)
    arguments = image, np.int32(radius), poisoned(image.shape, np.uint8)
    return Problem(arguments, (height, width), (width, height), (32, 8))


def blur_reference(image, radius, out):
    side = 2 * radius + 1
    padded = np.pad(image, [(radius, radius), (radius, radius), (0, 0)], "edge")
    return sliding_window_view(padded, (side, side), (0, 1)).sum((3, 4), int) // side**2


@kaio.kernel
def bilinear_warp(image: Array2D[f32], matrix: Array2D[f32], out: Array2D[f32]):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    height, width = image.shape
    if x < width and y < height:
        u = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]
        v = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]
        u, v = min(max(u, 0), width - 1), min(max(v, 0), height - 1)
        x0, y0 = math.floor(u), math.floor(v)
        x1, y1 = min(x0 + 1, width - 1), min(y0 + 1, height - 1)
        fx, fy = u - x0, v - y0
        top = image[y0, x0] * (1 - fx) + image[y0, x1] * fx
        bottom = image[y1, x0] * (1 - fx) + image[y1, x1] * fx
        out[y, x] = top * (1 - fy) + bottom * fy


def make_warp(rng, small):
    height, width = shape = (11, 14) if small else (8192, 8192)
    matrix = np.float32([[0.98, -0.17, 0.1 * width], [0.17, 0.98, -0.08 * height]])
    arguments = rng.random(shape, np.float32), matrix, poisoned(shape)
    return Problem(arguments, shape, (width, height), (32, 8))


def warp_reference(image, matrix, out):
    height, width = image.shape
    y, x = np.indices(image.shape)
    u, v = np.tensordot(matrix, [x, y, np.ones_like(x)], 1)
    across = np.maximum(1 - abs(u.clip(0, width - 1)[..., None] - np.arange(width)), 0)
    down = np.maximum(1 - abs(v.clip(0, height - 1)[..., None] - np.arange(height)), 0)
    return np.einsum("yxi,ij,yxj->yx", down, image, across)


@kaio.kernel
def im2col(images: Array4D[f32], size: i32, out: Array[f32]):
    i = kaio.global_idx.x
    if i < len(out):
        _, channels, height, width = images.shape
        x, rest = i % width, i // width
        y, rest = rest % height, rest // height
        dx, rest = rest % size, rest // size
        dy, rest = rest % size, rest // size
        channel, image = rest % channels, rest // channels
        row, column = y + dy - size // 2, x + dx - size // 2
        if 0 <= row < height and 0 <= column < width:
            out[i] = images[image, channel, row, column]
        else:
            out[i] = 0


def make_im2col(rng, small):
    shape, size = (2, 3, 4, 5) if small else (32, 64, 56, 56), 3
    count = math.prod(shape) * size**2
    arguments = rng.random(shape, np.float32), np.int32(size), poisoned(count)
    return Problem(arguments, (*shape[1:], count), (count,))


def im2col_reference(images, size, out):
    padded = np.pad(images, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2])
    return sliding_window_view(padded, images.shape[2:], (2, 3)).ravel()


CASES = [
    Case(box_blur, make_blur, blur_reference),
    # A coordinate near 8192 is rounded to a thousandth of a pixel, and the image is noise.
    Case(bilinear_warp, make_warp, warp_reference, tolerance=5e-3),
    Case(im2col, make_im2col, im2col_reference),
]

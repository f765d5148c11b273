"""Flatten a stack of RGBA layers, each with its own offset, opacity and blend mode."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned

NORMAL, MULTIPLY, SCREEN, OVERLAY, DIFFERENCE = range(5)


def blend(mode, below, above):
    if mode == MULTIPLY:
        return below * above
    if mode == SCREEN:
        return 1 - (1 - below) * (1 - above)
    if mode == OVERLAY:
        return 2 * below * above if below < 0.5 else 1 - 2 * (1 - below) * (1 - above)
    if mode == DIFFERENCE:
        return abs(below - above)
    return above


def flatten(layers, offsets, modes, opacities, y, x):
    colour = [1.0, 1.0, 1.0]
    for k, layer in enumerate(layers):
        row, column = y - offsets[k, 0], x - offsets[k, 1]
        if not (0 <= row < layer.shape[0] and 0 <= column < layer.shape[1]):
            continue
        pixel = layer[row, column]
        alpha = opacities[k] * pixel[3] / 255
        for c in range(3):
            colour[c] += alpha * (blend(modes[k], colour[c], pixel[c] / 255) - colour[c])
    return colour


@kaio.kernel
def blend_layers(layers, offsets, modes, opacities, canvas):
    x, y = kaio.global_idx.x, kaio.global_idx.y
    if y < canvas.shape[0] and x < canvas.shape[1]:
        canvas[y, x] = flatten(layers, offsets, modes, opacities, y, x)


def make(rng, small):
    count, rows, columns, height, width = (6, 5, 6, 7, 9) if small else (10, 1200, 1600, 1440, 2560)
    layers = rng.integers(0, 256, (count, rows, columns, 4), np.uint8)
    offsets = rng.integers(-1, (height - rows + 2, width - columns + 2), (count, 2), np.int32)
    modes = np.arange(count, dtype=np.int32) % 5
    opacities = rng.uniform(0.4, 1, count).astype(np.float32)
    arguments = layers, offsets, modes, opacities, poisoned((height, width, 3))
    sizes = count, rows, columns, height, width
    return Problem(arguments, sizes, (width, height), (4, 4) if small else (32, 8))


def reference(layers, offsets, modes, opacities, canvas):
    height, width, _ = canvas.shape
    inputs = layers.astype(float), offsets, modes, opacities
    return [[flatten(*inputs, y, x) for x in range(width)] for y in range(height)]


CASES = [Case(blend_layers, make, reference, tolerance=1e-5)]

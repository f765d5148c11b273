"""The bits of operands of each type: edge cases, and random values of several kinds."""

import functools

import numpy as np

from kaio.ir import Type

#: The bits of exponent and of fraction.
FORMATS = {
    "f64": (11, 52),
    "f32": (8, 23),
    "tf32": (8, 10),
    "bf16": (8, 7),
    "f16": (5, 10),
    "e5m2": (5, 2),
    "e4m3": (4, 3),
}


def as_floats(bits, name):
    """Return values of f16, bf16, f32 or f64 as float64."""
    if name == "bf16":
        return as_floats(bits.astype(np.uint32) << 16, "f32")
    size = Type(name).bits // 8
    return bits.astype(f"u{size}").view(f"f{size}").astype(np.float64)


def _float_edges(name):
    exponent, fraction = FORMATS[name]
    unit, half = 1 << fraction, 1 << fraction - 1
    one, infinity = ((1 << exponent - 1) - 1) * unit, ((1 << exponent) - 1) * unit
    small = [0, 1, half, unit - 1, unit, unit + 1]
    middling = [one - unit, *range(one - 2, one + 2), one + half, one + unit + half // 2]
    large = [infinity - 2 * unit, infinity - unit, infinity - 1, infinity]
    # A signalling NaN, quiet ones, and in 16 bits the one that marks out-of-bounds elements.
    nans = [infinity + 1, infinity + half, infinity + half + unit // 8 + 1]
    magnitudes = [*small, *middling, *large, *nans, 0x7FF7 if "16" in name else infinity + unit - 1]
    return [sign << exponent + fraction | each for each in magnitudes for sign in (0, 1)]


def _limits(name):
    """Return the values at and around the limits of what a format can be converted to."""
    exponent, fraction = FORMATS[name]
    limits = [2.0**n - less for n in (7, 8, 15, 16, 31, 32, 63, 64) for less in (0, 0.5, 1)]
    for bits, places in FORMATS.values():
        if bits < 11:
            least, top = 2.0 ** (2 - 2 ** (bits - 1)), 2.0**2 ** (bits - 1)
            limits += [least, top, least / 2**places, least / 2 ** (places + 1)]
            limits += [x * (1 - 2.0 ** -(places + n)) for x in (least, top) for n in (1, 2)]
    digits, powers = np.frexp([*limits, 448, 464, 480])
    biased = powers.astype(np.int64) + 2 ** (exponent - 1) - 2
    held = (biased > 0) & (biased < 2**exponent - 1)
    codes = (biased << fraction | ((2 * digits - 1) * 2**fraction).astype(np.int64))[held].tolist()
    signs = 0, 1 << exponent + fraction
    return [sign | code + step for code in codes for step in (-1, 0, 1) for sign in signs]


def _integer_edges(width):
    top = 1 << width - 1
    powers = [2**n + step for n in (4, 5, 6, 7, 8, 15, 16, 23, 24, 31, 32) for step in (-1, 0)]
    values = [0, 1, 2, 3, 7, 33, -1, -2, -32, -128, -129, top - 1, top, top + 1, *powers]
    return sorted({value % (2 * top) for value in values})


@functools.cache
def edges(name):
    if name == "pred":
        return np.array([0, 1], np.uint64)
    values = _float_edges(name) if name in FORMATS else _integer_edges(int(name[1:]))
    return np.array(values, np.uint64)


def floats(random, name, shape, lowest, highest):
    """Return floats of either sign, with exponents in a range. Some end in zeros, to make ties."""
    exponent, fraction = FORMATS[name]
    bias = 2 ** (exponent - 1) - 1
    biased = random.integers(max(lowest + bias, 0), min(highest, bias) + bias + 1, shape)
    zeros = random.integers(-fraction, fraction, shape).clip(0).astype(np.uint64)
    digits = random.bits(shape, fraction) >> zeros << zeros
    return (random.bits(shape, 1) << exponent | biased.astype(np.uint64)) << fraction | digits


def _kinds(random, name, count):
    if name in FORMATS:
        bias = 2 ** (FORMATS[name][0] - 1) - 1
        ranges = (-2, 3), (-26, 66), (-bias, 4 - bias), (-bias // 2 - 6, 2 - bias // 2)
        yield from (floats(random, name, count, *exponents) for exponents in ranges)
        yield random.choice(np.array(_limits(name), np.uint64), count)
        yield random.bits(count, 1 + sum(FORMATS[name]))
        return
    width = int(name[1:])
    shifts = random.integers(0, width, (2, count)).astype(np.uint64)
    shorter = random.bits(count, width) >> shifts[0]
    yield from (shorter, ~shorter, shorter << shifts[1], random.bits(count), random.bits(count, 5))
    yield random.bits(count, 7)


def operands(random, name, count, stride):
    """Return values of a type. With enough of them, those of two strides meet at every two edges.

    The first values run through the edges, changing at every lane if `stride` is 0, and at every
    turn through all the edges if it is 1.
    """
    if name == "pred":
        return random.bits(count, 1)
    if name.endswith("x2"):
        half = name.removesuffix("x2")
        low, high = (operands(random, half, count, each) for each in (stride, 2))
        return high << Type(name).bits // 2 | low
    special = edges(name)
    kinds = [*_kinds(random, name, count), *random.choice(special, (3, count))]
    values = np.choose(random.integers(0, len(kinds), count), kinds)
    if stride < 2 and count > len(special) ** 2:
        lanes = np.arange(len(special) ** 2)
        values[lanes] = special[lanes // len(special) ** stride % len(special)]
    width = 1 + sum(FORMATS[name]) if name in FORMATS else int(name[1:])
    return values & np.uint64(2**width - 1)

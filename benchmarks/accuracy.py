"""Measures the largest error of each maths function, in ulp, and prints a Markdown table.

python benchmarks/accuracy.py [--device cuda:0] [--samples N] [FUNCTION ...]
"""

import argparse
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mpmath  # type: ignore[import-untyped]
import numpy as np

import kaio
import kaio.fast
import kaio.math

Array = np.ndarray[Any, Any]
Sampler = Callable[[np.random.Generator, Any, int], list[Array]]

BOUND = 4
#: The type that references are computed in. It needs at least ten more bits.
WIDER = {np.float32: np.float64, np.float64: np.longdouble}
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant >= 63


def edge_values(dtype: Any) -> Array:
    info = np.finfo(dtype)
    tiny, normal = info.smallest_subnormal, info.smallest_normal
    values = [0, tiny, 3 * tiny, normal - tiny, normal, info.eps, 0.5, 1 - info.epsneg, 1]
    values += [1 + info.eps, 1.5, 2, 2.5, 3, 1 / info.eps + 1, 2 / info.eps, info.max, np.inf]
    positive = np.array([*values, np.nan], dtype)
    return np.concatenate([positive, -positive])


def any_bits(rng: np.random.Generator, dtype: Any, count: int) -> Array:
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def moderate(rng: np.random.Generator, dtype: Any, count: int) -> Array:
    """Spread evenly over the binades from 2**-12 to 2**12, with either sign."""
    return np.asarray(rng.choice([-1, 1], count) * 2 ** rng.uniform(-12, 12, count), dtype)


def near(rng: np.random.Generator, dtype: Any, count: int, spots: Sequence[float]) -> Array:
    """At relative distances from an ulp to a quarter."""
    distance = rng.uniform(-1, 1, count) * 2 ** -rng.uniform(2, np.finfo(dtype).nmant + 1, count)
    return np.asarray(rng.choice(spots, count) * (1 + distance), dtype)


def around(low: float, high: float, *spots: float, base: float | None = None) -> Sampler:
    """With a `base`, the spots include where its powers overflow and underflow."""

    def sample(rng: np.random.Generator, dtype: Any, count: int) -> list[Array]:
        info, part = np.finfo(dtype), count // 4
        ends = (info.maxexp, info.minexp, info.minexp - info.nmant, -info.maxexp) if base else ()
        hard = [*spots, *(end / math.log2(base or 2) for end in ends)]
        parts = [any_bits(rng, dtype, part), moderate(rng, dtype, part)]
        parts += [rng.uniform(low, high, part).astype(dtype), near(rng, dtype, part, hard)]
        return [np.concatenate(parts)]

    return sample


def closest_to_quarter_turns(dtype: Any) -> Array:
    """For each exponent, a number that is as near to a multiple of pi / 2 as any of that size."""
    info, found = np.finfo(dtype), []
    with mpmath.workprec(1400):
        turns, unit = int(mpmath.ldexp(2 / mpmath.pi, 1300)), 1 << 1300
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        # The best mantissas are the denominators of the continued fraction of 2**exponent * 2 / pi.
        top = turns << exponent if exponent > 0 else turns >> -exponent
        a, b, before, mantissa = unit, top % unit, 0, 1
        while b and (following := a // b * mantissa + before) < 2 << info.nmant:
            a, b, before, mantissa = b, a % b, mantissa, following
        found.append(math.ldexp(mantissa, exponent))
    return np.array(found, dtype)


def angles(rng: np.random.Generator, dtype: Any, count: int) -> list[Array]:
    multiples = np.rint(2 ** rng.uniform(0, 44, count // 5)) * (np.pi / 4)
    (spread,) = around(-10, 10, np.pi / 4, np.pi / 2, np.pi, 2**17, 2**40)(rng, dtype, count)
    hardest = closest_to_quarter_turns(dtype)
    return [np.concatenate([spread[count // 5 :], multiples.astype(dtype), hardest, -hardest])]


def independent(arity: int) -> Sampler:
    def sample(rng: np.random.Generator, dtype: Any, count: int) -> list[Array]:
        part = count // 4
        size = any_bits(rng, dtype, part)

        def one() -> Array:
            alike = [each * rng.uniform(-1, 1, part).astype(dtype) for each in (size, 2)]
            return np.concatenate([any_bits(rng, dtype, part), moderate(rng, dtype, part), *alike])

        return [one() for _ in range(arity)]

    return sample


def powers(rng: np.random.Generator, dtype: Any, count: int) -> list[Array]:
    """Mostly with results in range, however large the exponent has to be for that."""
    info = np.finfo(dtype)
    (x,) = around(0.5, 2, 1, 2**0.5, 0.5**0.5)(rng, dtype, count)
    y = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(x)) / np.log2(abs(x))
    y = np.where(rng.random(len(x)) < 0.25, moderate(rng, dtype, len(x)), y)
    return [x, np.where((x < 0) & (rng.random(len(x)) < 0.9), np.rint(y), y).astype(dtype)]


def precisely(name: str, limit: float) -> Callable[[Array], Array]:
    """A function that NumPy lacks: `math`'s for f32, and mpmath's within `limit` for f64."""

    def rough(x: float) -> float:
        try:
            return float(getattr(math, name)(x))
        except (ValueError, OverflowError):  # at the poles of gamma, and beyond its range
            if name == "lgamma":
                return math.inf
            return math.nan if x <= -1 else math.copysign(math.inf, x)

    def fine(x: float) -> Any:
        estimate = rough(x)
        if not 0 < abs(x) < limit or not math.isfinite(estimate):
            return estimate
        mantissa, exponent = mpmath.frexp(getattr(mpmath, name.replace("lg", "logg"))(x).real)
        return np.ldexp(
            np.longdouble(float(mantissa)) + float(mantissa - float(mantissa)), exponent
        )

    def reference(x: Array) -> Array:
        with mpmath.workprec(80):
            each = rough if x.dtype == np.float64 else fine
            return np.array([each(float(item)) for item in x], x.dtype)

    return reference


class Case(NamedTuple):
    function: Callable[..., Any]
    reference: Callable[..., Array]
    sample: Sampler
    #: Takes a tenth of the samples in f64.
    slow: bool = False
    #: Below this argument the function has zeros, and ulps count as no smaller than those of 1.
    absolute_below: float = -math.inf


def _pi(like: Array) -> Any:
    return 4 * np.arctan(like.dtype.type(1))


def _constant_power(n: float) -> Case:
    return Case(lambda x: x**n, lambda x: np.float_power(x, np.full_like(x, n)), _LOGS)


_LOGS = around(0, 4, 1, 2**0.5, 0.5**0.5)
_UNIT = around(-1, 1, 0.5, -0.5, 1, -1)
_GAMMAS = around(-10, 10, 0.75, 1, 2, 2.3, 8, 35, 171.6, -1, -2, -2.457, -3, -10, -38, -175)
_LN2 = math.log(2)
CASES = {
    "exp": Case(math.exp, np.exp, around(-20, 20, _LN2, -_LN2, _LN2 / 2, base=math.e)),
    "exp2": Case(math.exp2, np.exp2, around(-20, 20, 0.5, -0.5, base=2)),
    "exp10": Case(kaio.math.exp10, lambda x: 10**x, around(-9, 9, 0.15, -0.15, base=10)),
    "expm1": Case(math.expm1, np.expm1, around(-2, 2, _LN2 / 2, -_LN2 / 2, base=math.e)),
    "log": Case(math.log, np.log, _LOGS),
    "log2": Case(math.log2, np.log2, _LOGS),
    "log10": Case(math.log10, np.log10, _LOGS),
    "log1p": Case(math.log1p, np.log1p, around(-1, 3, -1, 2**0.5 - 1, 0.5**0.5 - 1)),
    "log(x, base)": Case(math.log, lambda x, b: np.log(x) / np.log(b), independent(2)),
    "pow": Case(math.pow, np.float_power, powers),
    **{f"x ** {n}": _constant_power(n) for n in (-2, -1.5, -0.5, 0.5, 1.5, 4, -3)},
    "sqrt": Case(math.sqrt, np.sqrt, _LOGS),
    "rsqrt": Case(kaio.math.rsqrt, lambda x: 1 / np.sqrt(x), _LOGS),
    "cbrt": Case(math.cbrt, np.cbrt, around(-8, 8, 1, 2, 4, 8)),
    "hypot": Case(math.hypot, np.hypot, independent(2)),
    "hypot of 5": Case(math.hypot, lambda *xs: functools.reduce(np.hypot, xs), independent(5)),
    "sin": Case(math.sin, np.sin, angles),
    "cos": Case(math.cos, np.cos, angles),
    "tan": Case(math.tan, np.tan, angles),
    "asin": Case(math.asin, np.arcsin, _UNIT),
    "acos": Case(math.acos, np.arccos, _UNIT),
    "atan": Case(math.atan, np.arctan, around(-3, 3, 1, -1)),
    "atan2": Case(math.atan2, np.arctan2, independent(2)),
    "sinh": Case(math.sinh, np.sinh, around(-3, 3, _LN2 / 2, base=math.e)),
    "cosh": Case(math.cosh, np.cosh, around(-3, 3, _LN2 / 2, base=math.e)),
    "tanh": Case(math.tanh, np.tanh, around(-3, 3, 0.625, 9, 19)),
    "asinh": Case(math.asinh, np.arcsinh, around(-3, 3, 0.25, 2**24, 2**53)),
    "acosh": Case(math.acosh, np.arccosh, around(1, 3, 1, 2**24, 2**53)),
    "atanh": Case(math.atanh, np.arctanh, _UNIT),
    "erf": Case(math.erf, precisely("erf", 30), around(-6, 6, 1, 4, 6), slow=True),
    "erfc": Case(math.erfc, precisely("erfc", 30), around(-2, 11, 0.5, 10, 27), slow=True),
    "gamma": Case(math.gamma, precisely("gamma", 200), _GAMMAS, slow=True),
    "lgamma": Case(math.lgamma, precisely("lgamma", math.inf), _GAMMAS, True, absolute_below=-2),
    "degrees": Case(math.degrees, lambda x: x * (180 / _pi(x)), _UNIT),
    "radians": Case(math.radians, lambda x: x * (_pi(x) / 180), _UNIT),
}

#: The hardware's approximations, each with the interval that it is measured on.
APPROXIMATIONS: dict[str, tuple[Callable[..., Any], float, float]] = {
    "exp": (np.exp, -10, 10),
    "exp2": (np.exp2, -126, 127),
    "log": (np.log, 0.01, 100),
    "log2": (np.log2, 0.01, 100),
    "sin": (np.sin, -np.pi, np.pi),
    "cos": (np.cos, -np.pi, np.pi),
    "tanh": (np.tanh, -5, 5),
    "erf": (np.vectorize(math.erf), -5, 5),
    "sqrt": (np.sqrt, 0.01, 100),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 0.01, 100),
    "rcp": (np.reciprocal, 0.01, 100),
    "divide": (np.divide, 0.01, 100),
}


def mapping_kernel(function: Callable[..., Any], arity: int) -> Any:
    @kaio.kernel
    def mapped(inputs: kaio.Array, out: kaio.Array) -> None:
        i = kaio.global_idx.x
        if i < len(out):
            out[i] = function(*[inputs[at, i] for at in range(arity)])

    return mapped


def evaluate(
    function: Callable[..., Any], inputs: Sequence[Array], device: Any = None, dtype: Any = None
) -> Array:
    """Apply a function to each element in a kernel."""
    out = np.zeros(len(inputs[0]), dtype or inputs[0].dtype)
    launch = mapping_kernel(function, len(inputs)).configure(
        grid=kaio.cdiv(len(out), 256), block=256, device=device
    )
    launch(np.stack(inputs), out)
    return out


def ulp_errors(found: Array, exact: Array, least_size: Array | float = 0) -> Array:
    """A wrong NaN, infinity or sign counts as an infinite error."""
    info = np.finfo(found.dtype)
    # Infinity counts as the number after the largest one, unless the true result is infinite.
    top = np.ldexp(exact.dtype.type(1), info.maxexp)
    wide, target = (np.clip(each.astype(exact.dtype), -top, top) for each in (found, exact))
    size = np.maximum(abs(target), least_size)
    binade = np.frexp(np.clip(size, info.smallest_normal, info.max))[1]
    errors = np.ldexp(abs(wide - target), info.nmant + 1 - binade).astype(np.float64)
    inexact = (np.isinf(exact) | (exact == 0)) & (found != exact)
    wrong = inexact | np.isnan(found) | (np.signbit(found) != np.signbit(exact)) & (least_size == 0)
    return np.where(
        np.isnan(exact), np.where(np.isnan(found), 0, np.inf), np.where(wrong, np.inf, errors)
    )


def with_edges(inputs: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    """Add the edge values: every pair of them, and at random in any further arguments."""
    edges = edge_values(inputs[0].dtype)
    grid = [each.ravel() for each in np.meshgrid(*[edges] * min(len(inputs), 2))]
    grid += [rng.choice(edges, len(grid[0])) for _ in inputs[2:]]
    quiet = [np.where(np.isnan(each), np.nan, each) for each in inputs]  # pow tells the two apart
    return [np.concatenate(pair) for pair in zip(grid, quiet, strict=True)]


def worst_error(case: Case, dtype: Any, samples: int, device: Any) -> tuple[float, list[float]]:
    """Return the largest error, and the arguments that give it."""
    rng = np.random.default_rng(0)
    count = samples // 10 if case.slow and dtype is np.float64 else samples
    with np.errstate(all="ignore"):
        inputs = with_edges(case.sample(rng, dtype, count), rng)
        exact = case.reference(*(each.astype(WIDER[dtype]) for each in inputs))
        found = evaluate(case.function, inputs, device)
        errors = ulp_errors(found, exact, inputs[0] < case.absolute_below)
    return float(errors.max()), [float(each[errors.argmax()]) for each in inputs]


def approximation_errors(name: str, samples: int, device: Any) -> tuple[float, float]:
    """Return the largest relative error, and the largest absolute one."""
    reference, low, high = APPROXIMATIONS[name]
    shape = (2 if name == "divide" else 1, samples)
    inputs = np.random.default_rng(0).uniform(low, high, shape).astype(np.float32)
    exact = reference(*inputs.astype(np.float64))
    errors = abs(evaluate(getattr(kaio.fast, name), list(inputs), device) - exact)
    return float((errors / np.maximum(abs(exact), 1e-300)).max()), float(errors.max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help="default: all")
    parser.add_argument("--device", default="sim")
    parser.add_argument("--samples", type=int, default=1_000_000)
    options = parser.parse_args()
    if unknown := set(options.functions) - set(CASES):
        parser.error(f"no function {', '.join(unknown)}: choose from {', '.join(CASES)}")
    if not HAS_LONG_DOUBLE:
        parser.error("the f64 references need a long double that is wider than a double")
    simulated = options.device.startswith("sim")
    device = kaio.Device(options.device, **{"checks": False} if simulated else {})
    print(f"{device.info().name}, {options.samples:,} samples\n")
    print("| Function | f32 | f64 |\n|---|--:|--:|")
    failures = []
    for name in options.functions or CASES:
        results = [worst_error(CASES[name], dtype, options.samples, device) for dtype in WIDER]
        print(f"| `{name}` | {' | '.join(f'{error:.2f}' for error, _ in results)} |", flush=True)
        failures += [f"{name} is {e:.2f} ulp off at {at}" for e, at in results if not e <= BOUND]
    if not simulated and not options.functions:  # the simulator has no approximations to measure
        print("\n| `kaio.fast` | Interval | Relative error | Absolute error |\n|---|---|--:|--:|")
        for name, (_, low, high) in APPROXIMATIONS.items():
            relative, absolute = approximation_errors(name, options.samples, device)
            print(f"| `{name}` | {low:.3g} to {high:.3g} | {relative:.1e} | {absolute:.1e} |")
    print("\n".join(failures), file=sys.stderr)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

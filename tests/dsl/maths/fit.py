"""Derives every constant of the maths library: `python tests/dsl/maths/fit.py` rewrites the file.

Each polynomial is the shortest whose weighted minimax error, found by Remez's exchange, is within
a tolerance. The weights make that the relative error of the function that uses the polynomial.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[3] / "kaio" / "dsl" / "_maths" / "_constants.py"
PRECISION = {"f32": 24, "f64": 53}
GRID = 600
#: Covers the largest f64 exponent and four words beyond it.
TURN_BITS = 1280


class Fit(NamedTuple):
    meaning: str
    target: Callable
    weight: Callable
    low: float
    high: float
    #: In units of 2**-precision, which is between half an ulp and one.
    tolerance: float


def polynomials(dtype):
    exp, log, sqrt, single = mp.exp, mp.log, mp.sqrt, dtype == "f32"
    # Reductions round their quotient, so the remainder may lie a little outside its interval.
    half_ln2, eighth_turn = 0.347, (0.792 if single else 0.786) ** 2
    erf_end, erfc_end, erfc_centre = (4, 10.1, 2) if single else (6, 27.3, 4)

    def odd(function, name, high, tolerance):
        return Fit(
            f"{name} = x + x**3 * P(x**2)",
            lambda s: (function(sqrt(s)) / sqrt(s) - 1) / s,
            lambda s: s * sqrt(s) / function(sqrt(s)),
            0,
            high,
            tolerance,
        )

    def power_of(base, end):
        return Fit(
            f"{base}**r = 1 + r * P(r)",
            lambda r: (base**r - 1) / r,
            lambda r: abs(r) / base**r,
            -end,
            end,
            0.3,
        )

    def scaled_erfc(v):
        a = erfc_centre * (1 + v) / (1 - v)
        return (1 + 2 * a) * exp(a * a) * mp.erfc(a) - 1

    def stirling_series(s):
        y = 1 / sqrt(s)
        return y * (mp.loggamma(y) - (y - 0.5) * log(y) + y - log(2 * mp.pi) / 2)

    fits = {
        "EXP": Fit(
            "exp(r) = 1 + r + r**2 * P(r)",
            lambda r: (exp(r) - 1 - r) / r**2,
            lambda r: r * r / abs(mp.expm1(r)),
            -half_ln2,
            half_ln2,
            0.3,
        ),
        "EXP2": power_of(2, 0.5),
        "EXP10": power_of(10, 0.1507),
        "LOG": Fit(
            "log(1 + f) = f + f**2 * P(f)",
            lambda f: (log(1 + f) - f) / f**2,
            lambda f: f * f / abs(log(1 + f)),
            -0.293,
            0.4143,
            0.6,
        ),
        "LOG_EXTENDED": Fit(
            "2 * atanh(u / 2) = u + u**3 / 12 + u**5 * P(u**2)",
            lambda s: (2 * mp.atanh(sqrt(s) / 2) / sqrt(s) - 1 - s / 12) / s**2,
            lambda s: s * s * (104 if single else 745),  # the largest exponent that pow meets
            0,
            0.3432**2,
            0.2,
        ),
        "SIN": odd(mp.sin, "sin(x)", eighth_turn, 0.2),
        "COS": Fit(
            "cos(x) = 1 - x**2 / 2 + x**4 * P(x**2)",
            lambda s: (mp.cos(sqrt(s)) - 1 + s / 2) / s**2,
            lambda s: s * s / mp.cos(sqrt(s)),
            0,
            eighth_turn,
            0.2,
        ),
        "TAN": odd(mp.tan, "tan(x)", eighth_turn, 0.2),
        "ASIN": odd(mp.asin, "asin(x)", 0.25, 0.2),
        "ATAN": odd(mp.atan, "atan(x)", 1, 0.4),
        "TANH": odd(mp.tanh, "tanh(x)", 0.625**2, 0.3),
        "ERF": Fit(
            "erf(x) = x + x * P(x**2)",
            lambda s: mp.erf(sqrt(s)) / sqrt(s) - 1,
            lambda s: sqrt(s) / mp.erf(sqrt(s)),
            0,
            1,
            0.3,
        ),
        "ERF_TAIL": Fit(
            "erf(1 + t) = 1 - 2**P(t)",
            lambda t: log(mp.erfc(1 + t), 2),
            lambda t: mp.erfc(1 + t) + mp.ldexp(8, -PRECISION[dtype]),
            0,
            erf_end - 1,
            0.3,
        ),
        "FAST_ERF": Fit(
            "erf(a) = 1 - 2**(a * P(a)), to the precision of an f32",
            lambda a: log(mp.erfc(a), 2) / a,
            lambda a: a * (mp.erfc(a) + 2e-6) * mp.ldexp(1, PRECISION["f32"] - PRECISION[dtype]),
            0,
            4,
            3,
        ),
        "ERFC": Fit(
            "erfc(a) = exp(-a**2) * (1 + P(v)) / (1 + 2 * a), v = (a - c) / (a + c), c = 2 or 4",
            scaled_erfc,
            lambda v: 1,
            -1,
            (erfc_end - erfc_centre) / (erfc_end + erfc_centre),
            0.3,
        ),
        "STIRLING": Fit(
            "lgamma(y) = (y - 1 / 2) * (log(y) - 1) + STIRLING_OFFSET + P(y**-2) / y, from 8 on",
            stirling_series,
            sqrt,
            0,
            1 / 64,
            0.01,
        ),
        "LGAMMA": Fit(
            "lgamma(a) = (a - 1) * (a - 2) * P(a - 3 / 2)",
            lambda t: mp.loggamma(t + 1.5) / (t * t - 0.25),
            lambda t: (t * t - 0.25) / mp.loggamma(t + 1.5),
            -0.75,
            0.8,
            0.2,
        ),
        "SINPI": odd(lambda x: mp.sinpi(x) / mp.pi, "sin(pi * x) / pi", 0.25, 0.1),
        "INVERSE_CBRT": Fit(
            "(1 + f)**(-1 / 3) = P(f), to 14 bits",
            lambda f: 1 / mp.cbrt(1 + f),
            lambda f: mp.cbrt(1 + f),
            0,
            1,
            2 ** (PRECISION[dtype] - 14),
        ),
    }
    return fits


def remez(points, count, tolerance):
    """Return the best `count` coefficients on (x, y, weight) points, or None if too few."""
    chosen = [(2 * i + 1) * len(points) // (2 * count + 2) for i in range(count + 1)]
    for _ in range(40):
        reference = [points[at] for at in chosen]
        rows = [
            [x**n for n in range(count)] + [(-1) ** i / weight]
            for i, (x, _, weight) in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [y for _, y, _ in reference])
        if abs(level) > tolerance:  # a lower bound on the best error
            return None
        errors = [(mp.polyval(coefficients[::-1], x) - y) * weight for x, y, weight in points]
        if max(map(abs, errors)) < 1.001 * abs(level):
            return coefficients
        chosen = alternating_peaks(errors, count + 1)
    raise ArithmeticError("the exchange did not converge")


def alternating_peaks(errors, count):
    peaks = [0]
    for at, error in enumerate(errors):
        if (error < 0) != (errors[peaks[-1]] < 0):
            peaks.append(at)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = at
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def shortest(fit, dtype):
    middle, radius = (mp.mpf(fit.high) + fit.low) / 2, (mp.mpf(fit.high) - fit.low) / 2
    grid = [middle - radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * GRID)) for i in range(GRID)]
    points = [(x, fit.target(x), fit.weight(x)) for x in grid]
    tolerance, count = mp.ldexp(fit.tolerance, -PRECISION[dtype]), 1
    while (coefficients := remez(points, count, tolerance)) is None:
        count += 1
    return [rounded(each, dtype) for each in coefficients]


def rounded(number, dtype, rounding="n"):
    return float(mp.fadd(number, 0, prec=PRECISION[dtype], rounding=rounding))


def pieces(number, dtype, count=2, rounding="n"):
    found = []
    for _ in range(count):
        found.append(rounded(number - mp.fsum(found), dtype, rounding))
    return found


def sums(dtype):
    return {
        "LN2": ("log(2)", pieces(mp.ln2, dtype)),
        "LOG2_E": ("log2(e)", pieces(1 / mp.ln2, dtype)),
        "LOG10_2": ("log10(2)", pieces(mp.log10(2), dtype)),
        "LOG10_E": ("log10(e)", pieces(1 / mp.ln10, dtype)),
        "TWELFTH": ("1 / 12", pieces(mp.mpf(1) / 12, dtype)),
        "STIRLING_OFFSET": ("(log(2 * pi) - 1) / 2", pieces((mp.log(2 * mp.pi) - 1) / 2, dtype)),
        "HALF_PI": ("pi / 2", pieces(mp.pi / 2, dtype)),
        "HALF_PI_POSITIVE": ("pi / 2 in positive terms", pieces(mp.pi / 2, dtype, 3, "d")),
    }


def source():
    tables = {}
    with mp.workprec(256):
        for dtype in PRECISION:
            fitted = {n: (f.meaning, shortest(f, dtype)) for n, f in polynomials(dtype).items()}
            for name, (meaning, numbers) in (sums(dtype) | fitted).items():
                tables.setdefault((name, meaning), {})[dtype] = numbers
    lines = [
        '"""Sums of floats, largest term first, and polynomials, constant term first.',
        "",
        "Written by tests/dsl/maths/fit.py.",
        '"""',
        "",
        "from kaio._types._dtypes import f32, f64",
        "",
        "# fmt: off",
    ]
    for (name, meaning), by_type in tables.items():
        lines += [f"#: {meaning}", f"{name} = {{"]
        for dtype, numbers in by_type.items():
            texts = [str(np.float32(n)) if dtype == "f32" else repr(n) for n in numbers]
            step = 6 if dtype == "f32" else 3
            rows = [", ".join(texts[at : at + step]) for at in range(0, len(texts), step)]
            if len(rows) == 1 and len(rows[0]) < 86:
                lines.append(f"    {dtype}: ({rows[0]}),")
            else:
                lines += [f"    {dtype}: (", *(f"        {row}," for row in rows), "    ),"]
        lines.append("}")
    with mp.workprec(TURN_BITS + 64):
        digits = f"{int(mp.ldexp(1 / (2 * mp.pi), TURN_BITS)):0{TURN_BITS // 4}x}"
    lines += [
        "#: The hexadecimal digits of 1 / (2 * pi), from the point on",
        "TURNS_PER_RADIAN = (",
    ]
    lines += [f'    "{digits[at : at + 80]}"' for at in range(0, len(digits), 80)]
    return "\n".join([*lines, ")", "# fmt: on", ""])


if __name__ == "__main__":
    OUTPUT.write_text(source(), encoding="ascii")

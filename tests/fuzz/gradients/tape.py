"""Floats that note how they were made, and the maths functions on them. Nothing here is kaio's."""

import math
import operator

import torch

_LARGEST = 1e13


class Tape:
    """Every result, in the order of its making."""

    def __init__(self):
        self.start(53)

    def start(self, bits):
        """Begin again, and round each result to this many bits."""
        self.numbers, self.splitter, self.is_coarse = [], 2.0 ** (53 - bits) + 1, bits < 53

    def pull_back(self, pairs, since=0):
        """Give each number its gradient, from pairs of a result and its own."""
        for each in self.numbers[since:]:
            each.gradient = 0.0
        for result, gradient in pairs:
            if type(result) is Number:
                result.gradient += gradient
        for each in reversed(self.numbers[since:]):
            if gradient := each.gradient:
                for operand, partial in each.terms:
                    if partial and type(operand) is Number:
                        operand.gradient += gradient * partial


TAPE = Tape()


def plain(x):
    return x.value if type(x) is Number else x


def _operators(rule):
    def forwards(a, b):
        if not isinstance(b, Number | int | float) and getattr(b, "ndim", 1):
            return NotImplemented
        value, by_a, by_b = rule(plain(a), plain(b))
        return Number(value, (a, by_a), (b, by_b))

    return forwards, lambda a, b: forwards(Number(b), a)


def _comparison(test):
    return lambda a, b: NotImplemented if getattr(b, "ndim", 0) else test(a.value, plain(b))


def _power(x, y):
    value = math.pow(x, y)
    return value, y * math.pow(x, y - 1) if y else 0, value * math.log(x) if x > 0 else 0


class Number:
    __slots__ = "gradient", "terms", "value"

    def __init__(self, value, *terms):
        value = float(value)
        if not abs(value) < _LARGEST:
            raise OverflowError
        if TAPE.is_coarse:
            value = (large := value * TAPE.splitter) - (large - value)
        self.value, self.terms, self.gradient = value, terms, 0.0
        TAPE.numbers.append(self)

    __add__, __radd__ = _operators(lambda a, b: (a + b, 1, 1))
    __sub__, __rsub__ = _operators(lambda a, b: (a - b, 1, -1))
    __mul__, __rmul__ = _operators(lambda a, b: (a * b, b, a))
    __truediv__, __rtruediv__ = _operators(lambda a, b: (a / b, 1 / b, -a / b**2))
    __mod__, __rmod__ = _operators(lambda a, b: (a % b, 1, -(a // b)))
    __floordiv__, __rfloordiv__ = _operators(lambda a, b: (a // b, 0, 0))
    __pow__, __rpow__ = _operators(_power)
    __lt__, __le__, __gt__, __ge__ = map(
        _comparison, (operator.lt, operator.le, operator.gt, operator.ge)
    )

    def __neg__(self):
        return self * -1

    def __abs__(self):
        return self * _sign(self.value)

    def __divmod__(self, other):
        return self // other, self % other

    def __rdivmod__(self, other):
        return other // self, other % self

    def __float__(self):
        return self.value

    def __int__(self):
        return int(self.value)

    def __round__(self):
        return round(self.value)


def _sign(x):
    return int(x > 0) - int(x < 0)


def _function(compute, partials):
    def function(*args):
        values = [float(each) for each in args]
        slopes = partials(*values)
        slopes = slopes if type(slopes) is tuple else (slopes,)
        return Number(compute(*values), *zip(args, slopes, strict=False))

    return function


def _digamma(x):
    return torch.special.digamma(torch.tensor(x, dtype=torch.float64)).item()


def _rounding(dtype):
    bits = 1 - round(math.log2(torch.finfo(dtype).eps))
    least = math.frexp(torch.finfo(dtype).tiny)[1]

    def rounded(x):
        unit = 2.0 ** (max(math.frexp(x)[1], least) - bits)
        return round(x / unit) * unit

    return rounded


def _bell(x):
    return 2 * math.exp(-x * x) / math.sqrt(math.pi)


def _larger(a, b):
    return (1 + _sign(a - b)) / 2, (1 - _sign(a - b)) / 2


def _clip(x, low, high):
    return high if x > high or low > high else low if x < low else x


_PARTIALS = {
    "sqrt": lambda x: 0.5 * x**-0.5 if x else math.inf,
    "cbrt": lambda x: abs(x) ** (-2 / 3) / 3,
    "exp": math.exp,
    "expm1": math.exp,
    "exp2": lambda x: 2**x * math.log(2),
    "log2": lambda x: math.log2(math.e) / x,
    "log10": lambda x: math.log10(math.e) / x,
    "log1p": lambda x: 1 / (x + 1),
    "sin": math.cos,
    "cos": lambda x: -math.sin(x),
    "tan": lambda x: math.cos(x) ** -2,
    "sinh": math.cosh,
    "cosh": math.sinh,
    "tanh": lambda x: math.cosh(x) ** -2 if abs(x) < 300 else 0,
    "asin": lambda x: 1 / math.sqrt(1 - x * x),
    "acos": lambda x: -1 / math.sqrt(1 - x * x),
    "atan": lambda x: math.cos(math.atan(x)) ** 2,
    "asinh": lambda x: 1 / math.sqrt(x * x + 1),
    "acosh": lambda x: 1 / math.sqrt(x * x - 1),
    "atanh": lambda x: 1 / (1 - x * x),
    "erf": _bell,
    "erfc": lambda x: -_bell(x),
    "gamma": lambda x: math.gamma(x) * _digamma(x),
    "lgamma": _digamma,
    "fabs": _sign,
    "degrees": lambda x: 180 / math.pi,
    "radians": lambda x: math.pi / 180,
    "floor": lambda x: 0,
    "ceil": lambda x: 0,
    "trunc": lambda x: 0,
    "hypot": lambda *x: tuple(each / (math.hypot(*x) or 1) for each in x),
    "atan2": lambda y, x: (x / (x * x + y * y), -y / (x * x + y * y)),
    "copysign": lambda x, y: _sign(x) * math.copysign(1, y),
    "fmod": lambda x, y: (1, -math.trunc(x / y)),
    "remainder": lambda x, y: (1, -round(x / y)),
    "nextafter": lambda x, y: 1,
}
_log = _function(math.log, lambda x: 1 / x)
#: By the names that `math` has, or else NumPy or kaio.
FUNCTIONS = {name: _function(getattr(math, name), rule) for name, rule in _PARTIALS.items()}
FUNCTIONS |= {f"arc{name[1:]}": FUNCTIONS[name] for name in _PARTIALS if name[0] == "a"}
FUNCTIONS |= {
    "log": lambda x, base=None: _log(x) if base is None else _log(x) / _log(base),
    **dict.fromkeys(("maximum", "fmax"), _function(max, _larger)),
    **dict.fromkeys(("minimum", "fmin"), _function(min, lambda a, b: _larger(b, a))),
    **dict.fromkeys(("pow", "power"), operator.pow),
    "divide": operator.truediv,
    "sign": _function(_sign, lambda x: 0),
    "half": _function(_rounding(torch.float16), lambda x: 1),
    "brain": _function(_rounding(torch.bfloat16), lambda x: 1),
    "single": _function(_rounding(torch.float32), lambda x: 1),
    "rint": _function(round, lambda x: 0),
    "clip": _clip,
    "where": lambda test, a, b: a if test else b,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: x**-0.5,
    "exp10": lambda x: 10**x,
    "fma": lambda a, b, c: a * b + c,
    "ldexp": lambda x, n: x * 2.0 ** int(n),
    "sincos": lambda x: (FUNCTIONS["sin"](x), FUNCTIONS["cos"](x)),
    "modf": lambda x: (x - int(x), int(x)),
    "frexp": lambda x: (x * 2.0 ** -math.frexp(x)[1], math.frexp(x)[1]),
    "dist": lambda p, q: FUNCTIONS["hypot"](*map(operator.sub, p, q)),
}

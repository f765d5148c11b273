"""The arithmetic of the backwards, apart from which threads and memory hold the row.

A row's items are pairs `x, g`, where `g` is the result's gradient times the weight. For softmax,
`x` is the result.
"""

import abc
from collections.abc import Callable
from typing import Any

import kaio
from kaio.ops._rows._formulas import Summary, centred, moved
from kaio.ops._rows._shares import working_type


class Gradient(abc.ABC):
    summary_size: int

    def __init__(self, stored: Any, length: Any, eps: Any = None) -> None:
        dtype = working_type(stored)
        self._length, self._eps = dtype(length), dtype(0 if eps is None else eps)
        self._share = 1 / self._length

    @abc.abstractmethod
    def summarise(self, row: Any) -> Summary:
        """Reduce a row, or a part of one, to a few numbers."""

    def merge(self, parts: Any) -> Summary:
        """Combine the summaries of a row's parts. Each starts with its part's element count."""
        steps = [lambda total, *part, n=n: total + part[1 + n] for n in range(self.summary_size)]
        return tuple(parts.sums(*steps))

    @abc.abstractmethod
    def finisher(self, summary: Summary) -> Callable[[Any, Any], tuple[Any, Any]]:
        """Return the function that gives a pair's gradient, and its result before the weight."""


class Softmax(Gradient):
    summary_size = 1

    def summarise(self, row: Any) -> Summary:
        return (row.sum(lambda total, y, g: total + y * g),)

    def finisher(self, summary: Summary) -> Callable[[Any, Any], tuple[Any, Any]]:
        (mean,) = summary
        return lambda y, g: (y * (g - mean), y)


class RmsNorm(Gradient):
    summary_size = 2

    def summarise(self, row: Any) -> Summary:
        return tuple(row.sums(lambda total, x, g: total + x * x, lambda total, x, g: total + x * g))

    def finisher(self, summary: Summary) -> Callable[[Any, Any], tuple[Any, Any]]:
        squares, products = summary
        scale = kaio.math.rsqrt(squares * self._share + self._eps)
        slope = products * self._share * scale

        def finish(x: Any, g: Any) -> tuple[Any, Any]:
            y = x * scale
            return (g - y * slope) * scale, y

        return finish


class LayerNorm(Gradient):
    """A summary is the forward's, and then the sums of `g` and of `g * (x - centre)`."""

    summary_size = 5

    def summarise(self, row: Any) -> Summary:
        total, gs = row.sums(lambda total, x, g: total + x, lambda total, x, g: total + g)
        guess = total * (1 / row.length)
        rest, squares, products = row.sums(
            lambda total, x, g: total + (x - guess),
            lambda total, x, g: total + (x - guess) * (x - guess),
            lambda total, x, g: total + (x - guess) * g,
        )
        return _centred(row.length, guess, rest, squares, gs, products)

    def merge(self, parts: Any) -> Summary:
        guess = parts.sum(lambda total, count, own, *_: total + count * own) / self._length
        steps = [lambda total, *part, n=n: total + _moved(guess, *part)[n] for n in range(1, 5)]
        return _centred(self._length, guess, *parts.sums(*steps))

    def finisher(self, summary: Summary) -> Callable[[Any, Any], tuple[Any, Any]]:
        centre, rest, squares, gs, products = summary
        offset, mean = rest * self._share, gs * self._share
        scale = kaio.math.rsqrt(max(squares * self._share - offset * offset, 0) + self._eps)
        shift, slope = offset * scale, (products * self._share - offset * mean) * scale

        def finish(x: Any, g: Any) -> tuple[Any, Any]:
            y = (x - centre) * scale - shift
            return (g - mean - y * slope) * scale, y

        return finish


def _moved(to: Any, count: Any, centre: Any, *sums: Any) -> Summary:
    """Return the same summary about another centre."""
    rest, squares, gs, products = sums
    return *moved(to, count, centre, rest, squares), gs, products + (centre - to) * gs


def _centred(count: Any, guess: Any, *sums: Any) -> Summary:
    return _moved(centred(count, guess, *sums[:2])[0], count, guess, *sums)

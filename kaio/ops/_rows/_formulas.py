"""The arithmetic of softmax and the norms, apart from which threads and memory hold the row."""

import abc
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import kaio
from kaio import f32, f64
from kaio.ops._rows._shares import working_type

Summary = tuple[Any, ...]


class Formula(abc.ABC):
    summary_size: int

    def __init__(self, stored: Any, length: Any, eps: Any = None) -> None:
        self._stored, dtype = stored, working_type(stored)
        self._length, self._eps = dtype(length), dtype(0 if eps is None else eps)

    @abc.abstractmethod
    def summarise(self, row: Any) -> Summary:
        """Reduce a row, or a part of one, to a few numbers."""

    @abc.abstractmethod
    def merge(self, parts: Any) -> Summary:
        """Combine the summaries of a row's parts. Each starts with its part's element count."""

    @abc.abstractmethod
    def finisher(self, summary: Summary) -> Callable[[Any], Any]:
        """Return the function that turns an element into its result."""


def exp_for(stored: Any) -> Callable[[Any], Any]:
    """Return the quickest exponential that is accurate enough for arrays of a dtype."""
    return kaio.fast.exp if stored.itemsize == 2 else math.exp


class Softmax(Formula):
    summary_size = 2

    def summarise(self, row: Any) -> Summary:
        # Starting from a finite maximum gives a part that is all -inf the total 0, and not NaN.
        top = row.max(kaio.math.fmax, float(np.finfo(row.dtype.dtype).min))
        return top, row.sum(lambda total, x: total + exp_for(self._stored)(x - top))

    def merge(self, parts: Any) -> Summary:
        top = parts.max(lambda most, count, own, total: kaio.math.fmax(most, own), -math.inf)
        return top, parts.sum(
            lambda so_far, count, own, total: so_far + total * math.exp(own - top)
        )

    def finisher(self, summary: Summary) -> Callable[[Any], Any]:
        top, total = summary
        scale = 1 / total
        return lambda x: exp_for(self._stored)(x - top) * scale


class RmsNorm(Formula):
    summary_size = 1

    def summarise(self, row: Any) -> Summary:
        return (row.sum(lambda total, x: total + x * x),)

    def merge(self, parts: Any) -> Summary:
        return (parts.sum(lambda total, count, squares: total + squares),)

    def finisher(self, summary: Summary) -> Callable[[Any], Any]:
        (squares,) = summary
        scale = kaio.math.rsqrt(squares / self._length + self._eps)
        return lambda x: x * scale


class LayerNorm(Formula):
    """A summary is a centre, the sum of the differences from it, and the sum of their squares.

    The centre is the float nearest to the mean, so the variance suffers no cancellation.
    """

    summary_size = 3

    def summarise(self, row: Any) -> Summary:
        count = row.length
        if self._stored.itemsize > 2:
            guess = row.sum(operator.add) / count
            rest, squares = row.sums(
                lambda total, x: total + (x - guess),
                lambda total, x: total + (x - guess) * (x - guess),
            )
            return centred(count, guess, rest, squares)
        # For 16-bit inputs with a large mean, a thread's f32 sum is exact, and threads are combined
        # in f64. That gives the sum of differences without another pass.
        (total,) = row.team.sums((f64(*row.fold([operator.add], 0.0)),))
        guess = f32(total) * (1 / count)
        centre, rest, _ = centred(count, guess, f32(total - f64(count) * guess), 0)
        return centre, rest, row.sum(lambda total, x: total + (x - centre) * (x - centre))

    def merge(self, parts: Any) -> Summary:
        guess = parts.sum(lambda total, count, own, *_: total + count * own) / self._length
        rest, squares = parts.sums(
            lambda total, *part: total + moved(guess, *part)[1],
            lambda total, *part: total + moved(guess, *part)[2],
        )
        return centred(self._length, guess, rest, squares)

    def finisher(self, summary: Summary) -> Callable[[Any], Any]:
        centre, rest, squares = summary
        offset = rest * (1 / self._length)
        variance = max(squares * (1 / self._length) - offset * offset, 0)
        scale = kaio.math.rsqrt(variance + self._eps)
        shift = offset * scale
        return lambda x: (x - centre) * scale - shift


def moved(to: Any, count: Any, centre: Any, rest: Any, squares: Any) -> Summary:
    """Return the same summary about another centre."""
    step = centre - to
    return to, rest + count * step, squares + step * (2 * rest + count * step)


def centred(count: Any, guess: Any, rest: Any, squares: Any) -> Summary:
    return moved(guess + rest * (1 / count), count, guess, rest, squares)

"""What each op computes, whichever threads and memory hold the row."""

import abc
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import kaio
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
        """Make a row's summary from those of its parts, each led by its count of elements."""

    @abc.abstractmethod
    def finisher(self, summary: Summary) -> Callable[[Any], Any]:
        """Return the function that turns an element into its result."""


class Softmax(Formula):
    summary_size = 2

    def _exp(self, x: Any) -> Any:
        return kaio.fast.exp(x) if self._stored.itemsize == 2 else math.exp(x)

    def summarise(self, row: Any) -> Summary:
        # A finite top gives a part that is all -inf a total of 0, and not NaN.
        top = row.max(kaio.math.fmax, float(np.finfo(row.dtype.dtype).min))
        return top, row.sum(lambda total, x: total + self._exp(x - top))

    def merge(self, parts: Any) -> Summary:
        top = parts.max(lambda most, count, own, total: kaio.math.fmax(most, own), -math.inf)
        return top, parts.sum(
            lambda so_far, count, own, total: so_far + total * math.exp(own - top)
        )

    def finisher(self, summary: Summary) -> Callable[[Any], Any]:
        top, total = summary
        scale = 1 / total
        return lambda x: self._exp(x - top) * scale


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
    """Sums are taken about a centre, the mean as first computed, so that nothing cancels.

    What rounding left between it and the true mean shows in the sum of the differences.
    """

    summary_size = 3

    def summarise(self, row: Any) -> Summary:
        centre = row.sum(operator.add) / row.length
        return centre, *row.sums(
            lambda total, x: total + (x - centre),
            lambda total, x: total + (x - centre) * (x - centre),
        )

    def merge(self, parts: Any) -> Summary:
        centre = parts.sum(lambda total, count, own, *_: total + count * own) / self._length

        def add_rest(total: Any, count: Any, own: Any, rest: Any, squares: Any) -> Any:
            return total + (rest + count * (own - centre))

        def add_squares(total: Any, count: Any, own: Any, rest: Any, squares: Any) -> Any:
            return total + (squares + (own - centre) * (2 * rest + count * (own - centre)))

        return centre, *parts.sums(add_rest, add_squares)

    def finisher(self, summary: Summary) -> Callable[[Any], Any]:
        centre, rest, squares = summary
        offset = rest / self._length
        variance = max(squares / self._length - offset * offset, 0)
        scale = kaio.math.rsqrt(variance + self._eps)
        return lambda x: (x - centre - offset) * scale

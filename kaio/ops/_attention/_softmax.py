"""The online softmax, over fragments of scores that arrive one key block at a time."""

import math
import operator
from typing import Any

import kaio
from kaio import f32, u32
from kaio.ops._attention._work import Place, Tiles

_LOWEST = -3.0e38
#: From this size on, `score * scale` has a rounding error near 1, which would ruin its exponential.
_HUGE = 2.0**22


class Softmax:
    """Each weight is `2 ** (score * scale - shift)`, where a row's shift follows its maximum."""

    def __init__(self, tiles: Tiles, rows: int, warps: int) -> None:
        self.tiles, self.scale = tiles, tiles.scoring.unit
        # Round the scale up to a power of two, whose products are exact. It replaces the true scale
        # in rows with huge scores, where the scores' own rounding decides the result.
        bits = kaio.bitcast(self.scale, u32) + 0x7FFFFF & 0xFF800000
        self.exact_scale, self.huge = kaio.bitcast(bits, f32), _HUGE / self.scale
        self.rows, self.warps = rows, warps
        self.restart()

    def restart(self) -> None:
        zeros = kaio.mma.fragment(f32, (self.rows, 8), warps=self.warps)
        self.totals = zeros.reduce_rows(operator.add, partly=True)
        self.maxima = kaio.mma.fragment(f32, (self.rows, 1), -math.inf, warps=self.warps)
        self.shifts = self.maxima.map(lambda _: _LOWEST)

    def follow(self, scores: Any) -> Any:
        """Take in a block's maxima. Return each row's factor that rescales its earlier sums."""
        self.maxima = scores.reduce_rows(kaio.math.fmax).map(kaio.math.fmax, self.maxima)
        shifts = self.maxima.map(lambda m, c: kaio.math.fmax(m * c, _LOWEST), self._scales())
        factors = self.shifts.map(lambda old, new: kaio.fast.exp2(old - new), shifts)
        self.shifts = shifts
        return factors

    def _scales(self) -> Any:
        return self.maxima.map(lambda m: self.scale if abs(m) < self.huge else self.exact_scale)

    def weigh(self, place: Place, first_key: Any, scores: Any, factors: Any) -> Any:
        """After `follow`, return the block's weights."""
        exponents = self._scales(), self.shifts
        weights = scores.map(lambda s, c, shift: kaio.fast.exp2(s * c - shift), *exponents)
        added = weights.reduce_rows(operator.add, partly=True)
        self.totals = self.totals.map(kaio.math.fma, factors, added)
        return self.tiles.dropped(place, first_key, weights)

    def normalised(self, sums: Any, logs: Any, place: Place) -> Any:
        """Divide the sums by their rows' totals, and fill in any `logs`."""
        totals = self.totals.reduce_rows(operator.add)
        lse = self.maxima.map(lambda m, total: m * self.scale + kaio.fast.log2(total), totals)
        return sums.map(operator.mul, self.tiles.finish(place, logs, lse, self.shifts, totals))

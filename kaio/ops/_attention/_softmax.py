"""The online softmax, over fragments of scores that arrive one key block at a time."""

import math
import operator
from typing import Any

import kaio
from kaio import f32, u32
from kaio.ops._attention._work import Form, Place

_LOWEST = -3.0e38
#: From this size on, `score * scale` has a rounding error near 1, which would ruin its exponential.
_HUGE = 2.0**22


class Softmax:
    """Each weight is `2 ** (score * scale - shift)`, where a row's shift follows its maximum."""

    def __init__(self, form: Form, scale: Any, rows: int, warps: int) -> None:
        self.early_scale = None if form.scales_late else scale
        self.scale = scale if form.scales_late else f32(1)
        # Round the scale up to a power of two, whose products are exact. It replaces the true scale
        # in rows with huge scores, where the scores' own rounding decides the result.
        bits = kaio.bitcast(self.scale, u32) + 0x7FFFFF & 0xFF800000
        self.exact_scale, self.huge = kaio.bitcast(bits, f32), _HUGE / self.scale
        self.rows, self.warps, self.is_split = rows, warps, form.split
        self.restart()

    def restart(self) -> None:
        zeros = kaio.mma.fragment(f32, (self.rows, 8), warps=self.warps)
        self.totals = zeros.reduce_rows(operator.add, partly=True)
        self.maxima = kaio.mma.fragment(f32, (self.rows, 1), -math.inf, warps=self.warps)
        self.shifts = self.maxima.map(lambda _: _LOWEST)

    def weigh(self, scores: Any, limits: Any = None) -> tuple[Any, Any]:
        """Return a block's weights, and each row's factor that rescales its earlier sums.

        Columns from a row's limit on get the weight 0.
        """
        if self.early_scale is not None:
            scores = scores.map(operator.mul, self.early_scale)
        if limits is not None:
            scores = scores.mask_columns(limits, -math.inf)
        self.maxima = scores.reduce_rows(kaio.math.fmax).map(kaio.math.fmax, self.maxima)
        scales = self.maxima.map(lambda m: self.scale if abs(m) < self.huge else self.exact_scale)
        shifts = self.maxima.map(lambda m, scale: kaio.math.fmax(m * scale, _LOWEST), scales)
        factors = self.shifts.map(lambda old, new: kaio.fast.exp2(old - new), shifts)
        weights = scores.map(lambda s, c, shift: kaio.fast.exp2(s * c - shift), scales, shifts)
        added = weights.reduce_rows(operator.add, partly=True)
        self.totals, self.shifts = self.totals.map(kaio.math.fma, factors, added), shifts
        return weights, factors

    def normalised(self, sums: Any, logs: Any, place: Place) -> Any:
        """Divide the sums by their rows' totals, and fill in any `logs`.

        They take each row's log-sum-exp and then, if the keys are split, its shift and total.
        """
        totals = self.totals.reduce_rows(operator.add)
        if logs is not None:
            at = (*place.matrix, place.row)
            lse = self.maxima.map(lambda m, total: m * self.scale + kaio.fast.log2(total), totals)
            (lse * math.log(2)).store(logs, (*at, 0))
            if self.is_split:
                self.shifts.store(logs, (*at, 1))
                totals.store(logs, (*at, 2))
        inverses = totals.map(lambda total: 0.0 if total == 0 else kaio.fast.rcp(total))
        return sums.map(operator.mul, inverses)

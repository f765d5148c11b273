"""The kernels of cross-entropy. The loss reads the logits once, and the gradient once more.

Arrays with a value for each row have a last axis of size 1, so that `row_of` serves them all. A
row's *statistics* are its largest logit, and the sum of the exponentials of the logits less that.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import f64, i32, i64
from kaio.ops._rows._formulas import exp_for
from kaio.ops._rows._shares import InRegisters, Places, row_of, working_type
from kaio.ops._rows._team import Team

#: One block adds up the rows' losses, so that their order is fixed and one launch is enough.
_TOTAL_THREADS, _TOTAL_LOADS = 1024, 4


class Config(NamedTuple):
    team: Team
    #: The elements in a run, and the runs that a thread loads at a time.
    width: int
    runs: int

    @property
    def stretch(self) -> int:
        return self.team.lanes * self.runs * self.width


@functools.cache
def losses(config: Config, is_smoothed: bool) -> Any:
    team, width, runs = config

    @kaio.kernel(block=team.block_threads, any_size=True)
    def cross_entropy_losses(
        logits: Any, targets: Any, ignored: i64, smoothing: f64, rows: i64, out: Any, stats: Any
    ) -> None:
        """A team takes a row. Each thread rescales its sum as its largest logit grows."""
        dtype, exp, length = working_type(logits.dtype), exp_for(logits.dtype), logits.shape[-1]
        number = i64(kaio.block_idx.x) * team.per_block + team.within_block()
        exists, number = number < rows, min(number, rows - 1)
        row, target = row_of(logits, number), i64(row_of(targets, number)[0])
        is_class = 0 <= target < length
        present = length if exists and is_class and target != ignored else 0
        chosen = dtype(row[target]) if present > 0 else dtype(0)
        # Starting from a finite maximum gives a share that is all -inf the total 0, and not NaN.
        lowest = float(np.finfo(dtype.dtype).min)
        top, total, linear = dtype(lowest), dtype(0), dtype(0)
        for stretch in kaio.range(kaio.cdiv(present, config.stretch), unroll=False):
            share = InRegisters(Places(team, width, runs, stretch, length), row, length)
            new = kaio.math.fmax(top, *share.fold([kaio.math.fmax], lowest))
            (more,) = share.fold([lambda so_far, x, new=new: so_far + exp(x - new)], 0.0)
            top, total = new, total * exp(top - new) + more
            if is_smoothed:
                linear += share.fold([operator.add], 0.0)[0]
        most = team.max(top)
        total, *rest = team.sums((total * exp(top - most), *([linear] if is_smoothed else [])))
        gap = most - chosen
        if is_smoothed:
            gap = dtype(1 - smoothing) * gap + dtype(smoothing) * (most - rest[0] / dtype(length))
        if target == ignored:
            most, total, gap = dtype(0), dtype(1), dtype(0)
        elif not is_class:
            total = dtype(math.nan)
        if exists and team.lane() == 0:
            row_of(out, number)[0] = math.log(total) + gap
            if stats is not None:
                row_of(stats, number)[:2] = most, total

    return cross_entropy_losses


@functools.cache
def gradients(config: Config) -> Any:
    team, width, runs = config

    @kaio.kernel(block=team.block_threads, any_size=True)
    def cross_entropy_backward(
        logits: Any,
        targets: Any,
        ignored: i64,
        smoothing: f64,
        rows: i64,
        stats: Any,
        scales: Any,
        out: Any,
    ) -> None:
        """A team takes a stretch of a row. `out` may be `logits`."""
        dtype, exp, length = working_type(logits.dtype), exp_for(logits.dtype), logits.shape[-1]
        # Go backwards, since L2 may still hold what the loss read last.
        block = max(kaio.grid_dim.x - 1 - kaio.block_idx.x, 0)
        block, stretch = divmod(block, i32(kaio.cdiv(length, config.stretch)))
        number = i64(block) * team.per_block + team.within_block()
        if number >= rows:
            return
        target = i64(row_of(targets, number)[0])
        present = 0 if target == ignored else length
        share = InRegisters(Places(team, width, runs, stretch, present), row_of(logits, number), 0)
        top, total = row_of(stats, number).load(0, 2)
        scale = dtype(0) if target == ignored else dtype(row_of(scales, number)[0])
        each, spread = scale / total, scale * dtype(smoothing) / dtype(length)
        at_target = spread + scale * dtype(1 - smoothing)
        places = Places(team, width, runs, stretch, length)
        start = places.column(0)
        offset = i32(target - start) if start <= target < start + config.stretch else -1
        for run in places.numbers():
            first = run * team.lanes * width
            results = [
                exp(x - top) * each - np.where(offset == first + n, at_target, spread)
                for n, x in enumerate(share.values(run))
            ]
            if places.has(run):
                row_of(out, number).store(places.column(run), results)

    return cross_entropy_backward


def _sum_over_rows(rows: Any, term: Any) -> Any:
    total: Any = f64(0)
    for first in kaio.range(kaio.thread_idx.x, rows, _TOTAL_THREADS * _TOTAL_LOADS, unroll=False):
        numbers = [first + n * _TOTAL_THREADS for n in range(_TOTAL_LOADS)]
        # An index past the end is clamped, so that no load has to wait for a branch.
        terms = [f64(term(min(number, rows - 1))) for number in numbers]
        total += sum([np.where(n < rows, x, 0) for n, x in zip(numbers, terms, strict=True)])
    return kaio.block.sum(total)


@kaio.kernel(block=_TOTAL_THREADS, any_size=True)
def cross_entropy_total(terms: Any, targets: Any, ignored: i64, rows: i64, out: Any) -> None:
    """Add up the terms, or take 1 for None. With `targets`, divide by those not ignored."""
    total = f64(1) if terms is None else _sum_over_rows(len(terms), lambda n: terms[n])
    if targets is not None:
        total /= _sum_over_rows(rows, lambda n: i64(row_of(targets, n)[0]) != ignored)
    if kaio.thread_idx.x == 0:
        out[0] = total

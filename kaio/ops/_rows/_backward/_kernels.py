"""The kernels of the backwards.

A team takes every nth row, and its threads keep the same columns throughout. They add up the
gradients of the weight and bias in registers, and store one row of partial sums for each team.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import i32, i64
from kaio.ops._rows._backward._formulas import Gradient
from kaio.ops._rows._shares import InRegisters, Places, row_of
from kaio.ops._rows._team import Spread, Step, Team


class Config(NamedTuple):
    team: Team
    #: The elements in a run, and the runs that each thread takes from a row.
    width: int
    runs: int
    #: The blocks that are to fit on a multiprocessor.
    min_blocks: int
    #: The rows that a team has on their way to shared memory. With 0, it loads straight from them.
    stages: int = 0

    @property
    def stretch(self) -> int:
        """The elements of a row that one block takes."""
        return self.team.lanes * self.runs * self.width


class _Pairs(Spread):
    """A thread's share of a row of `x`, each with its gradient times its weight."""

    def __init__(self, places: Places, x: InRegisters, grad: InRegisters, weights: Any) -> None:
        self._places, self.team, self._dtype, self.length = places, x.team, x.dtype, x.length
        self.runs = [
            [
                (value, g * self._dtype(weights.values(run)[n]) if weights else g)
                for n, (value, g) in enumerate(zip(x.values(run), grad.values(run), strict=True))
            ]
            for run in places.numbers()
        ]

    def fold(self, steps: Sequence[Step], initial: float) -> tuple[Any, ...]:
        def folded(step: Step, total: Any, pairs: list[Any]) -> Any:
            return functools.reduce(lambda so_far, pair: step(so_far, *pair), pairs, total)

        totals = [self._dtype(initial)] * len(steps)
        for run, pairs in enumerate(self.runs):
            totals = [
                np.where(self._places.has(run), folded(step, total, pairs), total)
                for step, total in zip(steps, totals, strict=True)
            ]
        return tuple(totals)


class _Source:
    """Brings a team's rows of `x` and of the gradient to registers, in turn."""

    def __init__(self, config: Config, places: Places, arrays: Any, rows: Any, step: Any) -> None:
        """The block's first team takes the rows `start`, `start + step` and so on."""
        self._stages, self._places, self._own = config.stages, places, config.team.within_block()
        self._arrays, self._rows, self._step = arrays, rows, step
        if config.stages:
            shape = config.team.per_block, config.stages, len(arrays), config.stretch
            self._copies = kaio.shared(arrays[0].dtype, shape)[self._own]

    def start(self, first: Any) -> None:
        for stage in kaio.unroll(range(self._stages)):
            self._fetch(stage, first + stage * self._step)

    def number(self, start: Any) -> Any:
        """A team past the last row repeats it, as it must still join its warp's shuffles."""
        return min(start + self._own, self._rows - 1)

    def _fetch(self, stage: Any, start: Any) -> None:
        if start < self._rows:
            for n, array in enumerate(self._arrays):
                self._places.copy(self._copies[stage, n], row_of(array, self.number(start)))
        kaio.cp_async.commit()

    def take(self, stage: Any, start: Any) -> list[InRegisters]:
        length, number = self._arrays[0].shape[-1], self.number(start)
        if not self._stages:
            return [InRegisters(self._places, row_of(x, number), length) for x in self._arrays]
        kaio.cp_async.wait(self._stages - 1)
        copies = [self._copies[stage, n] for n in range(len(self._arrays))]
        shares = [InRegisters(self._places, copy, length, is_copy=True) for copy in copies]
        self._fetch(stage, start + self._stages * self._step)
        return shares


@functools.cache
def gradients(formula: type[Gradient], config: Config) -> Any:
    team, width, runs, min_blocks, stages = config
    cluster = team.blocks if team.blocks > 1 else None

    @kaio.kernel(block=team.block_threads, cluster=cluster, min_blocks=min_blocks, any_size=True)
    def rows_backward(
        grad: Any, x: Any, weight: Any, eps: Any, rows: i64, summaries: Any, outs: Any
    ) -> None:
        """`outs` are the gradient of `x` and the partial sums for the weight and bias, or None.

        With `summaries`, a row may have any number of stretches, as its blocks need not meet.
        """
        length, (dx, *partials) = x.shape[-1], outs
        stretches = team.blocks if summaries is None else i32(kaio.cdiv(length, config.stretch))
        block, stretch = divmod(kaio.block_idx.x, stretches)
        first = i64(block) * team.per_block
        own, teams = team.within_block(), i64(kaio.grid_dim.x // stretches) * team.per_block
        places, op = Places(team, width, runs, stretch, length), formula(x.dtype, length, eps)
        source = _Source(config, places, (x, grad), rows, teams)
        source.start(first)
        weights = None if weight is None else InRegisters(places, weight, length)
        weight_sums, bias_sums = (
            [] if each is None else [each.dtype(0)] * (runs * width) for each in partials
        )
        stage = i32(0)
        for start in kaio.range(first, rows, teams, unroll=False):
            exists = start + own < rows if team.per_block > 1 else True
            number, (xs, grads) = source.number(start), source.take(stage, start)
            stage = i32(0) if stage + 1 >= stages else stage + 1
            pairs = _Pairs(places, xs, grads, weights)
            if summaries is None:
                finish = op.finisher(op.summarise(pairs))
            else:
                finish = op.finisher(tuple(summaries[number, n] for n in range(op.summary_size)))
            if exists:
                for run in places.numbers():
                    results = [finish(*pair) for pair in pairs.runs[run]]
                    if dx is not None and places.has(run):
                        row_of(dx, number).store(places.column(run), [d for d, _ in results])
                    for n, g in enumerate(grads.values(run)):
                        if weight_sums:
                            weight_sums[run * width + n] += g * results[n][1]
                        if bias_sums:
                            bias_sums[run * width + n] += g
        for partial, sums in zip(partials, (weight_sums, bias_sums), strict=True):
            for run in places.numbers():
                if partial is not None and places.has(run):
                    values = sums[run * width : (run + 1) * width]
                    partial[first + own].store(places.column(run), values)

    return rows_backward


@functools.cache
def summaries_of_parts(formula: type[Gradient], config: Config) -> Any:
    team = config.team

    @kaio.kernel(block=team.lanes, any_size=True)
    def rows_backward_summarise(grad: Any, x: Any, weight: Any, records: Any) -> None:
        length = x.shape[-1]
        row, part = divmod(i64(kaio.block_idx.x), kaio.cdiv(length, config.stretch))
        places = Places(team, config.width, config.runs, part, length)
        count = min(length - part * config.stretch, config.stretch)
        xs, grads = (InRegisters(places, row_of(each, row), count) for each in (x, grad))
        pairs = _Pairs(
            places, xs, grads, None if weight is None else InRegisters(places, weight, 0)
        )
        summary = formula(x.dtype, length).summarise(pairs)
        if team.lane() == 0:
            records[row, part] = pairs.length, *summary

    return rows_backward_summarise

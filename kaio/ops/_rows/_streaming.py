"""The kernels for rows that don't fit on the chip, and so are read twice.

The first kernel summarises each part of a row, the second merges the parts' summaries, and the
third writes the results.
"""

import functools
from collections.abc import Sequence
from typing import Any

import kaio
from kaio import i64
from kaio.ops._rows._formulas import Formula
from kaio.ops._rows._shares import InRegisters, Places, row_of
from kaio.ops._rows._team import Spread, Step, Team

TEAM = Team(256)


def part_length(width: int) -> int:
    return TEAM.lanes * width * (4 if width > 1 else 16)


def _load_part(x: Any, width: int, number: Any) -> tuple[Any, Any, InRegisters]:
    """Return the numbers of a row and of a part in it, and this thread's share of that part."""
    size, length = part_length(width), x.shape[-1]
    row, part = divmod(i64(number), kaio.cdiv(length, size))
    places = Places(TEAM, width, size // (TEAM.lanes * width), part, length)
    return row, part, InRegisters(places, row_of(x, row), min(length - part * size, size))


class _Parts(Spread):
    team = TEAM

    def __init__(self, records: Any, size: int) -> None:
        self._records, self._size = records, size

    def fold(self, steps: Sequence[Step], initial: float) -> tuple[Any, ...]:
        totals = [self._records.dtype(initial)] * len(steps)
        for part in range(TEAM.lane(), len(self._records), TEAM.lanes):
            record = [self._records[part, n] for n in range(self._size)]
            totals = [step(total, *record) for step, total in zip(steps, totals, strict=True)]
        return tuple(totals)


@functools.cache
def kernels(formula: type[Formula], width: int) -> tuple[Any, Any]:
    @kaio.kernel(block=TEAM.lanes, any_size=True)
    def rows_summarise(x: Any, records: Any) -> None:
        row, part, share = _load_part(x, width, kaio.block_idx.x)
        summary = formula(x.dtype, x.shape[-1]).summarise(share)
        if TEAM.lane() == 0:
            records[row, part] = share.length, *summary

    @kaio.kernel(block=TEAM.lanes, any_size=True)
    def rows_finish(x: Any, out: Any, weight: Any, bias: Any, eps: Any, summaries: Any) -> None:
        # Go backwards, since L2 still holds what the first kernel read last.
        row, _, share = _load_part(x, width, max(kaio.grid_dim.x - 1 - kaio.block_idx.x, 0))
        summary = tuple(summaries[row, n] for n in range(formula.summary_size))
        finish = formula(x.dtype, x.shape[-1], eps).finisher(summary)
        share.write(row_of(out, row), finish, weight, bias)

    return rows_summarise, rows_finish


@functools.cache
def merger(formula: Any) -> Any:
    """Return the second kernel, for the formula of a forward or of a backward."""

    @kaio.kernel(block=TEAM.lanes, any_size=True)
    def rows_merge(records: Any, summaries: Any, length: i64) -> None:
        parts = _Parts(records[kaio.block_idx.x], 1 + formula.summary_size)
        summary = formula(records.dtype, length).merge(parts)
        if TEAM.lane() == 0:
            summaries[kaio.block_idx.x] = summary

    return rows_merge

"""A thread's share of a row, kept in registers or in shared memory.

A row is accessed in *runs*: aligned vectors of 16 bytes, or else single elements. Each block has
one contiguous *stretch* of the row, whose runs are dealt to its threads in turn. A thread reads
only what it stored itself, so the copies in shared memory need no barrier.
"""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import kaio
from kaio import bf16, f16, f32, f64, i32, i64, u32
from kaio._operators._views import VECTOR_BYTES, View
from kaio.ops._rows._team import Spread, Step, Team

_PAIRS: dict[Any, Any] = {f16: kaio.f16x2, bf16: kaio.bf16x2}


def working_type(dtype: Any) -> Any:
    return f64 if dtype is f64 else f32


def run_width(x: View, others: Sequence[View]) -> int:
    """Return the elements in a run: those of a vector of `x`, if all these arrays allow it."""
    width: int = VECTOR_BYTES // x.dtype.itemsize
    is_aligned = all(each.has_aligned_rows for each in (x, *others))
    return width if is_aligned and x.shape[-1] % width == 0 else 1


def row_of(array: Any, number: Any) -> Any:
    """Return a row by its number in C order."""
    indices: list[Any] = []
    for size in array.shape[-2:0:-1]:
        number, index = divmod(number, size)
        indices.insert(0, index)
    return array[(kaio.u64(number), *indices)]


def _load(array: Any, at: Any, width: int, inside: Any = True) -> list[Any]:
    """Load a run, or zeros. 16-bit floats stay packed, since unpacking would stall on the load."""
    if width == 1 or array.dtype not in _PAIRS:
        return list(array.load(at, width) if inside else (array.dtype(0),) * width)
    words = [u32(0)] * (width // 2)
    if inside:
        run = array.load(at, width)
        words = [_PAIRS[array.dtype](*run[n : n + 2]).packed_bits for n in range(0, width, 2)]
    return words


def _widened(run: list[Any], stored: Any, dtype: Any) -> list[Any]:
    if run[0].dtype is stored:
        return [dtype(x) for x in run]
    if stored is f16:
        return [dtype(x) for word in run for x in kaio.f16x2.from_bits(word)]
    return [dtype(kaio.bitcast(x, f32)) for word in run for x in (word << 16, word & 0xFFFF0000)]


class Places:
    """Where a thread's runs are, within stretch number `stretch` of a row of `length` elements."""

    def __init__(self, team: Team, width: int, runs: Any, stretch: Any, length: Any) -> None:
        self.team, self.width, self._runs = team, width, runs
        self._step, self._is_unrolled = team.lanes * width, isinstance(runs, int)
        self._first = i64(stretch) * (runs * self._step) + team.lane() * width
        self._left = i32(min(length - self._first, runs * self._step))

    def numbers(self) -> Any:
        if self._is_unrolled:
            return kaio.unroll(range(self._runs))
        return range(kaio.cdiv(max(self._left, 0), self._step))

    def has(self, run: Any) -> Any:
        return run * self._step < self._left if self._is_unrolled else True

    def column(self, run: Any) -> Any:
        return self._first + run * self._step

    def slot(self, run: Any) -> Any:
        """Return a run's place in a copy of the block's stretch."""
        return self.team.lane() * self.width + run * self._step

    def start_copy(self, copy: Any, row: Any, is_asynchronous: bool = True) -> None:
        """Bring this thread's runs to shared memory. `kaio.cp_async.wait` may have to follow."""
        self.copy(copy, row, is_asynchronous)
        if is_asynchronous:
            kaio.cp_async.commit()

    def copy(self, copy: Any, row: Any, is_asynchronous: bool = True) -> None:
        """Like `start_copy`, but leave the group of asynchronous copies open."""
        piece = VECTOR_BYTES // row.dtype.itemsize
        for run in self.numbers():
            slot, column = self.slot(run), self.column(run)
            if self.has(run):
                if is_asynchronous and self.width >= piece:
                    for n in range(0, self.width, piece):
                        ends = copy[slot + n :], row[column + n :]
                        kaio.asm("cp.async.cg.shared.global", *ends, VECTOR_BYTES)
                else:
                    copy.store(slot, row.load(column, self.width))


class Share(Spread):
    def __init__(self, places: Places, stored: Any, length: Any) -> None:
        """`length` is the number of elements that the whole team holds."""
        self._places, self.team, self.dtype = places, places.team, working_type(stored)
        self.length = self.dtype(length)

    @abc.abstractmethod
    def values(self, run: Any) -> list[Any]: ...

    def fold(self, steps: Sequence[Step], initial: float) -> tuple[Any, ...]:
        totals = [self.dtype(initial)] * len(steps)
        for run in self._places.numbers():
            values, counts = self.values(run), self._places.has(run)
            # A select, unlike a branch, lets ptxas reuse these values in later passes over the row.
            totals = [
                np.where(counts, functools.reduce(step, values, total), total)
                for step, total in zip(steps, totals, strict=True)
            ]
        return tuple(totals)

    def write(self, out: Any, finish: Any, weight: Any, bias: Any, copies: bool = False) -> None:
        """Store `finish(x) * weight + bias`. With `copies`, both hold only this block's stretch."""
        places = self._places
        for run in places.numbers():
            results = [finish(x) for x in self.values(run)]
            if places.has(run):
                at = places.slot(run) if copies else places.column(run)
                w, b = self._parameters(weight, at), self._parameters(bias, at)
                if w and b:
                    results = [y * w[n] + b[n] for n, y in enumerate(results)]
                elif w or b:
                    results = [y * w[n] if w else y + b[n] for n, y in enumerate(results)]
                out.store(places.column(run), results)

    def _parameters(self, array: Any, at: Any) -> list[Any]:
        if array is None:
            return []
        return _widened(_load(array, at, self._places.width), array.dtype, self.dtype)


class InRegisters(Share):
    def __init__(self, places: Places, source: Any, length: Any, is_copy: bool = False) -> None:
        super().__init__(places, source.dtype, length)
        place = places.slot if is_copy else places.column
        runs = [_load(source, place(n), places.width, places.has(n)) for n in places.numbers()]
        self._runs = [_widened(run, source.dtype, self.dtype) for run in runs]

    def values(self, run: Any) -> list[Any]:
        return list(self._runs[run])


class InShared(Share):
    def __init__(self, places: Places, copy: Any, length: Any) -> None:
        super().__init__(places, copy.dtype, length)
        self._copy = copy

    def values(self, run: Any) -> list[Any]:
        stored = _load(self._copy, self._places.slot(run), self._places.width)
        return _widened(stored, self._copy.dtype, self.dtype)

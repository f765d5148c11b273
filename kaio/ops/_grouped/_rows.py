"""The kernels that gather rows, and that add up the gradients of rows that were gathered."""

import math
from typing import Any

import kaio
from kaio import i32, i64
from kaio.ops._matmul._groups import bounds
from kaio.ops._matmul._work import sum_type

THREADS = 128
WARPS = THREADS // 32
#: The vectors that a thread has in flight.
LOADS = 4
#: How many of a row's uses are listed: one for each lane of a warp.
LISTED = 32
_NO_USE = 2**31 - 1


def _grouped_rows(starts: Any, count: Any) -> tuple[Any, Any]:
    """Return the first row of the first group, and the end of the last."""
    return bounds(starts, 0, count)[0], bounds(starts, len(starts) - 1, count)[1]


def _valid(source: Any, number: Any, sources: Any) -> Any:
    """Return the entry `number` of `rows`, or -1 if it names no row."""
    if kaio.is_checked():
        assert 0 <= source < sources, f"rows[{number}] is {source}, and x has {sources} rows"
    return source if 0 <= source < sources else i64(-1)


def _stretch(array: Any) -> tuple[Any, list[Any], int]:
    """Return this warp's row, the columns of this lane's vectors, and the elements in a vector."""
    width = 16 // array.itemsize
    step = kaio.warp.size * width
    warp = i64(kaio.block_idx.x) * WARPS + kaio.warp.index()
    row, stretch = divmod(warp, kaio.cdiv(array.shape[1], LOADS * step))
    first = stretch * LOADS * step + kaio.warp.lane() * width
    return row, [first + n * step for n in range(LOADS)], width


def blocks_for(rows: int, columns: int, itemsize: int) -> int:
    return kaio.cdiv(rows * kaio.cdiv(columns * itemsize, 16 * LOADS * 32), WARPS)


@kaio.kernel(block=THREADS, any_size=True)
def gather_rows(x: Any, rows: Any, starts: Any, out: Any) -> None:
    """A row that is in no group becomes zeros, and one with a bad index NaN."""
    number, columns, width = _stretch(out)
    if number >= len(out):
        return
    source, (first, stop) = i64(rows[number]), _grouped_rows(starts, len(out))
    is_used = first <= number < stop
    source, target = _valid(source, number, len(x)) if is_used else i64(-1), out[number]
    if source >= 0 and columns[-1] + width <= len(target):
        # With no bounds to test, all the loads start before the first store waits for one.
        for at, vector in [(at, x[source].load(at, width)) for at in columns]:
            target.store(at, vector)
        return
    for at in columns:
        if source >= 0:
            target.store(at, x[source].load(at, width, fill=0), partial=True)
        else:
            target.store(at, [out.dtype(math.nan if is_used else 0)] * width, partial=True)


@kaio.kernel(block=THREADS, any_size=True)
def list_uses(rows: Any, starts: Any, counts: Any, uses: Any) -> None:
    """Count each row's uses, and list some of them, in no fixed order."""
    number, (first, stop) = kaio.global_idx.x, _grouped_rows(starts, len(rows))
    if first <= number < stop and (source := _valid(i64(rows[number]), number, len(counts))) >= 0:
        slot = kaio.atomic.add(counts, source, 1)
        if slot < LISTED:
            uses[source, slot] = i32(number)


def _sums(totals: Any, vectors: Any) -> Any:
    pairs = zip(totals, vectors, strict=True)
    return [[total + total.dtype(x) for total, x in zip(*pair, strict=True)] for pair in pairs]


@kaio.kernel(block=THREADS, any_size=True)
def add_uses(grad: Any, rows: Any, starts: Any, counts: Any, uses: Any, out: Any) -> None:
    """Add up the gradients of each row's uses, from the first to the last."""
    source, columns, width = _stretch(out)
    if source >= len(out):
        return
    lane, count, wide = kaio.warp.lane(), counts[source], sum_type(out.dtype)

    def added(totals: Any, number: Any) -> Any:
        if columns[-1] + width <= grad.shape[1]:
            return _sums(totals, [grad[number].load(at, width) for at in columns])
        return _sums(totals, [grad[number].load(at, width, fill=0) for at in columns])

    totals = [[wide(0)] * width for _ in columns]
    if count <= LISTED:
        own = uses[source, lane] if lane < count else i32(_NO_USE)
        for _ in kaio.range(count, unroll=False):
            number = kaio.warp.min(own)
            totals, own = added(totals, number), i32(_NO_USE) if own == number else own
    else:  # few rows can have so many uses, so each can afford a search
        first, stop = _grouped_rows(starts, len(rows))
        for start in kaio.range(first, stop, kaio.warp.size, unroll=False):
            found = kaio.warp.ballot(start + lane < stop and i64(rows[start + lane]) == source)
            while found != 0:
                totals = added(totals, start + kaio.bits.trailing_zeros(found))
                found &= found - 1
    for at, total in zip(columns, totals, strict=True):
        out[source].store(at, total, partial=True)

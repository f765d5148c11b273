"""`kaio.ops.cumsum`, in one pass over memory.

Each block scans a tile, publishes its total, and looks back at the totals of the earlier tiles.
Those form a fixed tree, in which the last of each 32 also publishes the total of all 32. So a sum
does not depend on which blocks were quickest, and no block waits for a long chain of others.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import Array, i32, i64, u32, u64
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import VECTOR_BYTES, Result, View
from kaio.ops._axes import divisors, in_memory_order, merged, picked, power_of_two, unravel
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._reduce import as_axes, checked_axes, result_type, unsigned_if_narrowed, working_type

_WARP = 32
#: Long lines get smaller blocks, so that fewer threads wait at once. Looking back takes two warps.
_THREADS, _LONG_THREADS = 256, 128
#: The bytes of sums that a thread holds. Long lines take a few times as many, so that fewer
#: blocks have to look back.
_HELD_BYTES = 128
_LEAD_BYTES = 2**21
#: With this many lines side by side, or lines this short, each thread takes one of its own.
_MANY_LINES, _SHORT_LINE = 2048, 32
_LINE_THREADS, _LINE_LOADS = 64, 16


def cumsum(x: Any, axis: int | None = None, *, out: Any = None) -> Any:
    """Return the running sums along an axis, or with none, those of `x` flattened in C order.

    Floats are added in at least f32, in a fixed order. Integers and booleans give i64.
    """
    if isinstance(axis, tuple | list):
        raise kaio.ArgumentError(f"cumsum: axis must be one integer or None, not {axis!r}")
    return unsigned_if_narrowed(CUMSUM({"x": x}, out, as_axes("cumsum", axis)), x)


class _Tiles(NamedTuple):
    """Each thread takes `runs` runs of `width` elements."""

    threads: int
    runs: int
    width: int
    #: Of the tree. There are none if a line is one tile.
    levels: int
    #: A block has the L2 cache fetch the tile that is this many ahead of its own, unless it is 0.
    lead: int
    min_blocks: int


def _prefetch(x: Any, index: Any, size: int) -> None:
    """This keeps memory busy while blocks wait, and makes their loads quick, and so their waits."""
    *line, tile = index
    source, first = x[tuple(line)], i64(tile) * size
    if kaio.thread_idx.x == 0 and first + size <= len(source):
        kaio.asm("cp.async.bulk.prefetch.L2.global", source[first:], u32(size * x.dtype.itemsize))


def _publish(slot: Any, total: Any) -> None:
    """Each word has 32 bits of the total and a flag, so it needs no fence."""
    bits = u64(kaio.bitcast(total, u32 if total.dtype.bits == 32 else u64))
    for n in range(total.dtype.bits // 32):
        kaio.atomic.store(slot, n, u64(u32(bits >> 32 * n)) | 1 << 32)


def _peek(slot: Any, dtype: Any) -> list[Any]:
    return [kaio.atomic.load(slot, n) for n in range(dtype.bits // 32)]


def _await(slot: Any, words: list[Any], dtype: Any) -> Any:
    while functools.reduce(min, words) >> 32 == 0:
        words = _peek(slot, dtype)
    return kaio.bitcast(u32(words[0]) if len(words) == 1 else words[1] << 32 | u32(words[0]), dtype)


def _look_back(board: Any, tile: Any, tiles: Any, total: Any, levels: int) -> Any:
    """In one warp, publish a tile's total and return the sum of the tiles before it."""
    lane, dtype = kaio.warp.lane(), total.dtype
    size = dtype.bits // 32
    if lane == 0:
        _publish(board[tile * size :], total)
    # At each level, lane n reads the nth of 32 siblings, if that comes before this tile's own.
    nodes = [tile >> 5 * level for level in range(levels)]
    starts = [sum(kaio.cdiv(tiles, _WARP**n) for n in range(level)) for level in range(levels)]
    slots = [
        board[(start + min((node & -_WARP) + lane, node)) * size :]
        for start, node in zip(starts, nodes, strict=True)
    ]
    peeked = [_peek(slot, dtype) for slot in slots]
    before, is_last = dtype(0), True
    for level, node in enumerate(nodes):
        sibling = dtype(0)
        if lane < node % _WARP:
            sibling = _await(slots[level], peeked[level], dtype)
        before += kaio.warp.sum(sibling)
        is_last &= node % _WARP == _WARP - 1
        if level + 1 < levels and is_last and lane == 0:
            _publish(board[(starts[level + 1] + nodes[level + 1]) * size :], before + total)
    return before


@functools.lru_cache(256)
def _by_tiles(config: _Tiles) -> Any:
    threads, runs, width, levels, lead, min_blocks = config
    warps = threads // _WARP

    @kaio.kernel(block=threads, min_blocks=min_blocks)
    def cumsum_tiles(x: Any, out: Any, inner: Any, board: Any, each_line: i64) -> None:
        """`board` starts as zeros. It has a counter, and then `each_line` words for each line."""
        wide, number = working_type("sum", x.dtype), i64(kaio.block_idx.x)
        warp, lane = divmod(kaio.thread_idx.x, _WARP)
        if lead and number + lead < kaio.grid_dim.x:
            _prefetch(x, unravel(number + lead, inner), threads * runs * width)
        if levels:
            # Tiles are handed out as blocks start, so a block only waits for ones that are running.
            ticket = kaio.shared(i64, 1)
            if kaio.thread_idx.x == 0:
                ticket[0] = kaio.atomic.add(board, 0, 1)
            kaio.barrier()
            number = ticket[0]
        *line, tile = unravel(number, inner)
        source, target, tile = x[tuple(line)], out[tuple(line)], i64(tile)
        first = ((tile * warps + warp) * runs * _WARP + lane) * width
        starts, length = [run * _WARP * width for run in range(runs)], len(source)
        reach = starts[-1] + width
        left = i32(min(length - first, reach))
        if left == reach:
            values = [[wide(each) for each in source.load(first + at, width)] for at in starts]
        else:
            rest = source[first:]
            values = [
                [wide(rest[at + n] if at + n < left else 0) for n in range(width)] for at in starts
            ]

        total = wide(0)
        for run in values:
            for n in range(1, width):
                run[n] += run[n - 1]
            scanned = kaio.warp.cumsum(run[-1])
            before = total + np.where(lane > 0, kaio.warp.shuffle_up(scanned, 1), 0)
            run[:] = [before + each for each in run]
            total += kaio.warp.shuffle(scanned, _WARP - 1)

        before = wide(0)
        if warps > 1:
            totals = kaio.shared(wide, warps)
            if lane == 0:
                totals[warp] = total
            kaio.barrier()
            if warp == 0:
                scanned = kaio.warp.cumsum(totals[lane] if lane < warps else 0)
                before = np.where(lane > 0, kaio.warp.shuffle_up(scanned, 1), 0)
                if levels:
                    tiles = kaio.cdiv(length, threads * runs * width)
                    own = board[1 + (number // tiles if line else 0) * each_line :]
                    total = kaio.warp.shuffle(scanned, _WARP - 1)
                    before += _look_back(own, tile, tiles, total, levels)
                if lane < warps:
                    totals[lane] = before
            kaio.barrier()
            before = totals[warp]

        if left == reach:
            for at, run in zip(starts, values, strict=True):
                target.store(first + at, [before + each for each in run])
        else:
            rest = target[first:]
            for at, run in zip(starts, values, strict=True):
                for n, each in enumerate(run):
                    if at + n < left:
                        rest[at + n] = before + each

    return cumsum_tiles


@kaio.kernel(block=_LINE_THREADS)
def cumsum_lines(x: Array, out: Array, inner: Any, lines: i64) -> None:
    """Each thread walks along a line of its own."""
    if kaio.global_idx.x < lines:
        line = unravel(kaio.global_idx.x, inner)
        source, target = x[line], out[line]
        total = working_type("sum", x.dtype)(0)
        for first in kaio.range(0, len(source), _LINE_LOADS, unroll=False):
            values = [source[min(first + n, len(source) - 1)] for n in range(_LINE_LOADS)]
            for n, value in enumerate(values):
                total += total.dtype(value)
                if first + n < len(source):
                    target[first + n] = total


def _choose_tiles(info: Any, x: View, out: View) -> _Tiles:
    length, width = x.shape[-1], max(VECTOR_BYTES // out.dtype.itemsize, 4)
    itemsize = working_type("sum", x.dtype).itemsize
    few = _HELD_BYTES // (width * itemsize)
    most = few * (3 if itemsize == 4 and info.target.sm >= 90 else 2)  # any more would spill
    runs = min(few, power_of_two(kaio.cdiv(length, _WARP * width)))
    if math.prod(x.shape) >= 2 * info.multiprocessors * _THREADS * most * width:
        runs = min(most, max(runs, power_of_two(kaio.cdiv(length, _THREADS * width))))
    threads = max(_WARP, min(_THREADS, power_of_two(kaio.cdiv(length, runs * width))))
    tiles = kaio.cdiv(length, threads * runs * width)
    # Looking back at 64-bit totals takes more registers than four blocks leave.
    min_blocks = 2 if runs > few else 3 if itemsize == 8 and tiles > 1 else 4
    if tiles > _WARP:
        threads, min_blocks = _LONG_THREADS, min_blocks * threads // _LONG_THREADS
    size = threads * runs * width
    levels = kaio.cdiv((kaio.cdiv(length, size) - 1).bit_length(), 5)
    prefetches = levels and x.has_aligned_rows and info.target.sm >= 90
    lead = _LEAD_BYTES // (size * x.dtype.itemsize) if prefetches else 0
    return _Tiles(threads, runs, width, levels, lead, min_blocks)


def _add_launch(plan: Plan, x: View, out: View) -> None:
    """Scan along the last axis."""
    *outer, length = x.shape
    lines = math.prod(outer)
    is_strided = bool(outer) and any(abs(v.strides[-2]) < abs(v.strides[-1]) for v in (x, out))
    if outer and (length <= _SHORT_LINE or (is_strided and lines >= _MANY_LINES)):
        grid = kaio.cdiv(lines, _LINE_THREADS)
        return plan.launch(cumsum_lines, grid, x, out, divisors(tuple(outer)), lines)
    config = _choose_tiles(plan.info, x, out)
    tiles = kaio.cdiv(length, config.threads * config.runs * config.width)
    nodes = sum(kaio.cdiv(tiles, _WARP**n) for n in range(config.levels))
    words = nodes * working_type("sum", x.dtype).bits // 32
    board = plan.temporary(u64, (1 + lines * words,), zeroed=True) if words else None
    plan.launch(_by_tiles(config), lines * tiles, x, out, divisors((*outer, tiles)), board, words)


def _copy(elements: Any, numbers: Any) -> Any:
    return elements


def _results(arguments: tuple[View], axes: Any) -> list[Result]:
    (x,) = arguments
    checked_axes(x, axes)
    return [Result(result_type("sum", x.dtype), (math.prod(x.shape),) if axes is None else x.shape)]


def _plan(plan: Plan, arguments: tuple[View], outputs: tuple[View], axes: Any) -> None:
    (x,), (out,) = arguments, outputs
    if axes is None or not x.shape or math.prod(x.shape) == x.shape[axes[0]]:
        (flat,), (out,) = merged([x]), merged([out])
        if len(flat.shape) > 1:  # no one stride walks it in C order, so it is scanned in `out`
            dense = View.dense(0, None, x.shape).axes()
            shaped = out.with_axes([(size, step * out.strides[0]) for size, step in dense])
            add_elementwise(plan, Work(_copy), [x], [shaped])
            flat = out
        return _add_launch(plan, flat, out)
    (axis,) = checked_axes(x, axes)
    others = [n for n in range(len(x.shape)) if n != axis]
    lines = in_memory_order([picked(x, others), picked(out, others)])
    x, out = (
        v.with_axes([*v.axes(), whole.axes()[axis]])
        for v, whole in zip(lines, (x, out), strict=True)
    )
    _add_launch(plan, x, out)


CUMSUM = PlannedOperator("cumsum", _results, _plan, arrays=("x",))

"""`kaio.ops.cumsum`: a single-pass prefix sum with decoupled look-back.

A *line* is the elements along the scanned axis, and is cut into tiles. Each block scans one tile,
publishes its total on a *board* in global memory, and adds the totals of the earlier tiles. The
totals form a fixed 32-ary tree: the last tile of each 32 also publishes the total of all 32. So the
order of additions doesn't depend on the blocks' timing, and no block waits on a long chain.

The backward is the same scan in reverse, in which tiles, warps and lanes take mirrored places.
"""

# mypy: disable-error-code="no-any-return"

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import Array, i32, i64, u32, u64
from kaio._operators._backward import Backward
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Caller
from kaio._operators._views import VECTOR_BYTES, Result, View
from kaio.ops._axes import divisors, in_memory_order, merge_axes, power_of_two, select_axes, unravel
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._reduce import (
    AxesSplitting,
    as_axes,
    checked_axes,
    result_type,
    unsigned_if_narrowed,
    working_type,
)
from kaio.ops._typing import AnyArray, ArrayT

_WARP = kaio.warp.size
#: Threads per block. Long lines get smaller blocks, so that fewer threads idle during the
#: look-back. The look-back needs a block of at least two warps.
_THREADS, _LONG_THREADS = 256, 128
#: The bytes of sums that a thread holds in registers. For long lines it holds a few times as many,
#: so that there are fewer tiles to look back over.
_HELD_BYTES = 128
_PREFETCH_BYTES = 2**21
#: One thread scans a whole line if there are this many strided lines, or lines are this short.
_MANY_LINES, _SHORT_LINE = 2048, 32
_LINE_THREADS, _LINE_LOADS = 64, 16


def cumsum(
    x: AnyArray[ArrayT], axis: int | None = None, *, out: AnyArray[ArrayT] | None = None
) -> ArrayT:
    """Compute running sums along an axis.

    Floats are added in `f32`, or in `f64` for `f64`, in an order that is the same in every run.

    Args:
        x: An array of floats other than fp8, of integers or of booleans.
        axis: The axis to sum along. With `None`, `x` is flattened in C order first.
        out: The array for the result. It may be `x`.

    Returns:
        An array with the shape of `x`, or a vector if `axis` is `None`. Floats and `u64` keep their
        dtype. Other integers and booleans give `i64`.

    Raises:
        ArgumentError: If `x` is of fp8, `axis` is not one of its axes, or `out` doesn't match the
            result or partly overlaps `x`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> x = np.array([[1, 2, 3], [4, 5, 6]])
        >>> kaio.ops.cumsum(x).tolist()
        [1, 3, 6, 10, 15, 21]
        >>> kaio.ops.cumsum(x, axis=0).tolist()
        [[1, 2, 3], [5, 7, 9]]
    """
    if isinstance(axis, tuple | list):
        raise kaio.ArgumentError(f"cumsum: axis must be one integer or None, not {axis!r}")
    return unsigned_if_narrowed(CUMSUM({"x": x}, out, as_axes("cumsum", axis), False), x)


class _Tiles(NamedTuple):
    """The tile kernel's configuration. A thread takes `runs` vectors of `width` elements."""

    threads: int
    runs: int
    width: int
    #: The depth of the tree of totals. It is 0 if a line fits in one tile.
    levels: int
    #: Each block prefetches into L2 the tile this many ahead of its own. 0 turns that off.
    lead: int
    min_blocks: int
    reverse: bool = False


def _prefetch(x: Any, index: Any, size: int, reverse: bool) -> None:
    """Prefetch a tile into L2, so that memory stays busy while blocks wait in the look-back."""
    *line, tile = index
    source = x[tuple(line)]
    first = (kaio.cdiv(len(source), size) - 1 - i64(tile) if reverse else i64(tile)) * size
    if kaio.thread_idx.x == 0 and first + size <= len(source):
        kaio.asm("cp.async.bulk.prefetch.L2.global", source[first:], u32(size * x.dtype.itemsize))


def _publish(slot: Any, total: Any) -> None:
    """Store a total. Each 64-bit word holds 32 bits of it and a ready flag, so needs no fence."""
    bits = u64(kaio.bitcast(total, u32 if total.dtype.bits == 32 else u64))
    for n in range(total.dtype.bits // 32):
        kaio.atomic.store(slot, n, u64(u32(bits >> 32 * n)) | 1 << 32)


def _peek(slot: Any, dtype: Any) -> list[Any]:
    return [kaio.atomic.load(slot, n) for n in range(dtype.bits // 32)]


def _await(slot: Any, words: list[Any], dtype: Any) -> Any:
    """Spin until every word of a slot has its ready flag, and return the total."""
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


def _in_scan_order(values: list[list[Any]], reverse: bool) -> list[list[Any]]:
    return [run[::-1] for run in values[::-1]] if reverse else values


@functools.lru_cache(256)
def _by_tiles(config: _Tiles) -> Any:
    threads, runs, width, levels, lead, min_blocks, reverse = config
    warps = threads // _WARP

    @kaio.kernel(block=threads, min_blocks=min_blocks, any_size=True)
    def cumsum_tiles(x: Any, out: Any, inner: Any, board: Any, each_line: i64) -> None:
        """`board` starts as zeros: a tile counter, and then `each_line` words for each line."""
        wide, number = working_type("sum", x.dtype), i64(kaio.block_idx.x)
        warp, lane = divmod(kaio.thread_idx.x, _WARP)
        if lead and number + lead < kaio.grid_dim.x:
            _prefetch(x, unravel(number + lead, inner), threads * runs * width, reverse)
        if levels:
            # Blocks take tile numbers in the order in which they start. A block then waits only for
            # blocks that are already running, which rules out deadlock.
            ticket = kaio.shared(i64, 1)
            if kaio.thread_idx.x == 0:
                ticket[0] = kaio.atomic.add(board, 0, 1)
            kaio.barrier()
            number = ticket[0]
        *line, tile = unravel(number, inner)
        source, target, tile = x[tuple(line)], out[tuple(line)], i64(tile)
        starts, length = [run * _WARP * width for run in range(runs)], len(source)
        if reverse:
            mirrored = kaio.cdiv(length, threads * runs * width) - 1 - tile
            first = (
                (mirrored * warps + warps - 1 - warp) * runs * _WARP + _WARP - 1 - lane
            ) * width
        else:
            first = ((tile * warps + warp) * runs * _WARP + lane) * width
        reach = starts[-1] + width
        left = i32(min(length - first, reach))
        if left == reach:
            values = [[wide(each) for each in source.load(first + at, width)] for at in starts]
        else:
            rest = source[first:]
            values = [
                [wide(rest[at + n] if at + n < left else 0) for n in range(width)] for at in starts
            ]

        total, values = wide(0), _in_scan_order(values, reverse)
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

        values = _in_scan_order(values, reverse)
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


@kaio.kernel(block=_LINE_THREADS, any_size=True)
def cumsum_lines(x: Array, out: Array, inner: Any, lines: i64) -> None:
    """Scan one whole line in each thread."""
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
    most = few * (3 if itemsize == 4 and info.target.sm >= 90 else 2)  # more would spill
    runs = min(few, power_of_two(kaio.cdiv(length, _WARP * width)))
    if math.prod(x.shape) >= 2 * info.multiprocessors * _THREADS * most * width:
        runs = min(most, max(runs, power_of_two(kaio.cdiv(length, _THREADS * width))))
    threads = max(_WARP, min(_THREADS, power_of_two(kaio.cdiv(length, runs * width))))
    tiles = kaio.cdiv(length, threads * runs * width)
    # The look-back over 64-bit totals needs too many registers for four resident blocks.
    min_blocks = 2 if runs > few else 3 if itemsize == 8 and tiles > 1 else 4
    if tiles > _WARP:
        threads, min_blocks = _LONG_THREADS, min_blocks * threads // _LONG_THREADS
    size = threads * runs * width
    levels = kaio.cdiv((kaio.cdiv(length, size) - 1).bit_length(), 5)
    prefetches = levels and x.has_aligned_rows and info.target.sm >= 90
    lead = _PREFETCH_BYTES // (size * x.dtype.itemsize) if prefetches else 0
    return _Tiles(threads, runs, width, levels, lead, min_blocks)


def _reversed(view: View) -> View:
    *outer, (length, step) = view.axes()
    return view.sliced(-1, length - 1, length).with_axes([*outer, (length, -step)])


def _add_launch(plan: Plan, x: View, out: View, reverse: bool) -> None:
    """Scan along the last axis."""
    *outer, length = x.shape
    lines = math.prod(outer)
    is_strided = bool(outer) and any(abs(v.strides[-2]) < abs(v.strides[-1]) for v in (x, out))
    if outer and (length <= _SHORT_LINE or (is_strided and lines >= _MANY_LINES)):
        grid = kaio.cdiv(lines, _LINE_THREADS)
        x, out = (_reversed(each) if reverse else each for each in (x, out))
        return plan.launch(cumsum_lines, grid, x, out, divisors(tuple(outer)), lines)
    config = _choose_tiles(plan.info, x, out)._replace(reverse=reverse)
    tiles = kaio.cdiv(length, config.threads * config.runs * config.width)
    nodes = sum(kaio.cdiv(tiles, _WARP**n) for n in range(config.levels))
    words = nodes * working_type("sum", x.dtype).bits // 32
    board = plan.temporary(u64, (1 + lines * words,), zeroed=True) if words else None
    plan.launch(_by_tiles(config), lines * tiles, x, out, divisors((*outer, tiles)), board, words)


def _copy(elements: Any, numbers: Any) -> Any:
    return elements


def _results(arguments: tuple[View], axes: Any, reverse: bool) -> list[Result]:
    (x,) = arguments
    checked_axes(x, axes)
    return [Result(result_type("sum", x.dtype), (math.prod(x.shape),) if axes is None else x.shape)]


def _plan(
    plan: Plan, arguments: tuple[View], outputs: tuple[View], axes: Any, reverse: bool
) -> None:
    (x,), (out,) = arguments, outputs
    if axes is None or not x.shape or math.prod(x.shape) == x.shape[axes[0]]:
        (flat,), (out,) = merge_axes([x]), merge_axes([out])
        if len(flat.shape) > 1:  # x has no flat view, so copy it to `out` and scan it there
            dense = View.dense(0, None, x.shape).axes()
            shaped = out.with_axes([(size, step * out.strides[0]) for size, step in dense])
            add_elementwise(plan, Work(_copy), [x], [shaped])
            flat = out
        return _add_launch(plan, flat, out, reverse)
    (axis,) = checked_axes(x, axes)
    others = [n for n in range(len(x.shape)) if n != axis]
    lines = in_memory_order([select_axes(x, others), select_axes(out, others)])
    x, out = (
        v.with_axes([*v.axes(), whole.axes()[axis]])
        for v, whole in zip(lines, (x, out), strict=True)
    )
    _add_launch(plan, x, out, reverse)


def _backward(grad: Any, axes: Any, reverse: bool, x: Any) -> dict[str, Any]:
    return {"x": CUMSUM({"x": grad}, None, axes, not reverse).reshape(x.shape)}


class _ScanSplitting(AxesSplitting):
    def batch(
        self,
        call: Caller,
        given: dict[str, Any],
        mapped: Collection[str],
        outputs: Sequence[str],
        options: tuple[Any, ...],
    ) -> Sequence[Any]:
        x, (axes, reverse) = given["x"], options
        if axes is not None and x.ndim > 1:
            return super().batch(call, given, mapped, outputs, options)
        (sums,) = call({"x": x.reshape(x.shape[0], math.prod(x.shape[1:]))}, ((1,), reverse))
        return [sums if axes is None else sums[:, 0]]


CUMSUM = PlannedOperator(
    "cumsum",
    _results,
    _plan,
    arrays=("x",),
    backward=Backward("cumsum", _backward, ["out"], options=2, reads=lambda *_: ()),
    splitting=_ScanSplitting({}),
)

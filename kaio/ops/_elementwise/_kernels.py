"""The kernels that apply a scalar function to each element of some arrays."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import kaio
from kaio import i64, u32
from kaio.ops._axes import unravel

#: Which of the result's axes an array varies along, or None if it is passed as a flat vector.
Axes = tuple[int, ...] | None

#: A block of `by_patches` is a square of this many threads along each side.
SIDE = 16


class Work(NamedTuple):
    """The scalar function that a kernel applies, with the types that it is compiled for."""

    #: Takes a list of elements and a tuple of numbers, and returns a value for each output.
    function: Callable[..., Any]
    number_types: tuple[Any, ...] = ()
    default_float: Any = None


class Runs(NamedTuple):
    """Each thread takes `each` runs of `width` consecutive elements."""

    threads: int
    each: int
    width: int
    #: No run crosses the end of a row.
    within_rows: bool
    inputs: tuple[Axes, ...]
    outputs: tuple[Axes, ...]


class Patches(NamedTuple):
    """Each thread takes a square of the last two axes."""

    side: int
    inputs: tuple[tuple[int, ...], ...]
    #: For each input, whether it is stored with those two axes transposed.
    turned: tuple[bool, ...]


def _key(axes: tuple[int, ...], index: Any) -> tuple[Any, ...]:
    return tuple([index[axis] for axis in axes]) or (0,)


def _read_row(array: Any, axes: tuple[int, ...], index: Any, along: int, width: int) -> Any:
    if along in axes:
        return array.load(_key(axes, index), width)
    return [array[_key(axes, index)]] * width


def _read_run(array: Any, axes: Axes, first: Any, inner: Any, runs: Runs) -> Any:
    if axes is None:
        return array.load(first, runs.width)
    if runs.within_rows:
        return _read_row(array, axes, unravel(first, inner), len(inner), runs.width)
    return [array[_key(axes, unravel(first + n, inner))] for n in range(runs.width)]


def _write_run(array: Any, axes: Axes, first: Any, inner: Any, runs: Runs, values: Any) -> None:
    if axes is None:
        array.store(first, values)
    elif runs.within_rows:
        array.store(unravel(first, inner), values)
    else:
        for n, value in enumerate(values):
            array[unravel(first + n, inner)] = value


@functools.lru_cache(1024)
def by_runs(work: Work, runs: Runs) -> Any:
    """Return the kernel for arrays that are stored in the same order, or are broadcast."""
    each_block = runs.threads * runs.each * runs.width
    singly = runs._replace(width=1)
    typed: Any = tuple.__class_getitem__(work.number_types)

    def apply(inputs: Any, numbers: Any, outputs: Any, inner: Any, starts: Any, runs: Runs) -> None:
        # All the loads come first, so that they are in flight together.
        loaded = [
            [_read_run(x, runs.inputs[n], first, inner, runs) for n, x in enumerate(inputs)]
            for first in starts
        ]
        for first, rows in zip(starts, loaded, strict=True):
            results = [work.function([row[n] for row in rows], numbers) for n in range(runs.width)]
            for n, out in enumerate(outputs):
                _write_run(out, runs.outputs[n], first, inner, runs, [r[n] for r in results])

    @kaio.kernel(block=runs.threads, default_float=work.default_float, any_size=True)
    def elementwise(inputs: Any, numbers: typed, outputs: Any, inner: Any, size: i64) -> None:
        block, thread, whole = i64(kaio.block_idx.x), kaio.thread_idx.x, size // each_block
        if block < whole:
            first = block * each_block + thread * runs.width
            starts = [first + n * runs.threads * runs.width for n in range(runs.each)]
            apply(inputs, numbers, outputs, inner, starts, runs)
        else:  # extra blocks take the remainder, one element per thread
            first = whole * each_block + (block - whole) * runs.threads + thread
            if first < size:
                apply(inputs, numbers, outputs, inner, [first], singly)

    return elementwise


def _read_patch(array: Any, axes: Any, turned: bool, corner: Any, side: int) -> Any:
    """Return the rows of a square patch, loading along whichever axis is contiguous."""
    *outer, top, left = corner
    if turned:
        columns = [array.load(_key(axes, (*outer, top, left + n)), side) for n in range(side)]
        return list(zip(*columns, strict=True))
    last = len(corner) - 1
    return [_read_row(array, axes, (*outer, top + n, left), last, side) for n in range(side)]


@functools.lru_cache(1024)
def by_patches(work: Work, patches: Patches) -> Any:
    """Return the kernel for transposed inputs. Each thread transposes its patch in registers."""
    side = patches.side
    typed: Any = tuple.__class_getitem__(work.number_types)

    @kaio.kernel(block=SIDE * SIDE, default_float=work.default_float, any_size=True)
    def elementwise_transposing(inputs: Any, numbers: typed, outputs: Any, inner: Any) -> None:
        *outer, top, left = unravel(u32(kaio.block_idx.x), inner)
        # A warp covers 4 by 8 patches, so that it accesses whole 32-byte sectors along both axes.
        warp, lane = divmod(kaio.thread_idx.x, kaio.warp.size)
        top = (i64(top) * SIDE + warp // 2 * 4 + lane // 8) * side
        left = (i64(left) * SIDE + warp % 2 * 8 + lane % 8) * side
        rows, columns = outputs[0].shape[-2:]
        if top + side <= rows and left + side <= columns:
            loaded = [
                _read_patch(x, patches.inputs[n], patches.turned[n], (*outer, top, left), side)
                for n, x in enumerate(inputs)
            ]
            for row in kaio.unroll(range(side)):
                results = [work.function([x[row][n] for x in loaded], numbers) for n in range(side)]
                for n, out in enumerate(outputs):
                    out.store((*outer, top + row, left), [r[n] for r in results])
        else:
            for row in range(top, min(top + side, rows)):
                for column in kaio.range(left, min(left + side, columns), unroll=False):
                    at = (*outer, row, column)
                    elements = [x[_key(patches.inputs[n], at)] for n, x in enumerate(inputs)]
                    for out, value in zip(outputs, work.function(elements, numbers), strict=True):
                        out[at] = value

    return elementwise_transposing


def dtype_of(value: Any, default: Any) -> Any:
    """Unlike `getattr` with a default, this also tells the type of a Python number at run time."""
    try:
        return value.dtype
    except AttributeError:
        return default

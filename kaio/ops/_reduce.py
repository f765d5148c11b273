"""`kaio.ops.sum` and `kaio.ops.max`.

A *team* of threads computes each result, always in the same order. When there are few results, the
reduced axes are also split into *parts*, which a second launch combines.
"""

# mypy: disable-error-code="no-any-return"

import builtins
import functools
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import f32, f64, i32, i64, u64
from kaio._operators._arrays import astype, broadcast_to, namespace, widened
from kaio._operators._backward import Backward
from kaio._operators._options import as_flag, named_type, plain
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Caller, Splitting
from kaio._operators._views import VECTOR_BYTES, Result, View
from kaio.ops._axes import divisors, in_memory_order, power_of_two, select_axes, unravel
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._typing import AnyArray, ArrayT

Axis = int | Sequence[int] | None

_THREADS = 256
#: With the register budget of this many blocks, ptxas issues a row's loads back to back.
_MIN_BLOCKS = 4
#: The loads that a thread has in flight: vector loads along a row, and all other kinds.
_ROW_LOADS, _OTHER_LOADS = 4, 8
#: Long axes are split until each multiprocessor has about this many blocks. Columns get
#: fewer, as their parts take longer to add up.
_ROW_BLOCKS, _COLUMN_BLOCKS = 32, 8
#: Splitting pays for its second launch only if each thread still loops this many times.
_MIN_TRIPS = 4


def sum(
    x: AnyArray[ArrayT],
    axis: Axis = None,
    *,
    keepdims: bool = False,
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Add up all the elements of an array, or those along some axes.

    Floats are added in `f32`, or in `f64` for `f64`, in an order that is the same in every run.

    Args:
        x: An array of floats other than fp8, of integers or of booleans.
        axis: An axis, a tuple of axes, or `None` for all.
        keepdims: Whether to keep the reduced axes, with size 1.
        out: The array for the result. It must not overlap `x`.

    Returns:
        An array, which has no axes if all were reduced. Floats and `u64` keep their dtype. Other
        integers and booleans give `i64`. The sum of no elements is 0.

    Raises:
        ArgumentError: If `x` is of fp8, an axis doesn't exist or is named twice, or `out` doesn't
            match the result or overlaps `x`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> x = np.array([[100, 100], [1, 2]], np.int8)
        >>> int(kaio.ops.sum(x))
        203
        >>> kaio.ops.sum(x, axis=1).tolist()
        [200, 3]
    """
    total = SUM({"x": x}, out, as_axes("sum", axis), as_flag("sum", "keepdims", keepdims), None)
    return unsigned_if_narrowed(total, x)


def sum_to_shape(x: Any, shape: Sequence[int], dtype: Any) -> Any:
    """Sum a gradient down to the shape of an input that was broadcast, in at least `f32`.

    `x` is an array of torch or JAX, and `dtype` is that framework's. Each sum is rounded once.
    """
    sizes = (1,) * (x.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1 and x.shape[axis] != 1)
    total = SUM({"x": x}, None, axes, True, dtype) if axes else astype(x, dtype)
    return total.reshape(shape)


def unsigned_if_narrowed(total: Any, x: Any) -> Any:
    """Make a sum of unsigned numbers a u32 where JAX, without x64, has cut the i64 to an i32."""
    is_cut = type(total).__module__.startswith("jax") and total.dtype == np.int32
    return total.astype(np.uint32) if is_cut and x.dtype.kind == "u" else total


def max(
    x: AnyArray[ArrayT],
    axis: Axis = None,
    *,
    keepdims: bool = False,
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Find the largest element of an array, or the largest along some axes.

    Args:
        x: An array of floats other than fp8, of integers or of booleans.
        axis: An axis, a tuple of axes, or `None` for all.
        keepdims: Whether to keep the reduced axes, with size 1.
        out: The array for the result. It must not overlap `x`.

    Returns:
        An array with the dtype of `x`, which has no axes if all were reduced. The maximum of
        elements that include a NaN is NaN.

    Raises:
        ArgumentError: If `x` is of fp8, an axis doesn't exist or is named twice, a reduced axis is
            empty, or `out` doesn't match the result or overlaps `x`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> kaio.ops.max(np.array([[1, 7], [5, 2]]), axis=1, keepdims=True).tolist()
        [[7], [5]]
    """
    return MAX({"x": x}, out, as_axes("max", axis), as_flag("max", "keepdims", keepdims), None)


def as_axes(op: str, axis: Any) -> tuple[int, ...] | None:
    if axis is None:
        return None
    axes = [plain(each) for each in (axis if isinstance(axis, tuple | list) else (axis,))]
    if not all(isinstance(each, int) and type(each) is not bool for each in axes):
        raise kaio.ArgumentError(f"{op}: an axis must be an integer, not {axis!r}")
    return tuple(map(int, axes))


def checked_axes(x: View, axes: tuple[int, ...] | None) -> list[int]:
    """Check the axes to reduce, and return them as non-negative numbers."""
    rank = len(x.shape)
    if axes is None:
        return list(range(rank))
    reach = rank or 1  # as in torch, an array with no axes accepts axis 0 or -1
    for axis in axes:
        if not -reach <= axis < reach:
            raise kaio.ArgumentError(f"argument 'x' has the shape {x.shape}, and no axis {axis}")
    if len({axis % reach for axis in axes}) < len(axes):
        raise kaio.ArgumentError(f"axis={axes} names an axis twice")
    return [axis % rank for axis in axes if rank]


def result_type(op: str, dtype: Any) -> Any:
    if dtype.is_float and dtype.bits == 8:
        raise kaio.ArgumentError(
            f"argument 'x' is of {dtype}, which is only for storage: convert it"
        )
    return dtype if op == "max" or dtype.is_float or dtype is u64 else i64


def working_type(op: str, dtype: Any) -> Any:
    if dtype.is_float:
        return f64 if dtype is f64 else f32
    return i32 if op == "max" and dtype.bits < 32 else result_type(op, dtype)


class _Teams(NamedTuple):
    op: str
    members: int
    loads: int
    #: The elements in one load.
    width: int
    #: The contiguous axis is a reduced one. If not, a team has `width` neighbouring results.
    along_rows: bool


def _tree(combine: Any, values: Sequence[Any]) -> Any:
    """Combine values pairwise, which makes a shorter dependency chain than a running total."""
    half = len(values) // 2
    return (
        combine(_tree(combine, values[:half]), _tree(combine, values[half:])) if half else values[0]
    )


def _gather(combine: Any, totals: list[Any], members: int, apart: int) -> list[Any]:
    """Combine a team's totals in its first thread. Its threads are `apart` indices apart."""
    thread, reach = kaio.thread_idx.x, members * apart
    for distance in [1 << n for n in range(5) if apart <= 1 << n < reach]:
        totals = [combine(each, kaio.warp.shuffle_xor(each, distance)) for each in totals]
    others = range(0, reach, builtins.max(apart, kaio.warp.size))
    if len(others) > 1:
        exchange = kaio.shared(totals[0].dtype, (len(totals), _THREADS))
        exchange[:, thread] = totals
        kaio.barrier()
        if thread % reach < apart:
            totals = [_tree(combine, [row[thread + n] for n in others]) for row in exchange]
    return totals


@functools.lru_cache(256)
def _kernel(teams: _Teams) -> Any:
    op, members, loads, width, along_rows = teams
    combine = operator.add if op == "sum" else np.maximum
    count = _THREADS // members
    along, across = (width, 1) if along_rows else (1, width)

    @kaio.kernel(block=_THREADS, min_blocks=_MIN_BLOCKS if along_rows else None, any_size=True)
    def reduction(
        x: Any, out: Any, kept: Any, reduced: Any, results: i64, length: i64, strides: Any
    ) -> None:
        """`x` has its contiguous axis last. The first axis of `out` counts the parts.

        If `strides` is not empty, `x` is a flat vector, and `strides` locates its rows, which may
        start at any alignment.
        """
        wide, thread, part = working_type(op, x.dtype), kaio.thread_idx.x, kaio.block_idx.y
        team, member = divmod(thread, members) if along_rows else divmod(thread, count)[::-1]
        result = (i64(kaio.block_idx.x) * count + team) * across
        place = unravel(min(result, results - across), kept)
        # Vector loads start `head` elements into a row, where it is aligned. The elements before
        # and after them are loaded one by one.
        origin = builtins.sum([i64(place[n]) * stride for n, stride in enumerate(strides)])
        head = -origin % along

        def read(number: Any, size: int) -> list[Any]:
            index = unravel(number, reduced)
            key = (*place, *index) if along_rows else (*index, *place)
            return [wide(each) for each in x.load(key[-x.ndim :], size)]

        totals = [wide(0 if op == "sum" else -math.inf)] * across
        start, step = i64(part) * members + member, i64(kaio.grid_dim.y) * members
        runs = (length - head) // along
        if result < results:
            for first in kaio.range(start, runs, step * loads, unroll=False):
                # An index past the end is clamped, so that no load has to wait for a branch.
                numbers = [first + n * step for n in range(loads)]
                loaded = [read(origin + head + min(n, runs - 1) * along, width) for n in numbers]
                if along_rows:
                    loaded = [[_tree(combine, run)] for run in loaded]
                if op == "sum":
                    loaded = [
                        [np.where(number < runs, each, 0) for each in run]
                        for number, run in zip(numbers, loaded, strict=True)
                    ]
                totals = [_tree(combine, terms) for terms in zip(totals, *loaded, strict=True)]
            if along > 1:
                for number in kaio.range(start, length - runs * along, step, unroll=False):
                    (end,) = read(origin + number + (runs * along if number >= head else 0), 1)
                    totals = [combine(totals[0], end)]
        totals = _gather(combine, totals, members, 1 if along_rows else count)
        if member == 0 and result < results:
            out[part].store(place, totals)

    return reduction


def _add_launches(plan: Plan, op: str, kept: View, reduced: View, out: View, splits: bool) -> None:
    """Add a reduction. `kept` and `reduced` are views of the input with only those axes."""
    results, length = math.prod(kept.shape), math.prod(reduced.shape)
    kept_step, reduced_step = (abs(x.strides[-1]) or math.inf for x in (kept, reduced))
    along_rows = results == 1 or (length > 1 and reduced_step <= kept_step)
    outer, inner = (kept, reduced) if along_rows else (reduced, kept)
    x = inner if outer.shape == (1,) else kept.with_axes(outer.axes() + inner.axes())
    width, strides = VECTOR_BYTES // x.dtype.itemsize, list[int]()
    is_long_row = along_rows and reduced.strides == (1,) and length >= 8 * width
    if is_long_row and x.aligned and min(x.strides) >= 0:
        if results > 1 and (length % width or not x.has_aligned_rows):
            span = 1 + builtins.sum((size - 1) * stride for size, stride in x.axes())
            x, strides = x.with_axes([(span, 1)]), list(kept.strides)
    elif x.shape[-1] % width or not x.has_aligned_rows:
        width = 1
    elif not along_rows:
        width = min(width, 8)
    runs, columns = (length // width, results) if along_rows else (length, results // width)
    loads = min(_ROW_LOADS if along_rows and width > 1 else _OTHER_LOADS, power_of_two(runs))
    # Neighbouring teams share a line of the cache when they read columns.
    is_wide = columns >= 32 * plan.info.multiprocessors or width == 1
    neighbours = 1 if along_rows else min(32 if is_wide else 8, power_of_two(x.shape[-1] // width))
    members = min(_THREADS // neighbours, power_of_two(kaio.cdiv(runs, loads)))
    blocks = kaio.cdiv(columns, _THREADS // members)
    wanted = plan.info.multiprocessors * (_ROW_BLOCKS if along_rows else _COLUMN_BLOCKS) // blocks
    parts = min(wanted, runs // (members * loads * _MIN_TRIPS)) if splits else 1

    kernel = _kernel(_Teams(op, members, loads, width, along_rows))
    walk = divisors(kept.shape), divisors(reduced.shape), results, length, tuple(strides)
    if parts <= 1:
        return plan.launch(kernel, blocks, x, out.with_new_axis(len(out.shape)), *walk)
    partial = plan.temporary(working_type(op, x.dtype), (parts, *out.shape))
    plan.launch(kernel, (blocks, parts), x, partial, *walk)
    kept, reduced = select_axes(partial, range(1, len(partial.shape))), select_axes(partial, [0])
    _add_launches(plan, op, kept, reduced, out, splits=False)


def add_sum_of_parts(plan: Plan, parts: View, out: View) -> None:
    """Add the launches that sum along the first axis, into an array of any float type."""
    kept, out = in_memory_order([select_axes(parts, range(1, len(parts.shape))), out])
    _add_launches(plan, "sum", kept, select_axes(parts, [0]), out, splits=True)


def _zero(elements: Any, numbers: Any) -> tuple[int]:
    return (0,)


def _results(
    op: str, arguments: tuple[View], axes: Any, keepdims: bool, dtype: Any
) -> list[Result]:
    (x,) = arguments
    reduced = checked_axes(x, axes)
    if op == "max" and any(x.shape[axis] == 0 for axis in reduced):
        raise kaio.ArgumentError(
            f"argument 'x' has the shape {x.shape}, and there is no largest of no elements"
        )
    sizes = [1 if n in reduced else size for n, size in enumerate(x.shape)]
    shape = tuple(size for n, size in enumerate(sizes) if keepdims or n not in reduced)
    return [Result(result_type(op, x.dtype) if dtype is None else named_type(dtype), shape)]


def _plan(op: str, plan: Plan, arguments: tuple[View], outputs: tuple[View], *options: Any) -> None:
    (x,), (out,), (axes, keepdims, _) = arguments, outputs, options
    if 0 in x.shape:
        return add_elementwise(plan, Work(_zero), (), outputs)
    gone = checked_axes(x, axes)
    left = [axis for axis in range(len(x.shape)) if axis not in gone]
    kept, out = in_memory_order([select_axes(x, left), select_axes(out, left) if keepdims else out])
    (reduced,) = in_memory_order([select_axes(x, gone)])
    _add_launches(plan, op, kept, reduced, out, splits=True)


def _with_kept_axes(reduced: Any, x: Any, axes: Any) -> Any:
    gone = checked_axes(x, axes)
    return reduced.reshape([1 if axis in gone else size for axis, size in enumerate(x.shape)])


def _sum_backward(grad: Any, axes: Any, keepdims: bool, dtype: Any, x: Any) -> dict[str, Any]:
    return {"x": broadcast_to(_with_kept_axes(astype(grad, x.dtype), x, axes), x.shape)}


def _max_backward(grad: Any, axes: Any, keepdims: bool, dtype: Any, x: Any, out: Any) -> Any:
    """Share the gradient equally among ties, as torch's `amax` and JAX do."""
    grad, out = _with_kept_axes(grad, x, axes), _with_kept_axes(out, x, axes)
    is_largest = x == out
    share = astype(widened(grad) / sum(is_largest, axes, keepdims=True), x.dtype)
    # No element equals a maximum of NaN, and then each gets NaN.
    where = namespace(x).where
    return {"x": where(is_largest, share, where(out == out, 0, out))}


class AxesSplitting(Splitting):
    """For an op on "x" whose first option is the axes that it works along, or None for all."""

    def words(self, name: str, ranks: Mapping[str, int], options: Sequence[Any]) -> list[str]:
        along = self._along(ranks["x"], options[0])
        return ["_" if axis in along else str(axis) for axis in range(ranks["x"])]

    def batch(
        self,
        call: Caller,
        given: dict[str, Any],
        mapped: Collection[str],
        outputs: Sequence[str],
        options: tuple[Any, ...],
    ) -> Sequence[Any]:
        along = self._along(given["x"].ndim - 1, options[0])
        return call(given, (tuple(axis + 1 for axis in along), *options[1:]))

    def _along(self, rank: int, axes: Any) -> list[int]:
        return checked_axes(View.dense(0, None, (1,) * rank), axes)


class _ReductionSplitting(AxesSplitting):
    def words(self, name: str, ranks: Mapping[str, int], options: Sequence[Any]) -> list[str]:
        words, keepdims = super().words(name, ranks, options), options[1]
        return [word for word in words if name == "x" or keepdims or word != "_"]


def _operator(op: str, backward: Backward) -> PlannedOperator:
    results, plan = functools.partial(_results, op), functools.partial(_plan, op)
    return PlannedOperator(
        op, results, plan, ("x",), ("x",), backward, splitting=_ReductionSplitting({})
    )


SUM = _operator("sum", Backward("sum", _sum_backward, ["out"], options=3, reads=lambda *_: ()))
MAX = _operator("max", Backward("max", _max_backward, ["out"], options=3))

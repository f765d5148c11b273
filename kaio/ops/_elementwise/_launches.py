"""Chooses the kernel of an elementwise op, and the order in which it visits the elements."""

import math
from collections.abc import Sequence

import kaio
from kaio._operators._plan import Plan
from kaio._operators._views import VECTOR_BYTES, Number, View
from kaio.ops._axes import divisors, in_memory_order, merge_axes, select_axes
from kaio.ops._elementwise._kernels import SIDE, Axes, Patches, Runs, Work, by_patches, by_runs

_THREADS = 128
#: With this many bytes of loads in flight for each thread, memory stays busy.
_BYTES_IN_FLIGHT = 32
_MAX_RUNS, _MAX_ELEMENTS = 4, 16
_PATCH_SIDE = 4
#: The transposing kernel needs axes this long. With shorter ones, too many threads would idle.
_MIN_TRANSPOSED_SIZE = 12


def add_elementwise(
    plan: Plan,
    work: Work,
    inputs: Sequence[View],
    outputs: Sequence[View],
    numbers: tuple[Number, ...] = (),
) -> None:
    """Add a launch that applies `work` to inputs that broadcast to the outputs' shape."""
    shape = outputs[0].shape
    views = in_memory_order([*outputs, *(x.broadcast_to(shape) for x in inputs)])
    outputs, inputs = views[: len(outputs)], views[len(outputs) :]
    across = next((axis for axis in map(_transposed_axis, inputs) if axis is not None), None)
    if across is None:
        _add_runs(plan, work, inputs, outputs, numbers)
    else:
        *outer, last = range(len(views[0].shape))
        order = [*(axis for axis in outer if axis != across), across, last]
        inputs, outputs = ([select_axes(x, order) for x in group] for group in (inputs, outputs))
        _add_patches(plan, work, inputs, outputs, numbers)


def _transposed_axis(view: View) -> int | None:
    """Return the axis along which an input is best read, if that is not the last."""
    steps = [abs(step) or math.inf for step in view.strides]
    axis = steps.index(min(steps))
    is_long = min(view.shape[axis], view.shape[-1]) >= _MIN_TRANSPOSED_SIZE
    return axis if is_long and steps[axis] < steps[-1] < math.inf else None


def _varying(view: View) -> tuple[int, ...]:
    return tuple(axis for axis, step in enumerate(view.strides) if step)


def _only(view: View, axes: tuple[int, ...]) -> View:
    return select_axes(view, axes) if axes else view.with_axes([(1, 1)])


def _indexed_view(view: View) -> tuple[View, Axes]:
    """Drop the axes that a kernel need not index. Return the view, and the axes that it kept."""
    (flat,), axes = merge_axes([view]), _varying(view)
    return (flat, None) if axes and len(flat.shape) == 1 else (_only(view, axes), axes)


def _add_runs(
    plan: Plan,
    work: Work,
    inputs: Sequence[View],
    outputs: Sequence[View],
    numbers: tuple[Number, ...],
) -> None:
    shape = outputs[0].shape
    size = math.prod(shape)
    read, written = ([_indexed_view(x) for x in group] for group in (inputs, outputs))
    streamed = [x for x in inputs if 0 not in x.strides]
    width = VECTOR_BYTES // max(x.dtype.itemsize for x in (*streamed, *outputs))
    # Without vector stores, give each thread one element, so that a warp's stores coalesce.
    if not any(x.has_aligned_rows and not (axes and shape[-1] % width) for x, axes in written):
        width = 1
    loaded = width * sum(x.dtype.itemsize for x in streamed)
    count = min(kaio.cdiv(_BYTES_IN_FLIGHT, loaded or 1), _MAX_RUNS, _MAX_ELEMENTS // width)
    kinds = (tuple(axes for _, axes in group) for group in (read, written))
    runs = Runs(_THREADS, count, width, len(shape) == 1 or shape[-1] % width == 0, *kinds)
    whole, rest = divmod(size, _THREADS * count * width)
    sources, targets = (tuple(x for x, _ in group) for group in (read, written))
    grid = whole + kaio.cdiv(rest, _THREADS)
    plan.launch(by_runs(work, runs), grid, sources, numbers, targets, divisors(shape), size)


def _add_patches(
    plan: Plan,
    work: Work,
    inputs: Sequence[View],
    outputs: Sequence[View],
    numbers: tuple[Number, ...],
) -> None:
    turned = tuple(0 < abs(x.strides[-2]) < abs(x.strides[-1]) for x in inputs)
    kinds = tuple(
        (*axes[:-2], axes[-1], axes[-2]) if is_turned else axes
        for axes, is_turned in zip(map(_varying, inputs), turned, strict=True)
    )
    shape = outputs[0].shape
    blocks = *shape[:-2], *(kaio.cdiv(n, SIDE * _PATCH_SIDE) for n in shape[-2:])
    kernel = by_patches(work, Patches(_PATCH_SIDE, kinds, turned))
    sources = tuple(map(_only, inputs, kinds))
    plan.launch(kernel, math.prod(blocks), sources, numbers, tuple(outputs), divisors(blocks))

"""Reductions and scans. Registers are combined in place, lanes by shuffles, and warps in memory."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kaio._types._dtypes import ScalarType
from kaio.dsl._core._value import Value
from kaio.dsl._flow._frame import current_frame
from kaio.dsl._fragments._conversions import (
    elements_in,
    exchanged,
    flat_index,
    in_registers,
    index_grids,
)
from kaio.dsl._fragments._distributed import Distributed
from kaio.dsl._fragments._operation import Operation
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._layout import Axis, Digit, Layout, digits, levels
from kaio.dsl._intrinsics import _lanes
from kaio.dsl._intrinsics._combiners import Terms
from kaio.dsl._python._hooks import truth
from kaio.dsl._scalar._integers import select
from kaio.dsl._thread_arrays._array import Grid, grid_of
from kaio.ir._targets import WARP_SIZE


class Monoid(NamedTuple):
    """An associative operation on tuples of numbers."""

    #: Makes terms of one element of each fragment. With `is_indexed`, its position comes last.
    enter: Callable[..., Terms]
    combine: Callable[[Terms, Terms], Terms]
    #: Makes an element of each result. Those have the `dtypes`.
    leave: Callable[[Terms], Terms]
    dtypes: tuple[ScalarType, ...]
    #: Terms that change no others. Only a commutative operation has them.
    neutral: Terms | None = None
    is_commutative: bool = False
    #: It may be given padding, since it can neither fail nor loop.
    is_harmless: bool = True
    is_indexed: bool = False


#: A list for each place on the axes that are kept, with a thread's terms along the others.
Lines = list[list[Terms]]


def _selected(condition: Value, a: Terms, b: Terms) -> Terms:
    return tuple(select(condition, x, y) for x, y in zip(a, b, strict=True))


def _lines(grids: Sequence[Grid], layout: Layout, axes: Sequence[int]) -> Lines:
    order = [*(at for at in range(len(layout.axes)) if at not in axes), *axes]
    length = math.prod(layout.counts[at] for at in axes)
    flat = [np.broadcast_to(e, layout.counts).transpose(order).reshape(-1, length) for e in grids]
    return [list(zip(*rows, strict=True)) for rows in zip(*flat, strict=True)]


def _without(layout: Layout, axes: Sequence[int]) -> Layout:
    return layout._replace(axes=tuple(e for at, e in enumerate(layout.axes) if at not in axes))


def _numbering(parts: Iterable[tuple[int, int]]) -> Axis:
    """Return an axis with an element for each value of some sizes and strides of threads."""
    found: tuple[Digit, ...] = ()
    for size, stride in parts:
        found += digits(Axis(0, found).period, size, stride)
    return Axis(Axis(0, found).period, found)


def _across_warps(lines: Lines, kept: Layout, warps: Axis) -> list[Lines]:
    """Give each thread, for each of its terms, those of all the warps along an axis."""
    count, length = warps.size, len(lines[0])
    own = kept._replace(axes=(*kept.axes, Axis(length), warps))
    everyone = own._replace(axes=(*own.axes[:-1], Axis(count)))
    found = []
    for column in zip(*(terms for line in lines for terms in line), strict=True):
        if all(each is teams.TRUE for each in column):
            grid = np.broadcast_to(grid_of(column, own.counts), everyone.counts)
        else:
            grid = exchanged(Distributed.of(own, grid_of(column, own.counts)), everyone).elements()
        found.append(grid.reshape(len(lines), length, count).tolist())
    return [
        [list(zip(*places, strict=True)) for places in zip(*rows, strict=True)]
        for rows in zip(*found, strict=True)
    ]


def _shuffled(terms: Terms, stride: int) -> Terms:
    return tuple(
        each if each is teams.TRUE else _lanes.move("bfly", each, stride, WARP_SIZE - 1)[0]
        for each in terms
    )


def tree(combine: Callable[[Terms, Terms], Terms], line: Sequence[Terms]) -> Terms:
    """Combine neighbours first, which keeps the order, and the rounding error of a sum small."""
    while len(line) > 1:
        line = [
            combine(*line[at : at + 2]) if line[at + 1 :] else line[at]
            for at in range(0, len(line), 2)
        ]
    return line[0]


def _in_any_order(monoid: Monoid, lines: Lines, layout: Layout, axes: Sequence[int]) -> list[Terms]:
    totals = [tree(monoid.combine, line) for line in lines]
    found = sorted((d for at in axes for d in layout.axes[at].digits), key=lambda d: d.stride)
    for digit in (each for each in found if each.stride < WARP_SIZE):
        totals = [monoid.combine(each, _shuffled(each, digit.stride)) for each in totals]
    if warps := [each[1:] for each in found if each.stride >= WARP_SIZE]:
        gathered = _across_warps(
            [[each] for each in totals], _without(layout, axes), _numbering(warps)
        )
        totals = [tree(monoid.combine, line) for (line,) in gathered]
    return totals


class _InOrder:
    """Combines terms along one axis in order. Their last number says whether they exist."""

    def __init__(self, monoid: Monoid, layout: Layout, axis: int, scans: bool) -> None:
        self._monoid, self._scans, self._kept = monoid, scans, _without(layout, [axis])
        self._levels = [
            (owner, part.size, part.stride)
            for owner, size, stride in levels(layout.axes[axis])
            for part in (digits(1, size, stride) if owner == "lanes" else [Digit(1, size, stride)])
        ]

    def join(self, a: Any, b: Any) -> Any:
        """Combine two terms, either of which may be None or may not exist."""
        if a is None or b is None:
            return a or b
        both, combine = truth(a[-1] & b[-1]), self._monoid.combine
        if both is True:
            return (*combine(a[:-1], b[:-1]), teams.TRUE)
        alone = _selected(a[-1], a[:-1], b[:-1])
        if self._monoid.is_harmless and both is not False:
            terms = _selected(both, combine(a[:-1], b[:-1]), alone)
        else:
            terms = current_frame().choose(both, lambda: combine(a[:-1], b[:-1]), lambda: alone)
        exists = a[-1] | b[-1]
        return (*terms, teams.TRUE if exists.const else exists)

    def run(self, lines: Lines, level: int = 0) -> tuple[list[list[Any]], list[Terms]]:
        """Return what precedes each of the terms, if it scans, and the total of each line."""
        if level == len(self._levels):
            return [[None] for _ in lines], [line[0] for line in lines]
        owner, size, stride = self._levels[level]
        if owner == "registers":
            groups = [[line[at : at + size] for at in range(0, len(line), size)] for line in lines]
        elif owner == "warps":
            higher = _numbering(e[1:] for e in self._levels[level + 1 :] if e[0] != "registers")
            kept = self._kept._replace(axes=(*self._kept.axes, higher))
            groups = _across_warps(lines, kept, _numbering([(size, stride)]))
        else:
            is_high = teams.thread_digit(stride, 2) == 1
            groups = [[self._pair(each, is_high, stride) for each in line] for line in lines]
        if not self._scans:
            return self.run(
                [[tree(self.join, group) for group in line] for line in groups], level + 1
            )
        running = [[self._running(group) for group in line] for line in groups]
        outer, totals = self.run([[each[-1] for each in line] for line in running], level + 1)
        own = None if owner == "registers" else teams.thread_digit(stride, size)
        before = [
            [
                self.join(earlier, inner)
                for earlier, group in zip(*row, strict=True)
                for inner in ([None, *group[:-1]] if own is None else [self._before(group, own)])
            ]
            for row in zip(outer, running, strict=True)
        ]
        return before, totals

    def _pair(self, own: Terms, is_high: Value, stride: int) -> list[Terms]:
        other = _shuffled(own, stride)
        return [_selected(is_high, other, own), _selected(is_high, own, other)]

    def _running(self, group: Sequence[Terms]) -> list[Terms]:
        found = [group[0]]
        for each in group[1:]:
            found.append(self.join(found[-1], each))
        return found

    def _before(self, running: Sequence[Terms], own: Value) -> Terms:
        found = (*running[0][:-1], running[0][-1] & (own > 0))
        for at, each in enumerate(running[1:-1], 1):
            found = _selected(own > at, each, found)
        return found


def _entered(
    monoid: Monoid, operands: Sequence[Distributed], layout: Layout, axes: Sequence[int]
) -> Lines:
    grids = [elements_in(each, layout) for each in operands]
    if monoid.is_indexed:
        indices = index_grids(layout)
        grids.append(flat_index([indices[at] for at in axes], [layout.shape[at] for at in axes]))
    return [[monoid.enter(*each) for each in line] for line in _lines(grids, layout, axes)]


def _with_existence(lines: Lines, exists: Grid, layout: Layout, axes: Sequence[int]) -> Lines:
    flags = _lines([exists], layout, axes)
    return [
        [(*terms, teams.TRUE if flag.const else flag) for terms, (flag,) in zip(*row, strict=True)]
        for row in zip(lines, flags, strict=True)
    ]


def _results(monoid: Monoid, totals: Sequence[Terms], shape: Sequence[int]) -> list[Grid]:
    return [grid_of(each, tuple(shape)) for each in zip(*map(monoid.leave, totals), strict=True)]


def reduced(
    monoid: Monoid, operands: Sequence[Distributed], axes: tuple[int, ...], keeps: bool
) -> list[Distributed]:
    """Reduce fragments of one shape. With `keeps`, the reduced axes stay with size 1."""
    old = operands[0].shape
    kept = [at for at in range(len(old)) if keeps or at not in axes]
    shape = tuple(1 if at in axes else old[at] for at in kept)
    operation = Operation(operands[0].threads, shape, "reduce", old, axes)
    if operation.survey:
        mapping = tuple(None if at in axes else kept.index(at) for at in range(len(old)))
        return [operation.placeholder(e, [(o, mapping) for o in operands]) for e in monoid.dtypes]
    operands = [in_registers(operands[0]), *operands[1:]]
    layout = operands[0].layout
    lines = _entered(monoid, operands, layout, axes)
    if monoid.neutral:
        flags = _lines([teams.real_elements(layout, axes)], layout, axes)
        lines = [
            [_selected(flag, terms, monoid.neutral) for terms, (flag,) in zip(*row, strict=True)]
            for row in zip(lines, flags, strict=True)
        ]
    if monoid.neutral or (monoid.is_commutative and not layout.is_padded):
        totals = _in_any_order(monoid, lines, layout, axes)
    else:
        lines = _with_existence(lines, teams.real_elements(layout), layout, axes)
        totals = [each[:-1] for each in _in_order(monoid, lines, layout, axes)]
    result = layout.picked(tuple(kept), shape)
    grids = _results(monoid, totals, result.counts)
    return [operation.finish(Distributed.of(result, each)) for each in grids]


def _in_order(monoid: Monoid, lines: Lines, layout: Layout, axes: Sequence[int]) -> list[Terms]:
    """Reduce the last of the axes first, so that elements are combined in C order."""
    order = [*(at for at in range(len(layout.axes)) if at not in axes), *axes]
    layout = layout._replace(axes=tuple(layout.axes[at] for at in order))
    totals = [terms for line in lines for terms in line]
    for _ in axes:
        last, length = len(layout.axes) - 1, layout.counts[-1]
        lines = [totals[at : at + length] for at in range(0, len(totals), length)]
        totals = _InOrder(monoid, layout, last, scans=False).run(lines)[1]
        layout = _without(layout, [last])
    return totals


def scanned(monoid: Monoid, operands: Sequence[Distributed], axis: int) -> list[Distributed]:
    shape = operands[0].shape
    operation = Operation(operands[0].threads, shape, "scan", axis)
    if operation.survey:
        linked = [(each, tuple(range(len(shape)))) for each in operands]
        return [operation.placeholder(each, linked) for each in monoid.dtypes]
    layout = operation.layout(operands[0].layout if operands[0].held else None)
    # Padding comes last, so it changes no result. It matters only to a function that can fail.
    exists = teams.real_elements(layout, () if monoid.is_harmless else None)
    lines = _with_existence(_entered(monoid, operands, layout, [axis]), exists, layout, [axis])
    scan = _InOrder(monoid, layout, axis, scans=True)
    rows = zip(scan.run(lines)[0], lines, strict=True)
    results = [scan.join(*pair)[:-1] for row in rows for pair in zip(*row, strict=True)]
    counts = (*_without(layout, [axis]).counts, layout.counts[axis])
    return [
        Distributed.of(layout, np.moveaxis(e, -1, axis)) for e in _results(monoid, results, counts)
    ]

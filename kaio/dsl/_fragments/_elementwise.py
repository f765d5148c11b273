"""Applies functions of scalars to the elements of fragments, which are broadcast.

Several threads may hold one element. A function that only computes runs in all of them. One that
writes runs in the first, which passes on its result. One that could fail skips the padding.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kaio import ir
from kaio._types._dtypes import ScalarType, bf16, f16, f32, i32, i64, u64
from kaio.dsl._compound._packed import bf16x2, f16x2
from kaio.dsl._core._builder import builder, flatten
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, constant, is_number
from kaio.dsl._core._weak import TYPED
from kaio.dsl._flow._carry import Checkpoint
from kaio.dsl._flow._frame import current_frame
from kaio.dsl._flow._merge import merged_type
from kaio.dsl._fragments._conversions import elements_in, exchanged, index_grids
from kaio.dsl._fragments._distributed import Distributed, Formula, unknown
from kaio.dsl._fragments._operation import Operation, surveying, team_of
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._layout import Axis, AxisMap, Layout, Shape
from kaio.dsl._intrinsics import _lanes
from kaio.dsl._intrinsics._collectives import lane
from kaio.dsl._python._hooks import truth
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import describe, number, typed
from kaio.dsl._thread_arrays._array import Grid, grid_of
from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa import Effect

#: Index arithmetic is redone wherever it is used, up to this many instructions for an element.
_COSTLIEST_FORMULA = 24

Function = Callable[..., Any]
#: A fragment, or a tuple of them if the function gives a tuple, or None if it gives nothing.
Results = Any


def of_one_type(results: Sequence[Any], is_exact: bool = False) -> list[Value]:
    """Give numbers one type. If `is_exact`, Python's integers get 64 bits, so none will wrap."""
    first = results[0]
    if type(first) is Value and all(
        type(each) is Value and each.dtype is first.dtype and not each.weak for each in results
    ):
        return list(results)
    for each in results:
        if not is_number(usable(each)):
            raise Refusal(f"the function must return a number, not {describe(each)}")
    promoted = merged_type([number(each) for each in results])
    if promoted is None:
        raise Refusal("the function returns floats for some elements, and integers for others")
    dtype = promoted.dtype
    if promoted.weak and dtype.is_float:
        dtype = builder().options.default_float
    elif promoted.weak and is_exact and dtype.is_integer and dtype is not u64:
        dtype = i64
    return [typed(each, dtype).but(weak=TYPED) for each in results]


class Probe(NamedTuple):
    """What a function does with unknown arguments."""

    #: A zero of the type of its result, or a tuple of those, or None.
    zero: Any
    instrs: list[ir.Instr]
    writes: bool

    @property
    def is_harmless(self) -> bool:
        """Whether it can run on any numbers at all."""
        return all(each.form.effect is Effect.NONE for each in self.instrs)


def probe(function: Function, arguments: Sequence[Any], is_exact: bool = False) -> Probe:
    """Trace a call and discard it. A type among the `arguments` stands for an unknown number."""
    code, point = builder(), Checkpoint(current_frame())
    values = [unknown(each) if isinstance(each, ScalarType) else each for each in arguments]
    start = len(code.body)
    with per_thread():
        result = function(*values)
    instrs = [each for each in flatten(code.body[start:]) if type(each) is ir.Instr]
    zero: Any = None
    if result is not None or all(each.form.removable for each in instrs):
        parts = result if type(result) is tuple else (result,)
        zero = tuple(constant(0, of_one_type([each], is_exact)[0].dtype) for each in parts)
        zero = zero if type(result) is tuple else zero[0]
    writes = any(Effect.WRITES in each.form.effect for each in instrs)
    point.roll_back()
    return Probe(zero, instrs, writes)


@contextmanager
def per_thread() -> Iterator[None]:
    """Refuse operations on fragments inside."""
    survey = surveying()
    if survey:
        was, survey.is_per_thread = survey.is_per_thread, True
    try:
        yield
    finally:
        if survey:
            survey.is_per_thread = was


def broadcast_shape(fragments: Sequence[Distributed]) -> Shape:
    try:
        return np.broadcast_shapes(*(each.shape for each in fragments))
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in fragments)
        raise Refusal(
            f"the shapes {shapes} don't broadcast\nFrom the last axis back, their sizes must be "
            "equal or 1. Add an axis with [:, None] where one is missing."
        ) from None


def _axes(operand: Distributed, shape: Shape) -> AxisMap:
    missing = len(shape) - len(operand.shape)
    return tuple(at if size > 1 else None for at, size in enumerate(operand.shape, missing))


def _joined_layout(fragments: Sequence[Distributed], shape: Shape) -> Layout | None:
    """Return a layout that has each axis as the largest operand has it, if there is one."""
    axes = [Axis(size) for size in shape]
    for each in sorted((e for e in fragments if e.held), key=lambda e: len(e.held)):
        for at, axis in zip(_axes(each, shape), each.layout.axes, strict=True):
            if at is not None:
                axes[at] = axis
    layout = Layout(fragments[0].threads, tuple(axes))
    return None if layout.copies() is None else layout


def applied(function: Function, grids: Sequence[Any], is_exact: bool) -> Any:
    """Call a function for each element. Return a grid, a tuple of grids, or None."""
    grids = [each if type(each) is np.ndarray else grid_of([each], ()) for each in grids]
    shape = np.broadcast_shapes(*(each.shape for each in grids))
    results = list(map(function, *(np.broadcast_to(each, shape).flat for each in grids)))
    if all(each is None for each in results):
        return None
    if type(results[0]) is not tuple:
        return grid_of(of_one_type(results, is_exact), shape)
    return tuple(grid_of(of_one_type(e, is_exact), shape) for e in zip(*results, strict=True))


def _each(make: Callable[[Any], Any], results: Any) -> Any:
    return (
        None
        if results is None
        else tuple(map(make, results))
        if type(results) is tuple
        else make(results)
    )


def where(function: Function, otherwise: Any) -> Function:
    """Return a function with one more argument first, which says whether to make the call."""

    def guarded(condition: Value, *arguments: Any) -> Any:
        def call() -> Any:
            result = function(*arguments)
            if type(result) is tuple:
                return tuple(map(conversion, result, (each.dtype for each in otherwise)))
            return result if otherwise is None else conversion(result, otherwise.dtype)

        return current_frame().choose(truth(condition), call, lambda: otherwise)

    return guarded


class Call:
    """A function's operands, of which some are fragments and the others are numbers."""

    def __init__(self, name: str, operands: Sequence[Any], is_uniform: bool = True) -> None:
        self.operands, self._grids = operands, list[Grid]()
        self.fragments = [each for each in operands if type(each) is Distributed]
        self.shape = broadcast_shape(self.fragments)
        shapes = tuple(each.shape for each in self.fragments)
        scalars = operands if is_uniform else ()
        self.operation = Operation(
            team_of(self.fragments), self.shape, name, shapes, scalars=scalars
        )
        self.types = [each.dtype if type(each) is Distributed else each for each in operands]

    @functools.cached_property
    def layout(self) -> Layout:
        return self.operation.layout(_joined_layout(self.fragments, self.shape))

    def grids(self) -> list[Any]:
        self._grids = self._grids or [self.grid(each, self.layout) for each in self.operands]
        return list(self._grids)

    def grid(self, operand: Any, layout: Layout) -> Grid:
        """Return this thread's elements of an operand, which broadcast to a layout's."""
        if type(operand) is not Distributed:
            return grid_of([operand], ())
        return elements_in(operand, layout.picked(_axes(operand, self.shape), operand.shape))

    def indices_of(self, operand: Any, indices: Sequence[Grid]) -> list[Grid]:
        """Return the indices into an operand that go with those of the result."""
        zero = grid_of([constant(0, i64)], (1,) * len(indices))
        axes = _axes(operand, self.shape) if type(operand) is Distributed else ()
        return [zero if at is None else indices[at] for at in axes]

    def surveyed(self, function: Function, is_exact: bool) -> Results:
        """Trace the function once, since what it writes and changes matters to the survey too."""
        with per_thread():
            values = (unknown(e) if isinstance(e, ScalarType) else e for e in self.types)
            results = applied(function, list(values), is_exact)
        linked = [(each, _axes(each, self.shape)) for each in self.fragments]
        self.operation.placeholder(f32, linked)
        return _each(lambda grid: self.operation.placeholder(grid[()].dtype), results)

    def finished(self, results: Any) -> Results:
        if self.shape not in (each.shape for each in self.fragments if each.held):
            _each(lambda grid: self.operation.announce(self.layout, grid.flat[0].dtype), results)
        return _each(lambda grid: Distributed.of(self.layout, grid), results)


def pure(function: Function, operands: Sequence[Any], name: str = "operator") -> Results:
    """Apply one of kaio's own functions, which changes nothing."""
    call, found = Call(name, operands), None
    if all(each.formula for each in call.fragments):
        found = probe(function, call.types, is_exact=True)
        cost = len(found.instrs) + sum(each.formula.cost for each in call.fragments if each.formula)
        if found.is_harmless and type(found.zero) is Value and cost <= _COSTLIEST_FORMULA:
            evaluate = functools.partial(_evaluated, function, call, found.zero.dtype)
            return call.operation.formula(found.zero.dtype, Formula(evaluate, cost + 1))
    if call.operation.survey:
        return call.surveyed(function, is_exact=True)
    grids = call.grids()
    if call.layout.is_padded and builder().options.checked:
        found = found or probe(function, call.types, is_exact=True)
        if not found.is_harmless:
            function, grids = (
                where(function, found.zero),
                [teams.real_elements(call.layout), *grids],
            )
    return call.finished(applied(function, grids, is_exact=True))


def _evaluated(function: Function, call: Call, dtype: ScalarType, indices: Sequence[Grid]) -> Grid:
    grids = [
        each.formula.elements(call.indices_of(each, indices))
        if type(each) is Distributed and each.formula
        else each
        for each in call.operands
    ]
    return applied(lambda *values: conversion(function(*values), dtype), grids, True)  # type: ignore[no-any-return]


def converted(data: Distributed, dtype: ScalarType) -> Distributed:
    if dtype is data.dtype:
        return data
    if data.dtype is not f32 or dtype not in (f16, bf16) or data.instance or data.formula:
        return pure(lambda each: conversion(each, dtype), [data], "astype")  # type: ignore[no-any-return]
    call = Call("astype", [data])
    (elements,), layout = call.grids(), call.layout
    if layout.axes[-1].run % 2 or not builder().packs(dtype):
        return call.finished(applied(lambda e: conversion(e, dtype), [elements], True))  # type: ignore[no-any-return]
    pair = f16x2 if dtype is f16 else bf16x2  # one instruction converts two
    return Distributed(dtype, layout, tuple(pair(*e).packed_bits for e in elements.reshape(-1, 2)))


def mapped(function: Function, call: Call) -> Results:
    """Apply a function that may branch, fail and write."""
    if call.operation.survey:
        zero = probe(function, call.types).zero
        return call.surveyed(_in_some_threads(function, zero), is_exact=False)
    layout, grids = call.layout, call.grids()
    grids.append(grid_of([None] * np.prod(layout.counts), layout.counts))

    def once(*values: Any) -> Any:
        return function(*values[:-1])

    if not (layout.is_padded or layout.copies()):
        results = applied(once, grids, is_exact=False)
        if results is None:
            _require_result(function, call)
        return call.finished(results)
    found = probe(function, call.types)
    if not found.is_harmless and layout.is_padded:
        once, grids = where(once, found.zero), [teams.real_elements(layout), *grids]
    if not (layout.copies() and _writes_alone(found)):
        return call.finished(applied(once, grids, is_exact=False))

    def flat(results: Any) -> Any:
        return _each(lambda grid: tuple(grid.flat), results)

    zeros = flat(
        _each(lambda zero: np.broadcast_to(grid_of([zero], ()), layout.counts), found.zero)
    )
    once = functools.partial(where(once, found.zero), teams.TRUE)  # to match the zeros' types
    results = current_frame().choose(
        teams.is_first_copy(layout), lambda: flat(applied(once, grids, False)), lambda: zeros
    )
    if results is None:
        return None
    parts = results if type(found.zero) is tuple else [results]
    shared = tuple(_from_first_copy(layout, grid_of(each, layout.counts)) for each in parts)
    return call.finished(shared if type(found.zero) is tuple else shared[0])


def _in_some_threads(function: Function, otherwise: Any) -> Function:
    """Threads hold different numbers of elements, so any variable that a call changes differs."""
    return functools.partial(where(function, otherwise), unknown(i32) == 0)


def _require_result(function: Function, call: Call) -> None:
    """Refuse a function that neither returns a number nor does anything."""
    probe(function, call.types)


def _writes_alone(found: Probe) -> bool:
    if all(each.form.scope == "thread" for each in found.instrs):
        return found.writes
    # Reductions over a block or cluster write too, but only to memory that nothing declared.
    code = builder()
    writes = [each for each in found.instrs if Effect.WRITES in each.form.effect]
    declared = {array.variable for array in code.declared}
    roots = [code.accesses[id(each)][1] for each in writes if id(each) in code.accesses]
    if any(each.form.space == "global" for each in writes) or any(
        not each or each & declared for each in roots
    ):
        raise Refusal(
            "this function writes memory, so it runs in only one of the threads that hold each "
            "element, but it also has an operation that all threads must join\n"
            "Split it into two calls of map."
        )
    return False


def _from_first_copy(layout: Layout, elements: Grid) -> Grid:
    copies = layout.copies() or []
    if any(stride * size > WARP_SIZE for stride, size in copies):
        return exchanged(Distributed.of(layout, elements), layout).elements()
    first = lane() & ~sum(stride * (size - 1) for stride, size in copies)
    moved = (_lanes.move("idx", each, first, WARP_SIZE - 1)[0] for each in elements.flat)
    return grid_of(moved, elements.shape)


def for_each(function: Function, call: Call, with_indices: bool) -> None:
    """Call a function exactly once for each element."""

    def act(*arguments: Any) -> None:
        function(*arguments)

    if call.operation.survey:
        call.types += [i64] * len(call.shape) * with_indices
        call.surveyed(_in_some_threads(act, None), is_exact=False)
        return
    grids = [teams.real_elements(call.layout), *call.grids()]
    grids += index_grids(call.layout) if with_indices else []
    each = functools.partial(applied, where(act, None), grids, False)
    where(each, None)(teams.is_first_copy(call.layout))

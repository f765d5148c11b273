"""A team's loads, stores, gathers and scatters, which happen in the order of the program."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from kaio._types._dtypes import ScalarType, boolean
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedArray
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._flow._reading import captured_table
from kaio.dsl._fragments import _elementwise as elementwise
from kaio.dsl._fragments import _moves as moves
from kaio.dsl._fragments import _odd_rows as odd_rows
from kaio.dsl._fragments._conversions import in_layout
from kaio.dsl._fragments._distributed import Distributed, InTile
from kaio.dsl._fragments._operation import Operation
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._barriers import barrier_after, mark_access
from kaio.dsl._fragments._planning._emission import emission, note
from kaio.dsl._fragments._planning._layout import Layout, Shape, blocked
from kaio.dsl._fragments._planning._pipelines import Fetch, commit_copies, wait_for_copies
from kaio.dsl._fragments._planning._plan import Staged
from kaio.dsl._fragments._planning._survey import Load, Wish
from kaio.dsl._intrinsics._atomics import reduce_into
from kaio.dsl._intrinsics._ordering import choice
from kaio.dsl._memory import _access
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._memory._allocate import TILE_ALIGNMENT
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._memory._vectors import checked_fill
from kaio.dsl._scalar._integers import select
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._tensor_cores._tile import CORE_ROWS, LEAST_SPAN, Tile
from kaio.dsl._tensor_cores._tma import MOST_AXES
from kaio.dsl._tensor_cores._window import Bounds, Place, Window, guarded, place_in
from kaio.dsl._thread_arrays._array import Grid, grid_of
from kaio.ir._targets import WARP_SIZE

#: Global memory is written in sectors of this many bytes.
_SECTOR_BYTES = 32


def memory(item: Any, what: str) -> Any:
    """Check an array or a tile that a team accesses."""
    if type(usable(item)) is np.ndarray:
        return captured_table(item)
    if type(item) is not Tile and (type(item) is not ArrayValue or item.space == "local"):
        raise Refusal(f"{what} must be a global or shared array or a tile, not {describe(item)}")
    return item


def _start(array: Any, at: Any, rank: int) -> tuple[Any, ...]:
    if array.ndim < rank or (type(array) is Tile and rank != 2):
        raise Refusal(
            f"a fragment of {rank} {'axis' if rank == 1 else 'axes'} doesn't fit {array.name}, "
            f"which is {describe(array)}\nAdd or drop axes of size 1, as in f[:, 0] or a[:, None]."
        )
    at = (0,) * array.ndim if at is None else (at,) if is_number(at) and array.ndim == 1 else at
    if not isinstance(at, tuple | list) or len(at) != array.ndim:
        raise Refusal(
            f"{array.name} has {array.ndim} axes, so a place in it is a tuple of {array.ndim}, "
            f"not {describe(at)}" + "\nFor indices, use gather." * isinstance(at, TracedArray)
        )
    return tuple(map(as_index, at))


def _numbers(array: Any) -> list[Any]:
    """Return what all threads must agree on, to mean the same memory."""
    return [*array.leaves()] if type(array) is Tile else [array.base, *array.shape, *array.steps]


class _Access(NamedTuple):
    roots: frozenset[str]
    is_global: bool
    #: "load", "store", or the operation of an atomic store.
    kind: str

    @classmethod
    def of(cls, array: Any, kind: str) -> "_Access":
        if type(array) is Tile:
            return cls(frozenset(["the tiles"]), False, kind)
        return cls(array.roots, array.space == "global", kind)

    def conflicts(self, written: frozenset[str] | None, other: Any) -> bool:
        if type(other) is not _Access or self.is_global != other.is_global:
            return False
        # A launch makes sure only that no array that is just read overlaps one that is written.
        may_be_one = written is None or all(each.roots & written for each in (self, other))
        overlaps = bool(self.roots & other.roots) or (self.is_global and may_be_one)
        return overlaps and (self.kind != other.kind or self.kind == "store")


def _in_order(operation: Operation, array: Any, kind: str) -> None:
    """Keep an access after the team's earlier ones to the same memory. Call it right before."""
    if operation.survey and kind != "load" and type(array) is ArrayValue:
        _access.store(array.pointer(writing=True), [typed(0)])  # the survey must see it written
    if operation.plan:
        access, written = _Access.of(array, kind), operation.plan.written
        if builder().options.overlap and operation.site not in operation.plan.staged:
            written = None
        barrier_after(operation.threads, functools.partial(access.conflicts, written))
        mark_access(access)
        if access.is_global and written is not None:
            builder().read_only |= access.roots - written


def _best_layout(threads: int, shape: Shape, place: Place) -> Layout:
    """Return the layout in which a box moves by the widest accesses."""
    axis, itemsize = moves.contiguous_axis(place.array), place.array.dtype.itemsize
    run = VECTOR_BYTES // itemsize
    if type(place.array) is ArrayValue:
        window = Window(place, (0,) * len(shape))
        while run > 1 and not window.takes_vectors(axis, run, whole=False):
            run //= 2
    return blocked(threads, shape, axis, run, itemsize)


def _wish(operation: Operation, place: Place) -> Wish:
    assert operation.survey
    nbytes = math.prod(operation.shape) * place.array.dtype.itemsize
    layout = _best_layout(operation.threads, operation.shape, place)
    return Wish(layout, nbytes * operation.survey.frequency())


def load(
    threads: int, array: Any, at: Any, shape: Shape, fill: Any, like: Distributed | None = None
) -> Distributed:
    """Load a box. Its axes are laid out as those of `like`, if that is given."""
    at, dtype = _start(array, at, len(shape)), array.dtype
    filler = checked_fill(fill, dtype)
    operation = Operation(threads, shape, "load", dtype, scalars=[*at, filler, *_numbers(array)])
    _in_order(operation, array, "load")
    if operation.plan and (staged := operation.plan.staged.get(operation.site)):
        return _through_a_tile(operation, staged, array, at, filler)
    place = place_in(array, at, len(shape))
    if operation.survey:
        operation.node.wishes.append(_wish(operation, place))
        operation.survey.loaded(operation.node, _described(array, place, shape, filler))
        axes = tuple(n if size > 1 else None for n, size in enumerate(shape))
        return operation.placeholder(dtype, [(like, axes)] if like else [])
    layout = operation.layout(like.layout.resized(shape) if like else None)
    operation.announce(layout, dtype)
    if operation.plan and not like and odd_rows.are_odd(place, layout):
        return odd_rows.read(place, layout, filler)
    return moves.read(place, layout, filler)


def _described(array: Any, place: Place, shape: Shape, fill: Value) -> Load:
    dtype, is_zero = array.dtype, fill.is_constant and not fill.literal.bits
    if type(array) is Tile or array.space != "global":
        obstacle = f"{array.name} is in shared memory already"
        return Load(array.name, frozenset(), dtype, obstacle, is_zero, False, False, False)
    is_matrix, unit = len(shape) == 2, LEAST_SPAN // dtype.itemsize
    is_turned = is_matrix and moves.contiguous_axis(place.array) == 0
    units = (unit, CORE_ROWS) if is_turned else (CORE_ROWS, unit)
    is_tile = is_matrix and dtype is not boolean and not np.mod(shape, units).any()
    obstacle = f"the load of {array.name} has more than two axes" * (len(shape) > 2)
    suits_tma = is_tile and not is_turned and _suits_tma(array, place)
    return Load(array.name, array.roots, dtype, obstacle, is_zero, suits_tma, is_tile, is_turned)


def _suits_tma(array: ArrayValue, place: Place) -> bool:
    code = builder()
    return (
        code.target == "sm_90a"
        and any(array is each for each in code.arguments)
        and array.ndim <= MOST_AXES
        and array.is_contiguous
        and (array.is_small or code.options.sizes is None)
        and Window(place, (0, 0)).takes_vectors(1, VECTOR_BYTES // array.dtype.itemsize, True)
    )


def _through_a_tile(
    operation: Operation, staged: Staged, array: ArrayValue, at: tuple[Any, ...], fill: Value
) -> Distributed:
    ring, memory = emission().ring, None
    tile = ring.take(operation.site, array, at) if ring else None
    if tile is None:
        memory = emission().arena(operation.threads).take(staged.nbytes, TILE_ALIGNMENT)
        fetch = Fetch(staged, array, at)
        fetch.start(memory.base)
        commit_copies()
        wait_for_copies([staged], 0)
        tile = fetch.tile(memory.base)
    source = InTile(tile.T if staged.is_turned else tile, None if staged.is_reused else memory)
    data = Distributed(staged.dtype, Layout.copied(staged.threads, operation.shape), in_tile=source)
    if staged.stays:
        note("layout", f"{staged.dtype} {operation.shape} stays in shared memory")
        return data
    operation.announce(layout := operation.layout(), staged.dtype)
    data = in_layout(attrs.evolve(data, in_tile=source._replace(single_use=memory)), layout)
    if fill.is_constant and not fill.literal.bits:
        return data
    bounds = Bounds(place_in(array, at, len(layout.axes)), [*map(teams.first, layout.axes)])
    offsets = itertools.product(*(axis.offsets for axis in layout.axes))
    pairs = zip(offsets, data.elements().flat, strict=True)
    filled = (select(bounds.has(offset), value, fill) for offset, value in pairs)
    return Distributed.of(layout, grid_of(filled, layout.counts))


def _as_stored(data: Distributed, dtype: ScalarType) -> Distributed:
    """As for a number, a float can't become an integer unasked."""
    if data.dtype.is_float and dtype.is_integer:
        raise Refusal(
            f"storing {describe(data)} as {dtype} would drop its fractions\n"
            f"Say how to convert it: .astype({dtype}) truncates, and .map(round) rounds."
        )
    return elementwise.converted(data, dtype)


def _kind(reduce: Any) -> str:
    return "store" if reduce is None else choice("reduction", reduce, ("add", "min", "max"))


def _checked_mask(mask: Any) -> Any:
    if type(mask) is Distributed and mask.dtype is not boolean:
        raise Refusal(f"a mask is of booleans, not {describe(mask)}\nCompare it, as in mask != 0.")
    return mask if type(mask) is Distributed else typed(True if mask is None else mask, boolean)


def store(data: Distributed, array: Any, at: Any, mask: Any, reduce: Any) -> None:
    at, kind, mask = _start(array, at, len(data.shape)), _kind(reduce), _checked_mask(mask)
    if any(isinstance(each, int) and each < 0 for each in at[: -len(data.shape)]):
        raise Refusal(
            f"a place in {array.name} doesn't count from the end, so this would store nothing\n"
            f"Index the array first, as in {array.name}[-1]."
        )
    data = _as_stored(data, array.dtype)
    call = elementwise.Call(f"store {array.dtype}", [data, mask, *at, *_numbers(array)])
    operation, place = call.operation, place_in(array, at, len(data.shape))
    if call.shape != data.shape:
        raise Refusal(f"a mask of the shape {mask.shape} doesn't fit {describe(data)}")
    if operation.survey:
        _in_order(operation, array, kind)
        operation.node.wishes.append(_wish(operation, place))
        call.surveyed(lambda *_: None, is_exact=False)
        return
    layout = call.layout
    is_plain = kind == "store" and type(mask) is Value
    is_odd = bool(operation.plan) and is_plain and mask.const and odd_rows.are_odd(place, layout)
    if operation.plan and not is_odd and _wastes_sectors(layout, place):
        layout = _best_layout(data.threads, data.shape, place)
    data, flags = in_layout(data, layout), call.grid(mask, layout)
    _in_order(operation, array, kind)
    if is_odd:
        odd_rows.write(place, data)
        mark_access(_Access.of(array, kind))  # it ends after a barrier of its own
    elif is_plain:
        moves.write(place, data, mask)
    else:
        moves.each_element(place, data, flags, lambda *e: _put(kind, *e))


def _put(kind: str, pointer: _access.Pointer, value: Value) -> None:
    if kind == "store":
        _access.store(pointer, [value])
    else:
        reduce_into(kind, pointer, value)


def _wastes_sectors(layout: Layout, place: Place) -> bool:
    """Whether a warp's stores fill only parts of sectors, where another layout would fill them."""
    array = place.array
    if type(array) is Tile or array.space != "global":
        return False
    axis = layout.axes[moves.contiguous_axis(array)]
    reached = axis.run
    for digit in axis.digits:
        reached *= digit.size if digit.weight == reached and digit.stride < WARP_SIZE else 1
    itemsize: int = array.dtype.itemsize
    is_large = math.prod(layout.shape) * itemsize >= VECTOR_BYTES * layout.threads
    return is_large and reached * itemsize < _SECTOR_BYTES <= axis.size * itemsize


def check_indices(name: str, rank: int, indices: Sequence[Any]) -> None:
    if len(indices) != rank:
        raise Refusal(
            f"{name} has {rank} axes, and needs an index for each here, not "
            f"{len(indices)}\nFor whole rows, pass (rows[:, None], team.arange(width))."
        )
    for each in indices:
        if type(each) is not Distributed:
            as_index(each)
        elif not each.dtype.is_integer:
            advice = "Convert it with .astype" if each.dtype.is_float else "Choose with np.where"
            raise Refusal(f"an index must be an integer, not {describe(each)}\n{advice}.")


def gather(threads: int, array: Any, indices: Sequence[Any], mask: Any, fill: Any) -> Distributed:
    check_indices(array.name, array.ndim, indices)
    filler, operands = checked_fill(fill, array.dtype), [_checked_mask(mask), *indices]
    if not any(type(each) is Distributed and each.threads == threads for each in operands):
        raise Refusal(
            f"gather needs a fragment of the {teams.team_name(threads)} among its indices\n"
            "Index the array to read one element."
        )
    call = elementwise.Call("gather", [*operands, filler, *_numbers(array)])
    if call.operation.survey:
        return call.surveyed(lambda *_: filler, is_exact=False)  # type: ignore[no-any-return]
    wanted, *grids = (call.grid(each, call.layout) for each in operands)
    _in_order(call.operation, array, "load")
    return gathered(call, array, grids, wanted, filler)


def gathered(
    call: elementwise.Call, array: Any, indices: Sequence[Grid], mask: Any, fill: Value
) -> Distributed:
    def read(wanted: Value, *at: Any) -> Any:
        if builder().options.checked or wanted.is_constant:  # a check must be skipped too
            return elementwise.where(lambda: array[at], fill)(wanted)
        return _access.load(guarded(array.element(at), wanted), array.dtype, fill=fill)[0]

    grids = [mask, teams.real_elements(call.layout), *indices]
    results = elementwise.applied(lambda a, b, *at: read(a & b, *at), grids, is_exact=False)
    return call.finished(results)  # type: ignore[no-any-return]


def scatter(data: Distributed, array: Any, indices: Sequence[Any], mask: Any, reduce: Any) -> None:
    check_indices(array.name, array.ndim, indices)
    kind, data = _kind(reduce), _as_stored(data, array.dtype)
    call = elementwise.Call("scatter", [data, _checked_mask(mask), *indices, *_numbers(array)])
    if not call.operation.survey:
        call.grids()  # the barriers of any conversions come before this access, not after it
    _in_order(call.operation, array, kind)

    def write(value: Value, wanted: Value, *at: Any) -> None:
        put = elementwise.where(
            lambda: _put(kind, array.element(at[: array.ndim], True), value), None
        )
        put(wanted)

    elementwise.for_each(write, call, with_indices=False)

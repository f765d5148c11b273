"""NumPy's functions on fragments, with NumPy's signatures."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, f32, i64, scalar_type
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, constant
from kaio.dsl._fragments import _accesses as accesses
from kaio.dsl._fragments import _monoids as monoids
from kaio.dsl._fragments import _products as products
from kaio.dsl._fragments import _rearranging as rearranging
from kaio.dsl._fragments._distributed import Distributed, Formula
from kaio.dsl._fragments._elementwise import Call, converted, pure
from kaio.dsl._fragments._linear import Linear
from kaio.dsl._fragments._operation import Operation, as_scalar, team_of
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._emission import phase
from kaio.dsl._fragments._planning._layout import Shape
from kaio.dsl._fragments._reductions import Monoid, reduced, scanned
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._memory._allocate import constant_shape
from kaio.dsl._python._calls import call
from kaio.dsl._python._operators import binary
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import describe, promote, storable
from kaio.dsl._tensor_cores._requirements import flag, whole_number
from kaio.dsl._thread_arrays._array import Grid, grid_of

#: No team has the registers for more elements than this.
_MOST_ELEMENTS = 1 << 18


def checked_shape(shape: Any) -> Shape:
    sizes = constant_shape(shape)
    if not 0 < math.prod(sizes) <= _MOST_ELEMENTS:
        raise Refusal(
            f"a fragment has 1 to {_MOST_ELEMENTS:,} elements, so its shape can't be {sizes}\n"
            "Loop over parts that are smaller."
        )
    return sizes


def full(threads: int, shape: Shape, value: Value) -> Distributed:
    phase()
    formula = Formula(lambda at: grid_of([value], (1,) * len(at)))
    return Operation(threads, shape, "full", scalars=[value]).formula(value.dtype, formula)


def counting(threads: int, shape: Shape, axis: int) -> Distributed:
    """Return each element's index along an axis."""
    phase()

    def evaluate(at: Sequence[Grid]) -> Grid:
        return grid_of(map(Linear.of, at[axis].flat), at[axis].shape)

    formula = Formula(evaluate, 0, constant(0, i64), shape[axis])
    return Operation(threads, shape, "arange", axis).formula(i64, formula)


def _axis(a: Distributed, axis: Any, extra: int = 0) -> int:
    rank = len(a.shape) + extra
    return whole_number(axis, f"an axis of {describe(a)}", -rank, rank - 1) % rank


def _axes(a: Distributed, axis: Any) -> tuple[int, ...]:
    given = range(len(a.shape)) if axis is None else axis if type(axis) is tuple else [axis]
    found = sorted(_axis(a, each) for each in given)
    if len({*found}) < len(found) or not found:
        raise Refusal(f"axis={axis} must name at least one axis, and none twice")
    return tuple(found)


def reduce(monoid: Monoid, operands: Sequence[Distributed], axis: Any, keepdims: Any) -> list[Any]:
    phase()
    axes = _axes(operands[0], axis)
    if flag(keepdims, "keepdims") or len(axes) < len(operands[0].shape):
        return reduced(monoid, operands, axes, keepdims)
    return [*map(as_scalar, reduced(monoid, operands, axes, keeps=True))]


def scan(monoid: Monoid, operands: Sequence[Distributed], axis: Any) -> list[Distributed]:
    phase()
    if axis is None:
        operands, axis = [*map(ravel, operands)], 0
    return scanned(monoid, operands, _axis(operands[0], axis))


def _stated(dtype: Any) -> ScalarType | None:
    return None if dtype is None else scalar_type(dtype)


def _total(
    name: str, a: Distributed, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Any:
    return reduce(monoids.builtin(name, a.dtype, _stated(dtype)), [a], axis, keepdims)[0]


def _extreme(name: str, a: Distributed, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(monoids.builtin(name, a.dtype), [a], axis, keepdims)[0]


def _position(name: str, a: Distributed, axis: Any = None, *, keepdims: Any = False) -> Any:
    axis = axis if axis is None else _axis(a, axis)
    return reduce(monoids.position_of(name, a.dtype), [a], axis, keepdims)[0]


def _running(name: str, a: Distributed, axis: Any = None, dtype: Any = None) -> Distributed:
    return scan(monoids.builtin(name, a.dtype, _stated(dtype)), [a], axis)[0]


def _on_each(function: Callable[..., Any], *operands: Any) -> Any:
    return pure(function, operands) if Distributed in map(type, operands) else function(*operands)


def _real_types(a: Distributed, dtype: Any) -> tuple[ScalarType, ScalarType]:
    """Return the type that an average is worked out in, and the type of the result."""
    is_real = a.dtype.is_float and a.dtype.bits > 8
    result = _stated(dtype) or (a.dtype if is_real else builder().options.default_float)
    return promote(result, f32), result


def mean(a: Distributed, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    (wide, result), count = _real_types(a, dtype), math.prod(a.shape[at] for at in _axes(a, axis))
    total = _total("sum", a, axis, None if a.dtype.is_integer else wide, keepdims=keepdims)
    return _on_each(lambda each: conversion(conversion(each, wide) / count, result), total)


def _spread(
    finish: Any,
    a: Distributed,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Any:
    (wide, result), count = _real_types(a, dtype), math.prod(a.shape[at] for at in _axes(a, axis))
    centre = mean(a, axis, wide, keepdims=True)
    squares = pure(lambda x, m: (d := conversion(x, wide) - m) * d, [a, centre], "deviation")
    total = _total("sum", squares, axis, keepdims=keepdims)
    return _on_each(lambda each: conversion(call(finish, each / (count - ddof)), result), total)


def transpose(a: Distributed, axes: Any = None) -> Distributed:
    order = tuple(range(len(a.shape)))[::-1] if axes is None else tuple(_axis(a, e) for e in axes)
    if sorted(order) != [*range(len(a.shape))]:
        raise Refusal(f"the axes {axes} are no order of those of {describe(a)}")
    return rearranging.transposed(a, order)


def swapaxes(a: Distributed, axis1: Any, axis2: Any) -> Distributed:
    swap = {_axis(a, axis1): _axis(a, axis2), _axis(a, axis2): _axis(a, axis1)}
    return transpose(a, [swap.get(at, at) for at in range(len(a.shape))])


def reshape(a: Distributed, shape: Any) -> Distributed:
    given = shape if isinstance(shape, tuple | list) else [shape]
    sizes = [whole_number(each, "a size", -1) for each in given]
    return rearranging.reshaped(a, checked_shape(np.empty(a.shape, "V0").reshape(sizes).shape))


def ravel(a: Distributed) -> Distributed:
    return reshape(a, -1)


def item(a: Distributed, key: Any) -> Any:
    parts = key if type(key) is tuple else (key,)
    if Distributed in map(type, parts):
        others = [each for each in parts if type(each) is not Distributed]
        if len(others) < len(parts) - 1 or not all(type(e) is slice or e is ... for e in others):
            return _looked_up(a, parts)
        at = [*map(type, parts)].index(Distributed)
        axis = at - len(parts) if any(each is ... for each in parts[:at]) else at
        return take(item(a, (*parts[:at], slice(None), *parts[at + 1 :])), parts[at], axis)
    part, is_element = rearranging.indexed(a, key)
    return as_scalar(part) if is_element else part


def _looked_up(a: Distributed, indices: Sequence[Any]) -> Distributed:
    phase()
    accesses.check_indices("this fragment", len(a.shape), indices)
    job = Call("look up", indices)
    team_of([a, *job.fragments])
    if job.operation.survey:
        job.operation.use(a)
        return job.surveyed(lambda *_: constant(0, a.dtype), is_exact=False)  # type: ignore[no-any-return]
    grids = job.grids()
    with rearranging.in_shared_memory(a) as memory:
        return accesses.gathered(job, memory, grids, teams.TRUE, constant(0, a.dtype))


def take(a: Distributed, indices: Any, axis: Any = None) -> Any:
    if axis is None:
        a, axis = ravel(a), 0
    along = _axis(a, axis)
    if type(indices) is not Distributed:
        return item(a, (*[slice(None)] * along, indices))
    rank, after = len(a.shape) + len(indices.shape) - 1, len(a.shape) - along - 1

    def own(at: int) -> Distributed:
        place = at if at < along else at + rank - len(a.shape)
        return counting(a.threads, (a.shape[at], *[1] * (rank - place - 1)), 0)

    chosen = item(indices, (..., *[None] * after))
    return _looked_up(a, [chosen if at == along else own(at) for at in range(len(a.shape))])


def take_along_axis(arr: Distributed, indices: Distributed, axis: Any = -1) -> Distributed:
    if axis is None:
        arr, axis = ravel(arr), 0
    rank, along = len(arr.shape), _axis(arr, axis)
    if type(indices) is not Distributed or len(indices.shape) != rank:
        raise Refusal(f"the indices must be a fragment of {rank} axes, not {describe(indices)}")

    def own(at: int) -> Distributed:
        return counting(
            arr.threads, tuple(n if e == at else 1 for e, n in enumerate(arr.shape)), at
        )

    return _looked_up(arr, [indices if at == along else own(at) for at in range(rank)])


def expand_dims(a: Distributed, axis: Any) -> Distributed:
    return rearranging.indexed(a, (*[slice(None)] * _axis(a, axis, extra=1), None))[0]


def squeeze(a: Distributed, axis: Any = None) -> Any:
    sizes = np.squeeze(np.empty(a.shape, "V0"), axis).shape
    return reshape(a, sizes) if sizes else as_scalar(a)


def repeat(a: Distributed, repeats: Any, axis: Any = None) -> Distributed:
    if axis is None:
        a, axis = ravel(a), 0
    at, count = _axis(a, axis), whole_number(repeats, "repeats", 1)
    before, size, after = a.shape[:at], a.shape[at], a.shape[at + 1 :]
    copies = broadcast_to(expand_dims(a, at + 1), (*before, size, count, *after))
    return reshape(copies, (*before, size * count, *after))


def norm(x: Distributed, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    if ord is not None and (ord != 2 or len(_axes(x, axis)) > 1):
        raise Refusal(f"ord={ord} is not available for fragments\nWrite it with abs, sum and max.")
    wide, result = _real_types(x, None)
    squares = pure(lambda each: (v := conversion(each, wide)) * v, [x], "square")
    total = _total("sum", squares, axis, keepdims=keepdims)
    return _on_each(lambda each: conversion(call(np.sqrt, each), result), total)


def broadcast_to(array: Distributed, shape: Any) -> Distributed:
    sizes = checked_shape(shape)
    if np.broadcast_shapes(array.shape, sizes) != sizes:
        raise Refusal(f"{describe(array)} can't be broadcast to {sizes}")
    return pure(lambda value, _: value, [array, full(array.threads, sizes, constant(0, i64))])  # type: ignore[no-any-return]


def _all_fragments(arrays: Any) -> list[Distributed]:
    for each in arrays:
        if type(each) is not Distributed:
            raise Refusal(f"only fragments can be joined with fragments, not {describe(each)}")
    return list(arrays)


def concatenate(arrays: Any, axis: Any = 0) -> Distributed:
    parts = _all_fragments(arrays)
    if axis is None:
        parts, axis = [*map(ravel, parts)], 0
    return rearranging.concatenated(parts, _axis(parts[0], axis))


def stack(arrays: Any, axis: Any = 0) -> Distributed:
    return concatenate([expand_dims(each, axis) for each in _all_fragments(arrays)], axis)


def split(ary: Distributed, indices_or_sections: Any, axis: Any = 0) -> list[Distributed]:
    at = _axis(ary, axis)
    pieces = np.split(np.arange(ary.shape[at]), indices_or_sections)
    keys = (slice(e[0], e[-1] + 1) if e.size else slice(0) for e in pieces)
    return [item(ary, (*[slice(None)] * at, key)) for key in keys]


def roll(a: Distributed, shift: Any, axis: Any = None) -> Distributed:
    if axis is None:
        return reshape(rearranging.rolled(ravel(a), shift, 0), a.shape)
    axes, shifts = (each if isinstance(each, tuple | list) else [each] for each in (axis, shift))
    for at in range(max(len(axes), len(shifts))):
        a = rearranging.rolled(a, shifts[at % len(shifts)], _axis(a, axes[at % len(axes)]))
    return a


def flip(m: Distributed, axis: Any = None) -> Distributed:
    steps = [-1 if at in _axes(m, axis) else 1 for at in range(len(m.shape))]
    return item(m, tuple(slice(None, None, step) for step in steps))  # type: ignore[no-any-return]


def full_like(a: Distributed, fill_value: Any, dtype: Any = None) -> Distributed:
    return full(a.threads, a.shape, storable(fill_value, _stated(dtype) or a.dtype))


def _triangle(keeps: str, m: Distributed, k: Any = 0) -> Distributed:
    rows, columns = (counting(m.threads, (m.shape * 2)[-2:], at) for at in (0, 1))
    zero, k = constant(0, m.dtype), as_index(k, "k")

    def kept(value: Value, row: Value, column: Value, diagonal: Any) -> Any:
        return call(np.where, call(getattr(np, keeps), column - row, diagonal), value, zero)

    return pure(kept, [m, rows, columns, k])  # type: ignore[no-any-return]


def matmul(a: Any, b: Any, sums: Any = None, tf32: bool = False) -> Any:
    """Return `a @ b + sums`."""
    for each in (a, b):
        if type(each) is not Distributed:
            raise Refusal(
                f"a fragment is multiplied with a fragment, not with {describe(each)}\n"
                "Load that with the team's load, from global or shared memory."
            )
    products.require_matching(a, b)
    dtype = products.sums_type(products.operand_types(a.dtype, b.dtype)[0])
    if len(a.shape) == len(b.shape) == 2:
        fuses = type(sums) is Distributed and sums.shape == (a.shape[0], b.shape[1])
        if fuses and promote(sums.dtype, dtype) is dtype:
            return products.multiplied(a, b, converted(sums, dtype), tf32)
        result = products.multiplied(a, b, None, tf32)
    elif 1 in (len(a.shape), len(b.shape)):
        is_left = len(b.shape) > 1
        factors = [expand_dims(a, -1) if is_left else a, b]
        terms = pure(lambda x, y: conversion(x, dtype) * conversion(y, dtype), factors, "terms")
        result = _total("sum", terms, -2 if is_left else -1, dtype)
    else:
        rank = max(len(a.shape), len(b.shape))
        count = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])[0]

        def matrix(x: Distributed, at: int) -> Any:
            return item(x, at % x.shape[0]) if len(x.shape) == rank else x

        result = stack([matmul(matrix(a, at), matrix(b, at), None, tf32) for at in range(count)])
    return result if sums is None else _on_each(functools.partial(binary, "add"), sums, result)


def dot(a: Any, b: Any) -> Any:
    if max(len(getattr(each, "shape", ())) for each in (a, b)) > 2:
        raise Refusal("np.dot takes fragments of one or two axes\nFor batches, write a @ b.")
    return matmul(a, b)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_total, name) for name in ("sum", "prod")},
    **{name: functools.partial(_extreme, name) for name in ("max", "min", "any", "all")},
    **{name: functools.partial(_position, name) for name in ("argmax", "argmin")},
    **{f"cum{name}": functools.partial(_running, name) for name in ("sum", "prod")},
    **{each.__name__: each for each in (mean, transpose, swapaxes, reshape, ravel, expand_dims)},
    **{each.__name__: each for each in (broadcast_to, concatenate, stack, split, roll, flip)},
    **{
        each.__name__: each
        for each in (take, take_along_axis, full_like, dot, squeeze, repeat, norm)
    },
    "amax": functools.partial(_extreme, "max"),
    "amin": functools.partial(_extreme, "min"),
    "var": functools.partial(_spread, np.positive),
    "std": functools.partial(_spread, np.sqrt),
    "tril": functools.partial(_triangle, "less_equal"),
    "triu": functools.partial(_triangle, "greater_equal"),
    "matmul": lambda a, b, /: matmul(a, b),
    "outer": lambda a, b: pure(functools.partial(binary, "mul"), [reshape(a, (-1, 1)), ravel(b)]),
    "zeros_like": lambda a, dtype=None: full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: full_like(a, 1, dtype),
    "astype": lambda x, dtype, /: converted(x, scalar_type(dtype)),
    "round": lambda a: pure(functools.partial(call, np.rint), [a]) if a.dtype.is_float else a,
    "copy": lambda a: a,
}

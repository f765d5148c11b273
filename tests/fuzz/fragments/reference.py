"""What a team's functions and a fragment's own methods mean, on NumPy arrays."""

import functools
import types

import numpy as np

from kaio import f32, f64, i32

_COMBINE = {"add": np.add, "min": np.minimum, "max": np.maximum}


def _places(array, at, shape):
    """Return the index of each element of a box, and whether the array has it."""
    shape = (1,) * (array.ndim - len(shape)) + tuple(shape)
    index = [grid + start for grid, start in zip(np.indices(shape), at, strict=True)]
    inside = [(each >= 0) & (each < size) for each, size in zip(index, array.shape, strict=True)]
    return index, np.all(inside, 0)


def _write(array, index, values, mask, reduce):
    *index, values, mask = np.broadcast_arrays(*index, values, mask)
    key, values = tuple(each[mask] for each in index), values[mask].astype(array.dtype)
    if reduce:
        _COMBINE[reduce].at(array, key, values)
    else:
        array[key] = values


class Fragment(np.ndarray):
    def __array_wrap__(self, result, context=None, return_scalar=False):
        return result.view(Fragment) if result.ndim else result[()]

    def __array_function__(self, function, kinds, args, kwargs):
        result = super().__array_function__(function, kinds, args, kwargs)
        return result.view(Fragment) if type(result) is np.ndarray and result.ndim else result

    def __matmul__(self, other):
        wide = np.int32 if self.dtype.kind in "iu" else np.promote_types(self.dtype, np.float32)
        return np.matmul(self.astype(wide), other.astype(wide))

    def __iadd__(self, other):
        return self + other

    def store(self, array, at, mask=True, reduce=None):
        index, inside = _places(array, at, self.shape)
        _write(array, index, np.asarray(self), inside & np.asarray(mask), reduce)

    def scatter(self, array, indices, mask=True, reduce=None):
        _write(array, map(np.asarray, indices), np.asarray(self), np.asarray(mask), reduce)

    def map(self, function, *others):
        return np.vectorize(function)(self, *others).view(Fragment)

    def for_each(self, function):
        for index in np.ndindex(self.shape):
            function(self[index], *index)

    def reduce(self, function, axis, keepdims):
        combine = functools.partial(functools.reduce, function)
        found = np.apply_along_axis(combine, axis, np.asarray(self))
        return (np.expand_dims(found, axis) if keepdims else found).view(Fragment)

    def scan(self, function, axis):
        combine = np.frompyfunc(function, 2, 1)
        return combine.accumulate(self.astype(object), axis).astype(self.dtype)

    def to_threads(self):
        return self


def load(array, at, shape, fill=0):
    index, inside = _places(array, at, shape)
    found = np.full(inside.shape, fill, array.dtype)
    found[inside] = array[tuple(each[inside] for each in index)]
    return found.reshape(shape).view(Fragment)


def gather(array, indices, mask, fill):
    *index, mask = np.broadcast_arrays(*map(np.asarray, (*indices, mask)))
    found = np.full(mask.shape, fill, array.dtype)
    found[mask] = array[tuple(each[mask] for each in index)]
    return found.view(Fragment)


def _add(array, index, value):
    array[index] += value


TEAM = types.SimpleNamespace(
    load=load,
    gather=gather,
    full=lambda shape, value, dtype: np.full(shape, value, dtype).view(Fragment),
    arange=lambda size: np.arange(size).view(Fragment),
    from_threads=lambda value: value,
)
KAIO = types.SimpleNamespace(
    range=lambda *bounds, stages=None: range(*bounds),
    dot=lambda a, b, sums, tf32: sums + a @ b,
    atomic=types.SimpleNamespace(add=_add),
)
WIDE = {"i8": i32, "i32": i32, "f64": f64, "f32": f32, "f16": f32, "bf16": f32}

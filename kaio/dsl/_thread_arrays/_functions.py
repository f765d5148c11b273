"""NumPy's functions and methods of whole arrays, as a kernel runs them on run-time values."""

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, scalar_type
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import is_number, semantics
from kaio.dsl._flow._made_arrays import holds_only_constants
from kaio.dsl._memory._allocate import local
from kaio.dsl._memory._arrays import ArrayValue, constant_sizes
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._thread_arrays import _derived as derived
from kaio.dsl._thread_arrays import _linear_algebra as algebra
from kaio.dsl._thread_arrays import _reductions as reductions
from kaio.dsl._thread_arrays import _sorting as sorting
from kaio.dsl._thread_arrays._array import MOST_ELEMENTS, Grid, ThreadArray, grid_of
from kaio.dsl._thread_arrays._made import made_by
from kaio.dsl._thread_arrays._operands import as_array, elements, elementwise, is_array
from kaio.dsl._thread_arrays._reductions import array_of, reduce
from kaio.dsl._thread_arrays._stores import copy_each, store

Function = Callable[..., Any]


def _dtype(stated: Any) -> ScalarType | None:
    return None if stated is None else scalar_type(stated)


def _array(object: Any, dtype: Any = None) -> Any:
    if is_array(object) and dtype is None:
        dtype = object.dtype
    is_local = type(object) is ArrayValue and object.space == "local"
    if is_local and math.prod(shape := object.constant_shape()) > MOST_ELEMENTS:
        copy_each(result := local(dtype, shape), object)
        return result
    return as_array(elements(object), _dtype(dtype))


def _as_it_is(a: Any, dtype: Any = None) -> Any:
    return a if is_array(a) and _dtype(dtype) in (None, a.dtype) else _array(a, dtype)


def _shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else [shape]
    return constant_sizes(sizes, "the shape of this array")


def _on_host(function: Function, shape: Any, dtype: Any = None) -> Any:
    """An array of constants stays NumPy's, unless the kernel changes it."""
    options = {} if dtype is None else {"dtype": scalar_type(dtype).dtype}
    return made_by(function.__name__, function(_shape(shape), **options), options.values())


def _like(function: Function, a: Any, dtype: Any = None) -> Any:
    array = array_of(a)
    return _on_host(function, () if is_number(a) else array.shape, dtype or array.dtype)


def _eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Any:
    def eye(shape: tuple[int, int], **options: Any) -> Any:
        return np.eye(*shape, k, **options)

    return _on_host(eye, (N, N if M is None else M), dtype)


def _arange(*bounds: Any, dtype: Any = None) -> Any:
    options: dict[str, Any] = {} if dtype is None else {"dtype": scalar_type(dtype).dtype}
    found = np.array(range(*constant_sizes(bounds, "the length of this range")), **options)
    return made_by("arange", found, options.values())


def _fill_diagonal(a: Any, val: Any) -> None:
    if type(a) is np.ndarray:
        raise holds_only_constants(a)
    if a.ndim != 2:
        raise Refusal("np.fill_diagonal() takes a matrix here")
    store(_diag(a), ..., val)


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    sizes, value = _shape(shape), _array(fill_value, dtype)
    if math.prod(sizes) <= MOST_ELEMENTS:
        return as_array(np.broadcast_to(elements(value), sizes))
    result = local(array_of(value).dtype, sizes)
    store(result, ..., value)
    return result


def _moving(function: Function) -> Function:
    """Wrap a function of one array that only moves its elements."""

    def moved(a: Any, *args: Any, **kwargs: Any) -> Any:
        def rearrange(grid: Grid) -> Any:
            return function(grid, *args, **kwargs)

        array = array_of(a)
        if isinstance(array, ThreadArray):
            return array.viewed(rearrange)
        indices = np.indices(array.constant_shape())
        results = [*map(rearrange, indices)]
        if results[0].size and np.may_share_memory(results[0], indices):
            return array.rearranged(results)
        return as_array(rearrange(elements(array)), array.dtype)

    return moved


def _joining(function: Function) -> Function:
    def joined(arrays: Any, *args: Any, **kwargs: Any) -> Any:
        return as_array(function([*map(elements, arrays)], *args, **kwargs))

    return joined


def _reshape(a: Any, *shape: Any) -> Any:
    if type(a) is ArrayValue:
        return a.reshape(*shape)
    return _moving(np.reshape)(a, _shape(shape[0] if len(shape) == 1 else shape))


def _transpose(a: Any, *axes: Any) -> Any:
    if type(a) is ArrayValue and not axes:
        return a.T
    return _moving(np.transpose)(a, axes[0] if len(axes) == 1 else axes or None)


def _diag(v: Any, k: int = 0) -> Any:
    if (array := array_of(v)).ndim == 2:
        return _moving(np.diagonal)(array, k)
    values = np.diag(elements(array), k)  # an array of objects is padded with Python's 0
    return as_array(values, array.dtype)


def _triangle(function: Function, m: Any, k: int = 0) -> Any:
    values = elements(array := array_of(m))
    return as_array(np.where(function(np.ones(values.shape, bool), k), values, 0), array.dtype)


def _reducing(reduction: reductions.Reduction, *options: Any) -> Function:
    return lambda a, axis=None, *, keepdims=False: reduce(reduction, a, axis, keepdims, *options)


def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(reductions.sum_, a, axis, keepdims, dtype)


def _spread(is_root: bool) -> Function:
    return lambda a, axis=None, *, ddof=0, keepdims=False: reduce(
        reductions.variance, a, axis, keepdims, ddof, is_root
    )


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = array_of(x)
    is_vector = isinstance(axis, int) or (axis is None and array.ndim == 1)
    if ord not in ((None, 1, 2, math.inf) if is_vector else (None, "fro")):
        raise Refusal(
            f"np.linalg.norm() takes no ord={ord!r} here\n"
            "A vector has the norms 1, 2 and inf, and a matrix has Frobenius's."
        )
    return reduce(reductions.norm, array, axis, keepdims, ord)


def _running(function: Function, a: Any, axis: int | None = None) -> Any:
    array = array_of(a)
    wide, values = reductions.total_type(array.dtype), elements(array)
    terms = grid_of((conversion(each, wide) for each in values.flat), values.shape)
    return as_array(function(terms, axis), array.dtype if array.dtype.is_float else wide)


def _array_equal(a1: Any, a2: Any) -> Any:
    a, b = elements(a1), elements(a2)
    equal = partial(semantics().call, operator.eq)
    return a.shape == b.shape and reduce(reductions.all_, elementwise(equal, a, b), None, False)


def _round(a: Any, decimals: int = 0) -> Any:
    return elementwise(lambda each: semantics().call(round, each, decimals), a)


def _item(a: Any) -> Any:
    values = elements(a)
    if values.size > 1:
        raise ValueError("only an array of one element can become a scalar")
    return values.flat[0]


_REDUCTIONS: dict[str, Function] = {
    "sum": _sum,
    "prod": _reducing(reductions.product),
    "mean": _reducing(reductions.mean),
    "var": _spread(False),
    "std": _spread(True),
    "min": _reducing(reductions.extreme, np.minimum),
    "max": _reducing(reductions.extreme, np.maximum),
    "argmin": _reducing(reductions.position_of_extreme, False),
    "argmax": _reducing(reductions.position_of_extreme, True),
    "any": _reducing(reductions.any_),
    "all": _reducing(reductions.all_),
    "cumsum": partial(_running, np.cumsum),
    "cumprod": partial(_running, np.cumprod),
    "trace": lambda a: _sum(as_array(np.diagonal(elements(a))), -1),
}
#: Both functions of NumPy and methods of an array.
_SHARED: dict[str, Function] = {
    **_REDUCTIONS,
    "copy": lambda a: _array(a),
    "dot": algebra.dot,
    "reshape": _reshape,
    "transpose": _transpose,
    "ravel": lambda a: _reshape(a, -1) if type(a) is ArrayValue else _moving(np.ravel)(a),
    **{name: _moving(getattr(np, name)) for name in ("repeat", "squeeze", "swapaxes")},
    "round": _round,
    "diagonal": _moving(np.diagonal),
    "argsort": sorting.argsort,
    "take": derived.take,
}
_METHODS: dict[str, Function] = {
    **_SHARED,
    "astype": lambda a, dtype, *, copy=True: (_array if copy else _as_it_is)(a, scalar_type(dtype)),
    "clip": lambda a, min=None, max=None: semantics().call(np.clip, a, min, max),
    "fill": lambda a, value: store(a, ..., value),
    "flatten": lambda a: as_array(elements(a).ravel(), a.dtype),
    "item": _item,
    "sort": lambda a, axis=-1, kind=None: store(a, ..., sorting.sort(a, axis)),
    "tolist": lambda a: elements(a).tolist(),
}
_FUNCTIONS: dict[str, Function] = {
    **_SHARED,
    "array": _array,
    "asarray": _as_it_is,
    **{name: partial(_on_host, getattr(np, name)) for name in ("zeros", "ones")},
    **{f"{name}_like": partial(_like, getattr(np, name)) for name in ("zeros", "ones")},
    "empty": partial(_on_host, np.zeros),
    "empty_like": partial(_like, np.zeros),
    "full": _full,
    "full_like": lambda a, fill_value, dtype=None: _full(
        array_of(a).shape, fill_value, dtype or array_of(a).dtype
    ),
    "eye": _eye,
    "identity": lambda n, dtype=None: _eye(n, dtype=dtype),
    "diag": _diag,
    **{name: partial(_triangle, getattr(np, name)) for name in ("tril", "triu")},
    **{
        name: getattr(derived, name)
        for name in (
            "allclose",
            "append",
            "diff",
            "inner",
            "isclose",
            "ix_",
            "linspace",
            "matrix_power",
            "ptp",
            "vdot",
        )
    },
    "sort": sorting.sort,
    "median": sorting.median,
    "around": _round,
    **{
        name: _moving(getattr(np, name))
        for name in ("roll", "flip", "tile", "expand_dims", "moveaxis", "broadcast_to")
    },
    "arange": _arange,
    "fill_diagonal": _fill_diagonal,
    **{
        name: _joining(getattr(np, name))
        for name in ("concatenate", "stack", "hstack", "vstack", "column_stack")
    },
    "amin": _REDUCTIONS["min"],
    "amax": _REDUCTIONS["max"],
    "count_nonzero": _reducing(reductions.count_nonzero),
    "array_equal": _array_equal,
    "matmul": algebra.matmul,
    "outer": algebra.outer,
    "cross": algebra.cross,
    "norm": _norm,
    "det": algebra.det,
    "inv": algebra.inv,
    "solve": algebra.solve,
}


def _checked(label: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise Refusal(f"{label} of run-time values: {error}") from None
    return function(*args, **kwargs)


def function_for(original: Any) -> Function | None:
    """Return what a kernel runs in place of a function of `numpy` or `numpy.linalg`."""
    name = getattr(original, "__name__", "")
    home = np if getattr(np, name, None) is original else np.linalg
    # The other functions of np.linalg differ from their namesakes.
    is_same = home is np or not hasattr(np, name) or name in ("cross", "matmul")
    is_known = is_same and name in _FUNCTIONS and getattr(home, name, None) is original
    return partial(_checked, f"{home.__name__}.{name}()", _FUNCTIONS[name]) if is_known else None


def method_of(array: Any, name: str) -> Function | None:
    return partial(_checked, f".{name}()", _METHODS[name], array) if name in _METHODS else None

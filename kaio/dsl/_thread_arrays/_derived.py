"""NumPy's functions that are short formulas in the others, written as kernel code."""

from typing import Any

import numpy as np

from kaio.dsl._core._device_function import device_function


@device_function
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = _as_floats(a), _as_floats(b)
    close = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@device_function
def _as_floats(a: Any) -> Any:
    return (np.asarray(a) if isinstance(a, list | tuple) else a) * 1.0


@device_function
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@device_function
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    if axis is None:
        return np.hstack([_flat(arr), _flat(values)])
    return np.concatenate([arr, values], axis)


@device_function
def _flat(a: Any) -> Any:
    return a.flatten() if isinstance(a, np.ndarray) else np.array([a]).flatten()


@device_function
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    x = np.array(a).swapaxes(axis, 0)
    for _ in tuple(range(n)):
        x = x[1:] != x[:-1] if x.dtype.kind == "b" else x[1:] - x[:-1]
    return x.swapaxes(axis, 0)


@device_function
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@device_function
def vdot(a: Any, b: Any, /) -> Any:
    x, y = np.asarray(a), np.asarray(b)
    return x @ y if x.ndim == y.ndim == 1 else x.flatten() @ y.flatten()


@device_function
def inner(a: Any, b: Any, /) -> Any:
    return np.dot(a, np.transpose(b))


@device_function
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    x = np.asarray(a)
    if axis is None:
        return (x if x.ndim == 1 else x.flatten())[(indices,)]
    return x[(slice(None),) * range(x.ndim)[axis] + (indices,)].copy()


@device_function
def ix_(*args: Any) -> Any:
    last = len(args) - 1
    return tuple([np.array(e).reshape(-1, *[1] * (last - at)) for at, e in enumerate(args)])


@device_function
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    first, last = _as_floats(start), _as_floats(stop)
    step = (last - first) / max(num - endpoint, 1)
    ends = [last] if endpoint and num > 1 else []
    return np.array([first + k * step for k in range(num - len(ends))] + ends)


@device_function
def matrix_power(a: Any, n: Any) -> Any:
    base = np.linalg.inv(a) if n < 0 else np.array(a)
    found = np.eye(len(base), dtype=base.dtype)
    for _ in range(abs(n)):
        found = found @ base
    return found

"""Follows the NumPy arrays that a kernel makes, and replaces those that need run-time values."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kaio._types._dtypes import BY_NUMPY_DTYPE, ScalarType, f64
from kaio.dsl._flow._made_arrays import MadeArray, origin_of, owner
from kaio.dsl._flow._state import Trace, current
from kaio.dsl._memory._allocate import local, table
from kaio.dsl._thread_arrays._array import MOST_ELEMENTS
from kaio.dsl._thread_arrays._operands import as_array, elements
from kaio.dsl._thread_arrays._stores import copy_each


def made_by(name: str, array: np.ndarray[Any, Any], given: Iterable[Any]) -> Any:
    """Return what stands for the result of a host function or operator, which got `given`."""
    trace, memory = current(), owner(array)
    is_new = id(memory) not in trace.made_arrays and id(array) not in trace.captures.outside
    if not is_new or trace.captures.buffers.shares_memory(array):
        return array
    maker, is_stated = (trace.code.loc(), name), any(_states_a_dtype(trace, e) for e in given)
    trace.made_arrays[id(memory)] = MadeArray(memory, maker, is_stated)
    dtype = BY_NUMPY_DTYPE.get(array.dtype)
    if maker not in trace.code.options.array_makers or not (dtype and array.ndim and array.size):
        return array
    if name.startswith("empty"):  # the same kernel must always give the same code
        array = np.zeros_like(array)
    if dtype is f64 and not is_stated:
        dtype = trace.code.options.default_float
    # A run-time slice needs memory, so its refusal asks for that.
    if array.size <= MOST_ELEMENTS and (maker, "local") not in trace.code.options.array_makers:
        own = as_array(elements(array), dtype)
        trace.made_arrays[id(own.storage)] = MadeArray(own.storage, (maker, "local"), is_stated)
        return own
    result = local(dtype, array.shape)
    if len(set(np.frombuffer(array.tobytes(), f"V{array.itemsize}").tolist())) == 1:
        result[...] = array.flat[0]
    else:
        copy_each(result.reshape(-1), table(array.astype(dtype.dtype).ravel()))
    return result


def _states_a_dtype(trace: Trace, item: Any) -> bool:
    if made := origin_of(trace, item):
        return made.has_stated_dtype
    if isinstance(item, str):
        return item not in ("C", "F", "A", "K", "ij", "xy")
    return isinstance(item, type | np.dtype | ScalarType)

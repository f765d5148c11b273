"""Records which captured objects are read by Python's operators and by kaio's own functions."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from kaio.dsl._core._value import Value
from kaio.dsl._flow._made_arrays import makers_of
from kaio.dsl._flow._state import Trace, active_trace, current
from kaio.dsl._flow._untracked import check_position
from kaio.dsl._host._reach import Reach
from kaio.dsl._memory._allocate import table, table_bytes
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._rewrite._user_code import is_traceable

_WITHOUT_STATE = {Value, int, float, bool, str, tuple, list, dict, type(None)}
#: The special methods that look up one part of an object. Only that part is recorded, afterwards.
_LOOKUPS = {
    *("__getattribute__", "__getattr__", "__getitem__", "__get__"),
    *("__setattr__", "__setitem__", "__set__"),
}


def before_use(item: Any, method: str) -> None:
    """Call before Python's protocol looks for a special method of `item`."""
    if type(item) in _WITHOUT_STATE or (trace := active_trace.get(None)) is None:
        return
    captures = trace.captures
    if id(item) not in captures.outside:
        check_position(trace, item)
    elif id(item) in captures.buffers.reached:
        if method == "__len__":
            captures.buffers.read_layout(item)
        elif method not in _LOOKUPS:
            captures.buffers.read(item)
    elif method not in _LOOKUPS:
        found = getattr(type(item), method, None)
        if type(found) is FunctionType and not is_traceable(found):
            Reach(captures, [item]).read_buffers()


def after_item(trace: Trace, holder: Any, key: Any, value: Any) -> None:
    """Call after taking an item of `holder` at a compile-time key."""
    captures = trace.captures
    if captures.buffers.reached:
        read_buffers(trace, (key,))
    if id(holder) in captures.outside:
        captures.add(value)
        if id(holder) in captures.buffers.reached:
            captures.buffers.read_part(holder, value, key)
        elif not isinstance(holder, tuple | list | dict):
            Reach(captures, [holder])


def read_buffers(trace: Trace, items: Sequence[Any]) -> None:
    """Note that kaio's own code reads the captured buffers among `items` and their items."""
    buffers = trace.captures.buffers
    for item in items if buffers.reached else ():
        if type(item) in (tuple, list):
            for each in item:
                buffers.read(each)
        else:
            buffers.read(item)


def captured_table(data: np.ndarray[Any, Any]) -> ArrayValue:
    """Copy a captured NumPy array into the module, and have launches watch its contents."""
    trace = current()
    content = trace.table_bytes.get(id(data)) or table_bytes(data)
    if id(data) in trace.captures.outside:  # the kernel can't write to it
        trace.table_bytes[id(data)] = content
    trace.captures.buffers.read(data)
    view = table(data, content)
    trace.code.table_makers.setdefault(view.roots, set()).update(makers_of([data]))
    return view

"""A loop over a slice such as `a[i : i + 3]`, which is shorter only at the ends of its array.

It is traced twice: for a whole slice, where the count of trips is known, and for any other.
"""

from collections.abc import Callable
from typing import Any

from kaio import ir
from kaio.dsl._core._builder import flatten
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._flow._carry import Checkpoint
from kaio.dsl._flow._frame import Frame, Signal
from kaio.dsl._memory._arrays import ArrayValue


def loop_over_window(frame: Frame, items: Any, loop: Callable[[Any], Signal]) -> Signal:
    trace, code = frame.trace, frame.trace.code
    if type(items) is not ArrayValue or not (items.sliced and code.options.sizes):
        return loop(items)
    if trace.is_in_partial_window or not trace.may_speculate:
        return loop(items)
    point, start, declared = Checkpoint(frame), len(code.body), len(code.variables)
    try:
        window = items.as_whole_window()
    except Refusal:  # its bounds were computed on a path that does not always lead here
        window = None
    if window is None or window[0].is_constant:
        return loop(items)
    is_whole, whole = window

    def partial() -> Signal:
        trace.is_in_partial_window = True
        try:
            return loop(items.sliced_again())
        finally:
            trace.is_in_partial_window = False

    trace.has_speculated = True
    signal = frame.if_(partial, (lambda: is_whole, lambda: loop(whole)))
    # Threads that work together must stay on one path, and share one set of arrays.
    forms = (each.form for each in flatten(code.body[start:]) if type(each) is ir.Instr)
    is_shared = any(each.space != "global" for each in code.variables[declared:])
    if is_shared or any(form.scope != "thread" for form in forms):
        point.roll_back()
        return loop(items)
    return signal

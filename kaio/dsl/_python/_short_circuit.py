"""`and` and `or`, whose later operands are traced inside a run-time branch."""

from collections.abc import Callable, Sequence
from typing import Any

from kaio._types._dtypes import boolean
from kaio.dsl._core._value import Value, constant
from kaio.dsl._flow._frame import Frame
from kaio.dsl._python._hooks import truth
from kaio.dsl._scalar._signs import joined


def short_circuit(frame: Frame, stop_on: bool, value: Any, *later: Callable[[], Any]) -> Any:
    """`or` if `stop_on` is True, else `and`."""
    for position, following in enumerate(later):
        condition = truth(value)
        if isinstance(condition, Value):
            # A boolean that stops the chain is known to equal `stop_on`.
            is_flag = type(value) is Value and value.dtype is boolean
            kept = constant(stop_on, boolean).but(weak=value.weak) if is_flag else value
            return _either(frame, stop_on, condition, kept, later[position:])
        if condition is stop_on:
            break
        value = following()
    return value


def _either(
    frame: Frame, stop_on: bool, condition: Value, kept: Any, later: Sequence[Callable[[], Any]]
) -> Any:
    """Return `kept` where `condition` stops a chain of `and` or `or`, and else its rest."""

    def rest() -> Any:
        frame.last_operand = short_circuit(frame, stop_on, later[0](), *later[1:])
        return frame.last_operand

    arms = (lambda: kept, rest)
    result = frame.choose(condition, *(arms if stop_on else arms[::-1]))
    if type(result) is Value and result.dtype is boolean:
        last = frame.last_operand
        more = last.implies[not stop_on] if type(last) is Value else ()
        facts = joined(condition.implies[not stop_on], more)
        return result.but(implies=(facts, ()) if stop_on else ((), facts))
    return result

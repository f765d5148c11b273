"""The hooks: each `hook("name", ...)` of the rewriter becomes a call of that name here."""

# ruff: noqa: F401

from builtins import slice
from collections.abc import Callable
from functools import partial
from typing import Any

from kaio._types._dtypes import ScalarType
from kaio.dsl._core._refusal import usable
from kaio.dsl._flow._declared import converted, declare, hint, hint_of, kept
from kaio.dsl._flow._frame import FunctionText, Jump, current_frame, run
from kaio.dsl._flow._identity import as_key
from kaio.dsl._flow._mutation import before_outside_assignment
from kaio.dsl._python._attributes import attribute, imported, set_attribute
from kaio.dsl._python._builtins import fold
from kaio.dsl._python._calls import call
from kaio.dsl._python._comparisons import chain, compare
from kaio.dsl._python._hooks import (
    assign,
    carried,
    caught,
    collected,
    delete,
    item,
    iterate,
    negation,
    raising,
    set_item,
    static_condition,
    stored,
    truth,
    unpackable,
    unsupported,
)
from kaio.dsl._python._iteration import looped_over
from kaio.dsl._python._loops import for_, while_
from kaio.dsl._python._operators import (
    accumulate,
    accumulate_before_rounding,
    before_rounding,
    binary,
    call_before_rounding,
    fused,
    in_place,
    matrix_product,
    product,
    square,
    unary,
)
from kaio.dsl._python._patterns import match_
from kaio.dsl._python._short_circuit import short_circuit
from kaio.dsl._python._text import assert_, formatted, join

BREAK, CONTINUE = Jump.BREAK, Jump.CONTINUE


def renamed(origin: FunctionText | None, name: str) -> FunctionText | None:
    return origin and FunctionText(name, origin.file, origin.lines)


def decorator(function: Any) -> Callable[[Any], Any]:
    return partial(call, function)


class Managed:
    """A context manager whose methods are traced."""

    def __init__(self, manager: Any) -> None:
        self._manager = usable(manager)

    def __enter__(self) -> Any:
        return call(type(self._manager).__enter__, self._manager)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        if error is None or isinstance(error, Exception):
            return call(type(self._manager).__exit__, self._manager, kind, error, traceback)
        return False

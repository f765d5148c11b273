"""The tables of what a kernel runs in place of Python's own functions.

`_builtins` and `_wrappers` fill them. They are above `_calls`, which looks things up here.
"""

from collections.abc import Callable, Mapping
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from kaio._torch_hooks import unpatched

Function = Callable[..., Any]

#: Replacements for single functions and classes, by the original's id.
BY_IDENTITY: dict[int, Function] = {}
#: For a type of callable, a rule that returns the replacement of one, or None to leave it alone.
BY_TYPE: dict[type, Callable[[Any], Function | None]] = {}


def register(replacements: Mapping[Any, Function]) -> None:
    """Add replacements by their originals, which must live as long as the process."""
    BY_IDENTITY.update((id(unpatched(original)), each) for original, each in replacements.items())


def is_maths(function: Any) -> bool:
    if type(function) is BuiltinFunctionType and function.__module__ == "math":
        return True
    return type(function) is np.ufunc or function is np.where or function is np.clip


def is_replaced(function: Any) -> bool:
    return id(function := unpatched(function)) in BY_IDENTITY or is_maths(function)

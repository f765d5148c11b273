"""Lets kaio write parts of itself as kernel code."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from kaio.dsl._core._value import semantics

F = TypeVar("F", bound=Callable[..., Any])


def device_function(function: F) -> F:
    """Mark one of kaio's own functions as kernel code, so that it may branch at run time."""

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        return semantics().traceable(function, library=True)(*args, **kwargs)

    return traced  # type: ignore[return-value]

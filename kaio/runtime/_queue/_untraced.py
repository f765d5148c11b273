"""Keeps torch.compile out of the runtime: each call becomes a graph break, and runs eagerly.

Dynamo traces the functions that compiled code calls. After a graph break, it also traces each new
Python frame. So a function must both cause a break and hide the frames below it.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from kaio._torch_hooks import dynamo_is_active, hide_from_dynamo, mark_graph_break

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)

_WHY = (
    "kaio's launches and copies run outside the graph. To put a kernel in it, use "
    "kaio.torch.custom_op"
)
#: The special methods that reach the device.
_SPECIAL = "__enter__", "__exit__", "__getitem__", "__dlpack__"


def graph_break(function: _Function) -> _Function:
    """Make a call of this function a graph break. That is free, but doesn't hide its frames."""
    mark_graph_break(function, _WHY)
    return function


under_dynamo = graph_break(dynamo_is_active)


@functools.cache
def dynamo_bypass() -> Any:
    """Return a function of `(f, args, kwargs)` that calls `f` with torch.compile disabled."""
    return sys.modules["torch"].compiler.disable(lambda f, args, kwargs: f(*args, **kwargs))


class Cover:
    """Hides a generated function and all that it calls from dynamo, at no cost for later calls.

    Once dynamo is imported, and as long as `is_open`, that function must first call
    `must_fall_back`.
    """

    def __init__(self) -> None:
        self.is_open = True
        self._was_seen = False

    @graph_break
    def must_fall_back(self) -> bool:
        """Hide the caller's code if possible. Return True if it must use an `untraced` fallback."""
        watched = under_dynamo()
        # Don't mark code that dynamo has seen, since torch.compiler.reset() would unmark it.
        self._was_seen |= watched
        if not self._was_seen:
            hide_from_dynamo(sys._getframe(1).f_code)
            self.is_open = False
        return watched


def untraced(function: _Function) -> _Function:
    """Make a function a graph break, and hide all that it calls."""

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        try:
            watched = under_dynamo()
        finally:
            pass  # after a graph break inside `try`, dynamo skips the whole frame
        return dynamo_bypass()(function, args, kwargs) if watched else function(*args, **kwargs)

    return graph_break(entry)  # type: ignore[return-value]


def untraced_methods(cls: _Class, quick: Collection[str] = ()) -> _Class:
    """Make a class's public methods `untraced`.

    Those named in `quick` only become graph breaks. They must call `untraced` code for anything
    slow.
    """
    for name, method in [*vars(cls).items()]:
        if inspect.isfunction(method) and (name in _SPECIAL or not name.startswith("_")):
            setattr(cls, name, graph_break(method) if name in quick else untraced(method))
    return cls

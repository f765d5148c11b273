"""Makes a call of the runtime a graph break, which torch.compile then runs without reading it.

It reads the functions that compiled code calls, and after a break, each Python frame that starts.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from kaio._torch_hooks import dynamo_is_watching, hide_from_dynamo, mark_graph_break

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)

_WHY = (
    "kaio's launches and copies run outside the graph. To put a kernel in it, use "
    "kaio.torch.custom_op"
)
#: The special methods that reach the device.
_SPECIAL = "__enter__", "__exit__", "__getitem__", "__dlpack__"


def graph_break(function: _Function) -> _Function:
    """Stop torch.compile where it meets a call. This costs nothing, but hides no later frame."""
    mark_graph_break(function, _WHY)
    return function


is_watched = graph_break(dynamo_is_watching)


@functools.cache
def unwatched() -> Any:
    """Return what calls a function with args and kwargs, out of torch.compile's sight."""
    return sys.modules["torch"].compiler.disable(lambda f, args, kwargs: f(*args, **kwargs))


class Cover:
    """Hides one generated function and all that it calls, in a way that then costs no time.

    While `is_open`, and once torch.compile is imported, that function must start with `gives_way`.
    """

    def __init__(self) -> None:
        self.is_open = True
        self._was_seen = False

    @graph_break
    def gives_way(self) -> bool:
        """Return whether the caller must leave this call to an `untraced` function."""
        watched = is_watched()
        # torch.compiler.reset() would take the mark off code that torch.compile has seen.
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
            watched = is_watched()
        finally:
            pass  # a break within `try` makes torch leave this frame alone, not compile it anew
        return unwatched()(function, args, kwargs) if watched else function(*args, **kwargs)

    return graph_break(entry)  # type: ignore[return-value]


def untraced_methods(cls: _Class, quick: Collection[str] = ()) -> _Class:
    """Make a class's public methods `untraced`. The `quick` ones hide their slow parts instead."""
    for name, method in [*vars(cls).items()]:
        if inspect.isfunction(method) and (name in _SPECIAL or not name.startswith("_")):
            setattr(cls, name, graph_break(method) if name in quick else untraced(method))
    return cls

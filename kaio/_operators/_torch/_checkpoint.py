"""Shows a call to eager selective checkpointing as one operator that returns its outputs.

When it recomputes, that skips each operator that it saved, and puts the saved results in its place.
It would lose what an operator wrote into other tensors.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

from kaio._operators._torch._library import define

_pending = threading.local()


def as_one_operator(name: str, tensors: list[Any], run: Callable[[], list[Any]]) -> list[Any]:
    """Return what `run` makes of these tensors, or what a checkpoint saved of that."""
    _pending.run = run
    try:
        return _operator(name)(tensors)  # type: ignore[no-any-return]
    finally:
        _pending.run = None


@functools.cache
def _operator(name: str) -> Any:
    return define(name, "(Tensor[] arguments) -> Tensor[]", lambda _: _pending.run())

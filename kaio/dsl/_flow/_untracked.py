"""Iterators and other objects whose state a snapshot can't restore.

Once one has changed in a run-time branch or loop, it can't be used on any other path.
"""

import io
from collections.abc import Iterator
from typing import Any

from kaio.dsl._core._refusal import Refusal
from kaio.dsl._flow._state import KEEP_STATE_INSIDE, Advanced, Trace
from kaio.dsl._host._containers import held_by, kind_of


def check_position(trace: Trace, item: Any) -> None:
    """Refuse an object that kaio can't restore, if only some of the paths here have changed it."""
    last = trace.iterators.get(id(item))
    if last is None or (last.block is not None and last.block.active):
        return
    if isinstance(item, Iterator) and not isinstance(item, io.IOBase):
        raise Refusal(
            "how far this iterator has advanced depends on what happens when the kernel runs\n"
            "Put its items in a tuple or an array, and index that."
        )
    raise Refusal(
        f"this {type(item).__name__} was used in a run-time branch or loop, and kaio can't follow "
        f"its state through one\n{KEEP_STATE_INSIDE}"
    )


def advance(trace: Trace, item: Any) -> None:
    """Call before taking from an iterator, or changing any object that no snapshot can restore."""
    trace.opaque_calls += 1
    last = trace.iterators.get(id(item))
    inner = _wrapped_iterators(item) if last is None else last.inner
    for each in (item, *inner):
        if id(each) in trace.captures.outside:
            trace.require_static("advancing an iterator from outside the kernel")
            raise Refusal(
                f"this {type(each).__name__} comes from outside the kernel, so every thread and "
                "launch would need other items of it\nCapture its items in a tuple or an array."
            )
        check_position(trace, each)
        known = trace.iterators.pop(id(each), None)  # so that the latest come last
        held = inner if each is item else known.inner if known else _wrapped_iterators(each)
        trace.iterators[id(each)] = Advanced(each, trace.code.block, trace.opaque_calls, held)


def _wrapped_iterators(item: Any) -> tuple[Any, ...]:
    """Return the iterators that advance when this one does, as the source of an `islice` does."""
    found: dict[int, Any] = {}
    pending = [item] if isinstance(item, Iterator) and not isinstance(item, io.IOBase) else []
    while pending:
        each = pending.pop()
        if id(each) not in found:
            found[id(each)] = each
            kind = kind_of(type(each))
            held = kind.read(each)[1] if kind else held_by(each)
            pending += [x for x in held if isinstance(x, Iterator) or type(x) in (tuple, list)]
    return tuple(x for x in found.values() if isinstance(x, Iterator) and x is not item)


def discard_since(trace: Trace, opaque_calls: int) -> None:
    """After a roll-back, mark as unusable the objects that the discarded code advanced."""
    for key, last in reversed(trace.iterators.items()):
        if last.when <= opaque_calls:
            break
        trace.iterators[key] = last._replace(block=None)

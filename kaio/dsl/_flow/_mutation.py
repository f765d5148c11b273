"""Tracks what a kernel changes besides its own variables, and refuses changes that merges miss."""

import io
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from kaio.dsl._core._refusal import UNSET, Poison, Refusal
from kaio.dsl._flow._reading import read_buffers
from kaio.dsl._flow._state import Trace, current
from kaio.dsl._flow._untracked import advance, check_position
from kaio.dsl._host._buffers import contents_test, is_buffer, is_tensor, read_only
from kaio.dsl._host._containers import LIST, kind_of
from kaio.dsl._host._reach import Reach, Route
from kaio.dsl._host._slots import Slot, as_dict, is_same, read_contents


def unwatchable_refusal(item: Any) -> Refusal:
    return Refusal(
        f"this {type(item).__name__} comes from outside the kernel, and a later thread or launch "
        "might get something else from it\n"
        "Read it outside the kernel, and capture the result or pass it as an argument."
    )


def before_store(trace: Trace, target: Any, value: Any) -> None:
    """Call before setting an item or an attribute of `target`."""
    captures = trace.captures
    if captures.buffers.shares_memory(target):
        raise read_only(target)
    if is_buffer(target):
        read_buffers(trace, (value,))
    if id(target) in captures.outside or kind_of(type(target)) is None:
        trace.require_static("changing an object from outside the kernel")
        captures.altered[id(target)] = True
        _pin(trace, value)


def before_outside_assignment(names: str) -> None:
    """Call before assigning to globals or outer variables, whose names are joined by commas."""
    trace = current()
    trace.require_static(f"assigning to {names}, which is outside the kernel,")
    trace.captures.altered |= dict.fromkeys(names.split(", "), True)


def _pin(trace: Trace, value: Any) -> None:
    trace.captures.pinned |= {key: s.container for key, s in trace.reachable([value]).items()}


def after_store(trace: Trace, target: Any, key: Any) -> None:
    """Call after setting an item or an attribute of `target`."""
    if id(target) in trace.aliases:
        if kind_of(type(target)) is LIST and not isinstance(key, slice):
            key = operator.index(key) % len(target)
        _poison_aliases(trace, target, None if isinstance(key, slice) else key)


def after_array_store(trace: Trace, storage: list[Any]) -> None:
    """Call after writing to a thread's array. Those that it may be can have other layouts."""
    if not (known := trace.aliases.get(id(storage))):
        return
    advice = "Take .copy() of the array where it is chosen, or assign to it with `a[:] = b`."
    if not trace.captures.outside.keys().isdisjoint(known):
        raise Refusal(f"this may be a captured NumPy array, which is read-only\n{advice}")
    loc = trace.code.loc()
    poison = Poison(
        f"this array may or may not have been changed on line {loc.line if loc else '?'}, "
        f"through one that is the same array only on some run-time paths\n{advice}"
    )
    for other in known.values():
        other[:] = [poison] * len(other)


def _poison_aliases(trace: Trace, target: Any, changed: Any = None) -> None:
    """Poison one slot, or else all, of every container that `target` may be at run time.

    That includes those that no variable leads to, since an unfinished expression may hold one.
    """
    known, loc = trace.aliases[id(target)], trace.code.loc()
    kind = kind_of(type(target))
    assert kind is not None
    if not trace.captures.outside.keys().isdisjoint(known):
        _refuse_aliased(target)
    poison = Poison(
        f"this item may or may not have been changed on line {loc.line if loc else '?'}, "
        f"through a {type(target).__name__} that is this one only on some run-time paths\n"
        "Copy the container where it is chosen, or use a tuple or a kaio.local(...) array."
    )
    own_keys, reshaped = kind.read(target)[0], set()
    for other in known.values():
        keys, values = kind.read(other)
        if changed is None or changed not in keys:
            reshaped |= set() if keys == own_keys else {id(other)}
            kind.write(other, keys, [poison] * len(values))
        elif type(values[at := keys.index(changed)]) is not Poison:
            values[at] = poison
            kind.write(other, keys, values)
    if reshaped and not reshaped.isdisjoint(trace.snapshot(borrowed=False)):
        _refuse_aliased(target)


def _refuse_aliased(target: Any) -> None:
    raise Refusal(
        f"this {type(target).__name__} can't be changed this way: which object it is depends on a "
        "run-time branch or loop, and the others are still in use\n"
        "Copy the container where it is chosen, or use a tuple or a kaio.local(...) array."
    )


def watching(
    trace: Trace,
    touched: Sequence[Any],
    action: Callable[[], Any],
    reach: Reach | None = None,
    subject: Any = None,
) -> Any:
    """Run untraced code that may change `touched`, and what else is in its `reach`.

    `subject` is the object whose method it is.
    """
    captures = trace.captures
    slots, own_buffers = [*reach.slots] if reach else [], []
    for item in touched:
        if isinstance(item, Iterator) and not isinstance(item, io.IOBase):
            advance(trace, item)
        elif id(item) in captures.outside and kind_of(type(item)) and not is_buffer(item):
            slots += [] if reach else [(Slot(read_contents, item), Route())]
        elif id(item) not in captures.outside:
            check_position(trace, item)
    for item, _ in reach.buffers if reach else ():
        # Snapshots hold the kernel's own NumPy arrays, but not the memory of its tensors.
        if is_tensor(item) and not captures.buffers.shares_memory(item):
            check_position(trace, item)
            own_buffers.append((item, contents_test(item)))
    before = [slot.get() for slot, _ in slots]
    aliased = trace.reachable(touched).items() if trace.aliases else ()
    watched = [saved for key, saved in aliased if key in trace.aliases]
    result = action()
    for saved in watched:
        if not saved.holds(*saved.kind.read(saved.container)):
            _poison_aliases(trace, saved.container)
    for item, is_unchanged in own_buffers:
        if not is_unchanged or not is_unchanged():
            advance(trace, item)
            advance(trace, item if item._base is None else item._base)
    for item, route in reach.buffers if reach else ():
        if not route.package and captures.buffers.was_written(item):
            raise read_only(item)
    changes = [
        _Change(slot, route, old, now)
        for (slot, route), old in zip(slots, before, strict=True)
        if not is_same(now := slot.get(), old)
    ]
    if changes or subject is not None:
        _after_changes(trace, changes, subject, result is not None)
    return result


class _Change(NamedTuple):
    slot: Slot
    route: Route
    old: Any
    now: Any

    def fills_a_cache(self) -> bool:
        """Whether it only set what had no value yet."""
        holder = self.slot.holder
        if self.slot.read is not read_contents:
            return self.old is None or self.old is UNSET
        if kind_of(type(holder)) is LIST:
            return False
        if isinstance(holder, set):
            return bool(self.old[0] <= self.now[0])
        now = as_dict(self.now)
        return all(v is None or now.get(k, UNSET) is v for k, v in as_dict(self.old).items())

    def is_library_cache(self) -> bool:
        is_collection = isinstance(self.slot.holder, dict | set) and not self.route.package
        return self.route.in_library and not is_collection and self.fills_a_cache()


def _after_changes(trace: Trace, changes: list[_Change], subject: Any, has_result: bool) -> None:
    captures, lasting = trace.captures, []
    for change in changes:
        if change.is_library_cache():
            captures.accept(change.slot)
        elif change.route.inside is not None:
            advance(trace, change.route.inside)
        else:
            lasting.append(change)
    # These change library objects such as queues, whose methods are unsafe to call twice.
    of_objects = [c for c in lasting if c.route.in_library and not c.route.package]
    is_changed = any(not change.fills_a_cache() for change in of_objects)
    try:
        if lasting:
            trace.require_static("changing an object from outside the kernel")
        if is_changed and has_result:
            raise unwatchable_refusal(of_objects[0].slot.holder if subject is None else subject)
        is_followed = isinstance(subject, list | dict | set | deque)
        is_used = (is_changed or has_result) and id(subject) in captures.outside and not is_followed
        if is_used and captures.was_changed.setdefault(id(subject), is_changed) != is_changed:
            raise unwatchable_refusal(subject)
    except Refusal:
        for change in lasting:
            change.slot.put_back(change.old)
        raise
    for slot, route, _, now in lasting:
        if route.in_library and not route.package:
            captures.accept(slot)
            continue
        if id(slot.holder) in trace.aliases:
            _poison_aliases(trace, slot.holder)
        captures.altered[id(slot.holder)] = not route.package
        if not route.package:
            _pin(trace, now)

"""Guesses at a run-time loop's header, each of which saves passes over its body.

A guess is a state that is merged into the header as if a trip had ended with it. The body is then
traced to a fixed point as usual.
"""

from collections.abc import Collection, Sequence
from typing import Any

import attrs

from kaio.dsl._core._refusal import UNSET, Poison
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value
from kaio.dsl._flow._frame import Frame
from kaio.dsl._flow._snapshots import Saved, Snapshot
from kaio.dsl._host._slots import same_constant


def another_like(value: Value) -> Value:
    """Stand for some other number of the same type and range."""
    other = Value(value.dtype, None, None, value.lo, value.hi)
    return other.but(weak=value.weak, non_negative=value.non_negative)


def first_guess(
    frame: Frame, entry: Snapshot, assigned: Collection[str], counters: Collection[str]
) -> Snapshot:
    """Expect the variables that the body assigns to change, which usually saves a pass.

    A Python number is left as it is, so that it can take the type that it meets, unless it is one
    of `counters`.
    """

    def guessed(name: str, value: Any) -> Any:
        if type(value) is Value:
            return another_like(value)
        if isinstance(value, TracedObject):
            return value.another()
        if value is UNSET:
            return Poison(
                f"{name} can't be used here: it is not set before the loop on line {frame.line}, "
                "only inside it\nGive it a value before the loop."
            )
        return value + 1 if name in counters else value

    guess = dict(entry)
    for group in frame.variables.groups_of(assigned):
        saved = entry[id(group)]
        slots = zip(saved.keys, saved.values, strict=True)
        values = [guessed(name, value) if name in assigned else value for name, value in slots]
        guess[id(group)] = saved._replace(values=values)
    return guess


class Resumption:
    """Expects a loop to change what it changed when the loop around it was last traced.

    The objects may be new ones since then, so the two entries are matched by their structure.
    """

    def __init__(self, old_entry: Snapshot, old_header: Snapshot, entry: Snapshot) -> None:
        self._old_entry, self._old_header, self._entry = old_entry, old_header, entry
        self._copies: Snapshot = {}
        self._copied: set[int] = set()

    def applied_to(self, guess: Snapshot) -> Snapshot:
        before, now = self._old_entry.values(), self._entry.values()
        if len(before) != len(now) or not all(map(_are_alike, before, now)):
            return guess
        changed = {}
        for old, key in zip(before, self._entry, strict=True):
            header, saved = self._old_header.get(id(old.container), old), guess[key]
            if header is not old and _are_alike(old, header):
                changed[key] = saved._replace(
                    values=self._items(old.values, header.values, saved.values)
                )
        return guess | changed | self._copies

    def _items(self, old: Sequence[Any], header: Sequence[Any], now: Sequence[Any]) -> list[Any]:
        return list(map(self._item, old, header, now))

    def _item(self, old: Any, header: Any, now: Any) -> Any:
        """Return what is to `now` as `header` was to `old`."""
        if same_constant(old, header):
            return now
        if type(header) in (Value, Poison):
            return header
        if not type(old) is type(header) is type(now):
            return now
        if isinstance(header, tuple):
            is_alike = len(old) == len(header) == len(now)
            return tuple.__new__(type(now), self._items(old, header, now)) if is_alike else now
        if isinstance(header, TracedObject) and attrs.has(type(header)):
            return self._traced_object(old, header, now)
        if id(header) in self._old_header:
            return self._merged_copy(old, header, now)
        return now

    def _traced_object(self, old: Any, header: Any, now: Any) -> Any:
        guess = object.__new__(type(now))
        for field in attrs.fields(type(now)):
            was, became, current = (getattr(each, field.name) for each in (old, header, now))
            # A view's offset, for one, is a plain number that merging changes.
            is_plain = isinstance(became, int | frozenset | None) and not same_constant(was, became)
            part = became if is_plain else self._item(was, became, current)
            object.__setattr__(guess, field.name, part)
        return guess

    def _merged_copy(self, old: Any, header: Any, now: Any) -> Any:
        was, became = self._old_entry.get(id(old)), self._old_header[id(header)]
        current = self._entry.get(id(now))
        if not (was and current and _are_alike(was, became) and _are_alike(was, current)):
            return now
        if id(header) not in self._copied:
            self._copied.add(id(header))
            values = self._items(was.values, became.values, current.values)
            self._copies[id(header)] = became._replace(values=values)
        return header


def _are_alike(a: Saved, b: Saved) -> bool:
    return a is b or (type(a.container) is type(b.container) and a.keys == b.keys)

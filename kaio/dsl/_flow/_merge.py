"""Merges the Python state of several run-time paths into one state that stands for them all.

Containers that every path has are merged in place, slot by slot. Scalars that differ get a *phi*,
a register that each path writes. Different containers of one shape get a merged copy, which is
remembered as an alias of whatever it may really be. Anything else becomes poison.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np

from kaio._types._dtypes import ScalarType, f64
from kaio.dsl._core._origins import PendingAddress, PendingEstimate
from kaio.dsl._core._refusal import UNSET, Poison, Refusal
from kaio.dsl._core._traced_object import Name, TracedArray, TracedObject, traced_array
from kaio.dsl._core._value import Value, constant, is_number, semantics, trailing_zeros
from kaio.dsl._core._weak import CountedInt, counted_from
from kaio.dsl._flow._made_arrays import makers_of, needs_registers
from kaio.dsl._flow._snapshots import Group, Saved, Snapshot
from kaio.dsl._flow._state import Trace
from kaio.dsl._flow._variable_names import named
from kaio.dsl._host._containers import LIST, VARIABLES, kind_of
from kaio.dsl._host._identities import differing
from kaio.dsl._host._reach import Reach
from kaio.dsl._host._slots import same_constant
from kaio.dsl._scalar._integers import fits
from kaio.dsl._scalar._overflow import estimate_of, may_have_overflowed
from kaio.dsl._scalar._promote import (
    Number,
    Promoted,
    describe,
    interval,
    is_float,
    number,
    promote_all,
    typed,
    weakness,
)
from kaio.dsl._scalar._signs import Facts, never_negative


class Path(NamedTuple):
    """One of the control-flow paths that meet in a merge."""

    state: Snapshot
    #: Where it comes from, in words: "from line 7".
    origin: str
    #: What the comparisons along it have shown.
    facts: Facts = ()


class Phi(NamedTuple):
    value: Value
    sources: Sequence[Number]


def merged_type(items: Sequence[Number]) -> Promoted | None:
    """The type of a variable that holds one of these, or None if they conflict."""
    own = [item for item in items if not weakness(item)]
    if not all(map(is_float, own)) and any(map(is_float, items)):
        return None
    try:
        promoted = promote_all(items)
    except Refusal:
        return None
    for item in items if promoted.dtype.is_integer else ():
        lo, hi = interval(item)
        # A counter's interval is too wide to prove that it fits, so it is assumed to.
        is_trusted = isinstance(item, Value) and (lo >= 0 or lo == item.dtype.min)
        if not fits(lo, hi, promoted.dtype) and not is_trusted:
            return None
    return promoted


def is_zero(item: Any) -> bool:
    """A 0 can stand for an array. Any other number would sum otherwise than an array of it does."""
    if type(item) is Value:
        return item.is_constant and item.const == 0
    return type(item) in (int, float, CountedInt) and item == 0


class Merge:
    """One merge. `state` is the result, and `phis` are the registers that the paths must write.

    `combine`, if given, makes each scalar that differs from its sources, in place of a phi.
    """

    _is_non_negative = staticmethod(never_negative)

    def __init__(
        self,
        trace: Trace,
        paths: Sequence[Path],
        values: Sequence[Any] = (),
        what: str = "",
        combine: Callable[..., Value] | None = None,
    ) -> None:
        self.trace, self.paths = trace, paths
        self.state: Snapshot = {}
        self.phis: list[Phi] = []
        #: Each merged copy, with the containers that it stands for.
        self.copies: list[tuple[Any, Sequence[Any]]] = []
        self._combine = combine
        self._merged: dict[tuple[int, ...], Any] = {}
        #: Keeps the items whose ids are keys of `_merged`, as some are made only for this merge.
        self._items: list[Sequence[Any]] = []
        first, *others = (path.state for path in paths)
        for key, saved in first.items():
            versions = [state.get(key) for state in others]
            if all(map(operator.is_, versions, repeat(saved))):
                self.state[key] = saved
            elif all(versions):
                self.state[key] = self._in_place([saved, *filter(None, versions)])
        self.value = self.slot(values, lambda: what) if values else None

    def _name(self, container: Any) -> str:
        if type(container) is Group:  # its variables go by their own names
            return ""
        for saved in self.paths[0].state.values():
            if saved.kind is VARIABLES:
                for key in compress(saved.keys, map(_holds, saved.values, repeat(container))):
                    if key.isidentifier():
                        return str(key)
        return f"the {type(container).__name__}"

    def _in_place(self, versions: list[Saved]) -> Saved:
        first = versions[0]
        if all(first.holds(other.keys, other.values) for other in versions[1:]):
            return first
        container = first.container
        merged = self._contents(container, versions, lambda: self._name(container))
        if merged is None:
            how = "length or keys" if first.kind.mergeable else "contents"
            raise needs_registers(
                f"the {how} of {self._name(container)}, a Python {type(container).__name__}, would "
                "depend on what happens when the kernel runs\n"
                "Give it a fixed size before the branch or loop and assign to its items, or use a "
                "kaio.local(...) array with a count.",
                container,
            )
        return merged

    def _contents(self, container: Any, versions: list[Saved], name: Name) -> Saved | None:
        kind, keys = versions[0].kind, versions[0].keys
        rows = [version.values for version in versions]
        if any(version.keys != keys for version in versions[1:]):
            if not kind.partial:
                return None
            fields = [dict(zip(v.keys, v.values, strict=True)) for v in versions]
            keys = list(dict.fromkeys(key for each in fields for key in each))
            rows = [[each.get(key, UNSET) for key in keys] for each in fields]
        values, owner = list(rows[0]), None
        for at in sorted({at for row in rows[1:] for at in differing(values, row)}):
            column = [row[at] for row in rows]
            values[at] = self.slot(column, lambda at=at: kind.slot(name(), keys[at]))  # type: ignore[misc]
            if type(key := keys[at]) is not str and owner is None:
                owner = name()
            named(values[at], key if type(key) is str else f"{owner}_{at}")
        return Saved(container, kind, keys, values)

    def slot(self, items: Sequence[Any], name: Name) -> Any:
        first = items[0]
        if all(item is first for item in items):
            return first
        key = tuple(map(id, items))
        if key not in self._merged:
            self._items.append(items)
            merged = self._differing(items, name)
            if merged is UNSET:  # poison is not cached, as its message names one variable
                self._merged.pop(key, None)
                return self._poison(items, name())
            self._merged[key] = merged
            if merged is not first and not is_number(merged):
                self.trace.chosen[id(merged)] = merged
        return self._merged[key]

    def _differing(self, items: Sequence[Any], name: Name) -> Any:
        """Return the merge of items that are not all one object, or UNSET if there is none."""
        first = items[0]
        if any(type(item) is Poison or item is UNSET for item in items):
            return UNSET
        if all(same_constant(first, item) for item in items[1:]):
            return first
        if all(map(is_number, items)):
            return self.scalar([number(item) for item in items])
        if (model := traced_array(items[::-1])) is not None and any(map(is_zero, items)):
            self._items.append(items := [model.zeros() if is_zero(e) else e for e in items])
            first = items[0]
        is_mixed = any(type(item) is not type(first) for item in items)
        if any(map(_is_array, items)) and (is_mixed or not _are_laid_out_alike(items)):
            return semantics().merge_arrays(items, self, name)
        if is_mixed:
            return UNSET
        if isinstance(first, TracedObject):
            return self._traced_object(items, name)
        if isinstance(first, tuple) and any(getattr(item, "__dict__", None) for item in items):
            return UNSET  # a merged tuple would lose these attributes
        if isinstance(first, tuple) and all(len(item) == len(first) for item in items):
            columns = enumerate(zip(*items, strict=True))
            parts = [self.slot(c, lambda at=at: f"{name()}[{at}]") for at, c in columns]  # type: ignore[misc]
            return tuple.__new__(type(first), parts)
        return self._copy(items, name)

    def scalar(self, items: list[Number]) -> Any:
        first = items[0]
        if isinstance(first, Value) and all(_same_content(first, item) for item in items):
            return first
        if all(type(item) in (int, CountedInt) and item == first for item in items):
            return counted_from(int(first), *items)
        promoted = merged_type(items)
        if promoted is None:
            return UNSET
        phi = self._phi(promoted, items)
        for converted in set(map(type_of, items)) - {type_of(phi)}:
            self.trace.code.note_inexact((converted, type_of(phi)))
        if promoted.weak and promoted.dtype.is_integer and any(map(may_have_overflowed, items)):
            phi.estimate = self.scalar([_estimated(item) for item in items])
        if self._combine:
            chosen = self._combine(*(source_value(item, phi.dtype) for item in items))
            return promoted.finish(chosen.but(non_negative=phi.non_negative, estimate=phi.estimate))
        self.phis.append(Phi(phi, items))
        return phi

    def _phi(self, promoted: Promoted, items: list[Number]) -> Value:
        """Return a value that has no register yet, with all that is true of every item."""
        phi = Value(promoted.dtype, None, None)
        phi.weak = promoted.weak
        if promoted.dtype.is_integer:
            lows, highs = zip(*map(interval, items), strict=True)
            lo, hi = min(lows), max(highs)
            phi.zeros = min(map(_zeros, items))
            if fits(lo, hi, promoted.dtype):
                phi.lo, phi.hi = lo, hi
            phi.non_negative = all(
                self._is_non_negative(item, path.facts) if isinstance(item, Value) else item >= 0
                for item, path in zip(items, self.paths, strict=True)
            )
        return phi

    def _traced_object(self, versions: Sequence[TracedObject], name: Name) -> Any:
        return versions[0].merge(versions, self, name)

    def _copy(self, items: Sequence[Any], name: Name) -> Any:
        kind = kind_of(type(items[0]))
        if kind is None or not kind.mergeable:
            return UNSET
        versions = []
        for item, path in zip(items, self.paths, strict=True):
            saved = path.state.get(id(item))
            if saved is None:  # it comes from outside the kernel, and so never changes
                saved = Saved(item, kind, *kind.read(item))
                Reach(self.trace.captures, [item])
            versions.append(saved)
        copy = self._merged[tuple(map(id, items))] = kind.blank(items[0])
        merged = self._contents(copy, versions, name)
        if merged is None:
            return UNSET
        self.state[id(copy)] = merged
        self.copies.append((copy, items))
        return copy

    def contents(self, items: list[Any], path: int) -> list[Any]:
        """Return what a list holds on one of the paths."""
        saved = self.paths[path].state.get(id(items))
        return items if saved is None else saved.values

    def new_list(self, rows: list[list[Any]], sources: list[Any], name: Name) -> list[Any]:
        """Merge a row of items from each path into a list, which may be any of `sources`."""
        copy = rows[0].copy()
        merged = self._contents(copy, [Saved(copy, LIST, range(len(copy)), r) for r in rows], name)
        assert merged is not None
        self.state[id(copy)] = merged
        self.copies.append((copy, sources))
        return copy

    def _poison(self, items: Sequence[Any], name: str) -> Poison:
        for item in items:
            if type(item) is Poison:
                return item
        cases: dict[str, str] = {}
        for item, path in zip(items, self.paths, strict=True):
            cases.setdefault(_state_of(item), path.origin)
        if len(cases) == 1:
            cases = {_state_of(items[0]): self.paths[0].origin, "another": self.paths[-1].origin}
        story = ", but ".join(f"{state} {origin}" for state, origin in cases.items())
        if any(item is UNSET for item in items):
            advice = "Give it a value before the branch or loop."
        elif all(map(is_number, items)):
            advice = "Convert it to one type on every path, with f32(...), i32(...) or the like."
        elif all(_is_array(item) for item in items):
            advice = "Give it one shape and one dtype, with .astype(...) or .copy()."
        elif all(_is_array(item) or is_number(item) for item in items):
            advice = "Make it an array on every path, as with np.full(3, value)."
        elif any(isinstance(item, TracedArray) for item in items):
            advice = "Make it a fragment of one team and shape on every path, as with block.full, "
            advice += "and of one type, with .astype."
        else:
            advice = "Only numbers, array views and containers of them can vary at run time."
        return Poison(f"{name} can't be used here: it is {story}\n{advice}", makers_of(items))

    def alias_pairs(self) -> Iterator[tuple[Any, Any]]:
        """Yield each copy with every surviving container that it may be on some path."""
        known = self.trace.aliases
        standing_for: dict[tuple[int, int], list[Any]] = {}
        for copy, sources in self.copies:
            for path, source in enumerate(sources):
                standing_for.setdefault((path, id(source)), []).append(copy)
        for copy, sources in self.copies:
            for path, source in enumerate(sources):
                for other in (source, *known.get(id(source), {}).values()):
                    if id(other) in self.state or id(other) in self.trace.captures.outside:
                        yield copy, other
                    for twin in standing_for.get((path, id(other)), ()):
                        if twin is not copy:
                            yield copy, twin

    def record_aliases(self) -> None:
        for copy, other in list(self.alias_pairs()):
            self.trace.aliases.setdefault(id(copy), {})[id(other)] = other
            self.trace.aliases.setdefault(id(other), {})[id(copy)] = copy


def _holds(item: Any, container: Any) -> bool:
    inner = item.containers() if issubclass(type(item), TracedObject) else ()
    return item is container or any(each is container for each in inner)


def _are_laid_out_alike(arrays: Sequence[Any]) -> bool:
    first = arrays[0]
    if type(first) is np.ndarray:
        return False
    return not first.containers() or all(map(first.can_merge_with, arrays))


def _is_array(item: Any) -> bool:
    return (item.python_type() if isinstance(item, TracedObject) else type(item)) is np.ndarray


def _estimated(item: Number) -> Value:
    """Stand for an integer as an f64, until `source_value` converts it on its path."""
    if not isinstance(item, Value):
        return constant(item, f64)
    if item.weak and item.estimate is not None:
        return item.estimate
    return Value(f64, None, None).but(origin=PendingEstimate(item, item))


def source_value(source: Number, dtype: ScalarType) -> Value:
    """Emit what turns a phi's source into a value of its type."""
    if isinstance(source, Value) and type(source.origin) is PendingAddress:
        return source.origin.a + source.origin.b
    if isinstance(source, Value) and type(source.origin) is PendingEstimate:
        return estimate_of(source.origin.a)
    return typed(source, dtype)


def type_of(item: Number) -> tuple[Any, ...]:
    """What decides how a number computes. A Python number's dtype says only how it is held."""
    if isinstance(item, Value) and not item.weak:
        return (item.dtype,)
    return is_float(item), weakness(item)


def _zeros(item: Number) -> int:
    return item.zeros if isinstance(item, Value) else trailing_zeros(int(item))


def _same_content(a: Value, b: Number) -> bool:
    if not isinstance(b, Value) or a.dtype is not b.dtype or a.weak != b.weak:
        return False
    if not a.is_constant:
        return (
            a.reg is b.reg
            and a.block is b.block
            and (a.wraps, a.non_negative) == (b.wraps, b.non_negative)
        )
    return a.const is not None and same_constant(a.const, b.const)


def _state_of(item: Any) -> str:
    return "not set" if item is UNSET else describe(item)

"""The built-in functions that go through sequences, in run-time loops where those are long."""

import contextlib
import functools
from typing import Any

import numpy as np

from kaio.dsl._core._value import is_number
from kaio.dsl._core._weak import CountedInt
from kaio.dsl._flow._iterators import Cursor
from kaio.dsl._flow._ranges import as_steps, needs_run_time_loop
from kaio.dsl._flow._state import current
from kaio.dsl._flow._steps import Steps
from kaio.dsl._python import _hooks as hooks
from kaio.dsl._python import _library as library
from kaio.dsl._python._calls import call
from kaio.dsl._python._native import native
from kaio.dsl._scalar._operators import extremum
from kaio.dsl._scalar._promote import typed
from kaio.dsl._scalar._reports import check


def _run_time_steps(*sequences: Any) -> list[Steps] | None:
    """Return these as Steps if they all are, and if one of them can't be unrolled."""
    steps = [each for each in map(as_steps, sequences) if each is not None]
    return steps if len(steps) == len(sequences) and any(map(needs_run_time_loop, steps)) else None


def _consume_as_steps(*sequences: Any) -> list[Steps]:
    """Return sequences as Steps, for an iterator that will use up any iterators among them."""
    taken = []
    for each in sequences:
        if type(each) is Cursor:
            taken.append(Steps(each.start, each.length, item=each.item))
            each.hand_over()
        else:
            taken += filter(lambda steps: steps is not None, [as_steps(each)])  # type: ignore[arg-type]
    return taken


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if _run_time_steps(iterable):
        (steps,) = _consume_as_steps(iterable)
        return Cursor(steps.length, lambda at: (at + start, steps.nth(at)))
    return ((start + CountedInt(at), item) for at, item in enumerate(hooks.iterate(iterable)))


def zip_(*iterables: Any, strict: bool = False) -> Any:
    if not _run_time_steps(*iterables):
        return zip(*map(hooks.iterate, iterables), strict=strict)
    steps = _consume_as_steps(*iterables)
    lengths = [each.length for each in steps]
    for length in lengths[1:] if strict else ():
        check(typed(length) != lengths[0], "fault", "zip() arguments differ in length")
    shortest = functools.reduce(functools.partial(extremum, "min"), lengths)
    return Cursor(shortest, lambda at: tuple(each.nth(at) for each in steps))


def looped_over(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` for a `for` statement, which alone will see the iterator that it makes.

    `enumerate`, `zip` and `reversed` of short ranges and arrays can then be unrolled by their size.
    """
    trace = current()
    make = _AS_STEPS.get(id(function)) if trace.may_speculate else None
    with contextlib.suppress(TypeError):  # the function itself reports a wrong call
        if make and (steps := make(*args, **kwargs)) is not None:
            trace.has_speculated = True
            return steps
    return call(function, *args, **kwargs)


def _short(items: Any) -> Steps | None:
    steps = None if isinstance(items, Cursor | np.ndarray) else as_steps(items)
    return None if steps is None or needs_run_time_loop(steps) else steps


def _enumerated(iterable: Any, start: Any = 0) -> Steps | None:
    if (steps := _short(iterable)) is None:
        return None
    return Steps(0, steps.length, item=lambda at: (start + at, steps.nth(at)))


def _zipped(*iterables: Any, strict: bool = False) -> Steps | None:
    steps = [each for each in map(_short, iterables) if each is not None]
    lengths = {each.length for each in steps}
    if not steps or len(steps) < len(iterables) or (strict and len(lengths) > 1):
        return None
    return Steps(0, min(lengths), item=lambda at: tuple(each.nth(at) for each in steps))


def _backwards(items: Any, /) -> range | None:
    return items[::-1] if type(items) is range else None


_AS_STEPS: dict[int, Any] = {id(enumerate): _enumerated, id(zip): _zipped, id(reversed): _backwards}


def _of_unknown_length(*sequences: Any) -> bool:
    steps = _run_time_steps(*sequences)
    return steps is not None and any(each.constant_range() is None for each in steps)


def map_(function: Any, *iterables: Any) -> Any:
    if not _of_unknown_length(*iterables):
        return map(functools.partial(call, function), *map(hooks.iterate, iterables))
    together = zip_(*iterables)
    return Cursor(together.length, lambda at: call(function, *together.item(at)))


def iter_(items: Any, /, *sentinel: Any) -> Any:
    if type(items) is Cursor:
        return items
    if sentinel or not _run_time_steps(items):
        return native(iter, items, *sentinel) if type(items) is not range else hooks.iterate(items)
    (steps,) = _consume_as_steps(items)
    return Cursor(steps.length, steps.nth)


def next_(items: Any, /, *default: Any) -> Any:
    if type(items) is not Cursor:
        return native(next, items, *default)
    at = items.start
    if default:
        return library.either(at < items.length, lambda: items.take(at), *default)
    check(typed(at >= items.length), "fault", "next() of an iterator that is used up")
    return items.take(at)


def reduce_(function: Any, items: Any, *start: Any) -> Any:
    whole = as_steps(items)
    if whole is None or not _of_unknown_length(whole):
        return functools.reduce(functools.partial(call, function), hooks.iterate(items), *start)
    if start:
        return library.reduce(function, items, *start)
    check(typed(whole.length) == 0, "fault", "reduce() of an empty sequence")
    rest = iter_(items)
    return library.reduce(function, rest, rest.take(rest.start))


def reversed_(items: Any) -> Any:
    if type(items) is range:
        return iter_(items[::-1])
    if type(items) is Cursor:
        raise TypeError("an iterator is not reversible")
    steps = as_steps(items)
    if steps is None:
        return native(reversed, items)
    last = steps.length - 1
    return Cursor(last + 1, lambda at: steps.nth(last - at))


def best_(op: str, *args: Any, key: Any = None, default: Any = library.MISSING) -> Any:
    if len(args) == 2 and key is None and all(map(is_number, args)):
        return extremum(op, *args)
    if not args:
        raise TypeError(f"{op} expected at least 1 argument, got 0")
    if len(args) == 1 and _run_time_steps(args[0]):
        rest = iter_(args[0])

        def of_some() -> Any:
            return library.best(op, rest.take(rest.start), rest, key)

        if default is not library.MISSING:
            return library.either(rest.start < rest.length, of_some, default)
        check(typed(rest.start >= rest.length), "fault", f"{op}() of an empty sequence")
        return of_some()
    items = list(hooks.iterate(args[0])) if len(args) == 1 else args
    if not items and default is library.MISSING:
        raise ValueError(f"{op}() of an empty sequence")
    return library.best(op, items[0], items[1:], key) if items else default

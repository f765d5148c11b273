"""`match` statements, whose subjects may hold run-time values."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from kaio._types._dtypes import boolean
from kaio.dsl._core._refusal import UNSET, Refusal, usable
from kaio.dsl._core._value import Value
from kaio.dsl._flow._frame import Body, Frame, Signal, Test
from kaio.dsl._python._attributes import attribute
from kaio.dsl._python._calls import call
from kaio.dsl._python._comparisons import compare
from kaio.dsl._python._hooks import assign, item, negation, truth
from kaio.dsl._python._short_circuit import short_circuit

#: The name of a method of `_Attempt`, then its arguments. Functions stand for the expressions.
Pattern = tuple[Any, ...]

#: One positional pattern inside these matches the subject itself, as in `int(n)`.
_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


class Case(NamedTuple):
    line: int
    pattern: Pattern
    #: For each name in the pattern, a lambda whose closure is that variable.
    variables: dict[str, FunctionType]
    guard: Test | None
    set_by_guard: tuple[str, ...]
    body: Body


class _Attempt:
    """Matches one pattern. A method returns False for a mismatch that is known at compile time."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        #: What must hold at run time besides.
        self.condition: Value | bool = True
        self.found: dict[str, Any] = {}

    def match(self, pattern: Pattern, subject: Any) -> bool:
        kind, *parts = pattern
        if not getattr(self, kind)(subject, *parts):
            self.condition = False
        return self.condition is not False

    def _require(self, test: Test) -> bool:
        self.condition = truth(short_circuit(self._frame, False, self.condition, test))
        return self.condition is not False

    def _part(self, read: Callable[..., Any], *args: Any) -> Any:
        """Take a part of the subject, which Python does only if all has matched so far."""
        code = self._frame.trace.code
        emitted, part = code.emitted, read(*args)
        if self.condition is not True and code.emitted != emitted:
            raise Refusal(
                "this pattern computes a part of its subject after a test that is known only when "
                "the kernel runs\nPut that part first, or read it in the guard or the body."
            )
        return part

    def value(self, subject: Any, expected: Callable[[], Any]) -> bool:
        return self._require(lambda: truth(compare("eq", subject, expected())))

    def singleton(self, subject: Any, expected: bool | None) -> bool:
        if type(usable(subject)) is Value and subject.dtype is boolean and expected is not None:
            return self._require(lambda: truth(subject) if expected else negation(truth(subject)))
        return subject is expected

    def capture(self, subject: Any, inner: Pattern | None, name: str | None) -> bool:
        if name:
            self.found[name] = subject
        return inner is None or self.match(inner, subject)

    def either(self, subject: Any, *alternatives: Pattern) -> bool:
        chosen = _Attempt(self._frame)
        chosen.condition = False
        for alternative in alternatives:
            later = _Attempt(self._frame)
            later.condition = self.condition
            if not later.match(alternative, subject):
                continue
            for name, value in later.found.items():
                earlier = partial(chosen.found.get, name)
                chosen.found[name] = self._frame.choose(
                    chosen.condition, earlier, partial(later.found.get, name, value)
                )
            either = short_circuit(
                self._frame, True, chosen.condition, partial(truth, later.condition)
            )
            chosen.condition = truth(either)
            if later.condition is self.condition:  # it can't fail
                break
        self.found |= chosen.found
        self.condition = chosen.condition
        return True

    def sequence(self, subject: Any, star: int | None, *patterns: Pattern) -> bool:
        if not isinstance(usable(subject), Sequence) or isinstance(
            subject, str | bytes | bytearray
        ):
            return False
        length = call(len, subject)
        spare = length - len(patterns)
        if spare != 0 if star is None else spare < -1:
            return False
        for at, pattern in enumerate(patterns):
            if at == star:
                part = [self._part(item, subject, n) for n in range(at, at + spare + 1)]
            else:
                part = self._part(item, subject, at if star is None or at < star else at + spare)
            if not self.match(pattern, part):
                return False
        return True

    def mapping(
        self, subject: Any, keys: Callable[[], Any], rest: str | None, *patterns: Pattern
    ) -> bool:
        if not isinstance(usable(subject), Mapping):
            return False
        wanted = keys()
        for key, pattern in zip(wanted, patterns, strict=True):
            part = self._part(call, subject.get, key, UNSET)
            if part is UNSET or not self.match(pattern, part):
                return False
        if rest:
            self.found[rest] = {key: item(subject, key) for key in subject if key not in wanted}
        return True

    def instance(
        self, subject: Any, of: Callable[[], Any], keywords: tuple[str, ...], *patterns: Pattern
    ) -> bool:
        cls = of()
        if not call(isinstance, subject, cls):
            return False
        positional = len(patterns) - len(keywords)
        names: tuple[str | None, ...] = getattr(cls, "__match_args__", ())
        if not names and isinstance(cls, type) and issubclass(cls, _MATCH_THEMSELVES):
            names = (None,)
        if positional > len(names):
            raise TypeError(f"this class takes {len(names)} positional patterns, not {positional}")
        for name, pattern in zip((*names[:positional], *keywords), patterns, strict=True):
            try:
                part = subject if name is None else self._part(attribute, subject, name)
            except AttributeError:
                return False
            if not self.match(pattern, part):
                return False
        return True


def _arm(frame: Frame, subject: Any, case: Case) -> tuple[Test, Body]:
    attempt = _Attempt(frame)

    def bind(skipped: Sequence[str] = ()) -> None:
        for name, value in attempt.found.items():
            if name not in skipped:
                assign(case.variables[name], value)

    def guard() -> Value | bool:
        assert case.guard is not None
        bind()
        return case.guard()

    def test() -> Value | bool:
        frame.line = case.line
        if attempt.match(case.pattern, subject) and case.guard:
            return truth(short_circuit(frame, False, attempt.condition, guard))
        return attempt.condition

    def body() -> Signal:
        # Again after a guard, whose path has been merged with the one that didn't match.
        bind(case.set_by_guard)
        return case.body()

    return test, body


def match_(frame: Frame, subject: Any, *cases: tuple[Any, ...]) -> Signal:
    frame.roots.append(subject)
    try:
        return frame.if_(None, *(_arm(frame, subject, Case(*case)) for case in cases))
    finally:
        frame.roots.pop()

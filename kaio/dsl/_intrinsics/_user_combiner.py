"""Makes a `Combiner` of the function that a kernel gives to `reduce` or `scan`.

The function's results are its operands in the next step, so both must have one type. That is found
first, by tracing the function and discarding the code until no result is wider than its operands.
"""

from collections.abc import Sequence
from typing import Any

from kaio import ir
from kaio._types._dtypes import i64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, fresh, is_number, semantics
from kaio.dsl._core._weak import DERIVED, TYPED
from kaio.dsl._flow._carry import Checkpoint
from kaio.dsl._flow._frame import current_frame
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._intrinsics._combiners import Terms
from kaio.dsl._intrinsics._leaves import difference, leaves, rebuild
from kaio.dsl._scalar._overflow import check_overflow
from kaio.dsl._scalar._promote import (
    Number,
    Promoted,
    describe,
    interval,
    is_float,
    number,
    promote_all,
    typed,
)

_SAME_STRUCTURE = "Give it the same tuples, of the same classes and lengths, as the value has."


class UserCombiner:
    """A user's associative function. It sees only the terms of neighbouring threads, in order."""

    def __init__(self, value: Any, function: Any, caller: str, initial: Any = None) -> None:
        builder()
        if not callable(usable(function)):
            raise Refusal(
                f"the second argument of {caller} must be a function, not {describe(function)}\n"
                "Pass one that combines two values, such as max or operator.add."
            )
        self._value, self._function, self._caller = value, function, caller
        given = _numbers(value, caller)
        self._paths = list(given)
        #: For each leaf, a number of every type that it has to hold.
        self._samples: list[list[Number]] = [
            [collectives.scalar(each, caller)] for each in given.values()
        ]
        self._types: list[Promoted] = []
        self._find_types()
        #: The terms that a scan starts from, if there are any.
        self.initial = None if initial is None else self._admit(initial)

    def own(self) -> Terms:
        return self._terms(self._value)

    def combine(self, a: Terms, b: Terms) -> Terms:
        return self._terms(self._call(a, b))

    def combine_if(self, condition: Value, a: Terms, b: Terms, otherwise: Terms) -> Terms:
        # On operands that don't belong together, the function might fail an assert or never end.
        chosen: Terms = current_frame().choose(
            bool(condition.const) if condition.is_constant else condition,
            lambda: self.combine(a, b),
            lambda: otherwise,
        )
        return chosen

    def result(self, terms: Terms) -> Any:
        # What is known of one thread's number is dropped, so that every call is traced alike.
        block = builder().block
        numbers = [
            kind.finish(Value(kind.dtype, term.register, block))
            for kind, term in zip(self._types, terms, strict=True)
        ]
        return rebuild(self._value, iter(numbers))

    def _call(self, a: Terms, b: Terms) -> Any:
        made = semantics().call(self._function, self.result(a), self.result(b))
        if differs := difference(made, self._value):
            raise Refusal(
                f"the function of {self._caller} returns {differs}\n"
                f"Its result is combined again. {_SAME_STRUCTURE}"
            )
        return made

    def _terms(self, item: Any) -> Terms:
        pairs = list(zip(self._types, leaves(item).values(), strict=True))
        # Only the low 64 bits of a Python integer travel to another thread.
        check_overflow(*(leaf for kind, leaf in pairs if kind.weak))
        return tuple(typed(leaf, kind.dtype).but(weak=TYPED) for kind, leaf in pairs)

    def _find_types(self) -> None:
        while (types := list(map(self._holding, self._paths, self._samples))) != self._types:
            self._types = types
            for path, kind, samples, made in zip(
                self._paths, types, self._samples, self._trial(), strict=True
            ):
                if kind.dtype.is_float and _is_run_time_integer(made):
                    raise Refusal(
                        f"the function of {self._caller} returns {describe(made)} where "
                        f"value{path} is a float, which may not hold it\n"
                        "Convert the value to an integer first, or return a float."
                    )
                samples.append(made)

    def _trial(self) -> list[Number]:
        """Trace one call for the types of its results, and leave no code."""
        code, point = builder(), Checkpoint(current_frame())
        start = len(code.body)
        a, b = (tuple(fresh(kind.dtype) for kind in self._types) for _ in range(2))
        made = [number(leaf) for leaf in leaves(self._call(a, b)).values()]
        if any(map(_needs_other_threads, code.body[start:])):
            raise Refusal(
                f"the function of {self._caller} can't use a barrier or a warp or block operation, "
                "since only some threads call it\nDo that before or after the call."
            )
        point.roll_back()
        return made

    def _holding(self, path: str, samples: Sequence[Number]) -> Promoted:
        kind = promote_all(samples)
        if not kind.weak or not kind.dtype.is_integer:
            return kind
        lows, highs = zip(*map(interval, samples), strict=True)
        if min(lows) < 0 and max(highs) > i64.max:
            raise Refusal(
                f"in {self._caller}, value{path} may be negative and may need all of 64 bits, and "
                "no integer type holds both\nConvert it, with u64(...) or i64(...)."
            )
        # The threads' values differ, so the result is a run-time value even for a literal.
        return kind._replace(weak=kind.weak | DERIVED)

    def _admit(self, initial: Any) -> Terms:
        """Widen the types to hold a scan's initial value too, and return its terms."""
        if differs := difference(initial, self._value):
            raise Refusal(f"`initial` of {self._caller} has {differs}\n{_SAME_STRUCTURE}")
        for path, kind, samples, leaf in zip(
            self._paths, self._types, self._samples, leaves(initial).values(), strict=True
        ):
            if is_float(number(leaf)) and not kind.dtype.is_float:
                raise Refusal(
                    f"`initial` of {self._caller} has {describe(leaf)} where value{path} is no "
                    "float\nUse an integer, such as i32.min, or convert the value to a float."
                )
            samples.append(number(leaf))
        self._find_types()
        return self._terms(initial)


def for_scan(value: Any, function: Any, caller: str, initial: Any, exclusive: Any) -> UserCombiner:
    """Check the options of a scan, and return its combiner."""
    if not isinstance(usable(exclusive), bool):
        raise Refusal(f"exclusive must be True or False at compile time, not {describe(exclusive)}")
    if exclusive and initial is None:
        raise Refusal(
            f"an exclusive {caller} needs `initial`, which is what the first thread gets\n"
            "Pass one, such as initial=0 for a sum."
        )
    return UserCombiner(value, function, caller, initial)


def _numbers(value: Any, caller: str) -> dict[str, Any]:
    found = leaves(value)
    for path, leaf in found.items() if found else [("", value)]:
        if not is_number(leaf):
            raise Refusal(
                f"{caller} takes a number or a tuple of numbers from each thread, and value{path} "
                f"is {describe(leaf)}\nPut several numbers in a tuple or a NamedTuple."
            )
    return found


def _is_run_time_integer(item: Number) -> bool:
    return isinstance(item, Value) and item.dtype.is_integer and not item.is_constant


def _needs_other_threads(statement: Any) -> bool:
    if type(statement) is ir.Instr:
        return statement.form.opcode in ("bar", "barrier")
    return type(statement) is collectives.CollectiveCheck

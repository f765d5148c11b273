"""Implements the `Semantics` protocol, through which lower layers reach the upper ones.

The maths library and the bit operations are imported on first use, to keep start-up short.
"""

from collections.abc import Callable
from typing import Any

from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value
from kaio.dsl._python._calls import call as call
from kaio.dsl._python._functions import traceable as traceable
from kaio.dsl._scalar._operators import operate as operate
from kaio.dsl._scalar._operators import operate_unary as operate_unary
from kaio.dsl._thread_arrays._merging import merge_arrays as merge_arrays


def count_bits(method: str, value: Value) -> Value:
    from kaio.dsl._intrinsics._bits import of_magnitude

    return of_magnitude(method, value)


def call_maths(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    from kaio.dsl._maths import _dispatch

    return _dispatch.call_maths(function, *args, **kwargs)


def float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    from kaio.dsl._maths._arguments import apply

    return _with_rule("divmod", lambda: apply("_remainder.floor_divmod", a, b), a, b)  # type: ignore[no-any-return]


def float_power(base: Value, exponent: Value) -> Value:
    from kaio.dsl._maths._arguments import apply

    return _with_rule("pow", lambda: apply("_pow.power", base, exponent), base, exponent)  # type: ignore[no-any-return]


def _with_rule(name: str, compute: Callable[[], Any], *arguments: Value) -> Any:
    if not builder().records_links:
        return compute()
    from kaio.dsl._gradients._rules import by_name

    return by_name(name, compute, arguments)


def call_with_rule(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from kaio.dsl._gradients import _rules

    return _rules.call_with_rule(function, args, kwargs)

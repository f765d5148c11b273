"""`kaio.grad`, `kaio.vjp`, `kaio.derivative` and `kaio.stop_gradient`."""

import functools
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from kaio import ir
from kaio._errors import ArgumentError
from kaio.dsl._core._builder import active_builder, builder
from kaio.dsl._core._links import REGISTRY, SUPPLIED, Opaque, linked, recording, with_partials
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedArray
from kaio.dsl._core._value import Value, constant, emit_into, fresh, is_number, register_type
from kaio.dsl._flow._state import current
from kaio.dsl._gradients._rules import wide_type
from kaio.dsl._gradients._tangents import jacobian
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._python._calls import call
from kaio.dsl._scalar._integers import select
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import describe, is_float, number, typed
from kaio.dsl._thread_arrays._array import grid_of
from kaio.dsl._thread_arrays._operands import as_array, elements, elementwise, is_array

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def _floats(item: Any) -> list[Value] | None:
    """Return the floats of a number, a thread's array or a tuple of those."""
    if isinstance(usable(item), tuple | list):
        parts = [*map(_floats, item)]
        return (
            None
            if any(part is None for part in parts)
            else [each for part in parts for each in part or ()]
        )
    if not (is_number(item) or is_array(item) or type(item) is np.ndarray):
        return None
    found = list(elements(item).flat)
    return (
        [e if type(e) is Value else typed(e) for e in found] if all(map(is_float, found)) else None
    )


def _like(item: Any, values: list[Value]) -> Any:
    """Give the first of some values the structure of `item`, and remove them."""
    if isinstance(item, tuple | list):
        parts = [_like(each, values) for each in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    if is_number(item):
        return values.pop(0)
    shape = item.constant_shape() if type(item) is ArrayValue else item.shape
    return as_array(grid_of([values.pop(0) for _ in range(math.prod(shape))], shape))


def _times(a: Value, b: Value) -> Value:
    """Multiply, such that zero times anything is zero."""
    return select((a == 0) | (b == 0), constant(0, a.dtype), a * b)


def differentiate(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], wrt: Sequence[int]
) -> tuple[Any, Callable[[Any], list[Any]]]:
    """Call a function. Return its result, and what gives the gradients of the arguments `wrt`."""
    code, args = builder(), list(args)
    if code.records_links:
        raise Refusal(
            "kaio derives no second derivatives, and this is inside code that is differentiated\n"
            "Write the first derivative out, and differentiate that."
        )
    inputs: list[Value] = []
    for at in wrt:
        if (given := _floats(args[at])) is None:
            raise Refusal(
                f"a gradient is by floats, and argument {at} is {describe(args[at])}\n"
                "Pass a float, or an array, tuple or NamedTuple of floats."
            )
        copies = [
            emit_into(fresh(e.dtype), f"mov.{register_type(e.dtype)}", e).but(weak=e.weak)
            for e in given
        ]
        inputs += copies
        args[at] = _like(args[at], copies)
    start = len(code.body)
    code.body.append([])
    current().opaque_calls += 1  # keeps a short branch around this from becoming a select
    with recording(True):
        result = call(function, *args, **kwargs)
        results = result if isinstance(result, tuple) else (result,)
        outputs = [_floats(each) or [] for each in results]
    rows = jacobian(start, [each.register for each in inputs], [e.reg for o in outputs for e in o])
    block = code.block

    def pull_back(cotangent: Any) -> list[Any]:
        given = cotangent if isinstance(result, tuple) else (cotangent,)
        if not isinstance(given, tuple | list) or len(given) != len(results):
            raise Refusal(f"the function has {len(results)} results, and each needs a gradient")
        weights = [
            w for each, o in zip(given, outputs, strict=True) if o for w in _weights(each, o)
        ]
        totals = []
        for at, each in enumerate(inputs):
            total = None
            for weight, row in zip(weights, rows, strict=True):
                if (partial := row[at]) is not None:
                    value = (
                        Value(weight.dtype, partial, block)
                        if isinstance(partial, ir.Reg)
                        else emit_into(fresh(weight.dtype), f"mov.{weight.dtype}", partial)
                    )
                    term = conversion(
                        value if weight.const == 1 else _times(weight, value), wide_type(each.dtype)
                    )
                    total = term if total is None else total + term
            total = constant(0, wide_type(each.dtype)) if total is None else total
            totals.append(total if each.dtype.bits == 8 else conversion(total, each.dtype))
        if builder().records_links:
            reason = Opaque(tuple(e.reg for e in weights if e.reg), "a derivative")
            totals = [linked(each, reason) for each in totals]
        return [_like(args[at], totals) for at in wrt]

    return result, pull_back


def _weights(cotangent: Any, outputs: Sequence[Value]) -> list[Value]:
    given = list(elements(cotangent).flat)
    if len(given) != len(outputs):
        raise Refusal(f"a result has {len(outputs)} numbers, and its gradient has {len(given)}")
    return [conversion(w, wide_type(each.dtype)) for w, each in zip(given, outputs, strict=True)]


def vjp(
    function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Call a function in a kernel, and get the product of a vector with its Jacobian.

    The cost grows with the number of floats among the arguments, and not with a loop's trips.

    Args:
        function: Kernel code that returns a number, a thread's array, or a tuple of those.
        *args: Its arguments. Those that are floats, or arrays or tuples of floats, get gradients.
        **kwargs: More arguments, which get none.

    Returns:
        The result, and a function. That takes a gradient shaped like the result, and returns a
        tuple with the gradient of each of `args`, or None where one has none.

    Raises:
        CompileError: If a gradient would pass through something that has no derivative.
    """
    builder()
    wrt = [at for at, each in enumerate(args) if _floats(each)]
    result, pull_back = differentiate(function, args, kwargs, wrt)

    def for_all(cotangent: Any) -> tuple[Any, ...]:
        found = dict(zip(wrt, pull_back(cotangent), strict=True))
        return tuple(map(found.get, range(len(args))))

    return result, for_all


def grad(function: Callable[..., Any], wrt: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Make the derivative of a function, to be called in a kernel or an elementwise function.

    Args:
        function: Kernel code that returns one float. It may branch, loop and call others.
        wrt: The position of the argument to differentiate by, or a tuple of positions. Each such
            argument is a float, a thread's array or a tuple of floats.

    Returns:
        A function of the same arguments. It returns a gradient shaped like that argument, or a
        tuple of them.

    Raises:
        ArgumentError: If `wrt` is not as described.
        CompileError: When it is called, if a gradient would pass through something that has no
            derivative, or if it is itself differentiated.
    """
    places: list[Any] = list(wrt) if isinstance(wrt, tuple | list) else [wrt]
    if (
        not callable(function)
        or not all(isinstance(e, int) and e >= 0 for e in places)
        or len({*places}) < len(places)
    ):
        raise ArgumentError(
            "kaio.grad takes a function and positions of its arguments, not "
            f"{function!r} and {wrt!r}"
        )
    return functools.partial(_gradient, function, tuple(places), isinstance(wrt, int))


def _gradient(
    function: Any, wrt: tuple[int, ...], is_one: bool, /, *args: Any, **kwargs: Any
) -> Any:
    builder()
    if max(wrt, default=0) >= len(args):
        raise Refusal(
            f"the gradient is by argument {max(wrt, default=0)}, and this call has {len(args)} "
            "by position"
        )
    result, pull_back = differentiate(function, args, kwargs, wrt)
    if not is_number(usable(result)):
        raise Refusal(
            f"kaio.grad needs a function that returns one number, not {describe(result)}\n"
            "Use kaio.vjp."
        )
    found = pull_back(1.0)
    return found[0] if is_one else tuple(found)


def derivative(function: Callable[..., Any]) -> Callable[[F], F]:
    """Supply the partial derivatives of a function, to be used in place of derived ones.

    Args:
        function: Kernel code that takes numbers and returns a float.

    Returns:
        A decorator for a function of the same arguments. That returns the derivative, or a tuple
        with a partial for each positional argument, where None stands for zero.

    Raises:
        ArgumentError: If `function` is not a Python function or an elementwise one.
    """
    plain = getattr(function, "_function", function)  # an elementwise function calls this one
    if type(plain) is not FunctionType:
        raise ArgumentError(f"kaio.derivative takes a plain Python function, not {function!r}")

    def register(partials: F) -> F:
        SUPPLIED[plain] = partials
        REGISTRY.changes += active_builder.get() is None
        return partials

    return register


def stop_gradient(value: T) -> T:
    """Treat a value as a constant, through which no gradient passes.

    Args:
        value: A number, a thread's array, a fragment, or a tuple of those.

    Returns:
        The same value.

    Raises:
        CompileError: If it is none of those.
    """
    item: Any = value
    if active_builder.get() is None:
        return value
    if isinstance(usable(item), tuple | list):
        parts = [*map(stop_gradient, item)]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)  # type: ignore[no-any-return]
    if isinstance(item, TracedArray):
        return item.elementwise(stop_gradient, item)  # type: ignore[no-any-return]
    if is_array(item):
        return elementwise(stop_gradient, item)  # type: ignore[no-any-return]
    is_traced = type(number(item)) is Value and builder().records_links
    return with_partials(item, []) if is_traced else value  # type: ignore[return-value]

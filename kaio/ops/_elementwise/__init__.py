"""`@kaio.elementwise`."""

import functools
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any

import numpy as np

import kaio
from kaio._cache import BoundedDict
from kaio._operators._functions import Frozen, first_like, freeze
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import ELEMENTWISE
from kaio._operators._views import Number, Result, Shape, View, broadcast_shape
from kaio._types._dtypes import ScalarType, device_conversion
from kaio._types._signature import ConstSpec
from kaio.ops._elementwise._gradients import ElementwiseBackward
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._elementwise._parameters import Binding, Parameters
from kaio.ops._elementwise._types import Form, Typed, converted, infer, kinds_of
from kaio.runtime._queue._libraries import is_compiling

_CACHED_USAGES = 512
_NUMBERS = (int, float, np.generic)
#: As for a kernel, arguments of these types are constants with no annotation.
_CONSTANTS = (NoneType, str, FunctionType, BuiltinFunctionType, np.ufunc, ScalarType)


def elementwise(function: Callable[..., Any], /) -> "Elementwise":
    """Turn a function of scalars into a function of arrays, which runs as one kernel.

    `f16` and `bf16` elements are computed in `f32` and rounded once, unless their parameter is
    annotated with that type.

    Args:
        function: Kernel code that takes scalars and returns a scalar or a tuple of them. Its
            parameters and result may be annotated with scalar types, and parameters with `Const`.

    Returns:
        An `Elementwise`, which takes arrays and numbers in place of the scalars.

    Raises:
        CompileError: If `function` is not callable, has a parameter named `out`, or has one
            annotated as an array.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> @kaio.elementwise
        ... def clipped_sum(x, y, limit=10):
        ...     return min(x + y, limit)
        >>> clipped_sum(np.array([1, 2, 3]), np.array([[0], [8]])).tolist()
        [[1, 2, 3], [9, 10, 10]]
        >>> clipped_sum(7, 8, limit=12)
        12
    """
    if not callable(function):
        raise kaio.CompileError(f"@kaio.elementwise needs a function, not {function!r}")
    return Elementwise(function)


class _Usage:
    """One form of call, with the types inferred for each set of argument dtypes seen so far."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.typed: dict[Any, Typed] = {}
        self.returns_tuple = False

    def typed_for(self, arguments: Sequence[Any]) -> Typed:
        kinds = kinds_of(self.form, arguments)
        if (typed := self.typed.get(kinds)) is None:
            typed = infer(self.form, kinds)
            self.typed = {**self.typed, kinds: typed}  # another thread may be reading the old one
            self.returns_tuple = typed.is_tuple
        return typed

    def is_current(self) -> bool:
        return all([typed.is_current() for typed in self.typed.values()])  # noqa: C419


class Elementwise:
    """A function of arrays, made by `@kaio.elementwise` from a function of scalars.

    Call it with that function's arguments, by position or keyword, and optionally with `out=`.
    Arrays broadcast as in NumPy, and follow the rules of `kaio.ops`. Given no array, or called in a
    kernel, it is the function of scalars.

    Args:
        function: The function of scalars. Its name and docstring become this object's.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        # Wrapping in a partial makes any callable hashable, by identity, for the caches.
        self._function = function if type(function) is FunctionType else functools.partial(function)
        self._parameters = Parameters(function, self.__name__)
        backward = ElementwiseBackward(self.__name__, _work)
        self._op = PlannedOperator(
            self.__name__, _results, _plan, backward=backward, splitting=ELEMENTWISE
        )
        self._versions: list[Frozen] = []
        self._bindings: dict[Any, Binding] = {}
        self._usages = BoundedDict[Any, _Usage](_CACHED_USAGES)

    def __repr__(self) -> str:
        return f"<elementwise {self.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        named = getattr(sys.modules.get(self.__module__), self.__qualname__, None)
        return self.__qualname__ if named is self else (Elementwise, (vars(self)["__wrapped__"],))

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Apply the function to each element.

        Args:
            *args: Arrays, numbers and compile-time values, for the function's parameters.
            out: The array for the result, or a tuple of arrays if the function returns a tuple. It
                may be one of the inputs.
            **kwargs: Like `args`, by name.

        Returns:
            An array of the arguments' broadcast shape, or a tuple of them. Given no array, it
            returns what the function of scalars does.

        Raises:
            ArgumentError: If the arguments don't fit the parameters or don't broadcast, or `out`
                doesn't match the result or partly overlaps an input.
            CompileError: If the function is not valid kernel code, or returns something other than
                numbers.
        """
        if is_compiling():
            return _compile_call(self, args, kwargs, out)
        if out is None and device_conversion.get() is not None:  # a kernel is being traced
            return self._on_scalars(args, kwargs)
        return self._on_arrays(args, kwargs, out)

    def _on_scalars(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hints = self._parameters
        named = {key: converted(value, dict(hints.named).get(key)) for key, value in kwargs.items()}
        result = self._function(*_all_converted(args, hints.positional), **named)
        if not isinstance(result, tuple | list):
            return converted(result, hints.returned[0])
        return _all_converted(result, hints.returned) if any(hints.returned) else result

    def _on_arrays(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        shape = len(args), tuple(kwargs)
        if (binding := self._bindings.get(shape)) is None:
            binding = self._bindings[shape] = self._parameters.bind(*shape)
        values = (*args, *kwargs.values(), *binding.defaults)
        arguments, constants, has_arrays = {}, list[ConstSpec | None](), out is not None
        for slot, source in zip(binding.slots, binding.sources, strict=True):
            value = values[source]
            if slot.is_const or type(value) in _CONSTANTS:
                constants.append(self._constant(slot.name, value))
            else:
                constants.append(None)
                arguments[slot.name] = value
                has_arrays = has_arrays or not isinstance(value, _NUMBERS)
        if not has_arrays:
            return self._on_scalars(args, kwargs)
        function = freeze(self._function, self._versions, False)
        usage = self._usages.get(key := (function, shape, *constants))
        if usage is None or not usage.is_current():
            form = Form(function, binding.slots, tuple(constants), self._parameters.returned)
            usage = self._usages[key] = _Usage(form)
        try:
            result = self._op(arguments, out, usage)
        except kaio.ArgumentError as error:
            raise self._renamed(error, arguments) from error.__cause__
        return (result,) if usage.returns_tuple and type(result) is not tuple else result

    def _constant(self, name: str, value: Any) -> ConstSpec:
        if type(value).__module__ == "torch":
            from kaio._operators._torch._tensors import fixed

            value = fixed(value)  # torch.compile may have made the number symbolic
        try:
            hash(spec := ConstSpec(first_like(value) if type(value) is FunctionType else value))
        except TypeError:
            raise kaio.ArgumentError(
                f"{self.__name__}: argument {name!r} is a Const, so it must be hashable, and this "
                f"{type(value).__name__} is not"
            ) from None
        return spec

    def _renamed(self, error: kaio.ArgumentError, arguments: dict[str, Any]) -> kaio.ArgumentError:
        """Reword a launch's error about `numbers[n]` to name the function's own parameter."""
        found = re.search(r"argument 'numbers\[(\d+)\]'(.*)", str(error))
        if not found:
            return error
        name = [name for name, x in arguments.items() if isinstance(x, _NUMBERS)][int(found[1])]
        return kaio.ArgumentError(
            f"{self.__name__}: argument {name!r}{found[2]}. A number has the type that it is "
            "annotated with, or else that of the arrays"
        )


def _compile_call(function: Elementwise, args: Any, kwargs: Any, out: Any) -> Any:
    """Record the call as one opaque node, so that torch.compile doesn't trace into kaio."""
    from kaio._operators._torch._compile import opaque

    made = opaque(_recorded_call, (args, kwargs, out), function)
    return made if out is None else out


def _recorded_call(args: Any, kwargs: Any, out: Any, function: Elementwise) -> Any:
    made = function(*args, out=out, **kwargs)
    return made if out is None else None


def _all_converted(values: Sequence[Any], hints: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([converted(x, hints[n]) if n < len(hints) else x for n, x in enumerate(values)])


def common_shape(names: Iterable[str], arguments: Sequence[Any]) -> Shape:
    """Return the shape that the arrays among some arguments broadcast to."""
    shapes = {name: x.shape for name, x in zip(names, arguments, strict=True) if type(x) is View}
    shape = broadcast_shape((), *shapes.values())
    if shape is None:
        listed = ", ".join(f"{name!r} has {each}" for name, each in shapes.items())
        raise kaio.ArgumentError(f"the arguments' shapes don't broadcast together: {listed}")
    return shape


def _results(arguments: tuple[Any, ...], usage: _Usage) -> list[Result]:
    shape = common_shape([slot.name for slot in usage.form.open_slots], arguments)
    return [Result(dtype, shape) for dtype in usage.typed_for(arguments).results]


def _work(arguments: tuple[Any, ...], usage: _Usage) -> Work:
    return usage.typed_for(arguments).work


def _plan(plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View, ...], usage: _Usage) -> None:
    arrays = [each for each in arguments if type(each) is View]
    numbers = tuple(each for each in arguments if type(each) is Number)
    add_elementwise(plan, _work(arguments, usage), arrays, outputs, numbers)

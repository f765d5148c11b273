"""Turns annotations into rules, which say what a parameter accepts."""

import contextlib
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kaio._errors import CompileError
from kaio._types._dtypes import BY_NUMPY_DTYPE, ScalarType, boolean, i64
from kaio._types._hints import CONST_MARK, RANKS, Array
from kaio._types._structs import field_names

_LOCALS = ".<locals>."
_TYPE_LIKE = (ScalarType, np.dtype, type, TypeVar, types.ModuleType)
_CHOICES = (
    "use a scalar type such as f32, Array[...], Array2D[...], Const[...], a TypeVar, a tuple, "
    "a NamedTuple or dataclass, or no annotation"
)


class ScalarRule(NamedTuple):
    #: None means the kernel's default float.
    dtype: ScalarType | TypeVar | None


class ArrayRule(NamedTuple):
    """An array parameter. A `dtype` or `ndim` of None accepts any."""

    dtype: ScalarType | TypeVar | None
    ndim: int | None


class ConstRule(NamedTuple):
    pass


class StructRule(NamedTuple):
    type: type
    #: Each field's rule, or None to read them from the class's annotations.
    fields: "tuple[Rule, ...] | None" = None
    #: True for `tuple[f32, ...]`, whose one rule applies to any number of items.
    variadic: bool = False


#: None is the rule of a parameter with no annotation, which accepts anything.
Rule = ScalarRule | ArrayRule | ConstRule | StructRule | None


class Annotations:
    """The annotations of one function, with the names that they could see at its definition.

    They are evaluated only on first use, so they may also name what is defined later.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._scope: dict[str, Any] = {}
        self.field_rules: dict[type, tuple[Rule, ...]] = {}
        with contextlib.suppress(NameError):  # from Python 3.14, reading annotations evaluates them
            self._capture_scope()

    def _capture_scope(self) -> None:
        """Save the names that string annotations may use, since a string is not a closure."""
        function, code = self._function, self._function.__code__
        texts = [hint for hint in function.__annotations__.values() if isinstance(hint, str)]
        named = set(re.findall(r"\w+", " ".join(texts)))
        scope = self._scope
        scope.update((kind.__name__, kind) for kind in getattr(function, "__type_params__", ()))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a cell that is not yet filled
                if name in named:
                    scope.setdefault(name, cell.cell_contents)
        frame: types.FrameType | None = sys._getframe(1)
        while frame is not None and "." in code.co_qualname:
            encloses = code.co_qualname.startswith(frame.f_code.co_qualname + ".")
            if encloses and frame.f_globals is function.__globals__:
                for name, value in frame.f_locals.items():
                    if name in named or isinstance(value, _TYPE_LIKE):
                        scope.setdefault(name, value)
            frame = frame.f_back
        for name in named & function.__globals__.keys():
            scope.setdefault(name, function.__globals__[name])

    def _refuse(self, what: str, problem: str) -> CompileError:
        code = self._function.__code__
        return CompileError(f"{code.co_filename}:{code.co_firstlineno}: {what} {problem}")

    def of_parameter(self, parameter: inspect.Parameter) -> Rule:
        what = f"parameter {parameter.name!r} of {self._function.__name__}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise self._refuse(what, "is variadic, which a kernel's can't be: pass a tuple")
        names = self._function.__globals__, self._scope
        return self._rule(parameter.annotation, names, what, strict=True)

    def of_fields(self, kind: type) -> tuple[Rule, ...]:
        """Return the rules of a NamedTuple's or dataclass's fields, in order."""
        if kind not in self.field_rules:
            self.field_rules[kind] = tuple(
                self._field(kind, name) for name in field_names(kind) or ()
            )
        return self.field_rules[kind]

    def _field(self, kind: type, name: str) -> Rule:
        for owner in kind.__mro__:
            hints = inspect.get_annotations(owner)
            if name in hints:
                factory = "".join(owner.__qualname__.rpartition(_LOCALS)[:2])
                shares_scope = factory and self._function.__qualname__.startswith(factory)
                module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
                if owner.__module__ == self._function.__module__:
                    module = self._function.__globals__
                local = {p.__name__: p for p in getattr(owner, "__type_params__", ())}
                names = module, (self._scope | local) if shares_scope else local
                what = f"field {name!r} of {kind.__name__}"
                return self._rule(hints[name], names, what, strict=False)
        return None

    def _evaluate(self, hint: Any, names: tuple[dict[str, Any], ...], what: str) -> Any:
        for _ in range(4):  # a quoted annotation is quoted again by the __future__ import
            if isinstance(hint, typing.ForwardRef):
                hint = hint.__forward_arg__
            if not isinstance(hint, str):
                break
            try:
                hint = eval(hint, *names)
            except Exception as error:
                raise self._refuse(
                    what,
                    f"has the annotation {hint!r}, which can't be evaluated ({error}). A "
                    "function's local names are found only if the kernel is decorated inside it",
                ) from None
        return hint

    def _rule(self, hint: Any, names: tuple[dict[str, Any], ...], what: str, strict: bool) -> Rule:
        """Return the rule for an annotation.

        One that kaio does not understand is an error only if `strict`. That is off for a class's
        fields, which may be annotated for host code.
        """
        if isinstance(hint, typing.ForwardRef):
            hint = hint.__forward_arg__
        if isinstance(hint, str) and re.match(r"(kaio\.)?Const\[", hint):
            # The type in brackets may be imported only for type checkers.
            hint = hint.partition("[")[0]
        hint = self._evaluate(hint, names, what)
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin is typing.Annotated:
            if any(isinstance(mark, str) and mark == CONST_MARK for mark in arguments[1:]):
                return ConstRule()
            return self._rule(arguments[0], names, what, strict)
        if hint is float:
            return ScalarRule(None)
        if (dtype := element_hint(hint)) is not None:
            return ScalarRule(dtype)
        if isinstance(origin, type) and origin in RANKS:
            element = self._evaluate(arguments[0], names, what) if arguments else Any
            dtype = element_hint(element)
            if dtype is None and element is not Any:
                raise self._refuse(what, f"is an array of {element!r}: name a dtype, such as f32")
            return ArrayRule(dtype, None if hint is Array else RANKS[origin])
        if origin is tuple and arguments:
            variadic = arguments[-1] is ...
            items = arguments[:1] if variadic else arguments
            rules = tuple(self._rule(item, names, what, strict) for item in items)
            return StructRule(tuple, rules, variadic)
        if origin is tuple or (isinstance(origin, type) and field_names(origin) is not None):
            return StructRule(origin)
        if strict and not any(hint is anything for anything in (inspect.Parameter.empty, Any)):
            raise self._refuse(what, f"can't be annotated {hint!r}: {_CHOICES}")
        return None


def element_hint(hint: Any) -> ScalarType | TypeVar | None:
    """Return the scalar type or TypeVar that an annotation names, if it names one."""
    if isinstance(hint, ScalarType | TypeVar):
        return hint
    if hint is int or hint is bool:
        return i64 if hint is int else boolean
    if isinstance(hint, np.dtype) or (isinstance(hint, type) and issubclass(hint, np.generic)):
        with contextlib.suppress(TypeError):  # an abstract type, such as np.floating
            return BY_NUMPY_DTYPE.get(np.dtype(hint))
    return None

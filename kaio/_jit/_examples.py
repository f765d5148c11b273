"""Builds the example arguments that `specialize`, `ptx` and `ir` compile for."""

import inspect
import re
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kaio._errors import ArgumentError, CompileError
from kaio._types._annotations import (
    ArrayRule,
    ConstRule,
    Rule,
    ScalarRule,
    StructRule,
    element_hint,
)
from kaio._types._dtypes import ScalarType, scalar_type
from kaio._types._hints import RANKS
from kaio._types._signature import field_path
from kaio._types._sizes import Axis
from kaio._types._structs import field_names
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._launch._arguments import Argument, Arguments, StructArgument

FieldRules = Callable[[type], tuple[Rule, ...]]

_NOT_GIVEN = inspect.Parameter.empty


def example_arguments(
    function: Callable[..., Any],
    parameters: list[tuple[inspect.Parameter, Rule]],
    supplied: dict[str, Any],
    field_rules: FieldRules,
    default_float: ScalarType | None,
) -> Arguments:
    names = [parameter.name for parameter, _ in parameters]
    if unknown := [name for name in supplied if name not in names]:
        raise ArgumentError(
            f"{function.__name__} has no parameter {unknown[0]!r}; it has: {', '.join(names)}"
        )
    given = [(p.name, rule, supplied.get(p.name, p.default)) for p, rule in parameters]
    # Bind the supplied arguments first, so that their TypeVars are known for all the others.
    known = [item for item in given if item[2] is not _NOT_GIVEN]
    decided = _Examples(function, known, field_rules, default_float, {})._variables
    return _Examples(function, given, field_rules, default_float, decided)


class _Examples(Arguments):
    """Arguments in which a value may be given as a type, or left to its annotation."""

    def __init__(
        self,
        function: Callable[..., Any],
        given: list[tuple[str, Rule, Any]],
        field_rules: FieldRules,
        default_float: ScalarType | None,
        decided: dict[TypeVar, tuple[ScalarType, str]],
    ) -> None:
        self._function = function
        self._decided = {variable: dtype for variable, (dtype, _) in decided.items()}
        super().__init__(given, field_rules, default_float)

    def size_of(self, axis: Axis) -> int | None:
        """An array that stands for a type is empty, and has no sizes to compile for."""
        is_empty = any(array.path == axis[0] and not any(array.shape) for array in self.arrays)
        return None if is_empty else super().size_of(axis)

    def _bind(self, path: str, rule: Rule, value: Any, depth: int) -> Argument:
        if value is _NOT_GIVEN:
            return self._from_rule(path, rule, depth)
        if not isinstance(rule, ConstRule | StructRule):
            rule, value = self._instance(path, rule, value)
        return super()._bind(path, rule, value, depth)

    def _array(self, array: ArrayDescriptor, rule: ArrayRule) -> ArrayDescriptor:
        """Keep a host example's own strides and alignment. A launch would use a contiguous copy."""
        host = array.host
        if host is not None and host.size:
            array.relocate(host.ctypes.data, tuple(step // host.itemsize for step in host.strides))
        return super()._array(array, rule)

    def _instance(self, path: str, rule: Rule, value: Any) -> tuple[Rule, Any]:
        """Replace a type, such as f32 or Array2D[f32], with a value of that type."""
        origin = typing.get_origin(value)
        if isinstance(origin, type) and origin in RANKS:
            return rule, _empty(scalar_type(typing.get_args(value)[0]), RANKS[origin])
        dtype = element_hint(value)
        if not isinstance(dtype, ScalarType):
            return rule, value
        if isinstance(rule, ArrayRule):
            return rule, _empty(dtype, rule.ndim or 1)
        declared = rule.dtype if isinstance(rule, ScalarRule) else None
        if isinstance(declared, TypeVar):
            self._decide(declared, dtype, path)
        elif declared not in (None, dtype):
            raise ArgumentError(f"parameter {path!r} is annotated {declared}, not {dtype}")
        return ScalarRule(dtype), False

    def _from_rule(self, path: str, rule: Rule, depth: int) -> Argument:
        if isinstance(rule, ScalarRule | ArrayRule):
            dtype = self._decided.get(rule.dtype) if isinstance(rule.dtype, TypeVar) else rule.dtype
            if isinstance(rule, ScalarRule):
                if dtype or rule.dtype is None:
                    return self._scalar(path, ScalarRule(dtype), False)
            elif dtype and rule.ndim:
                return super()._bind(path, rule, _empty(dtype, rule.ndim), depth)
        elif isinstance(rule, StructRule) and not rule.variadic:
            rules = self._field_rules(rule.type) if rule.fields is None else rule.fields
            names = field_names(rule.type) or map(str, range(len(rules)))
            fields = tuple(
                (name, self._from_rule(field_path(path, name), field_rule, depth + 1))
                for name, field_rule in zip(names, rules, strict=True)
            )
            if fields or rule.type is not tuple:
                return StructArgument(path, None, rule.type, fields)
        code, name = self._function.__code__, self._function.__name__
        wanted = "its value" if isinstance(rule, ConstRule) else "a type or an example argument"
        raise CompileError(
            f"{code.co_filename}:{code.co_firstlineno}: the annotations of {name} leave "
            f"{path!r} open: give {wanted}, as in {name}.specialize({_root(path)}=...).ptx()"
        )


def _root(path: str) -> str:
    return re.split(r"[.\[]", path)[0]


def _empty(dtype: ScalarType, ndim: int) -> Any:
    return np.empty((0,) * ndim, dtype.dtype)

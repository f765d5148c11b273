"""Checks a call's arguments against their rules, and works out what to compile for."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kaio._errors import ArgumentError, type_name
from kaio._types._annotations import (
    ArrayRule,
    ConstRule,
    Rule,
    ScalarRule,
    StructRule,
    element_hint,
)
from kaio._types._dtypes import ScalarType, f32, f64
from kaio._types._signature import ConstSpec, ScalarSpec, Spec, StructSpec, field_path
from kaio._types._sizes import Axis, capped
from kaio._types._structs import field_names, other_attributes
from kaio.runtime._arrays._adapters import describe_array, not_an_array
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._launch import _scalars

_DEEPEST_NESTING = 32


def check_depth(path: str, depth: int) -> None:
    if depth > _DEEPEST_NESTING:
        raise ArgumentError(f"argument {path!r} is nested too deeply, or contains itself")


class ScalarArgument:
    #: Set after all the arguments are bound, since another argument may decide the type.
    spec: ScalarSpec
    data: bytes

    def __init__(self, path: str, value: Any, declared: ScalarType | TypeVar | None) -> None:
        self.path = path
        self.value = value
        self.declared = declared


class ConstArgument(NamedTuple):
    path: str
    spec: ConstSpec


class StructArgument(NamedTuple):
    path: str
    value: Any
    type: type
    fields: tuple[tuple[str, "Argument"], ...]

    @property
    def spec(self) -> StructSpec:
        return StructSpec(self.type, tuple((name, field.spec) for name, field in self.fields))


Argument = ScalarArgument | ArrayDescriptor | ConstArgument | StructArgument


class Arguments:
    """The checked arguments of one call. `field_rules` gives the rules of a class's fields."""

    def __init__(
        self,
        given: Iterable[tuple[str, Rule, Any]],
        field_rules: Callable[[type], tuple[Rule, ...]],
        default_float: ScalarType | None,
    ) -> None:
        self._field_rules = field_rules
        #: What each TypeVar stands for, and the argument that decided it.
        self._variables: dict[TypeVar, tuple[ScalarType, str]] = {}
        self._has_f64 = False
        #: The scalars and arrays, in the order of the PTX parameters.
        self.leaves: list[ScalarArgument | ArrayDescriptor] = []
        self.arrays: list[ArrayDescriptor] = []
        self.roots = [self._bind(name, rule, value, 0) for name, rule, value in given]
        self.default_float = default_float or (f64 if self._has_f64 else f32)
        self._type_scalars([leaf for leaf in self.leaves if isinstance(leaf, ScalarArgument)])

    def specs(self) -> tuple[tuple[str, Spec], ...]:
        return tuple([(root.path, root.spec) for root in self.roots])

    def size_of(self, axis: Axis) -> int | None:
        shape = next((array.shape for array in self.arrays if array.path == axis[0]), ())
        return capped(shape[axis[1]]) if axis[1] < len(shape) else None

    def _bind(self, path: str, rule: Rule, value: Any, depth: int) -> Argument:
        if isinstance(rule, ConstRule):
            return _constant(path, value, "is a Const, so it must be hashable")
        if isinstance(rule, ScalarRule) or (rule is None and _scalars.is_number(value)):
            return self._scalar(path, rule, value)
        if isinstance(rule, StructRule):
            return self._struct(path, rule, value, depth)
        if (array := describe_array(path, value)) is not None:
            return self._array(array, rule or ArrayRule(None, None))
        if rule is not None:
            raise not_an_array(path, value)
        if isinstance(value, tuple) or field_names(type(value)) is not None:
            return self._struct(path, StructRule(type(value)), value, depth)
        if isinstance(value, numbers.Number | np.generic) and not isinstance(value, str | bytes):
            raise ArgumentError(f"argument {path!r} has the unsupported type {type_name(value)}")
        return _constant(path, value, "must be a number, an array, a tuple or a hashable constant")

    def _scalar(self, path: str, rule: ScalarRule | None, value: Any) -> ScalarArgument:
        if not _scalars.is_number(value):
            wanted = f" ({rule.dtype})" if rule and rule.dtype else ""
            raise ArgumentError(
                f"argument {path!r} must be a scalar{wanted}, but is of type {type_name(value)}"
            )
        scalar = ScalarArgument(path, value, rule.dtype if rule else _scalars.own_type(value))
        self._has_f64 |= scalar.declared is f64
        self.leaves.append(scalar)
        return scalar

    def _array(self, array: ArrayDescriptor, rule: ArrayRule) -> ArrayDescriptor:
        if isinstance(rule.dtype, TypeVar):
            self._decide(rule.dtype, array.dtype, array.path)
        elif rule.dtype is not None and rule.dtype is not array.dtype:
            raise ArgumentError(
                f"argument {array.path!r} must be an array of {_both_names(rule.dtype)}, but "
                f"its dtype is {_both_names(array.dtype)}: convert it first"
            )
        if rule.ndim is not None and rule.ndim != len(array.shape):
            raise ArgumentError(
                f"argument {array.path!r} must have rank {rule.ndim}, but has rank "
                f"{len(array.shape)}, with shape {array.shape}: reshape it first"
            )
        self._has_f64 |= array.dtype is f64
        self.leaves.append(array)
        self.arrays.append(array)
        return array

    def _struct(self, path: str, rule: StructRule, value: Any, depth: int) -> StructArgument:
        if not isinstance(value, rule.type):
            raise ArgumentError(
                f"argument {path!r} must be a {rule.type.__name__}, "
                f"but is of type {type_name(value)}"
            )
        check_depth(path, depth)
        kind: type = type(value)
        names = field_names(kind)
        plain: Any = value
        if names is None:
            kind, names, items = tuple, tuple(map(str, range(len(plain)))), list(plain)
        else:
            try:
                items = [getattr(value, name) for name in names]
            except AttributeError as error:
                raise ArgumentError(f"argument {path!r} has an unset field: {error}") from None
        rules = rule.fields
        if rules is None:
            rules = (None,) * len(names) if kind is tuple else self._field_rules(kind)
        elif rule.variadic:
            rules *= len(names)
        if len(rules) != len(names):
            raise ArgumentError(f"argument {path!r} must have {len(rules)} items, not {len(names)}")
        fields = tuple(
            (name, self._bind(field_path(path, name), field_rule, item, depth + 1))
            for name, field_rule, item in zip(names, rules, items, strict=True)
        )
        for name, item in other_attributes(value, names).items() if kind is not tuple else ():
            fields += ((name, self._bind(field_path(path, name), None, item, depth + 1)),)
        return StructArgument(path, value, kind, fields)

    def _decide(self, variable: TypeVar, dtype: ScalarType, path: str) -> None:
        known, decider = self._variables.setdefault(variable, (dtype, path))
        if known is not dtype:
            raise ArgumentError(
                f"argument {path!r} has the dtype {dtype}, but {decider!r} has {known}, and "
                f"both are annotated with {variable.__name__}: convert one of them"
            )
        allowed = [element_hint(constraint) for constraint in variable.__constraints__]
        if allowed and None not in allowed and dtype not in allowed:
            raise ArgumentError(
                f"argument {path!r} has the dtype {dtype}, "
                f"but {variable.__name__} must be one of {', '.join(map(str, allowed))}"
            )

    def _type_scalars(self, scalars: list[ScalarArgument]) -> None:
        """Give each scalar its type and bytes.

        A TypeVar that no array has decided is decided by NumPy scalars first, then by floats.
        """
        generic = [scalar for scalar in scalars if isinstance(scalar.declared, TypeVar)]
        for scalar in sorted(generic, key=_precedence):
            if isinstance(scalar.declared, TypeVar) and scalar.declared not in self._variables:
                dtype = _scalars.own_type(scalar.value) or self.default_float
                self._decide(scalar.declared, dtype, scalar.path)
        for scalar in scalars:
            declared = scalar.declared or f64
            dtype = self._variables[declared][0] if isinstance(declared, TypeVar) else declared
            untyped: Any = "float64" if isinstance(scalar.value, np.float64) else "float"
            scalar.spec = ScalarSpec(dtype, "" if scalar.declared else untyped)
            scalar.data = _scalars.encode(scalar.path, dtype, scalar.value)


def _precedence(scalar: ScalarArgument) -> int:
    if isinstance(scalar.value, float):
        return 1
    return 0 if isinstance(scalar.value, np.generic) else 2 + isinstance(scalar.value, bool)


def _constant(path: str, value: Any, requirement: str) -> ConstArgument:
    try:
        spec = ConstSpec(value)
        hash(spec)
    except TypeError:
        raise ArgumentError(
            f"argument {path!r} {requirement}, and this {type_name(value)} is not: "
            "pass a tuple for fixed values, or an array for data"
        ) from None
    return ConstArgument(path, spec)


def _both_names(dtype: ScalarType) -> str:
    return f"{dtype} ({dtype.dtype.name})"

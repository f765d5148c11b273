"""Checks the arguments of a traced kernel in a Module, which can't be compiled again for them."""

import itertools
from typing import Any

from kaio._errors import ArgumentError, InvalidConfigError
from kaio._types._annotations import ArrayRule, ConstRule, Rule, ScalarRule, StructRule
from kaio._types._signature import VECTOR_BYTES, ArraySpec, ScalarSpec, Signature, Spec, StructSpec
from kaio._types._sizes import SizeClasses
from kaio._types._structs import field_names
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._launch._arguments import Argument, Arguments, ConstArgument, StructArgument
from kaio.runtime._launch._classes import classify
from kaio.runtime._launch._traced import aliased_pairs

_STRENGTH = {"strided": 0, "rows": 1, "contiguous": 2}
_ALTERNATIVE = "or launch the kernel itself, which compiles for the arguments that it gets"


def bind_precompiled(signature: Signature, values: tuple[Any, ...]) -> Arguments:
    pairs = zip(signature.arguments, values, strict=True)
    given = [(name, _rule(spec), value) for (name, spec), value in pairs]
    return Arguments(given, field_rules=lambda _: (), default_float=None)


def _rule(spec: Spec) -> Rule:
    if isinstance(spec, ScalarSpec):
        return ScalarRule(spec.dtype)
    if isinstance(spec, ArraySpec):
        return ArrayRule(spec.dtype, spec.ndim)
    if isinstance(spec, StructSpec):
        declared = spec.fields[: len(field_names(spec.type) or spec.fields)]
        return StructRule(spec.type, tuple(_rule(field) for _, field in declared))
    return ConstRule()


def check_assumptions(
    name: str, signature: Signature, given: Arguments, threads_along_x: int, distinct: bool
) -> None:
    for (_, spec), argument in zip(signature.arguments, given.roots, strict=True):
        _check(name, spec, argument)
    if signature.sizes:
        _check_sizes(name, signature.sizes, classify(given, threads_along_x))
    if not distinct:
        read, written = aliased_pairs(given.arrays, signature)[0]
        raise ArgumentError(
            f"argument {read.path!r} overlaps {written.path!r}, but {name} was compiled for "
            f"arrays that don't: pass a copy, {_ALTERNATIVE}"
        )


def _check_sizes(name: str, assumed: SizeClasses, found: SizeClasses) -> None:
    advice = f"compile it without small=True, {_ALTERNATIVE}"
    if assumed.grid and not found.grid:
        raise InvalidConfigError(f"{name} was compiled for at most 2**30 threads along x: {advice}")
    for path in sorted(assumed.arrays - found.arrays):
        raise ArgumentError(
            f"argument {path!r} spans more than the 2**30 elements that {name} was compiled "
            f"for: {advice}"
        )
    for bounds in assumed.broken_by(found):
        raise ArgumentError(f"{name} was compiled for {bounds}, which is not so: {advice}")


def _other_difference(spec: StructSpec, argument: StructArgument) -> str | None:
    """Return the name of a non-field attribute that is missing or differs in type, if any."""
    count = len(field_names(spec.type) or ())
    pairs = itertools.zip_longest(spec.fields[count:], argument.spec.fields[count:])
    return next(((given or wanted)[0] for wanted, given in pairs if wanted != given), None)


def _check(name: str, spec: Spec, argument: Argument) -> None:
    problem = None
    if isinstance(argument, ConstArgument) and argument.spec != spec:
        fixed = getattr(spec, "value", None)
        problem = f"is {argument.spec.value!r}, but {name} was compiled for {fixed!r}: pass that"
    elif isinstance(argument, ArrayDescriptor) and isinstance(spec, ArraySpec):
        found = argument.spec
        if _STRENGTH[found.layout] < _STRENGTH[spec.layout]:
            wanted = "a contiguous array" if spec.layout == "contiguous" else "contiguous rows"
            problem = f"is strided, but {name} was compiled for {wanted}: pass a copy"
        elif spec.aligned and not found.aligned:
            problem = (
                f"is not aligned, but {name} was compiled for rows that each start on a multiple "
                f"of {VECTOR_BYTES} bytes: pass such an array"
            )
    elif isinstance(argument, StructArgument) and isinstance(spec, StructSpec):
        if spec.type not in (tuple, argument.type):
            wanted = spec.type.__name__
            problem = f"is of a subclass, but {name} was compiled for {wanted} itself: pass that"
        elif spec.type is not tuple and (other := _other_difference(spec, argument)):
            problem = (
                f"differs in its attribute {other!r} from what {name} was compiled for: "
                "specialise it with this argument"
            )
        for (_, field_spec), (_, field) in zip(spec.fields, argument.fields, strict=False):
            if not problem:
                _check(name, field_spec, field)
    if problem:
        raise ArgumentError(f"argument {argument.path!r} {problem}, {_ALTERNATIVE}")

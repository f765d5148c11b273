"""The parameters of an elementwise function: their annotations, and which argument goes where."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from kaio._errors import CompileError
from kaio._types._annotations import Annotations, ArrayRule, ConstRule, ScalarRule, StructRule
from kaio._types._binder import Binder

_Parameter = inspect.Parameter
_ANY_ARGUMENTS = inspect.Signature([_Parameter("args", _Parameter.VAR_POSITIONAL)])


class Slot(NamedTuple):
    """One argument of a call."""

    name: str
    #: A scalar type, a TypeVar, `float`, or None.
    hint: Any
    is_const: bool
    by_keyword: bool


class Binding(NamedTuple):
    slots: tuple[Slot, ...]
    #: For each slot, the index of its value in `(*args, *kwargs.values(), *defaults)`.
    sources: tuple[int, ...]
    defaults: tuple[Any, ...]


class _Source(NamedTuple):
    position: int


class Parameters:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            self.signature = inspect.signature(function)
        except ValueError:  # some built-in functions have none
            self.signature = _ANY_ARGUMENTS
        written = inspect.unwrap(getattr(function, "__func__", getattr(function, "func", function)))
        if type(written) is not FunctionType and type(function).__module__ == "numpy":
            self.signature = _ANY_ARGUMENTS  # a ufunc's `out` and `where` don't apply to scalars
        if "out" in self.signature.parameters:
            raise CompileError(
                f"{name} has a parameter named 'out', which is where an elementwise function "
                "takes the array for its result: rename it, and return the result"
            )
        self._binder = Binder(name, self.signature)
        self._written = written
        self._annotations = Annotations(written) if type(written) is FunctionType else None
        parameters = self.signature.parameters.values()
        self._rules = {
            p.name: self._rule(p.annotation, f"{p.name!r} of {name}") for p in parameters
        }
        returned = self._rule(self.signature.return_annotation, f"the result of {name}")
        several = returned.fields if type(returned) is StructRule else None
        #: The annotated type of each result. There may be more results than annotations.
        self.returned = tuple(map(_hint, several or (returned,)))
        #: The annotated type of each positional parameter, and below of each parameter by name.
        self.positional = tuple(
            _hint(self._rules[p.name]) for p in parameters if p.kind < p.VAR_POSITIONAL
        )
        self.named = tuple((name, _hint(rule)) for name, rule in self._rules.items())

    def _rule(self, annotation: Any, what: str) -> Any:
        if self._annotations is None:
            return None
        scopes = self._written.__globals__, self._annotations._scope
        rule = self._annotations._rule(annotation, scopes, what, strict=False)
        if type(rule) is ArrayRule:
            raise self._annotations._refuse(
                what, "is annotated as an array, but is one element: name its type, such as f32"
            )
        return rule

    def bind(self, positional: int, keywords: tuple[str, ...]) -> Binding:
        """Map arguments to parameters, for calls with this many positionals and these keywords."""
        given = [_Source(n) for n in range(positional + len(keywords))]
        named = dict(zip(keywords, given[positional:], strict=True))
        bound = self._binder.bind(tuple(given[:positional]), named)
        slots, sources, defaults = [], [], list[Any]()
        for name, value in zip(self._binder.names, bound, strict=True):
            kind, rule = self.signature.parameters[name].kind, self._rules[name]
            items = value if kind is _Parameter.VAR_KEYWORD else {name: value}
            if kind is _Parameter.VAR_POSITIONAL:
                items = {f"{name}[{n}]": each for n, each in enumerate(value)}
            for label, item in items.items():
                is_const, by_keyword = type(rule) is ConstRule, kind >= _Parameter.KEYWORD_ONLY
                slots.append(Slot(label, _hint(rule), is_const, by_keyword))
                if type(item) is _Source:
                    sources.append(item.position)
                else:
                    sources.append(len(given) + len(defaults))
                    defaults.append(item)
        return Binding(tuple(slots), tuple(sources), tuple(defaults))


def _hint(rule: Any) -> Any:
    return (rule.dtype or float) if type(rule) is ScalarRule else None

"""The tuning key: what besides a call's types and constants decides whether tuning is redone."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from kaio._errors import ArgumentError
from kaio._tuning._autotune._variants import Values, namer
from kaio._types._signature import ConstSpec
from kaio._types._structs import field_names
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._launch._arguments import Argument, Arguments, ScalarArgument, StructArgument

Key = Sequence[str] | Callable[[Any], Any] | None


def as_key(key: Any) -> Key:
    if key is None or callable(key):
        return key  # type: ignore[no-any-return]
    if isinstance(key, list | tuple) and all(isinstance(name, str) for name in key):
        return tuple(key)
    raise ArgumentError(
        f'key is a list of parameters\' names, as in key=["x"], or a function, not {key!r}'
    )


class CallKey(NamedTuple):
    #: Shapes and scalars by their paths, or what the user's function gave.
    parts: dict[str, Any]
    #: Source for an expression of the caller's arguments that differs whenever `parts` does.
    expression: str


class KeyReader:
    def __init__(self, key: Key, names: list[str]) -> None:
        self._key, self._names = key, names
        self._name_arguments = namer(names, {})

    def read(self, args: Values, arguments: Arguments) -> CallKey:
        if callable(self._key):
            return CallKey({"key": _hashable(self._key(self._name_arguments(*args)))}, "")
        named = self._names if self._key is None else self._key
        parts: dict[str, Any] = {}
        terms = []
        for leaf in [
            leaf for root in arguments.roots if root.path in named for leaf in _leaves(root)
        ]:
            if isinstance(leaf, ArrayDescriptor):
                parts[leaf.path] = leaf.shape
                terms.append(f"{leaf.path}.shape, ")
            elif isinstance(leaf, ScalarArgument) and self._key is not None:
                parts[leaf.path] = leaf.value.item() if hasattr(leaf.value, "item") else leaf.value
                terms.append(f"{leaf.path}, ")
        return CallKey(parts, f"({''.join(terms)})")

    def quick(self, like: CallKey) -> Callable[..., Any]:
        """Return a fast function that reads the key from arguments structured as in `like`."""
        key, name_arguments = self._key, self._name_arguments
        if callable(key):
            return lambda *args: key(name_arguments(*args))
        reader: Callable[..., Any] = eval(f"lambda {', '.join(self._names)}: {like.expression}", {})
        return reader


def _hashable(value: Any) -> Any:
    try:
        hash(ConstSpec(value))
    except TypeError:
        raise ArgumentError(
            f"the key function must return something hashable, such as a tuple, not {value!r}"
        ) from None
    return value


def _leaves(argument: Argument) -> Iterator[Argument]:
    if isinstance(argument, StructArgument):
        for _, field in argument.fields[: len(field_names(argument.type) or argument.fields)]:
            yield from _leaves(field)
    else:
        yield argument

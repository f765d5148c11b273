"""What in a call, besides its types and constants, decides whether tuning is redone."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from kaio._errors import ArgumentError
from kaio._signature import ConstSpec
from kaio.runtime._arguments import Argument, Arguments, ScalarArgument, StructArgument
from kaio.runtime._arrays import ArrayArgument
from kaio.tools._autotune._variants import Names, Values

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
    #: A Python expression of the caller's arguments that differs whenever the parts do.
    expression: str


def key_of_call(key: Key, names: list[str], args: Values, arguments: Arguments) -> CallKey:
    if callable(key):
        value = call_key_function(key, names, *args)
        try:
            hash(ConstSpec(value))
        except TypeError:
            raise ArgumentError(
                f"the key function must return something hashable, such as a tuple, not {value!r}"
            ) from None
        return CallKey({"key": value}, "")
    parts, terms = {}, []
    for root in arguments.roots:
        for leaf in _leaves(root) if root.path in (names if key is None else key) else ():
            if isinstance(leaf, ArrayArgument):
                parts[leaf.path] = leaf.shape
                terms.append(f"{leaf.path}.shape, ")
            elif isinstance(leaf, ScalarArgument) and key is not None:
                parts[leaf.path] = leaf.value.item() if hasattr(leaf.value, "item") else leaf.value
                terms.append(f"{leaf.path}, ")
    return CallKey(parts, f"({''.join(terms)})")


def call_key_function(function: Callable[[Names], Any], names: list[str], *args: Any) -> Any:
    given = Names()
    given.__dict__.update(zip(names, args))  # noqa: B905 (strict= doubles its time)
    return function(given)


def _leaves(argument: Argument) -> Iterator[Argument]:
    if isinstance(argument, StructArgument):
        for _, field in argument.fields:
            yield from _leaves(field)
    else:
        yield argument

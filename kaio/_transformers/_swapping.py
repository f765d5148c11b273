"""Gives a module another `forward` by changing its class to a subclass.

The module stays the same object, so its parameters, hooks, ties and `state_dict` are untouched. A
`forward` set on the instance would stay bound to it in copies, such as those of `DataParallel`.
"""

import functools
from typing import Any, ClassVar


class Replacement:
    """Goes before a module's own class, whose `forward` is then that of `super()`."""

    #: What the summary calls this part of a model.
    part: ClassVar[str]
    #: The replacement and the original class that a swapped class was made of.
    _made_of: ClassVar[tuple[type["Replacement"], type]]

    @classmethod
    def members(cls, original: type) -> dict[str, Any]:
        """Return any attributes of the swapped class that depend on the original."""
        return {}

    @classmethod
    def copies(cls, original: type) -> list[Any]:
        """Return what `members` keeps of the original's file. A patch there needs a new class."""
        return []

    def __reduce_ex__(self, protocol: Any) -> Any:
        """pickle can't find the swapped class by its name, so have it made again."""
        if "_made_of" not in vars(type(self)):  # someone has derived another class from it
            return super().__reduce_ex__(protocol)
        return _blank, self._made_of, self.__getstate__()


def swapped_class(replacement: type[Replacement], original: type) -> type:
    """It keeps the name, by which transformers and its peers choose what to shard or initialise."""
    copied = tuple(map(id, replacement.copies(original)))
    return _class_for(replacement, original, copied)  # type: ignore[arg-type]


@functools.cache
def _class_for(replacement: type[Replacement], original: type, _copied: tuple[int, ...]) -> type:
    members = {"_made_of": (replacement, original), "__module__": replacement.__module__}
    return type(original.__name__, (replacement, original), members | replacement.members(original))


def _blank(replacement: Any, original: Any) -> Any:
    return object.__new__(swapped_class(replacement, original))


def original_class(module: Any) -> Any:
    made_of = vars(type(module)).get("_made_of")
    return made_of[1] if made_of else type(module)


def is_stock(function: Any) -> bool:
    """Whether a function is torch's or transformers' own. A wrapper may copy its `__module__`."""
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return bool(home.startswith(("torch.", "transformers.")))


def alteration(module: Any, known: type) -> str | None:
    """Say how an instance of a known class may compute something else, if it may."""
    if original_class(module) is not known:
        return f"a subclass of {known.__name__} may compute something else"
    for name, member in vars(known).items():
        if name == "forward" and not is_stock(member):
            return f"{known.__name__}.forward has been patched"
        if callable(member) and name in vars(module):
            return f"its {name} has been replaced on the instance"
    return None

"""The targets that kaio compiles for, their limits, and which can run which."""

from typing import NamedTuple

from kaio._errors import ValidationError

Version = tuple[int, int]

#: Threads in a warp, on every target.
WARP_SIZE = 32


class _Architecture(NamedTuple):
    first_ptx: Version
    shared_kib: int
    suffixes: str = ""


_ARCHITECTURES = {
    70: _Architecture((6, 0), 96),
    72: _Architecture((6, 1), 96),
    75: _Architecture((6, 3), 64),
    80: _Architecture((7, 0), 163),
    86: _Architecture((7, 1), 99),
    87: _Architecture((7, 4), 163),
    88: _Architecture((9, 0), 99),
    89: _Architecture((7, 8), 99),
    90: _Architecture((7, 8), 227, "a"),
    100: _Architecture((8, 6), 227, "af"),
    101: _Architecture((8, 6), 227, "af"),
    103: _Architecture((8, 8), 227, "af"),
    107: _Architecture((9, 4), 227, "af"),
    110: _Architecture((9, 0), 227, "af"),
    120: _Architecture((8, 7), 99, "af"),
    121: _Architecture((8, 8), 99, "af"),
}
#: The first PTX version of each SM before sm_70. Their code can be parsed, and runs on sm_70.
OLD_TARGETS: dict[int, Version] = {
    sm: version
    for version, sms in {
        (1, 0): (10, 11),
        (1, 2): (12, 13),
        (2, 0): (20, 21),
        (3, 0): (30,),
        (3, 1): (35,),
        (4, 0): (32, 50),
        (4, 1): (37, 52),
        (4, 2): (53,),
        (5, 0): (60, 61, 62),
    }.items()
    for sm in sms
}
_SUFFIX_FIRST_PTX = {"": (6, 0), "a": (8, 0), "f": (8, 8)}
_NAMES = {
    f"sm_{sm}{suffix}": (sm, suffix)
    for sm, architecture in _ARCHITECTURES.items()
    for suffix in ("", *architecture.suffixes)
}


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _generation(sm: int) -> int:
    """sm_101 was renamed sm_110, and is not of the sm_100 family."""
    return 110 if sm == 101 else sm


class Target(str):
    """A target such as "sm_90a": the name, with what follows from it.

    Code for a plain target runs on that SM and every later one. An `a` target adds features that
    only that SM has, and an `f` target those that later members of its family keep.
    """

    __slots__ = ()

    max_threads = 1024
    max_block = (1024, 1024, 64)
    max_grid = (2**31 - 1, 65535, 65535)
    max_registers = 255
    max_static_shared = 48 * 1024
    max_constant = 64 * 1024
    max_local = 512 * 1024
    max_parameter_bytes = 32764

    def __new__(cls, name: str) -> "Target":
        if not isinstance(name, str) or name not in _NAMES:
            raise ValidationError(f"unknown target {name!r}: use one of {', '.join(_NAMES)}")
        return super().__new__(cls, name)

    @classmethod
    def all(cls) -> tuple["Target", ...]:
        return tuple(map(cls, _NAMES))

    @classmethod
    def for_device(cls, major: int, minor: int) -> "Target":
        """Return the richest target that a GPU of this compute capability runs."""
        sm = 10 * major + minor
        if f"sm_{sm}a" in _NAMES:
            return cls(f"sm_{sm}a")
        older = [known for known in _ARCHITECTURES if known <= sm and known != 101]
        if not older:
            raise ValidationError(f"kaio needs sm_70 or later, and this GPU is sm_{sm}")
        return cls(f"sm_{max(older)}")

    @property
    def sm(self) -> int:
        return _NAMES[self][0]

    @property
    def suffix(self) -> str:
        return _NAMES[self][1]

    @property
    def first_ptx(self) -> Version:
        """The first PTX version that knows this target."""
        return max(_ARCHITECTURES[self.sm].first_ptx, _SUFFIX_FIRST_PTX[self.suffix])

    @property
    def max_shared(self) -> int:
        """Shared bytes per block, static and dynamic together."""
        return _ARCHITECTURES[self.sm].shared_kib * 1024

    def includes(self, other: "Target") -> bool:
        """Whether every feature of `other` is a feature of this target."""
        mine, theirs = _generation(self.sm), _generation(other.sm)
        if other.suffix == "a":
            return self.suffix == "a" and mine == theirs
        if other.suffix == "f":
            return self.suffix != "" and mine // 10 == theirs // 10 and mine >= theirs
        return mine >= theirs

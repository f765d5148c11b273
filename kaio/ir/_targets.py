"""The targets that kaio compiles for, their limits, and which can run which."""

from typing import NamedTuple

from kaio._errors import ValidationError

Version = tuple[int, int]

#: Threads in a warp and in a warpgroup, on every target.
WARP_SIZE, WARPGROUP_SIZE = 32, 128
#: An SM's register file is split into equal partitions, and each warp lives in one of them.
SM_REGISTERS, SM_PARTITIONS = 65536, 4
#: From sm_80, the driver keeps this many bytes of each block's shared memory for itself.
RESERVED_SHARED = 1024


class Architecture(NamedTuple):
    """What differs from one compute capability to the next."""

    first_ptx: Version
    #: The most shared memory that a block can have.
    shared_kib: int
    #: The most warps, blocks and named barriers on one SM. Before sm_90, barriers are no limit.
    warps: int
    blocks: int
    barriers: int | None = None
    #: The suffixes that its targets can have, as in sm_90a.
    suffixes: str = ""


ARCHITECTURES = {
    70: Architecture((6, 0), 96, 64, 32),
    72: Architecture((6, 1), 96, 64, 32),
    75: Architecture((6, 3), 64, 32, 16),
    80: Architecture((7, 0), 163, 64, 32),
    86: Architecture((7, 1), 99, 48, 16),
    87: Architecture((7, 4), 163, 48, 16),
    88: Architecture((9, 0), 99, 48, 16),
    89: Architecture((7, 8), 99, 48, 24),
    90: Architecture((7, 8), 227, 64, 32, 64, "a"),
    100: Architecture((8, 6), 227, 64, 32, 64, "af"),
    101: Architecture((8, 6), 227, 48, 24, 24, "af"),
    103: Architecture((8, 8), 227, 64, 32, 32, "af"),
    107: Architecture((9, 4), 227, 32, 16, 16, "af"),
    110: Architecture((9, 0), 227, 48, 24, 24, "af"),
    120: Architecture((8, 7), 99, 48, 24, 24, "af"),
    121: Architecture((8, 8), 99, 48, 24, 24, "af"),
}
#: The first PTX version of each SM before sm_70. Code for them can be parsed, and runs as sm_70.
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
    for sm, architecture in ARCHITECTURES.items()
    for suffix in ("", *architecture.suffixes)
}


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _generation(sm: int) -> int:
    """sm_101 was renamed sm_110, and is not of the sm_100 family."""
    return 110 if sm == 101 else sm


class Target(str):
    """A target such as "sm_90a". It is a string, with the target's limits as attributes.

    Code for a plain target runs on that SM and every later one. An `a` target adds features that
    only that SM has, and an `f` target those that later members of its family keep.

    Args:
        name: One of the names that `Target.all()` lists.

    Attributes:
        max_threads: The most threads in a block.
        max_block: The most threads along each axis of a block.
        max_grid: The most blocks along each axis of a grid.
        max_registers: The most registers for a thread.
        max_static_shared: The most bytes of static shared memory for a block.
        max_constant: The most bytes of const memory in a module.
        max_local: The most bytes of local memory for a thread.
        max_parameter_bytes: The most bytes that a kernel's parameters can take.

    Raises:
        ValidationError: If kaio does not know the name.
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
        """List the targets that kaio knows.

        Returns:
            All of them, from the oldest SM to the newest.
        """
        return tuple(map(cls, _NAMES))

    @classmethod
    def for_device(cls, major: int, minor: int) -> "Target":
        """Choose the target with the most features that a GPU can run.

        Args:
            major: The first number of its compute capability.
            minor: The second.

        Returns:
            The SM's `a` target if it has one, and otherwise the newest plain target that is not
            newer than the GPU.

        Raises:
            ValidationError: If the GPU is older than sm_70.
        """
        sm = 10 * major + minor
        if f"sm_{sm}a" in _NAMES:
            return cls(f"sm_{sm}a")
        older = [known for known in ARCHITECTURES if known <= sm and known != 101]
        if not older:
            raise ValidationError(f"kaio needs sm_70 or later, and this GPU is sm_{sm}")
        return cls(f"sm_{max(older)}")

    @property
    def sm(self) -> int:
        """The SM's number, such as 90 for "sm_90a"."""
        return _NAMES[self][0]

    @property
    def suffix(self) -> str:
        """What follows the number: "a", "f" or nothing."""
        return _NAMES[self][1]

    @property
    def first_ptx(self) -> Version:
        """The first PTX version that knows this target, as `(major, minor)`."""
        return max(ARCHITECTURES[self.sm].first_ptx, _SUFFIX_FIRST_PTX[self.suffix])

    @property
    def max_shared(self) -> int:
        """The most bytes of shared memory for a block, static and dynamic together."""
        return ARCHITECTURES[self.sm].shared_kib * 1024

    def includes(self, other: "Target") -> bool:
        """Say whether this target has every feature of another.

        Args:
            other: The other target.

        Returns:
            True if code for `other` is valid for this target too.
        """
        mine, theirs = _generation(self.sm), _generation(other.sm)
        if other.suffix == "a":
            return self.suffix == "a" and mine == theirs
        if other.suffix == "f":
            return self.suffix != "" and mine // 10 == theirs // 10 and mine >= theirs
        return mine >= theirs

"""What a feature asks of the target and the PTX version."""

from typing import NamedTuple

from kaio.ir._targets import Target, Version


class Needs(NamedTuple):
    """What a feature asks of a target: an SM or, if `only` is given, one of those targets."""

    sm: int = 10
    ptx: Version = (1, 0)
    only: tuple[str, ...] = ()
    #: The SM and the version from which, when both are reached, the feature is gone.
    until: tuple[int, Version] | None = None
    #: An SM from which a version before `ptx` has the feature too, and that version.
    sooner: tuple[int, Version] | None = None

    def first_ptx(self, target: Target) -> Version:
        return self.sooner[1] if self.sooner and target.sm >= self.sooner[0] else self.ptx

    def met_by(self, target: Target) -> bool:
        if self.only:
            return any(target.includes(Target(name)) for name in self.only)
        return target.sm >= self.sm

    def removed_in(self, target: Target, version: Version) -> bool:
        return self.until is not None and target.sm >= self.until[0] and version >= self.until[1]

    def __str__(self) -> str:
        return " or ".join(self.only) or f"sm_{self.sm}+"


FERMI = Needs(20, (2, 0))
HALVES = Needs(53, (4, 2))
CLUSTERS = Needs(90, (7, 8))
#: The targets that have those features of sm_90a that Blackwell keeps.
SM90A_AND_BLACKWELL = ("sm_90a", "sm_100f", "sm_110f", "sm_120f")

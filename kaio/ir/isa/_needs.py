"""What a feature asks of the target and the PTX version."""

from typing import NamedTuple

from kaio.ir._targets import Target, Version


class Needs(NamedTuple):
    """What a feature requires of the target and the PTX version.

    Attributes:
        sm: The oldest SM that has it.
        ptx: The first PTX version that has it.
        only: If not empty, the target must include one of these, and `sm` is ignored.
        until: An SM and a version. Once both are reached, the feature is gone.
        sooner: An SM and a version before `ptx`, which is enough from that SM on.
    """

    sm: int = 10
    ptx: Version = (1, 0)
    only: tuple[str, ...] = ()
    until: tuple[int, Version] | None = None
    sooner: tuple[int, Version] | None = None

    def first_ptx(self, target: Target) -> Version:
        """Find the first PTX version that has the feature.

        Args:
            target: The target, on which that may depend.

        Returns:
            The version, as `(major, minor)`.
        """
        return self.sooner[1] if self.sooner and target.sm >= self.sooner[0] else self.ptx

    def met_by(self, target: Target) -> bool:
        """Say whether a target has the feature.

        Args:
            target: The target.

        Returns:
            True if it does, given a PTX version that is new enough.
        """
        if self.only:
            return any(target.includes(Target(name)) for name in self.only)
        return target.sm >= self.sm

    def removed_in(self, target: Target, version: Version) -> bool:
        """Say whether the feature has been withdrawn.

        Args:
            target: The module's target.
            version: The module's PTX version.

        Returns:
            True if both have reached `until`.
        """
        return self.until is not None and target.sm >= self.until[0] and version >= self.until[1]

    def __str__(self) -> str:
        return " or ".join(self.only) or f"sm_{self.sm}+"


FERMI = Needs(20, (2, 0))
HALVES = Needs(53, (4, 2))
CLUSTERS = Needs(90, (7, 8))
#: The targets that have those features of sm_90a that Blackwell keeps.
SM90A_AND_BLACKWELL = ("sm_90a", "sm_100f", "sm_110f", "sm_120f")

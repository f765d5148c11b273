"""The base of kaio's own objects that hold run-time values, such as tiles and fragments."""

from typing import Any, ClassVar, NoReturn

import attrs

from kaio.dsl._core._refusal import Refusal


class Handle:
    """A frozen attrs class. Two that differ only in their `varying` fields can be merged."""

    __slots__ = ()
    varying: ClassVar[tuple[str, ...]] = ()
    #: The only attributes that a kernel can reach.
    public: ClassVar[tuple[str, ...]] = ()

    def attribute_in_kernel(self, name: str) -> Any:
        if name not in self.public and not name.startswith("__"):
            raise AttributeError(
                f"{self.describe_in_kernel()} has no attribute {name!r}\n"
                f"It has {', '.join(self.public)}."
            )
        return getattr(self, name)

    def __dir__(self) -> tuple[str, ...]:
        return self.public

    def can_merge_with(self, other: "Handle") -> bool:
        fields = attrs.fields(type(self))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.eq and field.name not in self.varying]
        alike = (getattr(self, name) == getattr(other, name) for name in fixed)
        return bool(self.varying) and all(alike)

    def containers(self) -> tuple[Any, ...]:
        """The mutable containers in it, which are carried through branches and loops."""
        return ()

    def namesake(self) -> Any:
        """What takes the name of a variable that it is assigned to."""
        return getattr(self, self.varying[0]) if self.varying else None

    def describe_in_kernel(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.describe_in_kernel()}>"

    def __getitem__(self, key: Any) -> Any:
        raise Refusal(f"{self.describe_in_kernel()} can't be indexed")

    def __setitem__(self, key: Any, item: Any) -> None:
        raise Refusal(f"the items of {self.describe_in_kernel()} can't be assigned to")

    def __iter__(self) -> NoReturn:
        raise Refusal(f"{self.describe_in_kernel()} is not a sequence")

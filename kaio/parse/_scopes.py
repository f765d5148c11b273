"""What a name means inside a body. Nested scopes are flattened by renaming what they declare."""

import re

import attrs

from kaio import ir

_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,9})")


@attrs.define
class Scope:
    #: Added to each name declared here, to keep it apart from the same name in another scope.
    suffix: str
    registers: dict[str, ir.Type] = attrs.Factory(dict)
    ranges: dict[str, tuple[ir.Type, int]] = attrs.Factory(dict)
    symbols: set[str] = attrs.Factory(set)


class Scopes:
    def __init__(self) -> None:
        self.open: list[Scope] = []

    def register(self, name: str) -> ir.Reg | None:
        """Return the register of this name, which may be an element such as `%v.x`."""
        numbered = _NUMBERED.fullmatch(name) if len(name) < 200 else None
        for scope in reversed(self.open):
            type_ = scope.registers.get(name)
            if type_ is None and numbered:
                type_, count = scope.ranges.get(numbered[1], (None, 0))
                type_ = type_ if int(numbered[2]) < count else None
            if type_ is not None:
                return ir.Reg(name + scope.suffix, type_)
        return None

    def vector(self, name: str) -> ir.Vec | None:
        """Return the elements of the vector register of this name."""
        return None

    def symbol(self, name: str) -> ir.Symbol | None:
        """Return the label, parameter, variable or function of this name."""
        for scope in reversed(self.open):
            if name in scope.symbols:
                return ir.Symbol(name + scope.suffix)
        return None if name.startswith("%") else ir.Symbol(name)

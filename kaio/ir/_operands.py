"""The operands of instructions."""

import struct
from collections.abc import Callable

from attrs import evolve, field, frozen

from kaio.ir._types import Type


def _type(name: Type | str) -> Type:
    """Return `Type(name)`. Calling the enum takes longer than the rest of making a register."""
    return _TYPES.get(name) or Type(name)


_TYPES: dict[str, Type] = {each: each for each in Type}


@frozen(init=False)
class Reg:
    """A virtual register. Using it declares it.

    Attributes:
        name: Its name in the text, such as "%r1".
        type: Its `Type`, which may be given by name. Every use of the register must agree on it.
    """

    name: str
    type: Type

    # These two are among the commonest calls of a compilation, and attrs' own are slower.
    def __init__(self, name: str, type: Type | str) -> None:
        _set_name(self, name)
        _set_type(self, _TYPES.get(type) or Type(type))

    def __hash__(self) -> int:
        return hash(self.name)


_set_name, _set_type = (vars(Reg)[name].__set__ for name in ("name", "type"))

#: The flag that `add.cc` writes and `addc` reads, treated as a register. No operand names it, and
#: the spaces keep its name apart from any in PTX.
CARRY = Reg("the carry flag", Type.pred)


@frozen
class Imm:
    """A literal.

    Attributes:
        bits: The value of an integer, or the bits of a float.
        type: `Type.f32` or `Type.f64` for a float. An integer keeps the default, `Type.s64`,
            whatever the width of its instruction.
    """

    bits: int
    type: Type = field(default=Type.s64, converter=_type)

    @classmethod
    def f32(cls, value: float) -> "Imm":
        """Make a 32-bit floating-point literal.

        Args:
            value: The number, which is rounded to nearest.

        Returns:
            The literal.

        Raises:
            OverflowError: If `value` is finite, and too large for f32.
        """
        return cls(int.from_bytes(struct.pack("<f", value), "little"), Type.f32)

    @classmethod
    def f64(cls, value: float) -> "Imm":
        """Make a 64-bit floating-point literal.

        Args:
            value: The number.

        Returns:
            The literal.
        """
        return cls(int.from_bytes(struct.pack("<d", value), "little"), Type.f64)


@frozen
class Special:
    """A special register.

    Attributes:
        name: Its name in the text, such as "%tid.x".
    """

    name: str


@frozen
class Symbol:
    """A label, or the address of a function, variable or parameter in its own state space.

    Attributes:
        name: The name of what it refers to.
        offset: Bytes to add to the address of a variable or parameter.
    """

    name: str
    offset: int = 0


@frozen
class Addr:
    """A memory operand: `[base+offset]`, or `[base, {coordinates}]` for a tensor.

    Attributes:
        base: A register that holds an address, a variable's or parameter's `Symbol`, or a literal
            address in local memory.
        offset: Bytes to add to it.
        coordinates: For a TMA copy, the position in the tensor whose map is at `base`.
        unified: `[...].unified`, which says that the address is the same on the host and on every
            GPU.
        plus_zero: Whether to print an offset of 0 as `+0`. Without optimisation ptxas makes other
            code for that, so parsed text keeps it. Equality ignores it.
    """

    base: Reg | Symbol | Imm
    offset: int = 0
    coordinates: "Vec | None" = field(default=None, kw_only=True)
    unified: bool = field(default=False, kw_only=True)
    plus_zero: bool = field(default=False, kw_only=True, eq=False, repr=False)


@frozen
class Sink:
    """`_`, a result that is dropped."""


Item = Reg | Imm | Special | Sink


@frozen
class Vec:
    """A vector operand: `{a, b, ...}`.

    Attributes:
        items: Its registers, literals, special registers and `Sink`s.
    """

    items: tuple[Item, ...] = field(converter=tuple[Item, ...])


@frozen
class Pair:
    """`d|p`, a result with a predicate beside it.

    Attributes:
        first: The main result.
        second: The predicate.
    """

    first: Reg | Sink
    second: Reg | Sink


@frozen
class Not:
    """`!p`, a negated predicate, as an operand or a guard.

    Attributes:
        reg: The predicate register.
    """

    reg: Reg


@frozen
class Part:
    """`a.b0` or `-a.h1`: the part of a register that a video instruction takes.

    Attributes:
        reg: The register.
        selector: What follows the dot, such as "b0" or "h10". "" is no selector.
        negated: Whether it has a minus sign.
    """

    reg: Reg
    selector: str = ""
    negated: bool = False


Operand = Reg | Imm | Special | Symbol | Addr | Sink | Vec | Pair | Not | Part


def specials(operand: Operand) -> list[str]:
    """Return the names of the special registers in an operand."""
    items = operand.items if type(operand) is Vec else (operand,)
    return [item.name for item in items if type(item) is Special]


_INNER_OPERANDS = ("base", "coordinates", "first", "second", "reg")


def registers(operand: Operand) -> tuple[Reg, ...]:
    """Return the registers that an operand names."""
    if type(operand) is Reg:
        return (operand,)
    if type(operand) is Addr:
        if operand.coordinates:
            return registers(operand.base) + registers(operand.coordinates)
        return registers(operand.base)
    if type(operand) is Not or type(operand) is Part:
        return (operand.reg,)
    if type(operand) is Pair:
        return registers(operand.first) + registers(operand.second)
    if type(operand) is Vec:
        return tuple(item for item in operand.items if type(item) is Reg)
    return ()


def with_registers(operand: Operand, replace: Callable[[Reg], Reg]) -> Operand:
    """Return an operand with each of its registers replaced."""
    if type(operand) is Reg:
        return replace(operand)
    if type(operand) is Imm or type(operand) is Special:
        return operand
    match operand:
        case Not(reg):
            return Not(replace(reg))
        case Addr(base, offset) if type(base) is not Reg and not operand.coordinates:
            return operand
        case Addr(base, offset) if not (
            operand.coordinates or operand.unified or operand.plus_zero
        ):
            return Addr(replace(base), offset)  # type: ignore[arg-type]
        case Vec(items):
            return Vec([replace(item) if type(item) is Reg else item for item in items])
        case Addr() | Pair() | Part():
            parts = {name: getattr(operand, name, None) for name in _INNER_OPERANDS}
            return evolve(operand, **{n: with_registers(p, replace) for n, p in parts.items() if p})  # type: ignore[arg-type]
    return operand

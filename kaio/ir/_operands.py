"""The operands of instructions."""

import struct
from collections.abc import Callable

from attrs import evolve, field, frozen

from kaio.ir._types import Type


def _type(name: Type | str) -> Type:
    """As `Type(name)`, which takes longer than the rest of making a register."""
    return _TYPES.get(name) or Type(name)


_TYPES: dict[str, Type] = {each: each for each in Type}


@frozen
class Reg:
    """A virtual register. Using it declares it, so every use of a name must agree on the type."""

    name: str
    type: Type = field(converter=_type)


#: The flag that `add.cc` writes and `addc` reads. No operand names it, and no PTX name is like it.
CARRY = Reg("the carry flag", Type.pred)


@frozen
class Imm:
    """A literal: an integer, or the bits of an f32 or f64."""

    bits: int
    type: Type = field(default=Type.s64, converter=_type)

    @classmethod
    def f32(cls, value: float) -> "Imm":
        return cls(int.from_bytes(struct.pack("<f", value), "little"), Type.f32)

    @classmethod
    def f64(cls, value: float) -> "Imm":
        return cls(int.from_bytes(struct.pack("<d", value), "little"), Type.f64)


@frozen
class Special:
    """A special register, such as "%tid.x"."""

    name: str


@frozen
class Symbol:
    """A label, or the address of a variable or parameter in its own state space."""

    name: str
    offset: int = 0


@frozen
class Addr:
    """The memory at `[base+offset]`, or at `[base, {coordinates}]` in a tensor.

    A literal base is an absolute address in local memory.
    """

    base: Reg | Symbol | Imm
    offset: int = 0
    coordinates: "Vec | None" = field(default=None, kw_only=True)
    #: `[...].unified`: it is the same address on the host and on every GPU.
    unified: bool = field(default=False, kw_only=True)
    #: Whether text had `+0`, for which ptxas makes other code when it does not optimise.
    plus_zero: bool = field(default=False, kw_only=True, eq=False, repr=False)


@frozen
class Sink:
    """`_`, a result that is dropped."""


Item = Reg | Imm | Special | Sink


@frozen
class Vec:
    """`{a, b, ...}`."""

    items: tuple[Item, ...] = field(converter=tuple[Item, ...])


@frozen
class Pair:
    """`d|p`, a result with a predicate beside it."""

    first: Reg | Sink
    second: Reg | Sink


@frozen
class Not:
    """`!p`, a negated predicate."""

    reg: Reg


@frozen
class Part:
    """`a.b0` or `-a.h1`: what a video instruction selects of a register, and with which sign."""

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
    match operand:
        case Reg():
            return replace(operand)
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

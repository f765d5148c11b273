"""Parses the declarations of variables, with their initial values."""

import math
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import attrs

from kaio import ir
from kaio.ir._nodes import Space
from kaio.parse._constants import parse_constant, parse_integer, parse_number
from kaio.parse._limits import MAX_NESTING, MAX_VARIABLE_BYTES
from kaio.parse._scopes import ModuleScope
from kaio.parse._tokens import Tokens, is_name, is_table

SPACES = (".global", ".const", ".shared", ".local")
OPAQUE_TYPES = (".texref", ".surfref", ".samplerref")
_TYPES = {f".{type_}": type_ for type_ in ir.Type if type_.kind != "packed"}
_CHARACTERS_PER_BATCH = 1 << 16
_WORD_CODES = {8: "B", 16: "H", 32: "I", 64: "Q"}
_MASKS = {0xFF << 8 * byte: byte for byte in range(8)}

Resolver = Callable[[str], ir.Symbol | None]


class Element(NamedTuple):
    """What a declaration says between its state space and its names."""

    type: ir.Type
    #: The length of a vector, or 0.
    lanes: int
    align: int | None
    managed: bool


class Declared(NamedTuple):
    variable: ir.Variable
    #: The position of its name's token.
    position: int
    #: The size of its elements if it is an array, and otherwise 0.
    item_bytes: int


def parse_element(tokens: Tokens, align: int | None = None) -> Element:
    managed = False
    while tokens.peek() in (".align", ".attribute"):
        if tokens.take() == ".align":
            align = parse_number(tokens)
        else:
            managed = parse_attributes(tokens)
    lanes = 2 if tokens.accept(".v2") else 4 if tokens.accept(".v4") else 0
    if tokens.peek() in OPAQUE_TYPES:
        tokens.fail(f"textures and surfaces ({tokens.peek()}) are not supported")
    if tokens.peek() not in _TYPES:
        tokens.unexpected("a type")
    type_ = _TYPES[tokens.take()]
    if lanes and (type_ is ir.Type.pred or lanes * type_.bits > 128):
        tokens.fail(f"there is no vector of {lanes} {type_}", tokens.position - 1)
    if lanes and align is None:
        align = lanes * type_.bits // 8
    return Element(type_, lanes, align, managed)


def parse_attributes(tokens: Tokens) -> bool:
    """Parse what follows `.attribute`, which can only say that a variable is managed."""
    tokens.expect("(")
    while True:
        if tokens.peek() == ".unified":
            tokens.fail(".unified is not supported: it needs separate compilation")
        tokens.expect(".managed")
        if tokens.accept(")"):
            return True
        tokens.expect(",")


def parse_size(tokens: Tokens) -> int:
    """Parse what follows `[`. An open size is 0."""
    size = 0 if tokens.peek() == "]" else parse_number(tokens)
    tokens.expect("]")
    return size


def parse_variables(module: ModuleScope, resolve: Resolver) -> Iterator[Declared]:
    """Parse a declaration from its state space on."""
    tokens, loc = module.tokens, module.tokens.loc()
    align = parse_number(tokens) if tokens.accept(".align") else None
    if tokens.peek() not in SPACES:
        tokens.unexpected("a state space")
    space = cast(Space, tokens.take()[1:])
    element = parse_element(tokens, align)
    if element.managed:
        module.header.require(tokens, ".managed", (4, 0), 30)
    for position in tokens.items():
        plain, names = tokens.peek(1) != "<", module.names()
        axes = _axes(tokens) if plain else []
        count = math.prod(axes) * (element.lanes or 1)
        variable = ir.Variable(
            "", space, element.type, count, element.align, loc=loc, managed=element.managed
        )
        if plain and tokens.accept("="):
            variable = _Initialiser(module, resolve, element).read(variable, axes)
        module.variable_bytes += variable.nbytes * len(names)
        if module.variable_bytes > MAX_VARIABLE_BYTES:
            tokens.fail(f"a module's variables can take {MAX_VARIABLE_BYTES >> 30} GiB", position)
        item_bytes = element.type.bits // 8 * bool(axes)
        for name in names:
            yield Declared(attrs.evolve(variable, name=name), position, item_bytes)
    tokens.expect(";")


def _axes(tokens: Tokens) -> list[int]:
    axes: list[int] = []
    while tokens.accept("["):
        if len(axes) == MAX_NESTING:
            tokens.fail(f"an array can have {MAX_NESTING} axes")
        axes.append(parse_size(tokens))
        if len(axes) > 1 and not axes[-1]:
            tokens.fail("only an array's first axis can be left open", tokens.position - 1)
    return axes


class _Initialiser:
    """Reads the initial value of one variable."""

    def __init__(self, module: ModuleScope, resolve: Resolver, element: Element) -> None:
        self._tokens = module.tokens
        self._header = module.header
        self._resolve = resolve
        self._type, self._lanes = element.type, element.lanes
        self._items: list[bytes] = []
        self._relocations: list[ir.Relocation] = []

    def read(self, variable: ir.Variable, axes: list[int]) -> ir.Variable:
        axes_read = [*axes, self._lanes] if self._lanes else axes
        rows = self._table(axes_read) if is_table(self._tokens.peek()) else self._nested(axes_read)
        return attrs.evolve(
            variable,
            count=variable.count or rows * math.prod(axes[1:]) * (self._lanes or 1),
            initial=b"".join(self._items),
            relocations=tuple(self._relocations),
        )

    def _table(self, axes: list[int]) -> int:
        """Read a list that is one token, a part at a time. Return its length."""
        tokens, text, start = self._tokens, self._tokens.peek(), 1
        length, bits = text.count(",") + 1, self._type.bits
        mask = (1 << bits) - 1
        if len(axes) > 1:
            tokens.fail("expected '{', found a number")
        if length > axes[0] > 0:
            tokens.fail(f"this list has more than {axes[0]} items")
        while start < len(text):
            end = text.find(",", start + _CHARACTERS_PER_BATCH) % len(text)
            words = [int(word, 0) & mask for word in text[start:end].split(",")]
            self._items.append(struct.pack(f"<{len(words)}{_WORD_CODES[bits]}", *words))
            start = end + 1
        tokens.take()
        return length

    def _nested(self, axes: list[int]) -> int:
        """Read a list, and return its length. As in ptxas, a short row is not padded.

        A vector's elements are the last axis.
        """
        tokens = self._tokens
        if not axes:
            self._scalar()
            return 1
        tokens.expect("{")
        length, most, inner = 0, axes[0], axes[1:]
        while tokens.peek() != "}":
            if length:
                tokens.expect(",")
            if length == most > 0:
                tokens.fail(f"this list has more than {most} items")
            self._nested(inner)
            length += 1
        if self._lanes and not inner and length < most:
            tokens.fail(f"a vector needs all of its {most} values")
        tokens.take()
        return length

    def _scalar(self) -> None:
        tokens, start, byte = self._tokens, self._tokens.position, None
        if tokens.peek(1) == "(" and tokens.peek()[:1].isdigit():
            byte = _MASKS.get(parse_number(tokens))
            self._header.require(tokens, "a mask", (7, 1))
            if byte is None:
                tokens.fail("a mask must select one byte", start)
            tokens.take()
        if is_name(tokens.peek()):
            self._address(byte)
            literal = ir.Imm(0)
        else:
            literal = (
                parse_constant(tokens)
                if byte is None
                else ir.Imm(parse_integer(tokens) >> 8 * byte & 255)
            )
        if byte is not None:
            tokens.expect(")")
        bits = _bits(literal, self._type)
        if bits is None:
            tokens.fail(f"this is not an initial value for {self._type}", start)
        self._items.append(bits.to_bytes(self._type.bits // 8, "little"))

    def _address(self, byte: int | None) -> None:
        tokens, name = self._tokens, self._tokens.take()
        generic = name == "generic" and tokens.accept("(")
        if generic:
            self._header.require(tokens, "generic()", (3, 1))
            name = tokens.name()
        symbol = self._resolve(name) or tokens.fail(f"{name} is not declared", tokens.position - 1)
        if generic:
            tokens.expect(")")
        symbol = ir.Symbol(symbol.name, parse_integer(tokens) if tokens.accept("+") else 0)
        self._relocations.append(ir.Relocation(len(self._items), symbol, generic, byte))


def _bits(literal: ir.Imm, type_: ir.Type) -> int | None:
    """Return a literal's bits as an initial value of a type, or None if it can't be one.

    As in ptxas, an f32 literal keeps its bits even in a wider variable.
    """
    bits = literal.bits
    if literal.type.is_integer:
        if not type_.is_integer:
            return None
    elif type_.kind != "bits" and type_ not in ("f32", "f64"):
        return None
    elif literal.type is ir.Type.f64 and type_.bits == 32:
        (value,) = struct.unpack("<d", bits.to_bytes(8, "little"))
        try:
            bits = ir.Imm.f32(value).bits
        except OverflowError:
            bits = ir.Imm.f32(math.copysign(math.inf, value)).bits
    return bits % (1 << min(type_.bits, 64))

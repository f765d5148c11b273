"""Parses the declarations of parameters and variables."""

import math
import struct
from typing import Any, cast

from kaio import ir
from kaio.ir._nodes import Space
from kaio.parse._tokens import Tokens

SPACES = (".global", ".const", ".shared", ".local")
_SHAPES = {
    ".reqntid": "required_block",
    ".maxntid": "max_block",
    ".reqnctapercluster": "required_cluster",
}
_NUMBERS = {
    ".minnctapersm": "min_blocks",
    ".maxnreg": "max_registers",
    ".maxclusterrank": "max_cluster_rank",
}
_FLAGS = {".explicitcluster": "explicit_cluster"}
_TYPES = {f".{type_}": type_ for type_ in ir.Type}


def parse_type(tokens: Tokens) -> ir.Type:
    if tokens.peek() not in _TYPES:
        tokens.unexpected("a type")
    return _TYPES[tokens.take()]


def _alignment(tokens: Tokens) -> int | None:
    return tokens.integer() if tokens.accept(".align") else None


def _dimensions(tokens: Tokens) -> list[int]:
    """Return the sizes in brackets after a name, with 0 for `[]`."""
    sizes = []
    while tokens.accept("["):
        sizes.append(0 if tokens.peek() == "]" else tokens.integer())
        tokens.expect("]")
    return sizes


def parse_params(tokens: Tokens) -> list[ir.Param]:
    params: list[ir.Param] = []
    if not tokens.accept("("):
        return params
    while not tokens.accept(")"):
        if params:
            tokens.expect(",")
        tokens.expect(".param")
        align, type_ = _alignment(tokens), parse_type(tokens)
        if tokens.accept(".ptr"):  # a hint about the memory pointed to, which changes no result
            if tokens.peek() in SPACES:
                tokens.take()
            _alignment(tokens)
        name, sizes = tokens.name(), _dimensions(tokens)
        params.append(ir.Param(name, type_, math.prod(sizes) if sizes else None, align))
    return params


def parse_tuning(tokens: Tokens) -> dict[str, Any]:
    """Parse the directives between a kernel's parameters and its body, as Kernel's fields."""
    fields: dict[str, Any] = {}
    while tokens.peek() in _SHAPES or tokens.peek() in _NUMBERS or tokens.peek() in _FLAGS:
        directive = tokens.take()
        if directive in _FLAGS:
            fields[_FLAGS[directive]] = True
        elif directive in _NUMBERS:
            fields[_NUMBERS[directive]] = tokens.integer()
        else:
            sizes = [tokens.integer()]
            while len(sizes) < 3 and tokens.accept(","):
                sizes.append(tokens.integer())
            fields[_SHAPES[directive]] = (*sizes, 1, 1)[:3]
    return fields


def parse_variables(tokens: Tokens, extern: bool = False) -> list[ir.Variable]:
    """Parse one declaration, from its state space to its semicolon."""
    loc = tokens.loc()
    space = cast(Space, tokens.take()[1:])
    align = _alignment(tokens)
    lanes = 2 if tokens.accept(".v2") else 4 if tokens.accept(".v4") else 1
    type_ = parse_type(tokens)
    itemsize = max(type_.bits // 8, 1)
    if lanes > 1:
        align = align or lanes * itemsize
    variables: list[ir.Variable] = []
    while not variables or tokens.accept(","):
        name, sizes = tokens.name(), _dimensions(tokens)
        if len(sizes) > 1 and tokens.peek() == "=":
            tokens.fail("initialisers of arrays with several axes are not supported")
        initial = _initial(tokens, type_) if tokens.accept("=") else None
        count = math.prod(sizes) * lanes or len(initial or b"") // itemsize
        variables.append(ir.Variable(name, space, type_, count, align, initial, extern, loc))
    tokens.expect(";")
    return variables


def _initial(tokens: Tokens, type_: ir.Type) -> bytes:
    braced = tokens.accept("{")
    data = [_element(tokens, type_)]
    while braced and not tokens.accept("}"):
        tokens.expect(",")
        data.append(_element(tokens, type_))
    return b"".join(data)


def _element(tokens: Tokens, type_: ir.Type) -> bytes:
    start = tokens.position
    literal = tokens.literal()
    if literal.type.is_integer and type_.is_integer:
        return (literal.bits % (1 << type_.bits)).to_bytes(type_.bits // 8, "little")
    if literal.type.is_integer or type_ not in ("f32", "f64"):
        tokens.fail(f"this is not an initial value for {type_}", start)
    data = literal.bits.to_bytes(literal.type.bits // 8, "little")
    if literal.type is type_:
        return data
    (value,) = struct.unpack("<f" if literal.type is ir.Type.f32 else "<d", data)
    try:
        return struct.pack("<f" if type_ is ir.Type.f32 else "<d", value)
    except OverflowError:
        return struct.pack("<f", math.copysign(math.inf, value))

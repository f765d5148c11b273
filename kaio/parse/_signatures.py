"""Parses what comes before the body of a kernel or function: parameters, results and directives."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from kaio import ir
from kaio.ir._nodes import Formal
from kaio.ir._operands import registers
from kaio.parse._constants import parse_number
from kaio.parse._header import Header
from kaio.parse._scopes import BodyScopes
from kaio.parse._tokens import Tokens
from kaio.parse._variables import SPACES, Element, parse_attributes, parse_element, parse_size

_SHAPES = {
    ".reqntid": "required_block",
    ".maxntid": "max_block",
    ".reqnctapercluster": "required_cluster",
}
_NUMBERS = {
    ".minnctapersm": "min_blocks",
    ".maxnctapersm": "",
    ".maxnreg": "max_registers",
    ".maxclusterrank": "max_cluster_rank",
}
_FLAGS = {".explicitcluster": "explicit_cluster", ".blocksareclusters": "blocks_are_clusters"}
_SINCE = {".maxnreg": (1, 3), ".maxntid": (1, 3), ".minnctapersm": (2, 0), ".reqntid": (2, 1)}
_PRESERVED = {".abi_preserve": "preserved_registers", ".abi_preserve_control": "preserved_control"}

_Item = TypeVar("_Item")


def parse_list(tokens: Tokens, item: Callable[[], _Item]) -> list[_Item]:
    """Parse `(a, b, ...)`, if that comes next."""
    items: list[_Item] = []
    if tokens.accept("("):
        while not tokens.accept(")"):
            if items:
                tokens.expect(",")
            items.append(item())
    return items


def parse_pragmas(tokens: Tokens, header: Header | None) -> Iterator[str]:
    """Parse what follows `.pragma`."""
    if header:
        header.require(tokens, ".pragma", (2, 0))
    for _ in tokens.items():
        yield tokens.string()
    tokens.expect(";")


def parse_param(
    tokens: Tokens, element: Element, header: Header | None = None, hidden: bool = False
) -> ir.Param:
    """Parse what follows a `.param` and its type."""
    fields: dict[str, Any] = {"align": element.align, "hidden": hidden}
    if tokens.accept(".ptr"):
        if header:
            header.require(tokens, ".ptr", (2, 2))
        fields["points_to"] = tokens.take()[1:] if tokens.peek() in SPACES else "generic"
    if tokens.accept(".align"):  # this is the pointee's alignment, and means nothing without .ptr
        align = parse_number(tokens)
        fields["pointee_align"] = align if "points_to" in fields else None
    name = "_" if tokens.accept("_") else tokens.name()
    count = parse_size(tokens) * (element.lanes or 1) if tokens.accept("[") else None
    if element.managed or (element.lanes and count is None):
        tokens.fail("a parameter can't be managed or a vector", tokens.position - 1)
    if header and count == 0:
        header.require(tokens, "a parameter without a size", (6, 0), 30)
    return ir.Param(name, element.type, count, **fields)


def parse_tuning(tokens: Tokens, header: Header | None = None) -> dict[str, Any]:
    """Parse the directives between a kernel's parameters and its body, as Kernel's fields."""
    fields: dict[str, Any] = {}
    pragmas: list[str] = []
    while (directive := tokens.peek()) in (*_SHAPES, *_NUMBERS, *_FLAGS, ".pragma"):
        tokens.take()
        if header:
            header.require(tokens, directive, _SINCE.get(directive, (1, 0)))
            if directive == ".maxnctapersm" and header.version > (2, 0):
                tokens.fail(".minnctapersm has replaced .maxnctapersm", tokens.position - 1)
        if directive == ".pragma":
            pragmas += parse_pragmas(tokens, header)
        elif directive in _FLAGS:
            fields[_FLAGS[directive]] = True
        elif directive in _NUMBERS:
            fields[_NUMBERS[directive]] = parse_number(tokens)
        else:
            sizes = [parse_number(tokens)]
            while len(sizes) < 3 and tokens.accept(","):
                sizes.append(parse_number(tokens))
            fields[_SHAPES[directive]] = (*sizes, 1, 1)[:3]
    fields.pop("", None)
    return fields | {"pragmas": tuple(pragmas)}


def parse_kernel_head(scopes: BodyScopes) -> ir.Kernel:
    """Parse what follows `.entry`, and declare the parameters."""
    tokens, header = scopes.module.tokens, scopes.module.header

    def param() -> ir.Param:
        hidden = tokens.accept(".hidden")
        tokens.expect(".param")
        header.require(tokens, "a list of parameters", (1, 4))
        position = tokens.position
        found = parse_param(tokens, parse_element(tokens), header, hidden)
        scopes.declare_param(found, position)
        return found

    loc, name = tokens.loc(), tokens.name()
    return ir.Kernel(name, parse_list(tokens, param), **parse_tuning(tokens, header), loc=loc)


def parse_function_head(scopes: BodyScopes, prototype: bool = False) -> ir.Function:
    """Parse what follows `.func` and declare the parameters, or what follows `.callprototype`."""
    tokens = scopes.module.tokens

    def formals() -> list[Formal]:
        return [
            each for some in parse_list(tokens, lambda: _formal(scopes, prototype)) for each in some
        ]

    if tokens.accept(".attribute") and parse_attributes(tokens):
        tokens.fail("a function can't be managed", tokens.position - 1)
    results, loc = formals(), tokens.loc()
    if prototype:
        tokens.expect("_")
    name, params = "_" if prototype else tokens.name(), formals()
    fields: dict[str, Any] = {}
    while tokens.peek() in (".noreturn", *_PRESERVED):
        if tokens.accept(".noreturn"):
            fields["noreturn"] = True
        else:
            field = _PRESERVED[tokens.take()]
            fields[field] = parse_number(tokens)
    return ir.Function(name, params, results=results, **fields, loc=loc)


def _formal(scopes: BodyScopes, prototype: bool) -> tuple[Formal, ...]:
    """Parse one parameter or result. A vector register counts as its elements."""
    tokens, header = scopes.module.tokens, scopes.module.header
    position = tokens.position
    if tokens.accept(".param"):
        header.require(tokens, "a function's .param", (2, 0), 20)
        param = parse_param(tokens, parse_element(tokens), header)
        if not prototype:
            scopes.declare_param(param, position)
        return (param,)
    tokens.expect(".reg")
    type_, lanes, _, _ = parse_element(tokens)
    name = "_" if prototype and tokens.accept("_") else tokens.name()
    if prototype:
        return (ir.Reg("_", type_),) * (lanes or 1)
    scopes.declare_register(name, (type_, lanes), position)
    found = scopes.register(name) or scopes.vector(name)
    return registers(found) if found else ()

"""Finds a module's kernels and variables without parsing their code.

A GPU can so launch any PTX that its driver loads, even with instructions that kaio lacks.
"""

from typing import NamedTuple

from kaio import ir
from kaio._errors import PtxLoadError
from kaio.parse._signatures import parse_list, parse_param, parse_tuning
from kaio.parse._tokens import Tokens, is_name
from kaio.parse._variables import OPAQUE_TYPES, parse_element


class Outline(NamedTuple):
    #: Each kernel that could be read, with its parameters and directives but no body.
    kernels: dict[str, ir.Kernel]
    #: The names of the global and constant variables.
    variables: list[str]
    #: False if some of the text was not understood, so that kernels may be missing.
    is_complete: bool


def parse_outline(text: str) -> Outline:
    """Read as much as can be read. Whether the text is legal is for the driver to say."""
    try:
        tokens = Tokens(text, "<ptx>")
    except PtxLoadError:
        return Outline({}, [], False)
    if '"' in tokens.all:  # a multi-line string, whose content would be taken for code
        return Outline({}, [], False)
    kernels, variables, depth, is_complete = {}, [], 0, True
    while tokens.peek():
        token = tokens.take()
        depth += (token in "{(") - (token in "})")
        if depth:
            continue
        if token == ".entry":
            start = tokens.position
            try:
                kernel = _head(tokens)
            except PtxLoadError:
                tokens.position, is_complete = start, False
            else:
                if tokens.peek() == "{":
                    kernels[kernel.name] = kernel
        elif token in (".global", ".const") and tokens.peek() not in OPAQUE_TYPES:
            variables += _declared_names(tokens)
    return Outline(kernels, variables, is_complete and not depth)


def _head(tokens: Tokens) -> ir.Kernel:
    loc, name = tokens.loc(), tokens.name()
    if tokens.peek() != "(" and tokens.all[1].startswith("1."):
        tokens.fail("PTX of version 1 may declare the parameters in the body")
    params = filter(None, parse_list(tokens, lambda: _param(tokens)))
    kernel = ir.Kernel(name, params, **parse_tuning(tokens), loc=loc)
    if tokens.peek() not in ("{", ";"):
        tokens.unexpected("a body")
    return kernel


def _param(tokens: Tokens) -> ir.Param | None:
    """Parse a parameter. Textures and surfaces are bound by name, and take no argument."""
    hidden = tokens.accept(".hidden")
    tokens.expect(".param")
    if tokens.peek() in OPAQUE_TYPES:
        tokens.take()
        tokens.name()
        return None
    element = parse_element(tokens)
    if tokens.peek() == ".ptr" and tokens.peek(1) in OPAQUE_TYPES:  # a handle, passed as a number
        tokens.position += 2
    return parse_param(tokens, element, hidden=hidden)


def _declared_names(tokens: Tokens) -> list[str]:
    names, depth, expected = [], 0, True
    while tokens.peek() and (token := tokens.take()) != ";":
        depth += (token in "{(") - (token in "})")
        if not depth and expected and is_name(token):
            names.append(token)
            expected = False
        expected |= not depth and token == ","
    return names

"""Finds what a module offers without reading its code, so that any PTX can be launched."""

from kaio import ir
from kaio.parse._heads import parse_list, parse_param, parse_tuning
from kaio.parse._tokens import Tokens, is_name
from kaio.parse._variables import OPAQUE_TYPES, parse_element


def parse_outline(text: str, filename: str = "<ptx>") -> tuple[dict[str, ir.Kernel], list[str]]:
    """Return the head of each kernel, and the names of the global and constant variables."""
    tokens, kernels, variables, depth = Tokens(text, filename), {}, [], 0
    while tokens.peek():
        token = tokens.take()
        depth += (token in "{(") - (token in "})")
        if depth:
            continue
        if token == ".entry":
            loc, name = tokens.loc(), tokens.name()
            params = filter(None, parse_list(tokens, lambda: _param(tokens)))
            kernel = ir.Kernel(name, params, **parse_tuning(tokens), loc=loc)
            if tokens.peek() != ";":
                kernels[name] = kernel
        elif token in (".global", ".const") and tokens.peek() not in OPAQUE_TYPES:
            variables += _declared_names(tokens)
    return kernels, variables


def _param(tokens: Tokens) -> ir.Param | None:
    """Parse a parameter. Textures and surfaces are bound by name, and take no argument."""
    tokens.expect(".param")
    if tokens.peek() in OPAQUE_TYPES:
        tokens.take()
        tokens.name()
        return None
    element = parse_element(tokens)
    if tokens.peek() == ".ptr" and tokens.peek(1) in OPAQUE_TYPES:  # a handle, passed as a number
        tokens.position += 2
    return parse_param(tokens, element)


def _declared_names(tokens: Tokens) -> list[str]:
    names, depth, expected = [], 0, True
    while tokens.peek() and (token := tokens.take()) != ";":
        depth += (token in "{(") - (token in "})")
        if not depth and expected and is_name(token):
            names.append(token)
            expected = False
        expected |= not depth and token == ","
    return names

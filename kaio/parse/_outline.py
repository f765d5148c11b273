"""Finds what a module offers without reading its code, so that any PTX can be launched."""

from kaio import ir
from kaio.parse._declarations import parse_params, parse_tuning
from kaio.parse._tokens import Tokens, is_name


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
            kernels[name] = ir.Kernel(name, parse_params(tokens), **parse_tuning(tokens), loc=loc)
        elif token in (".global", ".const"):
            variables += _declared_names(tokens)
    return kernels, variables


def _declared_names(tokens: Tokens) -> list[str]:
    names, depth, expected = [], 0, True
    while tokens.peek() and (token := tokens.take()) != ";":
        depth += (token in "{(") - (token in "})")
        if not depth and expected and is_name(token):
            names.append(token)
            expected = False
        expected |= not depth and token == ","
    return names

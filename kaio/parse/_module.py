"""Parses a module: its header, variables and kernels."""

import re
from urllib.parse import unquote

from kaio import ir
from kaio._errors import ValidationError
from kaio.ir._targets import Version
from kaio.parse._body import BodyParser
from kaio.parse._declarations import SPACES, parse_params, parse_tuning, parse_variables
from kaio.parse._tokens import Tokens

_OLDEST_TARGET = ir.Target("sm_70")


def parse_ptx(text: str, *, target: str | None = None, filename: str = "<ptx>") -> ir.PtxModule:
    """Parse PTX into a module, or raise PtxLoadError with the line and column.

    `target` replaces the text's own. Messages call the text `filename`. This does not validate.
    """
    tokens = Tokens(text, filename)
    files = _source_files(tokens)
    version, own_target = _header(tokens)
    kernels, variables = [], []
    while tokens.peek():
        extern = tokens.accept(".extern")
        if tokens.peek() in (".visible", ".weak", ".common"):
            tokens.take()
        if tokens.peek() in SPACES:
            variables += parse_variables(tokens, extern)
        elif tokens.accept(".entry"):
            kernels.append(_kernel(tokens, files))
        elif tokens.accept(".file"):
            tokens.skip_line()
        elif tokens.accept(".section"):
            while tokens.take() != "}":
                pass
        elif tokens.peek() == ".func":
            tokens.fail("device functions (.func) are not supported")
        else:
            tokens.unexpected("a kernel or a variable")
    if target is not None:
        return ir.PtxModule(target, kernels, variables)
    return ir.PtxModule(own_target, kernels, variables, version)


def _source_files(tokens: Tokens) -> dict[int, str]:
    """Collect the `.file` directives, which may come after the code that refers to them."""
    files = {}
    while tokens.peek():
        if tokens.take() == ".file":
            number = tokens.integer()
            files[number] = unquote(tokens.string())
    tokens.position = 0
    return files


def _header(tokens: Tokens) -> tuple[Version | None, ir.Target]:
    tokens.expect(".version")
    match = re.fullmatch(r"(\d{1,2})\.(\d{1,2})", tokens.peek())
    if match is None:
        tokens.unexpected("a version such as 8.0")
    tokens.take()
    version: Version | None = int(match[1]), int(match[2])
    tokens.expect(".target")
    start, name = tokens.position, tokens.name()
    if re.fullmatch(r"sm_[2-6]\d", name):  # sm_70 runs all code for the targets before it
        version, name = None, _OLDEST_TARGET
    try:
        target = ir.Target(name)
    except ValidationError as error:
        tokens.fail(str(error), start)
    while tokens.accept(","):
        tokens.name()
    if not tokens.accept(".address_size") or tokens.integer() != 64:
        tokens.fail("kaio needs .address_size 64", tokens.position - 1)
    return version, target


def _kernel(tokens: Tokens, files: dict[int, str]) -> ir.Kernel:
    loc, name = tokens.loc(), tokens.name()
    params, tuning = parse_params(tokens), parse_tuning(tokens)
    if tokens.peek().startswith("."):
        tokens.fail(f"the directive {tokens.peek()} is not supported")
    body = BodyParser(tokens, files)
    body.parse_block()
    return ir.Kernel(name, params, body.statements, body.variables, **tuning, loc=loc)

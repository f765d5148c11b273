"""Parses a module: its variables, functions and kernels."""

from typing import cast

import attrs

from kaio import ir
from kaio._errors import PtxLoadError
from kaio.ir._nodes import DebugInfo, Linkage, Routine
from kaio.ir._targets import OLD_TARGETS
from kaio.ir._validation._calls import is_supplied, signature
from kaio.parse._body import BodyParser, find_labels
from kaio.parse._debug import Locations, parse_file, parse_section
from kaio.parse._header import parse_header
from kaio.parse._limits import MAX_CHARACTERS
from kaio.parse._scopes import BodyScopes, ModuleScope
from kaio.parse._signatures import parse_function_head, parse_kernel_head, parse_pragmas
from kaio.parse._tokens import Tokens
from kaio.parse._variables import SPACES, parse_variables

#: Each linkage directive, and the PTX version that introduced it.
_LINKAGES = {".extern": (1, 0), ".visible": (1, 0), ".weak": (3, 1), ".common": (5, 0)}


def parse_ptx(text: str, *, target: str | None = None, filename: str = "<ptx>") -> ir.PtxModule:
    """Parse PTX text. This does not validate the module.

    Nested scopes are flattened, and names that would then clash are changed.

    Args:
        text: A whole module, from its `.version` on.
        target: A target to replace the text's own. The module is then no longer held to the text's
            `.version` either.
        filename: What messages and each statement's `Loc` call the text.

    Returns:
        The module.

    Raises:
        PtxLoadError: If the text is malformed, uses something that kaio does not support, or
            exceeds one of the parser's limits. The message has the line and column.
        ValidationError: If `target` is not one that kaio knows.
    """
    if len(text) > MAX_CHARACTERS:
        limit = f"the text has {len(text)} characters, and the parser takes {MAX_CHARACTERS}"
        raise PtxLoadError(f"{filename}:1:1: {limit} (line 1)")
    module = _ModuleParser(Tokens(text, filename)).parse()
    if target is None:
        return module
    return attrs.evolve(module, target=target, declared_version=None, declared_sm=None)


class _ModuleParser:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._header = parse_header(tokens)
        self._scope = ModuleScope(tokens, self._header)
        self._locations = Locations(tokens)
        self._labels = find_labels(tokens)
        #: The names that are declared but not yet defined, each with its token's position.
        self._undefined: dict[str, int] = {}

    def parse(self) -> ir.PtxModule:
        tokens, header = self._tokens, self._header
        pragmas: list[str] = []
        sections = []
        while tokens.peek():
            if tokens.accept(".file"):
                parse_file(tokens)
            elif tokens.accept(".section"):
                sections.append(parse_section(tokens))
            elif tokens.accept(".pragma"):
                pragmas += parse_pragmas(tokens, header)
            elif tokens.accept(".alias"):
                self._alias()
            else:
                self._declaration()
        for name, position in self._undefined.items():
            self._leave_undefined(name, position)
        debug = None
        if "debug" in header.options:
            if not sections:
                tokens.fail("the target has the option debug, and there is no .section")
            debug = DebugInfo(tuple(self._locations.files.items()), tuple(sections))
        routines = self._scope.routines.values()
        functions = [each for each in routines if isinstance(each, ir.Function)]
        return ir.PtxModule(
            header.target,
            [each for each in routines if isinstance(each, ir.Kernel)],
            self._scope.variables.values(),
            header.version,
            sorted(functions, key=lambda function: function.is_defined),
            tuple(pragmas),
            debug,
            header.sm if header.sm in OLD_TARGETS else None,
        )

    def _declaration(self) -> None:
        tokens = self._tokens
        linkage: Linkage = "internal"
        if tokens.peek() in _LINKAGES:
            directive = tokens.take()
            self._header.require(tokens, directive, _LINKAGES[directive])
            linkage = cast(Linkage, directive[1:])
        if tokens.peek() in (*SPACES, ".align"):
            for variable, position, item_bytes in parse_variables(self._scope, self._symbol):
                self._variable(variable, linkage, position)
                self._scope.item_bytes[variable.name] = item_bytes
        elif tokens.peek() in (".entry", ".func"):
            self._routine(linkage)
        elif tokens.peek() == ".tex":
            tokens.fail("textures and surfaces (.tex) are not supported")
        else:
            tokens.unexpected("a kernel, a function or a variable")

    def _symbol(self, name: str) -> ir.Symbol | None:
        return ir.Symbol(name) if name in self._scope else None

    def _require_new(self, name: str, position: int) -> None:
        if name in self._scope:
            self._tokens.fail(f"{name} is defined twice", position)
        if name in self._scope.unknown:
            self._tokens.fail(f"{name} is used before it is declared", self._scope.unknown[name])

    def _variable(self, variable: ir.Variable, linkage: Linkage, position: int) -> None:
        tokens, name, variables = self._tokens, variable.name, self._scope.variables
        extern, earlier = linkage == "extern", variables.get(name)
        if extern and variable.initial is not None:
            tokens.fail(f"{name} is extern, and can't have an initial value", position)
        if earlier is None or not (extern or name in self._undefined):
            self._require_new(name, position)
        elif (
            (earlier.space, earlier.type) != (variable.space, variable.type)
            or (earlier.count != variable.count and earlier.count and variable.count)
            or linkage == "internal"
        ):
            tokens.fail(f"this differs from the earlier declaration of {name}", position)
        elif extern:
            return
        if extern:
            self._undefined[name] = position
        else:
            self._undefined.pop(name, None)
        if linkage == "common" or (variable.space in ("global", "const") and not extern):
            variable = attrs.evolve(variable, linkage=linkage)
        variables[name] = variable

    def _routine(self, linkage: Linkage) -> None:
        tokens, routines, scopes = self._tokens, self._scope.routines, BodyScopes(self._scope)
        position = tokens.position
        head: Routine = (
            parse_kernel_head(scopes) if tokens.take() == ".entry" else parse_function_head(scopes)
        )
        name, earlier = head.name, routines.get(head.name)
        if earlier is None or name not in self._undefined:
            self._require_new(name, position)
        elif _declared_signature(earlier) != _declared_signature(head) or linkage not in (
            earlier.linkage,
            "internal",
        ):
            tokens.fail(f"this differs from the earlier declaration of {name}", position)
        routines[name] = head = attrs.evolve(head, linkage=earlier.linkage if earlier else linkage)
        self._undefined[name] = position
        if tokens.accept(";"):
            return
        if tokens.peek().startswith("."):
            tokens.fail(f"the directive {tokens.peek()} is not supported here")
        if head.linkage == "extern":
            tokens.fail(f"{name} is extern, and can't have a body")
        body = BodyParser(scopes, self._locations, self._labels)
        body.parse_block()
        # Re-insert it, so that routines are in the order of their bodies.
        del routines[name], self._undefined[name]
        routines[name] = attrs.evolve(
            head, body=body.statements, variables=body.variables, call_params=body.call_params
        )

    def _alias(self) -> None:
        tokens, routines = self._tokens, self._scope.routines
        position, name = tokens.position, tokens.name()
        alias = routines.get(name)
        if not isinstance(alias, ir.Function) or name not in self._undefined:
            tokens.fail(f"{name} must be a function that is declared but not defined", position)
        tokens.expect(",")
        routines[name] = attrs.evolve(alias, alias_of=tokens.name())
        del self._undefined[name]
        tokens.expect(";")

    def _leave_undefined(self, name: str, position: int) -> None:
        """Handle a name that was declared and never defined.

        As when ptxas compiles a whole program, an extern variable that has a size counts as
        defined.
        """
        variables, routines = self._scope.variables, self._scope.routines
        if name in variables:
            if variables[name].count:
                return
            if variables[name].space == "shared":
                variables[name] = attrs.evolve(variables[name], extern=True)
                return
        elif isinstance(routines[name], ir.Function):
            if routines[name].linkage == "extern" or is_supplied(name):
                routines[name] = attrs.evolve(routines[name], linkage="extern")
                return
        elif routines.pop(name).linkage == "extern":
            return
        self._tokens.fail(f"{name} is declared, but never defined", position)


def _declared_signature(routine: Routine) -> object:
    """Return what all the declarations of a kernel or function must agree on."""
    if isinstance(routine, ir.Function):
        return signature(routine), routine.noreturn
    return signature(ir.Function(routine.name, routine.params))

"""Parses the body of a kernel or function."""

from collections.abc import Mapping, Sequence

import attrs

from kaio import ir
from kaio._errors import ValidationError
from kaio.ir import isa
from kaio.ir._nodes import Statement
from kaio.parse._calls import MNEMONICS, TABLE_DIRECTIVES, CallParser
from kaio.parse._constants import parse_number
from kaio.parse._debug import Locations
from kaio.parse._operands import OperandParser
from kaio.parse._scopes import BodyScopes
from kaio.parse._signatures import parse_param, parse_pragmas
from kaio.parse._tokens import Tokens, is_name
from kaio.parse._variables import SPACES, parse_element, parse_variables


def find_labels(tokens: Tokens) -> dict[int, list[int]]:
    """Return the positions of each block's labels, by the position of its `{`.

    They are found ahead of parsing, because a jump may come before its label.
    """
    labels: dict[int, list[int]] = {}
    blocks = []
    for position, token in enumerate(tokens.all):
        if token == "{":
            blocks.append(position)
        elif token == "}":
            del blocks[-1:]
        elif token == ":" and blocks and is_name(tokens.all[position - 1]):
            labels.setdefault(blocks[-1], []).append(position - 1)
    return labels


class BodyParser:
    def __init__(
        self, scopes: BodyScopes, locations: Locations, labels: Mapping[int, Sequence[int]]
    ) -> None:
        self.statements: list[Statement] = []
        self.variables: list[ir.Variable] = []
        self.call_params: list[ir.Param] = []
        self._scopes = scopes
        self._module = scopes.module
        self._tokens = scopes.module.tokens
        self._locations = locations
        self._label_positions = labels
        #: The name that each label has after flattening, by its token's position.
        self._labels: dict[int, str] = {}
        self._operands = OperandParser(self._tokens, scopes)
        self._calls = CallParser(scopes)
        self._source: ir.Loc | None = None

    def parse_block(self) -> None:
        tokens = self._tokens
        tokens.expect("{")
        for position in self._label_positions.get(tokens.position - 1, ()):
            self._labels[position] = self._scopes.declare_symbol(tokens.all[position], position)
        while not tokens.accept("}"):
            if tokens.peek() == "{":
                self._scopes.enter()
                self.parse_block()
                self._scopes.leave()
            elif tokens.peek().startswith("."):
                self._directive()
            elif tokens.position in self._labels:
                self._label()
            else:
                self._instruction()

    def _directive(self) -> None:
        tokens = self._tokens
        if tokens.accept(".loc"):
            self._source = self._locations.parse_loc()
        elif tokens.accept(".reg"):
            self._declare_registers()
        elif tokens.accept(".param"):
            self._declare_call_params()
        elif tokens.peek() in (*SPACES, ".align"):
            self._declare_variables()
        elif tokens.accept(".pragma"):
            self.statements += map(ir.Pragma, parse_pragmas(tokens, self._module.header))
        else:
            tokens.fail(f"the directive {tokens.peek()} is not supported here")

    def _declare_registers(self) -> None:
        tokens = self._tokens
        kind = parse_element(tokens)[:2]
        for position in tokens.items():
            name = tokens.name()
            if tokens.accept("<"):
                self._scopes.declare_range(name, kind, parse_number(tokens), position)
                tokens.expect(">")
            else:
                self._scopes.declare_register(name, kind, position)
        tokens.expect(";")

    def _declare_call_params(self) -> None:
        tokens = self._tokens
        if self._module.header.version < (2, 0):
            tokens.fail("a .param in a body is not supported before .version 2.0")
        element = parse_element(tokens)
        for position in tokens.items():
            param = parse_param(tokens, element)
            name = self._scopes.declare_param(param, position)
            self.call_params.append(attrs.evolve(param, name=name))
        tokens.expect(";")

    def _declare_variables(self) -> None:
        module, scopes = self._module, self._scopes
        for variable, position, item_bytes in parse_variables(module, scopes.symbol):
            if variable.space in ("shared", "local"):
                name = scopes.declare_symbol(variable.name, position, None, item_bytes)
                self.variables.append(attrs.evolve(variable, name=name))
            else:  # a global or const variable moves to the module, under a new name
                name = module.fresh(variable.name)
                scopes.declare_symbol(variable.name, position, name, item_bytes)
                module.item_bytes[name] = item_bytes
                module.variables[name] = attrs.evolve(variable, name=name, linkage="internal")

    def _loc(self) -> ir.Loc:
        source = self._source
        if source is None:
            return self._tokens.loc()
        return ir.Loc(source.file, source.line, "", source.caller, self._tokens.line())

    def _label(self) -> None:
        tokens = self._tokens
        label = ir.Label(self._labels[tokens.position], self._loc())
        tokens.position += 2
        if tokens.peek() in TABLE_DIRECTIVES:
            self._calls.table(label.name)
        else:
            self.statements.append(label)

    def _instruction(self) -> None:
        tokens, loc = self._tokens, self._loc()
        guard = self._operands.guard() if tokens.accept("@") else None
        start, word = tokens.position, tokens.take()
        while tokens.peek().startswith(".") and len(tokens.peek()) > 1:
            tokens.take()
        if tokens.position > start + 1:
            word = "".join(tokens.all[start : tokens.position])
        if word in MNEMONICS:
            self.statements.append(self._calls.statement(word, guard, loc))
            return
        try:
            form = isa.form(word)
        except ValidationError as error:
            tokens.fail(str(error), start)
        self.statements.append(ir.Instr(form, self._operands.operands(form), guard, loc))

"""Parses a kernel's body."""

import attrs

from kaio import ir
from kaio._errors import ValidationError
from kaio.ir import isa
from kaio.ir._nodes import Statement
from kaio.parse._declarations import SPACES, parse_type, parse_variables
from kaio.parse._operands import OperandParser
from kaio.parse._scopes import Scope, Scopes
from kaio.parse._tokens import Tokens

_MAX_NESTING = 100


class BodyParser:
    def __init__(self, tokens: Tokens, files: dict[int, str]) -> None:
        self.statements: list[Statement] = []
        self.variables: list[ir.Variable] = []
        self._tokens = tokens
        self._files = files
        scopes = Scopes()
        self._scopes = scopes.open
        self._operands = OperandParser(tokens, scopes)
        self._source: tuple[str, int] | None = None

    def parse_block(self) -> None:
        tokens = self._tokens
        if len(self._scopes) >= _MAX_NESTING:
            tokens.fail(f"blocks nest more than {_MAX_NESTING} deep")
        tokens.expect("{")
        scope = Scope(f"${tokens.position}" if self._scopes else "")
        self._scopes.append(scope)
        if scope.suffix:
            scope.symbols |= self._labels_ahead()
        while not tokens.accept("}"):
            self._statement(scope)
        self._scopes.pop()

    def _labels_ahead(self) -> set[str]:
        """Find this block's own labels, since a jump may come before its label."""
        tokens, labels, depth = self._tokens, set(), 1
        start = tokens.position
        while depth:
            token = tokens.take()
            depth += (token == "{") - (token == "}")
            if depth == 1 and tokens.peek() == ":":
                labels.add(token)
        tokens.position = start
        return labels

    def _statement(self, scope: Scope) -> None:
        tokens = self._tokens
        token = tokens.peek()
        if token == "{":
            self.parse_block()
        elif tokens.accept(".reg"):
            self._declare_registers(scope)
        elif token in SPACES:
            for variable in parse_variables(tokens):
                scope.symbols.add(variable.name)
                self.variables.append(attrs.evolve(variable, name=variable.name + scope.suffix))
        elif tokens.accept(".loc"):
            file, line = tokens.integer(), tokens.integer()
            tokens.skip_line()
            self._source = (self._files[file], line) if file in self._files and line else None
        elif tokens.accept(".pragma"):
            self.statements.append(ir.Pragma(tokens.string()))
            tokens.expect(";")
        elif token.startswith("."):
            tokens.fail(f"the directive {token} is not supported here")
        elif not tokens.accept(";"):
            self._label_or_instruction(scope)

    def _declare_registers(self, scope: Scope) -> None:
        tokens = self._tokens
        type_ = parse_type(tokens)
        while True:
            start, name = tokens.position, tokens.name()
            if name in (scope.ranges if tokens.peek() == "<" else scope.registers):
                tokens.fail(f"register {name} is declared twice", start)
            if tokens.accept("<"):
                scope.ranges[name] = type_, tokens.integer()
                tokens.expect(">")
            else:
                scope.registers[name] = type_
            if not tokens.accept(","):
                return tokens.expect(";")

    def _label_or_instruction(self, scope: Scope) -> None:
        tokens = self._tokens
        loc = tokens.loc()
        if self._source:
            loc = ir.Loc(*self._source, ptx_line=loc.line)
        guard = self._operands.guard() if tokens.accept("@") else None
        start, word = tokens.position, tokens.take()
        if guard is None and tokens.accept(":"):
            self.statements.append(ir.Label(word + scope.suffix, loc))
            return
        while tokens.peek().startswith(".") and len(tokens.peek()) > 1:
            word += tokens.take()
        try:
            form = isa.form(word)
        except ValidationError as error:
            tokens.fail(str(error), start)
        self.statements.append(ir.Instr(form, self._operands.operands(form), guard, loc))

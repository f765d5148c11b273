"""Parses `call` and `brx.idx`, and the prototypes and lists of targets that they name."""

from typing import Any

from kaio import ir
from kaio.ir._operands import registers
from kaio.ir._validation._declarations import signature_problems
from kaio.parse._constants import parse_constant
from kaio.parse._scopes import BodyScopes
from kaio.parse._signatures import parse_function_head, parse_list
from kaio.parse._tokens import is_name

TABLE_DIRECTIVES = (".branchtargets", ".calltargets", ".callprototype")
MNEMONICS = ("call", "call.uni", "brx.idx", "brx.idx.uni")


class CallParser:
    def __init__(self, scopes: BodyScopes) -> None:
        self._scopes = scopes
        self._module = scopes.module
        self._tokens = scopes.module.tokens
        self._branch_targets: dict[str, tuple[str, ...]] = {}
        self._candidates: dict[str, ir.Function | tuple[str, ...]] = {}

    def table(self, label: str) -> None:
        """Parse one of `TABLE_DIRECTIVES`, which has this label."""
        tokens, header = self._tokens, self._module.header
        start, directive = tokens.position, tokens.take()
        if directive == ".branchtargets":
            header.require(tokens, directive, (6, 0), 30)
            self._branch_targets[label] = self._targets()
        else:
            header.require(tokens, directive, (2, 1), 20)
            if directive == ".calltargets":
                self._candidates[label] = self._targets()
            else:
                prototype = self._candidates[label] = parse_function_head(self._scopes, True)
                for problem in signature_problems(prototype):
                    tokens.fail(problem, start)
        tokens.expect(";")

    def _targets(self) -> tuple[str, ...]:
        names = [name for _ in self._tokens.items() for name in self._module.names()]
        return tuple(map(self._known, names))

    def _known(self, name: str) -> str:
        symbol = self._scopes.symbol(name)
        if symbol is None or self._scopes.is_unknown(symbol):
            self._tokens.fail(f"{name} is not declared", self._tokens.position - 1)
        return symbol.name

    def statement(
        self, word: str, guard: ir.Reg | ir.Not | None, loc: ir.Loc
    ) -> ir.Call | ir.Switch:
        """Parse what follows one of `MNEMONICS`."""
        parse = self._call if word.startswith("call") else self._switch
        statement = parse(uniform=word.endswith(".uni"), guard=guard, loc=loc)
        self._tokens.expect(";")
        return statement

    def _switch(self, **fields: Any) -> ir.Switch:
        tokens = self._tokens
        index = self._scopes.register(tokens.peek())
        tokens.position += index is not None
        value = index or parse_constant(tokens)
        tokens.expect(",")
        labels = self._branch_targets.get(self._known(tokens.name()))
        if labels is None:
            tokens.fail("expected the label of an earlier .branchtargets", tokens.position - 1)
        return ir.Switch(value, labels, **fields)

    def _call(self, **fields: Any) -> ir.Call:
        tokens = self._tokens
        has_results, results = tokens.peek() == "(", self._values()
        if has_results:
            tokens.expect(",")
        name = tokens.name()
        callee = self._scopes.register(name) or self._scopes.symbol(name)
        if callee is None:
            tokens.fail(f"{name} is not declared", tokens.position - 1)
        arguments = self._values() if tokens.peek(1) == "(" and tokens.accept(",") else []
        candidates = self._named_candidates() if tokens.accept(",") else None
        return ir.Call(callee, arguments, results, candidates, **fields)

    def _values(self) -> list[Any]:
        return [each for some in parse_list(self._tokens, self._value) for each in some]

    def _value(self) -> tuple[ir.Reg | ir.Imm | ir.Sink | ir.Symbol, ...]:
        tokens, scopes = self._tokens, self._scopes
        if tokens.accept("_"):
            return (ir.Sink(),)
        if found := scopes.register(tokens.peek()) or scopes.vector(tokens.peek()):
            tokens.take()
            return registers(found)
        if is_name(tokens.peek()):
            return (ir.Symbol(self._known(tokens.take())),)
        return (parse_constant(tokens),)

    def _named_candidates(self) -> ir.Function | tuple[str, ...]:
        name = self._known(self._tokens.name())
        candidates = self._candidates.get(name) or self._module.call_table(name)
        if not candidates:
            wanted = "an earlier .callprototype or .calltargets, or an array of functions"
            self._tokens.fail(f"expected {wanted}", self._tokens.position - 1)
        return candidates

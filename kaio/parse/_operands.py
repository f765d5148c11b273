"""Parses an instruction's guard and operands."""

import attrs

from kaio import ir
from kaio.ir import isa
from kaio.ir._operands import Operand
from kaio.parse._scopes import Scopes
from kaio.parse._tokens import Tokens


class OperandParser:
    def __init__(self, tokens: Tokens, scopes: Scopes) -> None:
        self._tokens = tokens
        self._scopes = scopes

    def guard(self) -> ir.Reg | ir.Not:
        """Parse what follows `@`."""
        return ir.Not(self._register()) if self._tokens.accept("!") else self._register()

    def operands(self, form: isa.Form) -> list[Operand]:
        """Parse from the mnemonic's end to the semicolon."""
        tokens = self._tokens
        operands: list[Operand] = []
        while not tokens.accept(";"):
            if operands and not tokens.accept(","):
                tokens.unexpected("',' or ';'")
            operand = self.operand()
            # Some compilers put braces round a single register.
            specs = form.operands[len(operands) :]
            if type(operand) is ir.Vec and len(operand.items) == 1 and specs and not specs[0].count:
                operand = operand.items[0]
            operands.append(operand)
        return operands

    def operand(self) -> Operand:
        tokens = self._tokens
        if tokens.accept("!"):
            return ir.Not(self._register())
        if tokens.accept("["):
            base = self._register() if self._scopes.register(tokens.peek()) else self._symbol()
            address = ir.Addr(base, self._offset())
            tokens.expect("]")
            return address
        if tokens.accept("{"):
            items = [self._item()]
            while not tokens.accept("}"):
                tokens.expect(",")
                items.append(self._item())
            return ir.Vec(items)
        token = tokens.peek()
        if token in isa.SPECIAL_REGISTERS:
            return ir.Special(tokens.take())
        if _is_name(token) and self._scopes.register(token) is None:
            if vector := self._scopes.vector(token):
                tokens.take()
                return vector
            return attrs.evolve(self._symbol(), offset=self._offset())
        first = self._item()
        if not isinstance(first, ir.Imm) and tokens.accept("|"):
            return ir.Pair(first, ir.Sink() if tokens.accept("_") else self._register())
        return first

    def _item(self) -> ir.Reg | ir.Imm | ir.Sink:
        if self._tokens.accept("_"):
            return ir.Sink()
        return self._register() if _is_name(self._tokens.peek()) else self._tokens.literal()

    def _offset(self) -> int:
        tokens = self._tokens
        return tokens.integer() if tokens.accept("+") or tokens.peek() == "-" else 0

    def _symbol(self) -> ir.Symbol:
        tokens = self._tokens
        name = tokens.name()
        return self._scopes.symbol(name) or tokens.fail(
            f"register {name} is not declared", tokens.position - 1
        )

    def _register(self) -> ir.Reg:
        tokens = self._tokens
        if reg := self._scopes.register(tokens.peek()):
            tokens.take()
            return reg
        tokens.fail(f"register {tokens.name()} is not declared", tokens.position - 1)


def _is_name(token: str) -> bool:
    return token not in ("", "_", "WARP_SZ") and (token[0].isalpha() or token[0] in "_$%")

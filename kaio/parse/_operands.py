"""Parses an instruction's guard and operands."""

import re

import attrs

from kaio import ir
from kaio.ir import isa
from kaio.ir._operands import Item, Operand
from kaio.parse._constants import parse_constant, parse_integer
from kaio.parse._scopes import BodyScopes
from kaio.parse._tokens import Tokens

_SELECTED = re.compile(r"(.+)\.([bh]\d+)")


class OperandParser:
    def __init__(self, tokens: Tokens, scopes: BodyScopes) -> None:
        self._tokens = tokens
        self._scopes = scopes

    def guard(self) -> ir.Reg | ir.Not:
        """Parse a predicate that may be negated, as after `@`."""
        return ir.Not(self._register()) if self._tokens.accept("!") else self._register()

    def operands(self, form: isa.Form) -> list[Operand]:
        """Parse from the mnemonic's end to the semicolon."""
        tokens = self._tokens
        operands: list[Operand] = []
        while not tokens.accept(";"):
            if operands and not tokens.accept(","):
                tokens.unexpected("',' or ';'")
            spec = form.operands[len(operands) :][:1] if form.row.moves else ()
            operands.append(self._moved(spec[0]) if spec else self.operand())
        return operands

    def _moved(self, spec: isa.OperandSpec) -> Operand:
        """Parse an operand of `ld`, `st` or `mov`, which also take `a[1]` and `{a}`."""
        if self._tokens.peek(1) == "[" and _is_name(self._tokens.peek()):
            element = self._element()
            return (
                ir.Addr(ir.Symbol(element.name), element.offset)
                if spec.kind == "address"
                else element
            )
        operand = self.operand()
        if type(operand) is ir.Vec and len(operand.items) == 1 and not spec.count:
            return operand.items[0] if spec.wider or spec.splittable else operand
        return operand

    def operand(self) -> Operand:
        tokens = self._tokens
        if tokens.peek() == "!" and _is_name(tokens.peek(1)):
            return self.guard()
        if tokens.accept("["):
            return self._address()
        if tokens.peek() == "{":
            return self._braces()
        if part := self._part():
            return part
        token = tokens.peek()
        if token in isa.SPECIAL_REGISTERS:
            return ir.Special(tokens.take())
        if f"{token}.x" in isa.SPECIAL_REGISTERS:
            tokens.take()
            return ir.Vec([ir.Special(f"{token}.{axis}") for axis in "xyzw"])
        if _is_name(token) and self._scopes.register(token) is None:
            if vector := self._scopes.vector(token):
                tokens.take()
                return vector
            return attrs.evolve(self._symbol(), offset=self._offset())
        first = self._item()
        if isinstance(first, ir.Reg | ir.Sink) and tokens.accept("|"):
            return ir.Pair(first, ir.Sink() if tokens.accept("_") else self._register())
        return first

    def _element(self) -> ir.Symbol:
        """Parse `a[1]`, and return that element's address."""
        tokens, symbol = self._tokens, self._symbol()
        step = self._scopes.item_bytes(symbol) or tokens.fail(f"{symbol.name} is not an array")
        tokens.expect("[")
        if _is_name(tokens.peek()):
            tokens.fail("a register as an array's index is not supported: compute the address")
        offset = parse_integer(tokens) * step
        tokens.expect("]")
        return ir.Symbol(symbol.name, offset)

    def _address(self) -> ir.Addr:
        tokens = self._tokens
        base: ir.Reg | ir.Symbol | ir.Imm
        if not _is_name(tokens.peek()):
            base = ir.Imm(parse_integer(tokens))
        else:
            base = self._register() if self._scopes.register(tokens.peek()) else self._symbol()
        plus, offset, coordinates = tokens.peek() == "+", self._offset(), None
        if tokens.accept(","):
            coordinates = self._scopes.vector(tokens.peek())
            tokens.position += coordinates is not None
            coordinates = coordinates or self._braces()
        tokens.expect("]")
        unified, plus_zero = tokens.accept(".unified"), plus and not offset
        return ir.Addr(base, offset, coordinates=coordinates, unified=unified, plus_zero=plus_zero)

    def _part(self) -> ir.Part | None:
        """Parse a register with a sign or a selector, if that is what comes next."""
        tokens, start = self._tokens, self._tokens.position
        negated = tokens.accept("-")
        name = tokens.peek()
        selected = _SELECTED.fullmatch(name) if "." in name else None
        if (negated or selected) and (
            reg := self._scopes.register(selected[1] if selected else name)
        ):
            tokens.take()
            return ir.Part(reg, selected[2] if selected else "", negated)
        tokens.position = start
        return None

    def _braces(self) -> ir.Vec:
        tokens = self._tokens
        tokens.expect("{")
        items = [self._item()]
        while not tokens.accept("}"):
            tokens.expect(",")
            items.append(self._item())
        return ir.Vec(items)

    def _item(self) -> Item:
        if self._tokens.peek() in isa.SPECIAL_REGISTERS:
            return ir.Special(self._tokens.take())
        if self._tokens.accept("_"):
            return ir.Sink()
        return self._register() if _is_name(self._tokens.peek()) else parse_constant(self._tokens)

    def _offset(self) -> int:
        tokens = self._tokens
        return parse_integer(tokens) if tokens.accept("+") else 0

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

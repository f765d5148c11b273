"""Splits PTX into tokens, and reads the literals among them."""

import bisect
import re
from typing import NoReturn

from kaio import ir
from kaio._errors import PtxLoadError

_TOKEN = re.compile(
    r"""
      (?P<skip> \s+ | //[^\n]* | /\*.*?\*/ )
    | (?P<unclosed> /\* )
    | "[^"\n]*"
    | [A-Za-z_$%] (?: [\w$] | \.(?=\w) | :: )*
    | \.[A-Za-z_] (?: \w | :: )*
    | (?: \d+\.\d* | \.\d+ ) (?: [eE][-+]?\d+ )? | \d+[eE][-+]?\d+ | \d\w*
    | .
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?")
_FLOAT_BITS = re.compile(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}")
_NAME = re.compile(r"[A-Za-z][\w$]*|[_$%][\w$]+", re.ASCII)
_LONGEST_NUMBER = 400


def is_name(token: str) -> bool:
    return _NAME.fullmatch(token) is not None


class Tokens:
    """A cursor over the tokens of a text. The token after the last is the empty string."""

    def __init__(self, text: str, filename: str) -> None:
        self.filename = filename
        self.position = 0
        self._text = text
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._tokens: list[str] = []
        self._offsets: list[int] = []
        for match in _TOKEN.finditer(text):
            if match.lastgroup != "skip":
                self._tokens.append(match[0])
                self._offsets.append(match.start())
            if match.lastgroup == "unclosed":
                self.fail("this comment is never closed", len(self._tokens) - 1)
        self._tokens.append("")
        self._offsets.append(len(text.rstrip()))

    def peek(self) -> str:
        return self._tokens[self.position]

    def take(self) -> str:
        token = self._tokens[self.position]
        if not token:
            self.fail("the text ends too soon")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self._tokens[self.position] == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.unexpected(repr(token))

    def name(self) -> str:
        if not is_name(self.peek()):
            self.unexpected("a name")
        return self.take()

    def string(self) -> str:
        if len(self.peek()) < 2 or self.peek()[0] != '"':
            self.unexpected("a string")
        return self.take()[1:-1]

    def integer(self) -> int:
        start = self.position
        literal = self.literal()
        if not literal.type.is_integer:
            self.fail("expected an integer", start)
        return literal.bits

    def literal(self) -> ir.Imm:
        negative = self.accept("-")
        token = self.peek()
        if token == "WARP_SZ":
            token = "32"
        if len(token) > _LONGEST_NUMBER:
            self.fail("this number is too long")
        if _INTEGER.fullmatch(token):
            digits = token.removesuffix("U")
            value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
            if value >= 2**64:
                self.fail("this number does not fit in 64 bits")
            literal = ir.Imm(-value if negative else value)
        else:
            literal = self._float(token)
            literal = ir.Imm(literal.bits ^ negative << literal.type.bits - 1, literal.type)
        self.position += 1
        return literal

    def _float(self, token: str) -> ir.Imm:
        if _FLOAT_BITS.fullmatch(token):
            return ir.Imm(int(token[2:], 16), "f32" if token[1] in "fF" else "f64")
        if (
            not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", token, re.ASCII)
            or token.isdigit()
        ):
            self.unexpected("a number")
        return ir.Imm.f64(float(token))

    def line(self, position: int | None = None) -> int:
        offset = self._offsets[self.position if position is None else position]
        return bisect.bisect_right(self._line_starts, offset)

    def loc(self) -> ir.Loc:
        line = self.line()
        return ir.Loc(self.filename, line, ptx_line=line)

    def skip_line(self) -> None:
        """Skip what is left of the line of the last token taken."""
        line = self.line(self.position - 1)
        while self.peek() and self.line() == line:
            self.position += 1

    def unexpected(self, wanted: str) -> NoReturn:
        found = repr(self.peek()[:40]) if self.peek() else "the end of the text"
        self.fail(f"expected {wanted}, found {found}")

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        line = self.line(position)
        start = self._line_starts[line - 1]
        column = self._offsets[position] - start + 1
        source = self._text[start : start + 200].partition("\n")[0].strip()
        raise PtxLoadError(
            f"{self.filename}:{line}:{column}: {message} (line {line})\n    {source}"
        )

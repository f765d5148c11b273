"""Splits PTX into tokens."""

import bisect
import re
from collections.abc import Iterator
from typing import NoReturn

from kaio import ir
from kaio._errors import PtxLoadError
from kaio.ir._names import IDENTIFIER

_TOKEN = re.compile(
    r"""
    (?: \s+ | //[^\n]* | /\*.*?\*/
      | \#(?:line)?[ \t]+\d[^\n]*  # the C preprocessor's line marker
    )*+
    (   [A-Za-z_$%] [\w$]*+ (?: (?: \.(?=\w) | :: ) [\w$]*+ )*+
      | \.[A-Za-z_] (?: \w+ | :: )*+
      | (?: \d++\.\d* | \.\d+ ) (?: [eE][-+]?\d+ )? | \d++[eE][-+]?\d+ | \d\w*
      | "[^"\n]*" | /\*.* | << | >> | [<>=!]= | && | \|\| | . | \Z
    )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_LONGEST_MESSAGE = 2000


def is_name(token: str) -> bool:
    return IDENTIFIER.fullmatch(token) is not None and token != "WARP_SZ"


class Tokens:
    """A cursor over the tokens of a text. The token after the last is the empty string."""

    def __init__(self, text: str, filename: str) -> None:
        self.filename = filename
        self.position = 0
        self._text = text
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self.all: list[str] = []
        self._offsets: list[int] = []
        for match in _TOKEN.finditer(text):
            if token := match[1]:
                self.all.append(token)
                self._offsets.append(match.start(1))
        if self.all and self.all[-1].startswith("/*"):
            self.fail("this comment is never closed", len(self.all) - 1)
        self.all += "", ""
        self._offsets.append(len(text.rstrip()))

    def peek(self, ahead: int = 0) -> str:
        """Return the next token, or with 1 the one after it."""
        return self.all[self.position + ahead]

    def take(self) -> str:
        token = self.all[self.position]
        if not token:
            self.fail("the text ends too soon")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.all[self.position] == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.unexpected(repr(token))

    def items(self) -> Iterator[int]:
        """Yield the position of each item of `a, b, ...`, which the caller then reads."""
        yield self.position
        while self.accept(","):
            yield self.position

    def name(self) -> str:
        if not is_name(self.peek()):
            self.unexpected("a name")
        return self.take()

    def string(self) -> str:
        if len(self.peek()) < 2 or self.peek()[0] != '"':
            self.unexpected("a string")
        return self.take()[1:-1]

    def line(self, position: int | None = None) -> int:
        offset = self._offsets[self.position if position is None else position]
        return bisect.bisect_right(self._line_starts, offset)

    def loc(self) -> ir.Loc:
        line = self.line()
        return ir.Loc(self.filename, line, ptx_line=line)

    def unexpected(self, wanted: str) -> NoReturn:
        found = repr(self.peek()[:40]) if self.peek() else "the end of the text"
        self.fail(f"expected {wanted}, found {found}")

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        line = self.line(position)
        start = self._line_starts[line - 1]
        column = self._offsets[position] - start + 1
        source = self._text[start : start + 200].partition("\n")[0].strip()
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE] + "..."
        raise PtxLoadError(
            f"{self.filename}:{line}:{column}: {message} (line {line})\n    {source}"
        )

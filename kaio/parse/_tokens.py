"""Splits PTX into tokens."""

import bisect
import re
from collections.abc import Iterator
from typing import NoReturn

from kaio import ir
from kaio._errors import PtxLoadError
from kaio.ir._names import IDENTIFIER

# Each group that repeats possessively is atomic too. Without that, Python before 3.11.5 stays where
# the last, failed repeat left off.
_TOKEN = re.compile(
    r"""
    (?> \s+ | //[^\n]* | /\*.*?\*/
      | \#(?:line)?[ \t]+\d[^\n]*  # the C preprocessor's line marker
    )*+
    (   [A-Za-z_$%] [\w$]*+ (?> (?: \.(?=\w) | :: ) [\w$]*+ )*+
      | \.[A-Za-z_] (?> \w+ | :: )*+
      | (?: \d++\.\d* | \.\d+ ) (?: [eE][-+]?\d+ )? | \d++[eE][-+]?\d+ | \d\w*
      | "[^"\n]*" | /\*.* | << | >> | [<>=!]= | && | \|\| | . | \Z
    )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
#: A *table* is a long list of plain integers that initialises a flat array. It is one token, since
#: a token for each of millions of numbers would take a hundred times the array's memory.
_WORD = r"\s*+(?:0x[0-9A-Fa-f]{1,16}+|[1-9]\d{0,18}+|0)\s*+"
_TABLE = re.compile(rf"\s*+(\{{(?>{_WORD},){{256,}}+{_WORD}\}})", re.ASCII)
_TABLE_HEAD = re.compile(r"\.[bus](?:8|16|32|64) \S+ \[ \d+ \] =")
_LONGEST_MESSAGE = 2000


def is_table(token: str) -> bool:
    return len(token) > 1 and token[0] == "{"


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
        start: int | None = 0
        while start is not None:
            start = self._split_from(start)
        if self.all and self.all[-1].startswith("/*"):
            self.fail("this comment is never closed", len(self.all) - 1)
        self.all += "", ""
        self._offsets.append(len(text.rstrip()))

    def _split_from(self, start: int) -> int | None:
        """Add the tokens up to the end. Stop early after a table, and return where that ends."""
        for match in _TOKEN.finditer(self._text, start):
            if token := match[1]:
                self.all.append(token)
                self._offsets.append(match.start(1))
            is_declared = token == "=" and _TABLE_HEAD.fullmatch(" ".join(self.all[-6:]))
            if is_declared and (table := _TABLE.match(self._text, match.end())):
                self.all.append(table[1])
                self._offsets.append(table.start(1))
                return table.end()
        return None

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

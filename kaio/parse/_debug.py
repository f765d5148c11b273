"""Parses source locations and DWARF sections."""

from urllib.parse import unquote

from kaio import ir
from kaio.parse._constants import parse_number
from kaio.parse._limits import MAX_NESTING
from kaio.parse._tokens import Tokens, is_name

_DATA_BITS = {".b8": 8, ".b16": 16, ".b32": 32, ".b64": 64}


def parse_file(tokens: Tokens) -> tuple[int, str]:
    """Parse what follows `.file`."""
    number, path = parse_number(tokens), unquote(tokens.string())
    for _ in ("timestamp", "size"):
        if tokens.accept(","):
            parse_number(tokens)
    return number, path


class Locations:
    """Turns the `.file` and `.loc` directives of a module into `Loc`s."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self.files: dict[int, str] = {}
        #: For each file, line and column, its latest `Loc` and that one's number of callers.
        #: `inlined_at` refers to these.
        self._seen: dict[tuple[int, int, int], tuple[ir.Loc | None, int]] = {}
        # `.file` may come after the code that refers to it.
        start = tokens.position
        for position in [at for at, token in enumerate(tokens.all) if token == ".file"]:
            tokens.position = position + 1
            number, path = parse_file(tokens)
            if number in self.files:
                tokens.fail(f"file {number} is declared twice", position)
            self.files[number] = path
        tokens.position = start

    def parse_loc(self) -> ir.Loc | None:
        """Parse what follows `.loc`. Return None if it names no known line."""
        tokens = self._tokens
        key = file, line, _ = parse_number(tokens), parse_number(tokens), parse_number(tokens)
        caller, depth = None, 0
        if tokens.accept(","):
            tokens.expect("function_name")
            _reference(tokens)
            tokens.expect(",")
            tokens.expect("inlined_at")
            site = parse_number(tokens), parse_number(tokens), parse_number(tokens)
            if site not in self._seen:
                tokens.fail("no earlier .loc has this place", tokens.position - 3)
            caller, depth = self._seen[site]
            if depth == MAX_NESTING and caller:
                caller, depth = caller.caller, depth - 1
        loc = ir.Loc(self.files[file], line, caller=caller) if file in self.files and line else None
        self._seen[key] = (loc, depth + bool(caller)) if loc else (caller, depth)
        return loc or caller


def _reference(tokens: Tokens) -> None:
    """Skip a reference to a label or a section: `a`, `a+4` or `a-b`."""
    if not is_name(tokens.peek()) and not tokens.peek()[1:2].isalpha():
        tokens.unexpected("a label or a section")
    tokens.take()
    if tokens.accept("+"):
        parse_number(tokens)
    elif tokens.accept("-"):
        tokens.name()


def parse_section(tokens: Tokens) -> tuple[str, tuple[str, ...]]:
    """Parse what follows `.section`, and return its name and lines."""
    if not tokens.peek().startswith(".") or not is_name(tokens.peek()[1:]):
        tokens.unexpected("the name of a section")
    name, lines = tokens.take(), []
    tokens.expect("{")
    while not tokens.accept("}"):
        start = tokens.position
        if tokens.peek() in _DATA_BITS:
            _data(tokens, _DATA_BITS[tokens.take()])
        else:
            tokens.name()
            tokens.expect(":")
        lines.append(f"{tokens.all[start]} {''.join(tokens.all[start + 1 : tokens.position])}")
    return name, tuple(lines)


def _data(tokens: Tokens, bits: int) -> None:
    if bits >= 32 and tokens.peek() != "-" and not tokens.peek()[:1].isdigit():
        return _reference(tokens)
    for _ in tokens.items():
        limit = 2 ** (bits - 1) + 1 if tokens.accept("-") else 2**bits
        if parse_number(tokens) >= limit:
            tokens.fail(f"this does not fit in {bits} bits", tokens.position - 1)

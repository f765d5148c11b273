"""Finds a function or a variable of a module by the name that its C++ source gave it."""

import difflib
import re
from collections.abc import Collection, Mapping

from kaio._errors import PtxLoadError

_MOST_LISTED = 30
_LONGEST_STEM = 80


def source_name(symbol: str) -> str:
    """Return a mangled symbol's qualified name, without template arguments or parameters."""
    start = re.match(r"_Z(N?)", symbol)
    if start is None:
        return symbol
    parts, at = [], start.end()
    while length := re.compile(r"L?([1-9]\d{0,3})").match(symbol, at):
        at = length.end() + int(length[1])
        parts.append(symbol[length.end() : at])
        if not start[1]:
            break
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N")) or symbol


def file_stem(symbol: str) -> str:
    """Return a short name for a file about a kernel, of ASCII letters, digits and underscores."""
    return re.sub(r"\W+", "_", source_name(symbol), flags=re.ASCII)[:_LONGEST_STEM]


def find(name: object, symbols: Collection[str], aliases: Mapping[str, str], kind: str) -> str:
    """Return the symbol that a name means, or raise PtxLoadError with the names there are."""
    if isinstance(name, str):
        if (exact := aliases.get(name, name)) in symbols:
            return exact
        matches = [symbol for symbol in symbols if source_name(symbol) == name]
        if len(matches) == 1:
            return matches[0]
        if matches:
            spelled = {symbol: alias for alias, symbol in aliases.items()}
            choices = ", ".join(spelled.get(symbol, symbol) for symbol in matches)
            raise PtxLoadError(f"the module has several {kind}s {name!r}; choose from: {choices}")
    aliased = set(aliases.values())
    names = [alias for alias, symbol in aliases.items() if symbol in symbols]
    names += dict.fromkeys(source_name(symbol) for symbol in symbols if symbol not in aliased)
    if len(names) > _MOST_LISTED:
        nearest = difflib.get_close_matches(str(name)[:200], names, _MOST_LISTED, cutoff=0)
        names = [*nearest, f"and {len(names) - _MOST_LISTED} more"]
    raise PtxLoadError(f"the module has no {kind} {name!r}; it has: {', '.join(names) or 'none'}")

"""Decodes PTX and CUDA source, whatever encoding and line ends it was saved with."""

import json
import re
from urllib.parse import quote

from kaio._errors import PtxLoadError

#: An unclosed comment runs to the end, which keeps the search linear.
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def decode(data: bytes) -> str:
    """Decode text. Invalid UTF-8 bytes become surrogates, which `encode` restores."""
    encoding = json.detect_encoding(data)  # works for any text that starts with ASCII
    return data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "ignore")


def encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def tidy(text: str, kind: str) -> str:
    """Normalise line ends, and strip a byte-order mark and trailing NUL or Ctrl-Z characters."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text or "\x1a" in text:
        text = text.rstrip("\0\x1a \t\n") + "\n"
    if "\0" in text:
        raise PtxLoadError(
            f"this is not {kind} text: it has a NUL in line {_line(text, text.index(chr(0)))}"
        )
    if not text.strip():
        raise PtxLoadError(f"the {kind} text is empty")
    return text


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def without_comments(text: str) -> str:
    """Replace comments and strings with spaces, so that offsets and line numbers stay the same."""
    return _COMMENT_OR_STRING.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


def ascii_ptx(text: str) -> str:
    """Escape non-ASCII characters in comments and paths, which older drivers refuse."""
    if text.isascii():
        return text
    if stray := _NOT_ASCII.search(without_comments(text)):
        raise PtxLoadError(
            f"PTX is ASCII outside its comments, but line {_line(text, stray.start())} has "
            f"{stray[0][:20]!a}"
        )
    return _NOT_ASCII.sub(lambda match: quote(encode(match[0])), text)

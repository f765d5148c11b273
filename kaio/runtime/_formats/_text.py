"""Reads PTX and CUDA source as editors and shells save them."""

import codecs
import re
from urllib.parse import quote

from kaio._errors import PtxLoadError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
#: An unclosed comment runs to the end, which keeps the search linear.
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def decode(data: bytes) -> str:
    """Bytes that are not UTF-8 survive as surrogates, to be encoded again as they were."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    start = data[:64]
    if encoding is None and len(start) >= 4 and start.count(0) >= len(start) // 4:
        even, odd = start[::2].count(0), start[1::2].count(0)
        encoding = "utf-16-le" if odd > 4 * even else "utf-16-be" if even > 4 * odd else None
    if encoding is None:
        return data.decode(errors="surrogateescape")
    if len(data) % 2 and data.endswith(b"\0"):
        data = data[:-1]
    return data.decode(encoding, errors="replace")


def encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def tidy(text: str, kind: str) -> str:
    """Return text with plain line ends, and no marks at its start or its end."""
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
    """Blank out comments and strings, leaving all else where it is."""
    return _COMMENT_OR_STRING.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


def ascii_ptx(text: str) -> str:
    """Escape what older drivers refuse even in a comment or a path."""
    if text.isascii():
        return text
    if stray := _NOT_ASCII.search(without_comments(text)):
        raise PtxLoadError(
            f"PTX is ASCII outside its comments, but line {_line(text, stray.start())} has "
            f"{stray[0][:20]!a}"
        )
    return _NOT_ASCII.sub(lambda match: quote(encode(match[0])), text)

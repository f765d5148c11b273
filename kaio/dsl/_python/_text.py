"""`print`, `assert` and the strings that they show."""

import dataclasses
import string
import sys
from collections.abc import Callable
from typing import Any

from kaio.dsl._core._refusal import DoesNotFit, Refusal, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value
from kaio.dsl._flow._frame import Frame, Jump, Signal
from kaio.dsl._python._attributes import attribute
from kaio.dsl._python._calls import call
from kaio.dsl._python._hooks import negation, special
from kaio.dsl._rewrite._user_code import is_generated
from kaio.dsl._scalar._reports import Part, Shown, Text, fail, print_parts

_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}


def join(*pieces: Any) -> str | Text:
    """Concatenate strings, giving a plain one if nothing in them waits for run time."""
    parts: list[Part] = []
    for piece in pieces:
        parts += piece.parts if isinstance(piece, Text) else (piece,)
    return "".join(parts) if all(isinstance(part, str) for part in parts) else Text(*parts)  # type: ignore[arg-type]


def formatted(item: Any, conversion: Any = "", spec: Any = "") -> str | Text:
    """One replacement field of an f-string."""
    if not isinstance(spec, str):
        raise Refusal("a format's width and precision must be known at compile time")
    if type(usable(item)) is Value:
        sample = item.dtype.dtype.type(item.const or 0)
        text = format(_CONVERSIONS[conversion](sample) if conversion else sample, spec)
        return text if item.is_constant else Text(Shown(item, conversion, spec))
    if not conversion and (method := special(item, "__format__")):
        return call(method, item, spec)  # type: ignore[no-any-return]
    composite = _composite(item, conversion)
    if isinstance(composite, Text) and spec:
        raise Refusal("a format can apply to one run-time number, not to a string that has some")
    if composite is not None:
        return composite if isinstance(composite, Text) else format(composite, spec)
    return format(_CONVERSIONS[conversion](item) if conversion else item, spec)


def _composite(item: Any, conversion: str) -> str | Text | None:
    """Show something that may have run-time values inside, or return None for anything else."""
    if isinstance(item, Text):
        return item
    if isinstance(item, TracedObject):
        shown = item.printed()
        return None if shown is None else _composite(shown, conversion)
    method = (conversion != "r" and special(item, "__str__")) or special(item, "__repr__")
    name = type(item).__name__
    if hasattr(item, "_fields") and not method:
        fields = {f"{field}=": each for field, each in zip(item._fields, item, strict=True)}
    elif dataclasses.is_dataclass(item) and not isinstance(item, type) and not _has_source(method):
        fields = {f"{f.name}=": attribute(item, f.name) for f in dataclasses.fields(item) if f.repr}
    elif method:
        return call(method, item)  # type: ignore[no-any-return]
    elif type(item) is dict:
        return _listing("{", [(f"{key!r}: ", each) for key, each in item.items()], "}")
    elif type(item) in (tuple, list):
        ends = ("[", "]") if type(item) is list else ("(", ",)" if len(item) == 1 else ")")
        return _listing(ends[0], [("", each) for each in item], ends[1])
    else:
        return None
    return _listing(f"{name}(", list(fields.items()), ")")


def _has_source(method: Any) -> bool:
    return bool(method) and not is_generated(method)


def _listing(start: str, items: list[tuple[str, Any]], end: str) -> str | Text:
    pieces = []
    for position, (prefix, item) in enumerate(items):
        # A number shows as 1.5, not as NumPy's np.float32(1.5).
        shown = formatted(item, "s" if type(item) is Value else "r")
        pieces += [", " * bool(position) + prefix, shown]
    return join(start, *pieces, end)


def format_string(template: str, /, *args: Any, **kwargs: Any) -> str | Text:
    """`str.format`."""
    formatter, pieces = string.Formatter(), list[str | Text]()
    automatic = iter(range(len(args) + 1))

    def field(name: str) -> Any:
        numbered = f"{next(automatic)}{name}" if name[:1] in ("", ".", "[") else name
        return formatter.get_field(numbered, args, kwargs)[0]

    for literal, name, spec, conversion in formatter.parse(template):
        pieces.append(literal)
        if name is not None:
            item, nested = field(name), formatter.parse(spec or "")
            spec = "".join(text + ("" if n is None else str(field(n))) for text, n, *_ in nested)
            pieces.append(formatted(item, conversion or "", spec))
    return join(*pieces)


def join_strings(separator: str, items: Any) -> str | Text:
    """`str.join`."""
    pieces = [piece for item in items for piece in (separator, item)][1:]
    if not all(isinstance(piece, str | Text) for piece in pieces):
        raise TypeError("str.join needs strings")
    return join(*pieces)


def print_(
    *items: Any, sep: Any = " ", end: Any = "\n", file: Any = None, flush: Any = False
) -> None:
    if file is not None and file is not sys.stdout:
        raise Refusal("a kernel prints only to standard output")
    shown = join_strings(" " if sep is None else sep, [formatted(item, "s") for item in items])
    text = join(shown, "\n" if end is None else end)
    print_parts(*(text.parts if isinstance(text, Text) else (text,)))


def assert_(frame: Frame, condition: Value | bool, source: str, message: Any = None) -> Signal:
    """`message` is a function that makes it, since Python evaluates it only on failure."""

    def explanation() -> str | Text:
        return join("assertion failed: ", formatted(message(), "s") if message else source)

    def report() -> Signal:
        text = explanation()
        fail("fault", *(text.parts if isinstance(text, Text) else (text,)))
        return Jump.GONE

    if condition is False and not frame.trace.under_runtime_control():
        text = explanation()
        raise DoesNotFit(text if isinstance(text, str) else f"assertion failed: {source}")
    if condition is False:
        # The path goes on in the trace, so that the code around it needs no special case.
        report()
        frame.trace.code.start_block()
        return None
    return frame.if_(None, (lambda: negation(condition), report))

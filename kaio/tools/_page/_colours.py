"""Highlights code as HTML, line by line."""

from html import escape

from pygments import token
from pygments.lexers import get_lexer_by_name

#: Each token type's class in page.css. The first match wins.
_CLASSES = (
    (token.Comment, "comment"),
    (token.Keyword.Type, "type"),
    (token.Keyword, "keyword"),
    (token.Operator.Word, "keyword"),
    (token.Number, "literal"),
    (token.String, "literal"),
    (token.Name.Label, "name"),
    (token.Name.Function, "name"),
    (token.Name.Decorator, "name"),
    (token.Name.Builtin, "type"),
)


def coloured_lines(text: str, language: str) -> list[str]:
    lines: list[list[str]] = [[]]
    for _, kind, value in get_lexer_by_name(language).get_tokens_unprocessed(text + "\n"):
        name = next(
            (name for family, name in _CLASSES if token.is_token_subtype(kind, family)), None
        )
        for at, part in enumerate(escape(value).split("\n")):
            if at:
                lines.append([])
            lines[-1].append(f'<span class="{name}">{part}</span>' if name and part else part)
    return ["".join(parts) for parts in lines]

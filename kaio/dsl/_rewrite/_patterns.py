"""Rewrites the pattern of a `case` as a nest of tuples, which `_patterns` interprets."""

import ast
from typing import Any

from kaio.dsl._rewrite._expressions import Expressions, pack, thunk


def pattern_as_data(rewriter: Expressions, node: Any) -> ast.expr:
    inner = [pattern_as_data(rewriter, each) for each in getattr(node, "patterns", ())]
    parts: tuple[Any, ...]
    match node:
        case ast.MatchValue():
            parts = "value", thunk(rewriter.expression(node.value))
        case ast.MatchSingleton():
            parts = "singleton", node.value
        case ast.MatchAs():
            parts = "capture", node.pattern and pattern_as_data(rewriter, node.pattern), node.name
        case ast.MatchStar():
            parts = "capture", None, node.name
        case ast.MatchOr():
            parts = ("either",)
        case ast.MatchSequence():
            stars = (at for at, each in enumerate(node.patterns) if type(each) is ast.MatchStar)
            parts = "sequence", next(stars, None)
        case ast.MatchMapping():
            parts = "mapping", thunk(pack(node, map(rewriter.expression, node.keys))), node.rest
        case _:
            parts = "instance", thunk(rewriter.expression(node.cls)), tuple(node.kwd_attrs)
            inner += [pattern_as_data(rewriter, each) for each in node.kwd_patterns]
    return pack(node, (*parts, *inner))

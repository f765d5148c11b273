"""Compiles a long function in pieces, so that the time is linear in its length.

CPython copies the set of a function's variables for each closure in it, and a rewritten function
has a closure for each branch. A *piece* is compiled by itself, among only the variables that it
names, and then takes the place of a stub in the function.
"""

import ast
from collections.abc import Iterator, Sequence
from types import CodeType

from kaio.dsl._rewrite._expressions import FRAME, LOAD, pack, place
from kaio.dsl._rewrite._source import compile_function

#: A piece has up to this many lines. A block with no more names than this stays whole.
PIECE_SIZE = 64


def split(statements: Sequence[ast.stmt], variables: int) -> Iterator[tuple[list[ast.stmt], bool]]:
    """Yield runs of a block's statements, each with whether it should be a piece."""
    names = max(variables, len(statements))  # the closures of a statement have names too
    if not statements or min(names, _lines(statements[0], statements[-1])) <= PIECE_SIZE:
        yield list(statements), False
        return
    runs: list[list[ast.stmt]] = []
    for each in statements:
        if not runs or _lines(runs[-1][0], each) > PIECE_SIZE:
            runs.append([])
        runs[-1].append(each)
    # One statement that is too long has its own blocks split.
    yield from ((run, _lines(run[0], run[-1]) <= PIECE_SIZE) for run in runs)


def _lines(first: ast.stmt, last: ast.stmt) -> int:
    return (last.end_lineno or last.lineno) - first.lineno + 1


class Pieces:
    def __init__(self) -> None:
        self._by_name: dict[str, ast.FunctionDef] = {}

    def stub(self, piece: ast.FunctionDef) -> ast.FunctionDef:
        """Set a closure aside, and return one that only names the same variables."""
        self._by_name[piece.name], at = piece, place(piece)
        names = {FRAME: None}
        for node in ast.walk(piece):
            if type(node) is ast.Name:
                names[node.id] = None
            elif type(node) is ast.Nonlocal:
                names |= dict.fromkeys(node.names)
        body: list[ast.stmt] = [each for each in piece.body if type(each) is ast.Global]
        body.append(ast.Expr(pack(piece, [ast.Name(name, LOAD, **at) for name in names]), **at))
        return ast.FunctionDef(piece.name, piece.args, body, [], **at)

    def put_into(self, code: CodeType, like: CodeType) -> CodeType:
        """Return `code` with each stub replaced. `like` is the original function's."""
        if not self._by_name:
            return code
        if (piece := self._by_name.get(code.co_name)) is None:
            inner = (self.put_into(c, like) if type(c) is CodeType else c for c in code.co_consts)
            return code.replace(co_consts=tuple(inner))
        # It is given the stub's closure, so it must have just the stub's free variables.
        piece.body.insert(0, ast.Nonlocal(list(code.co_freevars), **place(piece)))
        compiled = compile_function(like, piece, code.co_freevars)
        assert compiled.co_freevars == code.co_freevars
        return compiled

"""Finds the names that statements bind."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeGuard

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NAMED = (ast.ExceptHandler, ast.MatchAs, ast.MatchStar, *_DEFINITIONS)
_LEAVES = (ast.Name, ast.Constant, ast.Lambda, *_DEFINITIONS)
_BIND_NOTHING = (ast.Call, ast.Attribute, ast.Constant, ast.Expr, ast.Return)


def _own_nodes(statements: Iterable[ast.AST], expressions: bool = True) -> Iterator[Any]:
    """Walk statements in order, but not the functions and classes defined in them."""
    pending: list[Any] = list(statements)[::-1]
    while pending:
        node = pending.pop()
        kind: Any = type(node)
        if kind is list:
            pending += node[::-1]
        elif isinstance(node, ast.AST) and (expressions or kind not in _BIND_NOTHING):
            yield node
            pending += [getattr(node, name, None) for name in _children(kind)]


@cache
def _children(kind: Any) -> tuple[str, ...]:
    """The fields of a kind of node that can hold a binding, last first."""
    if issubclass(kind, _LEAVES):
        return ()
    skipped = {"ctx", "op", "ops", "attr", "type_comment"}
    skipped |= {"target"} if kind is ast.comprehension else set()
    return tuple(name for name in reversed(kind._fields) if name not in skipped)


def _bound_by(node: Any) -> str | None:
    if type(node) is ast.Name:
        return None if type(node.ctx) is ast.Load else node.id
    if type(node) is ast.alias:
        return (node.asname or node.name).partition(".")[0]
    if type(node) is ast.MatchMapping:
        return node.rest
    return node.name if isinstance(node, _NAMED) else None


def bound_names(statements: Sequence[ast.AST], walrus: bool = True) -> list[str]:
    """Without `walrus`, expressions are skipped, which is enough for rewritten statements."""
    return list(dict.fromkeys(filter(None, map(_bound_by, _own_nodes(statements, walrus)))))


def is_paired(value: ast.expr | None, target: ast.expr) -> TypeGuard[ast.Tuple | ast.List]:
    """Whether an assignment has the form `a, b = x, y`."""
    if not isinstance(target, ast.Tuple | ast.List) or not isinstance(value, ast.Tuple | ast.List):
        return False
    is_starred = ast.Starred in map(type, (*target.elts, *value.elts))
    return len(target.elts) == len(value.elts) and not is_starred


def paired(target: Any, value: Any) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Match the parts of `a, b = x, y`, and yield any other assignment whole."""
    if not is_paired(value, target):
        yield target, value
        return
    for pair in zip(target.elts, value.elts, strict=True):
        yield from paired(*pair)


class FunctionScope:
    """The names of one function. Dictionaries serve as ordered sets."""

    def __init__(self, parameters: Sequence[str], body: Sequence[ast.AST]) -> None:
        self.globals: dict[str, None] = {}
        self.nonlocals: dict[str, None] = {}
        self.is_generator = False
        #: The variables that may have to keep a type when they are assigned.
        self.may_keep_type: set[str] = set()
        #: Those that are bound other than by a plain assignment of this function's own.
        self.volatile: set[str] = set()
        names, from_calls, rebound = dict.fromkeys(parameters), set[str](), set[str]()
        for node in _own_nodes(body):
            if type(node) is ast.Assign:
                pairs = (pair for target in node.targets for pair in paired(target, node.value))
                from_calls |= {
                    t.id for t, v in pairs if type(t) is ast.Name and type(v) is ast.Call
                }
            elif type(node) is ast.AnnAssign and type(node.target) is ast.Name:
                self.may_keep_type.add(node.target.id)
            elif isinstance(node, _DEFINITIONS):
                inner = [each.names for each in ast.walk(node) if type(each) is ast.Nonlocal]
                rebound.update(*inner)
                self.volatile.update(*inner)
            elif type(node).__name__ in ("NamedExpr", "TypeAlias"):
                self.volatile.update(bound_names([node]))
            if name := _bound_by(node):
                if type(getattr(node, "ctx", None)) is not ast.Store:
                    self.volatile.add(name)
                rebound |= {name} & names.keys()
                names[name] = None
            elif isinstance(node, ast.Global | ast.Nonlocal):
                declared = self.globals if isinstance(node, ast.Global) else self.nonlocals
                declared.update(dict.fromkeys(node.names))
            elif isinstance(node, ast.Yield | ast.YieldFrom):
                self.is_generator = True
        self.may_keep_type |= from_calls & rebound | self.nonlocals.keys()
        self.may_keep_type -= self.globals.keys()
        self.locals = [n for n in names if n not in self.globals and n not in self.nonlocals]

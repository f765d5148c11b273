"""Rewrites the statements that have no control flow: assignments, `del` and imports."""

import ast
from collections.abc import Iterable
from typing import Any

from kaio.dsl._rewrite._expressions import (
    LOAD,
    OPERATORS,
    STORE,
    Expressions,
    as_text,
    hook,
    member,
    place,
    thunk,
)
from kaio.dsl._rewrite._scopes import is_paired, paired
from kaio.dsl._rewrite._user_code import HOOKS_NAME

Statements = list[ast.stmt]

#: The attributes whose call may convert to an integer type that a variable then keeps.
_CONVERSIONS = (
    *("u8", "u16", "i8", "i16", "i32", "uint8", "uint16", "int8", "int16", "int32"),
    *("astype", "dtype", "type"),
)
_WRAPPERS = ("tuple", "Tuple", "Optional", "Annotated", "Final")
_PYTHON_TYPES = ("Any", "int", "float", "bool", "str")


def load(name: str, node: Any) -> ast.Name:
    return ast.Name(name, LOAD, **place(node))


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, STORE, **place(value))], value, **place(value))


def evaluate(value: ast.expr) -> ast.stmt:
    return ast.Expr(value, **place(value))


def _callee(value: ast.expr | None) -> ast.expr | None:
    """Return what `value` calls, if that may be a conversion and is safe to evaluate again."""
    function = value.func if type(value) is ast.Call else None
    if type(function) is ast.Attribute and function.attr in _CONVERSIONS:
        return member(HOOKS_NAME, "ScalarType", place(function))
    return function if type(function) is ast.Name else None


def may_name_scalars(annotation: ast.expr | None) -> ast.expr | None:
    """Return an annotation without its quotes, unless it plainly names no type of kaio's."""
    if type(annotation) is ast.Constant and isinstance(annotation.value, str):
        try:
            quoted = ast.parse(annotation.value.strip(), mode="eval").body
        except SyntaxError:
            return None
        for node in ast.walk(quoted):
            ast.copy_location(node, annotation)
        return may_name_scalars(quoted)
    holder = annotation.value if type(annotation) is ast.Subscript else annotation
    name = getattr(holder, "attr", None) or getattr(holder, "id", None)
    if type(annotation) is ast.Subscript:
        return annotation if name in _WRAPPERS else None
    is_plain = isinstance(annotation, ast.Name | ast.Attribute | ast.BinOp)
    return annotation if is_plain and name not in _PYTHON_TYPES else None


class Assignments(Expressions):
    def __init__(self, owner: str | None, outside: Iterable[str]) -> None:
        super().__init__(owner, outside)
        self._count = 0

    def _temporary(self) -> str:
        self._count += 1
        return f"_kaio_{self._count}"

    def _store(
        self, target: ast.expr, value: ast.expr, written: ast.expr | None = None
    ) -> Statements:
        """Assign to a target, in Python's order of evaluation. `written` is the value's source."""
        at = place(target)
        if isinstance(target, ast.Name):
            if target.id in self._scope.may_keep_type:
                variable = thunk(load(target.id, target))
                value = hook("kept", target, variable, value, _callee(written))
            return [ast.Assign([target], hook("stored", target, value, target.id), **at)]
        if isinstance(target, ast.Tuple | ast.List):
            parts = [each.value if isinstance(each, ast.Starred) else each for each in target.elts]
            held = [ast.Name(self._temporary(), STORE, **place(part)) for part in parts]
            pattern = [
                ast.Starred(name, STORE, **at) if isinstance(each, ast.Starred) else name
                for each, name in zip(target.elts, held, strict=True)
            ]
            count = None if ast.Starred in map(type, target.elts) else len(parts)
            items = hook("unpackable", target, value, count)
            block: Statements = [ast.Assign([ast.Tuple(list(pattern), STORE, **at)], items, **at)]
            sources = (
                dict(zip(parts, written.elts, strict=True)) if is_paired(written, target) else {}
            )
            for part, name in zip(parts, held, strict=True):
                block += self._store(part, load(name.id, part), sources.get(part))
            return block
        saved = self._temporary()
        kind, holder, key = self._parts(target)
        return [
            assign(saved, value),
            evaluate(hook(f"set_{kind}", target, holder, key, load(saved, target))),
        ]

    def _parts(self, target: Any) -> tuple[str, ast.expr, ast.expr]:
        holder = self.expression(target.value)
        if isinstance(target, ast.Attribute):
            return "attribute", holder, ast.Constant(self.mangled(target.attr), **place(target))
        return "item", holder, self.expression(target.slice)

    def _Expr_statement(self, node: ast.Expr) -> Statements:
        return [evaluate(self.expression(node.value))]

    def _assigned_value(self, targets: list[ast.expr], value: ast.expr) -> ast.expr:
        """Rewrite the right side of an assignment, noting where it reads one of the targets."""
        outer = self.targets
        self.targets = {as_text(part) for each in targets for part, _ in paired(each, value)}
        try:
            return self.expression(value)  # type: ignore[no-any-return]
        finally:
            self.targets = outer

    def _Assign_statement(self, node: ast.Assign) -> Statements:
        value = self._assigned_value(node.targets, node.value)
        if len(node.targets) == 1:
            return self._store(node.targets[0], value, node.value)
        name = self._temporary()
        stores = (self._store(target, load(name, target), node.value) for target in node.targets)
        return [assign(name, value), *(each for store in stores for each in store)]

    def _hint(self, annotation: ast.expr | None) -> ast.expr | None:
        """An expression for the scalar types that an annotation names, if it may name any."""
        node = may_name_scalars(annotation)
        return node and hook("hint", node, thunk(node))

    def _AnnAssign_statement(self, node: ast.AnnAssign) -> Statements:
        target, hint, block = node.target, self._hint(node.annotation), list[ast.stmt]()
        value = node.value and self._assigned_value([target], node.value)
        if hint and isinstance(target, ast.Name):
            block.append(evaluate(hook("declare", target, thunk(load(target.id, target)), hint)))
        elif hint and value:
            value = hook("converted", target, value, hint)
        return block + (self._store(target, value, node.value) if value else [])

    def _AugAssign_statement(self, node: ast.AugAssign) -> Statements:
        op, target = OPERATORS[type(node.op)], node.target

        def update(old: ast.expr) -> ast.expr:
            old = hook("carried", target, old)
            if op in ("add", "sub"):
                return hook(
                    "accumulate", node, op, True, True, old, self.term(node.value, op, target)
                )
            return hook("in_place", node, op, old, self.expression(node.value))

        if isinstance(target, ast.Name):
            return self._store(target, update(load(target.id, target)))
        kind, *parts = self._parts(target)
        names = [load(self._temporary(), target) for _ in parts]
        block = [assign(name.id, part) for name, part in zip(names, parts, strict=True)]
        new = update(hook(kind, target, *names))
        return [*block, evaluate(hook(f"set_{kind}", node, *names, new))]

    def _Delete_statement(self, node: ast.Delete) -> Statements:
        block: Statements = []
        for target in node.targets:
            if isinstance(target, ast.Attribute | ast.Subscript):
                kind, holder, key = self._parts(target)
                block.append(evaluate(hook("delete", target, holder, key, kind == "attribute")))
            elif isinstance(target, ast.Tuple | ast.List):
                block += self._Delete_statement(ast.Delete(target.elts, **place(target)))
            else:
                block.append(ast.Delete([target], **place(target)))
        return block

    def _ImportFrom_statement(self, node: ast.ImportFrom) -> Statements:
        module = "." * node.level + (node.module or "")
        package = load("__package__", node) if node.level else None
        names = (each.name for each in node.names)
        return [node, evaluate(hook("imported", node, module, package, *names))]

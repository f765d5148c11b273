"""Rewrites the statements that have no control flow: assignments, `del` and imports."""

import ast
from collections.abc import Iterable
from typing import Any

from kaio.dsl._rewrite_expressions import (
    LOAD,
    OPERATORS,
    STORE,
    Expressions,
    hook,
    is_product,
    place,
)

Block = list[ast.stmt]


def load(name: str, node: Any) -> ast.Name:
    return ast.Name(name, LOAD, **place(node))


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, STORE, **place(value))], value, **place(value))


def evaluate(value: ast.expr) -> ast.stmt:
    return ast.Expr(value, **place(value))


class Assignments(Expressions):
    def __init__(self, owner: str | None, outside: Iterable[str]) -> None:
        super().__init__(owner, outside)
        self._count = 0

    def _temporary(self) -> str:
        self._count += 1
        return f"_kaio_{self._count}"

    def _store(self, target: ast.expr, value: ast.expr) -> Block:
        """Assign to a target, in Python's order of evaluation."""
        at = place(target)
        if isinstance(target, ast.Name):
            return [ast.Assign([target], hook("named", target, value, target.id), **at)]
        if isinstance(target, ast.Tuple | ast.List):
            parts = [each.value if isinstance(each, ast.Starred) else each for each in target.elts]
            held = [ast.Name(self._temporary(), STORE, **place(part)) for part in parts]
            pattern = [
                ast.Starred(name, STORE, **at) if isinstance(each, ast.Starred) else name
                for each, name in zip(target.elts, held, strict=True)
            ]
            count = None if ast.Starred in map(type, target.elts) else len(parts)
            items = hook("unpackable", target, value, count)
            block: Block = [ast.Assign([ast.Tuple(list(pattern), STORE, **at)], items, **at)]
            for part, name in zip(parts, held, strict=True):
                block += self._store(part, load(name.id, part))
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

    def _Expr_statement(self, node: ast.Expr) -> Block:
        return [evaluate(self.expression(node.value))]

    def _Assign_statement(self, node: ast.Assign) -> Block:
        value = self.expression(node.value)
        if len(node.targets) == 1:
            return self._store(node.targets[0], value)
        name = self._temporary()
        stores = (self._store(target, load(name, target)) for target in node.targets)
        return [assign(name, value), *(each for store in stores for each in store)]

    def _AnnAssign_statement(self, node: ast.AnnAssign) -> Block:
        return self._store(node.target, self.expression(node.value)) if node.value else []

    def _AugAssign_statement(self, node: ast.AugAssign) -> Block:
        op, target = OPERATORS[type(node.op)], node.target

        def update(old: ast.expr) -> ast.expr:
            if op in ("add", "sub") and is_product(node.value):
                return hook("fused", node, op, old, self.term(node.value), True)
            return hook("in_place", node, op, old, self.expression(node.value))

        if isinstance(target, ast.Name):
            return self._store(target, update(load(target.id, target)))
        kind, *parts = self._parts(target)
        names = [load(self._temporary(), target) for _ in parts]
        block = [assign(name.id, part) for name, part in zip(names, parts, strict=True)]
        new = update(hook(kind, target, *names))
        return [*block, evaluate(hook(f"set_{kind}", node, *names, new))]

    def _Delete_statement(self, node: ast.Delete) -> Block:
        block: Block = []
        for target in node.targets:
            if isinstance(target, ast.Attribute | ast.Subscript):
                kind, holder, key = self._parts(target)
                block.append(evaluate(hook("delete", target, holder, key, kind == "attribute")))
            elif isinstance(target, ast.Tuple | ast.List):
                block += self._Delete_statement(ast.Delete(target.elts, **place(target)))
            else:
                block.append(ast.Delete([target], **place(target)))
        return block

    def _ImportFrom_statement(self, node: ast.ImportFrom) -> Block:
        module = "." * node.level + (node.module or "")
        package = load("__package__", node) if node.level else None
        names = (each.name for each in node.names)
        return [node, evaluate(hook("imported", node, module, package, *names))]

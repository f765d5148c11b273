"""A program's source is spelt for CPython. This takes out what the kernel does not get.

`oracle.python(v)` is `int(v)` or `float(v)`, and `oracle.f32(v)` and its like are conversions that
a kernel makes unasked. `oracle.unsigned(v)` is a Python integer that can't be negative, and so may
have 64 bits. In the kernel each is just `v`.
"""

import ast


def mark_of(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name("oracle"), attr=mark)):
            return mark
    return None


def is_only_for_oracle(statement: ast.stmt) -> bool:
    """Whether it is `v = oracle.u8(v)`, which follows `v += ...` where `v` keeps its type."""
    match statement:
        case ast.Assign(targets=[ast.Name(target)], value=ast.Call(args=[ast.Name(source)])):
            return target == source and mark_of(statement.value) is not None
    return False


class _Unmark(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        return self.visit(node.args[0]) if mark_of(node) else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        return ast.Pass() if is_only_for_oracle(node) else self.generic_visit(node)


def for_kernel(source: str) -> str:
    return ast.unparse(_Unmark().visit(ast.parse(source)))

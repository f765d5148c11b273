"""Rewrites expressions, so that each operator, call and attribute goes through a hook."""

import ast
from collections.abc import Iterable
from typing import Any

from kaio.dsl._rewrite._scopes import FunctionScope, bound_names
from kaio.dsl._rewrite._user_code import HOOKS_NAME

FRAME = "_kaio_frame"

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Mod: "mod",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.MatMult: "matmul",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
}
LOAD, STORE = ast.Load(), ast.Store()

#: Functions that take a generator expression as a loop, which may be a run-time one.
_FOLDS = ("sum", "any", "all", "min", "max", "prod")
_LONGEST_CHAIN = 8
#: The functions that round a float to an integer, and those that turn an integer into a float.
_ROUNDERS = ("int", "round", "floor", "ceil", "trunc", "i32", "i64", "u32", "u64")
_REAL_FUNCTIONS = ("float", "sqrt", "cbrt", "log", "log2", "log10")


def place(node: Any) -> dict[str, Any]:
    """Return a node's position for new nodes to take, so that tracebacks show the user's text."""
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.end_lineno,
        "end_col_offset": node.end_col_offset,
    }


def parameters(at: dict[str, Any], *names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name, **at) for name in names], None, [], [], None, [])


def member(holder: str, name: str, at: dict[str, Any]) -> ast.expr:
    # Python moves a call's position to the line that its method's name ends on.
    start = at | {"end_lineno": at["lineno"], "end_col_offset": at["col_offset"] + 1}
    return ast.Attribute(ast.Name(holder, LOAD, **start), name, LOAD, **start)


def invoke(holder: str, name: str, node: Any, *args: Any) -> ast.Call:
    """`holder.name(*args)` at the position of `node`. Arguments that are no nodes are constants."""
    at = place(node)
    return ast.Call(member(holder, name, at), _as_nodes(args, at), [], **at)


def hook(name: str, node: Any, *args: Any) -> ast.Call:
    """Return a call of the function `name` of `_python/_namespace.py`."""
    return invoke(HOOKS_NAME, name, node, *args)


def thunk(body: ast.expr) -> ast.Lambda:
    """Wrap an expression in a lambda, so that a hook decides when to evaluate it."""
    return ast.Lambda(parameters({}), body, **place(body))


def pack(node: Any, items: Any) -> ast.Tuple:
    return ast.Tuple(_as_nodes(items, at := place(node)), LOAD, **at)


def _as_nodes(items: Any, at: dict[str, Any]) -> list[ast.expr]:
    return [each if isinstance(each, ast.expr) else ast.Constant(each, **at) for each in items]


def as_text(node: ast.expr) -> str:
    return node.id if type(node) is ast.Name else ast.unparse(node)


def is_product(node: ast.expr) -> bool:
    return type(node) is ast.BinOp and type(node.op) is ast.Mult


def _is_matrix_product(node: ast.expr) -> bool:
    return type(node) is ast.BinOp and type(node.op) is ast.MatMult


def _is_fusable_square(node: ast.expr, op: str, other: ast.expr) -> bool:
    """Whether `node` is `x ** 2` in a sum that has no product to fuse.

    A difference is left alone, so that `a**2 - b**2` is zero for equal numbers.
    """
    if op != "add" or is_product(other) or type(node) is not ast.BinOp:
        return False
    exponent = node.right.value if type(node.right) is ast.Constant else None
    return type(node.op) is ast.Pow and type(exponent) is int and exponent == 2


def _may_make_a_float(node: ast.expr) -> bool:
    if type(node) is ast.Call and len(node.args) == 1 and not node.keywords:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        return name in _REAL_FUNCTIONS and type(node.args[0]) is not ast.Starred
    return type(node) is ast.BinOp


class Expressions:
    """Rewrites expressions into new nodes, and leaves the original tree unchanged."""

    def __init__(self, owner: str | None, outside: Iterable[str]) -> None:
        self.owner = owner
        #: Whether the current statement spans several lines, and the name of the function's `self`.
        self.spans_lines = False
        self.first_parameter: str | None = None
        #: The current function's names, and the outermost one's free variables.
        self._scope = FunctionScope([], [])
        self.outside_names = set(outside)
        #: The text of each target of the assignment whose value is being rewritten.
        self.targets: set[str] = set()

    def mangled(self, name: str) -> str:
        private = self.owner and name.startswith("__") and not name.endswith("__")
        return f"_{self.owner.lstrip('_')}{name}" if private and self.owner else name

    def expression(self, node: Any) -> Any:
        if node is None or type(node) in (ast.Name, ast.Constant):
            return node
        method = getattr(self, f"_{type(node).__name__}", self._children)
        return method(node)

    def _children(self, node: Any) -> Any:
        fields = {}
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                value = [self.expression(each) for each in value]
            elif isinstance(value, ast.expr):
                value = self.expression(value)
            fields[name] = value
        return type(node)(**fields, **place(node))

    def _operation(self, name: str, node: Any, *args: Any) -> ast.Call:
        call = hook(name, node, *args)
        if self.spans_lines:
            last = call.args[-1]
            if type(last) is not ast.Starred:
                call.args[-1] = invoke(FRAME, "at", node, node.lineno, last)
        return call

    def test(self, node: ast.expr) -> ast.expr:
        """Rewrite a condition. Only its truth matters, so `a and b` may mix types."""
        if type(node) is ast.BoolOp:
            return self._tests(node, node.values)
        if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
            return hook("negation", node, self.test(node.operand))
        return hook("truth", node, self.expression(node))

    def _tests(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        # Each operand is traced inside the branches of all before it, so a long chain is halved.
        if len(values) > _LONGEST_CHAIN and not bound_names(values):
            halves = values[: len(values) // 2], values[len(values) // 2 :]
            return self._short_circuit(node, [self._tests(node, half) for half in halves], True)
        return self._short_circuit(node, [self.test(value) for value in values], True)

    def _short_circuit(self, node: ast.BoolOp, values: list[ast.expr], as_test: bool) -> ast.expr:
        stop_on = type(node.op) is ast.Or
        frame = ast.Name(FRAME, LOAD, **place(node))
        chain = hook("short_circuit", node, frame, stop_on, values[0], *map(thunk, values[1:]))
        return hook("truth", node, chain) if as_test else chain

    def _BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._short_circuit(node, [self.expression(value) for value in node.values], False)

    def _IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = (thunk(self.expression(arm)) for arm in (node.body, node.orelse))
        return invoke(FRAME, "choose", node, self.test(node.test), *arms)

    def _UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if type(node.op) is ast.Not:
            return self.test(node)
        if type(node.operand) is ast.Constant:
            return node
        return hook("unary", node, OPERATORS[type(node.op)], self.expression(node.operand))

    def term(self, node: Any, op: str, other: ast.expr) -> ast.expr:
        """Rewrite an operand of + or -. A product is kept unrounded, so that it can be fused."""
        if _is_fusable_square(node, op, other):
            return hook("square", node, self.expression(node.left))
        if not is_product(node) and not _is_matrix_product(node):
            return self.expression(node)  # type: ignore[no-any-return]
        name = "product" if is_product(node) else "matrix_product"
        return hook(name, node, self.expression(node.left), self.expression(node.right))

    def _is_target(self, node: ast.expr) -> bool:
        kinds = ast.Name, ast.Attribute, ast.Subscript
        return bool(self.targets) and isinstance(node, kinds) and as_text(node) in self.targets

    def _is_total(self, node: ast.expr) -> bool:
        """Whether this is what the statement assigns to, or a sum that has it as a term."""
        while self.targets and type(node) is ast.BinOp and type(node.op) in (ast.Add, ast.Sub):
            if self._is_total(node.right):
                return True
            node = node.left
        return self._is_target(node)

    def _read(self, node: ast.expr, value: ast.expr) -> ast.expr:
        return hook("carried", node, value) if self._is_target(node) else value

    def _BinOp(self, node: ast.BinOp) -> ast.expr:
        op = OPERATORS[type(node.op)]
        pairs = (node.left, node.right), (node.right, node.left)
        if op in ("add", "sub"):
            totals = [self._is_total(side) for side, _ in pairs]
            terms = (self.term(side, op, other) for side, other in pairs)
            if any(totals):
                return self._operation("accumulate", node, op, totals[0], False, *terms)
            if any(
                is_product(a) or _is_matrix_product(a) or _is_fusable_square(a, op, b)
                for a, b in pairs
            ):
                return self._operation("fused", node, op, *terms)
        operands = self.expression(node.left), self.expression(node.right)
        return self._operation("binary", node, op, *operands)

    def _Compare(self, node: ast.Compare) -> ast.expr:
        left, *rights = (self.expression(each) for each in (node.left, *node.comparators))
        ops = [OPERATORS[type(op)] for op in node.ops]
        if len(ops) == 1:
            return hook("compare", node, ops[0], left, rights[0])
        links = [pack(node, (op, thunk(right))) for op, right in zip(ops, rights, strict=True)]
        return hook("chain", node, ast.Name(FRAME, LOAD, **place(node)), left, *links)

    def _Attribute(self, node: ast.Attribute) -> ast.expr:
        holder = self.expression(node.value)
        return self._read(node, hook("attribute", node, holder, self.mangled(node.attr)))

    def _Subscript(self, node: ast.Subscript) -> ast.expr:
        parts = self.expression(node.value), self.expression(node.slice)
        return self._read(node, self._operation("item", node, *parts))

    def _Slice(self, node: ast.Slice) -> ast.expr:
        return hook("slice", node, *map(self.expression, (node.lower, node.upper, node.step)))

    def _Starred(self, node: ast.Starred) -> ast.expr:
        return ast.Starred(
            hook("unpackable", node, self.expression(node.value)), LOAD, **place(node)
        )

    def variable(self, name: str, node: Any) -> ast.expr:
        """A lambda whose closure is the variable, to assign it from inside an expression."""
        if name in self._scope.globals:
            return hook("unsupported", node, "binding a global with `:=` or in a pattern")
        return thunk(ast.Name(name, LOAD, **place(node)))

    def _NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        target = self.variable(node.target.id, node)
        value = hook("stored", node, self.expression(node.value), node.target.id)
        return hook("assign", node, target, value)

    def _Call(self, node: ast.Call) -> ast.expr:
        at, name = place(node), getattr(node.func, "id", None)
        in_class = "__class__" in self.outside_names
        if name == "super" and not node.args and self.first_parameter and in_class:
            names = "__class__", self.first_parameter
            return ast.Call(node.func, [ast.Name(each, LOAD, **at) for each in names], [], **at)
        source = node.args[0] if getattr(node.func, "attr", name) in _FOLDS and node.args else None
        if type(source) is ast.GeneratorExp and len(source.generators) == 1:
            call = self._fold(node, source)
        else:
            is_rounder = getattr(node.func, "attr", name) in _ROUNDERS
            rewrite = self._to_be_rounded if is_rounder else self.expression
            args = [self.expression(node.func), *map(rewrite, node.args)]
            call = self._operation("call", node, *args)
        call.keywords = self.keywords(node)
        return call

    def keywords(self, node: ast.Call) -> list[ast.keyword]:
        return [ast.keyword(k.arg, self.expression(k.value), **place(k)) for k in node.keywords]

    def _to_be_rounded(self, node: ast.expr) -> ast.expr:
        """Rewrite the argument of `int` or `round` to use f64, since `int(i / n)` fails in f32."""
        if not _may_make_a_float(node):
            return self.expression(node)  # type: ignore[no-any-return]
        if type(node) is ast.Call:
            function, operand = self.expression(node.func), self._to_be_rounded(node.args[0])
            return hook("call_before_rounding", node, function, operand)
        assert type(node) is ast.BinOp
        op, terms = OPERATORS[type(node.op)], list[ast.expr]()
        for side, other in (node.left, node.right), (node.right, node.left):
            if type(side) is ast.BinOp and _is_fusable_square(side, op, other):
                terms.append(hook("square", side, self._to_be_rounded(side.left), True))
            elif op in ("add", "sub") and type(side) is ast.BinOp and is_product(side):
                factors = map(self._to_be_rounded, (side.left, side.right))
                terms.append(hook("before_rounding", side, "product", *factors))
            else:
                terms.append(self._to_be_rounded(side))
        if self._is_total(node):
            return self._operation(
                "accumulate_before_rounding", node, op, self._is_total(node.left), *terms
            )
        return self._operation("before_rounding", node, op, *terms)

    def _fold(self, node: ast.Call, source: ast.GeneratorExp) -> ast.Call:
        """Make functions of a generator's filter and element, so that it can be a run-time loop."""
        at, (clause,) = place(source), source.generators

        def of_item(value: ast.expr) -> ast.expr:
            item = pack(source, [ast.Name("_kaio_item", LOAD, **at)])
            single = ast.ListComp(value, [ast.comprehension(clause.target, item, [], 0)], **at)
            result = hook("item", source, single, 0)  # a hook marks the lambda as rewritten
            return ast.Lambda(parameters(at, "_kaio_item"), result, **at)

        condition = (
            ast.BoolOp(ast.And(), clause.ifs, **at) if clause.ifs[1:] else [*clause.ifs, None][0]
        )
        keep = of_item(self.test(condition)) if condition else None
        is_sum = getattr(node.func, "id", None) == "sum"
        term = self.term(source.elt, "add", node) if is_sum else self.expression(source.elt)
        element = of_item(term)
        function, items, *rest = map(self.expression, (node.func, clause.iter, *node.args[1:]))
        return hook("fold", node, function, items, keep, element, *rest)

    def _key(self, node: Any) -> Any:
        if node is None or type(node) in (ast.Constant, ast.Starred):
            return self.expression(node)
        return hook("as_key", node, self.expression(node))

    def _Set(self, node: ast.Set) -> ast.expr:
        return ast.Set(list(map(self._key, node.elts)), **place(node))

    def _Dict(self, node: ast.Dict) -> ast.expr:
        values = list(map(self.expression, node.values))
        return ast.Dict(list(map(self._key, node.keys)), values, **place(node))

    def _comprehension(self, node: Any) -> ast.expr:
        clauses, taking = [], "iterate" if type(node) is ast.GeneratorExp else "collected"
        for clause in node.generators:
            items = hook(taking, clause.iter, self.expression(clause.iter))
            what = "the filter of a comprehension"
            tests = [hook("static_condition", each, self.test(each), what) for each in clause.ifs]
            clauses.append(ast.comprehension(clause.target, items, list(tests), clause.is_async))
        if type(node) is ast.DictComp:
            parts = [self._key(node.key), self.expression(node.value)]
        else:
            parts = [(self._key if type(node) is ast.SetComp else self.expression)(node.elt)]
        return type(node)(*parts, clauses, **place(node))  # type: ignore[no-any-return]

    _ListComp = _SetComp = _DictComp = _GeneratorExp = _comprehension

    def _JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return hook("join", node, *map(self.expression, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        conversion = chr(node.conversion) if node.conversion >= 0 else ""
        spec = self.expression(node.format_spec) or ""
        return hook("formatted", node, self.expression(node.value), conversion, spec)

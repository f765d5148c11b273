"""Rewrites a function so that the tracer runs its control flow.

    def f(x):                      def f(x):
        if x > 0:                      y: 0
            y = 1                      def body(frame):
        else:                              def then():
            return 2                           nonlocal y
        return y                               y = 1
                                           def otherwise():
                                               return frame.return_(2)
                                           if signal := frame.if_(otherwise, (lambda: ..., then)):
                                               return signal
                                           return frame.return_(y)
                                       return run(origin, body, lambda: (x, y))

Every local variable thereby becomes a cell, which the tracer can read and write.
"""

import ast
import copy
from collections.abc import Iterable, Sequence
from typing import Any

from kaio.dsl._rewrite._assignments import Assignments, Statements, assign, evaluate, load
from kaio.dsl._rewrite._expressions import (
    FRAME,
    LOAD,
    STORE,
    hook,
    invoke,
    member,
    pack,
    parameters,
    place,
    thunk,
)
from kaio.dsl._rewrite._patterns import pattern_as_data
from kaio.dsl._rewrite._pieces import Pieces, split
from kaio.dsl._rewrite._scopes import FunctionScope, bound_names
from kaio.dsl._rewrite._user_code import HOOKS_NAME

ORIGIN, FUNCTION = "_kaio_origin", "_kaio_function"
_ADAPTERS = ("enumerate", "zip", "reversed")
_WITHOUT_JUMPS = (
    ast.Assign,
    ast.AnnAssign,
    ast.AugAssign,
    ast.Delete,
    ast.Expr,
    ast.FunctionDef,
    ast.ImportFrom,
    ast.Raise,
)


def _before_assignment(test: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """Split `a and (t := b)` in two, so that `t` is known to be set where both hold."""
    if type(test) is not ast.BoolOp or type(test.op) is not ast.And:
        return None
    first, *rest = test.values
    if not any(type(each) is ast.NamedExpr for part in rest for each in ast.walk(part)):
        return None
    return first, ast.BoolOp(test.op, rest, **place(test)) if rest[1:] else rest[0]


class Rewriter(Assignments):
    def __init__(self, owner: str | None, outside: Iterable[str]) -> None:
        super().__init__(owner, outside)
        #: Makes the hint for what the current function returns, if that is annotated.
        self._result_hint: ast.expr | None = None
        self.pieces = Pieces()

    def function(self, node: ast.FunctionDef | ast.Lambda, outermost: bool = False) -> Any:
        """The outermost function keeps its defaults as objects, so they are left out here."""
        at, given = place(node), node.args
        every = *given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg
        names = [each.arg for each in every if each]
        plain = {name: ast.arg(name, **at) for name in names}
        signature = ast.arguments(
            [plain[each.arg] for each in given.posonlyargs],
            [plain[each.arg] for each in given.args],
            given.vararg and plain[given.vararg.arg],
            [plain[each.arg] for each in given.kwonlyargs],
            [None if outermost else self.expression(each) for each in given.kw_defaults],
            given.kwarg and plain[given.kwarg.arg],
            [] if outermost else [self.expression(each) for each in given.defaults],
        )
        outer = self._scope, self.first_parameter, self.spans_lines
        body: Sequence[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else node.body
        self._scope = scope = FunctionScope(names, body)
        outer_statement, self.targets = (self.targets, self._result_hint), set()
        hints = self._hints(node, outermost)
        self._result_hint = hints.pop("return", None)
        scope.may_keep_type |= hints.keys()
        self.first_parameter = names[0] if names else None
        title = getattr(node, "name", "lambda")
        origin = hook("renamed", node, load(ORIGIN, node), title)
        try:
            if isinstance(node, ast.Lambda):
                return ast.Lambda(signature, self._lambda_body(node, origin, names), **at)
            if scope.is_generator:
                block = self._generator(node, names, hints)
            else:
                block = self._traced(node, origin, names, hints)
        finally:
            self._scope, self.first_parameter, self.spans_lines = outer
            self.targets, self._result_hint = outer_statement
        return ast.FunctionDef(node.name, signature, block, [], **at)

    def _lambda_body(self, node: ast.Lambda, origin: ast.expr, given: list[str]) -> ast.expr:
        at, result = place(node), self.expression(node.body)
        if self._scope.is_generator:
            return hook("unsupported", node, "`yield` in a lambda")
        start = invoke(FRAME, "at", node, node.body.lineno, None)
        value = ast.Subscript(pack(node, (start, result)), ast.Constant(1, **at), LOAD, **at)
        body = ast.Lambda(parameters(at, FRAME), invoke(FRAME, "return_", node.body, value), **at)
        traced: ast.expr = hook("run", node, origin, body, *self._variables(node))
        # A `:=` that never runs makes a name local, and leaves it unset.
        for name in self._scope.locals[len(given) :]:
            declare = ast.NamedExpr(ast.Name(name, STORE, **at), ast.Constant(0, **at), **at)
            traced = ast.IfExp(ast.Constant(True, **at), traced, declare, **at)
        return traced

    def _hints(self, node: ast.FunctionDef | ast.Lambda, outermost: bool) -> dict[str, ast.expr]:
        """The annotations that may name scalar types. The outermost function's are objects."""
        given = node.args
        written = {
            a.arg: a.annotation for a in (*given.posonlyargs, *given.args, *given.kwonlyargs)
        }
        written["return"] = getattr(node, "returns", None)
        hints = {}
        for name, annotation in written.items():
            if hint := self._hint(annotation):
                own = hook("hint_of", hint, load(FUNCTION, hint), self.mangled(name))
                hints[name] = own if outermost else hint
        return hints

    def _converted_parameters(self, hints: dict[str, ast.expr]) -> Statements:
        return [
            evaluate(hook("declare", hint, thunk(load(name, hint)), hint, True))
            for name, hint in hints.items()
        ]

    def _declarations(self, node: ast.FunctionDef, given: list[str]) -> Statements:
        at = place(node)
        # An annotation makes a name local, and leaves it unset.
        block: Statements = [
            ast.AnnAssign(ast.Name(name, STORE, **at), ast.Constant(0, **at), None, 1, **at)
            for name in self._scope.locals
            if name not in given
        ]
        if self._scope.globals:
            block.insert(0, ast.Global(list(self._scope.globals), **at))
        return block

    def _traced(
        self, node: ast.FunctionDef, origin: ast.expr, given: list[str], hints: dict[str, ast.expr]
    ) -> Statements:
        block = self._declarations(node, given)
        body = self._closure(block, node, node.body, FRAME, first=self._converted_parameters(hints))
        call = hook("run", _header(node), origin, body, *self._variables(node))
        return [*block, ast.Return(call, **place(node))]

    def _variables(self, node: Any) -> list[ast.expr | str]:
        """Return a lambda that closes over the local variables, then the volatile ones' names."""
        names = self._scope.locals
        # Assignments report a private name as it is written, which is not what its cell is called.
        volatile = (n for n in names if n in self._scope.volatile or self.mangled(n) != n)
        return [thunk(pack(node, [load(n, node) for n in names])), *map(self.mangled, volatile)]

    def _generator(
        self, node: ast.FunctionDef, given: list[str], hints: dict[str, ast.expr]
    ) -> Statements:
        """A generator keeps Python's own control flow, so its conditions must be constants."""
        frame = assign(FRAME, hook("current_frame", _header(node)))
        start = [*self._declarations(node, given), frame, *self._converted_parameters(hints)]
        return start + self._native(node.body)

    def _native(self, statements: Sequence[ast.stmt]) -> Statements:
        """Rewrite statements that keep Python's own control flow, as those of a generator do."""
        block: Statements = []
        for node in statements:
            block += self._outside_stores(node)
            if isinstance(node, _WITHOUT_JUMPS):
                rewritten = getattr(self, f"_{type(node).__name__}_statement")(node)
                block += rewritten or [ast.Pass(**place(node))]
            else:
                block.append(self._native_construct(copy.copy(node)))
        return block

    def _native_construct(self, node: Any) -> Any:
        """Rewrite the parts of a statement in place."""
        for part in ("body", "orelse", "finalbody"):
            if hasattr(node, part) and not isinstance(node, ast.ClassDef):
                setattr(node, part, self._native(getattr(node, part)))
        match node:
            case ast.If() | ast.While():
                what = "a generator's control flow"
                node.test = hook("static_condition", node.test, self.test(node.test), what)
            case ast.For():
                node.iter = hook("iterate", node.iter, self.expression(node.iter))
            case ast.With():
                node.items = [ast.withitem(self._managed(i), i.optional_vars) for i in node.items]
            case ast.Try():
                node.handlers = [self._native_construct(copy.copy(h)) for h in node.handlers]
            case ast.ExceptHandler():
                node.body.insert(0, evaluate(hook("caught", _header(node))))
            case ast.Return():
                node.value = self.expression(node.value)
            case ast.Assert():
                return evaluate(self._assertion(node)) if __debug__ else node
        return node

    def _Lambda(self, node: ast.Lambda) -> ast.expr:
        return self.function(node)  # type: ignore[no-any-return]

    def _closure(
        self,
        into: Statements,
        node: Any,
        statements: Sequence[ast.stmt],
        *names: str,
        first: Statements | None = None,
    ) -> ast.expr:
        """Define a function that runs `statements` in the variables of the current one."""
        at, name = place(_header(node)), self._temporary()
        block = first or []
        for run, is_piece in split(statements, len(self._scope.locals)):
            block += self._piece(run) if is_piece else self._block(run)
        block = block or [ast.Pass(**at)]
        bound = [each for each in bound_names(block, walrus=False) if not each.startswith("_kaio_")]
        if shared := [each for each in bound if each not in self._scope.globals]:
            block.insert(0, ast.Nonlocal(shared, **at))
        if self._scope.globals:
            block.insert(0, ast.Global(list(self._scope.globals), **at))
        into.append(ast.FunctionDef(name, parameters(at, *names), block, [], **at))
        return ast.Name(name, LOAD, **at)

    def _piece(self, statements: Sequence[ast.stmt]) -> Statements:
        block: list[Any] = []
        name = self._closure(block, statements[0], statements)
        call = ast.Call(name, [], [], **place(name))
        return self._signalling([self.pieces.stub(*block)], call)

    def _optional(
        self, into: Statements, node: Any, statements: Sequence[ast.stmt]
    ) -> ast.expr | None:
        return self._closure(into, node, statements) if statements else None

    def _block(self, statements: Sequence[ast.stmt]) -> Statements:
        block: Statements = []
        for node in statements:
            if isinstance(node, ast.Pass | ast.Global | ast.Nonlocal) or (
                isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            ):
                continue
            at = place(_header(node))
            self.spans_lines = at["lineno"] != at["end_lineno"]
            line = ast.Attribute(ast.Name(FRAME, LOAD, **at), "line", STORE, **at)
            block.append(ast.Assign([line], ast.Constant(node.lineno, **at), **at))
            block += self._outside_stores(node)
            method = getattr(self, f"_{type(node).__name__}_statement", None)
            block += method(node) if method else self._other(node)
        return block

    def _outside_stores(self, node: ast.stmt) -> Statements:
        foreign = self._scope.globals.keys() | (self._scope.nonlocals.keys() & self.outside_names)
        if foreign and (names := foreign.intersection(bound_names([node]))):
            return [
                evaluate(hook("before_outside_assignment", _header(node), ", ".join(sorted(names))))
            ]
        return []

    def _other(self, node: ast.stmt) -> Statements:
        if type(node).__name__ in ("Import", "ClassDef", "TypeAlias"):
            return [node]
        return [
            evaluate(hook("unsupported", _header(node), f"this statement ({type(node).__name__})"))
        ]

    def _signalling(self, block: Statements, call: ast.expr) -> Statements:
        """Run a construct, and pass on the jump that it ends with, if any."""
        at, signal = place(call), load("_kaio_signal", call)
        return [
            *block,
            assign(signal.id, call),
            ast.If(signal, [ast.Return(signal, **at)], [], **at),
        ]

    def _FunctionDef_statement(self, node: ast.FunctionDef) -> Statements:
        definition = self.function(node)
        definition.decorator_list = [
            hook("decorator", each, self.expression(each)) for each in node.decorator_list
        ]
        return [definition]

    def _Return_statement(self, node: ast.Return) -> Statements:
        value = self.expression(node.value)
        if value and self._result_hint:
            value = hook("converted", node, value, self._result_hint)
        return [ast.Return(invoke(FRAME, "return_", node, value), **place(node))]

    def _Break_statement(self, node: ast.stmt) -> Statements:
        name = type(node).__name__.upper()
        return [ast.Return(member(HOOKS_NAME, name, place(node)), **place(node))]

    _Continue_statement = _Break_statement

    def _Raise_statement(self, node: ast.Raise) -> Statements:
        return [evaluate(hook("raising", node)), self._children(node)]

    def _assertion(self, node: ast.Assert) -> ast.expr:
        message = thunk(self.expression(node.msg)) if node.msg else None
        test, text = self.test(node.test), ast.unparse(node.test)
        return hook("assert_", node, load(FRAME, node), test, text, message)

    def _Assert_statement(self, node: ast.Assert) -> Statements:
        return self._signalling([], self._assertion(node)) if __debug__ else []

    def _located_test(self, node: ast.expr) -> ast.expr:
        self.spans_lines = node.lineno != node.end_lineno
        start = invoke(FRAME, "at", node, node.lineno, None)
        return thunk(ast.BoolOp(ast.Or(), [start, self.test(node)], **place(node)))

    def _If_statement(self, node: ast.If) -> Statements:
        block: Statements = []
        arms, link = [], node
        while True:
            if parts := _before_assignment(link.test):
                inner = ast.If(parts[1], link.body, link.orelse, **place(link))
                link = ast.If(parts[0], [inner], link.orelse, **place(link))
            test = self._located_test(link.test)
            arms.append(pack(link.test, (test, self._closure(block, link, link.body))))
            if len(link.orelse) != 1 or not isinstance(link.orelse[0], ast.If):
                break
            link = link.orelse[0]
        otherwise = self._optional(block, link, link.orelse)
        return self._signalling(block, invoke(FRAME, "if_", _header(node), otherwise, *arms))

    def _loop(
        self, name: str, node: ast.For | ast.While, block: Statements, *parts: ast.expr
    ) -> Statements:
        otherwise = self._optional(block, node, node.orelse)
        assigned = tuple(map(self.mangled, bound_names([node])))
        header = _header(node)
        return self._signalling(
            block, hook(name, header, load(FRAME, header), *parts, otherwise, assigned)
        )

    def _looped_over(self, node: ast.expr) -> ast.expr:
        if type(node) is not ast.Call or getattr(node.func, "id", None) not in _ADAPTERS:
            return self.expression(node)  # type: ignore[no-any-return]
        call = self._operation("looped_over", node, node.func, *map(self._looped_over, node.args))
        call.keywords = self.keywords(node)
        return call

    def _For_statement(self, node: ast.For) -> Statements:
        block: Statements = []
        items = self._looped_over(node.iter)
        first = self._store(node.target, load("_kaio_item", node.target))
        body = self._closure(block, node, node.body, "_kaio_item", first=first)
        return self._loop("for_", node, block, items, body)

    def _While_statement(self, node: ast.While) -> Statements:
        block: Statements = []
        if not node.orelse and (parts := _before_assignment(node.test)):
            at = place(parts[1])
            rest = ast.If(parts[1], node.body, [ast.Break(**at)], **place(node))
            node = ast.While(parts[0], [rest], [], **place(node))
        test = self._located_test(node.test)
        return self._loop("while_", node, block, test, self._closure(block, node, node.body))

    def _guarded(self, construct: str, node: Any, statements: Sequence[ast.stmt]) -> Statements:
        block: Statements = []
        body = self._closure(block, node, statements)
        return self._signalling(block, invoke(FRAME, "guarded", _header(node), construct, body))

    def _managed(self, item: ast.withitem) -> ast.expr:
        return hook("Managed", item.context_expr, self.expression(item.context_expr))

    def _With_statement(self, node: ast.With) -> Statements:
        item, *inner = node.items
        statements = [ast.With(inner, node.body, **place(node))] if inner else node.body
        manager = self._managed(item)
        held = ast.Name(self._temporary(), STORE, **place(manager))
        bind = self._store(item.optional_vars, load(held.id, held)) if item.optional_vars else []
        body = [*bind, *self._guarded("with", node, statements)]
        return [ast.With([ast.withitem(manager, held)], body, **place(_header(node)))]

    def _Try_statement(self, node: ast.Try) -> Statements:
        at = place(_header(node))
        if node.finalbody:
            inner = node.body
            if node.handlers:
                inner = [ast.Try(node.body, node.handlers, node.orelse, [], **place(node))]
            cleanup = [evaluate(hook("caught", _header(node))), *self._block(node.finalbody)]
            return [ast.Try(self._guarded("finally", node, inner), [], [], cleanup, **at)]
        handlers = [
            ast.ExceptHandler(
                self.expression(handler.type),
                handler.name,
                [evaluate(hook("caught", _header(handler))), *self._block(handler.body)],
                **place(handler),
            )
            for handler in node.handlers
        ]
        body = self._guarded("except", node, node.body)
        return [ast.Try(body, handlers, self._block(node.orelse), [], **at)]

    def _Match_statement(self, node: ast.Match) -> Statements:
        block: Statements = []
        cases = []
        for case in node.cases:
            pattern, guard = case.pattern, case.guard
            at, names = place(pattern), bound_names([pattern])
            variables = ast.Dict(
                [ast.Constant(name, **at) for name in names],
                [self.variable(name, pattern) for name in names],
                **at,
            )
            parts = (
                pattern.lineno,
                pattern_as_data(self, pattern),
                variables,
                guard and thunk(self.test(guard)),
                tuple(bound_names([guard] if guard else [])),
                self._closure(block, pattern, case.body),
            )
            cases.append(pack(pattern, parts))
        subject = node.subject
        call = hook("match_", subject, load(FRAME, subject), self.expression(subject), *cases)
        return self._signalling(block, call)


def _header(node: Any) -> Any:
    """The part of a compound statement that errors point at."""
    for name in ("test", "iter", "subject"):
        if isinstance(node, ast.If | ast.While | ast.For | ast.Match) and hasattr(node, name):
            return getattr(node, name)
    if not isinstance(getattr(node, "body", None), list):
        return node
    return ast.Pass(
        **place(node) | {"end_lineno": node.lineno, "end_col_offset": node.col_offset + 1}
    )

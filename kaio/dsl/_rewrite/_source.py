"""Finds a function's syntax tree, and proves that the function was made from that text."""

import __future__

import ast
import copy
import linecache
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

Definition = ast.FunctionDef | ast.Lambda

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_PYTEST_IMPORTS = "@pytest_ar", "@py_builtins"

#: The text of a kernel's file as it was when the kernel was decorated.
_remembered: WeakKeyDictionary[CodeType, Sequence[str]] = WeakKeyDictionary()
_remembered_files: dict[str, Sequence[str]] = {}
#: Texts that came with pickled kernels, by the name that the file had in the other process.
_adopted: dict[str, list[Sequence[str]]] = {}


class Source(NamedTuple):
    node: Definition
    lines: Sequence[str]


def remember_source(function: Any) -> None:
    """Keep the text of a function's file, so that a later edit to the file can't be compiled."""
    if type(function) is FunctionType:
        code = function.__code__
        earlier = _remembered_files.get(code.co_filename, ())
        _remembered[code] = lines = _current_lines(function)
        _remembered_files[code.co_filename] = earlier or lines


def adopt_source(filename: str, lines: Sequence[str]) -> None:
    texts = _adopted.setdefault(filename, [])
    if lines not in texts:
        texts.insert(0, lines)


def texts_of(function: FunctionType) -> Iterator[Sequence[str]]:
    """Yield the texts that a function may have been made from, the likeliest first."""
    code = function.__code__
    seen: list[Sequence[str]] = []
    kept = _remembered.get(code, ()), _remembered_files.get(code.co_filename, ())
    for lines in (*kept, *_adopted.get(code.co_filename, ()), None):
        lines = _current_lines(function) if lines is None else lines
        if lines and not any(lines is other for other in seen):
            seen.append(lines)
            yield lines


def _current_lines(function: FunctionType) -> Sequence[str]:
    filename = function.__code__.co_filename
    try:
        linecache.checkcache(filename)
        lines = linecache.getlines(filename, function.__globals__)
        # Python 3.13 keeps the text of `python -c` and of the prompt by code object.
        return lines or getattr(linecache, "_getlines_from_code", lambda _: ())(function.__code__)
    except (OSError, ValueError, SyntaxError, ImportError):
        return ()


def find_source(function: FunctionType) -> Source | str:
    """Return a function's definition, or the reason why there is none to trust."""
    code, has_text = function.__code__, False
    for lines in texts_of(function):
        has_text = True
        for node, imports in _candidates(function, lines):
            if _compiles_to(code, node, imports, lines):
                return Source(node, lines)
    if has_text:
        return f"{code.co_filename} has changed since it was imported"
    return f"Python keeps no source for {code.co_filename}"


def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _definitions(tree: ast.AST | None, code: CodeType) -> Iterator[Definition]:
    """Yield the functions and lambdas that have the name and first line of `code`."""
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, Definition) and getattr(node, "name", "<lambda>") == code.co_name:
            parts = node, *getattr(node, "decorator_list", ())
            if min(each.lineno for each in parts) == code.co_firstlineno:
                yield node


def _candidates(
    function: FunctionType, lines: Sequence[str]
) -> Iterator[tuple[Definition, list[str]]]:
    """Yield definitions that may be the function's, each with the names its module may import.

    Python compiles a method call on an imported name differently, so those names matter. Parsing
    only the function's own lines comes first, because it is much faster.
    """
    code = function.__code__
    first = code.co_firstlineno
    if code.co_name != "<lambda>" and first <= len(lines):
        indent = len(lines[first - 1]) - len(lines[first - 1].lstrip())
        end = max((line or 0 for *_, line in code.co_lines()), default=first)
        while end < len(lines) and (
            lines[end][: indent + 1].isspace() or lines[end].lstrip()[:1] in "#)]}"
        ):
            end += 1
        padding = "\n" * (first - 2) + "if 1:\n" if indent else "\n" * (first - 1)
        tree = _parse(padding + "".join(lines[first - 1 : end]))
        modules = [
            name for name in _names(code) if type(function.__globals__.get(name)) is ModuleType
        ]
        for node in _definitions(tree, code):
            yield from ((node, modules), (node, []))
            break
    tree = _parse("".join(lines))
    for node in _definitions(tree, code):
        yield from ((node, list(_imported(tree))), (node, []))


def _names(code: CodeType) -> set[str]:
    nested = (_names(each) for each in code.co_consts if type(each) is CodeType)
    return {*code.co_names, *code.co_varnames, *code.co_freevars}.union(*nested)


def _imported(scope: Any) -> Iterator[str]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            yield from _imported(node)


def enclosing_class(code: CodeType) -> str | None:
    """The class whose name Python mangles into this function's private names."""
    *scopes, _ = code.co_qualname.split(".")
    pairs = zip(scopes, [*scopes[1:], ""], strict=False)
    classes = [name for name, inner in pairs if inner != "<locals>" and name.isidentifier()]
    return classes[-1] if classes else None


def compile_function(
    like: CodeType, node: Definition, free: Sequence[str], imports: Sequence[str] = ()
) -> CodeType:
    """Compile a definition in scopes like those of `like`, with `free` as free variables."""
    at: dict[str, Any] = {"lineno": like.co_firstlineno, "col_offset": 0}
    inner: ast.stmt = node if isinstance(node, ast.FunctionDef) else ast.Expr(node, **at)
    if owner := enclosing_class(like):
        inner = ast.ClassDef(owner, [], [], [inner], [], **at)
    body: list[ast.stmt] = [inner]
    if (defined := getattr(inner, "name", None)) and defined not in free:
        body.insert(0, ast.Global([defined], **at))
    parameters = ast.arguments([], [ast.arg(name, **at) for name in free], None, [], [], None, [])
    module: list[ast.stmt] = [ast.Import([ast.alias(name, **at)], **at) for name in imports]
    module.append(ast.FunctionDef("_kaio_scope", parameters, body, [], **at))
    with warnings.catch_warnings(action="ignore"):
        flags = like.co_flags & _FUTURE_FLAGS
        code: CodeType = compile(
            ast.Module(module, []), like.co_filename, "exec", flags, dont_inherit=True
        )
    for _ in range(3 if owner else 2):
        code = [each for each in code.co_consts if type(each) is CodeType][-1]
    # A generic function lies inside the scope of its type parameters.
    while code.co_name != like.co_name and code.co_name.startswith("<generic"):
        code = [each for each in code.co_consts if type(each) is CodeType][-1]
    return code


def _compiles_to(
    code: CodeType, node: Definition, imports: Sequence[str], lines: Sequence[str]
) -> bool:
    imports = [name for name in imports if name.isidentifier()]
    if "@pytest_ar" in _names(code):
        node, imports = _as_pytest_rewrites(node, code, lines), [*imports, *_PYTEST_IMPORTS]
    try:
        rebuilt = compile_function(code, _bare(node), code.co_freevars, imports)
    except SyntaxError:
        return False
    return _fingerprint(rebuilt) == _fingerprint(code)


def _bare(node: Definition) -> Definition:
    """Leave out the annotations, defaults and decorators, which are outside a function's code."""
    if isinstance(node, ast.Lambda) or getattr(node, "type_params", None):
        return node
    at: dict[str, Any] = {"lineno": node.lineno, "col_offset": 0}
    given = node.args
    positional, either, keywords = (
        [ast.arg(each.arg, **at) for each in group]
        for group in (given.posonlyargs, given.args, given.kwonlyargs)
    )
    defaults: list[ast.expr | None] = [None] * len(keywords)
    names = ast.arguments(positional, either, given.vararg, keywords, defaults, given.kwarg, [])
    return ast.FunctionDef(node.name, names, node.body, [], **at)


def _as_pytest_rewrites(node: Any, code: CodeType, lines: Sequence[str]) -> Any:
    """pytest changed the asserts before it compiled `code`, so have it do the same to a copy."""
    from _pytest.assertion.rewrite import rewrite_asserts

    # The rewriter reads one setting, enable_assertion_pass_hook, and the code shows its value.
    config: Any = SimpleNamespace(getini=lambda _: "_call_assertion_pass" in _names(code))
    module = ast.Module([copy.deepcopy(node)], [])
    rewrite_asserts(module, "".join(lines).encode(), config=config)
    return module.body[-1]


def _fingerprint(code: CodeType) -> tuple[Any, ...]:
    constants = [
        _fingerprint(each) if type(each) is CodeType else _constant(each, code)
        for each in code.co_consts
    ]
    # Two lambdas on one line can differ in nothing but their columns.
    columns = list(code.co_positions()) if code.co_name == "<lambda>" else None
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants, columns


def _constant(value: Any, code: CodeType) -> Any:
    # A class body stores its qualified name.
    if isinstance(value, str) and value == code.co_qualname and "__qualname__" in code.co_names:
        return None
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

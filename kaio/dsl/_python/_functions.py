"""Makes the rewritten copy of a function, which shares its globals and closure."""

import inspect
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from kaio.dsl._core._refusal import Refusal
from kaio.dsl._flow._frame import FunctionText
from kaio.dsl._flow._state import current
from kaio.dsl._python import _namespace
from kaio.dsl._python._native import check_class_bodies
from kaio.dsl._python._sourceless import without_source
from kaio.dsl._rewrite._source import compile_function, enclosing_class, find_source
from kaio.dsl._rewrite._statements import FUNCTION, ORIGIN, Rewriter
from kaio.dsl._rewrite._user_code import HOOKS_NAME


class _Rewritten(NamedTuple):
    code: CodeType
    origin: FunctionText


#: By the original code, then by file: equal code objects may come from different files.
_cache: WeakKeyDictionary[CodeType, dict[str, _Rewritten | str]] = WeakKeyDictionary()
_HOOKS = CellType(_namespace)


def _rewrite(function: FunctionType) -> _Rewritten | str:
    code = function.__code__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Refusal(f"{code.co_name}() is `async`, which a kernel can't be or call")
    source = find_source(function)
    if isinstance(source, str):
        return source
    rewriter = Rewriter(enclosing_class(code), code.co_freevars)
    node = rewriter.function(source.node, outermost=True)
    rewritten = compile_function(code, node, (*code.co_freevars, HOOKS_NAME, ORIGIN, FUNCTION))
    rewritten = rewriter.pieces.put_into(rewritten, code)
    return _Rewritten(rewritten, FunctionText(code.co_name, code.co_filename, source.lines))


def traceable(function: FunctionType, library: bool = False) -> Any:
    """Return a function that traces `function` when it is called. kaio's own are `library`."""
    function = function if library else current().frozen_copies.get(function, function)
    code = function.__code__
    by_file = _cache.setdefault(code, {})
    if code.co_filename not in by_file:
        by_file[code.co_filename] = _rewrite(function)
    found = by_file[code.co_filename]
    if not library:
        current().captures.function(function)
        check_class_bodies(current(), function)
    if isinstance(found, str):
        return without_source(function, found)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells |= {HOOKS_NAME: _HOOKS, ORIGIN: CellType(None if library else found.origin)}
    cells[FUNCTION] = CellType(function)
    closure = tuple(cells[name] for name in found.code.co_freevars)
    twin = FunctionType(found.code, function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin

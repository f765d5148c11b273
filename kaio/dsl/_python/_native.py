"""Runs code that a kernel calls and kaio does not trace, and checks its reads and side effects."""

import contextlib
import functools
import inspect
import io
import operator
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import semantics
from kaio.dsl._flow import _mutation as mutation
from kaio.dsl._flow._made_arrays import check_views
from kaio.dsl._flow._state import Trace, current
from kaio.dsl._flow._untracked import advance
from kaio.dsl._host import _impure as impure
from kaio.dsl._host._buffers import LAYOUT_NAMES, is_tensor, read_only
from kaio.dsl._host._reach import Reach, Route, all_names
from kaio.dsl._host._slots import PLAIN, read_cell
from kaio.dsl._python._replacements import is_replaced
from kaio.dsl._rewrite._user_code import is_traceable

#: These only store or return their arguments, so what those refer to need not be watched.
_HOLDERS = (slice, functools.partial, SimpleNamespace)
_HOLDING_NAMES = {
    *("append", "appendleft", "insert", "add", "get", "setdefault", "pop", "popleft", "popitem"),
    *("clear", "copy", "keys", "values", "items", "id", "callable", "fields", "is_dataclass"),
}
#: The methods that a kernel may call on a host's file, queue or log, since they only write.
_OUTPUT_NAMES = {
    *("write", "writelines", "writerow", "writerows", "flush", "put", "put_nowait", "send"),
    *("set", "__enter__", "__exit__", "debug", "info", "warning", "error", "critical"),
    *("log", "isEnabledFor"),
}
_WITHOUT_DRAWS = ("builtins", "math", "numpy", "ml_dtypes", "_operator", "itertools")


def native(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call code that is not traced."""
    trace = current()
    for item in (*args, *kwargs.values()):
        usable(item)
    home, name = impure.module_of(function), impure.name_of(function)
    owner = getattr(function, "__self__", None)
    owner = None if isinstance(owner, ModuleType) else owner
    impure.refuse_call(function, args, kwargs)
    if impure.has_effects(function) and not isinstance(function, type):
        trace.require_static(f"calling {name}()")
    if home not in ("builtins", "_operator"):
        trace.opaque_calls += 1
    if owner is None and home in ("builtins", "_functools", "itertools"):
        args = tuple(map(_as_callback, args))
        kwargs = {key: _as_callback(item) for key, item in kwargs.items()}
    given = [*([] if owner is None else [owner]), *args, *kwargs.values()]
    subject = given[0] if given and hasattr(type(given[0]), name) else None
    is_in_place = name.endswith("_") and not name.startswith("_")  # as torch names them
    for target in (subject if is_in_place else None, kwargs.get("out")):
        if is_tensor(target) and trace.captures.buffers.shares_memory(target):
            raise read_only(target)
    if isinstance(owner, np.ndarray):
        function = getattr(_read_only(owner), name)
    elif home.startswith("numpy"):
        args = tuple(map(_read_only, args))
        kwargs = {key: _read_only(item) for key, item in kwargs.items()}

    action = functools.partial(function, *args, **kwargs)
    try:
        if _only_holds(function, name, subject, given) or _reads_layout(trace, name, given):
            return mutation.watching(trace, given[:1] if subject is not None else (), action)
        if hasattr(function, "cache_info") and function.cache_info().maxsize != 0:
            return _cached(trace, function, given, action)
        result = run_untraced(trace, function, given, action, subject=subject)
        check_views(trace)
        return result
    except Refusal as refusal:
        if "can't branch" in str(refusal):
            refusal.explain(f"{name}() is not traced, and neither is the code that it calls.")
        raise


def _only_holds(function: Any, name: str, subject: Any, given: Sequence[Any]) -> bool:
    if function is dict or function is operator.contains:
        return bool(given) and type(given[0]) is dict
    if isinstance(function, type):
        return function in _HOLDERS or (issubclass(function, tuple) and function is not tuple)
    if name not in _HOLDING_NAMES or is_traceable(function):
        return False
    if subject is None:
        return impure.module_of(function) in ("builtins", "dataclasses")
    return isinstance(subject, list | dict | set | deque)


def _reads_layout(trace: Trace, name: str, given: Sequence[Any]) -> bool:
    """Whether a call asks only for the shape or the like of a captured buffer, which it notes."""
    buffers = trace.captures.buffers
    if name not in LAYOUT_NAMES or not given or id(given[0]) not in buffers.reached:
        return False
    for item in given:
        buffers.read_layout(item)
    return True


def _cached(trace: Trace, function: Any, given: Sequence[Any], action: Callable[[], Any]) -> Any:
    """Call a `functools.cache` function. It may be impure, since it keeps its first result."""
    reach = Reach(trace.captures, [function.__wrapped__, *given])
    result = mutation.watching(trace, given, action, reach)
    trace.captures.add(result)  # the cache keeps it, and the host can change it there
    return result


def run_untraced(
    trace: Trace,
    function: Any,
    given: Sequence[Any],
    action: Callable[[], Any],
    codes: Sequence[CodeType] = (),
    subject: Any = None,
) -> Any:
    """Run `action`, a call of `function` that can reach `given`.

    If all that it runs is `codes`, only the attributes that they name count. `subject` is the
    object whose method it is.
    """
    names = frozenset[str]().union(*map(all_names, codes)) if codes else None
    name = impure.name_of(function)
    is_simple = impure.module_of(function).partition(".")[0] in _WITHOUT_DRAWS
    holds_nothing = type(function) in (BuiltinFunctionType, FunctionType, type)
    if is_simple and holds_nothing and names is None and all(isinstance(x, PLAIN) for x in given):
        return action()
    reach = Reach(trace.captures, given if names is not None else [function, *given], names)
    reach.read_buffers()
    for item in (*reach.named, *filter(callable, given)):
        impure.refuse_named(item)
        if impure.has_effects(item) and not isinstance(item, type):
            trace.require_static(f"calling {impure.name_of(item)}()")
    for code in (*reach.codes, *codes):
        impure.refuse_in_code(code)
    direct = {id(item) for item in (function, *given)}
    for item, route in reach.hidden:
        used = {name} if item is subject or item is function else reach.names & {*dir(item)}
        _before_hidden(trace, item, route, used if route.named or item is subject else (), direct)
    kept = []  # generators that the code could draw from, with their states
    for item, route in reach.generators:
        if id(item) not in trace.captures.outside and not route.package:
            if route.in_library and impure.has_system_seed(item):
                raise impure.random_refusal(f"{name}()")
            advance(trace, item)
        elif id(item) in direct or (route.named and not route.in_library):
            raise impure.random_refusal(f"{name}()")
        else:
            kept.append((item, impure.state_of(item)))
    may_draw = reach.runs_python or not is_simple
    with impure.forbid_random_draws(name, kept) if may_draw or kept else contextlib.nullcontext():
        return mutation.watching(trace, given, action, reach, subject)


def evaluate(function: Any, source: Any, /, *namespaces: Any) -> Any:
    """`eval` or `exec`."""
    code = source
    if not isinstance(source, CodeType):
        code = compile(
            source.strip() if function is eval else source, "<string>", function.__name__
        )
    given = [space[name] for space in namespaces if space for name in all_names(code) & {*space}]
    action = functools.partial(function, code, *namespaces)
    return run_untraced(current(), function, given, action, [code])


@functools.lru_cache(maxsize=1024)
def _class_bodies(code: CodeType) -> tuple[CodeType, ...]:
    inner = [each for each in code.co_consts if type(each) is CodeType]
    own = [each for each in inner if not each.co_flags & inspect.CO_OPTIMIZED]
    # Without their methods, which are traced when they are called.
    bodies = [each.replace(co_consts=(None,) * len(each.co_consts)) for each in own]
    return (*bodies, *(body for each in inner for body in _class_bodies(each)))


def check_class_bodies(trace: Trace, function: FunctionType) -> None:
    """Python itself runs the body of a `class` statement, so no hook sees what that reads."""
    for body in _class_bodies(function.__code__):
        given = [function.__globals__.get(name) for name in body.co_names]
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        given += [read_cell(cell, None, None) for name, cell in cells if name in body.co_freevars]
        run_untraced(trace, function, given, lambda: None, [body])


def _before_hidden(
    trace: Trace, item: Any, route: Route, methods: Collection[str], direct: set[int]
) -> None:
    """Check an object whose state kaio can neither read nor restore. `methods` may be called."""
    is_file = isinstance(item, io.IOBase)
    if route.package or not (methods or is_file or isinstance(item, Iterator)):
        return
    if id(item) not in trace.captures.outside:
        return advance(trace, item)
    is_used = id(item) in direct or route.named
    if not is_used and not route.in_library:
        return
    if isinstance(item, Iterator) and not is_file:
        return advance(trace, item)
    trace.require_static(f"using this {type(item).__name__}")
    is_output = _OUTPUT_NAMES.issuperset(methods) if methods else not is_used or not item.readable()
    if not is_output:
        raise mutation.unwatchable_refusal(item)


def _read_only(item: Any) -> Any:
    """Keep NumPy from writing into a captured array."""
    if isinstance(item, np.ndarray) and current().captures.buffers.shares_memory(item):
        item = item.view()
        item.flags.writeable = False
    return item


def _as_callback(item: Any) -> Any:
    """Have `map`, `reduce` and their like call a function as the kernel itself would."""
    wanted = is_traceable(item) or type(item) is MethodType or is_replaced(item)
    is_function = not isinstance(item, type)
    return functools.partial(semantics().call, item) if wanted and is_function else item

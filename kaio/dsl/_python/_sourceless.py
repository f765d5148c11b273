"""Runs a function that has no source. Its own bytecode runs, so it can't branch at run time.

Operator overloading does most of the work. The functions that it names are swapped for ones that
go through the call hook, so that `len`, `math.sqrt` and helpers with source all work.
"""

import builtins
import dis
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kaio import ir
from kaio.dsl._core._refusal import UNSET, Refusal
from kaio.dsl._core._value import Value
from kaio.dsl._flow._frame import Frame, Origin, run_in
from kaio.dsl._flow._state import current
from kaio.dsl._host._captures import global_names
from kaio.dsl._host._containers import VARIABLES, Cells
from kaio.dsl._python._calls import call, is_replaced
from kaio.dsl._python._native import run_untraced
from kaio.dsl._rewrite._bytecode import fusable_products
from kaio.dsl._rewrite._user_code import is_internal, is_traceable
from kaio.dsl._scalar._operators import Product, add_fused, operate, product
from kaio.dsl._scalar._promote import number


class _Routed:
    """Stands for a function, and calls it as a kernel would."""

    def __init__(self, original: Any) -> None:
        self.stands_for = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self.stands_for, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self.stands_for, type):  # so NumPy knows np.float32
            return np.dtype(self.stands_for)
        return _routed(getattr(self.stands_for, name))


def _routed(item: Any) -> Any:
    is_module = type(item) is ModuleType and not is_internal(item.__name__)
    return _Routed(item) if is_module or is_traceable(item) or is_replaced(item) else item


class _BytecodeFrame(Frame):
    """Reads its line from Python's own frame."""

    code: CodeType

    def loc(self) -> ir.Loc | None:
        running: Any = sys._getframe(1)
        while running is not None and running.f_code is not self.code:
            running = running.f_back
        self.line = running.f_lineno if running else self.code.co_firstlineno
        return super().loc()


def _operate(op: str, a: Any, b: Any, caller: FrameType) -> Value:
    """Mark a product that the caller is about to add, and fuse one that is marked."""
    if op != "mul":
        a, b = (Product(*v.origin[1:]) if _is_marked(v) else v for v in (a, b))
        return add_fused(op, a, b) if Product in (type(a), type(b)) else operate(op, a, b)
    result = operate(op, a, b)
    is_users = not is_internal(caller.f_globals.get("__name__"))
    if is_users and caller.f_lasti in fusable_products(caller.f_code):
        factors = product(number(a), number(b))
        if isinstance(factors, Product):
            return result.but(origin=("product", *factors))
    return result


def _is_marked(item: Any) -> bool:
    return type(item) is Value and item.origin is not None and item.origin[0] == "product"


def without_source(function: FunctionType, reason: str) -> Callable[..., Any]:
    trace, code = current(), function.__code__
    if _writes_outside(code):
        raise Refusal(f"{code.co_name}() assigns to a global or outer variable, and {reason}")
    namespace, named = dict(function.__globals__), [*(function.__defaults__ or ())]
    for name in global_names(code):
        item = namespace.get(name, getattr(builtins, name, UNSET))
        if item is not UNSET:
            named.append(item)
            namespace[name] = _routed(item)
    closure = []
    for cell in function.__closure__ or ():
        (item,) = VARIABLES.read(cell)[1]
        named.append(item)
        closure.append(cell if item is UNSET else CellType(_routed(item)))
    twin = FunctionType(code, namespace, None, function.__defaults__, tuple(closure))
    twin.__kwdefaults__ = function.__kwdefaults__

    def traced(*args: Any, **kwargs: Any) -> Any:
        # A function with source is traced when it is called, and a generated __init__ only stores.
        given = [item for item in (*args, *kwargs.values(), *named) if not is_traceable(item)]
        given = given[:1] if (code.co_name, code.co_filename) == ("__init__", "<string>") else given
        action = partial(twin, *args, **kwargs)
        frame = _BytecodeFrame(trace, Origin(code.co_name, code.co_filename, ()), Cells((), ()))
        frame.code = code
        frame.roots += args
        outer, trace.code.sourceless_operator = trace.code.sourceless_operator, _operate
        try:
            return run_in(
                frame,
                lambda _: frame.return_(run_untraced(trace, function, given, action, [code])),
            )
        except Refusal as refusal:
            # Generated methods, such as a dataclass's __init__, are not the user's to move.
            if not hasattr(refusal, "__notes__") and not code.co_name.startswith("__"):
                refusal.add_note(
                    f"{code.co_name}() can't have run-time branches or loops, because {reason}. "
                    "Define it in a file or a notebook cell, and import that afresh."
                )
            raise
        finally:
            trace.code.sourceless_operator = outer

    return traced


@lru_cache(maxsize=256)
def _writes_outside(code: CodeType) -> bool:
    return any(
        each.opname == "STORE_GLOBAL"
        or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for each in dis.get_instructions(code)
    )

"""Runs a function that has no source. Its own bytecode runs, so it can't branch at run time.

Operator overloading does most of the work, so `a * b + c` rounds twice, as it does in Python. The
functions that it names are swapped for ones that go through the call hook, so that `len`,
`math.sqrt` and helpers with source all work.
"""

import builtins
import dis
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kaio import ir
from kaio.dsl._core._refusal import UNSET, Refusal
from kaio.dsl._flow._frame import Frame, FunctionText, run_in
from kaio.dsl._flow._snapshots import Variables
from kaio.dsl._flow._state import current
from kaio.dsl._host._captures import global_names
from kaio.dsl._host._containers import VARIABLES
from kaio.dsl._python._calls import call
from kaio.dsl._python._native import run_untraced
from kaio.dsl._python._replacements import is_replaced
from kaio.dsl._python._wrappers import initialise_dataclass
from kaio.dsl._rewrite._user_code import is_generated, is_internal, is_traceable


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


def without_source(function: FunctionType, reason: str) -> Callable[..., Any]:
    trace, code = current(), function.__code__
    if _assigns_outside(code):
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

    is_generated_init = code.co_name == "__init__" and is_generated(function)

    def traced(*args: Any, **kwargs: Any) -> Any:
        # A function with source is traced when it is called, and a generated __init__ only stores.
        given = [item for item in (*args, *kwargs.values(), *named) if not is_traceable(item)]
        given = given[:1] if is_generated_init else given
        action = partial(twin, *args, **kwargs)
        frame = _BytecodeFrame(
            trace, FunctionText(code.co_name, code.co_filename, ()), Variables((), ())
        )
        frame.code = code
        frame.roots += args
        try:
            return run_in(
                frame, lambda _: frame.return_(run_untraced(trace, function, given, action, [code]))
            )
        except Refusal as refusal:
            # Generated methods, such as a dataclass's __init__, are not the user's to move.
            if not code.co_name.startswith("__"):
                refusal.explain(
                    f"{code.co_name}() can't have run-time branches or loops, because {reason}. "
                    "Define it in a file or a notebook cell, and import that afresh."
                )
            raise

    return partial(initialise_dataclass, traced) if is_generated_init else traced


@lru_cache(maxsize=256)
def _assigns_outside(code: CodeType) -> bool:
    return any(
        each.opname == "STORE_GLOBAL"
        or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for each in dis.get_instructions(code)
    )

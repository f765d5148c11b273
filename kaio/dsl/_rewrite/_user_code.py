"""Tells the user's code, which is traced, from libraries and kaio itself, which run untouched."""

import sys
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

#: A function that has been rewritten has this among its free variables.
HOOKS_NAME = "_kaio_"
_NUMERIC = ("numpy", "ml_dtypes")


def is_kaio_module(module: str | None) -> bool:
    return f"{module}.".startswith("kaio.")


def is_op(module: str | None) -> bool:
    return f"{module}.".startswith("kaio.ops.")


def is_internal(module: str | None) -> bool:
    """Whether a module is kaio's own. The ops are excluded, being traced like user code."""
    return is_kaio_module(module) and not is_op(module)


@cache
def is_untraced(module: str | None) -> bool:
    """Whether a module is part of kaio, NumPy or the standard library."""
    package = (module or "").partition(".")[0]
    if is_internal(module) or package in _NUMERIC:
        return True
    if package not in sys.stdlib_module_names:
        return False
    # A user's own file may have the name of a standard module.
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith((sys.base_prefix, sys.base_exec_prefix))


def is_traceable(function: Any) -> bool:
    return type(function) is FunctionType and not is_untraced(function.__globals__.get("__name__"))


def is_derived_comparison(function: Any) -> bool:
    """Whether `functools.total_ordering` made this of the user's own comparison."""
    return (
        type(function) is FunctionType
        and function.__module__ == "functools"
        and "_from_" in function.__code__.co_name
    )


def is_installed(module: str | None) -> bool:
    """Whether a module is a library's, and not one of the user's own files."""
    path = getattr(sys.modules.get(module or ""), "__file__", None)
    return is_untraced(module) or "-packages" in (path or "")


def is_unrelated_library(function: FunctionType) -> bool:
    """Whether a function comes from an installed package whose module has nothing of kaio's."""
    if "-packages" not in function.__code__.co_filename:
        return False
    for item in list(function.__globals__.values()):
        owner = item if type(item) is FunctionType else type(item)
        if is_internal(item.__name__ if type(item) is ModuleType else owner.__module__):
            return False
    return True


def is_generated(function: FunctionType) -> bool:
    """Whether a function was compiled from a string, as those of `dataclasses` are."""
    return function.__code__.co_filename == "<string>"

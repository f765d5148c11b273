"""GPU kernels in plain Python.

PYTEST_DONT_REWRITE: pytest would warn whenever a package with a plugin was imported before it.
"""

import ast as _ast
import functools as _functools
import importlib as _importlib

__version__ = "0.1.0"


@_functools.cache
def _read_stub() -> tuple[dict[str, str], list[str]]:
    """Return the module that defines each public name, and `__all__`."""
    *statements, exports = _ast.parse(__loader__.get_data(f"{__file__}i")).body
    modules = {}
    for node in statements:
        if isinstance(node, _ast.ImportFrom):
            modules |= {alias.name: node.module for alias in node.names}
        elif isinstance(node, _ast.Assign):
            modules[node.targets[0].id] = "kaio._types._dtypes"
    return modules, _ast.literal_eval(exports.value)


# Each name is loaded at its first use, since pytest imports this package in every run.
def __getattr__(name: str) -> object:
    modules, exports = _read_stub()
    if name == "__all__":
        return exports
    if name not in modules:
        raise AttributeError(f"module 'kaio' has no attribute {name!r}")
    if modules[name] == __name__:
        return _importlib.import_module(f"{__name__}.{name}")
    value = globals()[name] = getattr(_importlib.import_module(modules[name]), name)
    return value


def __dir__() -> list[str]:
    # Tools that fetch all that this lists would otherwise import torch and JAX.
    return sorted({*globals(), *_read_stub()[0].keys() - {"torch", "jax"}})

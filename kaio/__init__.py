"""GPU kernels in plain Python.

PYTEST_DONT_REWRITE: pytest would warn whenever a package with a plugin was imported before it.
"""

import importlib as _importlib

__version__ = "0.1.0"


def _read_stub() -> tuple[dict[str, str], list[str]]:
    """Return the module that defines each name in `__init__.pyi`, and its `__all__`.

    Splitting the text takes a tenth of the time that `ast` does. A test holds the two together.
    """
    stub, _, exports = __loader__.get_data(f"{__file__}i").decode().partition("__all__ = ")
    scalars = [line.split()[0] for line in stub.splitlines() if line.split()[1:2] == ["="]]
    modules = dict.fromkeys(scalars, "kaio._types._dtypes")
    for statement in stub.split("\nfrom ")[1:]:
        module, _, names = statement.partition(" import ")
        names = names[1:].partition(")")[0] if names[0] == "(" else names.partition("\n")[0]
        modules |= {name.split()[0]: module for name in names.split(",") if name.strip()}
    return modules, exports.split('"')[1::2]


_MODULES, __all__ = _read_stub()


# Each name is loaded at its first use, since pytest imports this package in every run.
def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'kaio' has no attribute {name!r}")
    if _MODULES[name] == __name__:
        return _importlib.import_module(f"{__name__}.{name}")
    value = globals()[name] = getattr(_importlib.import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    # Tools that fetch all that this lists would otherwise import torch and JAX.
    return sorted({*globals(), *_MODULES.keys() - {"torch", "jax"}})

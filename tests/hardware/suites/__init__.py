"""A suite is a module here with a generator, `cases(wide)`, and a file in ../results/.

`wide` asks for many more cases, or more operands, than are worth keeping in the repository.
"""

import importlib
import pkgutil

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]


def cases_of(name, wide=False):
    return list(importlib.import_module(f"{__name__}.{name}").cases(wide))

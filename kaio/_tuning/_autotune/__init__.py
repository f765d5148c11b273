"""`@kaio.autotune`: launches a kernel in the fastest of several configurations."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kaio._tuning._autotune._keys import Key, as_key
from kaio._tuning._autotune._tuned import TunedKernel
from kaio._tuning._autotune._variants import as_configs


def autotune(
    configs: Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Any]],
    *,
    key: Key = None,
    progress: bool = True,
) -> Callable[[Callable[..., Any]], TunedKernel]:
    """Decorate a kernel, or a function that makes one, so that its first call picks a config.

    `configs` is a list of dicts, or a dict of lists to try in every combination. They give values
    to the kernel's parameters, to those of the function that makes it, and to the launch's
    `block`, `cluster` and `shared_bytes`.

    Tuning is redone for other devices, dtypes, layouts and constants, and when `key` changes.
    That is the shapes of all the arrays, unless it is a list of parameters' names or a function
    of the arguments. `progress=False` keeps the progress bar off stderr.
    """
    listed, checked = as_configs(configs), as_key(key)
    return lambda target: TunedKernel(target, listed, checked, bool(progress))

"""`@kaio.autotune`: launches a kernel in the fastest of several configurations."""

from collections.abc import Callable, Iterable, Mapping

from kaio._tuning._autotune._keys import Key, as_key
from kaio._tuning._autotune._tuned import TunedKernel
from kaio._tuning._autotune._variants import as_configs


def autotune(
    configs: Iterable[Mapping[str, object]] | Mapping[str, Iterable[object]],
    *,
    key: Key = None,
    progress: bool = True,
) -> Callable[[Callable[..., object]], TunedKernel]:
    """Make a decorator that launches a kernel in the fastest of several configurations.

    Put it above `@kaio.kernel`, or above a function that takes a configuration's values and returns
    a kernel. The first launch times each configuration on copies of the arrays, and the result is
    cached on disk. Tuning is redone for each device, for other dtypes, ranks, layouts and
    constants, and for each value of the key. A configuration that needs too many threads or
    registers, or too much shared memory, is skipped.

    Args:
        configs: A list of dicts, or a dict of lists to try in every combination. They give values
            to the kernel's parameters, to those of the function that makes it, and to the launch's
            `block`, `cluster` and `shared_bytes`.
        key: What else calls are told apart by. By default the shapes of all arrays. A list of
            parameters' names uses those arrays' shapes and those scalars' values. A function gets
            an object with each argument by name, and returns something hashable.
        progress: If False, write no progress bar or result to stderr.

    Returns:
        A decorator that returns a `TunedKernel`.

    Raises:
        ArgumentError: `configs` is empty or malformed, or `key` is neither a list of names nor a
            function.
        InvalidConfigError: A configuration's `block`, `cluster` or `shared_bytes` is malformed.
    """
    listed, checked = as_configs(configs), as_key(key)
    return lambda target: TunedKernel(target, listed, checked, bool(progress))

"""The fast path of a tuned launch.

It looks up only the tuning key. The winner's own launch wrapper checks the dtypes, layouts,
constants, device and captured values, and falls back if they differ.
"""

from collections.abc import Callable
from typing import Any

from kaio._cache import BoundedDict
from kaio._errors import InvalidConfigError
from kaio._tuning._autotune._fit import Misfit
from kaio._tuning._autotune._keys import CallKey, KeyReader
from kaio._tuning._autotune._variants import MOST_SIZES, Settings, Values, Variant
from kaio.runtime._launch._config import Setup
from kaio.runtime._launch._executable import Wrapper
from kaio.runtime._launch._launchable import is_plain
from kaio.runtime._launch._launcher import decline

_MOST_KEYS = 4096
_MOST_PER_KEY = 16


class _Shortcut:
    def __init__(self, variant: Variant, shared_bytes: Any, setup: Setup, wrapper: Wrapper) -> None:
        self.variant, self.shared_bytes = variant, shared_bytes
        self.setup, self.wrapper = setup, wrapper
        self.launchers = BoundedDict[Any, Callable[..., Any]](MOST_SIZES)

    def launcher(self, settings: Settings, size: Any) -> Callable[..., Any]:
        try:
            grid, setup = self.variant.place(settings, size, self.shared_bytes)
        except (Misfit, InvalidConfigError):
            return decline
        if 0 in grid or setup != self.setup:
            return decline
        launcher = self.wrapper(grid, decline)
        if is_plain(size):
            self.launchers[size] = launcher
        return launcher


_Table = BoundedDict[Any, list[_Shortcut]]


class Shortcuts:
    def __init__(self, keys: KeyReader) -> None:
        self._keys = keys
        #: For each structure of arguments: a function that reads the key, and the shortcuts by key.
        self._routes: dict[str, tuple[Callable[..., Any], _Table]] = {}
        #: The variant that the latest call ran.
        self.latest: Variant | None = None

    def launch(self, settings: Settings, size: Any, shared_bytes: Any, args: Values) -> bool:
        """Launch, or return False for the general path to handle. Only kernel faults are raised."""
        for read_key, table in self._routes.values():
            try:
                shortcuts = table[settings, read_key(*args)]
            except Exception:
                continue
            for shortcut in shortcuts:
                variant = shortcut.variant
                try:
                    n = size(variant.name_arguments(*args)) if callable(size) else size
                    nbytes = shared_bytes
                    if callable(nbytes):
                        nbytes = nbytes(variant.name_arguments(*args))
                except Exception:  # this shortcut may be for other dtypes, so try the next
                    continue
                if (
                    type(nbytes) is not type(shortcut.shared_bytes)
                    or nbytes != shortcut.shared_bytes
                ):
                    continue
                known = shortcut.launchers.get(n) if type(n) is int or is_plain(n) else None
                try:
                    if (known or shortcut.launcher(settings, n))(*variant.values(args)) is None:
                        self.latest = variant
                        return True
                # The grid doesn't fit the cluster or a cooperative launch.
                except InvalidConfigError:
                    return False
        return False

    def add(
        self,
        key: CallKey,
        settings: Settings,
        args: Values,
        variant: Variant,
        shared_bytes: Any,
        setup: Setup,
        wrapper: Wrapper,
    ) -> None:
        if key.expression not in self._routes:
            # Assign a new dict, since other threads may be iterating over the old one.
            route = self._keys.quick(key), _Table(_MOST_KEYS)
            self._routes = {**self._routes, key.expression: route}
        read_key, table = self._routes[key.expression]
        try:
            known = table.get(found := (settings, read_key(*args)), [])
        # An array with no `.shape`, which only DLPack describes.
        except (AttributeError, TypeError):
            return
        others = [each for each in known if each.wrapper is not wrapper][: _MOST_PER_KEY - 1]
        table[found] = [_Shortcut(variant, shared_bytes, setup, wrapper), *others]

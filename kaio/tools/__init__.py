"""Tools that inspect, time and test kernels. Each public name is also an attribute of `kaio`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kaio.tools._autotune import autotune
    from kaio.tools._benchmark import benchmark
    from kaio.tools._counts import Counts
    from kaio.tools._profile import Profile, profile
    from kaio.tools._report import Report, report
    from kaio.tools._stats import Stats, stats
    from kaio.tools._timing import Timing
else:
    # pytest imports this package in every run, for the plugin, so each tool waits for its use.
    _HOMES = {
        "Counts": "_counts",
        "Profile": "_profile",
        "profile": "_profile",
        "Report": "_report",
        "report": "_report",
        "Stats": "_stats",
        "Timing": "_timing",
        "autotune": "_autotune",
        "benchmark": "_benchmark",
        "stats": "_stats",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Counts",
    "Profile",
    "Report",
    "Stats",
    "Timing",
    "autotune",
    "benchmark",
    "profile",
    "report",
    "stats",
]

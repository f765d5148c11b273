"""Tools that inspect, time and test kernels. Each public name is also an attribute of `kaio`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kaio._tuning._autotune import autotune
    from kaio._tuning._benchmark import benchmark
    from kaio._tuning._timing import Timing
    from kaio.tools._counts import Counts
    from kaio.tools._profile import Profile, profile
    from kaio.tools._report import Report, report
    from kaio.tools._stats import Stats, stats
else:
    # pytest imports this package in every run, for the plugin, so each tool waits for its use.
    _HOMES = {
        "Counts": "tools._counts",
        "Profile": "tools._profile",
        "profile": "tools._profile",
        "Report": "tools._report",
        "report": "tools._report",
        "Stats": "tools._stats",
        "Timing": "_tuning._timing",
        "autotune": "_tuning._autotune",
        "benchmark": "_tuning._benchmark",
        "stats": "tools._stats",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"kaio.{_HOMES[name]}"), name)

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

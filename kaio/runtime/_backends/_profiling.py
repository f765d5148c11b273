"""Hands what the simulator counts in a launch to whoever asked for a profile."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kaio.sim import Counters


class Probe:
    """What is known of the launch once it has run."""

    def __init__(self, counters: "Counters") -> None:
        self.counters = counters
        self.ptx = ""
        self.entry = ""
        self.dynamic_shared = 0


#: While there is one, kernels are compiled as for a GPU, with no checks of indices to count.
active_probe: ContextVar[Probe | None] = ContextVar("active_probe", default=None)

"""Passes the simulator's counters for a launch to `kaio.profile`."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kaio._types._signature import Signature
    from kaio.sim import Counters


class Probe:
    """The counters of a profiled launch. The rest is filled in once it has run."""

    def __init__(self, counters: "Counters") -> None:
        self.counters = counters
        self.ptx = ""
        self.entry = ""
        self.dynamic_shared = 0
        #: That of the kernel that ran, if it was traced from Python.
        self.signature: Signature | None = None


#: Set during a profile. Kernels are then compiled as for a GPU, so no index checks are counted.
active_probe: ContextVar[Probe | None] = ContextVar("active_probe", default=None)

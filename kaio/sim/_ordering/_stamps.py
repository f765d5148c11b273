"""Stamps, which say in one int64 who made an access and when.

The high bits are the *actor*: its block's number in the launch, its kind, and its index. An actor
is a thread, or an *agent*: the hardware that copies or multiplies for a thread in the background.
The low bits are the *tick*, which counts the launch's memory instructions and so also identifies
the instruction. A stamp of 0 is no access.
"""

import enum
from typing import NamedTuple

from kaio._errors import KernelError
from kaio.ir import Instr
from kaio.sim._values import Value

INDEX_BITS = 10
BLOCK_SHIFT = 13
_MOST_BLOCK_BITS = 26


class Kind(enum.IntEnum):
    """The kinds of actor: threads, and the agents that work for them asynchronously."""

    THREAD = 0
    #: A `cp.async` that has not been waited for. The index is the thread that began it.
    COPY = 1
    #: The two ends of a thread's bulk copies out of shared memory.
    BULK_SOURCE = 2
    BULK_TARGET = 3
    #: A warpgroup's `wgmma`s. The index is its first thread.
    MMA = 4
    #: The copies that signal one mbarrier.
    MBARRIER = 5


class MemScope(enum.IntEnum):
    """A memory-model scope: the threads with respect to which an access is atomic."""

    NONE = 0
    BLOCK = 1
    CLUSTER = 2
    DEVICE = 3


SCOPES = {"cta": MemScope.BLOCK, "cluster": MemScope.CLUSTER}
SCOPES |= dict.fromkeys(("gpu", "gl", "sys"), MemScope.DEVICE)


class Role(NamedTuple):
    """How an instruction uses the memory at one of its addresses."""

    instr: Instr
    nbytes: int
    writes: bool
    scope: MemScope = MemScope.NONE
    acquires: bool = False
    releases: bool = False
    #: Whether it goes through the async proxy, as `wgmma` and bulk copies do.
    proxied: bool = False


def kind_of(actors: Value) -> Value:
    return actors >> INDEX_BITS & (1 << BLOCK_SHIFT - INDEX_BITS) - 1


def is_kind(actors: Value, kind: Kind) -> Value:
    # Comparing with the enum itself makes NumPy run Python code and swallow any exception from it,
    # even that of Ctrl-C.
    return kind_of(actors) == int(kind)


def index_of(actors: Value) -> Value:
    return actors & (1 << INDEX_BITS) - 1


def acting_for(threads: Value, kind: Kind) -> Value:
    """Return the agents of a kind that work for some threads."""
    return threads | kind << INDEX_BITS


class Timeline:
    """The accesses of a launch, in the order in which the simulator made them."""

    def __init__(self, blocks: int) -> None:
        self.shift = 63 - BLOCK_SHIFT - min((blocks - 1).bit_length(), _MOST_BLOCK_BITS)
        self.mask = (1 << self.shift) - 1
        self._roles: list[Role] = []
        #: The tick after the last proxy fence for global memory, in any wave.
        self.last_global_fence = 0

    @property
    def now(self) -> int:
        """The next tick."""
        return len(self._roles) + 1

    def tick(self, role: Role) -> int:
        self._roles.append(role)
        if len(self._roles) > self.mask:
            raise KernelError(_TOO_LONG)
        return len(self._roles)

    def role(self, stamp: int) -> Role:
        return self._roles[(stamp & self.mask) - 1]

    def admit(self, block: int) -> None:
        """Refuse a block whose number does not fit in a stamp."""
        if block >> _MOST_BLOCK_BITS:
            raise KernelError(_TOO_LONG)


_TOO_LONG = 'this launch is too long to check for races: use Device("sim", checks=False)'

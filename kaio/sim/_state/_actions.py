"""What an instruction decodes to: a plain step, or an action for the scheduler."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kaio.sim._state._group import Group
from kaio.sim._state._operands import Reader, Writer
from kaio.sim._values import Array, Value

#: Runs an instruction that neither waits nor jumps.
Step = Callable[[Group], None]


class Jump(NamedTuple):
    """Jump to the basic block's target."""


class Exit(NamedTuple):
    """End the thread."""


class Trap(NamedTuple):
    """End the launch with an error."""


class Barrier(NamedTuple):
    """Arrive at one of a block's barriers."""

    number: Reader
    #: How many threads take part, if not the whole block.
    threads: Reader | None
    #: False for `bar.arrive`, which goes on at once.
    waits: bool
    #: Whether the threads must all use this very instruction.
    aligned: bool
    #: For `bar.red`: each thread's predicate.
    vote: Reader | None = None
    #: For `bar.red`: writes the result, given the counts of true predicates and of all of them.
    tally: Callable[[Group, Value, Value], None] | None = None


class Team(NamedTuple):
    """The lanes that take part in a warp collective together. Each array has an item per lane."""

    #: Each lane's team, numbered below `count`. A team is the lanes that share a warp and a mask.
    id: Array
    count: int  # type: ignore[assignment]
    laneid: Array
    #: The mask of the team's lanes that have not exited.
    members: Array


class Collective(NamedTuple):
    """Wait for the lanes of the warp that are in a mask, and compute results from all of them."""

    #: None is the whole warp, which must then be complete and use this very instruction.
    mask: Reader | None
    sources: Sequence[Reader]
    results: Sequence[Writer]
    #: Takes a Team and an array per source. It may return more arrays than there are results.
    compute: Callable[..., Sequence[Array]]


class Wait(NamedTuple):
    """Wait until a condition holds, and then run a step."""

    #: Returns which of a group's lanes may go on.
    ready: Callable[[Group], Array]
    step: Step


Control = Jump | Exit | Trap | Barrier | Collective | Wait
Action = Step | Control

"""Control flow, barriers and fences."""

from collections.abc import Callable

import numpy as np

from kaio.ir._targets import WARP_SIZE
from kaio.sim._checks._checker import Checks
from kaio.sim._checks._overlap import EarlyAccesses
from kaio.sim._ordering._stamps import SCOPES
from kaio.sim._semantics._registry import handles
from kaio.sim._state._actions import Barrier, Exit, Jump, Step, Trap, Wait
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Site
from kaio.sim._sync._clusters import ClusterBarriers
from kaio.sim._sync._register_pool import RegisterPool
from kaio.sim._sync._waits import all_of, at_once
from kaio.sim._values import Array, Value

_TALLIES: dict[str, Callable[[Value, Value], Value]] = {
    "popc": lambda votes, voters: votes.astype(np.uint32),
    "and": lambda votes, voters: votes == voters,
    "or": lambda votes, voters: votes > 0,
}


@handles("bra", "uni")
def _branch(site: Site) -> Jump:
    return Jump()


@handles("ret exit", "uni")
def _exit(site: Site) -> Exit:
    return Exit()


@handles("trap brkpt")
def _trap(site: Site) -> Trap:
    return Trap()


@handles("bar barrier", "cta sync arrive red op aligned u32 pred")
def _barrier(site: Site) -> Barrier:
    modifiers = site.form.modifiers
    aligned = site.form.opcode == "bar" or "aligned" in modifiers
    sources = [site.source(i) for i, spec in enumerate(site.specs) if spec.reads]
    vote = sources.pop() if "red" in modifiers else None
    threads = sources[1] if len(sources) > 1 else None
    if vote is None:
        return Barrier(sources[0], threads, "arrive" not in modifiers, aligned)
    (write,), outcome = site.results(), _TALLIES[modifiers["op"]]

    def tally(group: Group, votes: Value, voters: Value) -> None:
        write(group, outcome(votes, voters))

    return Barrier(sources[0], threads, True, aligned, vote, tally)


def _nothing(group: Group) -> None:
    return


@handles("barrier.cluster.arrive", "order aligned")
def _cluster_arrive(site: Site) -> Wait:
    def arrive(group: Group) -> None:
        if checks := group.wave.find(Checks):
            checks.races.proxy.drain(group.lane_array(), site.instr)
        group.wave.part(ClusterBarriers).arrive(group)

    return at_once(arrive)


@handles("barrier.cluster.wait", "order aligned")
def _cluster_wait(site: Site) -> Wait:
    return Wait(
        lambda group: group.wave.part(ClusterBarriers).ready(group),
        lambda group: group.wave.part(ClusterBarriers).leave(group),
    )


@handles("membar fence", "order within mbarrier_init restrict")
def _fence(site: Site) -> Step:
    """Every store is visible at once here, so a fence matters only to the checks."""
    scope = SCOPES[site.form.modifiers["within"]]

    def fence(group: Group) -> None:
        if checks := group.wave.find(Checks):
            if "mbarrier_init" not in site.form.modifiers:
                checks.races.proxy.drain(group.lane_array(), site.instr)
            checks.order.fence(group.lane_array(), scope)

    return fence


@handles("membar.proxy fence.proxy", "proxy space order within restrict")
def _proxy_fence(site: Site) -> Step:
    def fence(group: Group) -> None:
        if checks := group.wave.find(Checks):
            checks.races.proxy.fence(group.lane_array(), site.instr, spaces)

    modifiers = site.form.modifiers
    space = "shared" if "restrict" in modifiers else modifiers.get("space")
    spaces = (space.partition("::")[0],) if space else ("shared", "global")
    return fence if modifiers["proxy"].startswith("async") else _nothing


@handles("griddepcontrol", "action")
def _control_dependencies(site: Site) -> Step | Wait:
    """Launches run one after another, so these matter only to the checks."""

    def may_pass(group: Group) -> Array:
        early = group.wave.find(EarlyAccesses)
        return early.may_pass(group) if early else np.ones(group.size, bool)

    def signal(group: Group) -> None:
        if early := group.wave.find(EarlyAccesses):
            early.signal()

    return Wait(may_pass, _nothing) if site.form.modifiers["action"] == "wait" else signal


@handles("pmevent", "mask")
def _count_event(site: Site) -> Step:
    """Do nothing, since no profiler counts events."""
    return _nothing


@handles("setmaxnreg", "action sync aligned", "u32")
def _set_registers(site: Site) -> Wait:
    if site.layout.registers is None:
        return at_once(_nothing)
    instr, whole_warps = site.instr, all_of(WARP_SIZE, site.form)

    def ready(group: Group) -> Array:
        flags, pool = whole_warps(group), group.wave.part(RegisterPool)
        flags[flags] = pool.can_serve(group.lane_array()[flags], instr)
        return flags

    return Wait(ready, lambda g: g.wave.part(RegisterPool).change(g.lane_array(), instr))


@handles("nanosleep", types="u32")
def _sleep(site: Site) -> Step:
    duration = site.source(0)

    def sleep(group: Group) -> None:
        group.wave.launch.clock.sleep(int(duration(group).max()))

    return sleep

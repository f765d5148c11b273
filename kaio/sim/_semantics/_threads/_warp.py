"""Shuffles, votes and other operations across a warp."""

from collections.abc import Callable, Sequence

import numpy as np

from kaio.ir._targets import WARP_SIZE
from kaio.sim._numerics._formats import F32
from kaio.sim._semantics._arithmetic._floating import extremum
from kaio.sim._semantics._data._atomic_scans import UFUNCS
from kaio.sim._semantics._registry import Operation, handles
from kaio.sim._state._actions import Collective, Step, Team
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Site
from kaio.sim._values import Array, Value, junk, pick

_UNDEFINED = junk(np.dtype(np.uint32))


def _active(group: Group) -> Array:
    return _ballot(pick(group.wave.warp_of, group.lanes), pick(group.wave.laneid_of, group.lanes))


def _collective(site: Site, compute: Callable[..., Sequence[Array]]) -> Collective:
    """Decode an instruction whose first operand is its result, and whose last may be the mask.

    The forms without `.sync` have no mask, and are for the lanes that happen to run them together.
    """
    sources = site.scalar_sources()
    mask = _active if site.position("mask") is None else sources.pop()
    return Collective(mask, sources, site.results(), compute)


def _by_laneid(team: Team, values: Array, absent: Value) -> Array:
    """Return a table with a row for each team and a column for each lane."""
    table = np.full((team.count, WARP_SIZE), absent, values.dtype)
    table.ravel()[team.id * WARP_SIZE + team.laneid] = values
    return table


def _ballot(ids: Array, laneid: Array, votes: Value = True) -> Array:
    """Return for each lane the bits of the lanes that have its id and vote yes."""
    return np.bincount(ids, (1 << laneid) * votes).astype(np.uint32)[ids]


@handles("bar", "warp sync")
def _synchronize(site: Site) -> Collective:
    return Collective(site.source(0), (), (), lambda team: ())


@handles("activemask", types="b32")
def _active_mask(site: Site) -> Step:
    (write,) = site.results()
    return lambda group: write(group, _active(group))


@handles("elect", "sync")
def _elect(site: Site) -> Collective:
    def elect(team: Team) -> Sequence[Array]:
        leader = np.log2(team.members & -team.members).astype(np.uint32)
        return leader, leader == team.laneid

    return _collective(site, elect)


@handles("shfl", "sync mode", "b32")
def _shuffle(site: Site) -> Collective:
    mode = site.form.modifiers["mode"]

    def shuffle(team: Team, value: Array, offset: Array, bounds: Array) -> tuple[Array, Array]:
        lane, offset = team.laneid.astype(np.int8), offset.astype(np.int8) & 31
        segment = (bounds >> 8).astype(np.int8) & 31
        limit = lane & segment | bounds.astype(np.int8) & 31 & ~segment
        if mode == "up":
            source = lane - offset
        elif mode == "down":
            source = lane + offset
        else:
            source = lane ^ offset if mode == "bfly" else lane & segment | offset & ~segment
        in_range = source >= limit if mode == "up" else source <= limit
        source = np.where(in_range, source, lane)
        return _by_laneid(team, value, _UNDEFINED).take(team.id * WARP_SIZE + source), in_range

    return _collective(site, shuffle)


@handles("vote", "sync mode", "pred b32")
def _vote(site: Site) -> Collective:
    outcomes: dict[str, Operation] = {
        "ballot": lambda votes_for, members: votes_for,
        "any": lambda votes_for, members: votes_for != 0,
        "all": lambda votes_for, members: votes_for == members,
        "uni": lambda votes_for, members: (votes_for == 0) | (votes_for == members),
    }
    outcome = outcomes[site.form.modifiers["mode"]]
    return _collective(
        site, lambda team, votes: [outcome(_ballot(team.id, team.laneid, votes), team.members)]
    )


@handles("match", "sync mode", "b32 b64")
def _match(site: Site) -> Collective:
    needs_all = site.form.modifiers["mode"] == "all"

    def match(team: Team, value: Array) -> Sequence[Array]:
        kinds = np.unique(value, return_inverse=True)[1]
        peers = _ballot(
            np.unique(kinds * team.count + team.id, return_inverse=True)[1], team.laneid
        )
        unanimous = peers == team.members
        return (peers * unanimous, unanimous) if needs_all else (peers,)

    return _collective(site, match)


@handles("redux", "sync op abs NaN", "b32 u32 s32 f32")
def _reduce(site: Site) -> Collective:
    modifiers = site.form.modifiers
    op, is_float = modifiers["op"], modifiers["T"] == "f32"
    combine = extremum(op, "NaN" in modifiers) if is_float else UFUNCS[op]

    def reduce(team: Team, value: Array) -> Sequence[Array]:
        value = np.abs(value) if "abs" in modifiers else value
        filler = np.zeros((team.count, 1), value.dtype)
        # For the other operations a repeated value changes nothing, so any member's can stand for
        # absent lanes.
        if op not in ("add", "xor"):
            filler[team.id, 0] = value
        table = _by_laneid(team, value, filler)
        while (half := table.shape[1] // 2) > 0:
            table = combine(table[:, :half], table[:, half:])
        result = table[team.id, 0]
        return [F32.canonical(result) if is_float else result]

    return _collective(site, reduce)

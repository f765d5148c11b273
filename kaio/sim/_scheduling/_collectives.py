"""Brings together the lanes of a warp at a shuffle, vote or other warp-wide instruction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kaio._errors import BarrierError
from kaio.ir import Instr
from kaio.ir._targets import WARP_SIZE
from kaio.sim._checks._checker import Checks
from kaio.sim._state._actions import Collective, Team
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._state._reports import error_for
from kaio.sim._values import Array, Value, anywhere, pick, spread

_FULL_WARP = np.uint32(0xFFFFFFFF)


class Member(NamedTuple):
    group: Group
    collective: Collective
    instr: Instr


def run_collective(members: Sequence[Member], *, all_or_none: bool = False) -> list[Array] | None:
    """Run a collective for each team whose lanes have all arrived.

    `members` are groups at instructions of one form. With `all_or_none`, nothing runs unless every
    lane can. Return which of each group's lanes ran, or None if none did.
    """
    groups = [member.group for member in members]
    mask = _join([_mask(member) for member in members], groups)
    team, ready = _form_teams(groups, mask)
    everyone = ready.all()
    if not everyone and (all_or_none or not ready.any()):
        return None
    if members[0].collective.mask is None:
        _require_full_warps(members[0], ready & (team.members != _FULL_WARP))

    ran = np.split(ready, np.cumsum([group.size for group in groups[:-1]], dtype=int))
    if not everyone:
        team = Team(team.id[ready], team.count, team.laneid[ready], team.members[ready])
    runners = [
        Member(group if everyone else Subgroup(group, flags.nonzero()[0]), collective, instr)
        for (group, collective, instr), flags in zip(members, ran, strict=True)
        if everyone or flags.any()
    ]
    _run(runners, team)
    return ran


def _run(runners: list[Member], team: Team) -> None:
    groups = [runner.group for runner in runners]
    read = [[source(group) for source in collective.sources] for group, collective, _ in runners]
    sources = [spread(_join(values, groups), len(team.id)) for values in zip(*read, strict=True)]
    results = runners[0].collective.compute(team, *sources)
    if checks := groups[0].wave.find(Checks):
        if runners[0].instr.form.opcode == "bar":
            lanes = np.concatenate([group.lane_array() for group in groups])
            wave = groups[0].wave
            whole = team.members == wave.living_masks()[wave.warp_of[lanes]]
            for chosen, is_whole in ((whole, True), (~whole, False)):
                if chosen.any():
                    checks.order.synchronize_warps(lanes[chosen], team.id[chosen], is_whole)
        elif checks.unwritten.taints or (team.members != _FULL_WARP).any():
            checks.follow_collective(runners, team, sources, results)
    start = 0
    for group, collective, _ in runners:
        for write, result in zip(collective.results, results, strict=False):
            write(group, result[start : start + group.size])
        start += group.size
        if isinstance(group, Subgroup):
            group.commit()


def _join(values: Sequence[Value], groups: Sequence[Group]) -> Value:
    if len(values) == 1:
        return values[0]
    return np.concatenate([spread(v, group.size) for v, group in zip(values, groups, strict=True)])


def _mask(member: Member) -> Value:
    group, collective, instr = member
    if collective.mask is None:
        return _FULL_WARP
    mask = collective.mask(group).view(np.uint32)
    if anywhere(mask != _FULL_WARP):
        outside = mask >> pick(group.wave.laneid_of, group.lanes) & 1 == 0
        if outside.any():
            first = int(outside.argmax())
            own = spread(mask, group.size)[first]
            text = (
                f"{instr.form.mnemonic} has the mask {own:#010x}, which leaves out its own thread"
            )
            raise error_for(group.fault(BarrierError, first, text), instr, group.wave)
    return mask


def _form_teams(groups: Sequence[Group], mask: Value) -> tuple[Team, Array]:
    """Return the teams, and for each lane whether all of its team is here."""
    wave = groups[0].wave
    warp = _join([pick(wave.warp_of, group.lanes) for group in groups], groups)
    laneid = _join([pick(wave.laneid_of, group.lanes) for group in groups], groups)
    expected = wave.living_masks()[warp] & mask
    if not mask.ndim:
        team = Team(warp, wave.warps, laneid, expected)
        if len(warp) == wave.living:
            return team, np.ones(len(warp), bool)
    else:
        keys, ids = np.unique(warp << WARP_SIZE | mask, return_inverse=True)
        team = Team(ids, len(keys), laneid, expected)
    return team, np.bincount(team.id, 1 << laneid)[team.id] == expected


def _require_full_warps(member: Member, partial: Array) -> None:
    if partial.any():
        group, _, instr = member
        text = f"{instr.form.mnemonic} needs all 32 threads of a warp, and this warp has fewer"
        fault = group.fault(BarrierError, int(partial.argmax()), text)
        raise error_for(fault, instr, group.wave)

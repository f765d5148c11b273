"""Chooses the kernel and the team for a row. The limits were measured on an H200."""

from typing import Literal, NamedTuple

import kaio
from kaio.ops._axes import power_of_two
from kaio.ops._rows._team import Team
from kaio.runtime import DeviceInfo

#: Larger clusters don't run on every device that has clusters, unless their blocks are small.
PORTABLE_CLUSTER = 8
#: The shared memory that a block needs besides its arrays.
RESERVE = 2048


class Work(NamedTuple):
    rows: int
    #: The vectors in a row, and the elements in a vector.
    runs: int
    width: int
    #: The bytes of an element, and of its weight and bias together.
    itemsize: int
    parameter_bytes: int


class Choice(NamedTuple):
    kernel: Literal["registers", "turns", "shared"]
    team: Team
    #: The vectors that each thread takes.
    runs: int
    #: The rows that a team takes.
    turns: int = 1


def choose(info: DeviceInfo, work: Work) -> Choice | None:
    """Choose a kernel that reads a row once, or return None if a row doesn't fit on the chip."""
    has_few_rows = work.rows <= info.multiprocessors
    if work.width > 1 and info.target.sm >= 80 and work.runs > (32 if has_few_rows else 1024):
        choice = _in_turn(info, work, has_few_rows)
        if choice:
            return choice
    return _in_registers(work) or _in_shared(info, work)


def _in_registers(work: Work) -> Choice | None:
    # Use enough lanes that together they read whole 32-byte sectors.
    most_runs, least_lanes = (4, 4) if work.width > 1 else (16, 8)
    lanes = power_of_two(max(kaio.cdiv(work.runs, most_runs), min(work.runs, least_lanes)))
    runs = kaio.cdiv(work.runs, lanes)
    runs += -runs % 4 if runs > 4 else 0  # rounding up means fewer kernels to compile
    return Choice("registers", Team(lanes), runs) if lanes <= 256 else None


def _in_turn(info: DeviceInfo, work: Work, has_few_rows: bool) -> Choice | None:
    if has_few_rows and work.runs <= 2048:
        team = Team(min(power_of_two(work.runs), 512))
    elif info.max_cluster:
        # Small blocks are best: while some wait for their cluster, others have work.
        blocks = min(power_of_two(kaio.cdiv(work.runs, 512)), PORTABLE_CLUSTER)
        team = Team(128 if work.runs <= 4096 else 256, blocks)
    else:
        team = Team(min(power_of_two(kaio.cdiv(work.runs, 4)), 1024))
    runs = kaio.cdiv(work.runs, team.lanes * team.blocks)
    nbytes = runs * team.lanes * work.width * (work.itemsize + work.parameter_bytes)
    if runs > (8 if team.lanes <= 256 else 4) or nbytes + RESERVE > info.max_shared:
        return None
    # More rows per team would save more loads of the weights, but leave multiprocessors idle for
    # longer at the end of the launch.
    waves = work.rows * team.blocks * team.lanes * runs // (4096 * info.multiprocessors)
    turns = 2 if work.runs <= 4096 else 3 if work.parameter_bytes <= work.itemsize else 5
    return Choice("turns", team, runs, max(1, min(waves, turns)))


def _in_shared(info: DeviceInfo, work: Work) -> Choice | None:
    def fits(team: Team, per_multiprocessor: int) -> bool:
        count: int = kaio.cdiv(work.runs, team.lanes * team.blocks) * team.lanes * work.width
        return count * work.itemsize + RESERVE <= info.max_shared // per_multiprocessor

    most = max(1, min(info.max_cluster, PORTABLE_CLUSTER))
    # With few rows, larger clusters put more multiprocessors to work.
    useful = min(info.multiprocessors // work.rows, work.runs // 2048)
    sizes = [n for n in (1, 2, 4, 8) if n == most or useful < 2 * n <= most]
    options = [(Team(512, blocks), 3) for blocks in sizes]
    options += [(Team(512, blocks), 2) for blocks in (most, max(info.max_cluster, 1))]
    for team, per_multiprocessor in [*options, (Team(1024, most), 1)]:
        if fits(team, per_multiprocessor):
            return Choice("shared", team, kaio.cdiv(work.runs, team.lanes * team.blocks))
    return None

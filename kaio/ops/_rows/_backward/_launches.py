"""Chooses the teams of the backwards, and plans their launches. It was tuned on an H200."""

import math
from typing import Any

import kaio
from kaio._operators._plan import Plan
from kaio._operators._views import View
from kaio.ops._axes import merge_leading_axes, power_of_two
from kaio.ops._reduce import add_sum_of_parts
from kaio.ops._rows import _streaming
from kaio.ops._rows._backward._formulas import Gradient
from kaio.ops._rows._backward._kernels import Config, gradients, summaries_of_parts
from kaio.ops._rows._rules import PORTABLE_CLUSTER, RESERVE
from kaio.ops._rows._shares import run_width, working_type
from kaio.ops._rows._team import Team
from kaio.runtime import DeviceInfo

INPUTS = "x", "weight", "bias"
#: The threads on a multiprocessor, and the elements of a row that fit in each one's 128 registers.
_THREADS, _ELEMENTS = 512, 16
#: Each team stores partial sums, so kernels that have them run as one wave of blocks. Others run as
#: this many, which balances the multiprocessors better.
_WAVES = 32


def add_launches(
    formula: type[Gradient],
    plan: Plan,
    arguments: tuple[Any, ...],
    outputs: tuple[View, ...],
    wanted: tuple[str, ...],
) -> None:
    grad, x, weight, _, eps = arguments
    dx, *sums = map(dict(zip(wanted, outputs, strict=True)).get, INPUTS)
    grad, x, *rest = merge_leading_axes([grad, x, *([dx] if dx else [])])
    rows, length, dtype = math.prod(x.shape[:-1]), x.shape[-1], working_type(x.dtype)
    width = run_width(x, [grad, *rest, *([weight] if weight else [])])
    config, blocks = choose(plan.info, formula, length // width, width, x.dtype.itemsize, any(sums))
    stretches, summaries = max(kaio.cdiv(length, config.stretch), config.team.blocks), None
    if rows and stretches > config.team.blocks:
        records = plan.temporary(dtype, (rows, stretches, 1 + formula.summary_size))
        summaries = plan.temporary(dtype, (rows, formula.summary_size))
        plan.launch(summaries_of_parts(formula, config), rows * stretches, grad, x, weight, records)
        plan.launch(_streaming.merger(formula), rows, records, summaries, length)
    # All teams get the same number of rows, as nearly as can be.
    turns = kaio.cdiv(rows, max(blocks // stretches, 1) * config.team.per_block)
    groups = kaio.cdiv(rows, max(turns, 1) * config.team.per_block)
    shape = max(groups, 1) * config.team.per_block, length
    partials = [each and plan.temporary(dtype, shape, zeroed=not rows) for each in sums]
    if rows:
        common = grad, x, weight, eps, rows, summaries, (rest[0] if dx else None, *partials)
        plan.launch(gradients(formula, config), groups * stretches, *common)
    for partial, out in zip(partials, sums, strict=True):
        if partial and out:
            add_sum_of_parts(plan, partial, out)


def choose(
    info: DeviceInfo, formula: type[Gradient], runs: int, width: int, itemsize: int, has_sums: bool
) -> tuple[Config, int]:
    """Return the kernel for rows of this many runs, and the most blocks that it should have."""
    # With many sums over a row, fewer threads that each take more spend less time in shuffles.
    factor = 2 if formula.summary_size > 2 and width > 1 else 1
    threads, most_runs = _THREADS // factor, factor * _ELEMENTS // (width * max(itemsize // 4, 1))
    team = _team(info, runs, most_runs, threads, least=4 if width > 1 else 8)
    own = min(kaio.cdiv(runs, team.lanes * team.blocks), most_runs)
    own += -own % (most_runs // 4) if own > 4 else 0  # rounding up means fewer kernels to compile
    min_blocks = threads // team.block_threads
    stage_bytes = 2 * team.block_threads * own * width * itemsize
    room = (info.max_shared // min_blocks - RESERVE) // stage_bytes
    stages = min(room, 2 if has_sums else 1) if width > 1 and info.target.sm >= 80 else 0
    blocks = info.multiprocessors * min_blocks * (1 if has_sums else _WAVES)
    if team.blocks > 2:  # a cluster stays in one group of multiprocessors, so some are left idle
        blocks = blocks * 7 // 8
    return Config(team, width, own, min_blocks, stages), blocks


def _team(info: DeviceInfo, runs: int, most_runs: int, most_lanes: int, least: int) -> Team:
    """Return a team that holds a row, or else the one that streams it."""
    size = power_of_two(max(kaio.cdiv(runs, most_runs), min(runs, least)))
    if size > most_lanes * max(min(info.max_cluster, PORTABLE_CLUSTER), 1):
        return _streaming.TEAM
    if size < most_lanes or not info.max_cluster:
        return Team(size)
    # Pairs of blocks leave no multiprocessor idle. Larger clusters do best with small blocks.
    blocks = 2 if size <= 2 * most_lanes else min(info.max_cluster, PORTABLE_CLUSTER)
    return Team(size // blocks, blocks)

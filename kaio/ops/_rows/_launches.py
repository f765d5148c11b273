"""Plans the launches of softmax and the norms."""

import math
from typing import Any

import kaio
from kaio._operators._plan import Plan
from kaio._operators._views import View
from kaio.ops._axes import merge_leading_axes
from kaio.ops._rows import _on_chip, _streaming
from kaio.ops._rows._formulas import Formula
from kaio.ops._rows._rules import Work, choose
from kaio.ops._rows._shares import run_width, working_type


def add_launches(
    formula: type[Formula], plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View]
) -> None:
    weight, bias, eps = arguments[1:] or (None, None, None)
    x, out = merge_leading_axes([arguments[0], *outputs])
    parameters = [each for each in (weight, bias) if each is not None]
    rows, length, itemsize = math.prod(x.shape[:-1]), x.shape[-1], x.dtype.itemsize
    width = run_width(x, [out, *parameters])
    parameter_bytes = sum(each.dtype.itemsize for each in parameters)
    choice = choose(plan.info, Work(rows, length // width, width, itemsize, parameter_bytes))
    common = x, out, weight, bias, eps
    if choice is None:
        return _add_streaming(formula, plan, width, rows, common)
    kind, team, runs, turns = choice
    if kind == "registers":
        kernel = _on_chip.in_registers(formula, team, width, runs)
        plan.launch(kernel, kaio.cdiv(rows, team.per_block), *common, rows)
    elif kind == "turns":
        # A thread gets 64 registers if its values take at most half of them, and else 128.
        threads = 1024 if runs <= 4 else 512
        kernel = _on_chip.in_turn(formula, team, width, runs, threads // team.lanes)
        plan.launch(kernel, kaio.cdiv(rows, turns) * team.blocks, *common, rows)
    else:
        kernel = _on_chip.in_shared(formula, team, width, width > 1 and plan.info.target.sm >= 80)
        nbytes = runs * team.lanes * width * itemsize
        plan.launch(kernel, rows * team.blocks, *common, runs, shared_bytes=nbytes)


def _add_streaming(
    formula: type[Formula], plan: Plan, width: int, rows: int, common: tuple[Any, ...]
) -> None:
    x = common[0]
    dtype, parts = working_type(x.dtype), kaio.cdiv(x.shape[-1], _streaming.part_length(width))
    records = plan.temporary(dtype, (rows, parts, 1 + formula.summary_size))
    summaries = plan.temporary(dtype, (rows, formula.summary_size))
    summarise, finish = _streaming.kernels(formula, width)
    plan.launch(summarise, rows * parts, x, records)
    plan.launch(_streaming.merger(formula), rows, records, summaries, x.shape[-1])
    plan.launch(finish, rows * parts, *common, summaries)

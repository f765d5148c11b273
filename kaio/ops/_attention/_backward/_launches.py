"""Chooses the kernels of attention's backward, and their configurations."""

from typing import Any

from kaio import cdiv, f32, i32
from kaio._operators._plan import Plan
from kaio._operators._views import VECTOR_BYTES, View
from kaio.ops._attention._backward import _hopper, _portable, _statistics
from kaio.ops._attention._work import default_scale
from kaio.ops._axes import power_of_two

_BAND = 8


def add_launches(
    plan: Plan,
    arguments: tuple[Any, ...],
    outputs: tuple[View, ...],
    causal: bool,
    deterministic: bool,
) -> None:
    q, k, v, out, lse, grad, grad_lse, scale = arguments
    q, k, v, out, grad = (each.tidied() for each in (q, k, v, out, grad))
    scale = default_scale(q) if scale is None else scale
    unit = VECTOR_BYTES // lse.dtype.itemsize
    statistics = plan.temporary(lse.dtype, (*q.shape[:2], 2, cdiv(q.shape[2], unit) * unit))
    statistics = statistics.sliced(3, 0, q.shape[2])
    if grid := _tiles(q, _statistics.ROWS):
        kernel = _statistics.kernel(_padded(v))
        plan.launch(kernel, grid, out, lse, grad, grad_lse, statistics)
    inputs = q, k, v, grad, statistics
    if config := choose(plan.info, inputs, outputs, causal, deterministic):
        _add_hopper(plan, config, inputs, outputs, scale)
    else:
        _add_portable(plan, inputs, outputs, scale, causal)


def choose(
    info: Any, inputs: tuple[View, ...], outputs: tuple[View, ...], causal: bool, ordered: bool
) -> _hopper.Config | None:
    """Return the configuration of Hopper's own kernel, or None if it can't take the call."""
    q, k, v, *_ = inputs
    widest = max(k.shape[3], v.shape[3])
    if info.target != "sm_90a" or q.dtype.itemsize != 2 or widest > 128:
        return None
    if not all(each.has_aligned_rows and 0 not in each.shape for each in (*inputs, *outputs)):
        return None
    return _hopper.Config(64 if widest <= 64 else 128, causal, ordered)


def _add_hopper(
    plan: Plan,
    config: _hopper.Config,
    inputs: tuple[View, ...],
    outputs: tuple[View, ...],
    scale: Any,
) -> None:
    (q, k, *_), (dq, dk, dv) = inputs, outputs
    slots = _tiles(q, config.rows)
    sums = plan.temporary(f32, (slots, *_hopper.PART), zeroed=not config.ordered)
    counters = plan.temporary(i32, (1 + slots * config.ordered,), zeroed=True)
    grid = min(_tiles(k, _hopper.KEYS), plan.info.multiprocessors)
    band = min(_BAND, k.shape[0] * k.shape[1])
    plan.launch(_hopper.kernel(config), grid, *inputs, sums, dk, dv, counters, scale, band)
    plan.launch(_hopper.finishing_kernel(config.dim), slots, sums, dq, scale)


def _tiles(view: View, rows: int) -> int:
    return view.shape[0] * view.shape[1] * cdiv(view.shape[2], rows)


def _padded(view: View) -> int:
    return max(power_of_two(view.shape[3]), 16)


def _add_portable(
    plan: Plan, inputs: tuple[View, ...], outputs: tuple[View, ...], scale: Any, causal: bool
) -> None:
    (q, k, v, *_), (dq, dk, dv) = inputs, outputs
    dims = _padded(k), _padded(v)
    widest, targets = max(dims), [(dk, dv)]
    if plan.info.target.sm >= 80 and q.dtype.itemsize == 2:
        config = _portable.Config(64, 64 if widest <= 64 else 32, dims, causal)
        if sum(dims) > 256:
            config, targets = config._replace(step=16), [(dk, None), (None, dv)]
    else:
        rows = min(32, 2**13 // (widest * max(q.dtype.itemsize, 4)))
        config = _portable.Config(rows, rows, dims, causal)
    if grid := _tiles(q, config.own):
        plan.launch(_portable.queries_kernel(config), grid, *inputs, dq, scale)
    for each in targets if (grid := _tiles(k, config.own)) else ():
        plan.launch(_portable.keys_kernel(config), grid, *inputs, *each, scale)

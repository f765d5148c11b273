"""Chooses the kernels of attention's backward, and their configurations."""

from typing import Any

from kaio import cdiv
from kaio._operators._plan import Plan
from kaio._operators._views import VECTOR_BYTES, View
from kaio.ops._attention._backward import _portable, _statistics
from kaio.ops._attention._work import default_scale
from kaio.ops._axes import power_of_two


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
    _add_portable(plan, (q, k, v, grad, statistics), outputs, scale, causal)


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

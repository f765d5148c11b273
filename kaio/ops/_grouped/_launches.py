"""Turns a grouped product, and each of its gradients, into launches of matmul's kernels."""

from collections.abc import Callable
from typing import Any

import kaio
from kaio import cdiv, i32
from kaio._operators._plan import Plan
from kaio._operators._views import VECTOR_BYTES, View
from kaio.ops._axes import power_of_two
from kaio.ops._grouped import _rows
from kaio.ops._matmul import _hopper
from kaio.ops._matmul._groups import MOST_GROUPS
from kaio.ops._matmul._launches import epilogue_operands, readable, realigned
from kaio.ops._matmul._rules import Path, choose_for_groups, path_for
from kaio.ops._matmul._shapes import Product
from kaio.ops._matmul._work import Form


def add_product(
    plan: Plan,
    product: Product,
    starts: View,
    rows: View | None,
    epilogue: Callable[..., Any] | None,
) -> None:
    """Add the launches of `out = a[rows] @ b[group].T`. Only `b` has an axis for the groups."""
    groups, count = product.b.shape[0], product.out.shape[0]
    path = path_for(plan.info, product, False)
    a, out = _by_rows(plan, path, product.a, starts, rows), product.out.tidied()
    b, k_last = readable(plan, path, product.b)
    extras, varies = epilogue_operands(product)
    most = min(max(power_of_two(groups), kaio.warp.size), MOST_GROUPS)
    form = Form((True, k_last), False, epilogue, varies, grouped="rows", most_groups=most)
    filled = min(groups, count)
    mean_a, mean_out = (_as_batch(x, filled, cdiv(count, filled)) for x in (a, out))
    mean = product._replace(a=mean_a, out=mean_out)
    choice = choose_for_groups(plan.info, path, mean, form)
    config, cluster = choice.config, getattr(choice.config, "cluster", 1)
    # The sizes are not known here, so there are blocks for the worst case.
    down = (count - min(filled, most)) // config.rows + min(filled, most)
    grid = down * cdiv(out.shape[1], config.columns)
    if path == "hopper":
        grid = min(grid, plan.info.multiprocessors // cluster) * cluster
    for first in range(0, groups, most):
        stop = min(first + most, groups)
        spans = starts.sliced(0, first, stop + 1), out, (first == 0, stop == groups)
        weights = b.sliced(0, first, stop).tidied()
        plan.launch(choice.kernel(form), grid, a, weights, out, (*extras, spans))


def add_outer_products(
    plan: Plan, x: View, grad: View, starts: View, rows: View | None, turned: bool, out: View
) -> None:
    """Add the launches of `out[g] = x[rows][group g].T @ grad[group g]`, or of its transpose."""
    groups, count = out.shape[0], grad.shape[0]
    path = path_for(plan.info, Product(x.T, grad.T, out, ()), False)
    depth = _hopper.ROW_BYTES // x.dtype.itemsize
    if path == "hopper" and count < 2 * depth:  # too few rows for `_windows`
        path = "ampere"
    a, b = _by_rows(plan, path, x, starts, rows), _by_rows(plan, path, grad, starts, None)
    a, b = (b, a) if turned else (a, b)
    form = Form((False, False), grouped="inner")
    mean_a, mean_b = (_as_batch(each, groups, cdiv(count, groups)).T for each in (a, b))
    choice = choose_for_groups(plan.info, path, Product(mean_a, mean_b, out, ()), form)
    if path == "hopper":
        a, b = _windows(a, depth), _windows(b, depth)
    plan.launch(choice.kernel(form), choice.grid, a, b, out, ((starts, count),))


def add_row_sums(plan: Plan, grad: View, starts: View, rows: View, out: View) -> None:
    """Add the launches that sum the rows of `grad` into the rows of `out` that `rows` names."""
    counts = plan.temporary(i32, out.shape[:1], zeroed=True)
    uses = plan.temporary(i32, (out.shape[0], _rows.LISTED))
    if rows.shape[0]:
        plan.launch(_rows.list_uses, cdiv(rows.shape[0], _rows.THREADS), rows, starts, counts, uses)
    grid = _rows.blocks_for(out.shape[0], out.shape[1], out.dtype.itemsize)
    plan.launch(_rows.add_uses, grid, grad.tidied(), rows, starts, counts, uses, out)


def _by_rows(plan: Plan, path: Path, x: View, starts: View, rows: View | None) -> View:
    """Return `x[rows]`. For tensor cores its rows are aligned, as a group may start at any."""
    if rows is None:
        is_readable = path == "plain" or x.has_aligned_rows
        return (x if is_readable else realigned(plan, x, x.dtype)).tidied()
    (count,), columns, itemsize = rows.shape, x.shape[1], x.dtype.itemsize
    pitch = columns + -columns % (VECTOR_BYTES // itemsize)
    gathered = plan.temporary(x.dtype, (count, pitch)).sliced(1, 0, columns)
    if grid := _rows.blocks_for(count, columns, itemsize):
        plan.launch(_rows.gather_rows, grid, x.tidied(), rows, starts, gathered)
    return gathered.tidied()


def _as_batch(matrix: View, groups: int, rows: int) -> View:
    """Return a matrix as if it were cut into equal groups, for the rules to judge."""
    (_, step), columns = matrix.axes()
    return matrix.with_axes([(groups, rows * step), (rows, step), columns])


def _windows(matrix: View, size: int) -> View:
    """Return every run of `size` rows, as NumPy's `sliding_window_view` would."""
    (rows, step), columns = matrix.axes()
    return matrix.with_axes([(rows - size + 1, step), (size, step), columns])

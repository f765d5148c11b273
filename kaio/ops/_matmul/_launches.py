"""Turns a product into launches: repacking, the kernel that multiplies, and adding up parts."""

import math
from collections.abc import Callable
from typing import Any

import kaio
from kaio import f16
from kaio._operators._plan import Plan
from kaio._operators._views import VECTOR_BYTES, View
from kaio.ops._matmul import _passes
from kaio.ops._matmul._rules import Path, choose, orient, path_for
from kaio.ops._matmul._shapes import Product
from kaio.ops._matmul._work import Form, is_fp8, sum_type


def add_launches(
    plan: Plan,
    product: Product,
    epilogue: Callable[..., Any] | None,
    tf32: bool = False,
    fast: bool = False,
) -> None:
    """Add the launches of a product. `fast` turns off the promotion of fp8 sums to f32."""
    path = path_for(plan.info, product, tf32)
    product = orient(path, product)
    (a, a_k_last), (b, b_k_last) = (readable(plan, path, each) for each in product[:2])
    a, b, out = a.tidied(), b.tidied(), product.out.tidied()
    product = product._replace(a=product.a._replace(dtype=a.dtype))  # it may have been widened
    extras, varies = epilogue_operands(product)
    promotes = is_fp8(a.dtype) and path != "plain" and not fast
    form = Form((a_k_last, b_k_last), False, epilogue, varies, promotes)
    choice = choose(plan.info, path, product, form)
    if choice.parts == 1:
        return plan.launch(choice.kernel(form), choice.grid, a, b, out, extras)
    parts = plan.temporary(sum_type(a.dtype), (choice.parts, *out.shape))
    bare = Form(form.k_last, split=True, promotes=promotes)
    plan.launch(choice.kernel(bare), choice.grid, a, b, parts, ())
    grid = kaio.cdiv(math.prod(out.shape), _passes.THREADS)
    plan.launch(_passes.add_parts(form), grid, parts, out, extras)


def epilogue_operands(product: Product) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the epilogue's operands as a kernel takes them, and `Form.varies`."""
    varies = tuple(
        (x.strides[-2] != 0, x.strides[-1] != 0) if type(x) is View else None
        for x in product.extras
    )
    return tuple(_unbroadcast(x) if type(x) is View else x for x in product.extras), varies


def _unbroadcast(view: View) -> View:
    """Shrink each of the last two axes to size 1 if it is broadcast."""
    *batch, rows, columns = view.axes()
    return view.with_axes([*batch, *((n, s) if s else (1, 0) for n, s in (rows, columns))])


def readable(plan: Plan, path: Path, view: View) -> tuple[View, bool]:
    """Return an operand with its axes as the kernel is to read them, and whether K is last."""
    (outer, outer_step), (inner, inner_step) = view.axes()[-2:]
    if 1 in (outer, inner) and view.has_aligned_rows != view.T.has_aligned_rows:
        k_last = view.has_aligned_rows
    else:
        k_last = outer == 1 or (
            inner > 1 and (abs(inner_step) <= abs(outer_step) or not outer_step)
        )
    stored = view if k_last else view.T
    # The tensor cores take fp8 from sm_89. Before that they take f16, which holds every fp8.
    dtype: Any = f16 if is_fp8(view.dtype) and plan.info.target.sm < 89 else view.dtype
    # Only 16-bit operands can be transposed on their way to the tensor cores.
    must_transpose = not k_last and dtype.itemsize != 2
    if path == "plain" or (stored.has_aligned_rows and not must_transpose and dtype is view.dtype):
        return stored, k_last
    return _repacked(plan, stored, dtype, must_transpose), k_last or must_transpose


def _repacked(plan: Plan, view: View, dtype: Any, transposed: bool) -> View:
    """Return a copy whose rows are aligned. A broadcast batch axis is copied only once."""
    batch = view.shape[:-2]
    source = view.with_axes(
        [(n, s) if s else (1, 0) for n, s in view.axes()[:-2]] + view.axes()[-2:]
    )
    copy = realigned(plan, source, dtype, transposed)
    return copy.broadcast_to((*batch, *copy.shape[-2:]))


def realigned(plan: Plan, source: View, dtype: Any, transposed: bool = False) -> View:
    """Return a copy of matrices, or of their transposes, whose rows are aligned."""
    *leading, rows, columns = (source.T if transposed else source).shape
    # Rows that start at a 128-byte cache line load faster. Only long rows are worth the padding.
    unit = (VECTOR_BYTES if columns < 1024 else 128) // dtype.itemsize
    padded = plan.temporary(dtype, (*leading, rows, columns + -columns % unit))
    if transposed:
        squares = kaio.cdiv(rows, _passes.SIDE) * kaio.cdiv(columns, _passes.SIDE)
        plan.launch(_passes.transpose, math.prod(leading) * squares, source.tidied(), padded)
    else:
        threads = math.prod(padded.shape) * dtype.itemsize // VECTOR_BYTES
        plan.launch(_passes.repack, kaio.cdiv(threads, _passes.THREADS), source.tidied(), padded)
    return padded._replace(shape=(*leading, rows, columns))

"""Turns a product into launches: repacking, the kernel that multiplies, and adding up parts."""

import math
from collections.abc import Callable
from typing import Any

import kaio
from kaio import f32, f64
from kaio.ops._call import Call
from kaio.ops._matmul import _passes
from kaio.ops._matmul._rules import Path, choose, orient, path_for
from kaio.ops._matmul._shapes import Product
from kaio.ops._matmul._work import Form
from kaio.ops._views import VECTOR_BYTES, Shape, View

Extras = tuple[View | None, ...]


class Plan:
    """It depends only on shapes, strides and alignment, and so serves many calls."""

    def __init__(self, device: kaio.Device, first_slot: int) -> None:
        self._device, self._first_slot = device, first_slot
        self._temporaries: list[tuple[Any, Shape]] = []
        #: Each launcher, its arrays, and the epilogue's operands if it takes them.
        self._launches: list[tuple[Callable[..., None], list[View], Extras | None]] = []

    def temporary(self, dtype: Any, shape: Shape) -> View:
        self._temporaries.append((dtype, shape))
        return View.dense(self._first_slot + len(self._temporaries) - 1, dtype, shape)

    def launch(self, kernel: Any, grid: int, *views: View, extras: Extras | None = None) -> None:
        self._launches.append((self._launcher(kernel, grid), [*map(_tidy, views)], extras))

    def _launcher(self, kernel: Any, grid: int) -> Any:
        return kernel.configure(grid, device=self._device)

    def run(self, call: Call, operands: tuple[Any, ...]) -> None:
        for dtype, shape in self._temporaries:
            call.allocate(dtype, shape)
        for launcher, views, extras in self._launches:
            arguments = [call.array(view) for view in views]
            if extras is not None:
                pairs = zip(extras, operands, strict=False)
                arguments.append(tuple([call.array(x) if x else number for x, number in pairs]))
            launcher(*arguments)


def _tidy(view: View) -> View:
    """Give axes of one element strides that won't hide from a kernel that its rows are aligned."""
    *outer, (columns, step) = view.axes()
    if view.strides == View.dense(0, None, view.shape).strides:
        return view
    return view.with_axes(
        [*((n, s * (n > 1)) for n, s in outer), (columns, step if columns > 1 else 1)]
    )


def plan(
    device: kaio.Device,
    product: Product,
    epilogue: Callable[..., Any] | None,
    tf32: bool,
) -> Plan:
    info, made = device.info(), Plan(device, product.out.slot + 1)
    path = path_for(info, product, tf32)
    product = orient(path, product)
    (a, a_k_last), (b, b_k_last) = (_operand(made, path, each) for each in product[:2])
    varies = tuple(x and (x.strides[-2] != 0, x.strides[-1] != 0) for x in product.extras)
    form = Form((a_k_last, b_k_last), False, epilogue, varies)
    extras = tuple(x and _without_repeats(x) for x in product.extras)
    choice = choose(info, path, product, form)
    if choice.parts == 1:
        made.launch(choice.kernel(form), choice.grid, a, b, product.out, extras=extras)
        return made
    parts = made.temporary(f64 if a.dtype is f64 else f32, (choice.parts, *product.out.shape))
    made.launch(choice.kernel(Form(form.k_last, split=True)), choice.grid, a, b, parts, extras=())
    grid = kaio.cdiv(math.prod(product.out.shape), _passes.THREADS)
    made.launch(_passes.add_parts(form), grid, parts, product.out, extras=extras)
    return made


def _without_repeats(view: View) -> View:
    *batch, rows, columns = view.axes()
    return view.with_axes([*batch, *((n, s) if s else (1, 0) for n, s in (rows, columns))])


def _operand(made: Plan, path: Path, view: View) -> tuple[View, bool]:
    """Return an operand with its axes as the kernel is to read them, and whether K is last."""
    (outer, outer_step), (inner, inner_step) = view.axes()[-2:]
    if 1 in (outer, inner) and view.has_aligned_rows != view.T.has_aligned_rows:
        k_last = view.has_aligned_rows
    else:
        k_last = outer == 1 or (
            inner > 1 and (abs(inner_step) <= abs(outer_step) or not outer_step)
        )
    stored = view if k_last else view.T
    # Only 16-bit operands can be transposed on their way to the tensor cores.
    must_turn = not k_last and view.dtype.itemsize != 2
    if path == "plain" or (stored.has_aligned_rows and not must_turn):
        return stored, k_last
    return _repacked(made, stored, must_turn), k_last or must_turn


def _repacked(made: Plan, view: View, transposed: bool) -> View:
    """Return a copy whose rows are aligned. What was broadcast is copied once."""
    batch = view.shape[:-2]
    source = view.with_axes(
        [(n, s) if s else (1, 0) for n, s in view.axes()[:-2]] + view.axes()[-2:]
    )
    *leading, rows, columns = (source.T if transposed else source).shape
    # Rows that start at a line of the cache are quicker to fetch, where that wastes little.
    unit = (VECTOR_BYTES if columns < 1024 else 128) // view.dtype.itemsize
    padded = made.temporary(view.dtype, (*leading, rows, columns + -columns % unit))
    if transposed:
        squares = kaio.cdiv(rows, _passes.SIDE) * kaio.cdiv(columns, _passes.SIDE)
        made.launch(_passes.transpose, math.prod(leading) * squares, source, padded)
    else:
        threads = math.prod(padded.shape) * view.dtype.itemsize // VECTOR_BYTES
        made.launch(_passes.repack, kaio.cdiv(threads, _passes.THREADS), source, padded)
    return padded._replace(shape=(*leading, rows, columns)).broadcast_to((*batch, rows, columns))

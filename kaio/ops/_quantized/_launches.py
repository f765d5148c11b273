"""Plans a quantized matmul: one fused launch for all weights, or an unpack and a matmul each."""

import math
from typing import Any, NamedTuple

import kaio
from kaio import cdiv, f16, f32
from kaio._operators._plan import Plan
from kaio._operators._views import View
from kaio.ops._axes import merge_leading_axes
from kaio.ops._matmul import _launches as matmul
from kaio.ops._matmul._shapes import as_product
from kaio.ops._quantized import _conversions, _hopper, _streaming
from kaio.ops._quantized._packing import add_unpacking
from kaio.ops._quantized._rules import Sizes, choose
from kaio.ops._quantized._weight import GROUP


class Projection(NamedTuple):
    values: View
    scales: View
    zeros: View | None
    bias: View | None
    out: View


def add_launches(plan: Plan, x: View, projections: list[Projection], bits: int) -> None:
    projections = [each for each in projections if 0 not in each.out.shape]
    widths = tuple(each.out.shape[-1] for each in projections)
    sizes = Sizes(math.prod(x.shape[:-1]), x.shape[-1], widths)
    outs = [_as_matrix(each.out) for each in projections]
    if None in outs or (config := choose(plan.info, bits, sizes)) is None:
        return _add_unpacked(plan, x, projections, bits)
    weights = [(_aligned(plan, each.values), *filter(None, each[1:3])) for each in projections]
    results = [
        tuple(filter(None, (out, each.bias))) for out, each in zip(outs, projections, strict=True)
    ]
    module: Any = _hopper if type(config) is _hopper.Config else _streaming
    matrix = _as_matrix(x)
    if matrix is None or (module is _hopper and not matrix.has_aligned_rows):
        matrix = _as_matrix(matmul.realigned(plan, matrix or x, x.dtype))
    plan.launch(module.kernel(config), sizes.blocks(config), matrix, tuple(weights), tuple(results))


def _as_matrix(view: View) -> View | None:
    """Merge all axes but the last into one, or return None if their strides don't allow it."""
    (matrix,) = merge_leading_axes([view])
    return matrix if len(matrix.shape) == 2 else None


def _aligned(plan: Plan, words: View) -> View:
    return words.tidied() if words.has_aligned_rows else matmul.realigned(plan, words, words.dtype)


def _biased(total: Any, bias: Any) -> Any:
    return total + f32(bias)


def _rescaled(total: Any, factor: Any, bias: Any = 0.0) -> Any:
    return total * factor + f32(bias)


def _add_unpacked(plan: Plan, x: View, projections: list[Projection], bits: int) -> None:
    """Unpack each weight in turn to the same temporary, and multiply by it with matmul."""
    depth, widest = x.shape[-1], max(each.out.shape[-1] for each in projections)
    room = plan.temporary(x.dtype, (widest, cdiv(depth, GROUP) * GROUP))
    for values, scales, zeros, bias, out in projections:
        matrix = room.sliced(0, 0, out.shape[-1]).sliced(1, 0, depth).T
        operands: tuple[View, ...] = (bias,) if bias else ()
        epilogue: Any = _biased if bias else None
        if depth and x.dtype is f16 and scales.dtype is not f16:  # f16 may not hold the weights
            scales, factors = _add_normalising(plan, scales)
            epilogue, operands = _rescaled, (factors, *operands)
        if depth:
            add_unpacking(plan, (values, scales, zeros), matrix, bits)
        matmul.add_launches(plan, as_product(x, matrix, out, operands), epilogue)


def _add_normalising(plan: Plan, scales: View) -> tuple[View, View]:
    """Return scales whose weights fit in f16, and each column's factor that undoes the change."""
    made = plan.temporary(f32, scales.shape), plan.temporary(f32, scales.shape[1:])
    grid = cdiv(scales.shape[1] * kaio.warp.size, _conversions.THREADS)
    plan.launch(_conversions.normalise, grid, scales, *made)
    return made

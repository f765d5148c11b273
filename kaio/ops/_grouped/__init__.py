"""`kaio.ops.grouped_matmul`."""

# mypy: disable-error-code="no-any-return"

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import kaio
from kaio import f32
from kaio._operators._arrays import astype, broadcast_to, is_transposed, namespace, positions_along
from kaio._operators._backward import Backward
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Number, Result, View
from kaio.ops._checks import check_floats, check_indices, check_integers
from kaio.ops._grouped import _launches
from kaio.ops._matmul import check_epilogue, with_epilogue
from kaio.ops._matmul._epilogues import TOTAL, epilogue_gradients
from kaio.ops._matmul._shapes import Product, check_operands
from kaio.ops._typing import AnyArray, ArrayT

_NAME = "grouped_matmul"
#: Rows are numbered in 32 bits, with room for a tile past the last.
_MOST_ROWS = 2**31 - 1024


def grouped_matmul(
    x: AnyArray[ArrayT],
    weights: AnyArray[ArrayT],
    starts: Any,
    *,
    rows: Any = None,
    epilogue: Callable[..., Any] | None = None,
    operands: tuple[Any, ...] = (),
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Multiply each group of rows by its own matrix, as the experts of a mixture do.

    Rows `starts[g]` up to `starts[g + 1]` of the result are those of `x @ weights[g]`. Rows in no
    group are zeros. `starts` and `rows` are read on the device, so a graph serves any routing.
    Products are added up as in `matmul`.

    Args:
        x: A matrix `[tokens, K]` of `f16`, `bf16`, `f32` or `f64`.
        weights: The matrices `[groups, K, N]`, of the same dtype. A transposed view of
            `[groups, N, K]` is as fast.
        starts: Integers that never fall, one more than there are groups. A group may be empty.
        rows: If given, a vector of integers, and `x[rows]` takes the place of `x`. Entries that are
            in no group are ignored.
        epilogue: A function of scalars, `epilogue(total, *operands)`, as for `matmul`.
        operands: The epilogue's further arguments: numbers, or arrays that broadcast to the result.
        out: The array for the result. It may be in `operands`, but must overlap no other argument.

    Returns:
        A matrix with the dtype of `x`, N columns, and a row for each of `x` or of `rows`.

    Raises:
        ArgumentError: If the shapes or dtypes don't go together, `starts` or `rows` is a NumPy
            array with a bad entry, the epilogue can't take the operands, or `out` doesn't match the
            result or overlaps an input unsafely.
        CompileError: If the epilogue is not valid kernel code.
        KernelError: On the simulator and in checked mode, if `starts` falls or passes the result's
            ends, or `rows` names no row of `x`. Otherwise offsets are clamped, and such a row
            is NaN.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> x = np.array([[1, 2], [3, 4]], np.float32)
        >>> weights = np.array([[[1], [1]], [[0], [0]], [[10], [0]]], np.float32)
        >>> kaio.ops.grouped_matmul(x, weights, np.array([0, 1, 1, 2])).tolist()
        [[3.0], [30.0]]
        >>> starts, rows = np.array([0, 2, 2, 3]), np.array([1, 0, 0])
        >>> kaio.ops.grouped_matmul(x, weights, starts, rows=rows).tolist()
        [[7.0], [3.0], [10.0]]
    """
    if type(starts) is np.ndarray:
        _check_on_host(x, starts, rows)
    arguments = {"x": x, "weights": weights, "starts": starts, "rows": rows}
    return with_epilogue(GROUPED_MATMUL, arguments, out, epilogue, operands, False, False)


def _check_on_host(x: Any, starts: Any, rows: Any) -> None:
    """Refuse bad entries of NumPy arrays. `_results` refuses bad shapes and dtypes."""
    shapes: list[Any] = [getattr(each, "shape", ()) for each in (x, x if rows is None else rows)]
    if not (all(shapes) and starts.ndim == 1 and starts.size and starts.dtype.kind in "iu"):
        return
    if starts[0] < 0 or starts[-1] > shapes[1][0] or (starts[1:] < starts[:-1]).any():
        raise kaio.ArgumentError(
            f"{_NAME}: argument 'starts' must not fall, and must lie in 0 to {shapes[1][0]}, "
            f"but is {starts}"
        )
    if type(rows) is np.ndarray:
        check_indices(_NAME, "rows", rows[starts[0] : starts[-1]], shapes[0][0])


def _results(
    arguments: tuple[Any, ...], epilogue: Any, is_wide: bool, turned: bool
) -> list[Result]:
    """Only the backward asks for unrounded sums, or for each matrix of the weights `turned`."""
    x, weights, starts, rows, *operands = arguments
    check_epilogue(epilogue, tuple(operands))
    check_floats("x", x)
    if weights.dtype is not x.dtype:
        raise kaio.ArgumentError(
            f"argument 'x' has the dtype {x.dtype}, but 'weights' has {weights.dtype}: convert one"
        )
    if len(x.shape) != 2 or len(weights.shape) != 3 or x.shape[1] != weights.shape[1 + turned]:
        raise kaio.ArgumentError(
            "arguments 'x' and 'weights' must have the shapes [tokens, K] and [groups, K, N], but "
            f"have {x.shape} and {weights.shape}"
        )
    if weights.shape[0] == 0:
        raise kaio.ArgumentError("argument 'weights' has no groups, and needs at least one")
    check_integers("starts", starts)
    if starts.shape != (weights.shape[0] + 1,):
        raise kaio.ArgumentError(
            f"argument 'starts' must have the shape ({weights.shape[0] + 1},), with the start of "
            f"each group and the end of the last, but has {starts.shape}"
        )
    if rows is not None:
        if type(rows) is Number or len(rows.shape) != 1:
            raise kaio.ArgumentError("argument 'rows' must be an array with one axis, or None")
        check_integers("rows", rows)
    shape = (x if rows is None else rows).shape[0], weights.shape[2 - turned]
    if shape[0] > _MOST_ROWS:
        raise kaio.ArgumentError(f"there are {shape[0]} rows, and the most is {_MOST_ROWS}")
    check_operands(shape, *(each for each in operands if type(each) is View))
    return [Result(f32 if is_wide and x.dtype.bits == 16 else x.dtype, shape)]


def _plan(plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View], *options: Any) -> None:
    x, weights, starts, rows, *operands = arguments
    (out,), (epilogue, _, turned) = outputs, options
    extras = tuple(
        each.broadcast_to(out.shape) if type(each) is View else each for each in operands
    )
    product = Product(x, weights if turned else weights.T, out, extras)
    _launches.add_product(plan, product, starts, rows, epilogue)


def _backward(
    grad: Any,
    epilogue: Any,
    is_wide: bool,
    turned: bool,
    x: Any,
    weights: Any,
    starts: Any,
    rows: Any,
    wanted: frozenset[str],
    **operands: Any,
) -> dict[str, Any]:
    groups, found = {"starts": starts, "rows": rows}, {}
    factors = wanted & {"x", "weights"}
    if epilogue is not None:
        given = {"x": x, "weights": weights, **groups}
        totals = functools.partial(GROUPED_MATMUL, given, None, None, True, turned)
        if wanted - factors:  # rows that are in no group never saw the operands
            at = positions_along(grad)[:, None]
            grad = namespace(grad).where((at >= starts[0]) & (at < starts[-1]), grad, 0)
        names = wanted | {TOTAL} if factors else wanted
        found = epilogue_gradients(epilogue, grad, operands, names, totals)
        grad = found.pop(TOTAL, None)
    grad = astype(grad, x.dtype) if factors else None
    if "x" in wanted:
        given = {"x": grad, "weights": weights, "starts": starts, "rows": None}
        found["x"] = GROUPED_MATMUL(given, None, None, False, not turned)
        if rows is not None:
            # An empty array carries the number of rows, which may be symbolic.
            like = broadcast_to(grad[:0, :0].reshape(1, 0), (x.shape[0], 0))
            found["x"] = _ROW_SUMS({"grad": found["x"], **groups, "like": like}, None)
    if "weights" in wanted:
        # Store the gradient as the weights are stored. Autograd would copy it otherwise.
        by_columns = is_transposed(weights)
        made = _OUTER_PRODUCTS({"x": x, "grad": grad, **groups}, None, by_columns != turned)
        found["weights"] = made.swapaxes(1, 2) if by_columns else made
    return found


def _reads(wanted: frozenset[str], epilogue: Any, *_: Any) -> list[str] | None:
    if epilogue is not None:
        return None
    pairs = ("x", "weights"), ("weights", "x")
    return ["starts", "rows", *(other for name, other in pairs if name in wanted)]


def _outer_results(arguments: tuple[Any, ...], turned: bool) -> list[Result]:
    x, grad, starts, _ = arguments
    sizes = x.shape[1], grad.shape[1]
    return [Result(x.dtype, (starts.shape[0] - 1, *(sizes[::-1] if turned else sizes)))]


def _plan_outer_products(plan: Plan, arguments: Any, outputs: tuple[View], turned: bool) -> None:
    x, grad, starts, rows = arguments
    _launches.add_outer_products(plan, x, grad, starts, rows, turned, outputs[0])


_ARRAYS = "x", "weights", "starts"
GROUPED_MATMUL = PlannedOperator(
    _NAME,
    _results,
    _plan,
    arrays=_ARRAYS,
    no_overlap=(*_ARRAYS, "rows"),
    backward=Backward(_NAME, _backward, ["out"], options=3, takes_wanted=True, reads=_reads),
    autocast=("x", "weights"),
)
_OUTER_PRODUCTS = PlannedOperator(
    f"the backward of {_NAME}",
    _outer_results,
    _plan_outer_products,
)
_ROW_SUMS = PlannedOperator(
    f"the backward of {_NAME}",
    lambda given: [Result(given[0].dtype, (given[3].shape[0], given[0].shape[1]))],
    lambda plan, given, outs: _launches.add_row_sums(plan, *given[:3], *outs),
)

"""`kaio.ops.cross_entropy` and `linear_cross_entropy`."""

# mypy: disable-error-code="no-any-return"

from typing import Any, Literal

import kaio
from kaio._operators._options import as_float, plain
from kaio.ops._checks import check_indices
from kaio.ops._losses._cross_entropy import CROSS_ENTROPY
from kaio.ops._losses._linear import LINEAR_CROSS_ENTROPY
from kaio.ops._typing import AnyArray, ArrayT

Reduction = Literal["mean", "sum", "none"]


def cross_entropy(
    logits: AnyArray[ArrayT],
    targets: Any,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Compute `-log(softmax(logits))` at each row's target, with the classes on the last axis.

    Args:
        logits: An array of `f16`, `bf16`, `f32` or `f64`, with at least one class.
        targets: Integers, in the shape of `logits` without its last axis. One that is neither a
            class nor `ignore_index` gives its row a loss and a gradient of NaN.
        ignore_index: Rows with this target have no loss and no gradient, and are not read.
        label_smoothing: The share of each target that is spread evenly over all classes.
        reduction: `"mean"` over the rows that are not ignored, `"sum"`, or `"none"`.
        out: The array for the result. It must not overlap an input.

    Returns:
        An array of `f32`, or of `f64` for `f64` logits. It has no axes, or with `"none"` the shape
        of `targets`. As in torch, the mean of no rows is NaN.

    Raises:
        ArgumentError: If a shape, a dtype or an option is not as above, `targets` is a NumPy
            array with a target that is neither a class nor `ignore_index`, or `out` doesn't match
            the result or overlaps an input.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> logits = np.log([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]])
        >>> targets = np.array([0, 1, -100])
        >>> kaio.ops.cross_entropy(logits, targets, reduction="none").round(3).tolist()
        [0.693, 2.303, 0.0]
        >>> round(float(kaio.ops.cross_entropy(logits, targets)), 3)
        1.498
    """
    options = _options("cross_entropy", ignore_index, label_smoothing, reduction)
    _check_targets("cross_entropy", targets, logits, -1, options[0])
    return CROSS_ENTROPY({"logits": logits, "targets": targets}, out, *options)


def linear_cross_entropy(
    x: AnyArray[ArrayT],
    weight: Any,
    targets: Any,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Compute `cross_entropy(x @ weight.T, targets)`, with the logits of few tokens at a time.

    Args:
        x: An array of `f16`, `bf16`, `f32` or `f64`, whose last axis is the width.
        weight: A matrix of the same dtype, classes by width, as a torch `Linear` keeps it.
        targets: Integers, in the shape of `x` without its last axis. One that is neither a class
            nor `ignore_index` gives a loss and gradients of NaN.
        ignore_index: Tokens with this target have no loss, and their logits no gradient. As in
            torch, a NaN or an infinity in their rows of `x` still makes the weight's gradient NaN.
        label_smoothing: The share of each target that is spread evenly over all classes.
        reduction: `"mean"` over the tokens that are not ignored, `"sum"`, or `"none"`.
        out: The array for the result. It must not overlap an input.

    Returns:
        An array of `f32`, or of `f64` for an `f64` `x`. It has no axes, or with `"none"` the shape
        of `targets`.

    Raises:
        ArgumentError: If a shape, a dtype or an option is not as above, `targets` is a NumPy
            array with a target that is neither a class nor `ignore_index`, or `out` doesn't match
            the result or overlaps an input.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> x, weight = np.eye(2), np.log([[0.5, 0.9], [0.5, 0.1]])
        >>> round(float(kaio.ops.linear_cross_entropy(x, weight, np.array([0, 1]))), 3)
        1.498
    """
    options = _options("linear_cross_entropy", ignore_index, label_smoothing, reduction)
    _check_targets("linear_cross_entropy", targets, weight, 0, options[0])
    return LINEAR_CROSS_ENTROPY({"x": x, "weight": weight, "targets": targets}, out, *options)


def _options(op: str, ignore_index: Any, smoothing: Any, reduction: Any) -> tuple[int, float, str]:
    index, share = plain(ignore_index), as_float(op, "label_smoothing", smoothing)
    if type(index) is not int or not -(2**63) <= index < 2**63:
        raise kaio.ArgumentError(f"{op}: ignore_index must be an integer of 64 bits, not {index!r}")
    if not 0 <= share <= 1:
        raise kaio.ArgumentError(f"{op}: label_smoothing must be from 0 to 1, not {share}")
    if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
        raise kaio.ArgumentError(
            f"{op}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}"
        )
    return index, share, reduction


def _check_targets(op: str, targets: Any, classes: Any, axis: int, ignore_index: int) -> None:
    if len(shape := getattr(classes, "shape", ())):
        check_indices(op, "targets", targets, shape[axis], ignore_index)

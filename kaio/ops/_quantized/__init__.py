"""Products of 16-bit activations with weights of 4 or 8 bits."""

# mypy: disable-error-code="no-any-return"

import functools
from typing import Any

import kaio
from kaio import bf16, f16
from kaio._operators._call import out_names
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Splitting
from kaio._operators._views import Result, View
from kaio.ops._quantized._gradients import backward_of
from kaio.ops._quantized._launches import Projection, add_launches
from kaio.ops._quantized._weight import (
    FLOATS,
    Format,
    QuantizedWeight,
    checked_columns,
    require_array,
    split_weight,
)
from kaio.ops._typing import AnyArray, ArrayT


def quantized_matmul(
    x: AnyArray[ArrayT],
    weight: QuantizedWeight,
    *,
    bias: Any = None,
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Compute `x @ dequantize(weight) + bias` from the packed weight.

    Args:
        x: Activations of `f16` or `bf16`, with any leading axes and a last axis of size K.
        weight: A packed K by N matrix, from `quantize` or `pack_weight`.
        bias: A vector of N elements of `f16`, `bf16` or `f32`, or `None`.
        out: The array for the result. It must not overlap an input.

    Returns:
        An array with the dtype and leading axes of `x`, and a last axis of size N.

    Raises:
        ArgumentError: If a shape or dtype is not as above, `weight` is not a valid
            `QuantizedWeight`, or `out` doesn't match the result or overlaps an input.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> weight = kaio.ops.quantize(np.array([[7, 2], [1, -14]], np.float16), bits=4)
        >>> kaio.ops.quantized_matmul(np.array([[1, 2]], np.float16), weight).tolist()
        [[9.0, -26.0]]
    """
    arrays, form = split_weight("quantized_matmul", "weight", weight)
    return QUANTIZED_MATMUL({"x": x, **arrays, "bias": bias}, out, form)


def quantized_qkv(
    x: AnyArray[ArrayT],
    q: QuantizedWeight,
    k: QuantizedWeight,
    v: QuantizedWeight,
    *,
    bias: tuple[Any, Any, Any] | None = None,
    out: tuple[Any, Any, Any] | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Compute `quantized_matmul` of one input with three weights, in one launch for few tokens.

    Args:
        x: Activations of `f16` or `bf16`, with any leading axes and a last axis of size K.
        q: The packed weight of the query projection.
        k: That of the key projection. It may differ from `q` only in its number of columns.
        v: That of the value projection, likewise.
        bias: A tuple with a bias or `None` for each weight, or `None` for no biases.
        out: A tuple of three arrays for the results. They must not overlap each other or an input.

    Returns:
        The three products, in the order of the weights.

    Raises:
        ArgumentError: If the weights differ in their bits, their scales' dtype or having zero
            points, or for any reason that `quantized_matmul` gives.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> weights = [kaio.ops.quantize(np.full((2, n), 7, np.float16), 4) for n in (3, 1, 1)]
        >>> q, k, v = kaio.ops.quantized_qkv(np.array([1, 2], np.float16), *weights)
        >>> q.tolist(), k.tolist(), v.tolist()
        ([21.0, 21.0, 21.0], [21.0], [21.0])
    """
    biases = (None,) * 3 if bias is None else bias
    if not isinstance(biases, tuple | list) or len(biases) != 3:
        raise kaio.ArgumentError("quantized_qkv: bias must be a tuple of three, for q, k and v")
    arguments: dict[str, Any] = {"x": x}
    forms = []
    for n, (name, weight) in enumerate(zip("qkv", (q, k, v), strict=True)):
        arrays, form = split_weight("quantized_qkv", name, weight)
        arguments |= {**arrays, f"bias[{n}]": biases[n]}
        forms.append(form)
    return QUANTIZED_QKV(arguments, out, *forms)


def _by_weight(arguments: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """Group the arguments after `x` into the values, scales, zeros and bias of each weight."""
    return [arguments[at : at + 4] for at in range(1, len(arguments), 4)]


def _results(biases: dict[str, str], arguments: tuple[Any, ...], *forms: Format) -> list[Result]:
    x, results, kinds = arguments[0], [], {}
    if x.dtype not in (f16, bf16):
        raise kaio.ArgumentError(f"argument 'x' must be of f16 or bf16, not of {x.dtype}")
    for name, (*arrays, bias), form in zip(biases, _by_weight(arguments), forms, strict=True):
        (bits, rows), columns = form, checked_columns(name, tuple(arrays), form)
        if x.shape[-1:] != (rows,):
            raise kaio.ArgumentError(
                f"argument 'x' has the shape {x.shape}, but {name!r} is {rows} by {columns}: "
                "the inner sizes must be equal"
            )
        if bias is not None:
            require_array(biases[name], bias, FLOATS, (columns,))
        zeros = "no zeros" if arrays[2] is None else "zeros"
        kinds[name] = f"{bits} bits, scales of {arrays[1].dtype} and {zeros}"
        results.append(Result(x.dtype, (*x.shape[:-1], columns)))
    if len(set(kinds.values())) > 1:
        found = "; ".join(f"{name!r} has {kind}" for name, kind in kinds.items())
        raise kaio.ArgumentError(
            f"the weights must be of one kind, but {found}: call quantized_matmul for each"
        )
    return results


def _plan(plan: Plan, given: tuple[Any, ...], outputs: tuple[View, ...], *forms: Format) -> None:
    pairs = zip(_by_weight(given), outputs, strict=True)
    projections = [Projection._make((*arrays, out)) for arrays, out in pairs]
    add_launches(plan, given[0], projections, bits=forms[0][0])


def _op(name: str, biases: dict[str, str]) -> PlannedOperator:
    """Make an operator. `biases` maps each weight's argument name to that of its bias."""
    arrays = ["x", *(f"{each}.{part}" for each in biases for part in ("values", "scales"))]
    kept = [*arrays, *(f"{each}.zeros" for each in biases), *biases.values()]
    results = functools.partial(_results, biases)
    splitting = Splitting(dict.fromkeys(["x", *out_names(len(biases))], "... _"))
    backward = backward_of(name, biases)
    return PlannedOperator(
        name, results, _plan, arrays, kept, backward, splitting=splitting, autocast=("x",)
    )


QUANTIZED_MATMUL = _op("quantized_matmul", {"weight": "bias"})
QUANTIZED_QKV = _op("quantized_qkv", {"q": "bias[0]", "k": "bias[1]", "v": "bias[2]"})

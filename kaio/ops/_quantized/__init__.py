"""Products of 16-bit activations with weights of 4 or 8 bits."""

import functools
from typing import Any

import kaio
from kaio import bf16, f16
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result, View
from kaio.ops._quantized._launches import Projection, add_launches
from kaio.ops._quantized._weight import (
    FLOATS,
    Format,
    QuantizedWeight,
    checked_columns,
    require_array,
    taken_apart,
)


def quantized_matmul(x: Any, weight: QuantizedWeight, *, bias: Any = None, out: Any = None) -> Any:
    """Return `x @ dequantize(weight) + bias`, for an `x` of f16 or bf16 with any leading axes."""
    arrays, form = taken_apart("quantized_matmul", "weight", weight)
    return QUANTIZED_MATMUL({"x": x, **arrays, "bias": bias}, out, form)


def quantized_qkv(
    x: Any,
    q: QuantizedWeight,
    k: QuantizedWeight,
    v: QuantizedWeight,
    *,
    bias: tuple[Any, Any, Any] | None = None,
    out: tuple[Any, Any, Any] | None = None,
) -> tuple[Any, Any, Any]:
    """Return `quantized_matmul` of `x` with each of three weights, by one launch for few tokens.

    The weights may differ in their number of columns alone. A bias may be None.
    """
    biases = (None,) * 3 if bias is None else bias
    if not isinstance(biases, tuple | list) or len(biases) != 3:
        raise kaio.ArgumentError("quantized_qkv: bias must be a tuple of three, for q, k and v")
    arguments, forms = {"x": x}, []
    for n, (name, weight) in enumerate(zip("qkv", (q, k, v), strict=True)):
        arrays, form = taken_apart("quantized_qkv", name, weight)
        arguments |= {**arrays, f"bias[{n}]": biases[n]}
        forms.append(form)
    results: tuple[Any, Any, Any] = QUANTIZED_QKV(arguments, out, *forms)
    return results


def _each_weight(arguments: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """Return the values, scales, zeros and bias of each."""
    return [arguments[at : at + 4] for at in range(1, len(arguments), 4)]


def _results(biases: dict[str, str], arguments: tuple[Any, ...], *forms: Format) -> list[Result]:
    x, results, kinds = arguments[0], [], {}
    if x.dtype not in (f16, bf16):
        raise kaio.ArgumentError(f"argument 'x' must be of f16 or bf16, not of {x.dtype}")
    for name, (*arrays, bias), form in zip(biases, _each_weight(arguments), forms, strict=True):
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
    pairs = zip(_each_weight(given), outputs, strict=True)
    projections = [Projection._make((*arrays, out)) for arrays, out in pairs]
    add_launches(plan, given[0], projections, bits=forms[0][0])


def _op(name: str, biases: dict[str, str]) -> PlannedOperator:
    """`biases` gives the name of each weight's."""
    arrays = ["x", *(f"{each}.{part}" for each in biases for part in ("values", "scales"))]
    kept = [*arrays, *(f"{each}.zeros" for each in biases), *biases.values()]
    return PlannedOperator(name, functools.partial(_results, biases), _plan, arrays, kept)


QUANTIZED_MATMUL = _op("quantized_matmul", {"weight": "bias"})
QUANTIZED_QKV = _op("quantized_qkv", {"q": "bias[0]", "k": "bias[1]", "v": "bias[2]"})

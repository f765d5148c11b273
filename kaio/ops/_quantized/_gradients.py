"""The backward of the quantised products: the gradients of the activations and the biases."""

import functools
import operator
from typing import Any

import kaio
from kaio._operators._arrays import astype, is_f16, namespace, widened
from kaio._operators._backward import Backward
from kaio._operators._call import out_names
from kaio.ops._matmul import product
from kaio.ops._matmul._gradients import divisor_for, in_range_of_f16
from kaio.ops._quantized._packing import dequantize
from kaio.ops._quantized._weight import VERSION, Format, QuantizedWeight
from kaio.ops._reduce import sum_to_shape

_PARTS = "values", "scales", "zeros"


def _through_weight(grad: Any, arrays: list[Any], form: Format, dtype: Any, is_wide: bool) -> Any:
    (values, scales, zeros), scale = arrays, None
    if is_f16(grad) and not is_f16(scales) and 0 not in scales.shape:
        # f16 may not hold the weights. Rescale each column as the forward does, so that no level
        # of up to 255 overflows, and move its factor to the gradient.
        factors = divisor_for(namespace(grad).amax(abs(scales := widened(scales)), 0), 7)
        scales, (grad, scale) = scales / factors, in_range_of_f16(grad * factors)
    matrix = dequantize(QuantizedWeight._make((values, scales, zeros, *form, VERSION)), dtype)
    return product(grad[None], matrix, (False, True), is_wide, scale=scale)


def backward_of(op: str, biases: dict[str, str]) -> Backward:
    """`biases` maps the name of each weight, of which there are one or three, to its bias's."""

    def gradients(grads: Any, forms: Any, wanted: frozenset[str], saved: dict[str, Any]) -> Any:
        x, found, terms = saved["x"], {}, []
        for (name, bias), grad, form in zip(biases.items(), grads, forms, strict=True):
            if bias in wanted:
                found[bias] = sum_to_shape(grad, saved[bias].shape, saved[bias].dtype)
            if "x" in wanted:
                arrays = [saved[f"{name}.{part}"] for part in _PARTS]
                terms.append(_through_weight(grad, arrays, form, x.dtype, len(grads) > 1))
        if terms:
            found["x"] = astype(functools.reduce(operator.add, terms), x.dtype)[0]
        return found

    def of_one(grad: Any, form: Format, wanted: Any, **saved: Any) -> Any:
        return gradients([grad], [form], wanted, saved)

    def of_three(
        q: Any, k: Any, v: Any, of_q: Format, of_k: Format, of_v: Format, wanted: Any, **saved: Any
    ) -> Any:
        return gradients([q, k, v], [of_q, of_k, of_v], wanted, saved)

    def reads(wanted: frozenset[str], *forms: Format) -> list[str]:
        for path in wanted - {"x", *biases.values()}:
            raise kaio.ArgumentError(
                f"{op}: argument {path!r} needs a gradient, and a packed weight gets none: pass "
                "its .detach(), or its jax.lax.stop_gradient"
            )
        return [f"{name}.{part}" for name in biases for part in _PARTS]

    function = of_one if len(biases) == 1 else of_three
    return Backward(op, function, out_names(len(biases)), len(biases), True, reads)

"""The gradients that pass through an epilogue, to the sums and to its operands.

The forward keeps no sums, so the backward multiplies again if a derivative depends on them. It
first traces each derivative, since those of a bias or a residual need no kernel at all.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import attrs
import numpy as np

import kaio
from kaio._operators._arrays import is_f16, widened
from kaio._operators._options import named_type
from kaio._operators._views import Number
from kaio.ops._elementwise._gradients import ElementwiseBackward
from kaio.ops._elementwise._kernels import Work
from kaio.ops._matmul._work import sum_type
from kaio.ops._reduce import sum_to_shape

TOTAL = "total"
#: A derivative is 1, or is known without the sums, or depends on them.
Kind = Literal["one", "without sums", "with sums"]


@attrs.frozen
class _OnElements:
    """An epilogue as the function of an elementwise kernel."""

    epilogue: Callable[..., Any]
    is_number: tuple[bool, ...]

    def __call__(self, elements: Sequence[Any], numbers: Sequence[Any]) -> tuple[Any]:
        sources = list(elements), list(numbers)
        total, *operands = [sources[is_number].pop(0) for is_number in self.is_number]
        wide = sum_type(total.dtype)
        return (wide(self.epilogue(wide(total), *operands)),)


def _work(arguments: tuple[Any, ...], epilogue: Callable[..., Any]) -> Work:
    is_number = tuple(type(each) is Number for each in arguments)
    return Work(_OnElements(epilogue, is_number), (Any,) * sum(is_number))


_BACKWARD = ElementwiseBackward("matmul's epilogue", _work)


def epilogue_gradients(
    epilogue: Callable[..., Any],
    grad: Any,
    operands: dict[str, Any],
    wanted: Collection[str],
    totals: Callable[[], Any],
) -> dict[str, Any]:
    """Return the gradients of the `wanted` operands, and that of the sums if `TOTAL` is wanted."""
    values = {TOTAL: grad} | operands  # the gradient stands in for sums that are not read
    types = tuple(named_type(getattr(x, "dtype", grad.dtype)) for x in values.values())
    kinds = {
        name: _kind(epilogue, types, [*values].index(name)) for name in values if name in wanted
    }
    found = {
        name: sum_to_shape(grad, values[name].shape, values[name].dtype)
        for name, kind in kinds.items()
        if kind == "one"
    }
    if shapes := {name: values[name].shape for name in kinds if name not in found}:
        if "with sums" in kinds.values():
            values[TOTAL] = totals()
        elif TOTAL in shapes and is_f16(grad):  # the sums' gradient may be out of f16's range
            values[TOTAL] = widened(grad)
        found |= zip(shapes, _BACKWARD([grad], values, (epilogue,), shapes), strict=True)
    return found


def _kind(epilogue: Callable[..., Any], types: tuple[Any, ...], position: int) -> Kind:
    """The result is not cached, since a value that the epilogue captures may change."""
    try:
        code = _code(_probe(epilogue, types, position))
    except kaio.KaioError:  # a number may not be a float; the real compile reports any mistake
        return "with sums"
    if code == _code(_probe(_identity, types, 0)):
        return "one"
    loads = sum(form.startswith("ld.global") for form, *_ in code.elements())
    return "without sums" if loads == 1 else "with sums"


def _identity(total: Any, *operands: Any) -> Any:
    return total


@functools.lru_cache(256)
def _probe(epilogue: Callable[..., Any], types: tuple[Any, ...], position: int) -> Any:
    """Return a kernel that loads a gradient, and a sum too if one derivative needs that."""
    wide = sum_type(types[0])

    @kaio.kernel
    def derivative(totals: Any, grads: Any, operands: Any) -> None:
        pull_back = kaio.vjp(lambda *x: wide(epilogue(*x)), totals[0], *operands)[1]
        grads[1] = pull_back(grads[0])[position]

    array = np.zeros(2, wide.dtype)
    operands = tuple(wide if each.is_float else each for each in types[1:])
    return derivative.specialize(totals=array, grads=array, operands=operands)


def _code(probe: Any) -> Counter[tuple[Any, ...]]:
    """Count a probe's instructions, by their names and constants."""
    instructions = probe.ir().kernels[0].instructions()
    return Counter(
        (i.form.mnemonic, *[getattr(x, "bits", None) for x in i.operands]) for i in instructions
    )

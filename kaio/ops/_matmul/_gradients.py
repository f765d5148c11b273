"""The gradients of a product, which are products themselves."""

import math
from collections.abc import Callable, Collection
from typing import Any

from kaio import f16
from kaio._operators._arrays import astype, is_transposed, namespace, without_gradient
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Splitting
from kaio._operators._views import Result
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._reduce import sum_to_shape

#: `multiply(a, b, transposed, is_wide)`. `transposed` has a flag for each operand, and `is_wide`
#: asks for the sums before they are rounded to 16 bits.
Multiply = Callable[[Any, Any, tuple[bool, bool], bool], Any]


def operand_gradients(
    multiply: Multiply,
    grad: Any,
    a: Any,
    b: Any,
    transposed: tuple[bool, bool],
    wanted: Collection[str],
) -> dict[str, Any]:
    """Return the wanted gradients of "a" and "b". Each reads only the other operand's values."""
    grad, found = astype(grad, a.dtype), {}
    if b.ndim == 1:
        grad = grad[..., None]
    if a.ndim == 1:
        grad = grad[..., None, :]
    if b.ndim <= 2 < a.ndim and not (transposed[0] or is_transposed(a)):
        # In a linear layer both products take the rows of all batches. If merging them needs a
        # copy, this makes it once.
        grad = _as_rows(grad)
    if "a" in wanted:
        other = b[:, None] if b.ndim == 1 else b
        factors = (grad, False), (other, not transposed[1])
        found["a"] = _gradient(multiply, factors, a, transposed[0])
    if "b" in wanted:
        other = a[None] if a.ndim == 1 else _as_rows(a) if grad.ndim == 2 < a.ndim else a
        factors = (other, not transposed[0]), (grad, False)
        found["b"] = _gradient(multiply, factors, b, transposed[1])
    return found


def _divided(elements: Any, numbers: Any) -> tuple[Any]:
    grad, scale = elements
    return (grad * (1 / scale),)


#: It has no backward, since the gradient of the scaled values would underflow in its turn.
_TO_F16 = PlannedOperator(
    "the scaling of a gradient to f16",
    lambda given: [Result(f16, given[0].shape)],
    lambda plan, given, outs: add_elementwise(plan, Work(_divided), given, outs),
    splitting=Splitting({"*": "..."}, broadcasts=True, shaped_by=("grad",)),
)


def divisor_for(peaks: Any, bits: int) -> Any:
    """Return the powers of two that bring f32 magnitudes to `2**bits`, or to under twice that."""
    library = namespace(peaks)
    exponents = library.floor(library.log2(library.clip(peaks, 2.0**-100, None)))
    return library.where(library.isfinite(peaks), library.exp2(exponents - bits), 1.0)


def in_range_of_f16(grad: Any) -> tuple[Any, Any]:
    """Split an f32 gradient into a factor and values of f16, which then keep their digits."""
    if 0 in grad.shape:
        return astype(grad, namespace(grad).float16), None
    scale = divisor_for(abs(without_gradient(grad)).max(), 14)
    return _TO_F16({"grad": grad, "scale": scale}, None), scale


def _as_rows(x: Any) -> Any:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _gradient(multiply: Multiply, factors: Any, of: Any, was_transposed: bool) -> Any:
    """Multiply two factors, each an array and a flag that transposes it, into the shape of `of`."""
    (left, turns_left), (right, turns_right) = factors
    # Store the gradient as the operand is stored. Autograd would copy it otherwise, as it would
    # for the `weight.T` of every linear layer.
    by_columns = is_transposed(of)
    if by_columns != was_transposed:
        (left, turns_left), (right, turns_right) = (right, not turns_right), (left, not turns_left)
    if turns_left and not turns_right and left.shape[:-2] == right.shape[:-2]:
        left, right = _with_batch_in_rows(left, right, of.shape[:-2])
    batch = _common_batch(left, right)
    is_summed = bool(batch) and math.prod(batch) != math.prod(of.shape[:-2])
    product = multiply(left, right, (turns_left, turns_right), is_summed)
    if is_summed:
        product = sum_to_shape(product, (*of.shape[:-2], *product.shape[-2:]), of.dtype)
    return (product.swapaxes(-1, -2) if by_columns else product).reshape(of.shape)


def _common_batch(left: Any, right: Any) -> tuple[int, ...]:
    rank = max(left.ndim, right.ndim)
    first, second = ((1,) * (rank - x.ndim) + tuple(x.shape[:-2]) for x in (left, right))
    return tuple(m if n == 1 else n for n, m in zip(first, second, strict=True))


def _with_batch_in_rows(left: Any, right: Any, kept: tuple[int, ...]) -> tuple[Any, Any]:
    """Merge the last batch axes that are not in `kept` into the rows, which the product sums."""
    batch = tuple(left.shape[:-2])
    kept, at = (1,) * (len(batch) - len(kept)) + tuple(kept), len(batch)
    while at and kept[at - 1] == 1:
        at -= 1
    outer = (*batch[:at], *(1,) * (len(batch) - at), math.prod(left.shape[at:-1]))
    return left.reshape(*outer, left.shape[-1]), right.reshape(*outer, right.shape[-1])

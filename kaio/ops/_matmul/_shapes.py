"""NumPy's shape rules for a product, and its normal form for the kernels."""

from typing import NamedTuple

import kaio
from kaio import bf16, f16, f32, f64
from kaio._operators._views import Number, Shape, View, broadcast_shape

_DTYPES = (f16, bf16, f32, f64)


class Product(NamedTuple):
    """`out = a @ b.T`, so that both operands have K last. All have the same batch axes."""

    a: View
    b: View
    out: View
    #: The epilogue's operands, in the shape of `out`.
    extras: tuple[View | Number, ...]

    @property
    def T(self) -> "Product":
        """The same work, as the product that gives the transpose of `out`."""
        return Product(
            self.b, self.a, self.out.T, tuple(x.T if type(x) is View else x for x in self.extras)
        )

    @property
    def sizes(self) -> tuple[int, int, int]:
        """M, N and K."""
        return self.a.shape[-2], self.b.shape[-2], self.a.shape[-1]


def check_dtypes(a: View, b: View) -> None:
    if a.dtype is not b.dtype:
        raise kaio.ArgumentError(
            f"argument 'a' has the dtype {a.dtype}, but 'b' has {b.dtype}: convert one"
        )
    if a.dtype not in _DTYPES:
        raise kaio.ArgumentError(
            f"arguments 'a' and 'b' must be of f16, bf16, f32 or f64, not of {a.dtype}"
        )


def result_shape(a: View, b: View, *extras: View) -> Shape:
    shapes = f"argument 'a' has the shape {a.shape} and 'b' has {b.shape}"
    if not (a.shape and b.shape):
        raise kaio.ArgumentError(f"{shapes}, but each needs at least one axis")
    if a.shape[-1] != b.shape[-2:][0]:
        raise kaio.ArgumentError(
            f"{shapes}, whose inner sizes {a.shape[-1]} and {b.shape[-2:][0]} differ"
        )
    if (batch := broadcast_shape(a.shape[:-2], b.shape[:-2])) is None:
        raise kaio.ArgumentError(f"{shapes}, whose leading axes don't broadcast together")
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    check_operands(shape, *extras)
    return shape


def check_operands(shape: Shape, *extras: View) -> None:
    for extra in extras:
        if broadcast_shape(extra.shape, shape) != shape:
            raise kaio.ArgumentError(
                f"one of the operands has the shape {extra.shape}, which doesn't broadcast to the "
                f"result's {shape}"
            )


def as_product(a: View, b: View, out: View, extras: tuple[View | Number, ...]) -> Product:
    results = [out, *(each.broadcast_to(out.shape) for each in extras if type(each) is View)]
    if len(b.shape) == 1:
        b, results = b.with_new_axis(0), [each.with_new_axis(0) for each in results]
    if len(a.shape) == 1:
        a, results = a.with_new_axis(1), [each.with_new_axis(1) for each in results]
    batch = results[0].shape[:-2]
    a, b = (each.broadcast_to((*batch, *each.shape[-2:])) for each in (a, b.T))
    a, b, out, *rest = _with_fewest_axes(a, b, *results)
    return Product(a, b, out, tuple(rest.pop(0) if type(each) is View else each for each in extras))


def _with_fewest_axes(a: View, b: View, *results: View) -> list[View]:
    """Merge batch axes with each other, and into the rows of `a` where `b` is broadcast."""
    # Give b a broadcast axis in place of a's rows, so that all the arrays have the same axes.
    table = [a.axes()[:-1], [*b.axes()[:-2], (a.shape[-2], 0)], *(r.axes()[:-1] for r in results)]
    for at in reversed(range(len(a.shape) - 2)):
        pairs = [axes[at : at + 2] for axes in table]
        is_rows = at == len(table[0]) - 2
        if is_rows and table[1][at][1]:  # b differs between batches, even if a has one row
            continue
        if all(1 in (n, m) or outer == m * inner for (n, outer), (m, inner) in pairs):
            for axes, ((n, outer), (m, inner)) in zip(table, pairs, strict=True):
                axes[at : at + 2] = [(n * m, inner if m > 1 else outer)]
    table[1][-1] = b.axes()[-2]
    views = zip((a, b, *results), table, strict=True)
    return [view.with_axes([*axes, view.axes()[-1]]) for view, axes in views]

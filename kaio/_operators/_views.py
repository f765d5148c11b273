"""Arrays as a plan sees them: a shape and strides over one of a call's arrays, with no address."""

import math
from typing import Any, NamedTuple

from kaio._types._layout import Shape as Shape
from kaio._types._signature import VECTOR_BYTES as VECTOR_BYTES


class View(NamedTuple):
    #: The index of the array that it views, among a call's arguments, results and temporaries.
    slot: int
    dtype: Any
    shape: Shape
    #: In elements.
    strides: Shape
    #: Whether it starts at a multiple of VECTOR_BYTES.
    aligned: bool = True
    #: Its start, in elements from the start of that array.
    offset: int = 0

    @classmethod
    def dense(cls, slot: int, dtype: Any, shape: Shape) -> "View":
        """Return an array in C order."""
        return cls(slot, dtype, shape, tuple(math.prod(shape[n + 1 :]) for n in range(len(shape))))

    @property
    def T(self) -> "View":
        """This view with its last two axes swapped."""
        *batch, rows, columns = self.axes()
        return self.with_axes([*batch, columns, rows])

    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    def with_axes(self, axes: list[tuple[int, int]]) -> "View":
        return self._replace(shape=tuple(n for n, _ in axes), strides=tuple(s for _, s in axes))

    def with_new_axis(self, from_end: int) -> "View":
        axes = self.axes()
        axes.insert(len(axes) - from_end, (1, 0))
        return self.with_axes(axes)

    def sliced(self, axis: int, start: int, stop: int) -> "View":
        axes, moved = self.axes(), start * self.strides[axis]
        axes[axis] = stop - start, self.strides[axis]
        aligned = self.aligned and moved * self.dtype.itemsize % VECTOR_BYTES == 0
        return self.with_axes(axes)._replace(aligned=aligned, offset=self.offset + moved)

    def tidied(self) -> "View":
        """Normalise the unused strides of axes of size 1, which could make rows look unaligned."""
        if self.strides == View.dense(0, None, self.shape).strides:
            return self
        *outer, (columns, step) = self.axes()
        last = columns, step if columns > 1 else 1
        return self.with_axes([*((n, s * (n > 1)) for n, s in outer), last])

    def broadcast_to(self, shape: Shape) -> "View":
        own = [(1, 0)] * (len(shape) - len(self.shape)) + self.axes()
        return self.with_axes([(n, s * (was > 1)) for n, (was, s) in zip(shape, own, strict=True)])

    @property
    def has_dense_rows(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def has_aligned_rows(self) -> bool:
        """Whether each row is contiguous and starts at a multiple of VECTOR_BYTES."""
        unit = VECTOR_BYTES // self.dtype.itemsize
        steps = all(
            size == 1 or (step >= 0 and step % unit == 0) for size, step in self.axes()[:-1]
        )
        return self.aligned and self.has_dense_rows and steps


class Number(NamedTuple):
    """One of a call's numbers, whose value may differ from call to call."""

    slot: int
    type: type


class Result(NamedTuple):
    dtype: Any
    shape: Shape


Argument = View | Number | None


def broadcast_shape(*shapes: Shape) -> Shape | None:
    """Return the shape that NumPy would broadcast these to, or None if they are incompatible."""
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:  # no sets or max(), since under torch.compile the sizes may be symbolic
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                return None
    return tuple(result)

"""The annotations of a kernel's parameters, as static checkers see them.

Inside a kernel the tracer supplies the objects, so these classes are never instantiated.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, Self, TypeAlias, TypeVar, overload

if TYPE_CHECKING:
    from types import EllipsisType
    from typing import SupportsIndex

    import typing_extensions
    from numpy.typing import NDArray

    # The default makes a bare `Array` valid under strict checking.
    T = typing_extensions.TypeVar("T", default=Any)

    _Many: TypeAlias = "Array[Any] | list[Any] | tuple[Any, ...] | NDArray[Any]"
    _Indices: TypeAlias = "Array[int] | Array[bool] | list[int] | NDArray[Any]"
    _AxisIndex: TypeAlias = SupportsIndex | slice | EllipsisType | _Indices | None
    _Index: TypeAlias = _AxisIndex | tuple[_AxisIndex, ...]
    _Axes: TypeAlias = int | tuple[int, ...] | None
    #: What can be assigned to a view. `Sequence[Any]` would let a string through.
    _Values: TypeAlias = Sequence[T] | _Many
else:
    T = TypeVar("T")

CONST_MARK = "kaio.Const"

Const: TypeAlias = Annotated[T, CONST_MARK]
"""Annotates a parameter whose value is fixed at compile time, as in `size: Const[int]`.

The argument may be any hashable value, and the kernel is compiled once for each. `1`, `1.0` and
`True` are different values. The type in brackets is only for type checkers.
"""


class Array(Generic[T]):
    """Annotates a kernel's array parameter: `Array[f32]` is a vector of `f32` with any stride.

    `Array[T]`, with a `TypeVar`, takes any dtype, which must be the same wherever `T` appears. A
    bare `Array` takes any dtype and any rank.

    In a kernel, an array is indexed as in NumPy, with integers, slices, `None` and `...`. The
    result is an element or a view. A number or a sequence that is assigned to a view is broadcast.
    NumPy's operators, and methods such as `sum`, `max`, `dot`, `copy` and `astype`, compute on
    small views within one thread.

    Attributes:
        shape: The size of each axis.
        size: The number of elements.
        ndim: The number of axes.
        itemsize: The bytes in an element.
        dtype: The elements' scalar type, such as `kaio.f32`.
    """

    if TYPE_CHECKING:
        shape: tuple[int, ...]
        size: int
        ndim: int
        itemsize: int
        dtype: Any

        @overload
        def __getitem__(self, index: int) -> T: ...
        @overload
        def __getitem__(self, index: slice | EllipsisType) -> Self: ...
        @overload
        def __getitem__(self, index: _Index) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: _Index, value: T | _Values[T]) -> None: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[T]: ...
        def __array__(self) -> NDArray[Any]: ...  # NumPy's functions ask for it

        @overload
        def __add__(self, other: float, /) -> Self: ...
        @overload
        def __add__(self, other: _Many, /) -> Any: ...  # broadcasting may add axes
        def __add__(self, other: Any, /) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __lshift__ = __rshift__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__

        def __truediv__(self, other: float | _Many, /) -> Any: ...

        __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = __truediv__

        def __eq__(self, other: object, /) -> Any: ...
        def __ne__(self, other: object, /) -> Any: ...
        def __matmul__(self, other: _Many, /) -> Any: ...

        __rmatmul__ = dot = __matmul__

        def __neg__(self) -> Self: ...

        __pos__ = __abs__ = __invert__ = copy = __neg__

        @overload
        def sum(self) -> T: ...
        @overload
        def sum(self, axis: _Axes = None, *, keepdims: bool = False) -> Any: ...
        def sum(self, axis: Any = None, *, keepdims: bool = False) -> Any: ...

        prod = min = max = sum

        def mean(self, axis: _Axes = None, *, keepdims: bool = False) -> Any: ...

        any = all = argmin = argmax = mean

        def var(self, axis: _Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Any: ...

        std = var

        def cumsum(self, axis: int | None = None) -> Any: ...

        cumprod = argsort = squeeze = cumsum

        def flatten(self) -> "Array[T]": ...

        ravel = flatten

        def astype(self, dtype: Any, *, copy: bool = True) -> Any: ...
        def clip(
            self, min: float | _Many | None = None, max: float | _Many | None = None
        ) -> Self: ...
        def diagonal(self, offset: int = 0) -> Any: ...
        def fill(self, value: T) -> None: ...
        def item(self) -> T: ...
        def repeat(self, repeats: int, axis: int | None = None) -> Any: ...
        def round(self, decimals: int = 0) -> Self: ...
        def sort(self, axis: int = -1) -> None: ...
        def swapaxes(self, axis1: int, axis2: int, /) -> Self: ...
        def take(self, indices: int | _Indices, axis: int | None = None) -> Any: ...
        def tolist(self) -> list[Any]: ...
        def trace(self) -> Any: ...
        def transpose(self, *axes: int | Sequence[int]) -> Self: ...

        def reshape(self, *shape: int | Sequence[int]) -> Any:
            """View a contiguous array in another shape of the same size.

            Args:
                *shape: The sizes, or one tuple of them. One may be -1, and is then worked out.

            Returns:
                A view of the same memory.

            Raises:
                CompileError: If the array is not known to be contiguous, or if constant sizes
                    don't multiply to its size.
            """

        def load(
            self, index: int | tuple[int, ...], n: int, /, fill: T | None = None
        ) -> tuple[T, ...]:
            """Read consecutive elements, with the widest vector load that their alignment allows.

            Args:
                index: The first element's index, which is a tuple if there are several axes. On
                    the last axis it must be a multiple of `n`, and not negative.
                n: The number of elements, known at compile time.
                fill: What the elements past the end of the last axis read as, converted as in a
                    store. It may be a run-time value. Without it, the array must have all `n`.

            Returns:
                The elements.

            Raises:
                CompileError: If `index` lacks an axis, or is a constant that breaks those rules,
                    or if `fill` is not a number that the array can hold.
                KernelError: In the simulator and in checked mode, if `index` breaks those rules
                    or is out of bounds. With `fill`, it may be past the end of the last axis.
            """
            ...

        def store(
            self, index: int | tuple[int, ...], values: Sequence[T], partial: bool = False
        ) -> None:
            """Write consecutive elements, with the widest vector store that their alignment allows.

            Args:
                index: The first element's index, which is a tuple if there are several axes. On
                    the last axis it must be a multiple of `len(values)`, and not negative.
                values: The elements.
                partial: Whether to leave out the elements past the end of the last axis. It is
                    known at compile time.

            Raises:
                CompileError: If `index` lacks an axis, or is a constant that breaks those rules.
                KernelError: In the simulator and in checked mode, if `index` breaks those rules
                    or is out of bounds. With `partial`, it may be past the end of the last axis.
            """

        @property
        def T(self) -> Self:
            """A view with the axes in reverse order."""
            ...


class Array2D(Array[T]):
    """Annotates an array of two axes with any strides, as in `Array2D[f32]`. See `Array`."""

    if TYPE_CHECKING:
        shape: tuple[int, int]

        @overload  # type: ignore[override]
        def __getitem__(self, index: tuple[int, int]) -> T: ...
        @overload
        def __getitem__(self, index: int | tuple[int, slice] | tuple[slice, int]) -> Array[T]: ...
        @overload
        def __getitem__(self, index: slice | tuple[slice, slice]) -> Self: ...
        @overload
        def __getitem__(self, index: _Index) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __iter__(self) -> Iterator[Array[T]]: ...  # type: ignore[override]


class Array3D(Array[T]):
    """Annotates an array of three axes with any strides, as in `Array3D[f32]`. See `Array`."""

    if TYPE_CHECKING:
        shape: tuple[int, int, int]

        @overload  # type: ignore[override]
        def __getitem__(self, index: tuple[int, int, int]) -> T: ...
        @overload
        def __getitem__(self, index: tuple[int, int]) -> Array[T]: ...
        @overload
        def __getitem__(self, index: int) -> Array2D[T]: ...
        @overload
        def __getitem__(self, index: _Index) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __iter__(self) -> Iterator[Array2D[T]]: ...  # type: ignore[override]


class Array4D(Array[T]):
    """Annotates an array of four axes with any strides, as in `Array4D[f32]`. See `Array`."""

    if TYPE_CHECKING:
        shape: tuple[int, int, int, int]

        @overload  # type: ignore[override]
        def __getitem__(self, index: tuple[int, int, int, int]) -> T: ...
        @overload
        def __getitem__(self, index: tuple[int, int, int]) -> Array[T]: ...
        @overload
        def __getitem__(self, index: tuple[int, int]) -> Array2D[T]: ...
        @overload
        def __getitem__(self, index: int) -> Array3D[T]: ...
        @overload
        def __getitem__(self, index: _Index) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __iter__(self) -> Iterator[Array3D[T]]: ...  # type: ignore[override]


RANKS: dict[type, int] = {Array: 1, Array2D: 2, Array3D: 3, Array4D: 4}

"""The annotations of a kernel's parameters, as static checkers see them.

Inside a kernel the tracer supplies the objects, so these classes are never instantiated.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, Self, TypeAlias, TypeVar, overload

if TYPE_CHECKING:
    import typing_extensions

    # The default makes a bare `Array` valid under strict checking.
    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

CONST_MARK = "kaio.Const"

#: `Const[int]` is a parameter whose value is fixed at compile time. To a checker it is an int.
Const: TypeAlias = Annotated[T, CONST_MARK]


class Array(Generic[T]):
    """`Array[f32]` is a vector with any stride. A bare `Array` has any dtype and any rank."""

    if TYPE_CHECKING:
        shape: tuple[int, ...]
        size: int
        ndim: int
        dtype: type[T]

        @overload
        def __getitem__(self, index: int) -> T: ...
        @overload
        def __getitem__(self, index: slice) -> Self: ...
        @overload
        def __getitem__(self, index: tuple[int | slice, ...]) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: int | tuple[int, ...], value: T) -> None: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[T]: ...
        def reshape(self, *shape: int | tuple[int, ...]) -> "Array[Any]": ...
        def load(self, index: int | tuple[int, ...], n: int) -> tuple[T, ...]: ...
        def store(self, index: int | tuple[int, ...], values: Sequence[T]) -> None: ...
        @property
        def T(self) -> Self: ...


class Array2D(Array[T]):
    """An array of two axes, with any strides."""

    if TYPE_CHECKING:
        shape: tuple[int, int]

        @overload  # type: ignore[override]
        def __getitem__(self, index: tuple[int, int]) -> T: ...
        @overload
        def __getitem__(self, index: int | tuple[int, slice] | tuple[slice, int]) -> Array[T]: ...
        @overload
        def __getitem__(self, index: slice | tuple[slice, slice]) -> Self: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __iter__(self) -> Iterator[Array[T]]: ...  # type: ignore[override]


class Array3D(Array[T]):
    """An array of three axes, with any strides."""

    if TYPE_CHECKING:
        shape: tuple[int, int, int]

        @overload  # type: ignore[override]
        def __getitem__(self, index: tuple[int, int, int]) -> T: ...
        @overload
        def __getitem__(self, index: tuple[int, int]) -> Array[T]: ...
        @overload
        def __getitem__(self, index: int) -> Array2D[T]: ...
        @overload
        def __getitem__(self, index: slice | tuple[int | slice, ...]) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __iter__(self) -> Iterator[Array2D[T]]: ...  # type: ignore[override]


class Array4D(Array[T]):
    """An array of four axes, with any strides."""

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
        def __getitem__(self, index: slice | tuple[int | slice, ...]) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __iter__(self) -> Iterator[Array3D[T]]: ...  # type: ignore[override]


RANKS: dict[type, int] = {Array: 1, Array2D: 2, Array3D: 3, Array4D: 4}

"""Tells type checkers that an op returns the kind of array that it was given.

Operators return `Any`, so the ops' modules turn off mypy's `no-any-return`. A `cast` would add a
function call to every op.
"""

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    import typing_extensions

    class _CudaArray(Protocol):
        @property
        def __cuda_array_interface__(self) -> Any: ...

    class _JaxArray(Protocol):
        @property
        def sharding(self) -> Any: ...

    # NumPy's arrays are left out of the bound so that they get the default: their static type has
    # a dtype and a rank, which an op's result need not share. `float` is for scalars in a kernel.
    ArrayT = typing_extensions.TypeVar(  # type: ignore[misc]
        "ArrayT", bound=_CudaArray | _JaxArray | float, default=np.ndarray[Any, Any]
    )
else:
    ArrayT = TypeVar("ArrayT")

#: An op's array argument. If NumPy's arrays are mixed with others, the result is of the other kind.
AnyArray: TypeAlias = ArrayT | np.ndarray[Any, Any]

"""A small array in one thread's registers, which can be indexed and written as NumPy's can."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import attrs
import numpy as np

from kaio._types._dtypes import ScalarType, boolean, i32
from kaio.dsl._core._refusal import NeedsConstant, Refusal, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value, constant, semantics
from kaio.dsl._flow._mutation import after_store
from kaio.dsl._flow._state import current
from kaio.dsl._memory._addressing import as_index, position
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import storable

#: A thread has 255 registers, and an operation needs some for its operands and its result.
MOST_ELEMENTS = 64

#: A NumPy array whose items are scalars of a kernel, or positions in a list of those.
Grid = np.ndarray[Any, Any]


def grid_of(items: Iterable[Any], shape: tuple[int, ...]) -> Grid:
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)


def check_size(shape: tuple[int, ...]) -> None:
    if not 0 < math.prod(shape) <= MOST_ELEMENTS:
        raise Refusal(
            f"a thread computes on arrays of 1 to {MOST_ELEMENTS} elements, and this has the shape "
            f"{shape}\nLoop over its elements."
        )


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """Untraced code, such as `math.prod`, reaches the kernel's operators through these."""
    function = getattr(operator, f"__{name}__")
    return lambda a, b: semantics().call(function, *((b, a) if reflected else (a, b)))


@attrs.frozen(eq=False, repr=False)
class ThreadArray(TracedObject):
    """A view of `storage`. As a list, that is carried through branches and loops, aliases and all.

    The items of `storage` have one dtype, and none is weakly typed.
    """

    varying = ("storage", "choice")
    public = ("T", "dtype", "itemsize", "ndim", "shape", "size")

    storage: list[Any]
    shape: tuple[int, ...]
    #: Each element's position in `storage`. After a run-time index there is a run of them for each
    #: value that `choice` can have.
    places: tuple[int, ...]
    choice: Value | None = None

    @classmethod
    def of(cls, values: Grid) -> "ThreadArray":
        check_size(values.shape)
        return cls(values.ravel().tolist(), values.shape, tuple(range(values.size)))

    @property
    def dtype(self) -> ScalarType:
        known = (each for each in self.storage if type(each) is Value)
        return usable(next(known, self.storage[0])).dtype  # type: ignore[no-any-return]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "ThreadArray":
        return self.viewed(np.transpose)  # type: ignore[no-any-return]

    def _runs(self) -> Grid:
        return np.reshape(self.places, (-1, *self.shape))

    def viewed(self, rearrange: Callable[[Grid], Any]) -> Any:
        """Apply a function that only moves elements. The result is a view if NumPy's would be."""
        runs = self._runs()
        # NumPy decides by the strides whether it can make a view, so give it the real ones.
        first = _with_strides(runs[0])
        moved = [rearrange(each) for each in (first, *runs[1:])]
        view = ThreadArray(
            self.storage, np.shape(moved[0]), (*np.ravel(moved).tolist(),), self.choice
        )
        if not view.shape:
            return view.values()[()]
        check_size(view.shape)
        return view if np.may_share_memory(moved[0], first) else ThreadArray.of(view.values())

    def values(self) -> Grid:
        """Return the elements as they are now."""
        columns = np.reshape(self.places, (-1, self.size)).T.tolist()
        return grid_of(map(self._read, columns), self.shape)

    def _read(self, places: list[int]) -> Any:
        value = usable(self.storage[places[0]])
        for number, place in enumerate(places[1:], 1):
            value = integers.select(self._is_chosen(number), usable(self.storage[place]), value)
        return value

    def _is_chosen(self, number: int) -> Value:
        assert self.choice is not None
        return integers.compare("eq", self.choice, constant(number, i32))

    def assign(self, values: Grid, where: Grid | None = None) -> None:
        """Write values, which are broadcast. `where` has a run-time truth for each element."""
        while values.ndim > self.ndim and len(values) == 1:
            values = values[0, ...]
        dtype, trace = self.dtype, current()
        items = [storable(each, dtype) for each in np.broadcast_to(values, self.shape).flat]
        if where is not None:
            items = [*map(integers.select, where.flat, items, self.values().flat)]
        for at, place in enumerate(self.places):
            number, item = at // self.size, items[at % self.size]
            if self.choice is not None:
                item = integers.select(self._is_chosen(number), item, usable(self.storage[place]))
            self.storage[place] = item
            after_store(trace, self.storage, place)

    def _indexed(self, key: Any) -> "tuple[ThreadArray, bool]":
        """Return the elements that a key names, and whether NumPy would copy them."""
        parts = [*key] if type(key) is tuple else [key]
        choice, options = self.choice, list[Iterable[Any]]()
        for at, part in enumerate(parts):
            if type(part) is not Value or part.is_constant:
                options.append([_constant_key(part)])
                continue
            axis = sum(_axes_taken(each, parts, self.ndim) for each in parts[:at])
            if axis >= self.ndim:
                raise IndexError(f"too many indices for {self.describe_in_kernel()}")
            length = self.shape[axis]
            number = conversion(position("this array", axis, as_index(part), length), i32)
            choice = number if choice is None else choice * length + number
            options.append(range(length))
        keys = [*itertools.product(*options)]
        runs = [run[each] for run in self._runs() for each in keys]
        is_copy = any(isinstance(each, list | tuple | np.ndarray | bool) for each in keys[0])
        places = (*np.ravel(runs).tolist(),)
        return ThreadArray(self.storage, np.shape(runs[0]), places, choice), is_copy

    def __getitem__(self, key: Any) -> Any:
        part, is_copy = self._indexed(key)
        if not part.shape:
            return part.values()[()]
        check_size(part.shape)
        return ThreadArray.of(part.values()) if is_copy else part

    def set(self, key: Any, values: Grid) -> None:
        if type(key) is ThreadArray and key.dtype is boolean and values.size == 1:
            if key.shape != self.shape:
                raise IndexError(f"a mask of the shape {key.shape} can't index one of {self.shape}")
            self.assign(values, key.values())
        elif (part := self._indexed(key)[0]).size:
            part.assign(values)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def describe_in_kernel(self) -> str:
        return f"an array of {self.dtype} with the shape {self.shape}"

    def containers(self) -> tuple[Any, ...]:
        return (self.storage,)

    def named_leaves(self, name: str) -> Iterable[tuple[str, Any]]:
        return [(name, self.storage)] if self.size == len(self.storage) else []

    def printed(self) -> Any:
        return tuple(each.printed() if type(each) is ThreadArray else each for each in self)

    def python_type(self) -> type:
        return np.ndarray

    def is_instance(self, classes: Any) -> bool:
        return issubclass(np.ndarray, classes)

    def _not_a_number(self, *_: Any, **__: Any) -> NoReturn:
        raise Refusal(
            f"this is {self.describe_in_kernel()}, and one number is needed here\n"
            "Index it, or reduce it with .any(), .all(), .sum() or the like."
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise Refusal(
            "this function is not available for an array of run-time values\nWrite it as a loop."
        )

    __bool__ = __int__ = __float__ = __index__ = __str__ = _not_a_number
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __hash__ = None  # type: ignore[assignment]

    def __copy__(self) -> "ThreadArray":
        return ThreadArray.of(self.values())

    def __deepcopy__(self, memo: Any) -> "ThreadArray":
        return self.__copy__()


def _with_strides(places: Grid) -> Grid:
    """Return the same positions, in an array that lies in memory as they do."""
    first = int(places.flat[0])
    steps = [
        int(np.take(places, min(1, length - 1), axis).flat[0]) - first
        for axis, length in enumerate(places.shape)
    ]
    memory = np.arange(places.max() + 1)
    strides = [step * memory.itemsize for step in steps]
    return np.lib.stride_tricks.as_strided(memory[first:], places.shape, strides)


def _constant_key(part: Any) -> Any:
    if type(part) is slice:
        return slice(*map(_constant_key, (part.start, part.stop, part.step)))
    if type(part) is Value and part.is_constant:
        return part.const
    if isinstance(part, Value | TracedObject):
        raise NeedsConstant(
            "a thread's array takes run-time integers as indices, but no run-time slices or "
            "arrays\nIndex one element at a time, or choose with np.where."
        )
    return part


def _axes_taken(part: Any, parts: list[Any], ndim: int) -> int:
    if part is Ellipsis:
        return ndim - sum(_axes_taken(e, parts, ndim) for e in parts if e is not Ellipsis)
    if isinstance(part, list | np.ndarray) and np.asarray(part).dtype == bool:
        return np.ndim(part)
    return part is not None

"""A small array in one thread's registers, which can be indexed and written as NumPy's can."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

import attrs
import numpy as np

from kaio._types._dtypes import ScalarType, boolean, i32
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._refusal import NeedsConstant, Refusal, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value, constant, semantics
from kaio.dsl._flow._mutation import after_array_store
from kaio.dsl._flow._state import current
from kaio.dsl._memory._addressing import as_index, position
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import storable, typed
from kaio.dsl._scalar._reports import fail_if

#: A thread has 255 registers, and an operation needs some for its operands and its result.
MOST_ELEMENTS = 64

#: A NumPy array whose items are scalars of a kernel, or positions in a list of those.
Grid = np.ndarray[Any, Any]


def grid_of(items: Iterable[Any], shape: tuple[int, ...]) -> Grid:
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)


def check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise Refusal(
            f"a thread computes on arrays of up to {MOST_ELEMENTS} elements, and this has the "
            f"shape {shape}\nLoop over its elements."
        )


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """Untraced code, such as `math.prod`, reaches the kernel's operators through these."""
    function = getattr(operator, f"__{name}__")
    return lambda a, b: semantics().call(function, *((b, a) if reflected else (a, b)))


class Memory(NamedTuple):
    """What an array is on the paths where it is a view of memory."""

    view: ArrayValue
    #: Whether this is such a path.
    is_view: Value
    #: The shape that the view must have. Its elements then match those of the array's storage.
    shape: tuple[int, ...]


@attrs.frozen(eq=False, repr=False)
class ThreadArray(TracedObject):
    """A view of `storage`. As a list, that is carried through branches and loops, aliases and all.

    The items of `storage` have one dtype, and none is weakly typed.
    """

    varying = ("storage", "choice", "memory")
    public = ("T", "dtype", "itemsize", "ndim", "shape", "size")

    storage: list[Any]
    shape: tuple[int, ...]
    #: Each element's position in `storage`. After a run-time index there is a run of them for each
    #: value that `choice` can have.
    places: tuple[int, ...]
    choice: Value | None = None
    memory: Memory | None = None

    @classmethod
    def of(cls, values: Grid, dtype: ScalarType) -> "ThreadArray":
        check_size(values.shape)
        storage = values.ravel().tolist() or [constant(0, dtype)]  # an empty one has a dtype too
        return cls(storage, values.shape, tuple(range(values.size)))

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

    @property
    def is_whole(self) -> bool:
        """Whether it has all of its storage, in order."""
        is_shaped = self.memory is None or self.memory.shape == self.shape
        return is_shaped and self.places == tuple(range(len(self.storage)))

    def can_merge_with(self, other: "ThreadArray") -> bool:
        ours, theirs = (
            (e.shape, e.places, len(e.storage), e.choice is None, e.memory and e.memory.shape)
            for e in (self, other)
        )
        return ours == theirs

    def _runs(self) -> Grid:
        return np.array(self.places, int).reshape(-1 if self.size else 1, *self.shape)

    def viewed(self, rearrange: Callable[[Grid], Any]) -> Any:
        """Apply a function that only moves elements. The result is a view if NumPy's would be."""
        runs = self._runs()
        # NumPy decides by the strides whether it can make a view, so give it the real ones.
        first = _with_strides(runs[0]) if self.size else runs[0]
        moved = [rearrange(each) for each in (first, *runs[1:])]
        view = attrs.evolve(self, shape=np.shape(moved[0]), places=(*np.ravel(moved).tolist(),))
        if not view.shape:
            return view.values()[()]
        check_size(view.shape)
        return view if np.may_share_memory(moved[0], first) else view.__copy__()

    def values(self) -> Grid:
        """Return the elements as they are now."""
        held = self._held()
        return grid_of((self._chosen(held[at :: self.size]) for at in range(self.size)), self.shape)

    def _held(self) -> tuple[Any, ...]:
        """Return what is at each of `places`."""
        own = tuple(usable(self.storage[place]) for place in self.places)
        return _loaded(self.memory, self._keys(), own) if self.memory else own

    def _keys(self) -> tuple[Any, ...]:
        assert self.memory is not None
        keys = [*np.ndindex(self.memory.shape)]
        return tuple(keys[place % len(keys)] for place in self.places)

    def _chosen(self, options: tuple[Any, ...]) -> Any:
        value = options[0]
        for number, option in enumerate(options[1:], 1):
            value = integers.select(self._is_chosen(number), option, value)
        return value

    def _is_chosen(self, number: int) -> Value:
        assert self.choice is not None
        return integers.compare("eq", self.choice, constant(number, i32))

    def assign(self, values: Grid) -> None:
        """Write values, which are broadcast."""
        while values.ndim > self.ndim and len(values) == 1:
            values = values[0, ...]
        dtype = self.dtype
        items = [storable(each, dtype) for each in np.broadcast_to(values, self.shape).flat]
        for at, place in enumerate(self.places):
            number, item = at // self.size, items[at % self.size]
            is_chosen = constant(True, boolean) if self.choice is None else self._is_chosen(number)
            if self.memory:
                _store_if(self.memory.is_view & is_chosen, self.memory, self._keys()[at], item)
            if self.choice is not None:
                item = integers.select(is_chosen, item, usable(self.storage[place]))
            self.storage[place] = item
        after_array_store(current(), self.storage)

    def _indexed(self, key: Any) -> "tuple[ThreadArray, bool]":
        """Return the elements that a key names, and whether NumPy would copy them."""
        parts = [*key] if type(key) is tuple else [key]
        choice, options = self.choice, list[Iterable[Any]]()
        for at, part in enumerate(parts):
            if type(part) is not Value or part.is_constant:
                options.append([self._constant_key(part)])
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
        return attrs.evolve(self, shape=np.shape(runs[0]), places=places, choice=choice), is_copy

    def _constant_key(self, part: Any) -> Any:
        if type(part) is slice:
            return slice(*map(self._constant_key, (part.start, part.stop, part.step)))
        if type(part) is Value and part.is_constant:
            return part.const
        if isinstance(part, Value | TracedObject):
            refusal = NeedsConstant(
                "this array is in registers, so it takes no run-time slices\n"
                "Copy it into np.empty(shape) or kaio.local(dtype, shape), or choose with np.where."
            )
            made = current().made_arrays.get(id(self.storage))
            refusal.array_makers = frozenset([made.maker] if made else [])
            raise refusal
        return part

    def __getitem__(self, key: Any) -> Any:
        part, is_copy = self._indexed(key)
        if not part.shape:
            return part.values()[()]
        check_size(part.shape)
        return part.__copy__() if is_copy else part

    def set(self, key: Any, values: Grid) -> None:
        self._indexed(key)[0].assign(values)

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
        return ThreadArray.of(self.values(), self.dtype)

    def __deepcopy__(self, memo: Any) -> "ThreadArray":
        return self.__copy__()


def _tested_view(memory: Memory) -> ArrayValue:
    for size, wanted in zip(memory.view.shape, memory.shape, strict=True):
        message = f"this array has the shape {memory.shape} on other paths, and here a size of "
        fail_if(typed(size) != wanted, "fault", message, typed(size))
    return memory.view


@device_function
def _loaded(memory: Any, keys: Any, own: Any) -> Any:
    if memory.is_view:
        view = _tested_view(memory)
        return tuple([conversion(view[key], own[0].dtype) for key in keys])
    return own


@device_function
def _store_if(condition: Any, memory: Any, key: Any, item: Any) -> None:
    if condition:
        _tested_view(memory)[key] = item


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


def _axes_taken(part: Any, parts: list[Any], ndim: int) -> int:
    if part is Ellipsis:
        return ndim - sum(_axes_taken(e, parts, ndim) for e in parts if e is not Ellipsis)
    if isinstance(part, list | np.ndarray) and np.asarray(part).dtype == bool:
        return np.ndim(part)
    return part is not None

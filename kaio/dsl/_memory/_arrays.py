"""Arrays and views, as they exist while a kernel is traced."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import attrs
import numpy as np

from kaio._types._dtypes import ScalarType, boolean, i64, u32
from kaio._types._hints import RANKS, Array
from kaio._types._sizes import LONGEST_FIXED, Axis
from kaio.dsl._core._axes import needs_constants
from kaio.dsl._core._builder import builder
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._origins import Multiply, PendingAddress
from kaio.dsl._core._refusal import UNSET, Poison, Refusal, usable
from kaio.dsl._core._traced_object import LoopMerger, Merger, Name, TracedArray, TracedObject
from kaio.dsl._core._value import Value, constant, is_number, trailing_zeros
from kaio.dsl._core._weak import FLOAT64, PYTHON
from kaio.dsl._memory import _access, _vectors
from kaio.dsl._memory._addressing import as_index, locate, position
from kaio.dsl._memory._slices import slice_axis, slice_or_window, whole_length
from kaio.dsl._scalar._promote import Number, describe, is_typed, storable, typed
from kaio.dsl._scalar._reports import check, fail_if

Extents = tuple[Any, ...]


def contiguous_strides(shape: Sequence[Any]) -> Extents:
    strides: list[Any] = [1]
    for extent in reversed(shape[1:]):
        strides.insert(0, strides[0] * extent)
    return tuple(strides)


def constant_sizes(sizes: Sequence[Any], what: str) -> tuple[int, ...]:
    """Return integers that must be known now. `what` names them for the error."""
    if unknown := [each.reg for each in sizes if type(each) is Value and each.reg]:
        raise needs_constants(
            f"{what} is known only when the kernel runs, and Python needs it here\nLoop over it "
            "with a `for` statement, index it, or unpack it as in `x, y, z = a[i]`.",
            unknown,
        )
    return tuple(map(operator.index, sizes))


def _is_sequence(item: Any) -> bool:
    return isinstance(item, tuple | list | range) or (
        isinstance(item, np.ndarray) and item.ndim > 0
    )


def _is_typed(key: Any) -> bool:
    return type(key) is Value and not key.is_constant and is_typed(key)


def _same(a: Number, b: Number) -> bool:
    if isinstance(a, Value) and isinstance(b, Value):
        if type(a.origin) is Multiply and type(b.origin) is Multiply and a.reg != b.reg:
            return all(map(_same, a.origin, b.origin))  # as an argument's stride, worked out again
        return a.reg == b.reg and a.const == b.const
    return not isinstance(a, Value) and not isinstance(b, Value) and a == b


def _is_unchanged(a: Number, b: Number) -> bool:
    return a is b or (type(a) is type(b) is not Value and bool(a == b))


class Identity(NamedTuple):
    """Numbers an array, so that `is` can work on one that was chosen at run time."""

    #: Each new array or view has the next number. One that was chosen has a run-time number.
    number: Any
    #: The highest that the number can be.
    newest: int


def _new_identity() -> Identity:
    code = builder()
    code.arrays_made += 1
    return Identity(code.arrays_made, code.arrays_made)


@attrs.frozen(eq=False, repr=False)
class ArrayValue(TracedObject):
    """A strided view of memory. Sizes and strides are Python integers or i64 values."""

    public = ("T", "dtype", "itemsize", "load", "ndim", "reshape", "shape", "size", "store")

    name: str
    dtype: ScalarType
    space: str
    base: Value
    offset: int
    shape: Extents
    #: In elements.
    steps: Extents
    #: The arguments or allocations that it may be a view of.
    roots: frozenset[str]
    writable: bool = True
    #: It is a captured table of f64. At a Python integer index, an element is then weakly typed,
    #: as the `np.float64` is that an unrolled loop reads on the host.
    holds_python_floats: bool = False
    #: The run-time sizes that come from slices such as `i : i + 3`, each with the length asked for.
    windows: tuple[tuple[Value, int], ...] = ()
    #: The run-time sizes that were chosen or cut from others, each with the arguments' axes that
    #: decide it.
    deciders: tuple[tuple[Value, frozenset[Axis]], ...] = ()
    #: It lies in the row of an argument whose index is `global_idx.x`. Only a backward looks.
    is_own: bool = False
    #: None if `is` can't tell which array this is.
    identity: Identity | None = attrs.field(init=False, factory=_new_identity)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def is_small(self) -> bool:
        """Whether 32 bits hold each size, and the distance between any two elements."""
        return builder().large_arrays.isdisjoint(self.roots)

    @property
    def is_contiguous(self) -> bool:
        """Whether it is known to be in C order, with no gaps."""
        return all(map(_same, self.steps, contiguous_strides(self.shape)))

    @property
    def T(self) -> "ArrayValue":
        return attrs.evolve(self, shape=self.shape[::-1], steps=self.steps[::-1])

    def describe_in_kernel(self) -> str:
        return f"a {self.ndim}-d {self.space} array of {self.dtype}"

    def attribute_in_kernel(self, name: str) -> Any:
        value = self.dtype.itemsize if name == "itemsize" else getattr(self, name, UNSET)
        if value is UNSET:
            raise AttributeError(
                f"an array has no attribute {name!r} in a kernel\nWrite it as a loop."
            )
        return value

    def named_leaves(self, name: str) -> Iterable[tuple[str, Any]]:
        return [(name, self.base)]

    def printed(self) -> Any:
        if math.prod(self.constant_shape()) > LONGEST_FIXED:
            raise Refusal(f"can't print the whole of {self.name}\nPrint its elements in a loop.")
        return tuple(each.printed() if self.ndim > 1 else each for each in self)

    def sequence_length(self) -> Any:
        return self.shape[0]

    def python_type(self) -> type:
        return np.ndarray

    def is_instance(self, classes: Any) -> bool:
        if isinstance(classes, type) and classes in RANKS:
            return classes is Array or RANKS[classes] == self.ndim
        return issubclass(np.ndarray, classes)

    def is_same_object(self, other: "ArrayValue") -> Value | None:
        if not (self.identity and other.identity):
            return None
        first, second = typed(self.identity.number, u32), typed(other.identity.number, u32)
        same = first == second
        # A launch may pass one array for two parameters, which only their addresses can show.
        arguments: list[Any] = builder().arguments
        for p in (each for each in arguments if each.roots <= self.roots):
            for q in (each for each in arguments if each.roots <= other.roots and each is not p):
                are_those = (first == p.identity.number) & (second == q.identity.number)
                same |= are_those & _same_view(p, q)
        return same

    def merge(
        self, versions: Sequence["ArrayValue"], merger: Merger, name: Name, tracked: bool = True
    ) -> Any:
        """Merge views of one dtype, space and rank. Unless `tracked`, `is` can't tell which."""
        if len({(each.dtype, each.space, each.ndim) for each in versions}) > 1:
            return UNSET

        def extents(rows: Iterable[Extents]) -> Extents:
            return tuple(
                column[0]
                if all(_is_unchanged(column[0], each) for each in column)
                else merger.scalar([n if type(n) is Value else typed(n, i64) for n in column])
                for column in zip(*rows, strict=True)
            )

        # Constant offsets go into the address, so that moving a view costs one register.
        shifted = any(each.offset != self.offset for each in versions)
        shape = extents(each.shape for each in versions)
        deciders = tuple(
            (size, frozenset[Axis]().union(*(e._axes_of(e.shape[at]) for e in versions)))
            for at, size in enumerate(shape)
            if type(size) is Value
        )
        merged = attrs.evolve(
            self,
            deciders=deciders,
            name=self.name if all(each.name == self.name for each in versions) else name(),
            base=merger.scalar([_shifted(each) if shifted else each.base for each in versions]),
            offset=0 if shifted else self.offset,
            shape=shape,
            steps=extents(each.steps for each in versions),
            roots=frozenset().union(*(each.roots for each in versions)),
            windows=self.windows if all(e.windows is self.windows for e in versions) else (),
            writable=all(each.writable for each in versions),
            is_own=all(each.is_own for each in versions),
            holds_python_floats=all(each.holds_python_floats for each in versions),
        )
        identity, known = None, [each.identity for each in versions if each.identity]
        if tracked and len(known) == len(versions):
            number = merger.scalar([typed(each.number, u32) for each in known])
            identity = Identity(number, max(each.newest for each in known))
        object.__setattr__(merged, "identity", identity)
        return merged

    def carry(self, versions: Sequence["ArrayValue"], loop: LoopMerger, name: Name) -> Any:
        _, old, new = versions
        if new.roots & loop.allocated:
            loop.changed = True
            return Poison(
                f"{name()} can't be used here: it was allocated in an earlier trip of the loop, "
                "and each trip reuses that memory\nAllocate both arrays before the loop."
            )
        # A view made in the loop is a new object in each trip, so one number can't identify it.
        tracked = new.identity is not None and new.identity.newest <= loop.arrays_before
        merged = self.merge(versions, loop, name, tracked)
        if merged is not UNSET:
            loop.changed |= not tracked and old.identity is not None
            loop.changed |= (merged.roots, merged.writable) != (old.roots, old.writable)
            loop.changed |= merged.is_own != old.is_own
            # The last pass may have kept a constant offset that has now moved into the address.
            loop.changed |= merged.offset != old.offset
        return merged

    def reshape(self, *shape: Any) -> "ArrayValue":
        """View a contiguous array in another shape of the same size. One size may be -1."""
        if len(shape) == 1 and isinstance(shape[0], tuple | list):
            shape = tuple(shape[0])
        if not self.is_contiguous:
            raise Refusal(
                f"{self.name} is not known to be contiguous, so it can't be reshaped in place\n"
                "Index it with its own axes, pass a contiguous array, or copy it with .flatten()."
            )
        sizes: list[Any] = [as_index(extent, "a size") for extent in shape]
        sizes = [typed(extent, i64) if isinstance(extent, Value) else extent for extent in sizes]
        free = [at for at, extent in enumerate(sizes) if isinstance(extent, int) and extent < 0]
        if not sizes or len(free) > 1:
            raise Refusal("a shape needs at least one size, and at most one of them can be -1")
        if free:
            sizes[free[0]] = self.size // math.prod(sizes[: free[0]] + sizes[free[0] + 1 :])
        total, wanted = typed(self.size, i64), typed(math.prod(sizes), i64)
        differs = total != wanted
        if differs.const:
            raise Refusal(f"can't reshape {self.name} of size {total} to a size of {wanted}")
        check(differs, "fault", f"can't reshape {self.name} of size ", total, " to ", wanted)
        return attrs.evolve(self, shape=tuple(sizes), steps=contiguous_strides(sizes))

    def rearranged(self, indices: Sequence[np.ndarray[Any, Any]]) -> Any:
        """Return the view with these evenly spaced indices, given as an array for each axis."""
        shape, first = indices[0].shape, tuple(int(each.flat[0]) for each in indices)
        if not shape:
            return self[first]

        def step(axis: int) -> Any:
            seconds = (int(each.take(min(1, shape[axis] - 1), axis).flat[0]) for each in indices)
            terms = zip(first, seconds, self.steps, strict=True)
            return sum((b - a) * stride for a, b, stride in terms if a != b)

        return attrs.evolve(
            self._view(first), shape=shape, steps=tuple(map(step, range(len(shape))))
        )

    def __getitem__(self, key: Any) -> Any:
        view = self._view(key)
        if self.holds_python_floats and any(map(_is_typed, key if type(key) is tuple else [key])):
            view = attrs.evolve(view, holds_python_floats=False)
        if view.shape:
            return view
        (value,) = _access.load(self._with_indices(view.pointer(), key), self.dtype)
        return value.but(weak=PYTHON | FLOAT64) if view.holds_python_floats else value

    def __setitem__(self, key: Any, item: Any) -> None:
        view = self._view(key)
        if not view.shape:
            pointer = self._with_indices(view.pointer(writing=True), key)
            _access.store(pointer, [storable(item, self.dtype)])
        elif is_number(usable(item)):
            _fill(view, item)
        else:
            view._assign(item)

    def _with_indices(self, pointer: _access.Pointer, key: Any) -> _access.Pointer:
        """Only valid indices are accessed, which tells range analysis that they are small."""
        keys = (key if isinstance(key, tuple) else [key]) if self.is_small else []
        wide = [k.reg for k in keys if type(k) is Value and k.reg and k.dtype.bits == 64]
        return pointer._replace(indices=wide)

    def _assign(self, items: Any) -> None:
        """Assign a sequence, which is broadcast as in NumPy."""
        rank, first = 0, items
        while _is_sequence(first):
            rank, first = rank + 1, first[0] if len(first) else 0
        if not is_number(usable(first)):
            advice = "Copy the elements in a loop."
            if isinstance(first, TracedArray):
                advice = f"Write it with .store({self.name}, at)."
            raise Refusal(f"can't assign {describe(first)} to a part of {self.name}\n{advice}")
        if rank < self.ndim or len(items) == 1:
            if rank > self.ndim:
                self[...] = items[0]
            else:
                _fill(self, items if rank < self.ndim else items[0])
            return
        differs = typed(self.shape[0]) != len(items)
        if rank > self.ndim:
            raise Refusal(f"these values have {rank} axes, and this part of {self.name} has fewer")
        if differs.const:
            raise Refusal(f"can't assign {len(items)} values to {self.shape[0]} elements")
        check(differs, "fault", f"can't assign {len(items)} values to ", typed(self.shape[0]))
        for at, each in enumerate(items):
            self[at] = each

    def is_at(self, key: Any, view: "ArrayValue") -> bool:
        """Whether `self[key]` is certain to be this very view."""
        own = self._view(key)
        ours, theirs = ((e.dtype, e.space, e.ndim, e.offset) for e in (own, view))
        numbers = ((e.base, *e.shape, *e.steps) for e in (own, view))
        return ours == theirs and all(map(_same, *numbers))

    def element(self, key: Any, writing: bool = False) -> _access.Pointer:
        """Return the address of one element."""
        view = self._view(key)
        if view.shape:
            raise Refusal(f"{self.name} has {self.ndim} axes, and needs an index for each here")
        return view.pointer(writing)

    def pointer(self, writing: bool = False) -> _access.Pointer:
        """Return the address of the first element."""
        if writing and not self.writable:
            refusal = Refusal(
                f"{self.name} is a NumPy array that the kernel captured, so it is read-only\n"
                "Pass it as an argument to write to it."
            )
            refusal.array_makers = frozenset(builder().table_makers.get(self.roots, ()))
            raise refusal
        return _access.Pointer(self.space, self.base, self.offset, self.roots, is_own=self.is_own)

    def load(self, index: Any, count: Any, fill: Any = None) -> tuple[Value, ...]:
        """Return `count` consecutive elements of the last axis, with any `fill` past its end."""
        return _vectors.load(self, index, count, fill)

    def store(self, index: Any, values: Any, partial: Any = False) -> None:
        """Store consecutive elements of the last axis, and if `partial`, only up to its end."""
        _vectors.store(self, index, values, partial)

    def _view(self, key: Any) -> "ArrayValue":
        keys = list(key) if isinstance(key, tuple) else [key]
        used = sum(each is not None and each is not Ellipsis for each in keys)
        if used > self.ndim or sum(each is Ellipsis for each in keys) > 1:
            raise Refusal(f"too many indices: {self.name} is {self.describe_in_kernel()}")
        axis, is_small, windows, deciders = 0, self.is_small, self.windows, self.deciders
        terms: list[tuple[Value | int, Number]] = []
        index: Value | int
        shape: list[Any] = []
        steps: list[Any] = []
        for each in keys:
            if each is None or each is Ellipsis:
                end = axis if each is None else axis + self.ndim - used
                shape += [1] if each is None else self.shape[axis:end]
                steps += [0] if each is None else self.steps[axis:end]
                axis = end
                continue
            extent, step = self.shape[axis], self.steps[axis]
            if isinstance(each, slice):
                take = slice_or_window if is_small and builder().options.sizes else slice_axis
                index, length, stride = take(each, extent)
                shape.append(length)
                if type(length) is Value and (whole := whole_length(each)):
                    windows += ((length, whole),)
                elif type(length) is Value and Value not in map(type, (each.start, each.stop)):
                    deciders += ((length, self._axes_of(extent)),)
                steps.append(step * stride)
            else:
                index = position(self.name, axis, as_index(each), extent, is_small=is_small)
            terms.append((index, step))
            axis += 1
        base, moved = locate(self.base, terms, self.dtype.itemsize, is_small)
        sizes, strides = (*shape, *self.shape[axis:]), (*steps, *self.steps[axis:])
        offset = self.offset + moved
        return attrs.evolve(
            self,
            base=base,
            offset=offset,
            shape=sizes,
            steps=strides,
            windows=windows,
            deciders=deciders,
            is_own=self.is_own or (bool(keys) and self._is_own_row(keys[0])),
        )

    def _is_own_row(self, index: Any) -> bool:
        code = builder()
        if not code.global_indices or type(index) is not Value:
            return False
        is_global = any(index.reg is each for each in code.global_indices)
        return is_global and any(self is each for each in code.arguments)

    def __len__(self) -> int:
        return self.constant_shape(1)[0]

    def constant_shape(self, axes: int | None = None) -> tuple[int, ...]:
        """Return the sizes of the first few axes, or of all, for code that must know them."""
        sizes = [*map(self._whole, self.shape[:axes])]
        try:
            return constant_sizes(sizes, f"the shape of this part of {self.name}")
        except Refusal as refusal:
            refusal.axes = refusal.axes or frozenset[Axis]().union(*map(self._axes_of, sizes))
            raise

    def _axes_of(self, size: Any) -> frozenset[Axis]:
        if type(size) is Value and size.reg and (axis := builder().axes.get(size.reg)):
            return frozenset([axis])
        return next((axes for each, axes in self.deciders if each is size), frozenset())

    def _whole(self, size: Any) -> Any:
        """Take a window to have its full length. Another would give a wrong result, so test it."""
        whole = next((count for length, count in self.windows if length is size), None)
        if whole is None:
            return size
        builder().note_inexact("window")
        message = f"this slice of {self.name} must have all {whole} of its elements, and has "
        fail_if(size != whole, "fault", message, size)
        return whole

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def _not_a_number(self, *_: Any, **__: Any) -> NoReturn:
        raise Refusal(
            f"{self.name} is a whole array, and one number is needed here\n"
            f"Index it, as in {self.name}[i]."
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise Refusal(
            f"this function is not available for the array `{self.name}`, whose elements are known "
            "only when the kernel runs\nWrite it as a loop."
        )

    __bool__ = __float__ = __index__ = __neg__ = __abs__ = _not_a_number
    __array_ufunc__ = _not_a_number
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = _not_a_number
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __matmul__ = __contains__ = _not_a_number
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __str__ = _not_a_number
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{self.name}: {self.describe_in_kernel()}>"

    def __copy__(self) -> NoReturn:
        raise Refusal(
            f"{self.name} can't be copied whole\nUse its method .copy(), or a kaio.local array."
        )

    def __deepcopy__(self, memo: Any) -> NoReturn:
        self.__copy__()


def _shifted(array: ArrayValue) -> Value:
    """Stand for a view's address plus its offset, until `source_value` adds them on its path."""
    base = array.base
    shifted = Value(base.dtype, None, None, zeros=min(base.zeros, trailing_zeros(array.offset)))
    shifted.origin = PendingAddress(base, constant(array.offset, base.dtype))
    return shifted


def _same_view(a: ArrayValue, b: ArrayValue) -> Value:
    if (a.dtype, a.ndim) != (b.dtype, b.ndim):
        return constant(False, boolean)
    pairs = zip((*a.shape, *a.steps), (*b.shape, *b.steps), strict=True)
    return functools.reduce(operator.and_, (x == y for x, y in pairs), a.base == b.base)


@device_function
def _fill(view: Any, value: Any) -> None:
    for at in range(len(view)):
        view[at] = value

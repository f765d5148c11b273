"""The protocol for every traced value other than a scalar: arrays, pairs, tiles and fragments.

The tracer knows these types only through `TracedObject`, so a new one is one subclass. Usually that
is a frozen attrs class that sets `varying` and `public` and defines `describe_in_kernel`. Operators
and indexing are Python's own special methods. `tests/dsl/core/complex_pair.py` is an example.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, Protocol, Self

import attrs

from kaio.dsl._core._refusal import UNSET, Poison, Refusal
from kaio.dsl._core._value import Value, is_number

#: Gives the name of the variable being merged. It is slow, so it is called only for messages.
Name = Callable[[], str]


class Merger(Protocol):
    """Merges what several run-time paths hold. Each method takes one item for each path."""

    def slot(self, items: Sequence[Any], name: Name) -> Any:
        """Merge objects of any kind, giving poison if they conflict."""

    def scalar(self, items: list[Any]) -> Any:
        """Merge numbers into a register of their own, giving UNSET if their types conflict."""


class LoopMerger(Merger, Protocol):
    """Merges a loop's three states: before it, at the top of a trip, and at the trip's end."""

    #: Set this to have the loop's body traced again. Registers that change set it by themselves.
    changed: bool
    #: The memory that the body allocates.
    allocated: frozenset[str]
    #: How many arrays and views were made before the loop.
    arrays_before: int


class TracedObject:
    """An immutable object that holds run-time values, which are its *leaves*."""

    __slots__ = ()
    #: The attrs fields that hold the leaves. The other fields are fixed at compile time.
    varying: ClassVar[tuple[str, ...]] = ()
    #: The only attributes that a kernel can reach.
    public: ClassVar[tuple[str, ...]] = ()
    # Makes a NumPy scalar leave an operator to this object's methods.
    __array_ufunc__: ClassVar[Any] = None

    def describe_in_kernel(self) -> str:
        """Return its kind for messages, with an article: "a tile of f16"."""
        raise NotImplementedError

    def leaves(self) -> tuple[Any, ...]:
        """Return its run-time parts. Each is a number, a tuple or another traced object."""
        return tuple(getattr(self, field) for field in self.varying)

    def rebuild(self, leaves: Sequence[Any]) -> Self:
        """Return a copy with other leaves."""
        return attrs.evolve(self, **dict(zip(self.varying, leaves, strict=True)))  # type: ignore[misc]

    def named_leaves(self, name: str) -> Iterable[tuple[str, Any]]:
        """Return the names for its registers in the PTX, if it is assigned to variable `name`."""
        names = [f"{name}_{field}" for field in self.varying] if self.varying[1:] else [name]
        return zip(names, self.leaves(), strict=False)

    def containers(self) -> tuple[Any, ...]:
        """Return the mutable containers in it, which are carried through branches and loops."""
        return ()

    def can_merge_with(self, other: Self) -> bool:
        """Whether the two agree in every field that is no leaf and has `eq=True`."""
        fields = attrs.fields(type(self))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.eq and field.name not in self.varying]
        alike = (getattr(self, name) == getattr(other, name) for name in fixed)
        return bool(self.varying) and all(alike)

    def merge(self, versions: Sequence[Self], merger: Merger, name: Name) -> Any:
        """Return one object for the `versions` of a branch's paths, or UNSET if they conflict."""
        if not all(map(self.can_merge_with, versions)):
            return UNSET
        columns = zip(*(each.leaves() for each in versions), strict=True)
        leaves = [merger.slot(column, name) for column in columns]
        return UNSET if Poison in map(type, leaves) else self.rebuild(leaves)

    def another(self) -> Self:
        """Stand for what a loop that assigns to its variable may make of it, to save a pass."""
        return self

    def carry(self, versions: Sequence[Self], loop: LoopMerger, name: Name) -> Any:
        """Like `merge`, for the top of a run-time loop."""
        return self.merge(versions, loop, name)

    def attribute_in_kernel(self, name: str) -> Any:
        """Return an attribute that a kernel reads."""
        if name not in self.public and not name.startswith("__"):
            raise AttributeError(
                f"{self.describe_in_kernel()} has no attribute {name!r}\n"
                f"It has {', '.join(self.public)}."
            )
        return getattr(self, name)

    def printed(self) -> Any:
        """Return the `Text` or the tuple that `print` shows, or None to show its `repr`."""

    def sequence_length(self) -> Any:
        """Return its length, perhaps a run-time one, if a run-time loop can index it."""

    def is_same_object(self, other: Self) -> Value | None:
        """Return `self is other`, if this type works that out at run time."""

    def python_type(self) -> type:
        """Return what `type()` gives in a kernel."""
        return type(self)

    def is_instance(self, classes: Any) -> bool:
        """Return what `isinstance()` gives in a kernel."""
        return isinstance(self, classes)

    def apply_maths(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function of `math` or a ufunc, of which this is one of the `args`."""
        return NotImplemented

    def __dir__(self) -> tuple[str, ...]:
        return self.public

    def __repr__(self) -> str:
        return f"<{self.describe_in_kernel()}>"

    def __getitem__(self, key: Any) -> Any:
        raise Refusal(f"{self.describe_in_kernel()} can't be indexed")

    def __setitem__(self, key: Any, item: Any) -> None:
        raise Refusal(f"the items of {self.describe_in_kernel()} can't be assigned to")

    def __iter__(self) -> Iterator[Any]:
        raise Refusal(f"{self.describe_in_kernel()} is not a sequence")


def _operator(op: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: "TracedNumber", other: Any) -> Any:
        if not is_arithmetic(other):
            return NotImplemented
        operand = self.as_operand(other)
        return operand.operate(op, self) if reflected else self.operate(op, operand)

    return method


class TracedNumber(TracedObject):
    """A traced object with arithmetic, whose leaves are scalars or other such numbers.

    It gets `+`, `-`, `*` and `/` from `operate`, `a * b + c` calls `fma`, and shuffles move it.
    A subclass also defines `__neg__`, which a fused subtraction needs.
    """

    __slots__ = ()

    #: Ends the message for an operation that needs one number, such as `if x:`.
    not_a_scalar: ClassVar[str] = "is several numbers, and this needs one"

    def as_operand(self, item: Any) -> Self:
        """Convert a scalar or a traced number to this type, or raise a Refusal."""
        raise NotImplementedError

    def operate(self, op: str, other: Self) -> Self:
        """Apply "add", "sub", "mul" or "truediv"."""
        raise NotImplementedError

    def fma(self, factor: Any, addend: Any) -> Any:
        """Return `self * factor + addend`, with as few roundings as the type allows."""
        return self * factor + addend

    def _refuse(self, *_: Any) -> NoReturn:
        raise Refusal(f"{self.describe_in_kernel()} {self.not_a_scalar}")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    # Python's defaults for the first three would quietly give a wrong answer.
    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __float__ = __int__ = __str__ = __pow__ = _refuse
    __hash__ = object.__hash__


def is_arithmetic(item: Any) -> bool:
    """Whether this is a scalar or a traced number."""
    return is_number(item) or isinstance(item, TracedNumber)


def sequence_length(item: Any) -> Any:
    """Return the length of a traced object that a run-time loop can index, and else None."""
    return item.sequence_length() if isinstance(item, TracedObject) else None


class TracedArray(TracedObject):
    """A traced object to which the functions of scalars apply, element by element.

    NumPy's other functions reach it through `__array_function__`.
    """

    __slots__ = ()

    def elementwise(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Apply a pure function of scalars to some operands, of which this is one."""
        raise NotImplementedError

    def zeros(self) -> Self:
        """Return what a 0 becomes where its path joins this object's."""
        raise NotImplementedError

    def kept_as(self, dtype: Any) -> Self:
        """Return what a variable that keeps a narrow integer type holds, once it is given this."""
        raise NotImplementedError

    def add_product(self, a: Any, b: Any) -> Any:
        """Return `self + a @ b`."""
        raise NotImplementedError


def traced_array(items: Iterable[Any]) -> TracedArray | None:
    """Return the first of these that is a `TracedArray`."""
    return next((each for each in items if isinstance(each, TracedArray)), None)

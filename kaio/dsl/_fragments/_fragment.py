"""`kaio.Fragment`: the methods and operators that users see."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from kaio._types._dtypes import ScalarType, i64, scalar_type
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import traced_array
from kaio.dsl._core._value import constant, is_number
from kaio.dsl._flow._guesses import another_like
from kaio.dsl._flow._reading import captured_table
from kaio.dsl._fragments import _accesses as accesses
from kaio.dsl._fragments import _elementwise as elementwise
from kaio.dsl._fragments import _matrices as matrices
from kaio.dsl._fragments import _monoids as monoids
from kaio.dsl._fragments import _numpy as numpy
from kaio.dsl._fragments._crossings import to_threads
from kaio.dsl._fragments._distributed import Distributed
from kaio.dsl._fragments._index_arithmetic import operated
from kaio.dsl._fragments._planning._emission import phase
from kaio.dsl._fragments._reducing_methods import Axes, Reductions
from kaio.dsl._python._calls import call
from kaio.dsl._python._comparisons import compare
from kaio.dsl._python._operators import binary, unary
from kaio.dsl._scalar._promote import describe, number, weakness
from kaio.dsl._tensor_cores._requirements import flag

#: NumPy's functions that are also methods, as they are of its arrays.
_AS_FUNCTIONS = ("copy", "dot", "repeat", "round", "squeeze", "swapaxes", "take")


def unwrapped(item: Any) -> Any:
    """Replace the fragments in an argument with their data."""
    if type(usable(item)) in (tuple, list):
        return type(item)(map(unwrapped, item))
    return item.data if type(item) is Fragment else item


def wrapped(item: Any) -> Any:
    if type(item) in (tuple, list):
        return type(item)(map(wrapped, item))
    return Fragment(item) if type(item) is Distributed else item


def _from_elements(result: Any, operands: Sequence[Any]) -> Any:
    def is_narrow(each: Any) -> bool:
        if type(each) is Fragment:
            return each.is_exact or each.dtype.bits < 32
        return is_number(each) and bool(weakness(number(each)) or number(each).dtype.bits < 32)  # type: ignore[union-attr]

    if type(result) is Distributed and result.dtype is i64:
        return Fragment(result, all(map(is_narrow, operands)))
    return wrapped(result)


def _operator(apply: Any, op: str, reflected: bool = False) -> Callable[[Any, Any], "Fragment"]:
    def method(self: "Fragment", other: Any) -> Any:
        if not isinstance(usable(other), Fragment | np.ndarray) and not is_number(other):
            is_array = hasattr(other, "shape") and hasattr(other, "describe_in_kernel")
            return self._operand(other) if is_array else NotImplemented
        operands = [self.data, self._operand(other)][:: -1 if reflected else 1]
        result = operated(op, *operands)
        result = result or elementwise.pure(functools.partial(apply, op), operands)
        return _from_elements(result, (self, other))

    return method


def _operators(op: str) -> tuple[Callable[[Any, Any], "Fragment"], ...]:
    return _operator(binary, op), _operator(binary, op, reflected=True)


def _unary(op: str) -> Callable[["Fragment"], "Fragment"]:
    return lambda self: self.elementwise(functools.partial(unary, op), self)


def _function(function: Any, caller: str) -> Callable[..., Any]:
    if not callable(usable(function)):
        raise Refusal(f"{caller} takes a function first, not {describe(function)}")
    return functools.partial(call, function)


@attrs.frozen(eq=False, repr=False)
class Fragment(Reductions):
    """An immutable array of constant shape, which the threads of a *team* hold between them.

    The team is a block, a warpgroup or a warp, and all its threads make each call. Operators, `@`,
    NumPy's ufuncs and the functions of `kaio.fast` work on it, with NumPy's broadcasting. Indexing
    takes integers, constant slices, `None`, or a fragment of integers for each axis.
    """

    varying = ("data",)
    public = (
        *("T", "all", "any", "argmax", "argmin", "astype", "clip", "cumprod", "cumsum", "dtype"),
        *("for_each", "indices", "load_like", "map", "mask_columns", "max", "mean", "min", "ndim"),
        *("prod", "ravel", "reduce", "reduce_rows", "reshape", "scan", "scatter", "shape", "size"),
        *("flatten", "std", "store", "sum", "to_threads", "transpose", "var"),
    )

    data: Distributed
    #: It has 64 bits only because arithmetic on narrower integers is exact.
    is_exact: bool = attrs.field(default=False, eq=False)

    @property
    def dtype(self) -> ScalarType:
        """The type of its elements."""
        return self.data.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of its axes."""
        return self.data.shape

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> "Fragment":
        """The same elements with the axes reversed, which moves no data."""
        return self.transpose()

    def describe_in_kernel(self) -> str:
        return self.data.describe_in_kernel()

    def another(self) -> "Fragment":
        held = tuple(map(another_like, self.data.held))
        return Fragment(attrs.evolve(self.data, held=held)) if held else self

    def rebuild(self, leaves: Sequence[Any]) -> "Fragment":
        return Fragment(*leaves)

    def zeros(self) -> "Fragment":
        held = tuple(constant(0, each.dtype) for each in self.data.held)
        return Fragment(attrs.evolve(self.data, held=held, formula=None))

    def kept_as(self, dtype: Any) -> "Fragment":
        return self.astype(dtype) if self.is_exact else self

    def printed(self) -> NoReturn:
        raise Refusal(
            f"can't print the whole of {describe(self)}\n"
            "Print its elements with .for_each(print), which also shows their indices."
        )

    def _operand(self, item: Any) -> Any:
        if type(item) is np.ndarray:
            if not item.ndim:
                return number(item[()])
            phase()
            shape = numpy.checked_shape(item.shape)
            return accesses.load(self.data.threads, captured_table(item), None, shape, 0)
        if type(usable(item)) is not Fragment and not is_number(item):
            raise Refusal(
                f"{describe(self)} goes with fragments and numbers, not with {describe(item)}\n"
                "Make a fragment of it with the team's load or from_threads. A thread's own array "
                "goes through shared memory."
            )
        return item.data if type(item) is Fragment else number(item)

    def elementwise(self, function: Callable[..., Any], *operands: Any) -> Any:
        return _from_elements(elementwise.pure(function, [*map(self._operand, operands)]), operands)

    def apply_maths(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is np.matmul:
            return self._numpy("matmul", *args, **kwargs)
        if isinstance(function, ScalarType) and len(args) == 1:
            return self.astype(function)
        slots: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        varying = [key for key, e in slots.items() if is_number(e) or hasattr(e, "ndim")]

        def of_scalars(*scalars: Any) -> Any:
            given = slots | dict(zip(varying, scalars, strict=True))
            result = call(function, *map(given.pop, range(len(args))), **given)
            return result[()] if type(result) is np.ndarray else result

        return self.elementwise(of_scalars, *(slots[key] for key in varying))

    def _numpy(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name in ("matmul", "dot", "outer"):
            args = tuple(Fragment(self._operand(e)) if _is_table(e) else e for e in args)
        options = {key: unwrapped(each) for key, each in kwargs.items()}
        return wrapped(numpy.FUNCTIONS[name](*unwrapped(args), **options))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ not in numpy.FUNCTIONS:
            name = f"{function.__module__}.{function.__name__}".replace("numpy", "np")
            raise Refusal(
                f"{name} is not available for fragments\nThese are, besides "
                f"ufuncs, where and clip: {', '.join(sorted(numpy.FUNCTIONS))}."
            )
        return self._numpy(function.__name__, *args, **kwargs)

    def add_product(self, a: Any, b: Any) -> Any:
        return dot(a, b, self)

    def _not_a_number(self, *_: Any, **__: Any) -> NoReturn:
        raise Refusal(
            f"this is {describe(self)}, and one number or truth is needed here\nChoose with "
            "np.where, np.minimum or np.maximum, combine with & | and ~, convert with .astype, or "
            "reduce it with .any(), .max() or the like."
        )

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("pow")
    __lshift__, __rlshift__ = _operators("lshift")
    __rshift__, __rrshift__ = _operators("rshift")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")
    __xor__, __rxor__ = _operators("xor")
    __lt__, __le__ = _operator(compare, "lt"), _operator(compare, "le")
    __gt__, __ge__ = _operator(compare, "gt"), _operator(compare, "ge")
    __eq__, __ne__ = _operator(compare, "eq"), _operator(compare, "ne")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("neg"), _unary("pos")
    __invert__, __abs__ = _unary("invert"), _unary("abs")
    __bool__ = __int__ = __float__ = __index__ = __array__ = __contains__ = _not_a_number
    __hash__ = object.__hash__

    def __matmul__(self, other: "Fragment") -> Any:
        return dot(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return dot(other, self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return wrapped(numpy.item(self.data, unwrapped(key)))

    def __setitem__(self, key: Any, item: Any) -> None:
        raise Refusal(
            "a fragment can't be changed\nMake a new one with np.where or np.concatenate."
        )

    def astype(self, dtype: Any) -> "Fragment":
        """Convert each element, as `dtype(element)` does.

        Args:
            dtype: The type of the result.

        Returns:
            A fragment of the same shape.
        """
        return Fragment(elementwise.converted(self.data, scalar_type(dtype)))

    def clip(self, min: Any = None, max: Any = None) -> "Fragment":
        """Limit each element, as `np.clip` does.

        Args:
            min: The least value, or None.
            max: The greatest value, or None.

        Returns:
            The limited elements.
        """
        return self.apply_maths(np.clip, self, min, max)  # type: ignore[no-any-return]

    def map(self, function: Callable[..., Any], *others: Any) -> "Fragment":
        """Apply a function to each element. It is per-thread code, and may branch and loop.

        Args:
            function: It takes an element of this fragment and one of each of `others`, and returns
                a number or a tuple of numbers. What it writes or prints happens once for each
                element of the result, and such a function may return nothing.
            *others: Numbers and fragments, which are broadcast.

        Returns:
            A fragment of the results, a tuple of fragments, or None.

        Raises:
            CompileError: If the shapes don't broadcast, the results are not numbers of one kind, or
                the function both writes and has a warp or block operation where several threads
                hold an element.
        """
        function = _function(function, "map")
        operands = matrices.of_one_team([*map(self._operand, (self, *others))])
        job = elementwise.Call("map", operands, is_uniform=False)
        # Type checkers let a Fragment be unpacked, so that type serves for a tuple too.
        return wrapped(elementwise.mapped(function, job))  # type: ignore[no-any-return]

    def for_each(self, function: Callable[..., Any]) -> None:
        """Call a function exactly once for each element, in a thread that holds it.

        Args:
            function: It takes the element and then its index on each axis. It may write.
        """
        job = elementwise.Call("for_each", [self.data])
        elementwise.for_each(_function(function, "for_each"), job, with_indices=True)

    def to_threads(self) -> Any:
        """Give item `i` of the first axis to thread `i` of the team.

        Returns:
            A number, or that thread's own array if the fragment has more axes.

        Raises:
            CompileError: Unless the first axis has an item for each thread.
        """
        return to_threads(self.data)

    def store(
        self, target: Any, at: Any = None, mask: Any = None, reduce: str | None = None
    ) -> None:
        """Write this fragment to memory, as far as the target goes, converting as a store does.

        Args:
            target: A global or shared array, or a tile. The fragment spans its last axes.
            at: The index of the first element, with an integer for each axis of the target. It
                never counts from the end. The default is all zeros.
            mask: Booleans that broadcast to the fragment. Only where they are true is it written.
            reduce: `"add"`, `"min"` or `"max"` combines each element atomically with the one there.

        Raises:
            CompileError: If the target has too few axes, floats would be stored as integers, or
                `at` has a negative constant on an axis that the fragment doesn't span.
        """
        array = accesses.memory(target, "the target")
        accesses.store(self.data, array, unwrapped(at), unwrapped(mask), reduce)

    def scatter(
        self, target: Any, indices: Any, mask: Any = None, reduce: str | None = None
    ) -> None:
        """Write each element to a place of its own. Only with `reduce` may several share one.

        Args:
            target: A global or shared array, or a tile.
            indices: A fragment of integers or an integer for each axis of the target, in a tuple
                if there are several. They are broadcast, and mean what they do for one element.
            mask: Booleans. Where they are false, nothing is written and the index is ignored.
            reduce: `"add"`, `"min"` or `"max"` combines each element atomically with the one there.

        Raises:
            CompileError: If an index is missing, or floats would be stored as integers.
            KernelError: On the simulator and in checked mode, for an index out of bounds.
        """
        array = accesses.memory(target, "the target")
        accesses.scatter(self.data, array, as_indices(indices), unwrapped(mask), reduce)

    def transpose(self, *axes: Any) -> "Fragment":
        """Put the axes in another order, which moves no data.

        Args:
            *axes: The old number of each new axis. The default reverses them.

        Returns:
            The same elements.
        """
        return Fragment(numpy.transpose(self.data, _spread_out(axes) or None))

    def reshape(self, *shape: Any) -> "Fragment":
        """Give the elements another shape, in C order.

        Args:
            *shape: Constant sizes, of which one may be -1.

        Returns:
            The same elements.
        """
        return Fragment(numpy.reshape(self.data, _spread_out(shape)))

    def ravel(self) -> "Fragment":
        """Return the elements along one axis, in C order.

        Returns:
            The same elements.
        """
        return Fragment(numpy.ravel(self.data))

    flatten = ravel

    def attribute_in_kernel(self, name: str) -> Any:
        if name in _AS_FUNCTIONS:
            return functools.partial(self._numpy, name, self)
        return super().attribute_in_kernel(name)

    def _combined(self, function: Any, others: Any, caller: str) -> tuple[Any, list[Distributed]]:
        operands = [self.data, *unwrapped(tuple(others))]
        if any(getattr(each, "shape", None) != self.shape for each in operands):
            raise Refusal(f"the others of {caller} must be fragments of the shape {self.shape}")
        _function(function, caller)
        return monoids.of_function(function, [each.dtype for each in operands]), operands

    def reduce(
        self,
        function: Callable[[Any, Any], Any],
        axis: Axes = None,
        *,
        keepdims: bool = False,
        others: Sequence["Fragment"] = (),
    ) -> Any:
        """Combine the elements along some axes with a function, keeping their order.

        Args:
            function: An associative function of two numbers, which writes nothing. With `others`,
                it takes two tuples and returns one.
            axis: The axis or axes. The default is all.
            keepdims: Keep those axes, with size 1.
            others: More fragments of the same shape, whose elements go along with this one's.

        Returns:
            A fragment, or a number if no axis is left. With `others`, a tuple of those.

        Raises:
            CompileError: If the function does not return what it takes.
        """
        results = wrapped(numpy.reduce(*self._combined(function, others, "reduce"), axis, keepdims))
        return tuple(results) if others else results[0]

    def scan(
        self,
        function: Callable[[Any, Any], Any],
        axis: int | None = None,
        *,
        others: Sequence["Fragment"] = (),
    ) -> Any:
        """Combine each element with all that come before it along an axis.

        Args:
            function: As for `reduce`.
            axis: The axis. The default flattens the fragment first.
            others: More fragments of the same shape, whose elements go along with this one's.

        Returns:
            The running results. With `others`, a tuple of fragments.

        Raises:
            CompileError: If the function does not return what it takes.
        """
        results = wrapped(numpy.scan(*self._combined(function, others, "scan"), axis))
        return tuple(results) if others else results[0]

    def indices(self) -> tuple["Fragment", ...]:
        """Number the places along each axis.

        Returns:
            For each axis, a fragment of `i32` that broadcasts against this one. For a matrix that
            is a column of row numbers, and a row of column numbers.
        """
        return tuple(map(Fragment, matrices.indices(self.data)))

    def mask_columns(self, limit: Any, fill: Any) -> "Fragment":
        """Replace the columns from a limit on, in fewer registers than a test of `indices` takes.

        Args:
            limit: The first column to replace: an integer, or a fragment with one for each row.
            fill: The number to put there.

        Returns:
            A fragment of the same shape and type.
        """
        return Fragment(matrices.masked_columns(self.data, self._operand(limit), fill))

    def reduce_rows(
        self, function: Callable[[Any, Any], Any], *, partly: bool = False
    ) -> "Fragment":
        """Combine the elements of each row of a matrix, in no set order.

        Args:
            function: An associative and commutative function of two numbers.
            partly: Stop at four columns, which moves no data between the threads that hold the sums
                of a product. It suits a total that is reduced once, after a loop.

        Returns:
            A fragment with one column, or with four if `partly`.

        Raises:
            CompileError: If this is no matrix, or the function returns no number.
        """
        _function(function, "reduce_rows")
        return Fragment(matrices.reduced_rows(self.data, function, flag(partly, "partly")))

    def load_like(self, source: Any, at: Any = None) -> "Fragment":
        """Load a fragment with the same shape and layout as this one.

        Args:
            source: An array or a tile. An axis made with None, as in `bias[None]`, is broadcast.
            at: The index of the first element, with an integer for each axis of the source. The
                default is all zeros.

        Returns:
            A fragment of the source's type, with zeros outside the source.

        Raises:
            CompileError: If the source has too few axes.
        """
        return Fragment(matrices.loaded_like(self.data, accesses.memory(source, "the source"), at))


def _is_table(item: Any) -> bool:
    return type(item) is np.ndarray and item.ndim > 0


def _spread_out(arguments: tuple[Any, ...]) -> Any:
    """Take both `f(1, 2)` and `f((1, 2))`."""
    is_packed = len(arguments) == 1 and isinstance(arguments[0], tuple | list)
    return arguments[0] if is_packed else arguments


def as_indices(indices: Any) -> tuple[Any, ...]:
    found = unwrapped(indices)
    return tuple(found) if type(found) in (tuple, list) else (found,)


def dot(a: Fragment, b: Fragment, sums: Fragment | None = None, tf32: bool = False) -> Any:
    """Multiply fragments as matrices. `a @ b` and `sums + a @ b` do the same without `tf32`.

    Args:
        a: M by K. As in NumPy, it may also be a vector or a stack of matrices.
        b: K by N, or the like.
        sums: If given, it is added to the product.
        tf32: Let the tensor cores round operands of `f32` to 11 significant bits.

    Returns:
        The product: of `f32` for floats of up to 32 bits, and of `i32` for narrow integers.

    Raises:
        CompileError: If the shapes don't fit, or the result is too large for the registers.
    """
    builder()
    if (owner := traced_array((a, b))) is not None:
        a, b = (Fragment(owner._operand(e)) if _is_table(e) else e for e in (a, b))  # type: ignore[attr-defined]
    if sums is not None and type(usable(sums)) is not Fragment and not is_number(sums):
        raise Refusal(f"sums must be a fragment, not {describe(sums)}")
    return wrapped(numpy.matmul(unwrapped(a), unwrapped(b), unwrapped(sums), flag(tf32, "tf32")))

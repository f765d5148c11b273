"""The functions through which a block, a warpgroup or a warp makes fragments."""

from typing import TYPE_CHECKING, Any, TypeVar

from kaio._types._dtypes import scalar_type
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._weak import TYPED
from kaio.dsl._intrinsics._collectives import scalar
from kaio.dsl._scalar._promote import storable
from kaio.ir._targets import WARP_SIZE

if TYPE_CHECKING:
    from kaio.dsl._fragments._fragment import Fragment

T = TypeVar("T")


class Team:
    """Its methods are the functions of `kaio.block`, `kaio.warpgroup` or `kaio.warp`.

    They import what they need, since many kernels use those modules and no fragments.
    """

    def __init__(self, name: str, threads: int | None) -> None:
        self._name, self._size = name, threads

    def _threads(self) -> int:
        from kaio.dsl._fragments._planning._emission import phase
        from kaio.dsl._tensor_cores._requirements import declared_threads

        threads = declared_threads(f"a fragment of kaio.{self._name}")
        if threads % WARP_SIZE or threads < (self._size or 0):
            raise Refusal(
                f"a fragment of kaio.{self._name} needs a block of {self._size or WARP_SIZE} "
                f"threads or more in whole warps of {WARP_SIZE}, not {threads}"
            )
        phase()
        return self._size or threads

    def load(self, array: Any, at: Any, shape: Any, fill: Any = 0) -> "Fragment":
        """Load a box of an array, which may reach outside it.

        Args:
            array: A global or shared array, a captured NumPy array, or a tile. The box spans its
                last axes.
            at: The index of the box's first element, with an integer for each axis of the array.
                It never counts from the end.
            shape: A constant size, or a tuple of them.
            fill: The number for the places outside the array.

        Returns:
            A fragment of the array's type.

        Raises:
            CompileError: If the kernel declares no `block=`, the array has too few axes, the
                threads may disagree on an argument, or the fragment is too large.
        """
        from kaio.dsl._fragments import _accesses, _fragment, _numpy

        threads, source = self._threads(), _accesses.memory(array, "the source")
        data = _accesses.load(threads, source, at, _numpy.checked_shape(shape), fill)
        return _fragment.Fragment(data)

    def gather(self, array: Any, indices: Any, mask: Any = None, fill: Any = 0) -> "Fragment":
        """Load elements from places of their own.

        Args:
            array: A global or shared array, a captured NumPy array, or a tile.
            indices: A fragment of integers or an integer for each axis of the array, in a tuple if
                there are several. They are broadcast, and mean what they do for one element.
            mask: Booleans. Where they are false, the result is `fill` and the index is ignored.
            fill: The number for those places.

        Returns:
            A fragment of the array's type.

        Raises:
            CompileError: If an index is missing, or the shapes don't broadcast.
            KernelError: On the simulator and in checked mode, for an index out of bounds.
        """
        from kaio.dsl._fragments import _accesses, _fragment

        threads, source = self._threads(), _accesses.memory(array, "the source")
        keys, wanted = _fragment.as_indices(indices), _fragment.unwrapped(mask)
        return _fragment.Fragment(_accesses.gather(threads, source, keys, wanted, fill))

    def full(self, shape: Any, value: Any, dtype: Any = None) -> "Fragment":
        """Make a fragment whose elements are all the same.

        Args:
            shape: A constant size, or a tuple of them.
            value: A number that all threads of the team agree on.
            dtype: The type of the elements. The default is the value's.

        Returns:
            The fragment.

        Raises:
            CompileError: If the kernel declares no `block=`, or the shape is empty or too large.
        """
        from kaio.dsl._fragments import _elementwise, _fragment, _numpy

        threads = self._threads()
        scalar(value, "full")
        if dtype is None:
            (element,) = _elementwise.of_one_type([value], is_exact=True)
        else:
            element = storable(value, scalar_type(dtype)).but(weak=TYPED)
        return _fragment.Fragment(_numpy.full(threads, _numpy.checked_shape(shape), element))

    def zeros(self, shape: Any, dtype: Any = None) -> "Fragment":
        """Make a fragment of zeros.

        Args:
            shape: A constant size, or a tuple of them.
            dtype: The type of the elements. The default is the kernel's default float.

        Returns:
            The fragment.

        Raises:
            CompileError: If the kernel declares no `block=`, or the shape is empty or too large.
        """
        return self.full(shape, 0.0 if dtype is None else 0, dtype)

    def ones(self, shape: Any, dtype: Any = None) -> "Fragment":
        """Make a fragment of ones.

        Args:
            shape: A constant size, or a tuple of them.
            dtype: The type of the elements. The default is the kernel's default float.

        Returns:
            The fragment.

        Raises:
            CompileError: If the kernel declares no `block=`, or the shape is empty or too large.
        """
        return self.full(shape, 1.0 if dtype is None else 1, dtype)

    def arange(self, *bounds: int, dtype: Any = None) -> "Fragment":
        """Make a fragment of the numbers in a range.

        Args:
            *bounds: `stop`, or `start, stop`, or `start, stop, step`: constants.
            dtype: The type of the elements. The default is `i64`, as in NumPy.

        Returns:
            A fragment with one axis.

        Raises:
            CompileError: If the kernel declares no `block=`, or the range is empty or too long.
        """
        from kaio.dsl._fragments import _fragment, _numpy
        from kaio.dsl._tensor_cores._requirements import whole_number

        try:
            steps = range(*(whole_number(e, "a bound of arange", -(2**31)) for e in bounds))
        except Refusal as refusal:
            refusal.explain("Scale its result, or add a run-time start to its result.")
            raise
        threads = self._threads()
        found = _fragment.Fragment(_numpy.counting(threads, _numpy.checked_shape(len(steps)), 0))
        found = found * steps.step + steps.start if bounds[1:] else found
        return found if dtype is None else found.astype(dtype)

    def from_threads(self, value: Any) -> "Fragment":
        """Make a fragment in which item `i` of the first axis is thread `i`'s.

        Args:
            value: This thread's number, or its own array or tuple of numbers.

        Returns:
            A fragment with one more axis than the value has.

        Raises:
            CompileError: If the kernel declares no `block=`.
        """
        from kaio.dsl._fragments import _crossings, _fragment

        return _fragment.Fragment(_crossings.from_threads(self._threads(), value))

    def uniform(self, value: T) -> T:
        """Promise that a number is the same in all threads of the team, where kaio can't tell.

        Args:
            value: The number or boolean.

        Returns:
            The same number. Fragments can be used with it, and under a branch on it.

        Raises:
            KernelError: On the simulator and in checked mode, if the threads disagree.
        """
        from kaio.dsl._fragments import _crossings

        scalar(value, "uniform")
        is_traced = hasattr(value, "reg")
        return _crossings.uniform(self._threads(), value) if is_traced else value  # type: ignore[arg-type, return-value]


BLOCK, WARPGROUP, WARP = (
    Team("block", None),
    Team("warpgroup", 4 * WARP_SIZE),
    Team("warp", WARP_SIZE),
)

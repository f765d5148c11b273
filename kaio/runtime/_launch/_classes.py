"""Puts a launch's numbers into size classes, and prepares the reciprocals of its divisors."""

from collections.abc import Iterator, Sequence

from kaio import ir
from kaio._cache import make_room
from kaio._types._divisors import Expression, reciprocal
from kaio._types._sizes import SMALL, Bounds, SizeClasses, integer_bounds, shape_bounds
from kaio.runtime._launch._arguments import Arguments, ScalarArgument

_CACHED_RECIPROCALS = 1024


def _wide_integers(arguments: Arguments) -> Iterator[ScalarArgument]:
    scalars = (leaf for leaf in arguments.leaves if isinstance(leaf, ScalarArgument))
    return (each for each in scalars if each.spec.dtype.is_integer and each.spec.dtype.bits >= 32)


def _shapes(arguments: Arguments) -> list[Bounds]:
    return [each for array in arguments.arrays for each in shape_bounds(array.path, array.shape)]


def classify(arguments: Arguments, threads_along_x: int) -> SizeClasses:
    scalars = _wide_integers(arguments)
    integers = (bounds for each in scalars for bounds in integer_bounds(each.path, int(each.value)))
    arrays = frozenset(array.path for array in arguments.arrays if array.layout.is_small)
    return SizeClasses(arrays, threads_along_x <= SMALL, (*integers, *_shapes(arguments)))


def example_classes(arguments: Arguments) -> SizeClasses:
    """Return the classes of any launch with numbers from 0 to SMALL, and the examples' shapes."""
    integers = (Bounds(each.path, None, 0, SMALL) for each in _wide_integers(arguments))
    arrays = frozenset(array.path for array in arguments.arrays)
    return SizeClasses(arrays, True, (*integers, *_shapes(arguments)))


class Reciprocals(dict[tuple[int, ...], tuple[int, ...]]):
    """The multiplier and shift of each divisor, by the values of the parameters at `inputs`."""

    def __init__(self, divisors: Sequence[Expression], params: Sequence[ir.Param]) -> None:
        needed = set[str]().union(*(each.parameters() for each in divisors))
        self.inputs = [at for at, param in enumerate(params) if param.name in needed]
        self._names, self._divisors = [params[at].name for at in self.inputs], divisors
        #: The struct code of each result.
        self.codes = "".join("QI" if each.bits == 64 else "II" for each in divisors)

    def __missing__(self, key: tuple[int, ...]) -> tuple[int, ...]:
        values = dict(zip(self._names, map(int, key), strict=True))
        pairs = (reciprocal(each.evaluate(values), each.bits) for each in self._divisors)
        make_room(self, _CACHED_RECIPROCALS)
        self[key] = found = tuple(number for pair in pairs for number in pair)
        return found

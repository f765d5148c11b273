"""What the lower layers of the front end need from the upper ones.

A `Value` has operators, and scalar code calls maths functions and traces loops, but all of those
are built on top of it. The tracer therefore hands the builder an object that provides them.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

#: Stands for `Value`, which is defined above the builder.
V = TypeVar("V")


class Semantics(Protocol[V]):
    """What Python's operations mean in a kernel. `kaio.dsl._semantics` implements it."""

    def operate(self, op: str, a: Any, b: Any) -> V:
        """Apply a binary operator or a comparison to two scalars."""

    def operate_unary(self, op: str, a: V) -> V:
        """Apply "neg", "pos", "invert" or "abs" to a scalar."""

    def count_bits(self, method: str, value: V) -> V:
        """Apply `int.bit_count` or `int.bit_length`."""

    def float_divmod(self, a: V, b: V) -> tuple[V, V]:
        """Return `divmod` of two floats of one type, with the same bits as NumPy's."""

    def float_power(self, base: V, exponent: V) -> V:
        """Return `base ** exponent` for two floats of one type."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call anything as a kernel's own code would."""

    def call_maths(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function of `math`, or one of NumPy's for single numbers."""

    def merge_arrays(self, items: Sequence[Any], merger: Any, name: Any) -> Any:
        """Merge a thread's arrays, and zeros that meet them, where paths join."""

    def call_with_rule(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a function and record its derivative, or return NotImplemented if it needs none."""

    def traceable(self, function: Any, library: bool = False) -> Callable[..., Any]:
        """Return a function that traces `function`. kaio's own are `library`."""

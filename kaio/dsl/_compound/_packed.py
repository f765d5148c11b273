"""Two halves in one register, on which one instruction does the work of two."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

from kaio import ir
from kaio._types._dtypes import ScalarType, bf16, f16, f32, u16, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import Merger, Name, TracedNumber
from kaio.dsl._core._value import Value, compute, constant, is_number
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._promote import describe, number, promote, typed
from kaio.dsl._scalar._reductions import extreme

_SIGNS = 0x80008000


class Packed(TracedNumber):
    """Two 16-bit floats in one register. It is the base of `f16x2` and `bf16x2`."""

    __slots__ = ("_bits",)
    dtype: ClassVar[ScalarType]
    """The type of each half."""
    public = ("dtype", "fma", "from_bits", "max", "min", "packed_bits")
    not_a_scalar = (
        "is two numbers, and this needs one\n"
        "Take them apart with `lo, hi = pair`. Pairs have +, -, *, abs, .fma, .min and .max."
    )

    def __init__(self, lo: Any, hi: Any) -> None:
        code, given = builder(), (number(lo), number(hi))
        if code.target.sm >= 80 and all(type(v) is Value and v.dtype is f32 for v in given):
            self._bits = compute(u32, f"cvt.rn.{self.dtype}x2.f32", typed(hi), typed(lo))
            return
        halves = [typed(each, self.dtype) for each in given]
        if all(half.is_constant for half in halves):
            self._bits = constant(halves[1].literal.bits << 16 | halves[0].literal.bits, u32)
        else:
            self._bits = compute(u32, "mov.b32", ir.Vec([half.register for half in halves]))

    @classmethod
    def from_bits(cls, bits: int) -> Self:
        """Make a pair of the bits of a 32-bit integer.

        Args:
            bits: A `u32` or `i32`, with the first half in its low 16 bits.

        Returns:
            The pair.

        Raises:
            CompileError: If `bits` is a float, or a typed integer of another width.
        """
        builder()
        word = number(bits)
        if isinstance(word, float) or (
            isinstance(word, Value) and not (word.dtype.is_integer and word.dtype.bits == 32)
        ):
            raise Refusal(
                f"from_bits takes a u32, not {describe(bits)}\n"
                f"To make a pair of two numbers, write kaio.{cls.__name__}(lo, hi)."
            )
        return cls._holding(typed(word, u32))

    @classmethod
    def _holding(cls, bits: Value) -> Self:
        pair = object.__new__(cls)
        pair._bits = bits
        return pair

    @property
    def packed_bits(self) -> Any:
        """Both halves as a `u32`, with the first in its low 16 bits."""
        return self._bits

    def describe_in_kernel(self) -> str:
        return f"{'an' if self.dtype is f16 else 'a'} {self.dtype}x2"

    def leaves(self) -> tuple[Value]:
        return (self._bits,)

    def rebuild(self, leaves: Sequence[Value]) -> Self:
        return self._holding(*leaves)

    def merge(self, versions: Sequence[Self], merger: Merger, name: Name) -> Self:
        return self._holding(merger.scalar([each._bits for each in versions]))

    def printed(self) -> tuple[Any, ...]:
        return tuple(self)

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: Any) -> Any:
        position = operator.index(index)
        if not -2 <= position < 2:
            raise Refusal(f"{describe(self)} has no item {position}\nIts halves are 0 and 1.")
        return bitcast(typed(self._bits >> 16 * (position % 2), u16), self.dtype)

    def __iter__(self) -> Iterator[Any]:
        return iter((self[0], self[1]))

    def as_operand(self, item: Any) -> Self:
        """Return an operand as a pair of this type. A number goes into both halves."""
        if isinstance(usable(item), type(self)):
            return item  # type: ignore[no-any-return]
        if is_number(item):
            value = number(item)
            yields = not isinstance(value, Value) or value.weak
            if yields or promote(typed(value).dtype, self.dtype) is self.dtype:
                return type(self)(value, value)
        raise Refusal(
            f"{describe(self)} can't be combined with {describe(item)}\n"
            f"Convert a number with {self.dtype}(...), or a pair with kaio.{self.dtype}x2(*pair)."
        )

    def _instruction(self, opcode: str, *others: Self) -> Self:
        registers = [pair._bits.register for pair in (self, *others)]
        return self._holding(compute(u32, f"{opcode}.{self.dtype}x2", *registers))

    def _by_halves(self, function: Callable[..., Value], *others: Self) -> Self:
        return type(self)(*map(function, self, *others))

    def operate(self, op: str, other: Self) -> Self:
        if self.dtype is f16 or builder().target.sm >= 90:
            return self._instruction(f"{op}.rn", other)
        if builder().target.sm < 80:
            return self._by_halves(lambda a, b: floats.arithmetic(op, a, b), other)
        # sm_80 has only fma for bf16. Adding -0.0 keeps the sign of a product of zero.
        return self.fma(other, -0.0) if op == "mul" else other.fma(1 if op == "add" else -1, self)

    def fma(self, factor: Any, addend: Any) -> Self:
        """Multiply and add, with one rounding for each half.

        Args:
            factor: A pair of this type, or a number, which goes into both halves.
            addend: Another such operand.

        Returns:
            `self * factor + addend`.

        Raises:
            CompileError: If an operand is a pair of the other type, or a typed float other than the
                halves'.
        """
        others = self.as_operand(factor), self.as_operand(addend)
        if self.dtype is bf16 and builder().target.sm < 80:
            return self._by_halves(floats.fused, *others)
        return self._instruction("fma.rn", *others)

    def _extreme(self, op: str, other: Any) -> Self:
        if builder().target.sm < 80:
            return self._by_halves(lambda a, b: extreme(op, a, b), self.as_operand(other))
        return self._instruction(f"{op}.NaN", self.as_operand(other))

    def min(self, other: Any) -> Self:
        """Choose the lesser of each two halves.

        Args:
            other: A pair of this type, or a number, which goes into both halves.

        Returns:
            A pair, with NaN where either half is NaN. `-0.0` is less than `0.0`.

        Raises:
            CompileError: If an operand is a pair of the other type, or a typed float other than the
                halves'.
        """
        return self._extreme("min", other)

    def max(self, other: Any) -> Self:
        """Choose the greater of each two halves.

        Args:
            other: A pair of this type, or a number, which goes into both halves.

        Returns:
            A pair, with NaN where either half is NaN. `-0.0` is less than `0.0`.

        Raises:
            CompileError: If an operand is a pair of the other type, or a typed float other than the
                halves'.
        """
        return self._extreme("max", other)

    __truediv__ = __rtruediv__ = TracedNumber._refuse

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        # ptxas folds a neg into the instruction that uses it, but not an xor.
        if self.dtype is f16 or builder().target.sm >= 80:
            return self._instruction("neg")
        return self._holding(self._bits ^ _SIGNS)

    def __abs__(self) -> Self:
        return self._holding(self._bits & (u32.max ^ _SIGNS))

    def __repr__(self) -> str:
        return f"<kaio {self.dtype}x2>"


class f16x2(Packed):
    """Two `f16` in one register, so that one instruction works on both.

    A pair is immutable, and exists only in a kernel. It has `+`, `-`, `*`, negation and `abs`, half
    by half. `pair[0]`, `pair[1]` and `lo, hi = pair` give the halves.

    Args:
        lo: The first half, which is item 0 and comes first in memory. It is rounded to `f16`.
        hi: The second half.
    """

    __slots__ = ()
    dtype = f16


class bf16x2(Packed):
    """Two `bf16` in one register, so that one instruction works on both.

    A pair is immutable, and exists only in a kernel. It has `+`, `-`, `*`, negation and `abs`, half
    by half. `pair[0]`, `pair[1]` and `lo, hi = pair` give the halves.

    Args:
        lo: The first half, which is item 0 and comes first in memory. It is rounded to `bf16`.
        hi: The second half.
    """

    __slots__ = ()
    dtype = bf16

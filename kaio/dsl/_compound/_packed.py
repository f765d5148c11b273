"""Two halves in one register, on which one instruction does the work of two."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

from kaio import ir
from kaio._types._dtypes import ScalarType, bf16, f16, f32, u16, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, compute, constant, is_number
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._operators import Product
from kaio.dsl._scalar._promote import describe, number, promote, typed
from kaio.dsl._scalar._reductions import extreme

_SIGNS = 0x80008000


def _arithmetic(op: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: "Packed", other: Any) -> Any:
        if not isinstance(other, Packed) and not is_number(other):
            return NotImplemented
        pair = self._like(other)
        return pair._compute(op, self) if reflected else self._compute(op, pair)

    return method


class Packed:
    """An immutable pair of 16-bit floats."""

    __slots__ = ("_bits",)
    #: The type of each half.
    dtype: ClassVar[ScalarType]
    # Makes a NumPy scalar leave an operator to the methods here.
    __array_ufunc__ = None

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
    def from_bits(cls, bits: Any) -> Self:
        """Return the pair that a 32-bit integer holds, with the first half in its low bits."""
        builder()
        word = number(bits)
        if isinstance(word, float) or (
            isinstance(word, Value) and not (word.dtype.is_integer and word.dtype.bits == 32)
        ):
            raise Refusal(
                f"from_bits takes a u32, not {describe(bits)}\n"
                f"To make a pair of two numbers, write kaio.{cls.__name__}(lo, hi)."
            )
        return cls.holding(typed(word, u32))

    @classmethod
    def holding(cls, bits: Value) -> Self:
        pair = object.__new__(cls)
        pair._bits = bits
        return pair

    @property
    def packed_bits(self) -> Any:
        """Both halves as a u32."""
        return self._bits

    def describe_in_kernel(self) -> str:
        return f"{'an' if self.dtype is f16 else 'a'} {self.dtype}x2"

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: Any) -> Any:
        position = operator.index(index)
        if not -2 <= position < 2:
            raise Refusal(f"{describe(self)} has no item {position}\nIts halves are 0 and 1.")
        return bitcast(typed(self._bits >> 16 * (position % 2), u16), self.dtype)

    def __iter__(self) -> Iterator[Any]:
        return iter((self[0], self[1]))

    def _like(self, item: Any) -> Self:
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
        return self.holding(compute(u32, f"{opcode}.{self.dtype}x2", *registers))

    def _by_halves(self, function: Callable[..., Value], *others: Self) -> Self:
        return type(self)(*map(function, self, *others))

    def _compute(self, op: str, other: Self) -> Self:
        if self.dtype is f16 or builder().target.sm >= 90:
            return self._instruction(f"{op}.rn", other)
        if builder().target.sm < 80:
            return self._by_halves(lambda a, b: floats.arithmetic(op, a, b), other)
        # sm_80 has only fma for bf16. Adding -0.0 keeps the sign of a product of zero.
        return self.fma(other, -0.0) if op == "mul" else other.fma(1 if op == "add" else -1, self)

    def fma(self, factor: Any, addend: Any) -> Self:
        """Return `self * factor + addend`, rounded once."""
        others = self._like(factor), self._like(addend)
        if self.dtype is bf16 and builder().target.sm < 80:
            return self._by_halves(floats.fused, *others)
        return self._instruction("fma.rn", *others)

    def _extreme(self, op: str, other: Any) -> Self:
        if builder().target.sm < 80:
            return self._by_halves(lambda a, b: extreme(op, a, b), self._like(other))
        return self._instruction(f"{op}.NaN", self._like(other))

    def min(self, other: Any) -> Self:
        """Return the lesser of each two halves, or NaN where there is one."""
        return self._extreme("min", other)

    def max(self, other: Any) -> Self:
        """Return the greater of each two halves, or NaN where there is one."""
        return self._extreme("max", other)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", True)

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        # ptxas folds a neg into the instruction that uses it, but not an xor.
        if self.dtype is f16 or builder().target.sm >= 80:
            return self._instruction("neg")
        return self.holding(self._bits ^ _SIGNS)

    def __abs__(self) -> Self:
        return self.holding(self._bits & (u32.max ^ _SIGNS))

    def _not_a_number(self, *_: Any) -> NoReturn:
        raise Refusal(
            f"{describe(self)} is two numbers, and this needs one\n"
            "Take them apart with `lo, hi = pair`. Pairs have +, -, *, abs, .fma, .min and .max."
        )

    __bool__ = __float__ = __int__ = __str__ = __truediv__ = __rtruediv__ = _not_a_number
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __pow__ = _not_a_number
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<kaio {self.dtype}x2>"


class f16x2(Packed):
    """Two f16 in one register. `lo` is item 0, and comes first in memory."""

    __slots__ = ()
    dtype = f16


class bf16x2(Packed):
    """Two bf16 in one register. `lo` is item 0, and comes first in memory."""

    __slots__ = ()
    dtype = bf16


class PairProduct(NamedTuple):
    """A product of pairs that is an operand of + or -, and is not rounded yet."""

    a: Packed
    b: Packed

    def rounded(self) -> Any:
        return self.a * self.b


def _is_operand(item: Any) -> bool:
    return isinstance(item, Packed | PairProduct | Product) or is_number(item)


def pair_product(a: Any, b: Any) -> PairProduct | None:
    """Return `a * b` for `add_pairs_fused`, or None if it is no product of pairs to fuse."""
    pair = a if isinstance(a, Packed) else b
    if isinstance(pair, Packed) and _is_operand(a) and _is_operand(b) and builder().options.fma:
        return PairProduct(pair._like(a), pair._like(b))
    return None


def add_pairs_fused(op: str, left: Any, right: Any) -> Packed | None:
    """Add or subtract with the left product fused, or return None if this is no sum of pairs."""
    sides = [side.a if type(side) is PairProduct else side for side in (left, right)]
    pair = next((side for side in sides if isinstance(side, Packed)), None)
    on_left = isinstance(left, Product | PairProduct)
    fused, other = (left, right) if on_left else (right, left)
    if pair is None or not isinstance(fused, Product | PairProduct) or not _is_operand(other):
        return None
    other = other.rounded() if isinstance(other, Product | PairProduct) else other
    a, b, c = (pair._like(each) for each in (*fused, other))
    if op == "sub":
        a, c = (a, -c) if on_left else (-a, c)
    return a.fma(b, c)

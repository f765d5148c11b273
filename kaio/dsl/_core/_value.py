"""Typed scalars, as they exist while a kernel is traced."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from kaio import ir
from kaio._types._dtypes import BY_NUMPY_DTYPE, ScalarType, bf16, boolean, f16, f32, f64, i64, u64
from kaio.dsl._core._axes import needs_constants
from kaio.dsl._core._builder import BasicBlock, active_builder, builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._semantics import Semantics
from kaio.dsl._core._weak import TYPED
from kaio.ir._operands import Operand

_REGISTER_TYPES = {boolean: "pred", i64: "b64", u64: "b64", f16: "b16", bf16: "b16"}
_REGISTER_TYPES |= {f32: "f32", f64: "f64"}


#: Public functions are annotated as users' type checkers see them, where a scalar is an `int`, a
#: `float` or a `bool`, and cast their results. `Summand` makes a sum of booleans an integer.
Scalar = TypeVar("Scalar", bound=float)
Summand = TypeVar("Summand", int, float)


def register_type(dtype: ScalarType) -> str:
    """Integers of up to 32 bits are held extended to 32, and so are the bits of an fp8."""
    return _REGISTER_TYPES.get(dtype, "b32")


def ptx_type(dtype: ScalarType) -> str:
    """The type that instructions compute in."""
    if dtype.is_integer:
        return ("s" if dtype.is_signed else "u") + ("64" if dtype.bits == 64 else "32")
    return "pred" if dtype is boolean else dtype.name


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1 if number else 64


def is_number(item: Any) -> bool:
    """Whether this is a scalar: a traced one, or one of Python's or NumPy's."""
    return isinstance(item, (Value, int, float)) or (
        isinstance(item, np.generic) and item.dtype in BY_NUMPY_DTYPE
    )


def semantics() -> "Semantics[Value]":
    """Return what Python's operations mean in the kernel being traced."""
    return builder().semantics


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        if not is_number(other):
            if isinstance(other, numbers.Number):  # or == would quietly be False
                raise Refusal(
                    f"a run-time value can't meet a {type(other).__name__}\n"
                    "Convert that with int(...) or float(...)."
                )
            return NotImplemented  # type: ignore[no-any-return]
        a, b = (other, self) if reflected else (self, other)
        return semantics().operate(name, a, b)

    return method


def _unary(name: str) -> Callable[["Value"], "Value"]:
    return lambda self: semantics().operate_unary(name, self)


class Origin(NamedTuple):
    """The operation that made a value, with its operands. `_origins` has a subclass for each."""

    a: "Value"
    b: "Value"


class Value:
    """An immutable scalar: a constant, or a register and what is known about its content."""

    __slots__ = (
        "block",
        "choice",
        "const",
        "dtype",
        "estimate",
        "hi",
        "implies",
        "lo",
        "non_negative",
        "origin",
        "reg",
        "variable",
        "weak",
        "wraps",
        "zeros",
    )

    def __init__(
        self,
        dtype: ScalarType,
        reg: ir.Reg | None,
        block: BasicBlock | None,
        lo: int | None = None,
        hi: int | None = None,
        zeros: int = 0,
    ) -> None:
        self.dtype = dtype
        self.reg = reg
        self.block = block
        self.const: Any = None
        #: An integer lies within lo and hi, and at least `zeros` of its low bits are clear.
        self.lo = dtype.min if lo is None else lo
        self.hi = dtype.max if hi is None else hi
        self.zeros = zeros
        #: The operation that made it, if indexing or the sign analysis can use that, and whether
        #: that operation or an earlier one may have overflowed.
        self.origin: Origin | None = None
        self.wraps = False
        #: Not zero if it stands for one of Python's own numbers; `_weak` has the flags.
        self.weak = TYPED
        #: Known not to be negative, barring overflow, even if its interval allows that.
        self.non_negative = False
        #: For a choice among f64 constants, its condition and its two sides.
        self.choice: tuple[Value, Value, Value] | None = None
        #: For a Python integer that may be past 64 bits, roughly its value, as an f64.
        self.estimate: Value | None = None
        #: For a boolean, the facts that hold where it is false, and where it is true.
        self.implies: tuple[tuple[Any, ...], tuple[Any, ...]] = (), ()
        #: The name for its register, while it has none yet.
        self.variable = ""

    def but(self, **changes: Any) -> "Value":
        """Return a copy with some fields changed."""
        copy = Value(self.dtype, self.reg, self.block, self.lo, self.hi, self.zeros)
        copy.const, copy.origin = self.const, self.origin
        copy.wraps, copy.weak = self.wraps, self.weak
        copy.non_negative, copy.implies, copy.choice = self.non_negative, self.implies, self.choice
        copy.estimate = self.estimate
        for name, change in changes.items():
            setattr(copy, name, change)
        return copy

    @property
    def is_constant(self) -> bool:
        """Whether the number is known at compile time, in which case `const` holds it."""
        return self.reg is None

    @property
    def operand(self) -> ir.Reg | ir.Imm:
        """The value as an instruction takes it: a literal where PTX has one."""
        if self.reg is None:
            return self.register if self.dtype in (f16, bf16, boolean) else self.literal
        if self.block is None or not self.block.active:
            raise Refusal(
                "this value was computed on a run-time path that does not always lead here, in an "
                "earlier trip of a loop, or in another kernel\n"
                "It came through an object that kaio can't see into. Keep it in a variable, "
                "tuple, list, dict or dataclass of this kernel."
            )
        return self.reg

    @property
    def literal(self) -> ir.Imm:
        if not self.dtype.is_float:
            return ir.Imm(int(self.const))
        bits = int.from_bytes(self.dtype.dtype.type(self.const).tobytes(), "little")
        return ir.Imm(bits, self.dtype.name if self.dtype.bits >= 32 else "s64")

    @property
    def register(self) -> ir.Reg:
        """The value in a register, even if it is a constant."""
        value = self
        if self.is_constant:
            value = compute(self.dtype, f"mov.{register_type(self.dtype)}", self.literal)
        operand = value.operand
        assert isinstance(operand, ir.Reg)
        return operand

    def _known(self, use: str) -> Any:
        if not self.is_constant:
            raise needs_constants(
                f"Python needs {use} here at compile time, but this {self.dtype} is known only "
                "when the kernel runs\n"
                "Pass the value as a kaio.Const, or unroll the loop it comes from with "
                "kaio.unroll(...).",
                [self.reg] if self.reg else [],
            )
        return self.const

    def __bool__(self) -> bool:
        if not self.is_constant:
            raise Refusal(
                "this condition is known only when the kernel runs, in code where kaio can't "
                "branch\nWrite the test as an `if` in an ordinary function with a source file."
            )
        return bool(self.const)

    def __index__(self) -> int:
        if self.dtype.is_float:
            raise TypeError(f"an {self.dtype} can't be used as an integer")
        return int(self._known("an integer"))

    def __int__(self) -> int:
        return int(self._known("an integer"))

    def __float__(self) -> float:
        return float(self._known("a number"))

    def __hash__(self) -> int:
        return hash(self._known("a key"))

    def __format__(self, spec: str) -> str:
        if not self.is_constant:
            raise Refusal(
                "a run-time value can't become a Python string\nGive it to print(...) or assert "
                'directly, or in an f-string: print(f"x = {x:.3f}").'
            )
        return format(self.dtype.dtype.type(self.const), spec)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return format(self) if active_builder.get() else f"<kaio {self.dtype}>"

    def __iter__(self) -> NoReturn:
        raise TypeError(f"an {self.dtype} is a single number, not a sequence")

    def bit_count(self) -> "Value":
        return semantics().count_bits("bit_count", self)

    def bit_length(self) -> "Value":
        return semantics().count_bits("bit_length", self)

    def __copy__(self) -> "Value":
        return self

    def __deepcopy__(self, memo: Any) -> "Value":
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return semantics().call(function, *inputs, **options)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray[Any, Any]:
        if not self.is_constant:
            raise Refusal(
                "NumPy can't compute with a run-time value\n"
                "Keep such values in a list, a tuple or a kaio.local(...) array."
            )
        return np.asarray(self.const, self.dtype.dtype)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lt__, __le__, __gt__, __ge__ = (_operator(name) for name in ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __neg__, __pos__, __invert__, __abs__ = (_unary(n) for n in ("neg", "pos", "invert", "abs"))


def constant(number: int | float, dtype: ScalarType) -> Value:
    """Return `number` converted to `dtype` as the device would: rounded, wrapped or saturated."""
    value = Value(dtype, None, None)
    value.const = held = dtype.cast(number)
    if not dtype.is_float:
        value.lo = value.hi = int(held)
        value.zeros = trailing_zeros(value.lo)
    return value


def fresh(dtype: ScalarType) -> Value:
    """Return a value in a new register, for the caller to write."""
    code = builder()
    return Value(dtype, code.register(register_type(dtype)), code.block)


def as_operand(item: "Value | Operand | int") -> Operand:
    if type(item) is Value:
        return item.operand
    return ir.Imm(item) if isinstance(item, int) else item  # type: ignore[return-value]


def compute(dtype: ScalarType, mnemonic: str, *inputs: "Value | Operand | int") -> Value:
    """Emit an instruction that has one result and no effect, unless an equal one dominates."""
    code = builder()
    operands = tuple(map(as_operand, inputs))
    key = (dtype, mnemonic, operands)
    value: Value | None = code.computed.get(key)
    if value is None or value.block is None or not value.block.active:
        reg = code.register(register_type(dtype))
        code.emit(mnemonic, reg, *operands)
        value = code.computed[key] = Value(dtype, reg, code.block)
    return value


def emit_into(result: Value, mnemonic: str, *inputs: "Value | Operand | int") -> Value:
    """Emit an instruction into `result`. Unlike `compute`, this never reuses an earlier result."""
    builder().emit(mnemonic, result.register, *map(as_operand, inputs))
    return result

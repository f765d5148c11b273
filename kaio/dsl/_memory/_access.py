"""Loads and stores: of one element, or of several through the widest vector that fits."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kaio import ir
from kaio._types._dtypes import ScalarType, boolean, i32, u8, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, compute, constant, fresh, ptx_type, register_type
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._overflow import convert
from kaio.ir._operands import Operand


class Pointer(NamedTuple):
    """The address of an element."""

    space: str
    base: Value
    offset: int
    #: The arguments or allocations that it may point into.
    roots: frozenset[str]
    #: Where this is false, a store does nothing and a load gives its `fill`, or zero.
    guard: ir.Reg | None = None
    #: The 64-bit indices that it was reached by, if its array is small.
    indices: Sequence[ir.Reg] = ()
    #: It lies in the row of an argument whose index is `global_idx.x`.
    is_own: bool = False

    def operand(self, extra: int = 0) -> ir.Addr:
        base, offset = self.base, int(self.base.dtype.cast(self.offset + extra))
        if not i32.min <= offset <= i32.max:
            base, offset = base + offset, 0
        return ir.Addr(base.register, offset)

    def emit(self, mnemonic: str, *operands: Operand) -> None:
        """Emit an instruction that touches this memory."""
        code = builder()
        instr = code.emit(mnemonic, *operands, guard=self.guard)
        code.accesses[id(instr)] = instr, self.roots
        if self.is_own:
            code.own_rows.add(id(instr))
        code.valid_indices[id(instr)] = self.indices
        if any(type(each) is ir.Addr and each.base is self.base.reg for each in operands):
            code.alignments[id(instr)] = self.base.zeros


def memory_type(dtype: ScalarType) -> str:
    if dtype.is_integer:
        return f"{ptx_type(dtype)[0]}{dtype.bits}"
    return dtype.name if dtype.bits >= 32 else "b16" if dtype.bits == 16 else "u8"


def load(
    pointer: Pointer, dtype: ScalarType, count: int = 1, width: int = 0, fill: Value | None = None
) -> list[Value]:
    """Load `count` consecutive elements, `width` bytes at a time. `fill` is for single ones."""
    return from_words(load_words(pointer, dtype, count, width, fill), dtype, width)


def load_words(
    pointer: Pointer, dtype: ScalarType, count: int, width: int, fill: Value | None = None
) -> Iterator[Value]:
    """Like `load`, but yield the registers as they arrive, with small elements still packed."""
    unit, lanes, suffix = _transfer(dtype, width or dtype.itemsize)
    for offset in range(0, count * dtype.itemsize, width or dtype.itemsize):
        words = [fresh(unit) for _ in range(lanes)]
        for word in words if pointer.guard else ():
            start = constant(0, unit) if fill is None else convert(fill, unit)
            operand = start.literal if start.is_constant else start.operand
            builder().emit(f"mov.{register_type(unit)}", word.register, operand)
        pointer.emit(f"ld.{pointer.space}{suffix}", _operand(words), pointer.operand(offset))
        yield from words


def from_words(words: Iterable[Value], dtype: ScalarType, width: int) -> list[Value]:
    """Return the elements in registers that were loaded `width` bytes at a time."""
    values = []
    for word in words:
        values += unpack(word, dtype, min(width, 4)) if _packs(dtype, width) else [word]
    return [convert(value, boolean) for value in values] if dtype is boolean else values


def to_words(values: Sequence[Value], width: int) -> list[Value]:
    """Return the registers in which elements of one type travel, `width` bytes at a time."""
    dtype = values[0].dtype
    words = [convert(value, u8) for value in values] if dtype is boolean else list(values)
    if not _packs(dtype, width):
        return words
    group = min(width, 4) // dtype.itemsize
    return [pack(words[at : at + group]) for at in range(0, len(words), group)]


def store(pointer: Pointer, values: Sequence[Value], width: int = 0) -> None:
    """Store consecutive elements of one type, `width` bytes at a time."""
    dtype, words = values[0].dtype, to_words(values, width)
    _, lanes, suffix = _transfer(dtype, width or dtype.itemsize)
    for position, at in enumerate(range(0, len(words), lanes)):
        address = pointer.operand(position * (width or dtype.itemsize))
        pointer.emit(f"st.{pointer.space}{suffix}", address, _operand(words[at : at + lanes]))


def _packs(dtype: ScalarType, width: int) -> bool:
    """Vectors have at most four lanes, so small elements travel packed into words."""
    return dtype.itemsize < min(width, 4)


def _transfer(dtype: ScalarType, width: int) -> tuple[ScalarType, int, str]:
    """Return the type of each register moved, how many there are, and the mnemonic's ending."""
    if _packs(dtype, width):
        unit, lanes, name = u32, max(width // 4, 1), f"b{8 * min(width, 4)}"
    else:
        unit = u8 if dtype is boolean else dtype
        lanes, name = width // dtype.itemsize, memory_type(dtype)
    return unit, lanes, f".v{lanes}.{name}" if lanes > 1 else f".{name}"


def _operand(words: Sequence[Value]) -> Operand:
    return ir.Vec([word.register for word in words]) if len(words) > 1 else words[0].register


def unpack(word: Value, dtype: ScalarType, nbytes: int) -> list[Value]:
    if register_type(dtype) == "b16":
        halves = [fresh(dtype), fresh(dtype)]
        builder().emit("mov.b32", _operand(halves), word.register)
        return halves
    field = dtype if dtype.is_integer else u8
    parts = [
        compute(field, f"bfe.{ptx_type(field)}", word, at, dtype.bits)
        for at in range(0, 8 * nbytes, dtype.bits)
    ]
    return [bitcast(part, dtype) for part in parts] if dtype.is_float else parts


def pack(values: Sequence[Value]) -> Value:
    dtype = values[0].dtype
    if register_type(dtype) == "b16":
        return compute(u32, "mov.b32", _operand(values))
    word = constant(0, u32)
    for position, value in enumerate(values):
        word = compute(u32, "bfi.b32", value.register, word, position * dtype.bits, dtype.bits)
    return word

"""`kaio.atomic`: one instruction where the hardware has it, else a compare-and-swap loop."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args

import numpy as np

from kaio._types._dtypes import ScalarType, bf16, boolean, f16, f32, i32, u8, u16
from kaio._types._hints import Array
from kaio.dsl._core._builder import builder
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, fresh, ptx_type
from kaio.dsl._intrinsics._ordering import MemoryScope, Order, choice, ptx_scope
from kaio.dsl._memory._access import Pointer, memory_type
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._casts import UNSIGNED_OF_SIZE, bitcast
from kaio.dsl._scalar._operators import operate
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import describe, storable
from kaio.dsl._scalar._reductions import extreme

T = TypeVar("T")
_ORDERS = get_args(Order)
#: From this size on, adding an f32 gives the same result whether or not subnormals are flushed.
_ABOVE_SUBNORMALS = 2.0**-101


class _Element(NamedTuple):
    """An element of an array, and how an access to it is ordered."""

    pointer: Pointer
    dtype: ScalarType
    order: str
    scope: str

    def read(self, order: str) -> Value:
        held = fresh(u8 if self.dtype is boolean else self.dtype)
        mnemonic = f"ld.{order}.{self.scope}.{self.pointer.space}.{memory_type(self.dtype)}"
        self.pointer.emit(mnemonic, held.register, self.pointer.operand())
        return convert(held, self.dtype)

    def atom(self, operation: str, *inputs: Value) -> Value:
        old = fresh(inputs[0].dtype)
        mnemonic = f"atom.{self.order}.{self.scope}.{self.pointer.space}.{operation}"
        operands = [value.register for value in inputs]
        self.pointer.emit(mnemonic, old.register, self.pointer.operand(), *operands)
        return old

    def swap_bits(self, expected: Value, new: Value) -> Value:
        """Compare and swap unsigned integers of 16, 32 or 64 bits."""
        if expected.dtype is not u16:
            return self.atom(f"cas.b{new.dtype.bits}", expected, new)
        # Only f16 lives in the 16-bit registers that the instruction needs.
        return bitcast(self.atom("cas.b16", bitcast(expected, f16), bitcast(new, f16)), u16)


def _element(
    name: str, array: Any, index: Any, order: Any, scope: Any, orders: tuple[str, ...] = _ORDERS
) -> _Element:
    builder()
    if isinstance(array, np.ndarray) or (type(array) is ArrayValue and not array.writable):
        raise Refusal(
            f"kaio.atomic.{name} can't work on a captured NumPy array, which is a read-only copy\n"
            "Pass the array as an argument."
        )
    if type(usable(array)) is not ArrayValue:
        raise Refusal(
            f"kaio.atomic.{name} takes an array first, not {describe(array)}\n"
            f"Give the array and the index apart, as in kaio.atomic.{name}(a, i, ...)."
        )
    if array.space == "local":
        raise Refusal(
            f"kaio.atomic.{name} can't work on {array.name}: no other thread sees a local array\n"
            "Index it in the ordinary way, or use kaio.shared(...)."
        )
    order, scope = choice("order", order, orders), ptx_scope(scope)
    pointer = array.element(tuple(index) if type(index) is list else index, name != "load")
    if array.space != "global" and scope != "cta":  # no other threads can reach it
        scope = "cluster" if builder().options.cluster and builder().target.sm >= 90 else "cta"
    return _Element(pointer, array.dtype, order, scope)


def _bits(value: Value) -> Value:
    unsigned = UNSIGNED_OF_SIZE[value.dtype.itemsize]
    return convert(value, u8) if value.dtype is boolean else bitcast(value, unsigned)


def _from_bits(bits: Value, dtype: ScalarType) -> Value:
    return convert(bits, boolean) if dtype is boolean else bitcast(bits, dtype)


@device_function
def _swap_until_done(
    element: _Element, seen: Any, change: Callable[[Any], Any], may_skip: bool
) -> Any:
    while True:
        expected, new = seen, change(seen)
        if may_skip and new == expected:
            return seen
        seen = element.swap_bits(expected, new)
        if seen == expected:
            return seen


def _update(element: _Element, change: Callable[[Value], Value]) -> Value:
    """Replace an element by `change` of it, and return what it was."""
    dtype, pointer = element.dtype, element.pointer
    # Writing back the same bits matters only where it orders other accesses.
    may_skip = element.order == "relaxed"
    first = _bits(element.read("relaxed"))

    def change_bits(bits: Value) -> Value:
        return _bits(convert(change(_from_bits(bits, dtype)), dtype))

    if dtype.itemsize > 1:
        return _from_bits(_swap_until_done(element, first, change_bits, may_skip), dtype)
    # The narrowest swap is of two bytes. A wrong guess at the other byte costs one more trip.
    address = pointer.base + pointer.offset
    shift = convert((convert(address, i32) & 1) << 3, u16)
    pair = element._replace(pointer=pointer._replace(base=address & -2, offset=0))

    def change_pair(bits: Value) -> Value:
        own = convert(bits >> shift, u8)
        return bits ^ convert((own ^ change_bits(own)) << shift, u16)

    old = _swap_until_done(pair, convert(first << shift, u16), change_pair, may_skip)
    return _from_bits(convert(old >> shift, u8), dtype)


def _require_type(name: str, element: _Element, allowed: bool, advice: str) -> None:
    if not allowed:
        raise Refusal(f"kaio.atomic.{name} is not defined for {element.dtype}\n{advice}")


def _operand(name: str, element: _Element, item: Any) -> Value:
    """Convert a value to compute with, which rules out the storage types."""
    is_storage = element.dtype.is_float and element.dtype.bits == 8
    _require_type(name, element, not is_storage, "Accumulate in an array of f32, f16 or bf16.")
    return storable(item, element.dtype)


@device_function
def _add_keeping_subnormals(element: _Element, term: Any) -> Any:
    """In global memory the instruction flushes them to zero, so tiny terms bypass it."""
    if abs(term) < _ABOVE_SUBNORMALS:
        return _update(element, lambda old: old + term)
    return element.atom("add.f32", term)


def _add(name: str, element: _Element, item: Any) -> Value:
    dtype = element.dtype
    _require_type(name, element, dtype is not boolean, "Count in an integer array, or use or_.")
    term = _operand(name, element, item)
    term = -term if name == "sub" else term
    # A backward never runs a global addition, and needs it as one instruction.
    is_undone = builder().options.gradient is not None and element.pointer.space == "global"
    if dtype is f32 and element.pointer.space == "global" and not is_undone:
        return _add_keeping_subnormals(element, term)  # type: ignore[no-any-return]
    if dtype.bits >= 32:
        return element.atom(f"add.{dtype.name if dtype.is_float else f'u{dtype.bits}'}", term)
    if dtype is f16 or (dtype is bf16 and (builder().target.sm >= 90 or is_undone)):
        return element.atom(f"add.noftz.{dtype}", term)
    return _update(element, lambda old: old + term)


def _extremum(name: str, element: _Element, item: Any) -> Value:
    rival = _operand(name, element, item)
    if rival.dtype.is_integer and rival.dtype.bits >= 32:
        return element.atom(f"{name}.{ptx_type(rival.dtype)}", rival)
    return _update(element, lambda old: extreme(name, old, rival))


def reduce_into(name: str, pointer: Pointer, value: Value) -> None:
    """Apply "add", "min" or "max" to the element at an address, in the default order and scope."""
    is_shared = pointer.space != "global"
    scope = (
        ptx_scope("device") if not is_shared else "cluster" if builder().options.cluster else "cta"
    )
    (_add if name == "add" else _extremum)(
        name, _Element(pointer, value.dtype, "relaxed", scope), value
    )


def _bitwise(name: str, element: _Element, item: Any) -> Value:
    dtype, op = element.dtype, name.rstrip("_")
    _require_type(name, element, not dtype.is_float, "Keep the bits in an integer array.")
    mask = storable(item, dtype)
    if dtype.bits >= 32:
        return element.atom(f"{op}.b{dtype.bits}", mask)
    return _update(element, lambda old: operate(op, old, mask))


def add(
    a: Array[T], index: Any, value: T, *, order: Order = "relaxed", scope: MemoryScope = "device"
) -> T:
    """Add `value` to `a[index]` atomically.

    Threads take effect in no fixed order, so a float sum can differ from run to run.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before.

    Raises:
        CompileError: If `a` is a local or captured array, or is of `boolean` or fp8.
    """
    return cast(T, _add("add", _element("add", a, index, order, scope), value))


def sub(
    a: Array[T], index: Any, value: T, *, order: Order = "relaxed", scope: MemoryScope = "device"
) -> T:
    """Subtract `value` from `a[index]` atomically.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before.

    Raises:
        CompileError: If `a` is a local or captured array, or is of `boolean` or fp8.
    """
    return cast(T, _add("sub", _element("sub", a, index, order, scope), value))


def min(
    a: Array[T], index: Any, value: T, *, order: Order = "relaxed", scope: MemoryScope = "device"
) -> T:
    """Replace `a[index]` atomically by the lesser of it and `value`.

    If either number is NaN, the element becomes NaN. `-0.0` counts as less than `0.0`.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before.

    Raises:
        CompileError: If `a` is a local or captured array, or is of fp8.
    """
    return cast(T, _extremum("min", _element("min", a, index, order, scope), value))


def max(
    a: Array[T], index: Any, value: T, *, order: Order = "relaxed", scope: MemoryScope = "device"
) -> T:
    """Replace `a[index]` atomically by the greater of it and `value`.

    If either number is NaN, the element becomes NaN. `-0.0` counts as less than `0.0`.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before.

    Raises:
        CompileError: If `a` is a local or captured array, or is of fp8.
    """
    return cast(T, _extremum("max", _element("max", a, index, order, scope), value))


def and_(
    a: Array[T], index: Any, value: T, *, order: Order = "relaxed", scope: MemoryScope = "device"
) -> T:
    """Do `a[index] &= value` atomically.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before.

    Raises:
        CompileError: If `a` is a local or captured array, or is of floats.
    """
    return cast(T, _bitwise("and_", _element("and_", a, index, order, scope), value))


def or_(
    a: Array[T], index: Any, value: T, *, order: Order = "relaxed", scope: MemoryScope = "device"
) -> T:
    """Do `a[index] |= value` atomically.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before.

    Raises:
        CompileError: If `a` is a local or captured array, or is of floats.
    """
    return cast(T, _bitwise("or_", _element("or_", a, index, order, scope), value))


def xor(
    a: Array[T], index: Any, value: T, *, order: Order = "relaxed", scope: MemoryScope = "device"
) -> T:
    """Do `a[index] ^= value` atomically.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before.

    Raises:
        CompileError: If `a` is a local or captured array, or is of floats.
    """
    return cast(T, _bitwise("xor", _element("xor", a, index, order, scope), value))


def exchange(
    a: Array[T], index: Any, value: T, *, order: Order = "relaxed", scope: MemoryScope = "device"
) -> T:
    """Replace `a[index]` by `value` atomically.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before.

    Raises:
        CompileError: If `a` is a local or captured array.
    """
    element = _element("exchange", a, index, order, scope)
    new = storable(value, element.dtype)
    if new.dtype.bits < 32:
        return cast(T, _update(element, lambda _: new))
    return cast(T, element.atom(f"exch.b{new.dtype.bits}", new))


def cas(
    a: Array[T],
    index: Any,
    expected: T,
    value: T,
    *,
    order: Order = "relaxed",
    scope: MemoryScope = "device",
) -> T:
    """Compare and swap: store `value` in `a[index]` if that has the bits of `expected`.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        expected: The number to compare with, bit for bit: a NaN matches the same NaN, and `0.0`
            does not match `-0.0`.
        value: A number, which is converted as for a store.
        order: `"relaxed"`, `"acquire"`, `"release"` or `"acq_rel"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        What the element was before. It is returned whether or not the store happened.

    Raises:
        CompileError: If `a` is a local or captured array.
    """
    element = _element("cas", a, index, order, scope)
    wanted, new = _bits(storable(expected, element.dtype)), storable(value, element.dtype)
    if new.dtype.bits == 8:
        return cast(
            T, _update(element, lambda old: integers.select(_bits(old) == wanted, new, old))
        )
    return cast(T, _from_bits(element.swap_bits(wanted, _bits(new)), element.dtype))


def load(
    a: Array[T],
    index: Any,
    *,
    order: Literal["relaxed", "acquire"] = "relaxed",
    scope: MemoryScope = "device",
) -> T:
    """Read `a[index]`, which other threads may be changing. Each call reads it anew.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        order: `"relaxed"` or `"acquire"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Returns:
        The element.

    Raises:
        CompileError: If `a` is a local or captured array.
    """
    element = _element("load", a, index, order, scope, ("relaxed", "acquire"))
    return cast(T, element.read(element.order))


def store(
    a: Array[T],
    index: Any,
    value: T,
    *,
    order: Literal["relaxed", "release"] = "relaxed",
    scope: MemoryScope = "device",
) -> None:
    """Store `value` in `a[index]`, which other threads may be reading or changing.

    Args:
        a: A global or shared array.
        index: The element's index: an integer, or a tuple with one for each axis.
        value: A number, which is converted as for a store.
        order: `"relaxed"` or `"release"`.
        scope: The threads for which it is atomic: `"block"`, `"device"` or `"system"`.

    Raises:
        CompileError: If `a` is a local or captured array.
    """
    pointer, dtype, ordering, within = _element(
        "store", a, index, order, scope, ("relaxed", "release")
    )
    new = storable(value, dtype)
    held = convert(new, u8) if dtype is boolean else new
    mnemonic = f"st.{ordering}.{within}.{pointer.space}.{memory_type(dtype)}"
    pointer.emit(mnemonic, pointer.operand(), held.register)

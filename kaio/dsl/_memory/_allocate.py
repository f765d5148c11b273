"""Memory that a kernel declares for itself: shared, local, and tables of captured data."""

import ast
import math
from typing import Any

import numpy as np

from kaio import ir
from kaio._types._dtypes import ScalarType, f64, i32, i64, scalar_type
from kaio._types._signature import VECTOR_BYTES, DeclaredArray
from kaio.dsl._core._axes import needs_constants
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, compute, trailing_zeros
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._memory._arrays import ArrayValue, contiguous_strides
from kaio.dsl._scalar._integers import bounded
from kaio.ir._nodes import Space

MAX_TABLE_BYTES = 16 << 20
TILE_ALIGNMENT = 1024

#: A stand-in for the dynamic shared bytes that the kernel's own arrays take, known at the end.
RESERVED_SHARED = ir.Symbol("$reserved_shared")


def shared(dtype: Any, shape: Any) -> Any:
    """Declare an uninitialised array that all threads of a block share.

    Args:
        dtype: The type of its elements.
        shape: A size or a tuple of sizes, known at compile time.

    Returns:
        A contiguous array in shared memory. Each call declares another.

    Raises:
        CompileError: If a size is negative or known only at run time, or if the kernel's shared
            arrays together exceed the target's limit.
    """
    return _array("shared", scalar_type(dtype), constant_shape(shape))


def local(dtype: Any, shape: Any) -> Any:
    """Declare an uninitialised array of this thread's own.

    Args:
        dtype: The type of its elements.
        shape: A size or a tuple of sizes, known at compile time.

    Returns:
        A contiguous array. Unlike a list, it takes run-time indices.

    Raises:
        CompileError: If a size is negative, or is known only at run time.
    """
    return _array("local", scalar_type(dtype), constant_shape(shape))


def dynamic_shared(dtype: Any) -> Any:
    """View the shared memory that the launch asked for with `shared_bytes`.

    Args:
        dtype: The type of the elements.

    Returns:
        An uninitialised array with one axis, whose length is known at run time. Every call views
        the same memory.
    """
    code, element = builder(), scalar_type(dtype)
    name = dynamic_shared_variable().name
    total = compute(i32, "mov.u32", ir.Special("%dynamic_smem_size"))
    nbytes = compute(i32, "sub.s32", total, compute(i32, "mov.u32", RESERVED_SHARED))
    length = i64(bounded(nbytes, 0, code.target.max_shared) // element.itemsize)
    base = _address("shared", name)
    label = assigned_name("shared") or "dynamic shared memory"
    most = code.target.max_shared // element.itemsize
    code.declared.append(DeclaredArray(label, name, 0, element.itemsize, (most,)))
    return ArrayValue(label, element, "shared", base, 0, (length,), (1,), frozenset([name]))


def dynamic_shared_variable() -> ir.Variable:
    code = builder()
    if code.dynamic_shared is None:
        name = code.name("dynamic_shared")
        code.dynamic_shared = ir.Variable(name, "shared", "b8", 0, VECTOR_BYTES, extern=True)
    return code.dynamic_shared


def table_bytes(data: np.ndarray[Any, Any]) -> bytes:
    if data.nbytes > MAX_TABLE_BYTES or not data.ndim:
        raise Refusal(
            f"a captured array is copied into the PTX, so it needs an axis and at most "
            f"{MAX_TABLE_BYTES >> 20} MiB\nPass this one as an argument."
        )
    return data.astype(scalar_type(data.dtype.newbyteorder("=")).dtype, copy=False).tobytes()


def table(data: np.ndarray[Any, Any], content: bytes = b"") -> ArrayValue:
    """Return a read-only copy of a NumPy array in global memory. `content` saves a copy."""
    content = content or table_bytes(data)
    dtype, tables = scalar_type(data.dtype.newbyteorder("=")), builder().tables
    if content not in tables:
        tables[content] = _variable("global", "table", len(content), content).name
    name = tables[content]
    layout = _address("global", name), 0, data.shape, contiguous_strides(data.shape)
    return ArrayValue("the table", dtype, "global", *layout, frozenset([name]), False, dtype is f64)


def constant_shape(shape: Any) -> tuple[int, ...]:
    sizes = []
    for extent in shape if isinstance(shape, tuple | list) else (shape,):
        extent = as_index(extent, "a size")
        if isinstance(extent, Value):
            raise needs_constants(
                "the shape of this array must be known at compile time\n"
                "Use a constant or a kaio.Const parameter, fix the block with "
                "@kaio.kernel(block=...), or use kaio.dynamic_shared.",
                [extent.register],
            )
        sizes.append(extent)
    if not sizes or min(sizes) < 0:
        raise Refusal(f"{tuple(sizes)} is not a shape: it needs sizes that are not negative")
    return tuple(sizes)


def _variable(
    space: Space, name: str, nbytes: int, initial: bytes | None = None, align: int = VECTOR_BYTES
) -> ir.Variable:
    code = builder()
    words = max(-(-nbytes // 4), 1)
    initial = initial.ljust(4 * words, b"\0") if initial else None
    variable = ir.Variable(code.name(name), space, "b32", words, align, initial, loc=code.loc())
    code.variables.append(variable)
    return variable


def _address(space: str, name: str, align: int = VECTOR_BYTES) -> Value:
    pointer = i64 if space == "global" else i32
    address = compute(pointer, f"mov.u{pointer.bits}", ir.Symbol(name))
    return bounded(address, pointer.min, pointer.max, trailing_zeros(align))


def assigned_name(maker: str) -> str:
    """Return the name that the current line gives to what `maker` is declaring, or nothing."""
    code = builder()
    loc = code.loc()
    targets, assigns, values = loc.text.partition("=") if loc else ("", "", "")
    names = [name.strip() for name in targets.partition(":")[0].split(",")]
    if not assigns or not all(name.isidentifier() for name in names):
        return ""
    if len(names) == 1:
        return names[0]
    try:
        items = getattr(ast.parse(values.strip(), mode="eval").body, "elts", ())
    except SyntaxError:
        return ""
    own = [n for n, item in zip(names, items, strict=False) if f"{maker}(" in ast.unparse(item)]
    earlier = sum(each.name.startswith(maker) and each.loc == loc for each in code.variables)
    return own[earlier % len(own)] if own else ""


def declare(
    maker: str,
    label: str,
    itemsize: int,
    shape: tuple[int, ...],
    space: Space = "shared",
    swizzle: int = 0,
) -> tuple[str, Value]:
    """Declare memory that reports call `label`. Return its variable's name, and its address."""
    stem = f"{maker}_{label if label.replace('.', '_').isidentifier() else 'array'}"
    # The swizzle is a function of the address's low bits, and TMA needs those to start at 0.
    align = TILE_ALIGNMENT if swizzle else VECTOR_BYTES
    name = _variable(space, stem.replace(".", "_"), math.prod(shape) * itemsize, align=align).name
    builder().declared.append(DeclaredArray(label, name, 0, itemsize, shape, swizzle))
    return name, _address(space, name, align)


def _array(space: Space, dtype: ScalarType, shape: tuple[int, ...]) -> ArrayValue:
    label = assigned_name(space) or f"the {space} array"
    name, base = declare(space, label, dtype.itemsize, shape, space)
    steps = contiguous_strides(shape)
    return ArrayValue(label, dtype, space, base, 0, shape, steps, frozenset([name]))

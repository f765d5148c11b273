"""What the front end and the runtime agree on: how Python arguments become PTX parameters.

The PTX parameters of a kernel are its arguments' in order, with structures flattened:

- a scalar is one parameter of its own size (a boolean is one byte);
- an array is its pointer, then each size, then the strides that its layout leaves open, in
  elements, all of 64 bits;
- a constant is none.

After them come its `tensor_maps`, a multiplier and a shift for each of its `divisors`, the address
of the log, if the kernel has `sites`, and that of the grid barrier's word, if it is `cooperative`.
"""

import enum
import inspect
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from kaio._types._divisors import Expression
from kaio._types._dtypes import ScalarType
from kaio._types._sizes import Axis, SizeClasses
from kaio._types._structs import is_numeric, is_simple, non_field_attributes
from kaio.ir import Loc

#: The widest vector access, and so the alignment that `ArraySpec.aligned` promises.
VECTOR_BYTES = 16
#: The size of a tensor map, and its alignment.
TENSOR_MAP_BYTES = 128

#: "contiguous" is C order, "rows" has a last stride of 1, and "strided" promises nothing.
Layout = Literal["contiguous", "rows", "strided"]


class Overlap(enum.IntEnum):
    """Which arrays a variant of a kernel lets a written one overlap. The first is the fastest."""

    NONE = 0
    #: Any but those that its fragments fetch into tiles.
    UNSTAGED = 1
    ANY = 2


class ScalarSpec(NamedTuple):
    dtype: ScalarType
    #: Set for a float argument with no annotation, to say whether it is Python's or NumPy's. It is
    #: passed as an f64, and acts in the kernel as a float literal does.
    untyped: Literal["", "float", "float64"] = ""


class ArraySpec(NamedTuple):
    dtype: ScalarType
    ndim: int
    layout: Layout = "contiguous"
    #: The pointer and every stride but the last are multiples of VECTOR_BYTES. For a contiguous
    #: array of two or more axes, so is the last size in bytes.
    aligned: bool = True

    @property
    def open_strides(self) -> int:
        """How many of the leading strides are passed as parameters. The layout implies the rest."""
        return {"contiguous": 0, "rows": self.ndim - 1, "strided": self.ndim}[self.layout]


class ConstSpec:
    """A compile-time value. Equality is by type and bits, so 1, 1.0 and True all differ."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = constant_key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstSpec) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"ConstSpec({self.value!r})"


class StructSpec(NamedTuple):
    """A tuple, NamedTuple or dataclass. A plain tuple's fields are named "0", "1" and so on.

    After the fields come the instance's `other_attributes`.
    """

    type: type
    fields: tuple[tuple[str, "Spec"], ...]


Spec = ScalarSpec | ArraySpec | ConstSpec | StructSpec


def constant_key(value: Any) -> tuple[type, Any]:
    """Return a key that is equal only for values of the same types and bits throughout."""
    kind = type(value)
    if isinstance(value, float | complex | np.generic):
        return kind, np.asarray(value).tobytes()
    if isinstance(value, tuple):
        extras = () if kind is tuple else _non_field_keys(value, ())
        return kind, (*map(constant_key, value), *extras)
    if isinstance(value, frozenset):
        return kind, frozenset(map(constant_key, value))
    names = getattr(kind, "__dataclass_fields__", None)
    if names is not None and getattr(kind, "__hash__", None) not in (None, object.__hash__):
        fields = (constant_key(getattr(value, name, None)) for name in names)
        return kind, (*fields, *_non_field_keys(value, tuple(names)))
    return kind, value


def _non_field_keys(value: Any, fields: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Yield keys for the attributes that are not fields, since a kernel can read those too."""
    for name, item in non_field_attributes(value, fields).items():
        yield name, constant_key(item) if is_numeric(item) or is_simple(item) else id(item)


def leaves(path: str, spec: Spec) -> Iterator[tuple[str, ScalarSpec | ArraySpec]]:
    """Yield the scalars and arrays of an argument in parameter order, each with its path."""
    if isinstance(spec, StructSpec):
        for name, field in spec.fields:
            yield from leaves(field_path(path, name), field)
    elif not isinstance(spec, ConstSpec):
        yield path, spec


def field_path(path: str, name: str) -> str:
    return f"{path}[{name}]" if name.isdigit() else f"{path}.{name}"


class Field(NamedTuple):
    """A run-time value in a message, shown as an f-string shows a NumPy scalar of that type."""

    dtype: ScalarType
    conversion: Literal["", "s", "r", "a"] = ""
    format_spec: str = ""


class Site(NamedTuple):
    """A place in a kernel that can print or fail, with its message."""

    kind: Literal["print", "fault", "bounds"]
    loc: Loc | None
    parts: tuple[str | Field, ...]


class Log:
    """Byte offsets in the log, the memory through which a kernel prints and reports a fault.

    A value takes 8 bytes, of which it fills the low ones. With a null log, a kernel prints
    nothing and traps at a fault.
    """

    #: A flag that is added to the log's address, to make a faulting thread trap instead of exit. It
    #: is not stored in the log, which may be in host memory and too slow for a wait loop to read.
    TRAPS = 1
    #: u32, zeroed by the host: 1 + the index of the first fault's site.
    FAULT_SITE = 4
    #: Six u32: that thread's block x, y, z and thread x, y, z.
    FAULT_THREAD = 8
    #: u64, set by the host: the room for print records, in bytes.
    CAPACITY = 32
    #: u64, zeroed by the host: the bytes that all print records would need. Records that would end
    #: past CAPACITY are dropped, so the host zeroes that space and reads up to the first zero.
    USED = 40
    #: The fault's values.
    FAULT_VALUES = 48
    MAX_FAULT_VALUES = 26
    #: Print records: a u64 of 1 + the site's index, then the site's values.
    RECORDS = 256


class DeclaredArray(NamedTuple):
    """A shared or local array that the kernel declares."""

    name: str
    #: The PTX variable that holds it, and its byte offset in that variable.
    variable: str
    start: int
    itemsize: int
    shape: tuple[int, ...]
    #: For a tile, the bytes in a row of each of its panels. Anything else is in C order.
    swizzle: int = 0


class FragmentNote(NamedTuple):
    """Something that was decided about the fragments of one line."""

    loc: Loc | None
    kind: Literal["layout", "conversion", "product", "pipeline"]
    text: str


class TensorMapSpec(NamedTuple):
    """A parameter that describes an array argument to TMA, for boxes of one shape."""

    path: str
    dtype: ScalarType
    #: The rows and columns of a box. Its size on any other axis is 1.
    box: tuple[int, int]
    stores: bool
    #: Loads round f32 to tf32.
    tf32: bool = False
    #: The array may have no elements, since the kernel then loads only from outside it.
    may_be_empty: bool = False

    @property
    def swizzle(self) -> int:
        """The bytes in a row of a box, which is also the width of its swizzle pattern."""
        return self.box[1] * self.dtype.itemsize


class Signature(NamedTuple):
    """How to launch one traced kernel. It is stored in `kaio.ir.Kernel.interface`."""

    python: inspect.Signature
    #: Each parameter's spec. An array is `aligned` here only if the code relies on that.
    arguments: tuple[tuple[str, Spec], ...]
    #: Paths, as `leaves` gives them, of the arrays that the kernel may write.
    written: frozenset[str]
    #: Paths of the arrays read through the read-only cache. They must not overlap a written one.
    read_only: frozenset[str]
    #: Dynamic shared bytes that the kernel's own arrays take, to be added to the launch's.
    reserved_shared: int
    sites: tuple[Site, ...]
    #: Whether the kernel has a grid barrier. It then needs a cooperative launch, and a u32 that
    #: starts as zero and that no concurrent launch shares. Later launches can reuse it without a
    #: reset.
    cooperative: bool
    #: The kernel's own arrays, so that the simulator can name them in its reports.
    declared: tuple[DeclaredArray, ...] = ()
    tensor_maps: tuple[TensorMapSpec, ...] = ()
    #: Whether other threads of a warpgroup or cluster depend on each thread. If so, a thread that
    #: exits at a fault can make the GPU lose its context.
    needs_all_threads: bool = False
    #: The size classes that it was compiled for. With None, it is right for any launch.
    sizes: SizeClasses | None = None
    #: The divisors whose reciprocals it takes as parameters.
    divisors: tuple[Expression, ...] = ()
    #: The sizes that the kernel needed as constants, as `capped` gives them.
    fixed_sizes: tuple[tuple[Axis, int], ...] = ()
    fragment_notes: tuple[FragmentNote, ...] = ()

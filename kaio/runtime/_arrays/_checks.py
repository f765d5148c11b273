"""Generates the part of a launch wrapper that checks its arrays and finds their streams."""

import sys
from collections.abc import Callable, Collection
from typing import NamedTuple

from kaio._torch_hooks import quick_calls
from kaio._types._layout import layout_of
from kaio._types._signature import VECTOR_BYTES, ArraySpec, Signature
from kaio._types._sizes import SMALL
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._arrays._source import Source
from kaio.runtime._queue._dispatch import Foreign
from kaio.runtime._queue._libraries import torch_uses_cuda


class ArrayVariables(NamedTuple):
    """A torch or CuPy argument, and the names of the wrapper's variables that describe it."""

    array: ArrayDescriptor
    #: The spec that the kernel was compiled for.
    assumed: ArraySpec
    name: str
    address: str
    sizes: list[str]
    strides: str

    @property
    def is_plain(self) -> bool:
        return self.assumed.layout == "contiguous" and self.array.spec.aligned

    @property
    def is_vector(self) -> bool:
        return self.is_plain and len(self.sizes) == 1

    @property
    def shape(self) -> str:
        return f"({''.join(size + ', ' for size in self.sizes)})"

    @property
    def nbytes(self) -> str:
        return " * ".join([*self.sizes, str(self.array.dtype.itemsize)])

    @property
    def parameters(self) -> list[str]:
        strides = [f"{self.strides}[{axis}]" for axis in range(self.assumed.open_strides)]
        return [self.address, *self.sizes, *strides]


class ArrayChecks:
    """Collects the code that adapters generate for the arrays of one call."""

    def __init__(
        self, source: Source, written: Collection[str], maybe_written: Collection[str]
    ) -> None:
        """`written` has the paths of written arrays, and `maybe_written` those that are guesses."""
        self.source, self.written, self.maybe_written = source, written, maybe_written
        #: For each array's path, a function that returns expressions for its address range.
        self._ranges: dict[str, Callable[[], list[str]]] = {}
        #: An expression that is true if an array is small, for those whose spec is not tested.
        self._is_small: dict[str, str] = {}
        #: Arrays to be checked together in `finish`, grouped by the function that checks them.
        self.batches: dict[Callable[..., None], list[ArrayVariables]] = {}
        #: The variable that holds each library's current stream.
        self.streams: dict[str, str] = {}
        #: For each Buffer, a variable that is true if other streams have used it.
        self.busy: list[str] = []
        #: For each Buffer, an expression that is true if another library uses it too.
        self.used_externally: list[str] = []
        #: Expressions for the `Access` and `Foreign` records that the dispatcher takes.
        self.accesses: list[str] = []
        self.foreign: list[str] = []
        #: Statements to run once all the checks have passed.
        self.effects: list[str] = []
        #: Whether an array must be kept alive until the launch is done, which the dispatcher does.
        self.keeps = False

    def descriptor(self, name: str, array: ArrayDescriptor, assumed: ArraySpec) -> list[str]:
        """Check the descriptor in a variable, and return expressions for its PTX parameters."""
        source, writes = self.source, array.path in self.written
        spec, device = source.refer(array.spec), source.refer(array.device)
        source.require(f"{name}.spec is {spec} and {name}.device is {device}")
        if array.lease is not None:
            # Raises if it was freed, so the wrapper falls back.
            self.busy.append(source.let(f"{name}.lease.memory.uses"))
            self.used_externally.append(f"{name}.lease.memory.used_externally")
            self.accesses.append(f"{name}.access({writes})")
        else:
            source.require(f"{name}.read_only is {array.read_only} and {name}.lease is None")
            self.foreign.append(f"{name}.foreign({writes})")
            if array.keep is None:
                source.require(f"{name}.keep is None")
                self.streams[name] = source.let(f"{name}.stream")
            else:
                self.keeps = True
        self._ranges[array.path] = lambda: source.unpack(f"{name}.byte_range", 2)
        sizes = [f"{name}.layout.shape[{axis}]" for axis in range(assumed.ndim)]
        strides = [f"{name}.layout.strides[{axis}]" for axis in range(assumed.open_strides)]
        return [f"{name}.address", *sizes, *strides]

    def variables(self, name: str, array: ArrayDescriptor, assumed: ArraySpec) -> ArrayVariables:
        new = self.source.name
        return ArrayVariables(array, assumed, name, new(), [new() for _ in array.shape], new())

    def library_array(self, item: ArrayVariables, nbytes: str, library: str) -> None:
        """Check an array of torch or CuPy, once its variables have been assigned."""
        source, (array, assumed, name, address, sizes, strides) = self.source, item
        itemsize = array.dtype.itemsize
        alignment = VECTOR_BYTES if assumed.aligned else itemsize
        source.require(f"{address} and not {address} & {alignment - 1}")
        if item.is_plain:
            if assumed.aligned and len(sizes) > 1:
                source.require(f"not {sizes[-1]} % {VECTOR_BYTES // itemsize}")
            self._ranges[array.path] = lambda: [address, f"{address} + {nbytes}"]
            # An empty array can have a size of any length, so it is left to the general path.
            self._is_small[array.path] = (
                f"{'0 < ' * (len(sizes) > 1)}{' * '.join(sizes) or 1} <= {SMALL}"
            )
        else:
            dtype = source.refer(array.dtype)
            layout = source.let(f"{source.refer(layout_of)}({dtype}, {item.shape}, {strides})")
            found = f"{layout}.specs[{address} % {VECTOR_BYTES} != 0]"
            source.require(f"{found} is {source.refer(array.spec)}")
            self._ranges[array.path] = lambda: [
                f"{address} + {layout}.{end}" for end in ("low", "high")
            ]
        if library not in self.streams:
            stream = self._current_stream(library, array.known_device._backend.ordinal)
            self.streams[library] = source.let(stream)
        fields = f"{name}, {self.streams[library]}, None, {array.path in self.written}"
        self.foreign.append(f"{source.refer(Foreign)}({fields})")

    def finish(self) -> None:
        for check, items in self.batches.items():
            check(self, items)

    def _current_stream(self, library: str, ordinal: int | None) -> str:
        if library == "torch":
            return f"{self.source.refer(quick_calls().current_stream)}({ordinal})"
        return f"{self.source.refer(sys.modules['cupy'].cuda.get_current_stream)}({ordinal}).ptr"

    def other_streams(self, ordinal: int) -> list[str]:
        """Return expressions for the current streams of the libraries that own no argument.

        For a library that is not in use yet, add a check that it still isn't.
        """
        source, streams = self.source, []
        for library in "torch", "cupy":
            if library in self.streams:
                continue
            if library not in sys.modules:
                source.require(f"{library!r} not in modules")
            # A None in sys.modules blocks the import.
            elif (module := sys.modules[library]) is None:
                source.require(f"modules[{library!r}] is None")
            elif library == "torch" and not torch_uses_cuda():
                source.require(f"not {source.refer(module.cuda.is_initialized)}()")
            else:
                streams.append(self._current_stream(library, ordinal))
        return streams

    def size_classes(self, small: Collection[str]) -> None:
        """Add a check that the arrays with these paths are small, and that the others are not."""
        for path, is_small in self._is_small.items():
            self.source.require(is_small if path in small else f"not {is_small}")

    def overlap(self, signature: Signature, aliased: bool) -> None:
        """Add a check that read-only arrays overlap written ones if `aliased`, and else don't."""
        if not (signature.read_only and signature.written):
            return
        read = [bounds() for path, bounds in self._ranges.items() if path in signature.read_only]
        written = [bounds() for path, bounds in self._ranges.items() if path in signature.written]
        tests = [f"{a[0]} < {b[1]} and {b[0]} < {a[1]}" for a in read for b in written]
        self.source.require(f"{'' if aliased else 'not '}({' or '.join(tests)})")

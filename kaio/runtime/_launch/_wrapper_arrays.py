"""The part of a launch wrapper that checks each library's arrays and finds their streams."""

import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from kaio._types._layout import byte_range, classify
from kaio._types._signature import VECTOR_BYTES, ArraySpec, Signature
from kaio.runtime._arrays._buffer import Buffer
from kaio.runtime._arrays._describe import ArrayArgument, describe_array
from kaio.runtime._arrays._lent import Lent
from kaio.runtime._launch._wrapper_source import Source
from kaio.runtime._queue import _cupy, _torch
from kaio.runtime._queue._dispatch import Foreign

_ENDS = "low", "high"


class _Array(NamedTuple):
    """An array of torch or CuPy, and the names of its variables."""

    array: ArrayArgument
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


class ArrayChecks:
    def __init__(self, source: Source, written: Collection[str], doubtful: Collection[str]) -> None:
        self._source = source
        self._written, self._doubtful = written, doubtful
        #: For each array, how to write code that gives its lowest and highest address.
        self._ranges: dict[str, Callable[[], list[str]]] = {}
        self._tensors: list[_Array] = []
        #: The variable that holds each library's current stream.
        self.streams: dict[str, str] = {}
        #: For each Buffer, a variable that is true if other streams have used it.
        self.busy: list[str] = []
        #: For each Buffer, an expression that is true if another library uses it too.
        self.lent: list[str] = []
        #: Expressions for the dispatcher's accesses and foreign arrays.
        self.accesses: list[str] = []
        self.foreign: list[str] = []
        #: Statements for when all the checks have passed.
        self.effects: list[str] = []
        #: Some array must be kept until the launch is done.
        self.keeps = False

    def add(self, name: str, array: ArrayArgument, assumed: ArraySpec) -> list[str]:
        """Check an array, and return expressions for its address, its sizes and its strides."""
        source, value = self._source, array.value
        source.identities += [type(value), array.spec]
        if not _torch.is_tensor(value):
            source.require_type(name, value)
        if isinstance(value, Buffer):
            return self._buffer(name, array, assumed)
        if isinstance(value, Lent):
            return self._lent(name, array, assumed)
        if not (_torch.is_tensor(value) or _cupy.is_array(value)):
            return self._described(name, array, assumed)
        sizes = [source.name() for _ in array.shape]
        item = _Array(array, assumed, name, source.name(), sizes, source.name())
        if _torch.is_tensor(value):
            self._tensors.append(item)
        else:
            self._cupy(item)
        strides = [f"{item.strides}[{axis}]" for axis in range(assumed.open_strides)]
        return [item.address, *sizes, *strides]

    def _buffer(self, name: str, array: ArrayArgument, assumed: ArraySpec) -> list[str]:
        source = self._source
        spec, device = source.refer(array.spec), source.refer(array.device)
        source.require(f"{name}._spec == {spec} and {name}._device is {device}")
        self.busy.append(source.let(f"{name}._lease.memory.uses"))  # fails if it was freed
        self.lent.append(f"{name}._lease.memory.lent")
        self.accesses.append(f"{name}._access({array.path in self._written})")
        self._ranges[array.path] = lambda: source.unpack(f"{name}._range", 2)
        return _words(f"{name}._", assumed)

    def _lent(self, name: str, array: ArrayArgument, assumed: ArraySpec) -> list[str]:
        source = self._source
        spec, device = source.refer(array.spec), source.refer(array.device)
        source.require(f"{name}.spec == {spec} and {name}.device is {device}")
        layout, address = source.let(f"{name}.layout"), source.let(f"{name}.address")
        source.require(f"{layout}.read_only is {array.read_only}")
        self.streams[name] = source.let(f"{name}.stream")
        self._add_foreign(array, f"{name}.lender", self.streams[name])
        self._ranges[array.path] = lambda: [f"{address} + {layout}.{end}" for end in _ENDS]
        return [address, *_words(f"{layout}.", assumed)[1:]]

    def _described(self, name: str, array: ArrayArgument, assumed: ArraySpec) -> list[str]:
        source = self._source
        found = source.let(f"{source.refer(describe_array)}('', {name})")
        spec, device = source.refer(array.spec), source.refer(array.device)
        source.require(f"{found}.spec == {spec} and {found}.device is {device}")
        source.require(f"{found}.read_only is {array.read_only}")
        self.keeps = True
        self._add_foreign(array, name, f"{found}.stream", f"{found}.keep")
        self._ranges[array.path] = lambda: source.unpack(f"{found}.byte_range", 2)
        return _words(f"{found}.", assumed)

    def _cupy(self, item: _Array) -> None:
        source, name, value = self._source, item.name, item.array.value
        itemsize, ordinal = item.array.dtype.itemsize, int(value.data.device_id)
        data = source.let(f"{name}.data")
        source.require(f"{name}.dtype == {source.refer(value.dtype)}")
        source.require(f"{data}.device_id == {ordinal}")
        source.lines += [f"{item.shape} = {name}.shape", f"{item.address} = {data}.ptr"]
        if item.is_vector:
            source.require(f"{name}.strides == ({itemsize},)")
        elif item.is_plain:
            source.require(f"{name}.flags.c_contiguous")
        else:
            steps = source.unpack(f"{name}.strides", len(item.sizes))
            source.require(" and ".join(["True", *(f"not {n} % {itemsize}" for n in steps)]))
            source.lines.append(
                f"{item.strides} = ({''.join(f'{n} // {itemsize}, ' for n in steps)})"
            )
        self._layout(item, " * ".join([*item.sizes, str(itemsize)]))
        self._on_stream(item, "cupy", ordinal)

    def finish(self) -> None:
        """Check the tensors together, since each question to torch costs as much as the next."""
        source, tensors = self._source, self._tensors
        if not tensors:
            return
        vectors = [tensor.is_vector for tensor in tensors]
        alike = _torch.likeness_test([tensor.array.value for tensor in tensors], vectors)
        names = ", ".join(tensor.name for tensor in tensors)
        source.lines.append(f"if not {source.refer(alike)}({names}):" if alike else "if True:")
        first = len(source.lines)
        for tensor in tensors:
            name, value = tensor.name, tensor.array.value
            source.require(f"type({name}) is {source.refer(type(value))} and not {name}.is_neg()")
            source.require(f"{name}.dtype is {source.refer(value.dtype)}")
            source.require(f"{name}.device == {source.refer(value.device)}")
            if tensor.is_vector:
                source.require(f"{name}.ndim == 1 and {name}.is_contiguous()")
        torch = sys.modules["torch"]
        written = [tensor for tensor in tensors if tensor.array.path in self._written]
        learns = " or ".join(f"{tensor.name}.requires_grad" for tensor in written) or "False"
        unfollowed = f"not (({learns}) and {source.refer(torch.is_grad_enabled)}())"
        source.require(f"{unfollowed} and not {source.refer(torch._C._is_tracing)}()")
        source.lines[first:] = ["    " + line for line in source.lines[first:]]
        if written:  # make_fx would miss the write, which the general path refuses
            source.require(f"not {source.refer(torch._C._len_torch_dispatch_stack)}()")
        if any(tensor.array.value.requires_grad for tensor in written):  # else `alike` sees to it
            source.require(unfollowed)
        for tensor in tensors:
            self._tensor(tensor)
        if written:
            source.require(f"{source.refer(torch.autograd.forward_ad)}._current_level < 0")
            self._raise_versions(torch, written)

    def _raise_versions(self, torch: Any, tensors: list[_Array]) -> None:
        source = self._source
        raise_versions = source.refer(torch._C._increment_version)
        if sure := "".join(f"{t.name}, " for t in tensors if t.array.path not in self._doubtful):
            self.effects.append(f"{raise_versions}(({sure}))")
        if unsure := "".join(f"{t.name}, " for t in tensors if t.array.path in self._doubtful):
            declared = source.refer(_torch.in_autograd_function)
            self.effects.append(f"{declared}() or {raise_versions}(({unsure}))")

    def _tensor(self, item: _Array) -> None:
        source, name, itemsize = self._source, item.name, item.array.dtype.itemsize
        if item.is_vector:  # nbytes takes half the time of numel()
            nbytes = source.let(f"{name}.nbytes")
            source.lines.append(f"{item.sizes[0]} = {nbytes} // {itemsize}")
        else:
            nbytes = " * ".join([*item.sizes, str(itemsize)])
            source.lines.append(f"{item.shape} = {name}.shape")
            if item.is_plain:
                source.require(f"{name}.is_contiguous()")
            else:
                source.lines.append(f"{item.strides} = {name}.stride()")
        source.lines.append(f"{item.address} = {name}.data_ptr()")
        self._layout(item, nbytes)
        self._on_stream(item, "torch", int(item.array.value.get_device()))

    def _layout(self, item: _Array, nbytes: str) -> None:
        source, (array, assumed, _, address, sizes, strides) = self._source, item
        itemsize = array.dtype.itemsize
        alignment = VECTOR_BYTES if assumed.aligned else itemsize
        source.require(f"{address} and not {address} & {alignment - 1}")
        if item.is_plain:
            if assumed.aligned and len(sizes) > 1:
                source.require(f"not {sizes[-1]} % {VECTOR_BYTES // itemsize}")
            self._ranges[array.path] = lambda: [address, f"{address} + {nbytes}"]
        else:
            layout = f"{address}, {item.shape}, {strides}"
            found = f"{source.refer(classify)}({source.refer(array.dtype)}, {layout})"
            source.require(f"{found} == {source.refer(array.spec)}")
            bounds = f"{source.refer(byte_range)}({itemsize}, {layout})"
            self._ranges[array.path] = lambda: source.unpack(bounds, 2)

    def _on_stream(self, item: _Array, library: str, ordinal: int) -> None:
        if library not in self.streams:
            self.streams[library] = self._source.let(self._current_stream(library, ordinal))
        self._add_foreign(item.array, item.name, self.streams[library])

    def _add_foreign(
        self, array: ArrayArgument, value: str, stream: str, keep: str = "None"
    ) -> None:
        fields = f"{value}, {stream}, {keep}, {array.path in self._written}"
        self.foreign.append(f"{self._source.refer(Foreign)}({fields})")

    def _current_stream(self, library: str, ordinal: int) -> str:
        if library == "torch":
            return f"{self._source.refer(_torch.stream_reader())}({ordinal})"
        return f"{self._source.refer(_cupy.stream_reader())}({ordinal}).ptr"

    def other_streams(self, ordinal: int) -> list[str]:
        """Return expressions for the current streams of the libraries that own no argument.

        The wrapper declines once a library that has no streams yet comes into use.
        """
        source, streams = self._source, []
        for library in "torch", "cupy":
            if library in self.streams:
                continue
            if not (module := sys.modules.get(library)):
                source.require(f"not {source.refer(sys.modules.get)}({library!r})")
            elif library == "torch" and not _torch.uses_cuda():
                source.require(f"not {source.refer(module.cuda.is_initialized)}()")
            else:
                streams.append(self._current_stream(library, ordinal))
        return streams

    def overlap(self, signature: Signature, aliased: bool) -> None:
        if not (signature.read_only and signature.written):
            return
        read = [bounds() for path, bounds in self._ranges.items() if path in signature.read_only]
        written = [bounds() for path, bounds in self._ranges.items() if path in signature.written]
        tests = [f"{a[0]} < {b[1]} and {b[0]} < {a[1]}" for a in read for b in written]
        self._source.require(f"{'' if aliased else 'not '}({' or '.join(tests)})")


def _words(prefix: str, assumed: ArraySpec) -> list[str]:
    sizes = [f"{prefix}shape[{axis}]" for axis in range(assumed.ndim)]
    strides = [f"{prefix}strides[{axis}]" for axis in range(assumed.open_strides)]
    return [f"{prefix}address", *sizes, *strides]

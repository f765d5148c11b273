"""Generates the fast launch path for calls like one that the general path has accepted.

A wrapper is straight-line code that checks every argument against that call's, packs them and
launches. It reports no errors: on any difference it declines, and the general path takes over.
Its source holds only made-up names and integers. Everything else reaches it as a global.
"""

import builtins
import functools
import struct
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from kaio._signature import VECTOR_BYTES, ArraySpec, ConstSpec, ScalarSpec, Signature
from kaio.runtime import _scalars, _torch
from kaio.runtime._arguments import (
    Argument,
    Arguments,
    ConstArgument,
    ScalarArgument,
    StructArgument,
)
from kaio.runtime._arrays import ArrayArgument
from kaio.runtime._backend import DEFAULT_STREAM, Direct, Start
from kaio.runtime._buffer import Buffer
from kaio.runtime._config import Setup
from kaio.runtime._executable import Executable
from kaio.runtime._launchable import Wrapper
from kaio.runtime._layout import byte_range, classify

_CACHED_WRAPPERS = 256

# For these, `struct` rounds and checks ranges exactly as the general path does.
_INTEGER_CODES = {"i8": "b", "i16": "h", "i32": "i", "i64": "q"}
_INTEGER_CODES |= {"u8": "B", "u16": "H", "u32": "I", "u64": "Q"}
_FLOAT_CODES = {"f16": "e", "f32": "f", "f64": "d"}

_TEMPLATE = """\
def wrapper(grid, fallback):
    {prologue}
    def launcher(*args, **kwargs):
        while not kwargs:
            try:
                {checks}
            except Exception:
                break
            {launch}
            return
        return fallback(*args, **kwargs)
    return launcher
"""

_LAUNCH = ["start(grid, stream, params)"]

# The context was current when the wrapper was made. If it no longer is, the driver refuses the
# function as another context's, and `start` switches to the right one.
_DIRECT_LAUNCH = [
    "if launch(config, function, pointers, None):",
    "    start(grid, stream, bytes(memory[header_bytes:]))",
    "spare.append(record)",
]


def make_wrapper(
    arguments: Arguments,
    assumed: list[ScalarSpec | ArraySpec],
    setup: Setup,
    executable: Executable,
    start: Start,
    is_current: Callable[[], bool],
    optimistic: Signature,
    aliased: bool,
) -> Wrapper | None:
    """`aliased` says whether the call broke what the `optimistic` signature assumes of overlap."""
    has_buffers = any(isinstance(array.value, Buffer) for array in arguments.arrays)
    tensors = [array for array in arguments.arrays if array.stream is not None]
    stream = tensors[0].stream if tensors and setup.stream is None else setup.stream
    if has_buffers and stream:  # this needs fences
        return None
    paths = [leaf.path for leaf in arguments.leaves]
    writer = _Writer(dict(zip(paths, assumed, strict=True)))
    for name, root in zip(
        writer.unpack("args", len(arguments.roots)), arguments.roots, strict=True
    ):
        writer.argument(name, root)
    writer.tensors()
    writer.overlap(optimistic, aliased)
    writer.stream(setup.stream, tensors, has_buffers)
    writer.still_current(is_current)
    direct = executable.direct(setup)
    layout = writer.pack(executable, direct)
    source = _TEMPLATE.format(
        prologue="head = make_head(grid)" if direct else "",
        checks=("\n" + " " * 16).join(writer.lines),
        launch=("\n" + " " * 12).join(_DIRECT_LAUNCH if direct else _LAUNCH),
    )
    key = source, layout, setup, *writer.identities
    wrapper = executable.wrappers.get(key)
    if wrapper is None:
        names = writer.globals
        packer = struct.Struct(layout)
        names["__builtins__"] = vars(builtins)
        names.update(start=start, pack=packer.pack)
        if direct:
            names.update(direct._asdict(), pack_into=packer.pack_into)
            names["header_bytes"] = struct.calcsize(direct.header)
        if len(executable.wrappers) >= _CACHED_WRAPPERS:
            executable.wrappers.clear()
        wrapper = executable.wrappers[key] = FunctionType(_copy(_compile(source)), names)
    return wrapper


@functools.lru_cache(_CACHED_WRAPPERS)
def _compile(source: str) -> CodeType:
    module = compile(source, "<kaio launch wrapper>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


def _copy(code: CodeType) -> CodeType:
    """CPython tunes code to the globals that it last ran with, so each wrapper has its own."""
    constants = [_copy(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return code.replace(co_consts=tuple(constants))


class _Tensor(NamedTuple):
    """A tensor argument, and the names of its variables."""

    array: ArrayArgument
    assumed: ArraySpec
    name: str
    address: str
    sizes: list[str]
    strides: str

    @property
    def is_plain(self) -> bool:
        return self.assumed.layout == "contiguous" and self.array.spec.aligned


class _Writer:
    def __init__(self, assumed: dict[str, ScalarSpec | ArraySpec]) -> None:
        self._assumed = assumed
        self.lines: list[str] = []
        self.globals: dict[str, Any] = {}
        #: What tells apart two wrappers of one executable that have the same source.
        self.identities: list[object] = []
        self._count = 0
        #: The struct code and the expression of each PTX parameter.
        self._parameters: list[tuple[str, str]] = []
        #: For each array, how to write code that gives its lowest and highest address.
        self._ranges: dict[str, Callable[[], list[str]]] = {}
        self._tensors: list[_Tensor] = []

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _global(self, value: Any) -> str:
        name = self._name()
        self.globals[name] = value
        return name

    def _let(self, expression: str) -> str:
        name = self._name()
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        names = [self._name() for _ in range(count)]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): break")

    def still_current(self, is_current: Callable[[], bool]) -> None:
        quick, names = getattr(is_current, "shortcut", ("False", {}))
        self.globals.update(names, is_current=is_current)
        self.require(f"{quick} or is_current()")

    def argument(self, name: str, argument: Argument) -> None:
        if isinstance(argument, ConstArgument):
            self._constant(name, argument.spec)
            return
        self.identities.append(type(argument.value))
        if not _torch.is_tensor(argument.value):
            self.require(f"type({name}) is {self._global(type(argument.value))}")
        if isinstance(argument, StructArgument):
            self._struct(name, argument)
        elif isinstance(argument, ScalarArgument):
            self._scalar(name, argument)
        else:
            assumed = self._assumed[argument.path]
            assert isinstance(assumed, ArraySpec)
            self.identities.append(argument.spec)
            write = self._buffer if isinstance(argument.value, Buffer) else self._tensor
            self._parameters += [("q", word) for word in write(name, argument, assumed)]

    def _constant(self, name: str, spec: ConstSpec) -> None:
        value = self._global(spec.value)
        if type(spec.value) in (int, str):
            self.require(f"type({name}) is {self._global(type(spec.value))} and {name} == {value}")
        else:
            alike = f"{self._global(ConstSpec)}({name}) == {self._global(spec)}"
            self.require(f"{name} is {value} or {alike}")

    def _struct(self, name: str, argument: StructArgument) -> None:
        if isinstance(argument.value, tuple):
            names = self.unpack(name, len(argument.fields))
        else:
            names = [self._let(f"getattr({name}, {self._global(f)})") for f, _ in argument.fields]
        for field_name, (_, field) in zip(names, argument.fields, strict=True):
            self.argument(field_name, field)

    def _scalar(self, name: str, argument: ScalarArgument) -> None:
        dtype, value = argument.spec.dtype, argument.value
        if dtype.name in _INTEGER_CODES and isinstance(value, int | np.integer):
            self._parameters.append((_INTEGER_CODES[dtype.name], name))
        elif dtype.name in _FLOAT_CODES and isinstance(value, float | np.float32 | np.float16):
            self._parameters.append((_FLOAT_CODES[dtype.name], name))
        elif dtype.kind == "b" and isinstance(value, bool | np.bool_):
            self._parameters.append(("?", name))
        elif dtype.name in ("f32", "f64") and isinstance(value, int):
            self.require(f"{-(2**53)} < {name} < {2**53}")  # else it would be rounded twice
            self._parameters.append((_FLOAT_CODES[dtype.name], name))
        else:
            encode = self._global(functools.partial(_scalars.encode, argument.path, dtype))
            self._parameters.append((f"{dtype.itemsize}s", f"{encode}({name})"))

    def _buffer(self, name: str, array: ArrayArgument, assumed: ArraySpec) -> list[str]:
        spec, device = self._global(array.spec), self._global(array.device)
        self.require(f"{name}._spec == {spec} and {name}._device is {device}")
        self._ranges[array.path] = lambda: self.unpack(f"{name}._range", 2)
        sizes = [f"{name}._shape[{axis}]" for axis in range(assumed.ndim)]
        strides = [f"{name}._strides[{axis}]" for axis in range(assumed.open_strides)]
        return [f"{name}._address", *sizes, *strides]

    def _tensor(self, name: str, array: ArrayArgument, assumed: ArraySpec) -> list[str]:
        sizes = [self._name() for _ in array.shape]
        tensor = _Tensor(array, assumed, name, self._name(), sizes, self._name())
        self._tensors.append(tensor)
        strides = [f"{tensor.strides}[{axis}]" for axis in range(assumed.open_strides)]
        return [tensor.address, *sizes, *strides]

    def tensors(self) -> None:
        """Check the tensors together, since each question to torch costs as much as the next."""
        if not self._tensors:
            return
        vectors = [tensor.is_plain and len(tensor.sizes) == 1 for tensor in self._tensors]
        alike = _torch.likeness_test([tensor.array.value for tensor in self._tensors], vectors)
        names = ", ".join(tensor.name for tensor in self._tensors)
        self.lines.append(f"if not {self._global(alike)}({names}):" if alike else "if True:")
        first = len(self.lines)
        for tensor, is_vector in zip(self._tensors, vectors, strict=True):
            name, value = tensor.name, tensor.array.value
            self.require(f"type({name}) is {self._global(type(value))} and not {name}.is_neg()")
            self.require(f"{name}.dtype is {self._global(value.dtype)}")
            self.require(f"{name}.device == {self._global(value.device)}")
            if is_vector:
                self.require(f"{name}.ndim == 1 and {name}.is_contiguous()")
        self.lines[first:] = ["    " + line for line in self.lines[first:]]
        for tensor, is_vector in zip(self._tensors, vectors, strict=True):
            self._tensor_layout(tensor, is_vector)

    def _tensor_layout(self, tensor: _Tensor, is_vector: bool) -> None:
        array, assumed, name, address, sizes, strides = tensor
        itemsize, shape = array.dtype.itemsize, f"({''.join(size + ', ' for size in sizes)})"
        if is_vector:  # nbytes takes half the time of numel()
            nbytes = self._let(f"{name}.nbytes")
            self.lines.append(f"{sizes[0]} = {nbytes} // {itemsize}")
        else:
            nbytes = " * ".join([*sizes, str(itemsize)])
            self.lines.append(f"{shape} = {name}.shape")
        self.lines.append(f"{address} = {name}.data_ptr()")
        alignment = VECTOR_BYTES if assumed.aligned else itemsize
        self.require(f"{address} and not {address} & {alignment - 1}")
        if tensor.is_plain:
            if not is_vector:
                self.require(f"{name}.is_contiguous()")
            if assumed.aligned and len(sizes) > 1:
                self.require(f"not {sizes[-1]} % {VECTOR_BYTES // itemsize}")
            self._ranges[array.path] = lambda: [address, f"{address} + {nbytes}"]
        else:
            self.lines.append(f"{strides} = {name}.stride()")
            layout = f"{address}, {shape}, {strides}"
            found = f"{self._global(classify)}({self._global(array.dtype)}, {layout})"
            self.require(f"{found} == {self._global(array.spec)}")
            bounds = f"{self._global(byte_range)}({itemsize}, {layout})"
            self._ranges[array.path] = lambda: self.unpack(bounds, 2)

    def overlap(self, signature: Signature, aliased: bool) -> None:
        if not (signature.read_only and signature.written):
            return
        read = [bounds() for path, bounds in self._ranges.items() if path in signature.read_only]
        written = [bounds() for path, bounds in self._ranges.items() if path in signature.written]
        tests = [f"{a[0]} < {b[1]} and {b[0]} < {a[1]}" for a in read for b in written]
        self.require(f"{'' if aliased else 'not '}({' or '.join(tests)})")

    def stream(self, asked: int | None, tensors: list[ArrayArgument], has_buffers: bool) -> None:
        if asked is not None or not tensors:
            self.globals["stream"] = DEFAULT_STREAM if asked is None else asked
            return
        ordinal = int(tensors[0].value.get_device())
        self.lines.append(f"stream = {self._global(_torch.stream_reader())}({ordinal})")
        if has_buffers:
            self.require(f"stream == {DEFAULT_STREAM}")

    def pack(self, executable: Executable, direct: Direct | None) -> str:
        """Write the packing of the parameters, and return its `struct` format."""
        layout, end = direct.header if direct else "<", 0
        for offset, (code, _) in zip(executable.offsets, self._parameters, strict=True):
            layout += f"{offset - end}x{code}"
            end = offset + struct.calcsize(f"<{code}")
        values = ", ".join(value for _, value in self._parameters)
        if direct:
            # With no record to spare it declines, and the general path's launch leaves one.
            self.lines.append("memory, config, pointers, _ = record = spare.pop()")
            self.lines.append(f"pack_into(memory, 0, head, stream, {values})")
        else:
            self.lines.append(f"params = pack({values})")
        return f"{layout}{executable.nbytes - end}x"

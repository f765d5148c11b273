"""Binds a call to a kernel that was traced from Python."""

import functools
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kaio._types._signature import ArraySpec, ConstSpec, Overlap, ScalarSpec, Signature, leaves
from kaio._types._sizes import SizeClasses, fixed_condition
from kaio._types._structs import ON_HOST, other_slots
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._arrays._staging import Region, plan_regions
from kaio.runtime._launch import _scalars
from kaio.runtime._launch._arguments import (
    Argument,
    Arguments,
    ConstArgument,
    ScalarArgument,
    StructArgument,
)
from kaio.runtime._launch._executable import Executable
from kaio.runtime._launch._general import Binding
from kaio.runtime._launch._wrapper import FLOAT_CODES, INTEGER_CODES, WrapperWriter
from kaio.runtime._queue._device_state import DeviceState


class Compiled(NamedTuple):
    """A kernel traced from Python, ready on one device."""

    executable: Executable
    signature: Signature
    #: Returns False once the code is stale: a captured value changed, or its module was closed.
    is_current: Callable[[], bool]

    def serves(self, found: SizeClasses | None) -> bool:
        """Whether it is current, and right for a launch whose numbers are in these classes."""
        assumed = self.signature.sizes
        return not (assumed and found and assumed.broken_by(found)) and self.is_current()


def aliased_pairs(
    arrays: list[ArrayDescriptor], signature: Signature
) -> list[tuple[ArrayDescriptor, ArrayDescriptor]]:
    """Return the pairs of a read-only array and a written one that overlap."""
    read = [array for array in arrays if array.path in signature.read_only]
    written = [array for array in arrays if array.path in signature.written]
    return [(first, second) for first in read for second in written if first.overlaps(second)]


class TracedBinding(Binding):
    """The arguments of a traced kernel.

    `compile_for(device, overlap)` returns the code for the arguments' current specs, which assumes
    that none of its read-only arrays overlaps a written one.
    """

    def __init__(
        self, arguments: Arguments, compile_for: Callable[[DeviceState, Overlap], Compiled]
    ) -> None:
        self.arrays, self._arguments, self._compile_for = arguments.arrays, arguments, compile_for

    def resolve(self, device: DeviceState) -> tuple[Executable, list[Region]]:
        compiled = self._compile_for(device, Overlap.NONE)
        # Staging depends on which arrays are written, which only tracing tells. It can change the
        # arrays' layouts, and then the kernel is compiled again.
        regions = plan_regions(self.arrays, compiled.signature.written)
        #: The signatures of the faster variants, which these arrays overlap too much for.
        self._passed_over: list[Signature] = []
        while aliased_pairs(self.arrays, compiled.signature):
            self._passed_over.append(compiled.signature)
            compiled = self._compile_for(device, Overlap(len(self._passed_over)))
        if regions:
            compiled = self._compile_for(device, Overlap(len(self._passed_over)))
        self._executable, signature, self.is_current = compiled
        self._signature = signature
        self.written = self.reported = signature.written
        self._assumed = [spec for argument in signature.arguments for _, spec in leaves(*argument)]
        return self._executable, regions

    def parameters(self) -> list[bytes]:
        parameters, words, executable = [], {}, self._executable
        for leaf, spec in zip(self._arguments.leaves, self._assumed, strict=True):
            if isinstance(leaf, ScalarArgument):
                parameters.append(leaf.data)
            elif isinstance(spec, ArraySpec):
                words[leaf.path] = leaf.address, *leaf.shape, *leaf.strides[: spec.open_strides]
                parameters += [struct.pack("<q", word) for word in words[leaf.path]]
        parameters += [encode(*words[path]) for path, encode in executable.tensor_maps]
        if (table := executable.reciprocals) is not None:
            numbers = table[tuple(int.from_bytes(parameters[at], "little") for at in table.inputs)]
            parameters += map(struct.pack, table.codes, numbers)
        return parameters

    def wrapper_writer(self) -> WrapperWriter:
        return _TracedWriter(self._arguments, self._assumed, self._passed_over, self._signature)


class _TracedWriter(WrapperWriter):
    """Generates the wrapper of a traced kernel, whose arguments may be constants and structures."""

    def __init__(
        self,
        arguments: Arguments,
        assumed: list[ScalarSpec | ArraySpec],
        passed_over: list[Signature],
        signature: Signature,
    ) -> None:
        super().__init__(signature.written)
        self.sizes = sizes = signature.sizes
        #: The expression for each integer argument.
        self._integers: dict[str, str] = {}
        self._assumed = dict(zip([leaf.path for leaf in arguments.leaves], assumed, strict=True))
        roots = arguments.roots
        for name, root in zip(self.source.unpack("args", len(roots)), roots, strict=True):
            self._argument(name, root)
        self.arrays.finish()
        if sizes:
            self.arrays.size_classes(sizes.arrays)
            for each in sizes.bounds:
                path, axis = each.path, each.axis
                name = self._integers[path] if axis is None else self._words[path][1 + axis]
                self.source.require(each.condition(name))
        for (path, axis), size in signature.fixed_sizes:
            self.source.require(fixed_condition(self._words[path][1 + axis], size))
            self.source.identities.append(size)
        for faster in passed_over:
            self.arrays.overlap(faster, aliased=True)
        self.arrays.overlap(signature, aliased=False)

    def _argument(self, name: str, argument: Argument) -> None:
        if isinstance(argument, ConstArgument):
            self._constant(name, argument.spec)
        elif isinstance(argument, StructArgument):
            self._struct(name, argument)
        elif isinstance(argument, ScalarArgument):
            self._scalar(name, argument)
        else:
            assumed = self._assumed[argument.path]
            assert isinstance(assumed, ArraySpec)
            words = self.add_array(name, argument, assumed)
            self.parameters += [("q", word) for word in words]

    def _constant(self, name: str, spec: ConstSpec) -> None:
        source = self.source
        value = source.refer(spec.value)
        if type(spec.value) in (int, str):
            source.require(
                f"type({name}) is {source.refer(type(spec.value))} and {name} == {value}"
            )
        else:
            alike = f"{source.refer(ConstSpec)}({name}) == {source.refer(spec)}"
            source.require(f"{name} is {value} or {alike}")

    def _struct(self, name: str, argument: StructArgument) -> None:
        source = self.source
        source.require_type(name, argument.value)
        value = argument.value
        if argument.type is not tuple:
            # Another instance may override a class attribute, so check its attributes' names.
            source.identities.append(tuple(getattr(value, "__dict__", ())))
            if hasattr(value, "__dict__"):
                source.require(f"[*{name}.__dict__] == {source.refer([*vars(value)])}")
            for slot in other_slots(argument.type).split():
                source.require(f"hasattr({name}, {source.refer(slot)}) is {hasattr(value, slot)}")
        items = source.unpack(name, len(value)) if isinstance(value, tuple) else []
        for item, (_, field) in zip(items, argument.fields, strict=False):
            self._argument(item, field)
        for label, field in argument.fields[len(items) :]:
            if not (isinstance(field, ConstArgument) and field.spec.value is ON_HOST):
                self._argument(source.let(f"getattr({name}, {source.refer(label)})"), field)

    def _scalar(self, name: str, argument: ScalarArgument) -> None:
        dtype, value = argument.spec.dtype, argument.value
        self.source.require_type(name, value)
        if dtype.name in INTEGER_CODES:
            if not isinstance(value, int | np.integer):
                name = self.source.let(f"int({name})")
            self._integers[argument.path] = name
            self.parameters.append((INTEGER_CODES[dtype.name], name))
        elif dtype.name in FLOAT_CODES and isinstance(value, float | np.float32 | np.float16):
            self.parameters.append((FLOAT_CODES[dtype.name], name))
        elif dtype.kind == "b" and isinstance(value, bool | np.bool_):
            self.parameters.append(("?", name))
        elif dtype.name in ("f32", "f64") and isinstance(value, int):
            # A larger int would be rounded twice, first to f64.
            self.source.require(f"{-(2**53)} < {name} < {2**53}")
            self.parameters.append((FLOAT_CODES[dtype.name], name))
        else:
            encode = self.source.refer(functools.partial(_scalars.encode, argument.path, dtype))
            self.parameters.append((f"{dtype.itemsize}s", f"{encode}({name})"))

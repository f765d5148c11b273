"""Makes a launch's tensor maps, and refuses the arrays that TMA does not support."""

import functools
from collections.abc import Callable

from kaio._errors import ArgumentError
from kaio._types._layout import Shape, contiguous_strides, may_overlap_itself
from kaio._types._signature import VECTOR_BYTES, ArraySpec, Signature, TensorMapSpec, leaves
from kaio.runtime._backends._backend import Backend, Tensor

_CACHED_MAPS = 1024
#: Coordinates are i32, and a map has 40 bits for a stride.
_SIZE_LIMIT, _STRIDE_LIMIT = 1 << 31, 1 << 40
_ELEMENTS = {"i32": "s32", "i64": "s64", "f16": "f16", "bf16": "bf16", "f32": "f32", "f64": "f64"}


def encoders(
    backend: Backend, kernel: str, signature: Signature
) -> list[tuple[str, Callable[..., bytes]]]:
    """For each map, return its array's path and a function from that array's parameters to it."""
    specs = dict(leaf for argument in signature.arguments for leaf in leaves(*argument))

    def encoder(spec: TensorMapSpec) -> Callable[..., bytes]:
        array = specs[spec.path]
        assert isinstance(array, ArraySpec)

        @functools.lru_cache(_CACHED_MAPS)
        def encode(address: int, *words: int) -> bytes:
            shape, given = words[: array.ndim], words[array.ndim :]
            if spec.may_be_empty and 0 in shape:
                address = _stand_in(backend)  # type: ignore[arg-type]
                shape = (*[1] * (array.ndim - 1), VECTOR_BYTES)
            strides = given + contiguous_strides(shape)[len(given) :]
            in_bytes = tuple(stride * spec.dtype.itemsize for stride in strides)
            if problem := _tma_problem(spec, address, shape, in_bytes):
                raise ArgumentError(
                    f"{kernel}: argument {spec.path!r} is copied by kaio.tma, but {problem}"
                )
            return backend.tensor_map(_tensor(spec, address, shape, in_bytes))

        return encode

    return [(spec.path, encoder(spec)) for spec in signature.tensor_maps]


@functools.cache
def _stand_in(backend: Backend) -> int:
    """Return memory for the map of an empty array. A bad address faults even if nothing is read."""
    return backend.allocate_mapped(8 * VECTOR_BYTES)[0]


def _tma_problem(spec: TensorMapSpec, address: int, shape: Shape, strides: Shape) -> str | None:
    itemsize = spec.dtype.itemsize
    outer = [stride for size, stride in zip(shape[:-1], strides, strict=False) if size > 1]
    pad = (
        f"pass a view of a device array whose rows are padded to a multiple of {VECTOR_BYTES} bytes"
    )
    if not all(0 < size < _SIZE_LIMIT for size in shape):
        return f"its shape is {shape}, and each size must be 1 to {_SIZE_LIMIT - 1}"
    if shape[-1] > 1 and strides[-1] != itemsize:
        return (
            "its last axis is not contiguous: pass a copy, or its transpose and use the tile's .T"
        )
    if address % VECTOR_BYTES:
        return f"it does not start at a multiple of {VECTOR_BYTES} bytes: pass a copy"
    if not all(0 <= stride < _STRIDE_LIMIT for stride in outer):
        return f"its strides are {strides} bytes, and each must be 0 to 2**40 - 1: pass a copy"
    if any(stride % VECTOR_BYTES for stride in outer):
        return f"its strides are {strides} bytes: {pad}"
    if spec.stores and shape[-1] * itemsize % VECTOR_BYTES:
        return (
            f"its rows are {shape[-1] * itemsize} bytes long, and a store would go on to a "
            f"multiple of {VECTOR_BYTES}: pad them, or store a fragment directly"
        )
    if spec.stores and may_overlap_itself(itemsize, shape, strides):
        return "its elements overlap each other: pass a copy"
    return None


def _tensor(spec: TensorMapSpec, address: int, shape: Shape, strides: Shape) -> Tensor:
    # An axis of size 1 may have any stride, even one that the driver refuses, so pass 0.
    outer = [stride if size > 1 else 0 for size, stride in zip(shape[:-1], strides, strict=False)]
    box = (*spec.box[::-1], *[1] * (len(shape) - 2))
    element = "tf32" if spec.tf32 else _ELEMENTS.get(spec.dtype.name, f"u{spec.dtype.bits}")
    return Tensor(address, shape[::-1], tuple(outer[::-1]), box, element, spec.swizzle)

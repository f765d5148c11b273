"""Tells the simulator which arrays a traced kernel has, so that its reports can name them."""

import struct
from collections.abc import Callable

from kaio._types._layout import contiguous_strides
from kaio._types._signature import ArraySpec, Signature, leaves
from kaio.sim import KnownArray


def known_arrays(
    signature: Signature, offsets: tuple[int, ...]
) -> Callable[[bytes], list[KnownArray]]:
    """Return a function that finds the arrays in a launch's parameters, given their offsets."""
    declared = [
        KnownArray(*each[:-1], contiguous_strides(each.shape), swizzle=each.swizzle)
        for each in signature.declared
    ]
    arguments, position = [], 0
    for path, spec in (leaf for each in signature.arguments for leaf in leaves(*each)):
        if isinstance(spec, ArraySpec):
            arguments.append((path, spec, offsets[position]))
            position += spec.ndim + spec.open_strides
        position += 1

    def argument(params: bytes, path: str, spec: ArraySpec, offset: int) -> KnownArray:
        address, *words = struct.unpack_from(f"<Q{spec.ndim + spec.open_strides}q", params, offset)
        shape, given = tuple(words[: spec.ndim]), tuple(words[spec.ndim :])
        strides = given + contiguous_strides(shape)[len(given) :]
        written = path in signature.written
        return KnownArray(path, None, address, spec.dtype.itemsize, shape, strides, written)

    return lambda params: [argument(params, *each) for each in arguments] + declared

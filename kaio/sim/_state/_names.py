"""Says which array an address is in, and at which index, for error messages."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kaio.sim._memory import SLOT_BITS, Storage
from kaio.sim._state._layout import Layout

_POINTER_BYTES = 8


class KnownArray(NamedTuple):
    """What the front end knows of an array, and the PTX does not say."""

    name: str
    #: The variable that it lies in. Without one, it is in global memory.
    variable: str | None
    #: The offset in that variable, or the address.
    start: int
    itemsize: int
    shape: tuple[int, ...]
    #: In elements.
    strides: tuple[int, ...]
    #: Whether the kernel may write it.
    written: bool = True
    #: For a swizzled tile, the bytes in a row of each of its column panels. Otherwise 0.
    swizzle: int = 0

    def _in_c_order(self, offset: int) -> int:
        """Turn an offset in a swizzled tile into what it would be in a row-major array."""
        *_, rows, columns = self.shape
        span, row_bytes = self.swizzle, columns * self.itemsize
        matrix, within = divmod(offset ^ offset >> 3 & span - 16, rows * row_bytes)
        panel, (row, byte) = within // (rows * span), divmod(within % (rows * span), span)
        return (matrix * rows + row) * row_bytes + panel * span + byte

    def index_at(self, offset: int) -> tuple[int, ...] | None:
        """Return the index of the element that has a byte, if the array has it."""
        offset = self._in_c_order(offset) if self.swizzle else offset
        axes = list(enumerate(zip(self.shape, self.strides, strict=True)))
        left = offset // self.itemsize - sum((n - 1) * step for _, (n, step) in axes if step < 0)
        index = [0] * len(axes)
        for axis, (size, step) in sorted(axes, key=lambda axis: -abs(axis[1][1])):
            steps = min(max(left // abs(step), 0), size - 1) if step else 0
            left -= steps * abs(step)
            index[axis] = steps if step >= 0 else size - 1 - steps
        return None if left or 0 in self.shape else tuple(index)


def _as_declared(symbol: str) -> str:
    """Undo C++'s mangling of a variable that is declared in a function."""
    for match in re.finditer(r"E(\d+)(?=(\w+))", symbol) if symbol.startswith("_ZZ") else ():
        length, rest = int(match[1]), match[2]
        if len(rest) >= length and re.fullmatch(r"(_\d+)?", rest[length:]):
            return rest[:length]
    return symbol


class Names:
    """Names addresses. `arrays` is None for PTX from another compiler, which has only symbols."""

    def __init__(
        self, layout: Layout, params: Storage, arrays: Sequence[KnownArray] | None
    ) -> None:
        self._layout = layout
        self._params = params
        self.arrays = arrays

    def element(self, space: str, address: int, nbytes: int) -> str | None:
        """Name what an access of `nbytes` at an address in a state space refers to."""
        return self._known_element(space, address) or self._after_symbol(space, address, nbytes)

    def _known_element(self, space: str, address: int) -> str | None:
        for array in sorted(self.arrays or (), key=lambda array: not array.written):
            place = self._layout.symbols.get(array.variable or "", ("global", 0))
            if place[0] == space:
                index = array.index_at(address - place[1] - array.start)
                if index == () and array.variable:
                    return array.name
                if index is not None:
                    return f"{array.name}[{', '.join(map(str, index)) or '()'}]"
        return None

    def _after_symbol(self, space: str, address: int, nbytes: int) -> str | None:
        """Name an address by the nearest symbol or pointer parameter before it."""
        starts = [(at, name) for name, (its, at) in self._layout.symbols.items() if its == space]
        if space == "global":
            starts += self._pointers()
        before = [each for each in starts if 0 <= address - each[0] < 1 << SLOT_BITS - 1]
        if not before:
            return None
        start, name = max(before, key=lambda each: each[0])
        name = _as_declared(name)
        if (address - start) % nbytes:
            return f"byte {address - start} of {name}"
        return f"{name}[{(address - start) // nbytes}] (in {nbytes}-byte elements)"

    def _pointers(self) -> Iterator[tuple[int, str]]:
        """Yield each word of the parameters that may be an address, with its name."""
        places = self._layout.symbols.items()
        params = sorted((at, name) for name, (space, at) in places if space == "param")
        for at in range(0, self._params.nbytes - _POINTER_BYTES + 1, _POINTER_BYTES):
            start, name = max(param for param in params if param[0] <= at)
            word = int.from_bytes(self._params.bytes_at(at, _POINTER_BYTES).tobytes(), "little")
            if word >> SLOT_BITS:
                yield word, name if at == start else f"({name}+{at - start})"

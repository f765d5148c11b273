"""Tracks which bytes of a storage have been written, for the check of uninitialised reads."""

import numpy as np

from kaio.sim._values import Array, Value

_WIDEST_CELL = 16
_CHUNK = 1 << 20


def log2(power: int) -> int:
    return power.bit_length() - 1


def cells_of(offsets: Array, nbytes: int, cell: int) -> Array:
    """Return the cells that aligned accesses cover, one access after another."""
    first = offsets >> log2(cell)
    return first if nbytes <= cell else (first[:, None] + np.arange(nbytes // cell)).ravel()


class Written:
    """A flag for each *cell* of a storage. Cells are as wide as the narrowest write so far."""

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._cell = _WIDEST_CELL
        self._flags: Array | None = None
        self._marked = 0

    def _cells_within(self, nbytes: int) -> Array:
        """Return the flags, with cells that are no wider than `nbytes`."""
        cell, old = min(self._cell, nbytes), self._flags
        if old is not None and cell == self._cell:
            return old
        parts, self._cell = self._cell // cell, cell
        flags = self._flags = np.zeros(
            -(-self._nbytes // _WIDEST_CELL) * _WIDEST_CELL // cell, bool
        )
        # Chunks that are all unwritten are skipped, so that the operating system never has to
        # allocate the flags of the untouched part of a huge allocation.
        for at in range(0, 0 if old is None else len(old), _CHUNK):
            assert old is not None
            if (chunk := old[at : at + _CHUNK]).any():
                flags[at * parts : (at + _CHUNK) * parts] = chunk.repeat(parts)
        return flags

    def mark(self, offsets: Value, nbytes: int) -> None:
        """Record aligned writes."""
        flags = self._cells_within(nbytes)
        flags[cells_of(np.atleast_1d(offsets), nbytes, self._cell)] = True
        self._marked += nbytes * offsets.size

    def missing(self, offsets: Value, nbytes: int) -> Array | None:
        """Return which bytes of each aligned read are unwritten, or None if there are none."""
        if self._flags is None:
            return np.ones((offsets.size, nbytes), bool)
        flags = self._flags.take(cells_of(np.atleast_1d(offsets), nbytes, self._cell))
        if flags.all():
            return None
        return (~flags).reshape(offsets.size, -1).repeat(min(self._cell, nbytes), axis=1)

    def mark_range(self, offset: int, nbytes: int) -> None:
        self._range(offset, nbytes, _WIDEST_CELL)[:] = True
        self._marked += nbytes

    def copy_range(self, offset: int, source: "Written", start: int, nbytes: int) -> None:
        cell = min(self._cell, source._cell, _alignment(offset | start | nbytes))
        self._range(offset, nbytes, cell)[:] = source._range(start, nbytes, cell)
        self._marked += nbytes

    def _range(self, offset: int, nbytes: int, cell: int) -> Array:
        flags = self._cells_within(_alignment(offset | nbytes | cell))
        return flags[offset // self._cell : (offset + nbytes) // self._cell]

    def is_complete(self) -> bool:
        """Whether every byte is known to be written.

        Scanning the flags is slow, so it is done only once the writes since the last scan add up to
        the storage's size.
        """
        if self._marked < self._nbytes or self._flags is None:
            return False
        self._marked = 0
        return bool(self._flags[: -(-self._nbytes // self._cell)].all())


def _alignment(number: int) -> int:
    return number & -number or _WIDEST_CELL

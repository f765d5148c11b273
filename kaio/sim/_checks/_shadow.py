"""Shadow memory: the stamps of the accesses that a later one could race with."""

import numpy as np

from kaio.sim._memory import WIDEST_ACCESS, padded
from kaio.sim._values import Array
from kaio.sim._written import cells_of

#: A shadow has a plane for each kind of access. Its key is (writes, is atomic).
Key = tuple[bool, ...]
READS, WRITES, ATOMIC_WRITES = (False, False), (True, False), (True, True)
#: This plane holds the last atomic that read each cell and used the result.
OBSERVERS = ()


class Plane:
    """For each cell, the stamps of the highest and lowest actors whose accesses are unordered.

    Two are enough: if any such actor is outside some thread, warp or block, one of those two is.
    Where barriers order only some warps, each pair of warps has a column of its own.
    """

    def __init__(self, cells: int, columns: int) -> None:
        self.columns = columns
        #: The highest stamps and, once any cell has had two, the lowest. Each has a row for each
        #: cell.
        self.layers = [np.zeros((cells, columns), np.int64)]
        #: The last tick recorded.
        self.newest = 0
        #: Whether it has no accesses by agents.
        self.only_threads = True

    def both_layers(self) -> list[Array]:
        if len(self.layers) == 1:
            self.layers.append(self.layers[0].copy())
        return self.layers

    def clear(self, cells: Array) -> None:
        for layer in self.layers:
            layer[cells] = 0


class Shadow:
    """The planes of a storage. Cells are as wide as the narrowest access so far."""

    def __init__(self, nbytes: int, reader_columns: int = 1) -> None:
        self.nbytes = padded(nbytes)
        self.cell = WIDEST_ACCESS
        self.planes: dict[Key, Plane] = {}
        self._reader_columns = reader_columns

    def plane(self, key: Key) -> Plane:
        if key not in self.planes:
            columns = self._reader_columns if key == READS else 1
            self.planes[key] = Plane(self.nbytes // self.cell, columns)
        return self.planes[key]

    def cells(self, offsets: Array, nbytes: int) -> Array:
        """Return the cells that accesses cover, one access after another."""
        if nbytes < self.cell:
            for plane in self.planes.values():
                plane.layers = [layer.repeat(self.cell // nbytes, axis=0) for layer in plane.layers]
            self.cell = nbytes
        return cells_of(offsets, nbytes, self.cell)

"""The shadow of a global allocation, which takes room only for the pages in use.

Pages that waves have finished with are compressed into *archives*. Their stamps are nearly always
regular, so a grid of any size then needs little memory.
"""

import zlib
from typing import NamedTuple

import numpy as np

from kaio.sim._checks._shadow import Key, Shadow
from kaio.sim._values import Array

_PAGE_BITS = 10
_PAGE = 1 << _PAGE_BITS
#: How many cells may stay uncompressed after a wave.
_OPEN_CELLS = 1 << 17
#: If archives are unpacked more often than this on average, accesses are too scattered for
#: compression to pay, and it stops.
_UNPACKINGS = 4


class _Archive(NamedTuple):
    pages: bytes
    cell: int
    layers: dict[Key, list[bytes]]


def _pack(numbers: Array) -> bytes:
    return zlib.compress(np.diff(numbers.ravel(), prepend=0).data, 1)


def _unpack(data: bytes) -> Array:
    return np.frombuffer(zlib.decompress(data), np.int64).cumsum()


class PagedShadow(Shadow):
    def __init__(self, nbytes: int) -> None:
        super().__init__(0)
        #: For each page: 0 if untouched, 1 + its row if open, or -1 - the number of its archive.
        self._table = np.zeros((nbytes >> _PAGE_BITS) + 1, np.int32)
        self._open: list[Array] = []
        self._rows = 0
        self._archives: list[_Archive] = []
        self._unpackings = 0

    def cells(self, offsets: Array, nbytes: int) -> Array:
        pages = offsets >> _PAGE_BITS
        rows = self._table.take(pages)
        if rows.min() <= 0:
            closed = pages[rows <= 0]
            self._open_pages(np.unique(closed[np.diff(closed, prepend=-1) != 0]))
            rows = self._table.take(pages)
        return super().cells(offsets + (rows - pages - 1 << _PAGE_BITS), nbytes)

    def _open_pages(self, pages: Array) -> None:
        archives = np.unique(self._table[pages])
        archives = archives[archives < 0]
        self._unpackings += len(archives)
        if len(archives) and not self._archiving_pays():
            pages = np.union1d(pages, (self._table < 0).nonzero()[0])
        held = self._table[pages]
        self._table[pages] = self._rows + 1 + np.arange(len(pages))
        self._open.append(pages)
        self._rows += len(pages)
        if self._rows << _PAGE_BITS > self.nbytes:
            self._resize(min(2 * self._rows, len(self._table)) << _PAGE_BITS)
        for number in np.unique(held[held < 0]).tolist():
            self._restore(self._archives[-1 - number], pages[held == number])

    def _archiving_pays(self) -> bool:
        return self._unpackings <= _UNPACKINGS * len(self._archives)

    def _resize(self, nbytes: int) -> None:
        self.nbytes = nbytes
        for plane in self.planes.values():
            for at, old in enumerate(plane.layers):
                plane.layers[at] = np.zeros((nbytes // self.cell, 1), np.int64)
                plane.layers[at][: len(old)] = old

    def _restore(self, archive: _Archive, pages: Array) -> None:
        archived = _unpack(archive.pages)
        order = archived.argsort()
        old_rows, rows = order[archived[order].searchsorted(pages)], self._table[pages] - 1
        for key, packed in archive.layers.items():
            layers = [_unpack(data).reshape(len(archived), -1)[old_rows] for data in packed]
            for at, layer in enumerate(self.planes[key].layers):
                stamps = layers[min(at, len(layers) - 1)].repeat(archive.cell // self.cell, axis=1)
                layer.reshape(-1, _PAGE // self.cell)[rows] = stamps

    def end_wave(self) -> None:
        cells = (self._rows << _PAGE_BITS) // self.cell
        if cells <= _OPEN_CELLS or not self._archiving_pays():
            return
        pages, packed = np.concatenate(self._open), {}
        for key, plane in self.planes.items():
            packed[key] = [_pack(layer[:cells]) for layer in plane.layers]
            for layer in plane.layers:
                layer[:cells] = 0
        self._archives.append(_Archive(_pack(pages), self.cell, packed))
        self._table[pages] = -len(self._archives)
        self._open, self._rows = [], 0

"""A launch whose results on a GPU are recorded, and random inputs that never change."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

HEADER = ".version 8.7\n.target sm_90a\n.address_size 64"


class Case(NamedTuple):
    name: str
    #: A module with a kernel `k`.
    ptx: str
    #: An array is copied to the device and passed by address. A function is called with the buffers
    #: before it, and returns the argument. Anything else is passed as it is.
    arguments: Sequence
    grid: int | tuple = 1
    block: int | tuple = 32
    #: Further keywords for `configure`, such as shared_bytes.
    options: dict | None = None
    #: The positions of the arrays that hold results.
    outputs: Sequence[int] = (-1,)
    #: 0 is bit for bit, and another number is the relative and absolute error allowed. A function
    #: of the simulator's array and the GPU's returns where they agree.
    tolerance: float | Callable = 0
    #: Names for the rows of the one output, which are then recorded and compared one by one.
    rows: Sequence[str] = ()

    def results_in(self, arrays):
        """Return the results by name, given the output arrays."""
        if self.rows:
            return dict(zip(self.rows, arrays[0], strict=True))
        return {f"{self.name} [{at}]": a for at, a in zip(self.outputs, arrays, strict=True)}

    def blank_results(self):
        return self.results_in([self.arguments[at] for at in self.outputs])

    def run(self, device):
        """Return the results by name."""
        arguments = []
        for each in self.arguments:
            if isinstance(each, np.ndarray):
                arguments.append(device.alloc_from(each))
            else:
                arguments.append(each(*arguments) if callable(each) else each)
        with device.load_ptx(self.ptx) as module:
            options = self.options or {}
            module.function("k").configure(grid=self.grid, block=self.block, **options)(*arguments)
            return self.results_in([arguments[at].to_host() for at in self.outputs])

    def digest(self):
        """Return a checksum of the inputs, by which a recording of other inputs is noticed."""
        inputs = self.arguments[:-1] if self.rows else self.arguments
        return zlib.crc32(b"".join(a.tobytes() for a in inputs if isinstance(a, np.ndarray)))

    def agree(self, got, want):
        if callable(self.tolerance):
            return self.tolerance(got, want)
        if self.tolerance:
            got, want = got.astype(np.float64), want.astype(np.float64)
            return np.isclose(got, want, self.tolerance, self.tolerance, equal_nan=True)
        return got.view(f"u{got.itemsize}") == want.view(f"u{got.itemsize}")


class Random:
    """Seeded by a name. NumPy promises a fixed stream only of raw bits, so nothing else is used."""

    def __init__(self, name):
        self._source = np.random.PCG64(zlib.crc32(name.encode()))

    def bits(self, shape, width=64):
        """Return uint64 values of `width` random bits."""
        return self._source.random_raw(shape) >> np.uint64(64 - width)

    def integers(self, low, high, shape):
        """Return int64 values from `low` up to, but not including, `high`."""
        return (self.bits(shape) % np.uint64(high - low)).astype(np.int64) + low

    def uniform(self, low, high, shape):
        return low + (high - low) * (self.bits(shape, 53) * 2.0**-53)

    def choice(self, values, shape):
        return np.asarray(values)[self.integers(0, len(values), shape)]

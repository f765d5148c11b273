"""What describes a kernel, its twin in CUDA C and their inputs."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Problem(NamedTuple):
    #: NumPy arrays and NumPy scalars. Only the last is written, and it starts out poisoned, or
    #: zeroed if the kernel adds to it.
    arguments: tuple[Any, ...]
    #: CUDA C takes these as `int`s after the arguments, as its arrays don't know their own sizes.
    sizes: tuple[int, ...]
    #: How many threads are needed, in x, y, z order.
    threads: tuple[int, ...]
    block: tuple[int, ...] = (256,)

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(-(-n // each) for n, each in zip(self.threads, self.block, strict=True))


class Case(NamedTuple):
    kernel: Any
    #: Takes a random generator, and whether to make the size that suits the simulator.
    make: Callable[[np.random.Generator, bool], Problem]
    #: Takes the kernel's arguments, and returns what belongs in the last.
    reference: Callable[..., Any]
    #: The error allowed in an element, as a share of the largest element.
    tolerance: float = 0
    #: The share of elements that may be further off, where rounding decides a branch.
    outliers: float = 0

    @property
    def name(self) -> str:
        """The name of the kaio kernel, and of the entry in `source`."""
        return self.kernel.__name__

    @property
    def group(self) -> str:
        return Path(inspect.getfile(self.make)).parent.name

    @property
    def label(self) -> str:
        return f"{self.group}/{self.name}"

    @property
    def source(self) -> str:
        """The CUDA C of all the cases in this one's module."""
        return Path(inspect.getfile(self.make)).with_suffix(".cu").read_text(encoding="utf-8")

    def cubin(self, target: str = "sm_90") -> bytes:
        return compile_cuda(self.source, target)[1]

    def problem(self, small: bool) -> Problem:
        return self.make(np.random.default_rng(0), small)


def poisoned(shape: Any, dtype: Any = np.float32) -> np.ndarray:
    """Return an output in which an element that was never written will stand out."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max, dtype)


@functools.cache
def compile_cuda(source: str, target: str) -> tuple[str, bytes]:
    """Return PTX and a cubin, made with NVRTC's defaults: no fast maths and no flush to zero."""
    from cuda.bindings import nvrtc

    def call(function: Any, *arguments: Any) -> Any:
        status, *results = function(*arguments)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"NVRTC failed with {status!r}")
        return results[0] if results else None

    def fetch(get_size: Any, get: Any) -> bytes:
        data = bytearray(call(get_size, program))
        call(get, program, data)
        return bytes(data)

    program = call(nvrtc.nvrtcCreateProgram, source.encode(), b"twin.cu", 0, [], [])
    try:
        options = [f"--gpu-architecture={target}".encode()]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise RuntimeError(f"NVRTC failed with {status!r}:\n{log.decode()}")
        ptx = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode().rstrip("\0")
        return ptx, fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)

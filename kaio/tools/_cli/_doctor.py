"""`kaio doctor`: lists the driver, GPUs and tools that are installed, and runs a test kernel."""

import argparse
import importlib.metadata
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator

import numpy as np

import kaio
from kaio import Array, f32
from kaio._errors import CompileError, KaioError
from kaio.runtime import Device
from kaio.runtime._backends._cuda._context import start_driver
from kaio.runtime._formats import _nvrtc
from kaio.tools import _programs
from kaio.tools._cli._terminal import paint

_LABEL_WIDTH = 15
_LIBRARIES = "torch", "triton", "jax", "numba-cuda", "cupy", "cupy-cuda12x", "cupy-cuda13x"
Rows = Iterator[tuple[str, str]]


@kaio.kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]) -> None:
    i = kaio.global_idx.x
    if i < len(y):
        y[i] += a * x[i]


def doctor(options: argparse.Namespace) -> int:
    sections: tuple[Callable[[], Rows], ...] = _versions, _gpus, _tools, _settings
    for section in sections:
        for label, text in section():
            _show(label, text)
    try:
        device = _run_a_kernel()
    except KaioError as error:
        _show("test kernel", f"{paint('failed:', 'red', sys.stdout)} {error}")
        return 1
    if device._backend.ordinal is None and options.require_gpu:
        _show("test kernel", f"{paint('failed:', 'red', sys.stdout)} it ran on {device}, not a GPU")
        return 1
    _show("test kernel", f"{paint('passed', 'green', sys.stdout)} on {device.info().name}")
    return 0


def _show(label: str, text: str) -> None:
    print(f"{label:{_LABEL_WIDTH - 1}} {text}".replace("\n", "\n" + " " * _LABEL_WIDTH), flush=True)


def _missing(advice: str) -> str:
    return f"{paint('missing:', 'yellow', sys.stdout)} {advice}"


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _versions() -> Rows:
    yield "kaio", kaio.__version__
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "NumPy", np.__version__
    if sys.platform != "darwin":
        bindings = _version("cuda-bindings")
        yield "cuda-bindings", bindings or _missing("for a GPU, pip install cuda-bindings")
    yield from ((name, version) for name in _LIBRARIES if (version := _version(name)))


def _gpus() -> Rows:
    try:
        driver, count = start_driver(0)
    except KaioError as error:
        reason = str(error).removeprefix("there is no GPU 0: ")
        advice = "A GPU needs NVIDIA's display driver, and no toolkit. The simulator needs neither."
        yield "driver", _missing(f"{reason}.\n{advice}")
        return
    major, minor = divmod(driver.cuDriverGetVersion()[1] // 10, 100)
    yield "driver", f"for CUDA {major}.{minor}, with {count} GPU{'s' * (count != 1)}"
    if int((_version("cuda-bindings") or "0").partition(".")[0]) > major:
        yield "", f'cuda-bindings is newer than the driver: pip install "kaio-ptx[cu{major}]"'
    for ordinal in range(count):
        try:
            info = Device(ordinal).info()
        except KaioError as error:
            yield f"cuda:{ordinal}", f"{paint('unusable:', 'red', sys.stdout)} {error}"
        else:
            size = f"{info.multiprocessors} multiprocessors, {info.total_memory / 2**30:.0f} GiB"
            yield f"cuda:{ordinal}", f"{info.name}, {info.target}, {size}"


def _tools() -> Rows:
    try:
        yield "NVRTC", "{1}.{2}".format(*_nvrtc._start()[0].nvrtcVersion())
    except CompileError:
        yield "NVRTC", _missing(f"for CUDA C++, {_nvrtc._INSTALL}")
    for name, use in (("ptxas", "registers and occupancy"), ("nvdisasm", "SASS")):
        found = "\n".join(f"{each.release} at {each.path}" for each in _programs.find(name))
        yield name, found or _missing(f"for {use}, {_programs.INSTALL}")
    yield "syrupy", _version("syrupy") or _missing("for ptx_snapshot, pip install syrupy")


def _settings() -> Rows:
    for name, value in sorted(os.environ.items()):
        if name.startswith("KAIO_") or name == "CUDA_VISIBLE_DEVICES":
            yield "setting", f"{name}={value}"


def _run_a_kernel() -> Device:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "kaio is running on its CPU simulator")
        device = Device()
    x, y = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32)
    saxpy.configure(grid=4, block=256, device=device)(2.0, x, y)
    if not np.array_equal(y, 2 * x + 1):
        raise KaioError(f"it gave a wrong result on {device}")
    return device

"""Kernels and helpers that the runtime's tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import kaio
from kaio import Array, u64

ROOT = Path(kaio.__file__).parent.parent


@kaio.kernel
def add(x: Array, y: Array):
    i = kaio.global_idx.x
    if i < len(y):
        y[i] += x[i]


@kaio.kernel
def fill(x: Array, value):
    i = kaio.global_idx.x
    if i < len(x):
        x[i] = x.dtype(value)


@kaio.kernel
def _spin(nanoseconds: u64):
    start = kaio.asm("mov.u64", "%globaltimer")
    while kaio.asm("mov.u64", "%globaltimer") - start < nanoseconds:
        pass


def is_real(device):
    return not device.info().name.startswith(("Fake", "kaio"))


def stall(stream, device=None, seconds=0.2):
    """Hold up a stream's later work. The fake driver's streams hold theirs up anyway."""
    device = device or stream.device
    if is_real(device):
        _spin.configure(grid=1, block=1, stream=stream, device=device)(int(seconds * 1e9))


def warm_up(device, dtype=kaio.i32):
    """Load the kernels, since the driver waits for the whole GPU when it loads one."""
    x, y = device.alloc_zeros(4, dtype), device.alloc_zeros(4, dtype)
    add[1, 4](x, y)
    fill[1, 4](x, 0)
    stall(device.stream, seconds=0)
    del x, y
    device.synchronize()


def run_python(code, status=0, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "KAIO_DEVICE"}
    command = [code] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    result = subprocess.run(
        [sys.executable, *command],
        env=inherited | {"PYTHONPATH": str(ROOT)} | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == status, result.stderr
    return result

"""Host time of one launch, against Triton, CuPy and a bare cuLaunchKernel. Needs a GPU."""

import ctypes
import timeit

import cupy
import numpy as np
import torch
import triton
import triton.language as tl
from cuda.bindings import driver
from harness import Trial, compare, print_figure

import kaio
from kaio import Array, f32

N = 1024
#: Few enough that the GPU's queue never fills, which would make the host wait.
LAUNCHES = 300

CUDA_SAXPY = """
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


@kaio.kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]) -> None:
    i = kaio.global_idx.x
    if i < len(y):
        y[i] += a * x[i]


@triton.jit
def triton_saxpy(a, x, y, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(y + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def host_time(statement: str, **names: object) -> Trial:
    timer = timeit.Timer(statement, globals=names)

    def trial() -> float:
        torch.cuda.synchronize()
        return timer.timeit(LAUNCHES) / LAUNCHES

    return trial


def bare_launch(x: torch.Tensor, y: torch.Tensor) -> Trial:
    """Launch kaio's own PTX with everything packed and converted beforehand."""
    _, module = driver.cuModuleLoadData(saxpy.ptx("sm_70").encode() + b"\0")
    status, function = driver.cuModuleGetFunction(module, b"saxpy")
    assert not status, status
    values = [ctypes.c_float(1), *map(ctypes.c_uint64, (x.data_ptr(), N, y.data_ptr(), N))]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    return host_time(
        "launch(function, 4, 1, 1, 256, 1, 1, 0, stream, params, 0)",
        launch=driver.cuLaunchKernel,
        function=function,
        stream=driver.CUstream(0),
        params=ctypes.addressof(pointers),
        keep_alive=(values, pointers),
    )


def main() -> None:
    x, y = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda")
    device = kaio.Device(0)
    buffers = {"x": device.alloc_from(np.ones(N), f32), "y": device.alloc_zeros(N, f32)}
    arrays = {"x": cupy.asarray(x), "y": cupy.asarray(y)}
    aside = saxpy.configure(4, 256, stream=device.create_stream())
    others = {name: buffer.copy() for name, buffer in buffers.items()}
    trials = {
        "kaio": host_time("k[4, 256](1.0, x, y)", k=saxpy, x=x, y=y),
        "kaio, Buffers": host_time("k[4, 256](1.0, x, y)", k=saxpy, **buffers),
        "kaio, CuPy arrays": host_time("k[4, 256](1.0, x, y)", k=saxpy, **arrays),
        "kaio, Buffers, side stream": host_time("k(1.0, x, y)", k=aside, **others),
        "bare cuLaunchKernel": bare_launch(x, y),
        "CuPy RawKernel": host_time(
            "k((4,), (256,), (a, x, y, n))",
            k=cupy.RawKernel(CUDA_SAXPY, "saxpy"),
            a=np.float32(1),
            n=np.int32(N),
            **arrays,
        ),
        "Triton": host_time("k[(4,)](1.0, x, y, n)", k=triton_saxpy, x=x, y=y, n=N),
    }
    times = compare(f"Host time of a launch, {device.info().name}", trials, 100, "us")
    each = float(buffers["y"].to_host()[0])
    assert each > 0 and (y == 5 * each).all(), "some launches did not run"
    assert others["y"].to_host()[0] == each
    print_figure("time over Triton's", times["kaio"] / times["Triton"])
    print_figure("time over CuPy's", times["kaio"] / times["CuPy RawKernel"])
    print_figure("time over the bare launch's", times["kaio"] / times["bare cuLaunchKernel"])


if __name__ == "__main__":
    main()

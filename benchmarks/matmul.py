"""kaio.ops.matmul against torch.matmul, interleaved on the same random data. Needs a GPU."""

import math
import statistics
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from harness import print_figure, record

import kaio
from kaio.ops import _matmul, matmul

LARGE = [(2048,) * 3, (4096,) * 3, (8192,) * 3, (4096, 14336, 4096), (4096, 4096, 14336)]
SMALL = [(512,) * 3, (1024,) * 3, (1000, 3000, 5000), (16, 14336, 4096)]
OTHERS = [(1536,) * 3, (8192, 8192, 256), (256, 256, 16384), (1, 4096, 4096), (1, 4097, 4099)]
CUBE = (4096,) * 3
#: The error of a result, relative in the 2-norm, that its own rounding explains.
TOLERANCES = {
    torch.bfloat16: 2.5e-3,
    torch.float16: 4e-4,
    torch.float32: 2e-6,
    torch.float64: 1e-13,
}


def gelu(total, bias):
    x = total + bias
    return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))


def gelu_by_product(total, bias):
    x = total + bias
    return 0.5 * x * (1 + math.erf(x * math.sqrt(0.5)))


def gelu_fast(total, bias):
    x = total + bias
    return 0.5 * x * (1 + kaio.fast.erf(x * math.sqrt(0.5)))


def operands(shape, dtype):
    m, n, k = shape
    a, b = torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda") / math.sqrt(k)
    return a.to(dtype), b.to(dtype), torch.empty(m, n, device="cuda", dtype=dtype)


def measure(
    label, shape, dtype=torch.bfloat16, *, ours=matmul, turn=False, epilogue=None, tf32=False
):
    """Check kaio's result against f64, print both times, and return torch's over kaio's."""
    a, b, out = operands(shape, dtype)
    b = b.T.contiguous().T if turn else b
    bias = torch.randn(shape[1], device="cuda", dtype=dtype)
    torch.backends.cuda.matmul.allow_tf32 = tf32
    expected, options = a.double() @ b.double(), {"tf32": True} if tf32 else {}
    launches = {"kaio": lambda: ours(a, b, out=out, **options)}
    if epilogue:
        expected, options = F.gelu(expected + bias), {"epilogue": epilogue, "operands": (bias,)}
        launches["torch"] = lambda: F.gelu(torch.addmm(bias, a, b))
    else:
        launches["torch"] = lambda: torch.matmul(a, b, out=out)
    out.fill_(math.nan)
    launches["kaio"]()
    error = (out - expected).norm() / expected.norm()
    assert error < (4e-4 if tf32 else TOLERANCES[dtype]), (label, shape, error)
    timings = kaio.benchmark(launches, repeats=100 if math.prod(shape) < 1e11 else 40, device=0)
    assert not any(timing.includes_host for timing in timings.values()), timings
    own, peer = timings["kaio"].median, timings["torch"].median
    name = f"{' x '.join(map(str, shape))} {label}"
    rate = 2 * math.prod(shape) / own / 1e12
    print(f"{name:52} {own * 1e6:8.1f} {peer * 1e6:8.1f} {rate:8.0f} {peer / own:7.3f}", flush=True)
    return peer / own


def with_mma_sync():
    """Take the path of the targets that have no wgmma."""
    _matmul.MATMUL.forget()
    with mock.patch.object(_matmul._launches, "path_for", lambda *_: "ampere"):
        ratio = measure("by mma.sync", CUBE)
    _matmul.MATMUL.forget()
    return ratio


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    import hopper_matmul

    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}; M x N x K, in bf16 unless said")
    print(f"{'':52} {'kaio us':>8} {'torch us':>8} {'TFLOP/s':>8} {'ratio':>7}")
    large = statistics.geometric_mean(measure("", shape) for shape in LARGE)
    small = min(measure("", shape) for shape in SMALL)
    odd = measure("", (4095, 4097, 4099))
    fused = measure("GELU, erf(x / sqrt(2))", CUBE, epilogue=gelu)
    single = measure("f32", CUBE, torch.float32)
    measure("GELU, erf(x * sqrt(0.5))", CUBE, epilogue=gelu_by_product)
    measure("GELU, kaio.fast.erf", CUBE, epilogue=gelu_fast)
    measure("b transposed", CUBE, turn=True)
    measure("f16", CUBE, torch.float16)
    measure("tf32", CUBE, torch.float32, tf32=True)
    measure("tf32, b transposed", CUBE, torch.float32, tf32=True, turn=True)
    measure("f64", (2048,) * 3, torch.float64)
    measure("by the tutorial's kernel", CUBE, ours=hopper_matmul.matmul)
    older = with_mma_sync()
    for shape in OTHERS:
        measure("", shape)
    print()
    for label, ratio in (
        ("large, geometric mean", large),
        ("small, the worst", small),
        ("odd sizes", odd),
        ("bias and GELU", fused),
        ("f32", single),
    ):
        print_figure(label, ratio)
    record("matmul, 5 large shapes / cuBLAS", large)
    record("matmul, worst of 4 small shapes / cuBLAS", small)
    record("matmul, odd sizes / cuBLAS", odd)
    record("matmul with bias and GELU / torch", fused)
    record("matmul, f32 / cuBLAS", single)
    record("matmul by mma.sync / cuBLAS", older)


if __name__ == "__main__":
    main()

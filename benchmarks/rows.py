"""kaio's softmax and norms against torch, torch.compile, Triton and a copy. Needs a GPU.

Each cell has a process of its own, so that all compile at once. They then take turns to time.
"""

import functools
import math
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from harness import print_figure, record

import kaio
from kaio import ops

SHAPES = [(32768, 4096), (4096, 32768), (1024, 131072)]
OTHERS = [
    (torch.bfloat16, (2**21, 64)),
    (torch.bfloat16, (131072, 768)),
    (torch.bfloat16, (8192, 12288)),
    (torch.bfloat16, (32768, 4095)),
    (torch.bfloat16, (2048, 50257)),
    (torch.bfloat16, (256, 2**19)),
    (torch.bfloat16, (32, 2**22)),
    (torch.bfloat16, (1, 4096)),
    (torch.bfloat16, (1, 131072)),
    (torch.float32, (16384, 4096)),
    (torch.float32, (512, 131072)),
]
EPS = 1e-5
TORCH = {
    "softmax": lambda x, w, b: torch.softmax(x, -1),
    "rms_norm": lambda x, w, b: F.rms_norm(x, w.shape, w, EPS),
    "layer_norm": lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS),
}
KAIO = {
    "softmax": lambda x, w, b: ops.softmax(x),
    "rms_norm": lambda x, w, b: ops.rms_norm(x, w, EPS),
    "layer_norm": lambda x, w, b: ops.layer_norm(x, w, b, EPS),
}
#: The error of a result, relative in the 2-norm, that its own rounding explains.
TOLERANCES = {torch.bfloat16: 2.5e-3, torch.float32: 1e-6}


@triton.jit
def whole_rows(X, W, B, Y, eps, OP: tl.constexpr, N: tl.constexpr):
    start, columns = tl.program_id(0) * N, tl.arange(0, N)
    x = tl.load(X + start + columns).to(tl.float32)
    if OP == "softmax":
        y = tl.exp(x - tl.max(x, 0))
        y = y / tl.sum(y, 0)
    else:
        if OP == "layer_norm":
            x -= tl.sum(x, 0) / N
        y = x * tl.rsqrt(tl.sum(x * x, 0) / N + eps) * tl.load(W + columns)
        if OP == "layer_norm":
            y += tl.load(B + columns)
    tl.store(Y + start + columns, y)


@triton.jit
def rows_in_pieces(X, W, B, Y, eps, OP: tl.constexpr, N: tl.constexpr):
    """Two passes. The variance is the mean square less the squared mean, which can cancel."""
    start, columns = tl.program_id(0) * N, tl.arange(0, 8192)
    first, second = tl.zeros([8192], tl.float32), tl.zeros([8192], tl.float32)
    if OP == "softmax":
        first -= float("inf")
    for at in range(0, N, 8192):
        x = tl.load(X + start + at + columns).to(tl.float32)
        if OP == "softmax":
            top = tl.maximum(first, x)
            second = second * tl.exp(first - top) + tl.exp(x - top)
            first = top
        else:
            second += x * x
            if OP == "layer_norm":
                first += x
    if OP == "softmax":
        shift = tl.max(first, 0)
        scale = 1 / tl.sum(second * tl.exp(first - shift), 0)
    else:
        shift = tl.sum(first, 0) / N
        scale = tl.rsqrt(tl.sum(second, 0) / N - shift * shift + eps)
    for at in range(0, N, 8192):
        y = tl.load(X + start + at + columns).to(tl.float32) - shift
        y = tl.exp(y) * scale if OP == "softmax" else y * scale * tl.load(W + at + columns)
        if OP == "layer_norm":
            y += tl.load(B + at + columns)
        tl.store(Y + start + at + columns, y)


def with_triton(name, warps, x, w, b):
    out, (rows, length) = torch.empty_like(x), x.shape
    kernel = whole_rows if length <= 32768 else rows_in_pieces
    kernel[(rows,)](x, w, b, out, EPS, name, length, num_warps=warps)
    return out


def prepare(name, dtype, shape, all_peers):
    """Return the contenders, compiled, with kaio's and Triton's results checked against f64."""
    torch.manual_seed(0)
    arrays = [torch.randn(size, device="cuda", dtype=dtype) for size in (shape, shape[1], shape[1])]
    functions = {"kaio": KAIO[name]}
    for warps in ((4, 8) if shape[1] <= 4096 else (16, 32)) if all_peers else ():
        functions[f"Triton {warps}"] = functools.partial(with_triton, name, warps)
    expected = TORCH[name](arrays[0][::7].double(), *(each.double() for each in arrays[1:]))
    for label, function in functions.items():
        error = (function(*arrays)[::7] - expected).norm() / expected.norm()
        assert error < TOLERANCES[dtype], (label, name, shape, error)
    functions["eager"] = TORCH[name]
    functions["copy"] = lambda x, w, b: x.clone()
    if all_peers:
        functions["compiled"] = torch.compile(TORCH[name], dynamic=False)
    for function in functions.values():
        function(*arrays)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return {label: functools.partial(function, *arrays) for label, function in functions.items()}


def measure(cases):
    """Return the seconds that each contender takes, for each case."""
    try:
        prepared = [prepare(*case) for case in cases]
    finally:
        all_compiled.wait()
    results = []
    with gpu:
        for launches in prepared:
            timings = kaio.benchmark(launches, repeats=30, device=0)
            assert not any(timing.includes_host for timing in timings.values()), timings
            results.append({label: timing.median for label, timing in timings.items()})
    return results


def report(cells, others):
    print("bf16, TB/s", *(f"{n:>8}" for n in ("kaio", "eager", "compiled", "Triton", "copy")))
    over_peers, over_copy = [], []
    for (name, _, shape, _), times in cells:
        times["Triton"] = min(t for label, t in times.items() if label.startswith("Triton"))
        order = [times[label] for label in ("kaio", "eager", "compiled", "Triton", "copy")]
        over_peers.append(min(order[1:4]) / order[0])
        over_copy.append(order[4] / order[0])
        rates = (f"{4 * math.prod(shape) / seconds / 1e12:8.2f}" for seconds in order)
        label = f"{name} {shape[0]} x {shape[1]}"
        print(" " * 10, *rates, f"  {over_peers[-1]:.3f} of the best, {over_copy[-1]:.3f}  {label}")
        record(f"{label} / the best peer", over_peers[-1])
    print("\nkaio's microseconds, and its speed over eager's and a copy's")
    for (name, dtype, shape, _), times in others:
        ratios = (f"{times[label] / times['kaio']:6.2f}" for label in ("eager", "copy"))
        print(f"{times['kaio'] * 1e6:8.1f}", *ratios, f"  {name} {shape[0]} x {shape[1]} {dtype}")
    print()
    print_figure("over the best peer, worst", min(over_peers))
    print_figure("geometric mean", statistics.geometric_mean(over_peers))
    print_figure("over a copy, worst", min(over_copy))


if __name__ == "__main__":
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    jobs = [[(name, torch.bfloat16, shape, True)] for name in KAIO for shape in SHAPES]
    jobs += [[(name, *other, False) for other in OTHERS] for name in KAIO]
    # Forking is safe, as this process never starts CUDA.
    context = multiprocessing.get_context("fork")
    all_compiled, gpu = context.Barrier(len(jobs)), context.Lock()
    with ProcessPoolExecutor(len(jobs), context) as pool:
        results = zip(jobs, pool.map(measure, jobs), strict=True)
        measured = [pair for job, times in results for pair in zip(job, times, strict=True)]
    report(measured[: -len(OTHERS) * len(KAIO)], measured[-len(OTHERS) * len(KAIO) :])

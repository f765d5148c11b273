"""This checkout's kernels and launches against another's, in turn in one process. Needs a GPU.

python benchmarks/against_checkout.py FOLDER [PATTERN]
"""

import compileall
import contextlib
import importlib
import math
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from harness import compare, print_figure

import kaio

BF16, F32, FP8 = torch.bfloat16, torch.float32, torch.float8_e4m3fn
SIDE, ROUNDS, LAUNCHES = 2**14, 21, 300
#: Where code and scratch memory happen to lie moves a short kernel's time by several percent. So
#: each version is loaded four times, in an order that favours neither.
COPIES = "this0_", "other0_", "other1_", "this1_", "other2_", "this2_", "this3_", "other3_"


def install_renamed(checkout: Path, prefix: str, folder: Path) -> None:
    """Versions can share a process only under different names."""
    for package in ("kaio", "examples"):
        for path in [*(checkout / package).rglob("*.py"), *(checkout / package).glob("*.pyi")]:
            copy = folder / f"{prefix}{path.relative_to(checkout)}"
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(re.sub(r"\bkaio\b", f"{prefix}kaio", path.read_text("utf-8")), "utf-8")


def version(prefix: str) -> SimpleNamespace:
    names = ("heat", "matmul", "nbody", "softmax")
    examples = {name: importlib.import_module(f"{prefix}examples.{name}") for name in names}
    package = importlib.import_module(f"{prefix}kaio")
    return SimpleNamespace(kaio=package, ops=package.ops, **examples)


def normal(*shape, dtype=BF16):
    return torch.randn(shape, device="cuda").to(dtype)


def op(name, *arrays, **options):
    return lambda v: partial(getattr(v.ops, name), *arrays, **options)


def gelu(total, bias):
    x = total + bias
    return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))


def product(m, n, k, dtype=BF16, **options):
    return op("matmul", normal(m, k, dtype=dtype), normal(k, n, dtype=dtype), **options)


def attention(batch, heads, key_heads, queries, keys, dim, causal):
    pair = (normal(batch, key_heads, keys, dim) for _ in "kv")
    return op("attention", normal(batch, heads, queries, dim), *pair, causal)


def scaled(dtype):
    a, b = ((normal(4096, 4096) * 30).to(dtype) for _ in "ab")
    return op("scaled_matmul", a, b.T, normal(4096, 1, dtype=F32), normal(1, 4096, dtype=F32))


def quantised(tokens, bits):
    x, matrix = normal(tokens, 4096), normal(14336, 4096).T
    return lambda v: partial(v.ops.quantized_matmul, x, v.ops.quantize(matrix, bits))


def rows(name, count, length):
    extras = {"softmax": 0, "rms_norm": 1, "layer_norm": 2}[name]
    return op(name, normal(count, length), *(normal(length) for _ in range(extras)))


def fused(*arrays):
    return lambda v: partial(v.kaio.elementwise(lambda x, y: 2.5 * x + y), *arrays)


def plain(example, name, threads, *arguments):
    return lambda v: partial(getattr(getattr(v, example), name).over(threads), *arguments)


def floats(*shape):
    return normal(*shape, dtype=F32)


#: Each makes its data, and then a launch for either version.
CASES = {
    "softmax.py": lambda: plain("softmax", "softmax", 2**23, *floats(2, 32768, 4096)),
    "matmul.py": lambda: plain("matmul", "matmul", (2048, 2048), *floats(3, 2048, 2048)),
    "nbody.py": lambda: plain("nbody", "gravity", 2**17, floats(2**17, 4), floats(2**17, 3)),
    "heat.py": lambda: plain("heat", "diffuse", (SIDE, SIDE), *floats(2, SIDE, SIDE), 0.2),
    "matmul 4096": lambda: product(4096, 4096, 4096),
    "matmul 1024": lambda: product(1024, 1024, 1024),
    "matmul 16 rows": lambda: product(16, 14336, 4096),
    "matmul odd": lambda: product(4095, 4097, 4099),
    "matmul long K": lambda: product(256, 256, 16384),
    "matmul GELU": lambda: product(4096, 4096, 4096, epilogue=gelu, operands=(normal(4096),)),
    "matmul f32": lambda: product(4096, 4096, 4096, F32),
    "matmul f64": lambda: product(2048, 2048, 2048, torch.float64),
    "scaled i8": lambda: scaled(torch.int8),
    "scaled fp8": lambda: scaled(FP8),
    **{f"int4, {n} tokens": partial(quantised, n, 4) for n in (1, 16, 128, 512, 4096)},
    **{f"int8, {n} tokens": partial(quantised, n, 8) for n in (1, 16)},
    "attention 128": lambda: attention(4, 16, 16, 4096, 4096, 128, False),
    "attention 128, causal": lambda: attention(4, 16, 16, 4096, 4096, 128, True),
    "attention 64, causal": lambda: attention(4, 32, 32, 4096, 4096, 64, True),
    "attention 256, causal": lambda: attention(4, 8, 8, 4096, 4096, 256, True),
    "attention prefill": lambda: attention(1, 32, 8, 2048, 2048, 128, True),
    "attention decoding": lambda: attention(1, 32, 8, 1, 8192, 128, False),
    **{
        f"{name} {count} x {length}": partial(rows, name, count, length)
        for name in ("softmax", "rms_norm", "layer_norm")
        for count, length in ((32768, 4096), (4096, 32768), (1024, 131072), (2048, 50257))
    },
    "softmax 32 x 4194304": lambda: rows("softmax", 32, 2**22),
    "softmax 2097152 x 64": lambda: rows("softmax", 2**21, 64),
    "elementwise": lambda: fused(*floats(2, SIDE**2)),
    "elementwise, a row": lambda: fused(floats(SIDE, SIDE - 1), floats(SIDE - 1)),
    "elementwise, transposed": lambda: fused(floats(SIDE, SIDE), floats(SIDE, SIDE).T),
    "gelu": lambda: op("gelu", normal(SIDE**2)),
    "silu_gate": lambda: op("silu_gate", *normal(2, SIDE, SIDE // 2)),
    "sum": lambda: op("sum", floats(SIDE**2)),
    "sum of columns": lambda: op("sum", floats(SIDE, SIDE), 0),
    "sum of short rows": lambda: op("sum", floats(2**24, 16), 1),
    "max of rows": lambda: op("max", normal(SIDE, SIDE), 1),
    "cumsum": lambda: op("cumsum", floats(SIDE**2)),
    "cumsum i32": lambda: op("cumsum", (floats(SIDE**2) * 9).int()),
    "cumsum of rows": lambda: op("cumsum", floats(2**18, 1000), 1),
    "cumsum of columns": lambda: op("cumsum", floats(512, 2**19), 0),
}


def prepared(name):
    """Return a launch for each copy, once they have been seen to agree."""
    make, first = CASES[name](), None
    launches = {prefix: make(version(prefix)) for prefix in COPIES}
    for launch in launches.values():
        if (result := launch()) is not None:
            sample = result.flatten()[:: 1 + result.numel() // 2**20].double()
            first = sample if first is None else first
            assert (sample - first).norm() <= 1e-3 * first.norm(), name
    return launches


def measure(names, ready, turn, found):
    """Compile some cases while other processes compile theirs, and time them with the GPU alone."""
    try:
        launches = {name: prepared(name) for name in names}
        torch.cuda.empty_cache()
        ready.wait()
    except BaseException:
        ready.abort()
        raise
    with turn:
        for name, each in launches.items():
            timings = kaio.benchmark(each, repeats=ROUNDS, device=0)
            this, other = means({prefix: timing.median for prefix, timing in timings.items()})
            found[name] = other / this
            print(f"{name:32} {this * 1e6:9.1f} {other * 1e6:9.1f} {other / this:7.3f}", flush=True)
            torch.cuda.empty_cache()
    ready.wait()  # a process that exits would disturb another's timing


def means(times):
    """Return the mean over this version's copies, and over the other's."""
    return (
        statistics.mean(time for prefix, time in times.items() if which in prefix)
        for which in ("this", "other")
    )


def launch_times():
    x, y = torch.ones(2, 1024, device="cuda").unbind()

    def trial(v, buffers=False, side=False, tuned=False):
        def saxpy(a, x, y):
            i = package.global_idx.x
            if i < len(y):
                y[i] += a * x[i]

        package, device = v.kaio, v.kaio.Device(0)
        arrays = [device.alloc_zeros(1024, "f4") for _ in "xy"] if buffers else (x, y)
        kernel = package.kernel(saxpy)
        if tuned:
            kernel = package.autotune({"block": [128, 256]})(kernel)
            timer = timeit.Timer(lambda: kernel.over(1024)(1.0, *arrays))
        else:
            timer = timeit.Timer(lambda: kernel[4, 256](1.0, *arrays))
        stream = contextlib.nullcontext()
        if side:
            stream = device.create_stream() if buffers else torch.cuda.stream(torch.cuda.Stream())

        def run():
            torch.cuda.synchronize()
            with stream:
                return timer.timeit(LAUNCHES) / LAUNCHES

        return run

    for kind, options in {
        "tensors": {},
        "Buffers": {"buffers": True},
        "tensors, on a side stream": {"side": True},
        "Buffers, on a side stream": {"buffers": True, "side": True},
        "tensors, tuned": {"tuned": True},
    }.items():
        trials = {prefix: trial(version(prefix), **options) for prefix in COPIES}
        this, other = means(compare(f"host time of a launch on {kind}", trials, 40, "us"))
        print_figure("microseconds more", this - other)


def main() -> None:
    names = [name for name in CASES if re.search("".join(sys.argv[2:]), name)]
    print("Microseconds here and there, and the speed here")
    # Forking is safe, as this process has not started CUDA yet.
    context, count = (
        multiprocessing.get_context("fork"),
        min(len(os.sched_getaffinity(0)), 16, len(names)),
    )
    shared = context.Barrier(count), context.Lock(), context.Manager().dict()
    workers = [
        context.Process(target=measure, args=(names[n::count], *shared)) for n in range(count)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    ratios = [shared[2][name] for name in names]
    print(torch.cuda.get_device_name())
    print_figure("the worst", min(ratios))
    print_figure("geometric mean", statistics.geometric_mean(ratios))
    launch_times()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for prefix in COPIES:
            checkout = Path(__file__).parents[1] if "this" in prefix else Path(sys.argv[1])
            install_renamed(checkout, prefix, Path(folder))
        sys.path.append(folder)
        compileall.compile_dir(folder, quiet=1, workers=0)
        main()

"""saxpy on 2^28 f32, against torch and Triton. Needs a GPU."""

import torch
import triton
import triton.language as tl
from harness import compare_on_gpu, print_figure

import kaio
from kaio import Array, f32

N = 2**28


@kaio.kernel(block=256)
def saxpy(a: f32, x: Array[f32], y: Array[f32]) -> None:
    i = 4 * kaio.global_idx.x
    if i + 4 <= len(y):
        y.store(i, [a * p + q for p, q in zip(x.load(i, 4), y.load(i, 4), strict=True)])
    else:
        for j in range(i, len(y)):
            y[j] += a * x[j]


@triton.jit
def triton_saxpy(a, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def main() -> None:
    x, y = torch.randn(N, device="cuda"), torch.randn(N, device="cuda")
    launches = {
        "kaio": lambda: saxpy.over(kaio.cdiv(N, 4))(0.5, x, y),
        "torch": lambda: y.add_(x, alpha=0.5),
        "Triton": lambda: triton_saxpy[(N // 1024,)](0.5, x, y, N, 1024),
    }
    for name, launch in launches.items():
        expected = y + 0.5 * x
        launch()
        assert torch.equal(y, expected), name
    title = f"saxpy on 2^28 f32, {torch.cuda.get_device_name()}"
    times = compare_on_gpu(title, launches, 300, "ms")
    print_figure("kaio's bandwidth, TB/s", 12 * N / times["kaio"] / 1e9)
    for peer in ("torch", "Triton"):
        speed = times[peer] / times["kaio"]
        print_figure(f"speed over {peer}'s", speed)


if __name__ == "__main__":
    main()

"""Elementwise functions, activations, reductions and scans against torch's. Needs a GPU.

Both run in turn on the same random data, and write to a new array.
"""

import torch
import torch.nn.functional as F
from harness import print_figure, record

import kaio
from kaio import ops

SIDE = 2**14
SIZE = SIDE**2
#: The error of a result, relative in the 2-norm, that its own rounding explains.
TOLERANCES = {torch.bfloat16: 4e-3, torch.float32: 1e-6, torch.int64: 0}


@kaio.elementwise
def saxpy(x, y):
    return 2.5 * x + y


def torch_saxpy(x, y):
    return torch.add(y, x, alpha=2.5)


def measure(label, ours, theirs, *arrays):
    """Check kaio's result against f64, print both times, and return torch's over kaio's."""
    made, expected = ours(*arrays), theirs(*(x.double() for x in arrays))
    error = (made - expected).norm() / expected.norm()
    assert error <= TOLERANCES[made.dtype], (label, error)
    launches = {"kaio": lambda: ours(*arrays), "torch": lambda: theirs(*arrays)}
    timings = kaio.benchmark(launches, repeats=25, device=0)
    assert not any(timing.includes_host for timing in timings.values()), timings
    own, peer = timings["kaio"].median, timings["torch"].median
    rate = sum(x.nbytes for x in (made, *arrays)) / own / 1e12
    print(
        f"{label:44} {own * 1e6:8.1f} {peer * 1e6:8.1f} {rate:6.2f} {peer / own:7.3f}", flush=True
    )
    return peer / own


def elementwise(x, y):
    def layout(label, *arrays):
        return measure(f"saxpy, {label}", saxpy, torch_saxpy, *arrays)

    ratio = layout("2^28", x, y)
    a, b = x.view(SIDE, SIDE), y.view(SIDE, SIDE)
    layout("bf16", x.bfloat16(), y.bfloat16())
    layout("y a row", a, b[0])
    layout("y a column, bf16", a.bfloat16(), b[:, :1].bfloat16())
    layout("y a row of 16383", x[: SIDE * (SIDE - 1)].view(SIDE, -1), y[: SIDE - 1])
    layout("misaligned", x[1:], y[:-1])
    layout("y transposed", a, b.T)
    layout("y transposed, bf16", a.bfloat16(), b.bfloat16().T)
    layout("channels last", *(v.view(256, 64, 64, 256).permute(0, 3, 1, 2) for v in (x, y)))
    return ratio


def activations(x):
    for name, v in (("f32", x), ("bf16", x.bfloat16())):
        measure(f"gelu, {name}", ops.gelu, F.gelu, v)
        with_tanh = (lambda v, f=f: f(v, approximate="tanh") for f in (ops.gelu, F.gelu))
        measure(f"gelu by tanh, {name}", *with_tanh, v)
        halves = v.view(SIDE, SIDE).chunk(2, 1)
        measure(f"silu_gate of halves, {name}", ops.silu_gate, lambda g, u: F.silu(g) * u, *halves)


def along(name, peer, x, shape, axis):
    label = f"{name}, {' x '.join(map(str, shape))}, axis {axis}, {str(x.dtype)[6:]}"
    return measure(
        label, lambda v: getattr(ops, name)(v, axis), lambda v: peer(v, axis), x.view(shape)
    )


def reductions(x):
    ratio = measure("sum, 2^28", ops.sum, torch.sum, x)
    measure("sum, bf16", ops.sum, torch.sum, x.bfloat16())
    measure("max", ops.max, torch.amax, x)
    for shape, axis in [
        ((SIDE, SIDE), 1),
        ((SIDE, SIDE), 0),
        ((2**24, 16), 1),
        ((2**24, 16), 0),
        ((16, 2**24), 1),
        ((16, 2**24), 0),
        ((1024, 512, 512), 1),
    ]:
        along("sum", torch.sum, x, shape, axis)
    for axis in (0, 1):
        along("sum", torch.sum, x[: (SIDE - 1) ** 2], (SIDE - 1, SIDE - 1), axis)
        along("max", torch.amax, x.bfloat16(), (SIDE, SIDE), axis)
    return ratio


def scans(x):
    ratio = along("cumsum", torch.cumsum, x, (SIZE,), 0)
    along("cumsum", torch.cumsum, x.bfloat16(), (SIZE,), 0)
    along("cumsum", torch.cumsum, (x * 9).int(), (SIZE,), 0)
    along("cumsum", torch.cumsum, x, (SIDE, SIDE), 1)
    along("cumsum", torch.cumsum, x[: 2**18 * 1000], (2**18, 1000), 1)
    along("cumsum", torch.cumsum, x, (2**24, 16), 1)
    along("cumsum", torch.cumsum, x, (512, 2**19), 0)
    return ratio


def main() -> None:
    torch.manual_seed(0)
    # A mean keeps the sums well conditioned, so that they can be checked closely.
    x, y = (torch.randn(SIZE, device="cuda") + 0.25 for _ in range(2))
    print(f"{torch.cuda.get_device_name()}; 2^28 elements of f32 unless said")
    print(f"{'':44} {'kaio us':>8} {'torch us':>8} {'TB/s':>6} {'ratio':>7}")
    fused = elementwise(x, y)
    activations(x)
    ratios = ("elementwise", fused), ("sum", reductions(x)), ("cumsum", scans(x))
    print()
    for label, ratio in ratios:
        print_figure(label, ratio)
        record(f"{label} / torch", ratio)


if __name__ == "__main__":
    main()

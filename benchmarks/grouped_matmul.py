"""kaio.ops.grouped_matmul against torch._grouped_mm, on the same random data. Needs a GPU."""

import itertools
import math

import torch
from harness import record

import kaio
from kaio.ops import grouped_matmul

#: Experts, rows, N and K, and the number that every group's size is a multiple of.
CASES = [(8, 16384, 14336, 4096, 1), (64, 32768, 1408, 2048, 1), (128, 1024, 768, 2048, 8)]
OTHERS = [(64, 4096, 1408, 2048, 1), (8, 2, 14336, 4096, 1), (8, 64, 4096, 14336, 1)]


def problem(case, turned=True):
    """Rows go to experts at random, and some experts are up to three times as popular as others."""
    groups, count, n, k, unit = case
    torch.manual_seed(0)
    chosen = torch.multinomial(torch.rand(groups) + 0.5, count // unit, replacement=True)
    sizes = unit * torch.bincount(chosen, minlength=groups)
    starts = torch.nn.functional.pad(sizes.cumsum(0), (1, 0)).to("cuda", torch.int32)
    like = {"device": "cuda", "dtype": torch.bfloat16}
    weights = torch.randn((groups, n, k) if turned else (groups, k, n), **like) / math.sqrt(k)
    return torch.randn(count, k, **like), weights.mT if turned else weights, starts


def assert_close(made, expected):
    error = (made - expected).norm() / expected.norm()
    assert error < 3e-3, error


def spans(starts):
    return enumerate(slice(*pair) for pair in itertools.pairwise(starts.tolist()))


def report(label, case, launches):
    """Print both times, and return torch's over kaio's."""
    timings = kaio.benchmark(launches, repeats=30 if math.prod(case[1:4]) > 5e11 else 60, device=0)
    assert not any(timing.includes_host for timing in timings.values()), timings
    own, peer = timings["kaio"].median, timings["torch"].median
    name = "{}, {} x {} x {} ".format(*case) + label
    print(f"{name:56} {own * 1e6:8.1f} {peer * 1e6:8.1f} {peer / own:7.3f}", flush=True)
    return peer / own


def forward(case, turned=True, gathers=False):
    """Check kaio's result against f64, and return the launches."""
    x, weights, starts = problem(case, turned)
    ends, rows = starts[1:].clone(), None
    if gathers:  # each token goes to four experts
        x, rows = x[: len(x) // 4], torch.randperm(len(x), device="cuda") // 4
    launches = {
        "kaio": lambda: grouped_matmul(x, weights, starts, rows=rows),
        "torch": lambda: torch._grouped_mm(x[rows] if gathers else x, weights, ends),
    }
    exact = (x[rows] if gathers else x).double()
    expected = torch.cat([exact[part] @ weights[g].double() for g, part in spans(starts)])
    assert_close(launches["kaio"](), expected)
    return launches


def backward(case):
    """torch's backward needs groups of a multiple of 8 rows."""
    x, weights, starts = problem((*case[:4], 8))
    inputs = x.requires_grad_(), weights.requires_grad_()
    made = grouped_matmul(*inputs, starts), torch._grouped_mm(*inputs, starts[1:].clone())
    grad = torch.randn_like(made[0])
    launches = {
        name: lambda y=y: torch.autograd.grad(y, inputs, grad, retain_graph=True)
        for name, y in zip(("kaio", "torch"), made, strict=True)
    }
    dx, dw = launches["kaio"]()
    with torch.no_grad():
        for g, part in spans(starts):
            if part.stop > part.start:
                assert_close(dx[part], grad[part].double() @ weights[g].double().T)
                assert_close(dw[g], x[part].double().T @ grad[part].double())
    return launches


def main():
    print(f"{'Experts, rows x N x K':56} {'kaio, us':>8} {'torch':>8} {'speed':>7}")
    ratios = [report("", case, forward(case)) for case in CASES]
    record("grouped_matmul over torch._grouped_mm", math.prod(ratios) ** (1 / len(ratios)))
    for case in CASES:
        report("weights contiguous along N", case, forward(case, turned=False))
        report("gathered rows", case, forward(case, gathers=True))
        report("backward", case, backward(case))
    for case in OTHERS:
        report("", case, forward(case))


if __name__ == "__main__":
    main()

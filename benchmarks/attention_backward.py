"""The backward of kaio.ops.attention against cuDNN's and FlashAttention-2's. Needs a GPU.

Each contender is timed through torch's autograd, with all its kernels, on the same tensors.
"""

import functools

import torch
import torch.nn.functional as F
from attention import HEADLINE, PEERS
from harness import print_figure, record
from torch.nn.attention import sdpa_kernel

import kaio
from kaio.ops import attention

MODES = {"default": True, "unordered": False}
OTHERS = {
    "dim 64, causal, grouped": (2, 32, 8, 4096, 4096, 64, True),
    "dim 128, causal, 1024 keys": (16, 16, 16, 1024, 1024, 128, True),
    "dim 128, causal, one key head": (1, 16, 1, 4096, 4096, 128, True),
    "dim 256, causal": (4, 8, 8, 4096, 4096, 256, True),
}


def check(found, leaves, grad, causal):
    """Compare the gradients of the last group of heads with f64."""
    group = leaves[0].shape[1] // leaves[1].shape[1]
    counts = group, 1, 1
    exact = [x[-1:, -n:].detach().double() for x, n in zip(leaves, counts, strict=True)]
    out = F.scaled_dot_product_attention(
        *[x.requires_grad_() for x in exact], is_causal=causal, enable_gqa=True
    )
    expected = torch.autograd.grad(out, exact, grad[-1:, -group:].double())
    for each, right, n in zip(found, expected, counts, strict=True):
        assert (error := (each[-1:, -n:] - right).norm() / right.norm()) < 5e-3, error


def measure(label, batch, heads, key_heads, queries, keys, dim, causal):
    """Check the gradients, print the times, and return cuDNN's over kaio's in each mode."""
    shapes = (heads, queries), (heads, queries), (key_heads, keys), (key_heads, keys)
    grad, *leaves = (torch.randn(batch, *each, dim, device="cuda").bfloat16() for each in shapes)
    leaves = [each.requires_grad_() for each in leaves]
    outs = {name: attention(*leaves, causal, deterministic=mode) for name, mode in MODES.items()}
    for name, backend in PEERS.items():
        with sdpa_kernel(backend):
            try:
                outs[name] = F.scaled_dot_product_attention(
                    *leaves, is_causal=causal, enable_gqa=heads > key_heads
                )
            except RuntimeError:
                print(f"{name} has no backward for {label}")
    launches = {
        name: functools.partial(torch.autograd.grad, out, leaves, grad, retain_graph=True)
        for name, out in outs.items()
    }
    for name in MODES:
        check(launches[name](), leaves, grad, causal)
    assert all(map(torch.equal, launches["default"](), launches["default"]())), label
    timings = kaio.benchmark(launches, repeats=30, device=0)
    assert not any(timing.includes_host for timing in timings.values()), timings
    times = {name: timing.median for name, timing in timings.items()}
    work = 10 * batch * heads * queries * keys * dim / (1 + causal) / 1e12
    rates = [work / times.get(name, torch.nan) for name in (*MODES, *PEERS)]
    print(f"{label:30}", *[f"{rate:10.0f}" for rate in rates], flush=True)
    return {name: times.get("cuDNN", torch.nan) / times[name] for name in MODES}


def main() -> None:
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}; bf16; TFLOP/s, counting five products")
    print(f"{'':30}", *[f"{name:>10}" for name in (*MODES, *PEERS)])
    ratios = {label: measure(label, *case) for label, case in (HEADLINE | OTHERS).items()}
    for mode in MODES:
        print(f"\nkaio's speed over cuDNN's, {mode}")
        for label, found in ratios.items():
            print_figure(label, found[mode])
    for label in HEADLINE:
        record(f"attention backward, {label} / cuDNN", ratios[label]["default"])


if __name__ == "__main__":
    main()

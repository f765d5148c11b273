"""kaio.ops.attention against torch's cuDNN and FlashAttention-2, interleaved. Needs a GPU."""

import math
from unittest import mock

import torch
import torch.nn.functional as F
from harness import print_figure, record
from torch.nn.attention import SDPBackend, sdpa_kernel

import kaio
from kaio.ops import _attention, attention

PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "Flash-2": SDPBackend.FLASH_ATTENTION}
#: Batch, heads, heads of keys, queries, keys, dim, causal.
HEADLINE = {
    "dim 128": (4, 16, 16, 4096, 4096, 128, False),
    "dim 128, causal": (4, 16, 16, 4096, 4096, 128, True),
    "dim 64, causal": (4, 32, 32, 4096, 4096, 64, True),
}
OTHERS = {
    "dim 256, causal": (4, 8, 8, 4096, 4096, 256, True),
    "prefill of 2048, grouped": (1, 32, 8, 2048, 2048, 128, True),
    "short, 64 x 12 x 197": (64, 12, 12, 197, 197, 64, False),
    "decoding 1 x 8192 keys": (1, 32, 8, 1, 8192, 128, False),
    "decoding 16 x 4096 keys": (16, 32, 8, 1, 4096, 128, False),
}


def measure(label, batch, heads, key_heads, queries, keys, dim, causal):
    """Check two heads against f64, print the times, and return cuDNN's over kaio's."""
    shapes = (heads, queries), (key_heads, keys), (key_heads, keys)
    q, k, v = (torch.randn(batch, *each, dim, device="cuda").bfloat16() for each in shapes)
    out = torch.full_like(q, math.nan)

    def peer(backend):
        with sdpa_kernel(backend):
            F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=heads > key_heads)

    attention(q, k, v, causal, out=out)
    for at in (0, -1):
        exact = [each[at, at][None].double() for each in (q, k, v)]
        expected = F.scaled_dot_product_attention(*exact, is_causal=causal)
        assert (out[at, at] - expected).norm() / expected.norm() < 3e-3, label
    launches = {"kaio": lambda: attention(q, k, v, causal, out=out)}
    launches |= {name: lambda backend=backend: peer(backend) for name, backend in PEERS.items()}
    timings = kaio.benchmark(launches, repeats=50, device=0)
    own, *others = (timing.median for timing in timings.values())
    rate = 4 * batch * heads * queries * keys * dim / (1 + causal) / own / 1e12
    ratios = " ".join(f"{other / own:8.3f}" for other in others)
    print(f"{label:28} {own * 1e6:8.1f} {rate:8.0f} {ratios}", flush=True)
    return others[0] / own


def with_mma_sync():
    """Take the path of the targets that have no wgmma."""
    choose, target = _attention._launches.choose, kaio.ir.Target("sm_90")
    _attention.ATTENTION.forget()
    with mock.patch.object(
        _attention._launches, "choose", lambda info, *a: choose(info._replace(target=target), *a)
    ):
        measure("dim 128 by mma.sync", *HEADLINE["dim 128"])
    _attention.ATTENTION.forget()


def main() -> None:
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}; bf16; kaio's speed over each peer's")
    print(f"{'':28} {'kaio us':>8} {'TFLOP/s':>8} {' '.join(f'{name:>8}' for name in PEERS)}")
    ratios = {label: measure(label, *case) for label, case in HEADLINE.items()}
    for label, case in OTHERS.items():
        measure(label, *case)
    with_mma_sync()
    print()
    for label, ratio in ratios.items():
        print_figure(label, ratio)
        record(f"attention, {label} / cuDNN", ratio)


if __name__ == "__main__":
    main()

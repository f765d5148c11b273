"""A Llama decoder layer from kaio's ops, checked and timed against torch.

It needs PyTorch. On a GPU it has the sizes of Llama 3 8B. With --small, or with no GPU, it only
checks a small layer.
"""

import functools
import statistics
import sys
import time
from typing import NamedTuple

import torch
import torch.nn.functional as F

import kaio
from kaio import ops

EPS = 1e-5


class Sizes(NamedTuple):
    hidden: int = 4096
    heads: int = 32
    key_heads: int = 8
    dim: int = 128
    inner: int = 14336


class Weights(NamedTuple):
    """Each matrix is [outputs, inputs], as torch.nn.Linear keeps it."""

    attention_norm: torch.Tensor
    qkv: torch.Tensor
    attention_out: torch.Tensor
    mlp_norm: torch.Tensor
    gate_and_up: torch.Tensor
    down: torch.Tensor


class Cache(NamedTuple):
    #: [batch, heads of keys, positions, dim]
    keys: torch.Tensor
    values: torch.Tensor
    #: [positions, dim / 2]
    cos: torch.Tensor
    sin: torch.Tensor


def plus(total, residual):
    return total + residual


def kaio_layer(x, weights, cache, start):
    """`x` is [batch, tokens, hidden], and its first token has the position `start`."""
    (batch, tokens, _), end = x.shape, start + x.shape[1]
    qkv = ops.matmul(ops.rms_norm(x, weights.attention_norm, EPS), weights.qkv.T)
    key_heads, dim = cache.keys.shape[1], cache.keys.shape[3]
    heads = qkv.view(batch, tokens, -1, dim).transpose(1, 2)
    q, k, v = heads.tensor_split((-2 * key_heads, -key_heads), dim=1)
    # Like q, these keep the heads of each token together.
    turned, mixed = torch.empty_like(q), torch.empty_like(q)
    places = turned, cache.keys[:, :, start:end], cache.values[:, :, start:end]
    ops.rope(q, k, cache.cos[start:], cache.sin[start:], v=v, out=places)
    k, v = cache.keys[:, :, :end], cache.values[:, :, :end]
    ops.attention(turned, k, v, causal=True, out=mixed)
    mixed = mixed.transpose(1, 2).reshape(batch, tokens, -1)
    x = ops.matmul(mixed, weights.attention_out.T, epilogue=plus, operands=(x,))
    both = ops.matmul(ops.rms_norm(x, weights.mlp_norm, EPS), weights.gate_and_up.T)
    inner = ops.silu_gate(*both.chunk(2, dim=-1))
    return ops.matmul(inner, weights.down.T, epilogue=plus, operands=(x,))


def torch_layer(x, weights, cache, start):
    """The same layer. Several tokens must start at 0, since torch's mask is aligned there."""
    (batch, tokens, hidden), end = x.shape, start + x.shape[1]
    key_heads, dim = cache.keys.shape[1], cache.keys.shape[3]
    qkv = F.linear(F.rms_norm(x, (hidden,), weights.attention_norm, EPS), weights.qkv)
    qkv = qkv.view(batch, tokens, -1, dim).transpose(1, 2)
    a, b = qkv[:, :-key_heads].chunk(2, dim=-1)
    cos, sin = cache.cos[start:end], cache.sin[start:end]
    turned = torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1).to(x.dtype)
    cache.keys[:, :, start:end] = turned[:, -key_heads:]
    cache.values[:, :, start:end] = qkv[:, -key_heads:]
    k, v = cache.keys[:, :, :end], cache.values[:, :, :end]
    mixed = F.scaled_dot_product_attention(
        turned[:, :-key_heads], k, v, is_causal=tokens > 1, enable_gqa=True
    )
    x = x + F.linear(mixed.transpose(1, 2).reshape(batch, tokens, -1), weights.attention_out)
    both = F.linear(F.rms_norm(x, (hidden,), weights.mlp_norm, EPS), weights.gate_and_up)
    gate, up = both.chunk(2, dim=-1)
    return x + F.linear(F.silu(gate) * up, weights.down)


def random_inputs(sizes, batch, tokens, start, device):
    hidden, heads, key_heads, dim, inner = sizes

    def normal(*shape, scale=1.0):
        return (scale * torch.randn(shape, device=device)).bfloat16()

    def matrix(outputs, inputs):
        return normal(outputs, inputs, scale=inputs**-0.5)

    qkv, out = matrix((heads + 2 * key_heads) * dim, hidden), matrix(hidden, heads * dim)
    mlp = normal(hidden), matrix(2 * inner, hidden), matrix(hidden, inner)
    rates = 500_000.0 ** (torch.arange(0, dim, 2, device=device) / -dim)
    angles = torch.outer(torch.arange(start + tokens, device=device), rates)
    keys, values = (normal(batch, key_heads, start + tokens, dim) for _ in range(2))
    weights = Weights(normal(hidden), qkv, out, *mlp)
    return (
        normal(batch, tokens, hidden),
        weights,
        Cache(keys, values, angles.cos(), angles.sin()),
        start,
    )


def check(layer, x, weights, cache, start):
    """Return a layer's relative error, against torch's in f32. It must be near torch's own."""

    def run(layer, dtype):
        own = cache._replace(
            keys=cache.keys.to(dtype, copy=True), values=cache.values.to(dtype, copy=True)
        )
        y = layer(x.to(dtype), Weights(*(each.to(dtype) for each in weights)), own, start)
        return y, own.keys, own.values

    exact = run(torch_layer, torch.float32)
    own, peer = (
        max(
            float((a - b).norm() / b.norm()) for a, b in zip(run(each, x.dtype), exact, strict=True)
        )
        for each in (layer, torch_layer)
    )
    assert own < 1.25 * peer, (own, peer)
    return own, peer


def wall_times(calls, rounds=7, repeats=20):
    """Return each call's time in a loop, which is the host's where that is the slower."""
    samples = {name: [] for name in calls}
    for name in list(calls) * rounds:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(repeats):
            calls[name]()
        torch.cuda.synchronize()
        samples[name].append((time.perf_counter() - began) / repeats)
    return {name: statistics.median(each) for name, each in samples.items()}


def graph_times(calls):
    replays = {}
    for name, call in calls.items():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            call()
        replays[name] = graph.replay
    return {name: t.median for name, t in kaio.benchmark(replays, repeats=40, device=0).items()}


def main(small):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    small |= device == "cpu"
    sizes, length = (Sizes(64, 4, 2, 16, 96), 19) if small else (Sizes(), 2048)
    cases = {
        f"prefill of {length} tokens": (1, length, 0),
        f"decoding 8 x 1 after {length}": (8, 1, length),
    }
    compiled = torch.compile(torch_layer, fullgraph=True, dynamic=False)
    layers = {"kaio": kaio_layer, "torch": torch_layer, "torch.compile": compiled}
    for label, case in cases.items():
        inputs = random_inputs(sizes, *case, device)
        print(
            "{}: kaio's error is {:.1e}, and torch's {:.1e}".format(
                label, *check(kaio_layer, *inputs)
            )
        )
        if small:
            continue
        calls = {name: functools.partial(layer, *inputs) for name, layer in layers.items()}
        for how, times in (
            ("in a loop", wall_times(calls)),
            ("in a CUDA graph", graph_times(calls)),
        ):
            shown = (
                f"{name} {t * 1e6:.0f} us ({t / times['kaio']:.2f})" for name, t in times.items()
            )
            print(f"  {how + ':':17}", ", ".join(shown))


if __name__ == "__main__":
    main(small="--small" in sys.argv)

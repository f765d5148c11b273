"""A training step of Llama 3.2 1B with kaio's ops, against torch.compile. Needs a GPU.

The model is that of examples/llama_training.py, all in bf16, on 2 sequences of 4096 tokens. A step
is the forward, the backward and torch's fused AdamW, on the wall clock. The layer and the loss are
each compiled as one graph, and torch's attention is cuDNN's. The headline has kaio's side compiled
too, and repeatable.
"""

import functools
import runpy
from pathlib import Path

import torch
from harness import compare, print_figure, record, wall_time
from torch.nn.attention import SDPBackend, sdpa_kernel

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "llama_training.py"))
SIZES = EXAMPLE["Sizes"](128_256, 16, 2048, 32, 8, 8192, 4096)
BATCH, PEER, HEADLINE = 2, "torch.compile", "kaio, compiled"


def contenders():
    """Return the function of a layer and that of the loss, for each."""
    compiled = functools.partial(torch.compile, fullgraph=True, dynamic=False)
    layer, loss = EXAMPLE["kaio_layer"], EXAMPLE["kaio_loss"]
    return {
        PEER: (compiled(EXAMPLE["torch_layer"]), compiled(EXAMPLE["torch_loss"])),
        HEADLINE: (compiled(layer), compiled(loss)),
        "kaio, eager": (layer, loss),
        "kaio, eager, unordered": (functools.partial(layer, deterministic=False), loss),
    }


def check(model, tokens, all_parts):
    """Compare each loss and its gradients with the peer's, which rounds in other places."""
    expected = None
    for name, parts in all_parts.items():
        loss = model(tokens, *parts)
        found = loss.detach(), *torch.autograd.grad(loss, [*model.parameters()])
        expected = expected or found
        pairs = zip(found, expected, strict=True)
        error = max(float((a - b).float().norm() / b.float().norm()) for a, b in pairs)
        print(f"{name}: loss {loss.item():.4f}, largest relative difference {error:.1e}")
        assert error < 0.1


def step(model, optimizer, tokens, parts):
    model(tokens, *parts).backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.cuda.synchronize()


def main():
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = EXAMPLE["Llama"](SIZES).bfloat16()
        tokens = torch.randint(SIZES.vocabulary, (BATCH, SIZES.length + 1))
    optimizer, all_parts = torch.optim.AdamW(model.parameters(), 1e-5, fused=True), contenders()
    steps = {n: functools.partial(step, model, optimizer, tokens, p) for n, p in all_parts.items()}
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        check(model, tokens, all_parts)
        trials = {name: functools.partial(wall_time, each) for name, each in steps.items()}
        times = compare(f"A step on the {torch.cuda.get_device_name()}", trials, 8, "ms")
        for name, each in steps.items():
            torch.cuda.reset_peak_memory_stats()
            each()
            print_figure(f"{name}: speed", times[PEER] / times[name])
            print_figure(f"{name}: GiB", torch.cuda.max_memory_allocated() / 2**30)
    record("Llama 1B training step, over torch.compile", times[PEER] / times[HEADLINE])
    return steps


if __name__ == "__main__":
    main()

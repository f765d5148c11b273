"""Attention's options against compiled FlexAttention, and pages against one piece. Needs a GPU."""

import multiprocessing
import statistics
from functools import partial

import torch
import torch._functorch.config
from harness import compare_on_gpu, print_figure
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from kaio.ops import attention

SHAPE, WINDOW, DOCUMENT, CAP = (2, 16, 8192, 128), 1024, 1500, 50.0
CASES = "causal", "a window", "documents", "a soft cap"
#: Sequences, heads of queries and of keys, keys in each sequence, and the size of a head.
DECODING = (16, 32, 8, 4096, 128), (64, 32, 8, 1000, 128), (32, 32, 8, 2000, 64)
PAGE = 16


def same_document(at, documents):
    return documents[at.query] == documents[at.key]


def contenders(case):
    """FlexAttention's block mask is made beforehand. kaio finds its blocks in every call."""
    documents = torch.arange(SHAPE[2], device="cuda", dtype=torch.int32) // DOCUMENT
    options, sees, score = {}, lambda b, h, i, j: j <= i, None
    if case == "a window":
        options, sees = {"window": (WINDOW, 0)}, lambda b, h, i, j: (j <= i) & (i - j <= WINDOW)
    elif case == "documents":
        options = {"mask": same_document, "operands": (documents,)}
        sees = lambda b, h, i, j: (j <= i) & (documents[i] == documents[j])  # noqa: E731
    elif case == "a soft cap":
        options, score = {"softcap": CAP}, lambda s, b, h, i, j: CAP * torch.tanh(s / CAP)
    blocks = create_block_mask(sees, None, None, SHAPE[2], SHAPE[2], "cuda")
    peer = partial(torch.compile(flex_attention, dynamic=False), score_mod=score, block_mask=blocks)
    return {"kaio": partial(attention, causal=True, **options), "FlexAttention": peer}


def passes(case):
    """Check that both agree, and return the calls of each pass."""
    inputs = [torch.randn(SHAPE, device="cuda").bfloat16().requires_grad_() for _ in "qkv"]
    grad, forward, backward, found = torch.randn_like(inputs[0]), {}, {}, []
    for name, function in contenders(case).items():
        out = function(*inputs)
        forward[name] = partial(function, *inputs)
        backward[name] = partial(torch.autograd.grad, out, inputs, grad, retain_graph=True)
        found.append([out.detach(), *backward[name]()])
    for ours, theirs in zip(*found, strict=True):
        assert (ours.float() - theirs).norm() < 1e-2 * theirs.float().norm(), case
    return {"forward": forward, "backward": backward}


def warm_up(case):
    """Fill the compilers' caches on disk."""
    torch._functorch.config.donated_buffer = False  # so that a backward can be repeated
    passes(case)


def against_flex_attention():
    with multiprocessing.get_context("spawn").Pool(len(CASES)) as pool:
        pool.map(warm_up, CASES)
    torch._functorch.config.donated_buffer = False
    ratios = {}
    for case in CASES:
        for name, calls in passes(case).items():
            times = compare_on_gpu(f"{case}, {name}", calls, 20, "us")
            ratios[f"{case}, {name}"] = times["FlexAttention"] / times["kaio"]
    print("\nSpeed over FlexAttention's")
    for label, ratio in ratios.items():
        print_figure(label, ratio)
    print_figure("geometric mean", statistics.geometric_mean(ratios.values()))


def paged_decoding(batch, heads, key_heads, keys, dim):
    """The pages are shuffled. The other side has the same keys in one piece, and no lengths."""
    q = torch.randn(batch, heads, 1, dim, device="cuda").bfloat16()
    most = -(-keys // PAGE)
    table = torch.randperm(batch * most, device="cuda", dtype=torch.int32).view(batch, most)
    pools = torch.randn(2, batch * most, key_heads, PAGE, dim, device="cuda").bfloat16()
    whole = [x[table].transpose(1, 2).flatten(2, 3)[:, :, :keys].contiguous() for x in pools]
    lengths = torch.full((batch,), keys, device="cuda", dtype=torch.int32)
    calls = {
        "paged": partial(attention, q, *pools, key_lengths=lengths, pages=table),
        "in one piece": partial(attention, q, *whole),
    }
    torch.testing.assert_close(*(call() for call in calls.values()), atol=2e-3, rtol=2e-2)
    times = compare_on_gpu(f"Decoding {batch} sequences of {keys}, dim {dim}", calls, 40, "us")
    print_figure("paged over in one piece", times["in one piece"] / times["paged"])


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}; bf16")
    for each in DECODING:
        paged_decoding(*each)
    against_flex_attention()

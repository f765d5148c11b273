"""The inputs of each case, and what torch makes of them in `f32`.

Each function takes a device, and whether to make the sizes that suit the simulator.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

HEAD_SIZE = 128
VOCABULARY = 50_257


class Problem(NamedTuple):
    inputs: tuple[Any, ...]
    outputs: tuple[Tensor, ...]
    expected: tuple[Tensor, ...]
    #: The error allowed in an element, as a share of the largest in its row.
    tolerance: float = 0.02
    #: The launches of libraries that do the same work, by name.
    libraries: Mapping[str, Callable[[], object]] = MappingProxyType({})

    def check(self, launch: Callable[[], object], what: str) -> None:
        for each in self.outputs:
            each.fill_(math.nan)
        launch()
        for number, (got, expected) in enumerate(zip(self.outputs, self.expected, strict=True)):
            allowed = self.tolerance * expected.abs().amax(-1, keepdim=True)
            wrong = ~((got.float() - expected).abs() <= allowed)
            if count := int(wrong.sum()):
                at = tuple(wrong.nonzero()[0].tolist())
                raise AssertionError(
                    f"{what}: {count} of {got.numel()} elements of output {number} are wrong."
                    f" The first, at {at}, is {got[at]:.5g} and not {expected[at]:.5g}"
                )


def normal(device: str, *shape: int) -> Tensor:
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


def softmax(device: str, small: bool) -> Problem:
    x = 2 * normal(device, *((3, 1000) if small else (16384, 4096)))
    return Problem((x,), (torch.empty_like(x),), (x.float().softmax(1),), 0.01)


def layer_norm_backward(device: str, small: bool) -> Problem:
    rows, width = (600, 200) if small else (16384, 4096)
    x, weight = 2 * normal(device, rows, width) + 1, normal(device, width)
    # A gradient that is unrelated to `x` would hide the terms that are means over a row.
    dy = normal(device, rows, width) + x * weight / 4
    x32, weight32 = x.float(), weight.float()
    bias = torch.zeros_like(weight32)
    _, mean, rstd = torch.native_layer_norm(x32, [width], weight32, bias, 1e-5)
    dx, *totals = torch.ops.aten.native_layer_norm_backward(
        dy.float(), x32, [width], mean, rstd, weight32, bias, [True] * 3
    )
    outputs = torch.empty_like(x), torch.empty(2, width, device=device)
    inputs = x, dy, weight, mean.view(-1), rstd.view(-1)
    return Problem(inputs, outputs, (dx, torch.stack(totals)), 0.01)


def cross_entropy(device: str, small: bool) -> Problem:
    rows = 2 if small else 8192
    logits = 2 * normal(device, rows, VOCABULARY)
    labels = torch.randint(VOCABULARY, (rows,), device=device)
    loss = torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")
    return Problem((logits, labels), (torch.empty_like(loss),), (loss,), 1e-4)


def matmul(device: str, small: bool) -> Problem:
    m, n, k = (136, 264, 328) if small else (4096, 4096, 4096)
    a, b, c = normal(device, m, k), normal(device, k, n), normal(device, m, n)
    libraries = {"cuBLAS": partial(torch.mm, a, b, out=c)}
    return Problem((a, b), (c,), (a.float() @ b.float(),), 0.01, libraries)


def prologue(device: str, small: bool) -> Problem:
    m, n, k = (136, 264, 328) if small else (4096, 4096, 4096)
    a, b, c = normal(device, m, k), normal(device, k, n), normal(device, m, n)
    left = (a.float().relu() ** 2).to(a.dtype)
    return Problem((a, b), (c,), (left.float() @ b.float(),), 0.01)


def attended(q: Tensor, k: Tensor, v: Tensor, is_seen: Tensor, cap: float = 0) -> Tensor:
    scores = q.float() @ k.float().mT / math.sqrt(HEAD_SIZE)
    scores = cap * torch.tanh(scores / cap) if cap else scores
    return scores.where(is_seen, -math.inf).softmax(-1) @ v.float()


def causal(q: Tensor, k: Tensor, v: Tensor, window: int, cap: float = 0) -> Tensor:
    places = torch.arange(q.shape[1], device=q.device)
    back = places[:, None] - places
    is_seen = (back >= 0) & (back < window)
    return torch.stack([attended(*head, is_seen, cap) for head in zip(q, k, v, strict=True)])


def attention(device: str, small: bool) -> Problem:
    heads, length = (2, 384) if small else (64, 4096)
    q, k, v = normal(device, 3, heads, length, HEAD_SIZE)
    return Problem((q, k, v), (torch.empty_like(q),), (causal(q, k, v, length),))


def window(device: str, small: bool) -> Problem:
    heads, length, width = (1, 512, 256) if small else (32, 8192, 4096)
    q, k, v = normal(device, 3, heads, length, HEAD_SIZE)
    q, cap = 6 * q, 50.0  # scores that are large enough for the cap to matter
    expected = causal(q, k, v, width, cap)
    return Problem((q, k, v, width, cap), (torch.empty_like(q),), (expected,), 0.04)


def paged_decoding(device: str, small: bool) -> Problem:
    sequences, heads, longest = (3, 2, 384) if small else (128, 8, 4096)
    group, page = 4, 64
    pages = sequences * longest // page
    q = normal(device, sequences, heads, group, HEAD_SIZE)
    k, v = normal(device, 2, pages, heads, page, HEAD_SIZE)
    table = torch.randperm(pages, device=device).int().view(sequences, -1)
    lengths = torch.randint(longest // 8, longest + 1, (sequences,), device=device).int()
    places, expected = torch.arange(longest, device=device), []
    for queries, own, length in zip(q, table, lengths, strict=True):
        keys, values = (each[own].transpose(0, 1).flatten(1, 2) for each in (k, v))
        expected.append(attended(queries, keys, values, places < length))
    return Problem((q, k, v, table, lengths), (torch.empty_like(q),), (torch.stack(expected),))


def n_body(device: str, small: bool) -> Problem:
    n, softening = 70 if small else 32768, 0.01
    pos, mass = torch.randn(n, 3, device=device), torch.rand(n, device=device)
    pulls = []
    for some in pos.split(1024):
        d = pos - some[:, None]
        pulls.append((d * (mass * (d.square().sum(2) + softening) ** -1.5)[..., None]).sum(1))
    return Problem((pos, mass, softening), (torch.empty_like(pos),), (torch.cat(pulls),), 0.01)

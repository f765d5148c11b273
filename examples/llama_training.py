"""Trains a small Llama-style model on text, once with kaio's ops and once with torch's.

Both start from the same weights and see the same batches, so their loss curves should agree. It
needs PyTorch. With --small, or with no GPU, a tiny model takes a few steps.
"""

import copy
import random
import sys
from typing import NamedTuple

import torch
import torch.nn.functional as F

from kaio import ops

EPS = 1e-5


class Sizes(NamedTuple):
    vocabulary: int = 32
    layers: int = 4
    hidden: int = 256
    heads: int = 4
    key_heads: int = 2
    inner: int = 768
    length: int = 256


def weight(outputs, inputs):
    """A matrix is [outputs, inputs], as torch.nn.Linear keeps it."""
    return torch.nn.Parameter(0.02 * torch.randn(outputs, inputs))


class Layer(torch.nn.Module):
    def __init__(self, sizes):
        super().__init__()
        hidden, inner, self.dim = sizes.hidden, sizes.inner, sizes.hidden // sizes.heads
        self.attention_norm = torch.nn.Parameter(torch.ones(hidden))
        self.q, self.out = weight(hidden, hidden), weight(hidden, hidden)
        self.k, self.v = (weight(sizes.key_heads * self.dim, hidden) for _ in range(2))
        self.mlp_norm = torch.nn.Parameter(torch.ones(hidden))
        self.gate, self.up = weight(inner, hidden), weight(inner, hidden)
        self.down = weight(hidden, inner)

    def by_head(self, x):
        return x.unflatten(-1, (-1, self.dim)).transpose(1, 2)


class Llama(torch.nn.Module):
    """The weights. The embedding also turns the last layer's result into logits."""

    def __init__(self, sizes):
        super().__init__()
        self.embedding = weight(sizes.vocabulary, sizes.hidden)
        self.layers = torch.nn.ModuleList(Layer(sizes) for _ in range(sizes.layers))
        self.norm = torch.nn.Parameter(torch.ones(sizes.hidden))
        dim = sizes.hidden // sizes.heads
        rates = 500_000.0 ** (torch.arange(0, dim, 2) / -dim)
        angles = torch.outer(torch.arange(sizes.length), rates)
        self.cos, self.sin = torch.nn.Buffer(angles.cos()), torch.nn.Buffer(angles.sin())

    def forward(self, tokens, run_layer, run_loss):
        """Return the loss of predicting each token from those before it."""
        x = F.embedding(tokens[:, :-1], self.embedding)
        for layer in self.layers:
            x = run_layer(x, layer, self.cos, self.sin)
        return run_loss(x, self, tokens[:, 1:])


def plus(total, residual):
    return total + residual


def kaio_layer(x, layer, cos, sin, deterministic=True):
    normed = ops.rms_norm(x, layer.attention_norm, EPS)
    q, k, v = (layer.by_head(ops.matmul(normed, w.T)) for w in (layer.q, layer.k, layer.v))
    q, k = ops.rope(q, k, cos, sin)
    mixed = ops.attention(q, k, v, causal=True, deterministic=deterministic)
    x = ops.matmul(mixed.transpose(1, 2).flatten(2), layer.out.T, epilogue=plus, operands=(x,))
    normed = ops.rms_norm(x, layer.mlp_norm, EPS)
    inner = ops.silu_gate(ops.matmul(normed, layer.gate.T), ops.matmul(normed, layer.up.T))
    return ops.matmul(inner, layer.down.T, epilogue=plus, operands=(x,))


def kaio_loss(x, model, targets):
    return ops.linear_cross_entropy(ops.rms_norm(x, model.norm, EPS), model.embedding, targets)


def rotated(x, cos, sin):
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1).to(x.dtype)


def torch_layer(x, layer, cos, sin):
    normed = F.rms_norm(x, x.shape[-1:], layer.attention_norm, EPS)
    q, k, v = (layer.by_head(F.linear(normed, w)) for w in (layer.q, layer.k, layer.v))
    q, k = rotated(q, cos, sin), rotated(k, cos, sin)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    x = x + F.linear(mixed.transpose(1, 2).flatten(2), layer.out)
    normed = F.rms_norm(x, x.shape[-1:], layer.mlp_norm, EPS)
    inner = F.silu(F.linear(normed, layer.gate)) * F.linear(normed, layer.up)
    return x + F.linear(inner, layer.down)


def torch_loss(x, model, targets):
    logits = F.linear(F.rms_norm(x, x.shape[-1:], model.norm, EPS), model.embedding)
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def text(sentences):
    """Return made-up sentences as tokens, one for each letter."""
    choose = random.Random(0).choice
    animals, deeds = ("cat", "heron", "fox", "old badger"), ("sees", "follows", "waits for")
    made = "".join(
        f"the {choose(animals)} {choose(deeds)} a {choose(animals)}. " for _ in range(sentences)
    )
    alphabet = sorted(set(made))
    return torch.tensor([alphabet.index(letter) for letter in made])


def train(model, batches, *parts):
    """Return the loss at each step. On a GPU, the products are in bf16."""
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=0.25 / len(model.norm)), []
    for tokens in batches:
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=tokens.is_cuda):
            loss = model(tokens, *parts)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main(small):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if small or device == "cpu":
        sizes, batch, steps = Sizes(32, 1, 32, 2, 1, 32, 16), 1, 5
    else:
        sizes, batch, steps = Sizes(), 16, 200
    windows = text(2000).unfold(0, sizes.length + 1, 1)
    batches = windows[torch.randint(len(windows), (steps, batch))].to(device)
    model = Llama(sizes).to(device)
    own = train(copy.deepcopy(model), batches, kaio_layer, kaio_loss)
    peer = train(model, batches, torch_layer, torch_loss)
    print("step    kaio   torch")
    for step in [*range(0, steps - 1, max(steps // 20, 1)), steps - 1]:
        print(f"{step:4} {own[step]:7.3f} {peer[step]:7.3f}  {'#' * round(12 * own[step])}")
    # Rounding errors grow as two runs go on, so compare the whole curves and not each step.
    assert own[-1] < own[0] and abs(sum(own) / sum(peer) - 1) < 0.05, (own, peer)


if __name__ == "__main__":
    main(small="--small" in sys.argv)

"""Generates text for prompts of different lengths, with a paged cache and one CUDA graph.

All that changes from step to step is on the device: positions, lengths, pages and seeds. So a step
is captured once, and the host only replays it. The model is a tiny Llama over characters. Its
weights are random, so it writes nonsense, which is checked against the same model in NumPy.
"""

import string
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import Array, i32, i64, ops

EPS, PAGE_SIZE, THREADS = 1e-5, 16, 256
#: The position of a token that is only padding. `rope` stores nothing for it.
PADDING = -1
ALPHABET = string.ascii_letters + string.digits + " ."


class Layer(NamedTuple):
    """Each matrix is [outputs, inputs], as torch.nn.Linear keeps it."""

    attention_norm: kaio.Buffer
    qkv: kaio.Buffer
    attention_out: kaio.Buffer
    mlp_norm: kaio.Buffer
    gate_and_up: kaio.Buffer
    down: kaio.Buffer


class Model(NamedTuple):
    #: [vocabulary, hidden]. It also turns the last layer's result into logits.
    embedding: kaio.Buffer
    layers: list[Layer]
    norm: kaio.Buffer
    #: [positions, dim / 2]
    cos: kaio.Buffer
    sin: kaio.Buffer
    heads: int
    key_heads: int


class Sequences(NamedTuple):
    """Arrays, which a kernel takes as one argument."""

    #: [batch, most tokens]. Each row has a prompt, and then what was generated.
    text: Any
    #: How many tokens each has, and the most that it may have.
    lengths: Any
    limits: Any
    #: The position of each one's last token, or PADDING once it has ended.
    positions: Any
    #: How many keys the next step attends to.
    key_lengths: Any
    seeds: Any


@kaio.kernel(block=THREADS)
def embed(embedding, text, positions, x):
    """A block copies the embedding of one token."""
    sequence, token = kaio.block_idx.y, kaio.block_idx.x
    row = embedding[text[sequence, max(positions[sequence, token], 0)]]
    for i in range(kaio.thread_idx.x, len(row), THREADS):
        x[sequence, token, i] = row[i]


@kaio.kernel(block=THREADS)
def append(sequences: Sequences, tokens: Array[i64], stop: i32):
    """A thread adds one sequence's new token. One that has ended takes no part in later steps."""
    i = kaio.global_idx.x
    if i >= len(tokens) or sequences.positions[i] == PADDING:
        return
    at = sequences.lengths[i]
    sequences.text[i, at] = i32(tokens[i])
    sequences.lengths[i] = at + 1
    has_ended = tokens[i] == stop or at + 1 == sequences.limits[i]
    sequences.positions[i] = PADDING if has_ended else at
    sequences.key_lengths[i] = 0 if has_ended else at + 1
    sequences.seeds[i] += 1


def plus(total, residual):
    return total + residual


class Generator:
    """Continues a batch of prompts. `sampling` has the settings of `ops.sample`."""

    def __init__(self, model, prompts, new_tokens, stop=-1, seed=0, **sampling):
        if new_tokens < 1 or not all(map(len, prompts)):
            raise ValueError("each prompt needs a token, and so does its continuation")
        self.model, self.new_tokens, self.stop, self.sampling = model, new_tokens, stop, sampling
        self.device = device = model.embedding.device
        lengths = np.array([len(each) for each in prompts], np.int32)
        limits, longest = lengths + new_tokens, lengths.max()
        if limits.max() > len(model.cos):
            raise ValueError(f"this model takes at most {len(model.cos)} tokens")
        text = np.zeros((len(prompts), limits.max()), np.int32)
        for row, prompt in zip(text, prompts, strict=True):
            row[: len(prompt)] = prompt
        seeds = np.random.default_rng(seed).integers(1 << 62, size=len(prompts))
        self.start = Sequences(text, lengths, limits, lengths - 1, lengths, seeds)
        self.sequences = Sequences(*map(device.alloc_from, self.start))
        # Prompts are padded on the left, since causal attention aligns with the last key.
        padded = np.arange(-longest, 0) + lengths[:, None]
        self.prompt_positions = device.alloc_from(padded.clip(PADDING), i32)

        # Each sequence takes only the pages that it can fill, from one pool.
        needed = np.arange(0, limits.max(), PAGE_SIZE) < limits[:, None]
        pages = np.full(needed.shape, -1)
        pages[needed] = np.arange(needed.sum())
        self.pages = device.alloc_from(pages, i32)
        shape = 2, needed.sum(), model.key_heads, PAGE_SIZE, 2 * model.cos.shape[1]
        self.caches = [tuple(device.alloc_empty(shape, model.norm.dtype)) for _ in model.layers]
        self.logits = device.alloc_empty((len(prompts), len(model.embedding)), model.norm.dtype)

        with device.capture() as self.graph:
            self.step(self.sequences.positions[:, None])

    def step(self, positions):
        """Run the model on the tokens at `positions`, and add a token to each sequence."""
        model, sequences, (batch, tokens) = self.model, self.sequences, positions.shape
        x = self.device.alloc_empty((batch, tokens, len(model.norm)), model.norm.dtype)
        embed.configure((tokens, batch), dependent=True)(
            model.embedding, sequences.text, positions, x
        )
        x = x.reshape(batch * tokens, -1)
        for layer, cache in zip(model.layers, self.caches, strict=True):
            qkv = ops.matmul(ops.rms_norm(x, layer.attention_norm, EPS), layer.qkv.T)
            mixed = self.attend(qkv, cache, positions)
            x = ops.matmul(mixed, layer.attention_out.T, epilogue=plus, operands=(x,))
            both = ops.matmul(ops.rms_norm(x, layer.mlp_norm, EPS), layer.gate_and_up.T)
            half = both.shape[1] // 2
            inner = ops.silu_gate(both[:, :half], both[:, half:])
            x = ops.matmul(inner, layer.down.T, epilogue=plus, operands=(x,))
        last = ops.rms_norm(x[tokens - 1 :: tokens], model.norm, EPS)
        ops.matmul(last, model.embedding.T, out=self.logits)
        drawn = ops.sample(self.logits, seed=sequences.seeds, **self.sampling)
        append.configure(kaio.cdiv(batch, THREADS), dependent=True)(sequences, drawn, self.stop)

    def attend(self, qkv, cache, positions):
        model, dim = self.model, cache[0].shape[3]
        heads = qkv.reshape(*positions.shape, -1, dim).transpose(0, 2, 1, 3)
        split = model.heads + model.key_heads
        q, k, v = heads[:, : model.heads], heads[:, model.heads : split], heads[:, split:]
        places = {"positions": positions, "cache": cache, "pages": self.pages}
        q, keys, values = ops.rope(q, k, model.cos, model.sin, v=v, **places)
        mixed = self.device.alloc_empty((*positions.shape, model.heads, dim), qkv.dtype)
        ops.attention(
            q,
            keys,
            values,
            causal=True,
            key_lengths=self.sequences.key_lengths,
            pages=self.pages,
            out=mixed.transpose(0, 2, 1, 3),
        )
        return mixed.reshape(len(qkv), -1)

    def prefill(self):
        """Start from the prompts: fill the cache, and draw the first new token of each."""
        for array, values in zip(self.sequences, self.start, strict=True):
            array.copy_from(values)
        self.step(self.prompt_positions)

    def decode(self):
        """Draw the other tokens. Return each prompt's continuation."""
        for _ in range(self.new_tokens - 1):
            self.graph.replay()
        text, ends = self.sequences.text.to_host(), self.sequences.lengths.to_host()
        return [row[a:b].tolist() for row, a, b in zip(text, self.start.lengths, ends, strict=True)]


def random_model(device, dtype, layers=1, hidden=32, heads=2, key_heads=1, dim=16, inner=48):
    rng = np.random.default_rng(0)

    def norm():
        return device.alloc_from(rng.normal(0, 1, hidden), dtype)

    def matrix(outputs, inputs):
        return device.alloc_from(rng.normal(0, inputs**-0.5, (outputs, inputs)), dtype)

    def layer():
        attention = matrix((heads + 2 * key_heads) * dim, hidden), matrix(hidden, heads * dim)
        return Layer(norm(), *attention, norm(), matrix(2 * inner, hidden), matrix(hidden, inner))

    angles = np.outer(np.arange(256), 10_000.0 ** (np.arange(0, dim, 2) / -dim))
    cos, sin = (device.alloc_from(each, kaio.f32) for each in (np.cos(angles), np.sin(angles)))
    stack = [layer() for _ in range(layers)]
    return Model(matrix(len(ALPHABET), hidden), stack, norm(), cos, sin, heads, key_heads)


def numpy_logits(model, tokens):
    """Return the logits after each token of one sequence, in f64 and with no cache."""

    def host(buffer):
        return buffer.to_host().astype(np.float64)

    def norm(x, weight):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + EPS) * weight

    def turned(x):
        a, b = np.split(x, 2, -1)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    count, embedding = len(tokens), host(model.embedding)
    x, cos, sin = embedding[tokens], host(model.cos[:count]), host(model.sin[:count])
    dim, group = 2 * cos.shape[1], model.heads // model.key_heads
    for layer in (Layer(*map(host, each)) for each in model.layers):
        qkv = (norm(x, layer.attention_norm) @ layer.qkv.T).reshape(count, -1, dim)
        q, k, v = np.split(qkv.swapaxes(0, 1), [model.heads, model.heads + model.key_heads])
        scores = turned(q) @ turned(k).repeat(group, 0).swapaxes(1, 2) / np.sqrt(dim)
        weights = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
        mixed = weights / weights.sum(-1, keepdims=True) @ v.repeat(group, 0)
        x = x + mixed.swapaxes(0, 1).reshape(count, -1) @ layer.attention_out.T
        gate, up = np.split(norm(x, layer.mlp_norm) @ layer.gate_and_up.T, 2, -1)
        x = x + gate / (1 + np.exp(-gate)) * up @ layer.down.T
    return norm(x, host(model.norm)) @ embedding.T


def main(new_tokens=5, top_k=3):
    model = random_model(kaio.Device(), kaio.f16)
    texts = ["A", "Once upon a time", "The GPU"]
    prompts = [[ALPHABET.index(letter) for letter in text] for text in texts]
    generator = Generator(model, prompts, new_tokens, ALPHABET.index("."), top_k=top_k)
    generator.prefill()
    for text, prompt, made in zip(texts, prompts, generator.decode(), strict=True):
        print(f"{text!r} goes on with {''.join(ALPHABET[token] for token in made)!r}")
        # Up to rounding, each token must be among the likeliest after those before it.
        logits = numpy_logits(model, prompt + made[:-1])[-len(made) :]
        assert np.all(logits[range(len(made)), made] > np.sort(logits)[:, -top_k] - 0.02)


if __name__ == "__main__":
    main()

"""Tokens a second from a Llama of 1B parameters, against compiled `transformers`. Needs a GPU.

kaio's side is examples/generate.py. Both have the same random weights in bf16, and greedily add
128 tokens to prompts of 128. The peer has a static cache of just that length, and is run two ways:

- As a bare loop over one compiled step in a CUDA graph. The prefill is left out on both sides.
  This is the headline, since it is the peer at its quickest.
- By `generate`, which compiles the step too. The whole call is timed on both sides.

Each peer is compiled in a process of its own, and then all are timed in turn.
"""

import functools
import multiprocessing
import runpy
from pathlib import Path

import torch
from harness import compare, print_figure, record, wall_time

import kaio

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py"))
#: Llama 3.2 1B.
SIZES = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
PLACE, BATCHES, PROMPT, NEW, ROUNDS = "cuda", (1, 32), 128, 128, 5


def llama():
    import transformers

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    options = {"tie_word_embeddings": True, "rms_norm_eps": EXAMPLE["EPS"], "eos_token_id": None}
    config = transformers.LlamaConfig(**SIZES, **options)
    with torch.device(PLACE):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def prompts(batch):
    generator = torch.Generator().manual_seed(batch)
    return torch.randint(SIZES["vocab_size"], (batch, PROMPT), generator=generator).to(PLACE)


def converted(model, device):
    """Return the example's model with the weights of one from `transformers`."""

    def joined(*modules):
        return device.alloc_from(torch.cat([each.weight.detach() for each in modules]))

    def layer(block):
        attention, mlp = block.self_attn, block.mlp
        return EXAMPLE["Layer"](
            joined(block.input_layernorm),
            joined(attention.q_proj, attention.k_proj, attention.v_proj),
            joined(attention.o_proj),
            joined(block.post_attention_layernorm),
            joined(mlp.gate_proj, mlp.up_proj),
            joined(mlp.down_proj),
        )

    inner, heads = model.model, (SIZES["num_attention_heads"], SIZES["num_key_value_heads"])
    angles = torch.outer(torch.arange(PROMPT + NEW, device=PLACE), inner.rotary_emb.inv_freq)
    tables = device.alloc_from(angles.cos()), device.alloc_from(angles.sin())
    layers = [*map(layer, inner.layers)]
    return EXAMPLE["Model"](joined(inner.embed_tokens), layers, joined(inner.norm), *tables, *heads)


def bare_loop(model, tokens):
    import transformers

    cache = transformers.StaticCache(config=model.config, max_cache_len=PROMPT + NEW)

    def step(tokens):
        return model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True, dynamic=False)

    def decode(made):
        for _ in range(NEW - 1):
            made.append(compiled(made[-1]).clone())
        torch.cat(made, 1).tolist()

    def trial():
        cache.reset()
        first = step(tokens)
        first.tolist()
        return wall_time(lambda: decode([first]))

    return trial


def by_generate(model, tokens):
    def whole():
        options = {"max_new_tokens": NEW, "do_sample": False, "cache_implementation": "static"}
        assert len(model.generate(tokens, **options).tolist()[0]) == PROMPT + NEW

    return functools.partial(wall_time, whole)


def serve(peer, batch, pipe):
    """Compile a peer, and then run a trial of it for each request."""
    trial = peer(llama(), prompts(batch))
    pipe.send(trial())
    skipped = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    assert PLACE != "cuda" or not skipped, "the peer's step is not in a CUDA graph"
    while pipe.recv():
        pipe.send(trial())


def started(peer, batch):
    own, other = multiprocessing.Pipe()
    # Forking is safe, as this process has not started CUDA yet.
    multiprocessing.get_context("fork").Process(
        target=serve, args=(peer, batch, other), daemon=True
    ).start()
    return own


def ask(pipe):
    pipe.send(True)
    return pipe.recv()


def check(model, generator, tokens):
    """Compare the last step's logits with the peer's on the same text, which has no cache."""
    generator.prefill()
    text = torch.cat([tokens, torch.tensor(generator.decode(), device=PLACE)], 1)
    expected = model(text[:, :-1], logits_to_keep=1, use_cache=False).logits[:, 0].float()
    found = torch.from_numpy(generator.logits.to_host(kaio.f32)).to(PLACE)
    error = float((found - expected).norm() / expected.norm())
    print(f"batch {len(text)}: the last logits differ from the peer's by {error:.1e}")
    assert error < 0.05


def decoding_time(generator):
    generator.prefill()
    generator.device.synchronize()
    return wall_time(generator.decode)


def whole_time(generator):
    return wall_time(lambda: (generator.prefill(), generator.decode()))


def main():
    ways = {bare_loop: (decoding_time, NEW - 1), by_generate: (whole_time, NEW)}
    pipes = {(peer, batch): started(peer, batch) for peer in ways for batch in BATCHES}
    model, device, generators = llama(), kaio.Device(), {}
    own = converted(model, device)
    for batch in BATCHES:
        generators[batch] = EXAMPLE["Generator"](own, prompts(batch).tolist(), NEW, temperature=0)
        check(model, generators[batch], prompts(batch))
    for (peer, batch), pipe in pipes.items():
        print(f"{peer.__name__}, batch {batch}: the first call took {pipe.recv():.0f} s")
    for (peer, batch), pipe in pipes.items():
        trial, steps = ways[peer]
        trials = {
            "kaio": functools.partial(trial, generators[batch]),
            "transformers": functools.partial(ask, pipe),
        }
        title = f"{peer.__name__}, batch {batch}, on the {device.info().name}"
        times = compare(title, trials, ROUNDS, "ms")
        for name, time in times.items():
            print_figure(f"{name}: tokens a second", batch * steps * 1e3 / time)
        print_figure("kaio's speed", ratio := times["transformers"] / times["kaio"])
        if peer is bare_loop:
            record(f"Llama 1B decoding at batch {batch}, over compiled transformers", ratio)


if __name__ == "__main__":
    main()

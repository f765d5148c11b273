"""`kaio.torch.accelerate` on models of transformers, against the same untouched. Needs a GPU.

The models have random weights, all in bf16, and run eagerly with transformers' default attention.
The Llama has the sizes of Llama 3.2 1B. Times are on the wall clock. A training step is the
forward, the backward and torch's fused AdamW. `generate` is greedy, with a dynamic cache.
"""

import copy
import functools
import itertools

import torch
import transformers
from harness import compare, print_figure, wall_time

import kaio

PLACE, PROMPT, NEW_TOKENS, ROUNDS = "cuda", 128, 32, 5
PEER, OURS = "untouched", "accelerated"
LLAMA = {"vocab_size": 128_256, "hidden_size": 2048, "intermediate_size": 8192}
LLAMA |= {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA |= {"max_position_embeddings": 8192, "tie_word_embeddings": True, "eos_token_id": None}
MIXTRAL = {"hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 4}
MIXTRAL |= {"num_attention_heads": 8, "num_key_value_heads": 2, "eos_token_id": None}


def build(name, **sizes):
    kind = getattr(transformers, name)
    torch.manual_seed(0)
    with torch.device(PLACE):
        model = kind(kind.config_class(**sizes)).bfloat16()
    print(f"\n{name}\n{kaio.torch.accelerate(fast := copy.deepcopy(model))}")
    return {PEER: model, OURS: fast}


def batch(models, count, length, padding=None):
    """With padding on a side, the sequences fill from all of the length down to half of it."""
    tokens = torch.randint(models[PEER].config.vocab_size, (count, length), device=PLACE)
    lengths = torch.linspace(length, length // 2 if padding else length, count, device=PLACE)
    mask = (torch.arange(length, device=PLACE) < lengths[:, None]).long()
    return {"input_ids": tokens, "attention_mask": mask.flip(1) if padding == "left" else mask}


def require_close(what, found, expected, tolerance=0.1):
    """The two models round in different places."""
    errors = [(a - b).float().norm() for a, b in zip(found, expected, strict=True)]
    sizes = [each.float().norm() for each in expected]
    error = float(torch.stack(errors).norm() / torch.stack(sizes).norm())
    print(f"\n{what}: relative difference {error:.1e}")
    assert error < tolerance


def race(title, actions):
    def finished(action):
        action()
        torch.cuda.synchronize()

    trials = {
        name: functools.partial(wall_time, functools.partial(finished, action))
        for name, action in actions.items()
    }
    times = compare(title, trials, ROUNDS, "ms")
    print_figure("speed", times[PEER] / times[OURS])


def train(models, count, length, padding=None, tolerance=0.1):
    given = batch(models, count, length, padding)
    given["labels"] = given["input_ids"].where(given["attention_mask"] == 1, -100)

    def gradients(model):  # without dropout
        return torch.autograd.grad(model.eval()(**given).loss, [*model.parameters()])

    def step(model, optimizer):
        model(**given).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    require_close("The gradients", gradients(models[OURS]), gradients(models[PEER]), tolerance)
    # A rate of 0 does the same work, and keeps the two models' weights equal for the next check.
    steps = {
        name: functools.partial(step, m.train(), torch.optim.AdamW(m.parameters(), 0, fused=True))
        for name, m in models.items()
    }
    race(f"A training step on {count} x {length} tokens, padding: {padding}", steps)
    for name, each in steps.items():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        each()
        print_figure(f"{name}: GiB added", (torch.cuda.max_memory_allocated() - before) / 2**30)


@torch.no_grad()
def generate(models, count, padding=None, growth=0):
    """With `growth`, each prompt is that much longer than the last, so every length is new."""
    given = batch(models, count, PROMPT, padding)
    logits = {name: m.eval()(**given, logits_to_keep=1).logits for name, m in models.items()}
    require_close("The first logits", [logits[OURS]], [logits[PEER]])
    lengths = [PROMPT + growth * turn for turn in range(1, ROUNDS + 3)]
    prompts = [batch(models, count, length, padding) for length in lengths]

    def answer(model, turns):
        model.generate(**next(turns), max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=0)

    race(
        f"{NEW_TOKENS} tokens at batch {count}, padding: {padding}, growth: {growth}",
        {n: functools.partial(answer, m, itertools.cycle(prompts)) for n, m in models.items()},
    )


@torch.no_grad()
def classify(models, count):
    size = models[PEER].config.image_size
    images = torch.randn(count, 3, size, size, device=PLACE, dtype=torch.bfloat16)
    runs = {name: functools.partial(model.eval(), images) for name, model in models.items()}
    require_close("The logits", [runs[OURS]().logits], [runs[PEER]().logits])
    race(f"{count} images", runs)


def main():
    print(torch.cuda.get_device_name(), "with transformers", transformers.__version__)
    models = build("LlamaForCausalLM", **LLAMA)
    train(models, 2, 4096)
    train(models, 2, 4096, "right")
    generate(models, 1)
    generate(models, 32, "left")
    generate(models, 1, growth=NEW_TOKENS)
    # Rounding sends some tokens to other experts.
    train(build("MixtralForCausalLM", **MIXTRAL), 4, 2048, tolerance=0.25)
    train(build("GPT2LMHeadModel"), 16, 1024)
    train(build("BertForMaskedLM"), 32, 512, "right")
    classify(build("ViTForImageClassification"), 128)


if __name__ == "__main__":
    main()

"""Tiny random models. Their sizes are alike, so that they share their kernels."""

import copy
import types

import pytest

import kaio

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

VOCABULARY, WIDTH, TOKENS = 32, 32, 6
_SIZES = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2}
_DECODER = _SIZES | {"num_key_value_heads": 1, "head_dim": 16, "vocab_size": VOCABULARY}
_WINDOWS = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
_WINDOWS |= {"num_hidden_layers": 2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": WIDTH}
_CAPS = {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 4}
FAMILIES = {
    "llama": ("LlamaForCausalLM", _DECODER | {"tie_word_embeddings": True}),
    "mistral": ("MistralForCausalLM", _DECODER | {"sliding_window": 3}),
    "mixtral": ("MixtralForCausalLM", _DECODER | {"num_local_experts": 4}),
    "qwen2": ("Qwen2ForCausalLM", _DECODER | _WINDOWS | {"use_sliding_window": True}),
    "qwen2_moe": (
        "Qwen2MoeForCausalLM",
        _DECODER | _EXPERTS | {"shared_expert_intermediate_size": WIDTH},
    ),
    "qwen3": ("Qwen3ForCausalLM", _DECODER),
    "qwen3_moe": ("Qwen3MoeForCausalLM", _DECODER | _EXPERTS),
    "gemma": ("GemmaForCausalLM", _DECODER),
    "gemma2": ("Gemma2ForCausalLM", _DECODER | _WINDOWS | _CAPS),
    "gemma3": ("Gemma3ForCausalLM", _DECODER | _WINDOWS),
    "gpt2": (
        "GPT2LMHeadModel",
        {"n_embd": WIDTH, "n_inner": WIDTH, "n_head": 2, "vocab_size": VOCABULARY},
    ),
    "bert": ("BertForMaskedLM", _SIZES | {"vocab_size": VOCABULARY}),
    "vit": ("ViTForImageClassification", _SIZES | {"image_size": (2, 10), "patch_size": 2}),
}
DECODERS = [name for name in FAMILIES if name not in ("bert", "vit")]
MASKS = {
    "none": None,
    "left": [[0, 0, 1, 1, 1, 1], [1] * TOKENS],
    "right": [[1, 1, 1, 1, 0, 0], [1] * TOKENS],
}


def build(family, place, attention="sdpa", **settings):
    name, sizes = FAMILIES[family]
    kind = getattr(transformers, name)
    common = {"num_hidden_layers": 1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
    config = kind.config_class(**(common | sizes | settings), attn_implementation=attention)
    torch.manual_seed(0)
    model = kind(config).eval()
    # The usual start leaves attention almost uniform and the norms at one, which would hide faults.
    with torch.no_grad():
        for each in model.parameters():
            each.add_(torch.randn_like(each), alpha=0.2)
    return model.to(place)


def pair(family, place, attention="sdpa", **settings):
    """Return a model and an accelerated copy."""
    model = build(family, place, attention, **settings)
    kaio.torch.accelerate(fast := copy.deepcopy(model))
    return model, fast


def inputs(place, padding="none", family="llama"):
    random = torch.Generator().manual_seed(1)
    if family == "vit":
        pixels = torch.randn(2, 3, 2, 10, generator=random)
        return {"pixel_values": pixels.to(place), "labels": torch.tensor([0, 1], device=place)}
    tokens = torch.randint(2, VOCABULARY, (2, TOKENS), generator=random).to(place)
    if MASKS[padding] is None:
        return {"input_ids": tokens, "labels": tokens}
    mask = torch.tensor(MASKS[padding], device=place)
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask == 1, -100)}


def meaning(shape, causal=False, window=None, key_lengths=None, mask=True, operands=()):
    """Return which keys each query sees, by the documentation of `kaio.ops.attention`."""
    batch, _, query, key = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    length = shape[3] if key_lengths is None else key_lengths[batch]
    own = query + length - shape[2]
    if callable(mask):
        mask = mask(types.SimpleNamespace(batch=batch, query=query, key=key), *operands)
    seen = (key < length) & mask & ((key <= own) | (not causal))
    return seen & (own - window[0] <= key) & (key <= own + window[1]) if window else seen


def plain_attention(q, k, v, scale, dropout, softcap=None, out=None, **masks):
    """What `kaio.ops.attention` is documented to compute, with nothing to compile."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * scale
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    seen = meaning(scores.shape, **masks)
    weights = torch.dropout(scores.where(seen, -1e4).softmax(-1) * seen, dropout, True)
    return weights @ v if out is None else out.copy_(weights @ v)


def assert_close(found, expected, tolerance=1e-4):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    error, size = (found.double() - expected.double()).norm(), expected.double().norm()
    assert error <= tolerance * size + tolerance / 10, (error, size)


def step(model, given):
    model.zero_grad()
    output = model(**given)
    output.loss.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"loss": output.loss, "logits": output.logits} | gradients


def assert_same_step(model, fast, given, tolerance=1e-4):
    expected, found = step(model, given), step(fast, given)
    assert found.keys() == expected.keys()
    for name in expected:
        assert_close(found[name], expected[name], tolerance)


@torch.no_grad()
def assert_same_logits(model, fast, given):
    given = {name: value for name, value in given.items() if name != "labels"}
    assert_close(fast(**given).logits, model(**given).logits)


def assert_same_generation(model, fast, given, tokens=2, **settings):
    given = {name: value for name, value in given.items() if name != "labels"}
    settings |= {"max_new_tokens": tokens, "output_logits": True, "return_dict_in_generate": True}
    settings = {"do_sample": False, "disable_compile": True} | settings
    expected, found = (each.generate(**given, **settings) for each in (model, fast))
    assert torch.equal(found.sequences, expected.sequences)
    assert_close(torch.stack(found.logits), torch.stack(expected.logits))

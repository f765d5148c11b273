"""An accelerated model computes what it did before, and does so with kaio's ops."""

import copy
import itertools

import pytest

import kaio
from tests.operators.models import tiny
from tests.operators.models.tiny import build, inputs, pair, torch, transformers

ATTENTIONS = "sdpa", "eager"
_LLAMA = {"attention", "rope", "rms_norm", "silu_gate", "cross_entropy"}
USES = dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _LLAMA)
USES |= dict.fromkeys(("mixtral", "qwen2_moe", "qwen3_moe"), _LLAMA | {"grouped_matmul"})
USES |= dict.fromkeys(("gemma", "gemma2", "gemma3"), _LLAMA - {"silu_gate"})
USES |= {"gpt2": {"attention", "layer_norm", "gelu", "cross_entropy"}}
USES |= dict.fromkeys(("bert", "vit"), frozenset({"attention", "layer_norm"}))


def cases(*axes, quick):
    """Every combination. The simulator has time only for those in `quick`."""
    return [
        pytest.param(*case, marks=() if case in quick else pytest.mark.gpu)
        for case in itertools.product(*axes)
    ]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_each_family_gives_the_same_logits_and_loss(family, place, calls):
    (model, fast), given = pair(family, place), inputs(place, "left", family)
    with torch.no_grad():
        expected = model(**given)
        assert not calls
        found = fast(**given)
    tiny.assert_close(found.logits, expected.logits)
    tiny.assert_close(found.loss, expected.loss)
    assert USES[family] <= calls.keys()


@pytest.mark.parametrize(
    ("family", "attention", "padding"),
    cases(tiny.FAMILIES, ATTENTIONS, tiny.MASKS, quick=[("llama", "sdpa", "left")]),
)
def test_gradients(family, attention, padding, place, calls):
    tiny.assert_same_step(*pair(family, place, attention), inputs(place, padding, family))
    has_blind_queries = (attention, padding) == ("eager", "left") and family in tiny.DECODERS
    assert ("attention" in calls) != has_blind_queries


@pytest.mark.parametrize(
    ("family", "attention", "cache", "padding"),
    cases(
        tiny.DECODERS,
        ATTENTIONS,
        ("dynamic", "static"),
        ("none", "left"),
        quick=[("llama", "sdpa", "dynamic", "left"), ("llama", "sdpa", "static", "left")],
    ),
)
def test_generate(family, attention, cache, padding, place, calls):
    models, given = pair(family, place, attention), inputs(place, padding)
    tiny.assert_same_generation(*models, given, cache_implementation=cache)
    assert calls["attention"]


@pytest.mark.gpu
def test_beam_search(place, everywhere):
    tiny.assert_same_generation(*pair("mistral", place), inputs(place, "left"), 4, num_beams=2)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
@pytest.mark.parametrize("cache", ["DynamicCache", "StaticCache"])
@torch.no_grad()
def test_a_prompt_in_pieces(family, cache, place, everywhere):
    (model, fast), tokens = pair(family, place), inputs(place)["input_ids"]
    sizes = {"max_cache_len": 9} if cache == "StaticCache" else {}
    past = getattr(transformers, cache)(config=fast.config, **sizes)
    pieces = [fast(each, past_key_values=past).logits for each in tokens.split([2, 3, 1], 1)]
    tiny.assert_close(torch.cat(pieces, 1), model(tokens).logits)


def test_the_soft_cap_applies_only_where_it_did(place, calls):
    """transformers' "sdpa" ignores it."""
    settings = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
    for attention in ATTENTIONS:
        tiny.assert_same_logits(*pair("gemma2", place, attention, **settings), inputs(place))
    assert [each.get("softcap") for each in calls["attention"]] == [None, 0.5]


@pytest.mark.parametrize(
    ("family", "attention"), cases(("llama", "mistral"), ATTENTIONS, quick=[("mistral", "sdpa")])
)
def test_packed_sequences(family, attention, place, calls):
    positions = torch.tensor([[0, 1, 0, 1, 2, 3], [0, 1, 2, 3, 4, 0]], device=place)
    given = inputs(place) | {"position_ids": positions, "use_cache": False}
    tiny.assert_same_step(*pair(family, place, attention), given)
    assert callable(calls["attention"][0]["mask"])


@pytest.mark.parametrize(
    ("attention", "kind"),
    cases(ATTENTIONS, ("boolean", "float"), quick=[("sdpa", "float"), ("eager", "boolean")]),
)
@pytest.mark.parametrize("shape", [(2, 2, 6, 6), (2, 1, 1, 6)])
def test_a_mask_of_four_axes(attention, kind, shape, place, calls):
    """It replaces causality. Eager attention adds it to the scores, even if it is boolean."""
    mask = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(place) < 0.6
    if kind == "float":
        mask = torch.where(mask, 0.5, torch.finfo(torch.float32).min)
    given = inputs(place) | {"attention_mask": mask}
    tiny.assert_same_logits(*pair("llama", place, attention), given)
    assert ("attention" in calls) == ((attention, kind) == ("sdpa", "boolean"))


@pytest.mark.gpu
@pytest.mark.parametrize("attention", ATTENTIONS)
def test_cross_attention(attention, place, calls):
    models = pair("gpt2", place, attention, add_cross_attention=True)
    states = torch.randn(2, 3, tiny.WIDTH, device=place)
    mask = torch.tensor([[1, 1, 0], [1, 1, 1]], device=place)
    given = inputs(place) | {"encoder_hidden_states": states, "encoder_attention_mask": mask}
    tiny.assert_same_step(*models, given)
    assert len(calls["attention"]) == 2


def test_the_options_of_the_loss(place, calls):
    model, fast = pair("llama", place)
    logits, labels = torch.randn(2, 6, 32, device=place), inputs(place, "left")["labels"]
    before = labels.clone()
    for options in (
        {"num_items_in_batch": torch.tensor(7)},
        {"shift_labels": labels.flatten(), "num_items_in_batch": 3},
    ):
        expected, found = (m.loss_function(logits, labels, 32, **options) for m in (model, fast))
        tiny.assert_close(found, expected)
    assert len(calls["cross_entropy"]) == 2 and torch.equal(labels, before)


@pytest.mark.parametrize(
    ("family", "attention", "reentrant"),
    cases(
        ("llama", "gpt2", "bert"),
        ATTENTIONS,
        (False, True),
        quick=[("gpt2", "eager", True), ("gpt2", "sdpa", False)],
    ),
)
def test_dropout_follows_the_seed_also_with_checkpointing(
    family, attention, reentrant, place, calls
):
    name = {"gpt2": "attn_pdrop", "bert": "attention_probs_dropout_prob"}.get(family)
    model, fast = pair(family, place, attention, **{name or "attention_dropout": 0.5})
    given = inputs(place, "right")
    tiny.assert_same_logits(model, fast, given)

    def step(seed):
        torch.manual_seed(seed)
        return tiny.step(fast.train(), given)

    expected = step(0)
    assert (calls["attention"][-1]["dropout"] == 0.5) == (attention == "sdpa")
    assert not torch.allclose(step(1)["logits"], expected["logits"])
    fast.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):  # as offloading does
        found = step(0)
    for name in found:
        tiny.assert_close(found[name], expected[name])
    shapes = [getattr(each.get("mask"), "shape", None) for each in calls["attention"][-2:]]
    assert attention == "eager" or shapes[0] == shapes[1]


@pytest.mark.parametrize(
    ("family", "dtype"),
    cases(("llama", "bert"), ("float32", "float16"), quick=[("llama", "float32")]),
)
@torch.no_grad()
def test_a_long_prompt_is_written_in_its_final_layout(family, dtype, place, calls):
    model, fast = (each.to(getattr(torch, dtype)) for each in pair(family, place))
    tokens = torch.arange(140, device=place).view(2, 70) % tiny.VOCABULARY
    real = tokens > 0
    found, expected = (each(tokens, attention_mask=real).logits[real] for each in (fast, model))
    tiny.assert_close(found, expected, 1e-4 if dtype == "float32" else 1e-2)
    assert "out" in calls["attention"][0]


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["llama", "bert"])
def test_small_training_steps_keep_torchs_attention(family, place, monkeypatch):
    model, fast = (
        each.half().train()
        for each in pair(family, place, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    )
    monkeypatch.setattr(kaio.ops, "attention", None)
    tiny.assert_close(fast(**inputs(place)).loss, model(**inputs(place)).loss, 1e-2)


@pytest.mark.parametrize(
    ("family", "attention", "padding"),
    [
        ("llama", "sdpa", "none"),
        *cases(("gemma2", "mixtral", "gpt2"), ("sdpa",), ("left",), quick=[]),
        *cases(("llama",), ("eager",), ("none",), quick=[]),
    ],
)
def test_compiled_as_one_graph(family, attention, padding, place, everywhere):
    (model, fast), given, graphs = pair(family, place, attention), inputs(place, padding), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    tiny.assert_same_logits(model, torch.compile(fast, backend=backend, fullgraph=True), given)
    code = "".join(each.code for each in graphs)
    assert "rsqrt" not in code and "neg" not in code and "scaled_dot_product" not in code


@pytest.mark.gpu
def test_compiled_training(place, compiled, everywhere):
    model, fast = pair("llama", place)
    fast.forward = compiled(fast.forward)
    tiny.assert_same_step(model, fast, inputs(place, "left"))


@pytest.mark.gpu
def test_generate_compiles_for_a_static_cache(place, everywhere):
    model, fast = pair("llama", place)
    model.generation_config.disable_compile = True
    given, settings = inputs(place, "left"), {"max_new_tokens": 6, "cache_implementation": "static"}
    del given["labels"]
    assert torch.equal(fast.generate(**given, **settings), model.generate(**given, **settings))


@pytest.mark.gpu
@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("autocast", [False, True])
def test_in_bf16_it_is_as_accurate_as_before(family, autocast, place, calls):
    exact, given = build(family, place), inputs(place, "right", family)
    if "num_experts_per_tok" in vars(exact.config):  # rounding must not choose other experts
        exact = build(family, place, num_experts_per_tok=4)
    model = copy.deepcopy(exact).to(torch.float32 if autocast else torch.bfloat16)
    kaio.torch.accelerate(fast := copy.deepcopy(model))
    truth = tiny.step(exact, given)

    def run(each):
        each.forward = torch.autocast(place[:4], torch.bfloat16, autocast)(each.forward)
        found = tiny.step(each, given)
        errors = [(found[name].float() - truth[name]).norm() for name in truth]
        return torch.stack(errors).norm(), [value.dtype for value in found.values()]

    (old_error, old_dtypes), (error, dtypes) = run(model), run(fast)
    assert error < 2 * old_error and dtypes == old_dtypes
    assert USES[family] <= calls.keys()


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_a_vocabulary_of_odd_size(family, place, calls):
    model, fast = (m.half() for m in pair(family, place, vocab_size=259, hidden_size=256))
    hidden = torch.randn(2, 3, 256, device=place).half().requires_grad_()
    results = []
    for head in (model.get_output_embeddings(), fast.get_output_embeddings()):
        logits = head(hidden)
        results.append(
            [logits, *torch.autograd.grad(logits.sin().sum(), [hidden, *head.parameters()])]
        )
    for expected, found in zip(*results, strict=True):
        tiny.assert_close(found, expected, 1e-2)
    assert calls["matmul"]


def test_distilgpt2(place, calls, real_attention):
    name = "distilbert/distilgpt2"
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name).to(place)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    except OSError:
        pytest.skip(f"can't download {name}")
    tokenizer.pad_token = tokenizer.eos_token
    given = tokenizer(["New York", "The United States"], padding=True, return_tensors="pt").to(
        place
    )
    tokens = 1 if place == "cpu" else 8
    settings = {"max_new_tokens": tokens, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(**given, **settings)
    kaio.torch.accelerate(model)
    found = model.generate(**given, **settings)
    assert torch.equal(found.sequences, expected.sequences)
    tiny.assert_close(torch.stack(found.logits), torch.stack(expected.logits), 1e-5)
    assert len(calls["attention"]) == 6 * tokens

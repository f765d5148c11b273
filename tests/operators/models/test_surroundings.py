"""What `accelerate` reports, what it leaves alone, and what must go on working around it."""

import copy
import pickle
import sys

import pytest

import kaio
from tests.operators.models import tiny
from tests.operators.models.tiny import build, inputs, pair, torch, transformers

llama = pytest.importorskip("transformers.models.llama.modeling_llama")
ATTENTION, MLP = "model.layers.0.self_attn", "model.layers.0.mlp"


def test_the_summary_and_a_second_call():
    model = build("llama", "cpu")
    summary = kaio.torch.accelerate(model)
    assert str(summary).splitlines() == [
        "replaced attention (1)",
        "replaced rotary embedding (1)",
        "replaced gated activation (1)",
        "replaced norm (3)",
        "replaced loss (1)",
        "left linear layer (8): torch's is as fast at this size, and takes the host less time",
    ]
    assert summary.replaced["attention"] == [ATTENTION]
    classes, config = [*map(type, model.modules())], model.config
    assert kaio.torch.accelerate(model) == summary
    assert [*map(type, model.modules())] == classes and model.config is config


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_modules_weights_and_files_stay_as_they_were(family, tmp_path):
    model = build(family, "cpu")

    def state(folder):
        model.save_pretrained(tmp_path / folder)
        files = {each.name: each.read_bytes() for each in (tmp_path / folder).iterdir()}
        weights = {name: id(each) for name, each in model.state_dict(keep_vars=True).items()}
        return files, weights, [*model.named_modules()], repr(model)

    before = state("before")
    left = kaio.torch.accelerate(model).left
    assert state("after") == before
    assert left.keys() <= {"linear layer", "loss"}


def test_another_model_with_the_same_config_is_untouched(place, calls):
    model = build("llama", place)
    other = type(model)(model.config).to(place)
    kaio.torch.accelerate(model)
    other(**inputs(place))
    assert not calls and other.config._attn_implementation == "sdpa"
    assert model.config is model.model.config is model.get_submodule(ATTENTION).config


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_accelerated_and_has_its_own_weights(duplicate, place, calls):
    model, fast = pair("llama", place)
    twin = duplicate(fast)
    for each in fast.parameters():
        each.data.zero_()
    tiny.assert_same_logits(model, twin, inputs(place, "left"))
    assert calls.keys() == {"attention", "rope", "rms_norm", "silu_gate"}
    assert twin.lm_head.weight is twin.model.embed_tokens.weight


def test_hooks_see_what_they_saw(place, calls):
    model, fast = pair("llama", place)
    for each in (model, fast):
        each.model.norm.register_forward_hook(lambda _, given, made: made + 1)
        each.get_submodule(MLP).act_fn.register_forward_hook(lambda _, given, made: made * 3)
    tiny.assert_same_logits(model, fast, inputs(place, "left"))
    assert "rms_norm" in calls and "silu_gate" not in calls


class Adapted(torch.nn.Module):
    """Wraps a linear layer, as LoRA does."""

    def __init__(self, base):
        super().__init__()
        self.base = base

    def forward(self, x):
        return self.base(x) + x.flip(-1)


def test_adapters_in_a_wrapper(place, calls):
    model = build("llama", place)
    for parent, name in ((ATTENTION, "q_proj"), (MLP, "gate_proj")):
        parent = model.get_submodule(parent)
        setattr(parent, name, Adapted(getattr(parent, name)))
    wrapper = torch.nn.ModuleDict({"inner": copy.deepcopy(model)})
    wrapper.config = wrapper.inner.config
    assert kaio.torch.accelerate(wrapper).replaced["attention"] == [f"inner.{ATTENTION}"]
    tiny.assert_same_logits(model, wrapper.inner, inputs(place, "left"))
    assert wrapper.config is wrapper.inner.config and "silu_gate" in calls


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@torch.no_grad()
def test_eager_attention_still_gives_its_weights(family, place, everywhere):
    models = pair(family, place, "eager")
    expected, found = (m(**inputs(place), output_attentions=True).attentions for m in models)
    tiny.assert_close(torch.stack(found), torch.stack(expected))


def subclass(model, path):
    module = model.get_submodule(path)
    module.__class__ = type("Mine", (type(module),), {})


def own_forward(model, path):
    module = model.get_submodule(path)
    module.forward = module.forward


@pytest.mark.parametrize(
    ("change", "path", "part", "reason"),
    [
        (subclass, "model.norm", "norm", "a subclass of LlamaRMSNorm"),
        (subclass, ATTENTION, "attention", "a subclass of LlamaAttention"),
        (own_forward, MLP, "gated activation", "forward has been replaced"),
        (own_forward, ATTENTION, "rotary embedding", "forward has been replaced"),
    ],
)
def test_altered_modules_are_left(change, path, part, reason):
    change(model := build("llama", "cpu"), path)
    kind = type(model.get_submodule(path))
    (found,) = kaio.torch.accelerate(model).left[part].values()
    assert reason in found and type(model.get_submodule(path)) is kind


@pytest.mark.parametrize(
    ("owner", "name", "part"),
    [
        (llama.LlamaRMSNorm, "forward", "norm"),
        (llama, "apply_rotary_pos_emb", "rotary embedding"),
        (llama, "eager_attention_forward", "attention"),
    ],
)
def test_patched_code_is_left(owner, name, part, monkeypatch):
    monkeypatch.setattr(owner, name, lambda *arguments: None)
    summary = kaio.torch.accelerate(build("llama", "cpu", "eager"))
    assert part not in summary.replaced and "has been patched" in str(summary)


@pytest.mark.parametrize("name", ["eager_attention_forward", "ALL_ATTENTION_FUNCTIONS"])
def test_a_patch_that_was_undone_leaves_no_trace(name, monkeypatch):
    monkeypatch.delenv("KAIO_DEVICE", raising=False)
    with monkeypatch.context() as patching:
        patching.setattr(llama, name, lambda *arguments: None)
        patched = build("llama", "cpu", "eager")
        kaio.torch.accelerate(patched)
    model, fast = pair("llama", "cpu", "eager")
    tiny.assert_same_logits(model, fast, inputs("cpu"))
    assert type(fast.model.layers[0].self_attn) is not type(patched.model.layers[0].self_attn)


@pytest.mark.parametrize(
    ("family", "attention", "settings", "part", "reason"),
    [
        ("llama", "flex_attention", {}, "attention", "uses 'flex_attention'"),
        ("llama", "eager", {"output_attentions": True}, "attention", "attention weights"),
        ("gpt2", "eager", {"reorder_and_upcast_attn": True}, "attention", "reorder_and_upcast"),
        ("llama", "sdpa", {"hidden_act": "relu"}, "gated activation", "no gate with ReLU"),
        ("bert", "sdpa", {}, "loss", "not a causal language model"),
    ],
)
def test_settings_that_leave_a_part(family, attention, settings, part, reason):
    summary = kaio.torch.accelerate(build(family, "cpu", attention, **settings))
    assert part not in summary.replaced and reason in str(summary)


def test_a_module_of_the_users_own_that_chooses_its_attention_keeps_it():
    class Mixer(torch.nn.Module):
        def forward(self, x):
            return x if self.config._attn_implementation == "sdpa" else -x

    model = build("llama", "cpu")
    model.mixer = Mixer()
    model.mixer.config = config = model.config
    assert kaio.torch.accelerate(model).left["attention"][ATTENTION].startswith("mixer:")
    assert model.config is config and config._attn_implementation == "sdpa"


def test_a_loss_of_the_users_own_is_left():
    model = build("llama", "cpu")
    model.loss_function = loss = lambda **_: 0
    assert "loss" in kaio.torch.accelerate(model).left and model.loss_function is loss


def test_an_unknown_family_keeps_its_attention():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "vocab_size": 8}
    model = transformers.OlmoModel(transformers.OlmoConfig(num_hidden_layers=1, **sizes))
    assert {"attention", "norm"} <= kaio.torch.accelerate(model).left.keys()
    assert model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("family", ["llama", "gemma2", "mixtral", "gpt2"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_cpu_runs_the_old_code_unless_the_simulator_is_chosen(
    family, attention, calls, monkeypatch
):
    monkeypatch.delenv("KAIO_DEVICE")
    tiny.assert_same_step(*pair(family, "cpu", attention), inputs("cpu", "left"), tolerance=0)
    assert not calls


def test_f64_and_transforms_run_the_old_code(place, calls):
    model, fast = (each.double() for each in pair("llama", place, "eager"))
    tiny.assert_same_logits(model, fast, inputs(place))
    x = torch.randn(tiny.WIDTH, device=place)
    norms = (each.float().model.norm for each in (fast, model))
    tiny.assert_close(*(torch.func.jacrev(torch.func.jacrev(norm))(x) for norm in norms))
    assert not calls


@pytest.mark.parametrize("model", [None, "gpt2", torch.nn.Linear(1, 1)])
def test_anything_else_is_refused(model):
    with pytest.raises(kaio.ArgumentError, match="needs a model of transformers"):
        kaio.torch.accelerate(model)


def test_a_missing_or_old_transformers_names_the_extra(monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.57.1")
    with pytest.raises(ImportError, match=r"newer transformers than 4\.57\.1"):
        kaio.torch.accelerate(None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ModuleNotFoundError, match=r"kaio-ptx\[transformers\]"):
        kaio.torch.accelerate(None)

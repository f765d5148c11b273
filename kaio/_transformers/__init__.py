"""`kaio.torch.accelerate`: goes through a model, and replaces each part that it safely can."""

import copy
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.loss.loss_utils import LOSS_MAPPING, ForCausalLMLoss
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from kaio._errors import ArgumentError, type_name
from kaio._transformers import _layers
from kaio._transformers._attention import STAND_INS, eager_function
from kaio._transformers._families import Role, recognise
from kaio._transformers._loss import causal_loss
from kaio._transformers._rotary import ROTATE, RotaryAttention
from kaio._transformers._swapping import Replacement, alteration, is_stock, swapped_class

#: A module's name, one of its parts, and why that was left, or None if it was replaced.
Outcome = tuple[str, str, str | None]
Modules = dict[str, Any]

_REPLACEMENTS: dict[Role | None, type[Replacement]] = {
    Role.RMS_NORM: _layers.RmsNorm,
    Role.GEMMA_NORM: _layers.GemmaRmsNorm,
    Role.LAYER_NORM: _layers.LayerNorm,
    Role.GELU: _layers.Gelu,
    Role.SPELLED_OUT_GELU: _layers.SpelledOutGelu,
    Role.GATED_MLP: _layers.GatedMlp,
    Role.EXPERTS: _layers.Experts,
    Role.LINEAR: _layers.OddLinear,
}
#: What to report an unknown module as, by the end of its class's name.
_GUESSES = {"Attention": "attention", "Norm": "norm", "Experts": "experts"}
_UNKNOWN = "kaio doesn't know what this class computes"


def accelerate(model: Any) -> list[Outcome]:
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
    if not any(isinstance(each, PreTrainedModel) for each in modules.values()):
        raise ArgumentError(
            "accelerate needs a model of transformers, or a module that holds one, not a "
            f"{type_name(model)}"
        )
    steps = _replace_attention, _replace_rotations, _replace_layers, _replace_losses
    return [outcome for step in steps for outcome in step(modules)]


def _with_role(modules: Modules, role: Role) -> Iterator[tuple[str, Any, Any]]:
    for name, module in modules.items():
        found, known = recognise(module)
        if found is role:
            yield name, module, known


def _replace_attention(modules: Modules) -> Iterator[Outcome]:
    """The config chooses the attention, so the modules that share one are replaced together."""
    reasons: dict[int, str | None] = {}
    changing = []
    for name, module, _ in _with_role(modules, Role.ATTENTION):
        if (key := id(module.config)) not in reasons:
            reasons[key] = _why_keep_attention(module.config, modules)
            if not reasons[key] and module.config._attn_implementation in STAND_INS:
                changing.append(module)
        yield name, "attention", reasons[key]
    if changing:
        _copy_configs(modules)
    for config in [module.config for module in changing]:
        # The property would also set it for the configs within this one.
        config._attn_implementation_internal = STAND_INS[config._attn_implementation]


def _copy_configs(modules: Modules) -> None:
    """Other models may hold the same configs. Those that were one within this model stay one."""
    copies: dict[int, Any] = {}
    for module in modules.values():
        for name, value in vars(module).items():
            if isinstance(value, PreTrainedConfig):
                setattr(module, name, copy.deepcopy(value, copies))


def _why_keep_attention(config: Any, modules: Modules) -> str | None:
    implementation = config._attn_implementation
    if implementation in STAND_INS.values():
        return None
    if implementation not in STAND_INS:
        return f"the model uses {implementation!r}: load it with 'sdpa' or 'eager'"
    if implementation == "sdpa" and not is_stock(ALL_ATTENTION_FUNCTIONS["sdpa"]):
        return "another function has been registered as 'sdpa'"
    if not is_stock(ALL_MASK_ATTENTION_FUNCTIONS[implementation]):
        return f"another mask has been registered for {implementation!r}"
    if config.output_attentions:
        return "the config asks for attention weights"
    if implementation == "eager" and getattr(config, "reorder_and_upcast_attn", False):
        return "the config asks for reorder_and_upcast_attn"
    # Code of another origin may compare the implementation's name.
    for name, module in modules.items():
        if vars(module).get("config") is config:
            role, known = recognise(module)
            if role is Role.ATTENTION and known:
                if change := alteration(module, known):
                    return f"{name}: {change}"
                if implementation == "eager" and not is_stock(eager_function(module)):
                    return "eager_attention_forward has been patched"
            elif _reads(module.forward, "_attn_implementation"):
                return f"{name}: {_UNKNOWN}"
    return None


def _reads(function: Any, attribute: str) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and attribute in code.co_names


def _replace_rotations(modules: Modules) -> Iterator[Outcome]:
    for name, module, known in _with_role(modules, Role.ATTENTION):
        if not (rotate := getattr(sys.modules[known.__module__], ROTATE, None)):
            continue
        reason = alteration(module, known)
        if not is_stock(rotate):
            reason = reason or f"{ROTATE} has been patched"
        yield _swapped(name, module, RotaryAttention, reason)


def _replace_layers(modules: Modules) -> Iterator[Outcome]:
    for name, module in modules.items():
        role, known = recognise(module)
        if known and role in _REPLACEMENTS:
            reason = alteration(module, known) or _why_keep_layer(module, role)
            yield _swapped(name, module, _REPLACEMENTS[role], reason)
        elif not known and not any(recognise(x)[0] is Role.ATTENTION for x in module.children()):
            kind = type(module).__name__
            yield from (
                (name, part, _UNKNOWN) for end, part in _GUESSES.items() if kind.endswith(end)
            )


def _why_keep_layer(module: Any, role: Role | None) -> str | None:
    if role is Role.LINEAR and not (
        isinstance(module, torch.nn.Linear) and _layers.has_odd_rows(module.weight)
    ):
        return "torch's is as fast at this size, and takes the host less time"
    if role is Role.GATED_MLP and not _layers.can_fuse(module.act_fn):
        return f"kaio has no gate with {type(module.act_fn).__name__}"
    if role is Role.LAYER_NORM and len(module.normalized_shape) != 1:
        return "it normalises several axes"
    if role is Role.EXPERTS:
        implementation = module.config._experts_implementation
        if implementation not in (None, "eager", "grouped_mm", "batched_mm"):
            return f"the model uses {implementation!r}"
    return None


def _swapped(name: str, module: Any, replacement: type[Replacement], reason: str | None) -> Outcome:
    if isinstance(module, replacement):  # an earlier call did it
        reason = None
    elif reason is None:
        module.__class__ = swapped_class(replacement, type(module))
    return name, replacement.part, reason


def _replace_losses(modules: Modules) -> Iterator[Outcome]:
    for name, model in modules.items():
        if not isinstance(model, PreTrainedModel) or model.get_output_embeddings() is None:
            continue
        # As `model.loss_function` chooses, but without its warning.
        default = LOSS_MAPPING.get(model.loss_type, LOSS_MAPPING["ForCausalLM"])
        loss = vars(model).get("_loss_function", default)
        if not model.can_generate() or model.config.is_encoder_decoder:
            yield name, "loss", "it is not a causal language model"
        elif loss not in (ForCausalLMLoss, causal_loss) or _overrides_loss(model):
            yield name, "loss", "the model has a loss function of its own"
        else:
            model.loss_function = causal_loss
            yield name, "loss", None


def _overrides_loss(model: Any) -> bool:
    classes = type(model).__mro__
    return (
        type(model).loss_function is not PreTrainedModel.loss_function
        # A loss that is a module becomes a child when it is assigned.
        or any(name.endswith("loss_function") for name, _ in model.named_children())
        or not any(_reads(vars(each).get("forward"), "loss_function") for each in classes)
    )

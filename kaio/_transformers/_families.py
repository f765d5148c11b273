"""The classes of torch and transformers whose computation is known, and the job of each."""

import enum
from typing import Any


class Role(enum.Enum):
    ATTENTION = enum.auto()
    RMS_NORM = enum.auto()
    GEMMA_NORM = enum.auto()
    LAYER_NORM = enum.auto()
    GELU = enum.auto()
    SPELLED_OUT_GELU = enum.auto()
    GATED_MLP = enum.auto()
    EXPERTS = enum.auto()
    LINEAR = enum.auto()


_LLAMA = {
    "Attention": Role.ATTENTION,
    "RMSNorm": Role.RMS_NORM,
    "MLP": Role.GATED_MLP,
    "Experts": Role.EXPERTS,
}
_GEMMA = _LLAMA | {"RMSNorm": Role.GEMMA_NORM}
#: By the family's folder in transformers: how its classes' names start, and how they end.
_FAMILIES = {
    "llama": ("Llama", _LLAMA),
    "mistral": ("Mistral", _LLAMA),
    "mixtral": ("Mixtral", _LLAMA),
    "qwen2": ("Qwen2", _LLAMA),
    "qwen2_moe": ("Qwen2Moe", _LLAMA),
    "qwen3": ("Qwen3", _LLAMA),
    "qwen3_moe": ("Qwen3Moe", _LLAMA),
    "gemma": ("Gemma", _GEMMA),
    "gemma2": ("Gemma2", _GEMMA),
    "gemma3": ("Gemma3", _GEMMA),
    "gpt2": ("GPT2", {"Attention": Role.ATTENTION}),
    "bert": ("Bert", {"SelfAttention": Role.ATTENTION, "CrossAttention": Role.ATTENTION}),
    "vit": ("ViT", {"Attention": Role.ATTENTION}),
}
#: Classes go by name, since importing every family would take seconds.
_ROLES = {
    (f"transformers.models.{folder}.modeling_{folder}", start + end): role
    for folder, (start, roles) in _FAMILIES.items()
    for end, role in roles.items()
} | {
    ("torch.nn.modules.linear", "Linear"): Role.LINEAR,
    ("transformers.pytorch_utils", "Conv1D"): Role.LINEAR,
    ("torch.nn.modules.normalization", "LayerNorm"): Role.LAYER_NORM,
    ("transformers.activations", "GELUActivation"): Role.GELU,
    ("transformers.activations", "NewGELUActivation"): Role.SPELLED_OUT_GELU,
}


def recognise(module: Any) -> tuple[Role, type] | tuple[None, None]:
    """Return a module's role, and the known class that it is an instance of."""
    for each in type(module).__mro__:
        if role := _ROLES.get((each.__module__, each.__qualname__)):
            return role, each
    return None, None

"""Decides at each call between kaio's op and the module's own code.

A model may be moved, converted or traced after `accelerate`, so none of this is settled earlier.
"""

import os
from typing import Any

import torch

from kaio._torch_hooks import in_forward_mode, in_func_transform, is_exporting, mark_constant_result

HALVES = torch.bfloat16, torch.float16
_FLOATS = (*HALVES, torch.float32)
_PLAIN = torch.Tensor, torch.nn.Parameter


def is_simulated() -> bool:
    """Whether the user asked for the simulator. Nobody else wants it for a model on the CPU."""
    return os.environ.get("KAIO_DEVICE", "").strip().startswith("sim")


mark_constant_result(is_simulated)


def suits_kaio(*tensors: Any) -> bool:
    """Whether kaio's ops may be given these tensors.

    A subclass may give torch's functions another meaning, as a quantised or sharded weight does. An
    exported model should run without kaio. Transforms may ask for derivatives that the ops lack.
    """
    for x in tensors:
        if type(x) not in _PLAIN or x.dtype not in _FLOATS or x.is_nested:
            return False
        if not (x.is_cuda or (x.is_cpu and is_simulated())):
            return False
    if torch.compiler.is_dynamo_compiling():
        return not is_exporting()
    return not (torch.jit.is_tracing() or in_forward_mode() or in_func_transform())


def pays(module: Any, x: Any, work: int, least: tuple[int, int]) -> bool:
    """Whether an op that replaces only one or two kernels makes up for its longer time on the host.

    `least` is the work that this takes in inference and in training, where autograd adds far more.
    It doesn't ask whether gradients are on, as checkpointing's two passes must choose alike.
    On the simulator, speed is no concern.
    """
    return bool(x.is_cpu or work >= least[1 if module.training else 0])


def dtype_in_products(x: Any) -> Any:
    """Return the dtype that `torch.autocast` gives a tensor in a matrix product."""
    place = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(place) if torch.is_autocast_enabled(place) else x.dtype

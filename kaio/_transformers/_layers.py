"""Replacements for norms, activations, linear layers and mixtures of experts."""

# mypy: disable-error-code="misc"

import operator
from typing import Any

import torch
from transformers import activations

from kaio import ops
from kaio._torch_hooks import autocast_is_on, has_hooks
from kaio._transformers._choice import HALVES, dtype_in_products, pays, suits_kaio
from kaio._transformers._swapping import Replacement
from kaio.ops._activations import GELU_GATE

_SILUS = activations.SiLUActivation, torch.nn.SiLU
#: With fewer rows, a product takes less time than the host does, or than repacking the weight.
_MANY_ROWS = 2048
#: The elements from which an op pays in place of one kernel, and of a gate's two.
_LEAST_FOR_ONE, _LEAST_FOR_GATE = (2**23, 2**26), (0, 2**23)


class RmsNorm(Replacement):
    part = "norm"
    weight: Any
    variance_epsilon: float

    def forward(self, hidden_states: Any) -> Any:
        x, weight = hidden_states, self.weight
        if not (suits_kaio(x, weight) and weight.shape == x.shape[-1:]):
            return super().forward(x)
        if x.dtype is not weight.dtype:
            x = x.to(torch.promote_types(x.dtype, weight.dtype))
        return ops.rms_norm(x, weight, self.variance_epsilon)


class GemmaRmsNorm(Replacement):
    """Gemma stores each weight less one."""

    part = "norm"
    weight: Any
    eps: float

    def forward(self, x: Any) -> Any:
        weight = self.weight
        if not (suits_kaio(x, weight) and weight.shape == x.shape[-1:]):
            return super().forward(x)
        return ops.rms_norm(x, weight.float() + 1, self.eps)


class LayerNorm(Replacement):
    part = "norm"
    weight: Any
    bias: Any
    eps: float
    normalized_shape: tuple[int, ...]

    def forward(self, input: Any) -> Any:
        weight, bias = self.weight, self.bias
        parameters = [each for each in (weight, bias) if each is not None]
        if (
            suits_kaio(input, *parameters)
            and pays(self, input, input.numel(), _LEAST_FOR_ONE)
            and input.shape[-1:] == self.normalized_shape
            and all(each.dtype is input.dtype for each in parameters)
            and (input.dtype is torch.float32 or not autocast_is_on())  # which would give f32
        ):
            return ops.layer_norm(input, weight, bias, self.eps)
        return super().forward(input)


class Gelu(Replacement):
    part = "activation"

    def forward(self, input: Any) -> Any:
        if (
            suits_kaio(input)
            and input.dtype in HALVES
            and pays(self, input, input.numel(), _LEAST_FOR_ONE)
        ):
            return ops.gelu(input)
        return super().forward(input)  # in f32, torch's kernel is as fast


class SpelledOutGelu(Replacement):
    """GPT-2's activation, which is eight of torch's kernels."""

    part = "activation"

    def forward(self, input: Any) -> Any:
        if not suits_kaio(input):
            return super().forward(input)
        result = ops.gelu(input, approximate="tanh")
        # Autocast on a GPU widens the original's `pow`.
        return result.float() if input.is_cuda and torch.is_autocast_enabled("cuda") else result


def can_fuse(activation: Any) -> bool:
    return type(activation) in (*_SILUS, activations.GELUTanh)


def _gated(module: Any, gate: Any, up: Any) -> Any:
    """Return `act_fn(gate) * up`. A fused activation isn't called, so it must have no hooks."""
    activation = module.act_fn
    if (
        suits_kaio(gate, up)
        and gate.dtype is up.dtype
        and pays(module, gate, gate.numel(), _LEAST_FOR_GATE)
        and can_fuse(activation)
        and not has_hooks(activation)
        and "forward" not in activation.__dict__
    ):
        if type(activation) in _SILUS:
            return ops.silu_gate(gate, up)
        return GELU_GATE({"gate": gate, "up": up}, None)
    return activation(gate) * up


class GatedMlp(Replacement):
    """The projections are still called as modules, so adapters and quantised layers work."""

    part = "gated activation"
    act_fn: Any
    gate_proj: Any
    up_proj: Any
    down_proj: Any

    def forward(self, x: Any) -> Any:
        return self.down_proj(_gated(self, self.gate_proj(x), self.up_proj(x)))


def has_odd_rows(weight: Any) -> bool:
    """Whether a product with this weight has rows that don't start at multiples of 16 bytes."""
    return bool(weight.shape[0] % 8 and min(weight.shape) >= 256)


class OddLinear(Replacement):
    """cuBLAS has no fast kernel for a size such as GPT-2's vocabulary, and kaio repacks it."""

    part = "linear layer"
    weight: Any
    bias: Any

    def forward(self, input: Any) -> Any:
        weight, bias = self.weight, self.bias
        if not (
            suits_kaio(input, weight)
            and (bias is None or suits_kaio(bias))
            and input.ndim > 1
            and input.shape[-1] == weight.shape[1]
            and (dtype := dtype_in_products(input)) in HALVES
            and dtype is dtype_in_products(weight)
            and has_odd_rows(weight)
            and (input.is_cpu or input.numel() >= _MANY_ROWS * input.shape[-1])
        ):
            return super().forward(input)
        rows = input.flatten(0, -2)
        if bias is None:
            product = ops.matmul(rows, weight.T)
        else:
            product = ops.matmul(rows, weight.T, epilogue=operator.add, operands=(bias,))
        return product.unflatten(0, input.shape[:-1])


class Experts(Replacement):
    part = "experts"
    act_fn: Any
    gate_up_proj: Any
    down_proj: Any

    def forward(self, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
        x, first, second = hidden_states, self.gate_up_proj, self.down_proj
        dtype = dtype_in_products(x)
        if not (
            suits_kaio(x, first, second, top_k_weights)
            and dtype is dtype_in_products(first) is dtype_in_products(second)
            and (dtype in HALVES or x.is_cpu)
        ):
            return super().forward(hidden_states, top_k_index, top_k_weights)
        # A stable sort keeps the order of the sums in the weights' gradients the same in each run.
        experts, order = top_k_index.flatten().sort(stable=True)
        starts = torch.searchsorted(experts, torch.arange(len(first) + 1, device=x.device))
        rows = order // top_k_index.shape[1]
        both = ops.grouped_matmul(x, first.mT, starts, rows=rows)
        hidden = _gated(self, *both.chunk(2, dim=-1))
        by_expert = ops.grouped_matmul(hidden, second.mT, starts)
        by_token = torch.empty_like(by_expert).index_copy_(0, order, by_expert)
        weighted = by_token.unflatten(0, top_k_index.shape) * top_k_weights[..., None]
        return weighted.sum(1).to(x.dtype)

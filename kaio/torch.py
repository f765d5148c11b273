"""Kernels as PyTorch operators, and kaio's ops in models of transformers."""

import collections
import dataclasses
import re
from collections.abc import Callable
from typing import Any, Literal

try:
    import torch as _torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "kaio.torch needs PyTorch: pip install 'kaio-ptx[torch]'", name=error.name
    ) from error

import kaio
from kaio._operators._custom import BaseCustomOp, KernelOperator, Launch, Outputs, Size
from kaio._operators._torch import _apply
from kaio.runtime._launch._config import Dims

__all__ = ["Acceleration", "CustomOp", "accelerate", "custom_op"]

#: The first version of transformers whose models `accelerate` was tested with.
_TRANSFORMERS = 5, 17


class CustomOp(BaseCustomOp):
    """A kernel as a function of tensors, made by `custom_op`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Launch the kernel, given its arguments without its outputs.

        Returns:
            The outputs: one tensor, a tuple of several, or None.

        Raises:
            ArgumentError: An argument doesn't fit the kernel, or a gradient would be dropped.
        """
        if _torch.compiler.is_dynamo_compiling():
            from kaio._operators._torch._compile import opaque

            return opaque(_compiled_call, (args, kwargs), self)
        made = _apply.apply(self._operator, self._operator.bind(args, kwargs))
        return made[0] if len(made) == 1 else tuple(made) or None

    def opcheck(self, /, *args: Any, **kwargs: Any) -> dict[str, str]:
        """Run `torch.library.opcheck` on the operator that a graph would hold for this call.

        Returns:
            "SUCCESS" for each of torch's checks. A check that fails raises torch's own error.
        """
        return _apply.opcheck(self._operator, self._operator.bind(args, kwargs))


def _compiled_call(args: tuple[Any, ...], kwargs: dict[str, Any], op: CustomOp) -> Any:
    return op(*args, **kwargs)


def custom_op(
    kernel: "kaio.Kernel | kaio.TunedKernel",
    *,
    over: Size | None = None,
    grid: Size | None = None,
    block: Dims | None = None,
    cluster: Dims | None = None,
    shared_bytes: int | Callable[[Any], int] | None = None,
    cooperative: bool = False,
    dependent: bool = False,
    outputs: Outputs | None = None,
    backward: Callable[..., Any] | Literal["auto"] | None = None,
    deterministic: bool = False,
) -> CustomOp:
    """Make a kernel a function of tensors, which autograd, torch.compile and CUDA graphs follow.

    Args:
        kernel: A kernel, or an autotuned one.
        over: A number of threads, as for `Kernel.over`, or a function that gives it. Such a
            function gets an object with each argument and output by name: `lambda c: len(c.x)`.
        grid: A number of blocks, or such a function, in place of `over`.
        block: As for `Kernel.configure`, with `grid`.
        cluster: Likewise.
        shared_bytes: Likewise. It may be a function too.
        cooperative: Likewise.
        dependent: Likewise.
        outputs: The parameters that the op makes, in the order that it returns them. Each maps to
            the name of the argument that it is like, or to a function that makes the tensor.
        backward: Takes a gradient for each output, in that order, and then any arguments and
            outputs by name. It returns a dict of gradients by argument, with None for zero.
            `"auto"` derives it from the kernel.
        deterministic: With `"auto"`, refuse a backward whose sums could differ from run to run.

    Returns:
        A function of the kernel's other arguments.

    Raises:
        ArgumentError: `kernel` is not one, or `outputs` or `backward` names what it lacks.
        InvalidConfigError: There is not exactly one of `over` and `grid`,
            or `over` is given with other launch settings.
    """
    launch = Launch(over, grid, block, cluster, shared_bytes, cooperative, dependent)
    return CustomOp(KernelOperator(kernel, launch, outputs, backward, deterministic))


@dataclasses.dataclass(frozen=True, repr=False)
class Acceleration:
    """What `accelerate` did. Printing it gives a line for each kind of part.

    A part is `"attention"`, `"rotary embedding"`, `"norm"`, `"activation"`, `"gated activation"`,
    `"experts"`, `"linear layer"` or `"loss"`. Modules have their names in `named_modules`.

    Attributes:
        replaced: For each part, the modules in which kaio now computes it.
        left: For each part, the modules that were left as they were, each with the reason.
    """

    replaced: dict[str, list[str]]
    left: dict[str, dict[str, str]]

    def __repr__(self) -> str:
        lines = [f"replaced {part} ({len(names)})" for part, names in self.replaced.items()]
        for part, reasons in self.left.items():
            counts = collections.Counter(reasons.values())
            lines += [f"left {part} ({count}): {reason}" for reason, count in counts.items()]
        return "\n".join(lines) or "found nothing to replace"


def accelerate(model: Any) -> Acceleration:
    """Put kaio's ops into a model of `transformers`, in place, for inference and training.

    The model computes what it did, up to rounding and the random numbers of dropout. It keeps its
    modules, parameters and hooks, and gets its own copy of its config. A replaced part still runs
    its old code for a call that kaio can't match or wouldn't speed up, as on the CPU.

    Args:
        model: A `PreTrainedModel`, or a module that holds some, such as a PEFT model.

    Returns:
        What was replaced, and what was left and why. A second call changes nothing more.

    Raises:
        ArgumentError: `model` is neither of those.
        ImportError: `transformers` is missing, or older than 5.17.

    Examples:
        >>> import kaio
        >>> from transformers import GPT2Config, GPT2LMHeadModel
        >>> model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=16, n_head=2))
        >>> kaio.torch.accelerate(model).replaced["attention"]
        ['transformer.h.0.attn']
    """
    advice = "pip install 'kaio-ptx[transformers]'"
    try:
        from transformers import __version__ as version
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"accelerate needs transformers: {advice}", name=error.name
        ) from error
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _TRANSFORMERS:
        raise ImportError(f"accelerate needs a newer transformers than {version}: {advice}")
    from kaio import _transformers

    summary = Acceleration({}, {})
    for name, part, reason in _transformers.accelerate(model):
        if reason is None:
            summary.replaced.setdefault(part, []).append(name)
        else:
            summary.left.setdefault(part, {})[name] = reason
    return summary

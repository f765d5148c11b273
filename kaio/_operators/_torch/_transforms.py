"""Calls an operator under the transforms of `torch.func`, such as `grad` and `vmap`.

They need a form of `autograd.Function` that takes much longer to call, so other calls don't use it.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kaio._errors import ArgumentError
from kaio._operators._operator import Named, Operator, Options
from kaio._operators._splitting import Caller
from kaio._operators._torch._autograd import forward_with_residuals, pull_back, save
from kaio._operators._trees import Skeleton, by_path, flatten, paths, unflatten
from kaio._torch_hooks import is_vmapped_last, needs_grad_at_some_level

#: Calls an operator on tensors that no transform wraps, and returns its outputs by name.
Run = Callable[[Named], Named]


class Transformed:
    """One call. torch unwraps its tensors a transform at a time, from the innermost."""

    def __init__(
        self,
        operator: Operator,
        given: Named,
        options: Options,
        outputs: list[str],
        call: Caller,
        run: Run,
    ) -> None:
        self.operator, self.options, self._call, self._run = operator, options, call, run
        self._skeleton, self._leaves = by_path(given)
        self.tensors = {p: x for p, x in self._leaves.items() if isinstance(x, torch.Tensor)}
        # The rule for vmap makes a new call, which the transforms further out differentiate.
        is_followed = torch.is_grad_enabled() and not is_vmapped_last(self.tensors.values())
        self.wanted = [
            path for path, x in self.tensors.items() if is_followed and needs_grad_at_some_level(x)
        ]
        backward = operator.backward
        self._has_residuals = bool(self.wanted and backward and backward.forward)
        self._outputs = outputs
        #: That of the outputs and the residuals, which is known once the call has run.
        self._made: Skeleton = dict, tuple(outputs), (None,) * len(outputs)

    def __call__(self) -> Sequence[Any]:
        made: Sequence[Any] = _Function.apply(self, *self.tensors.values())
        return made[: len(self._outputs)]

    def arguments(self, tensors: Sequence[Any]) -> Any:
        leaves = self._leaves | dict(zip(self.tensors, tensors, strict=True))
        return unflatten(self._skeleton, leaves.values())

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        given = self.arguments(tensors)
        if not self._has_residuals:
            return tuple(self._run(given).values())
        made = forward_with_residuals(self.operator, given, self.wanted, self.options)
        self._made = flatten(made, leaves := list[Any]())
        return tuple(leaves)

    def save(self, ctx: Any, tensors: Sequence[Any], made: Sequence[Any]) -> None:
        """Keep what the backward of one transform needs."""
        by_name = dict(zip(self.tensors, tensors, strict=True))
        ctx.paths = [*itertools.compress(by_name, ctx.needs_input_grad[1:])]
        if ctx.paths and self.wanted and self.operator.backward:
            # Residuals suit only the set of gradients that they were made for.
            wanted = {p: by_name[p] for p in (self.wanted if self._has_residuals else ctx.paths)}
            given, named = self.arguments(tensors), unflatten(self._made, made)
            save(ctx, self.operator, given, named, self.options, wanted)

    def vmap(self, count: int, axes: Sequence[int | None], tensors: Sequence[Any]) -> Any:
        """Return the results for all samples, each with the mapped axis first."""
        if self._has_residuals:
            return self._vmap_with_residuals(axes, tensors)
        splitting, call = self.operator.splitting, self._call
        moved = [x if n is None else x.movedim(n, 0) for x, n in zip(tensors, axes, strict=True)]
        mapped = [path for path, n in zip(self.tensors, axes, strict=True) if n is not None]
        given = self.arguments(moved)
        if splitting and (
            made := splitting.batch(call, given, mapped, self._outputs, self.options)
        ):
            return made

        def sample(x: Any, n: int) -> Any:
            return x[n] if count else x.new_zeros(x.shape[1:])

        samples = [
            [x if axis is None else sample(x, n) for x, axis in zip(moved, axes, strict=True)]
            for n in range(count or 1)
        ]
        results = [call(self.arguments(each), self.options) for each in samples]
        return [torch.stack(each)[:count] for each in zip(*results, strict=True)]

    def _vmap_with_residuals(self, axes: Sequence[int | None], tensors: Sequence[Any]) -> Any:
        """Map the operators that the forward calls. `torch.vmap` takes no result that is None."""
        absent = set[int]()

        def forward(*samples: Any) -> list[Any]:
            made = self.forward(*samples)
            absent.update(n for n, each in enumerate(made) if each is None)
            return [each for each in made if each is not None]

        present = iter(torch.vmap(forward, tuple(axes))(*tensors))
        return [None if n in absent else next(present) for n, _ in enumerate(paths(self._made))]


class _Function(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    @staticmethod
    def forward(call: Transformed, *tensors: Any) -> tuple[Any, ...]:
        return call.forward(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        call, *tensors = inputs
        ctx.operator = call.operator
        call.save(ctx, tensors, output)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        # `torch.func.grad` records every backward that it runs. So an operator that has no backward
        # of its own can be refused only here, once a gradient has really reached it.
        if ctx.operator.backward is None:
            raise ArgumentError(
                f"{ctx.operator.name} has no backward, so it has no gradient, and an op whose "
                f"backward calls it has no second derivative: {ctx.operator.backward_advice}"
                "write that step with torch's own operations"
            )
        by_name = dict(zip(ctx.wanted, pull_back(ctx, gradients), strict=True))
        found = (by_name[path] for path in ctx.paths)
        return tuple([next(found) if needs else None for needs in ctx.needs_input_grad])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise ArgumentError(f"{ctx.operator.name} has no forward-mode derivative")

    @staticmethod
    def vmap(info: Any, in_dims: Any, call: Transformed, *tensors: Any) -> Any:
        made = tuple(call.vmap(info.batch_size, in_dims[1:], tensors))
        return made, tuple([None if each is None else 0 for each in made])

"""`kaio.torch.custom_op`."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from kaio._errors import ArgumentError
from kaio._operators._recipe import Launch, Outputs, Recipe, Size, stand_in
from kaio._operators._trees import Skeleton, flatten, paths, unflatten
from kaio._types._signature import ConstSpec
from kaio.runtime._arrays._describe import type_name
from kaio.runtime._launch._config import Dims
from kaio.runtime._queue._torch import element_type
from kaio.torch._autograd import Differentiable
from kaio.torch._capture import guard_outputs
from kaio.torch._library import operator_for
from kaio.torch._tensors import (
    SYMBOLS,
    device_of,
    fixed,
    needs_dispatcher,
    number_type,
    refuse_gradient,
    refuse_tangent,
)

_MOST_KEPT = 1024
_UNGUARDED = contextlib.nullcontext()
_USUAL_TYPES = frozenset([torch.Tensor, torch.nn.Parameter, int, float, bool, str, type(None)])


def custom_op(
    kernel: Any,
    *,
    over: Size | None = None,
    grid: Size | None = None,
    block: Dims | None = None,
    cluster: Dims | None = None,
    shared_bytes: int | Callable[[Any], int] | None = None,
    cooperative: bool = False,
    outputs: Outputs | None = None,
    backward: Callable[..., Any] | None = None,
) -> "CustomOp":
    """Make a kernel a function of tensors, which autograd, torch.compile and CUDA graphs follow.

    `over`, `grid` and `shared_bytes` may be functions of the arguments, as in `lambda c: len(c.x)`.
    `outputs` names the parameters that the op makes and returns. Each maps to the argument that it
    is like, or to a function that makes the tensor. `backward` takes the outputs' gradients and
    then any arguments by name, and returns a dict of the inputs' gradients.
    """
    launch = Launch(over, grid, block, cluster, shared_bytes, cooperative)
    return CustomOp(Recipe(kernel, launch, outputs, backward), kernel.__doc__)


class _Effects(NamedTuple):
    """What the kernel does with the leaves of one kind of call, by their positions."""

    written: dict[int, str]
    constant: dict[int, str]
    is_current: Callable[[], bool]


class CustomOp:
    """Takes the kernel's arguments, without its outputs, and returns those."""

    def __init__(self, recipe: Recipe, doc: str | None) -> None:
        self.__name__, self.__doc__, self.__signature__ = recipe.name, doc, recipe.signature
        self._recipe = recipe
        self._computes_outputs = any(map(callable, recipe.outputs.values()))
        self._constant_places: dict[Any, tuple[int, ...]] = {}
        self._effects: dict[Any, _Effects] = {}

    def __repr__(self) -> str:
        return f"<torch op {self.__name__}>"

    def __deepcopy__(self, memo: object) -> "CustomOp":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomOp, (self._recipe, self.__doc__)  # without what it has learnt

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from kaio.torch._dynamo import opaque

            return opaque(_call, (args, kwargs), self)
        given = self._recipe.bind(args, kwargs)
        skeleton, leaves = _flatten(given)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        learns = torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)
        if learns or forward_ad._current_level >= 0:
            made = self._differentiate(given, dict(zip(paths(skeleton), leaves, strict=True)))
        else:
            made = tuple(self._run(given, tensors).values())
        return made[0] if len(made) == 1 else made or None

    def opcheck(self, /, *args: Any, **kwargs: Any) -> dict[str, str]:
        """Run `torch.library.opcheck` on the operator that a graph would hold for this call."""
        given = self._recipe.bind(args, kwargs)
        with torch.no_grad():
            named = given | self._outputs(given, [])
        # opcheck compares whole tensors, and an empty one may hold NaN.
        named |= {name: torch.zeros_like(named[name]) for name in self._recipe.outputs}
        operator, arguments = self._operator(named, self._effects_of(named)[0])
        detached = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
        return dict(torch.library.opcheck(operator, tuple(detached)))

    def _differentiate(self, given: dict[str, Any], leaves: dict[str, Any]) -> tuple[Any, ...]:
        tensors = {path: x for path, x in leaves.items() if isinstance(x, torch.Tensor)}
        if self._recipe.backward is None:
            for path, tensor in tensors.items():
                refuse_gradient(f"{self.__name__}: ", path, tensor)
            return tuple(self._run(given, [*tensors.values()]).values())
        for path, tensor in tensors.items():
            refuse_tangent(f"{self.__name__}: ", path, tensor)
        learning = {path: tensor for path, tensor in tensors.items() if tensor.requires_grad}
        made: tuple[Any, ...] = Differentiable.apply(
            lambda: self._run(given, [*tensors.values()], learns=True),
            self._recipe.backward,
            given,
            [*learning],
            *learning.values(),
        )
        return made

    def _run(self, given: dict[str, Any], tensors: list[Any], learns: bool = False) -> Any:
        outputs = self._outputs(given, tensors) if self._recipe.outputs else {}
        named = given | outputs
        effects, leaves = self._effects_of(named)
        for at, path in effects.written.items() if learns else ():
            if path not in outputs and leaves[at].is_floating_point():
                raise ArgumentError(
                    f"{self.__name__} writes into {path!r}, and a gradient can't pass through "
                    "that: name it in outputs=, or call under torch.no_grad()"
                )
        if needs_dispatcher(tensors):
            operator, arguments = self._operator(named, effects)
            operator(*arguments)
            torch._C._increment_version([leaves[at] for at in effects.written])
        else:
            self._recipe.launch(named)
        return outputs

    def _operator(self, named: dict[str, Any], effects: _Effects) -> tuple[Any, list[Any]]:
        written, constant = effects.written.values(), effects.constant.values()
        return operator_for(self.__name__, self._recipe.launch, named, written, constant)

    def _outputs(self, given: dict[str, Any], tensors: list[Any]) -> dict[str, Any]:
        with guard_outputs(self.__name__, tensors) if self._computes_outputs else _UNGUARDED:
            outputs = self._recipe.make_outputs(given, _empty_like)
        for name, output in outputs.items():
            if not isinstance(output, torch.Tensor):
                raise ArgumentError(
                    f"{self.__name__}: the output {name!r} must be a tensor, not a "
                    f"{type_name(output)}"
                )
            if callable(self._recipe.outputs[name]) and id(_base(output)) in [
                id(_base(tensor)) for tensor in tensors
            ]:
                raise ArgumentError(
                    f"{self.__name__}: the output {name!r} shares memory with an argument: make a "
                    "new tensor, as with torch.empty_like or .clone()"
                )
        return outputs

    def _effects_of(self, named: dict[str, Any]) -> tuple[_Effects, list[Any]]:
        skeleton, leaves = _flatten(named)
        kinds = [
            (x.dtype, x.ndim, x.get_device()) if isinstance(x, torch.Tensor) else type(x)
            for x in leaves
        ]
        kind = skeleton, *kinds
        places = self._constant_places.get(kind)
        try:
            key = places is not None and (kind, *[ConstSpec(fixed(leaves[at])) for at in places])
            effects = self._effects.get(key)
        except TypeError:  # the kernel says which constant can't be hashed
            effects = None
        if effects is None or not effects.is_current():
            effects = self._trace(skeleton, leaves)
            if len(self._effects) >= _MOST_KEPT:
                self._effects.clear()
            places = self._constant_places[kind] = tuple(effects.constant)
            self._effects[(kind, *[ConstSpec(fixed(leaves[at])) for at in places])] = effects
        return effects, leaves

    def _trace(self, skeleton: Skeleton, leaves: list[Any]) -> _Effects:
        found = dict(zip(paths(skeleton), leaves, strict=True))
        device = device_of(x for x in leaves if isinstance(x, torch.Tensor))
        stand_ins = {path: self._stand_in(path, leaf) for path, leaf in found.items()}
        # A symbol stays one unless it is a Const, which only the kernel's parameters can tell.
        variable = self._recipe.variable(unflatten(skeleton, stand_ins.values()))
        stand_ins |= {path: fixed(leaf) for path, leaf in found.items() if path not in variable}
        written, is_current = self._recipe.written(
            unflatten(skeleton, stand_ins.values()), device.info().target
        )
        return _Effects(
            {at: path for at, path in enumerate(found) if path in written},
            {at: path for at, path in enumerate(found) if path not in variable},
            is_current,
        )

    def _stand_in(self, path: str, leaf: Any) -> Any:
        what = f"{self.__name__}: argument {path!r}"
        if isinstance(leaf, torch.Tensor):
            return stand_in(element_type(leaf, what), leaf.ndim)
        if hasattr(leaf, "__dlpack__") or hasattr(leaf, "__cuda_array_interface__"):
            raise ArgumentError(f"{what} is a {type_name(leaf)}, and a torch op takes tensors")
        return (number_type(leaf) or int)() if isinstance(leaf, SYMBOLS) else leaf


def _call(args: tuple[Any, ...], kwargs: dict[str, Any], op: CustomOp) -> Any:
    return op(*args, **kwargs)


def _flatten(named: dict[str, Any]) -> tuple[Skeleton, list[Any]]:
    leaves = [*named.values()]
    if _USUAL_TYPES.issuperset(map(type, leaves)):
        return (dict, (*named,), (None,) * len(leaves)), leaves
    return flatten(named, leaves := []), leaves


def _empty_like(model: Any) -> Any:
    if not isinstance(model, torch.Tensor):
        return model
    return torch.empty_like(model, memory_format=torch.contiguous_format)


def _base(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base

"""Routes a call of an operator through autograd and torch's dispatcher when they need it."""

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any

import torch

from kaio._errors import ArgumentError, type_name
from kaio._operators._operator import Effects, Named, Operator, Options
from kaio._operators._torch._autograd import Differentiable
from kaio._operators._torch._capture import guard_outputs
from kaio._operators._torch._checkpoint import as_one_operator
from kaio._operators._torch._framework import SHAPES_ONLY, TORCH, tensors_among
from kaio._operators._torch._library import library_call, opaque_clone
from kaio._operators._torch._tensors import (
    fixed,
    has_own_dispatch,
    needs_dispatcher,
    refuse_gradient,
    refuse_tangent,
    share_memory,
)
from kaio._operators._torch._transforms import Transformed
from kaio._operators._torch._views import base_of, has_symbolic_offset
from kaio._operators._trees import by_path, unflatten
from kaio._torch_hooks import (
    hidden_from_checkpoint,
    in_backward,
    in_forward_mode,
    in_func_transform,
    in_selective_checkpoint,
)
from kaio.runtime._arrays._adapters import describe_array
from kaio.runtime._arrays._adapters._torch import bump_versions, has_tangent

_UNGUARDED = contextlib.nullcontext()


def torch_tracks(tensors: list[Any]) -> bool:
    """Whether a call on these tensors must go through `apply`, for autograd or for a tracer."""
    return needs_dispatcher(tensors) or _is_differentiated(tensors) or in_func_transform()


def apply(operator: Operator, given: Named, options: Options = ()) -> Sequence[Any]:
    """Call an operator, and return the outputs that it made."""
    is_flat = TORCH.leaf_types.issuperset(map(type, given.values()))
    leaves = given if is_flat else by_path(given)[1]
    tensors = tensors_among(leaves.values())
    if tensors and in_func_transform():
        return _transformed(operator, given, options)
    if not is_flat and operator.splitting and _has_dtensor(tensors):
        return operator.splitting.on_shards(functools.partial(_sharded, operator), given, options)
    if _is_differentiated(tensors):
        if operator.backward is None and in_backward():
            # A recorded backward may never be differentiated, so refuse only when it is.
            return _transformed(operator, given, options)
        prefix = f"{operator.name}: "
        refuse = refuse_gradient if operator.backward is None else refuse_tangent
        followed = {path: x for path, x in leaves.items() if isinstance(x, torch.Tensor)}
        for path, tensor in followed.items():
            refuse(prefix, path, tensor)
        wanted = {path: tensor for path, tensor in followed.items() if tensor.requires_grad}
        made: Sequence[Any] = Differentiable.apply(
            lambda: _run(operator, given, options, tensors, needs_grad=True),
            operator,
            given,
            options,
            [*wanted],
            *wanted.values(),
        )
        return made[: len(operator.backward.outputs)] if operator.backward else made
    for path, leaf in () if is_flat else leaves.items():
        if not isinstance(leaf, torch.Tensor):  # `view` raises for another library's array
            TORCH.view(0, leaf, f"{operator.name}: argument {path!r}")
    return [*_run(operator, given, options, tensors).values()]


def _transformed(operator: Operator, given: Named, options: Options) -> Sequence[Any]:
    """The kernel writes into copies, and torch copies those back, which a transform can follow."""
    made, leaves, outputs = _on_copies(operator, given, options), by_path(given)[1], []
    for name, each in made.items():
        if name in leaves:
            leaves[name].copy_(each)
        else:
            outputs.append(each)
    return outputs


def _on_copies(operator: Operator, given: Named, options: Options) -> Named:
    """Return the outputs by name, and then the new values of the written arguments by path."""
    # Check the call as one sample sees it, since a batch may pass for a valid call of another rank.
    outputs = operator.infer_outputs(given, options, SHAPES_ONLY)
    written = sorted(operator.effects(given | outputs, TORCH).written.difference(outputs))
    if written and (operator.backward or operator.splitting):
        raise operator.in_place_error(written[0])

    def run(plain: Named) -> Named:
        skeleton, leaves = by_path(plain)
        copies = {path: leaves[path].clone() for path in written}
        leaves |= copies
        tensors = tensors_among(leaves.values())
        return _run(operator, unflatten(skeleton, leaves.values()), options, tensors) | copies

    def call(unmapped: Named, options: Options) -> Sequence[Any]:
        if operator.backward:
            return apply(operator, unmapped, options)
        return [*_on_copies(operator, unmapped, options).values()]

    names = [*outputs, *written]
    return dict(zip(names, Transformed(operator, given, options, names, call, run)(), strict=True))


def _sharded(operator: Operator, given: Named, options: Options) -> Sequence[Any]:
    from kaio._operators._torch._sharding import apply_to_shards

    results = operator.infer_outputs(given, options, SHAPES_ONLY)
    return apply_to_shards(operator, given, options, results, apply)


def _has_dtensor(tensors: list[Any]) -> bool:
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    return any(isinstance(tensor, kind) for tensor in tensors)


def opcheck(operator: Operator, given: Named) -> dict[str, str]:
    with torch.no_grad():
        outputs = _outputs(operator, given, (), [])
    # opcheck compares whole tensors, and an empty one may hold NaN.
    named = given | {name: torch.zeros_like(output) for name, output in outputs.items()}
    effects = operator.effects(named, TORCH)
    in_place = not effects.written.issubset(outputs)
    function, arguments = library_call(operator, named, (), effects, in_place)
    detached = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
    return dict(torch.library.opcheck(function, tuple(detached)))


def _is_differentiated(tensors: list[Any]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return in_forward_mode() and any(map(has_tangent, tensors))


def _run(
    operator: Operator, given: Named, options: Options, tensors: list[Any], needs_grad: bool = False
) -> Named:
    is_traced = needs_dispatcher(tensors)
    if is_traced and in_selective_checkpoint() and not has_own_dispatch(tensors):
        return _checkpointed(operator, given, options, tensors, needs_grad)
    options = tuple(map(fixed, options)) if is_traced else options
    try:
        outputs = _outputs(operator, given, options, tensors)
        named = given | outputs
        if not (is_traced or needs_grad):
            operator.run(named, options)
            return outputs
    except RuntimeError:
        # torch's errors for a sparse, nested or batched tensor don't name the argument. Looking
        # for one only after a failure costs other calls nothing.
        for path, leaf in () if is_traced else by_path(given)[1].items():
            describe_array(path, leaf, f"{operator.name}: argument {path!r}")
        raise
    effects = operator.effects(named, TORCH)
    paths = effects.written.difference(outputs)
    in_place = {path: x for path, x in by_path(given)[1].items() if path in paths} if paths else {}
    for path, tensor in in_place.items() if needs_grad else ():
        if tensor.is_floating_point():
            raise operator.in_place_error(path)
    if is_traced:
        _record(operator, named, options, effects, in_place)
        bump_versions([*in_place.values()])
    else:
        operator.run(named, options)
    return outputs


def _checkpointed(
    operator: Operator, given: Named, options: Options, tensors: list[Any], needs_grad: bool
) -> Named:
    run = functools.partial(_run, operator, given, options, tensors, needs_grad)
    with hidden_from_checkpoint():
        outputs = _outputs(operator, given, options, tensors)
        if operator.effects(given | outputs, TORCH).written.difference(outputs):
            return run()  # a write in place is always done again
    names = [*outputs]
    del outputs
    made = as_one_operator(operator.name, tensors, lambda: [*run().values()])
    return dict(zip(names, made, strict=True))


def _record(
    operator: Operator, named: Named, options: Options, effects: Effects, in_place: Named
) -> None:
    """Put a call into the graph that torch is tracing."""
    # Inductor may misplace an operator's write to such a tensor, but never torch's own copy.
    risky = {path: x for path, x in in_place.items() if has_symbolic_offset(x)}
    fresh = {path: TORCH.empty_like(x) for path, x in risky.items() if effects.overwrites}
    bases = dict.fromkeys(base_of(x) for path, x in risky.items() if path not in fresh)
    clones = {base: opaque_clone(base) for base in bases}
    function, arguments = library_call(operator, named | fresh, options, effects, bool(in_place))
    function(*[clones.get(x, x) if isinstance(x, torch.Tensor) else x for x in arguments])
    for path, x in fresh.items():
        in_place[path].copy_(x)
    for base, clone in clones.items():
        base.copy_(clone)


def _outputs(operator: Operator, given: Named, options: Options, tensors: list[Any]) -> Named:
    is_users = operator.has_output_functions
    with guard_outputs(operator.name, tensors) if is_users else _UNGUARDED:
        outputs = operator.infer_outputs(given, options, TORCH)
    for name, output in outputs.items():
        if not isinstance(output, torch.Tensor):
            raise ArgumentError(
                f"{operator.name}: the output {name!r} must be a tensor, not a {type_name(output)}"
            )
        if is_users and any(share_memory(output, tensor) for tensor in tensors):
            raise ArgumentError(
                f"{operator.name}: the output {name!r} shares memory with an argument: make a "
                "new tensor, as with torch.empty_like or .clone()"
            )
    return outputs

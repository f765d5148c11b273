"""Puts a call of an op into a graph of torch's, as an operator that makes the call later."""

import functools
from typing import TYPE_CHECKING, Any

import torch

from kaio._errors import ArgumentError
from kaio._operators._call import check_outs, out_names
from kaio._operators._functions import options_like
from kaio._operators._kinds import allocate
from kaio._operators._views import Argument, Number, Result, View
from kaio.runtime._queue._torch import element_type
from kaio.torch._library import operator_for
from kaio.torch._tensors import fixed, number_type, refuse_gradient

if TYPE_CHECKING:
    from kaio._operators._op import Op


def compile_call(op: "Op", arguments: dict[str, Any], outs: tuple[Any, ...], options: Any) -> Any:
    """torch.compile reads this, and no further."""
    from kaio.torch._dynamo import opaque

    made = opaque(_call, (arguments, outs), op, options)
    return made if not outs else outs[0] if len(outs) == 1 else outs


def _call(arguments: dict[str, Any], outs: tuple[Any, ...], op: "Op", options: Any) -> Any:
    made = op(arguments, outs or None, *options_like(options))
    return None if outs else made


def record(op: "Op", arguments: dict[str, Any], outs: tuple[Any, ...], options: Any) -> Any:
    options = tuple(map(fixed, options))
    try:
        results = op.foresee(arguments, _view, options)
    except TypeError:  # the op's checks can't work with symbols, so the graph is for these sizes
        results = op.foresee(arguments, functools.partial(_view, size=fixed), options)
    names = out_names(len(results))
    try:
        check_outs([*map(_layout, out_names(len(outs)), outs)], results)
    except ArgumentError as error:
        raise ArgumentError(f"{op.name}: {error}") from None
    model = next(x for x in (*arguments.values(), *outs) if isinstance(x, torch.Tensor))
    made = outs or tuple([allocate(model, None, *result) for result in results])
    named = arguments | dict(zip(names, made, strict=True))
    operator, inputs = operator_for(op.name, _run, named, names, options=(op, len(made), *options))
    operator(*inputs)
    torch._C._increment_version(outs)
    return made[0] if len(made) == 1 else made


def _run(named: dict[str, Any], op: "Op", count: int, *options: Any) -> None:
    outs = [named.popitem()[1] for _ in range(count)]
    op(named, tuple(outs[::-1]), *options)


def _view(slot: int, name: str, value: Any, size: Any = lambda n: n) -> Argument:
    if number := number_type(value):
        return Number(slot, number)
    if not hasattr(value, "__dlpack__"):
        return None
    dtype, shape = _layout(name, value)
    return View(slot, dtype, tuple(map(size, shape)), tuple(map(size, value.stride())))


def _layout(name: str, tensor: Any) -> Result:
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentError(f"argument {name!r} must be a tensor for torch to follow it")
    refuse_gradient("", name, tensor)
    return Result(element_type(tensor, f"argument {name!r}"), tuple(tensor.shape))

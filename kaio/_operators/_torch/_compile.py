"""Lets torch.compile record a call without tracing the Python behind it.

Only code that is being compiled imports this, since dynamo takes a second to load.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from kaio._operators._functions import Frozen
from kaio._operators._trees import flatten, unflatten
from kaio._torch_hooks import constant_local, dynamo_directives, guard_by, has_pending_write

comptime, graph_break = dynamo_directives()

_calls: list[Any] = []
_lock = threading.Lock()
_latest = threading.local()


def opaque(function: Callable[..., Any], values: tuple[Any, ...], *constants: Any) -> Any:
    """Record `function(*values, *constants)`. The graph's inputs are the tensors and numbers."""
    leaves: list[Any] = []
    skeleton = flatten(values, leaves)
    places = tuple([at for at, leaf in enumerate(leaves) if _is_input(leaf)])
    rest = flatten(constants, leaves)
    template = tuple([None if at in places else leaf for at, leaf in enumerate(leaves)])
    call = function, skeleton, rest, template, places  # noqa: F841 (_keep reads it)
    if torch.compiler.is_dynamo_compiling():  # this frame may run eagerly after a graph break
        comptime(_keep)
        outcome = _outcome()
        if outcome.isdigit():
            return _replay(outcome, *[leaves[at] for at in places])
        graph_break(msg=outcome)
    return _untraced(function, *values, *constants)


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) or type(leaf) in (int, float, bool)


def _keep(context: Any) -> None:
    """Save the constants of a call. Dynamo runs this while it compiles `opaque`."""
    try:
        value = constant_local(context, "call")
        # The graph holds the functions as they are now, and dynamo has not seen what they read.
        frozen = Frozen(tuple(filter(callable, value[3])))
        if any(has_pending_write(context, each.holder, each.key) for each in frozen.slots):
            raise NotImplementedError("it reads a variable that the compiled code has assigned")
        if frozen.can_change:
            guard_by(context, frozen.is_fresh)
    except NotImplementedError as error:
        _latest.outcome = f"kaio can't make a constant of an argument: {error}"
        return
    with _lock:
        _latest.outcome = str(len(_calls))
        _calls.append(value)


def _outcome() -> str:
    """Return the index of the call that `_keep` just saved, or the reason that it failed."""
    return str(_latest.outcome)


def _replay(position: str, *inputs: Any) -> Any:
    function, skeleton, rest, template, places = _calls[int(position)]
    leaves = [*template]
    for at, each in zip(places, inputs, strict=True):
        leaves[at] = each
    remaining = iter(leaves)
    return _untraced(function, *unflatten(skeleton, remaining), *unflatten(rest, remaining))


torch.compiler.assume_constant_result(_outcome)
torch.compiler.allow_in_graph(_replay)
_untraced = torch.compiler.disable(lambda function, *arguments: function(*arguments))

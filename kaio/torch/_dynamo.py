"""Lets torch.compile record a call without reading the Python behind it.

Only code that is being compiled imports this, since torch._dynamo takes a second to load.
"""

import functools
import threading
import types
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard

from kaio._operators._trees import flatten, unflatten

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
    if torch.compiler.is_dynamo_compiling():  # after a graph break, it may not be
        comptime(_keep)
        outcome = _outcome()
        if outcome.isdigit():
            return _replay(outcome, *[leaves[at] for at in places])
        torch._dynamo.graph_break(msg=outcome)
    return _untraced(function, *values, *constants)


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) or type(leaf) in (int, float, bool)


def _keep(context: Any) -> None:
    """It runs while dynamo traces `opaque`, and sees dynamo's own picture of that frame."""
    call = context.get_local("call")._i_will_not_complain_if_bc_breaks_VariableTracker()
    tracer = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    try:
        value = _value(call, tracer)
    except NotImplementedError as error:
        _latest.outcome = f"kaio can't make a constant of an argument: {error}"
        return
    with _lock:
        _latest.outcome = str(len(_calls))
        _calls.append(value)


def _outcome() -> str:
    """Return the position of the call that was just kept, or why there is none."""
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


def _value(variable: Any, tracer: Any) -> Any:
    """Return what one of dynamo's variables stands for, and have it compile again for others.

    Dynamo's own `as_python_constant` refuses most objects, and tells functions apart only by their
    code, so that one closure would pass for another.
    """
    variable = variable.realize()
    value = functools.partial(_value, tracer=tracer)
    if isinstance(variable, variables.SymNodeVariable):
        return variable.evaluate_expr(tracer.output)
    if isinstance(variable, variables.TensorVariable):
        raise NotImplementedError(
            "a tensor or a NumPy value is used as a constant, or captured by a function that a "
            "kernel calls: pass a tensor as an argument or an operand, and a number as Python's"
        )
    if type(variable) is variables.TupleVariable:
        return tuple(map(value, variable.items))
    if isinstance(variable, variables.NestedUserFunctionVariable):
        return _function(variable, tracer)
    if isinstance(variable, variables.FunctoolsPartialVariable):
        keywords = {name: value(each) for name, each in variable.keywords.items()}
        return functools.partial(value(variable.func), *map(value, variable.args), **keywords)
    if isinstance(variable, variables.UserMethodVariable):
        return types.MethodType(variable.fn, value(variable.obj))
    if isinstance(variable, variables.UserFunctionVariable):
        known = variable.fn
        if not (known.__closure__ or known.__defaults__ or known.__kwdefaults__):
            return known
    elif variable.source and isinstance(variable, variables.UserDefinedObjectVariable):
        known = variable.value
    else:
        return variable.as_python_constant()
    if variable.source:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
    return known


def _function(variable: Any, tracer: Any) -> types.FunctionType:
    """Make a function that the compiled code defines, such as a lambda."""
    cells = variable.closure.items if variable.closure else ()
    held = [_value(tracer.output.side_effects.load_cell(cell), tracer) for cell in cells]
    function = types.FunctionType(
        variable.get_code(),
        variable.f_globals,
        argdefs=_value(variable.defaults, tracer) if variable.defaults else None,
        closure=tuple(map(types.CellType, held)),
    )
    function.__kwdefaults__ = _value(variable.kwdefaults, tracer) if variable.kwdefaults else None
    return function

"""Every private API of torch that kaio uses. Each has no public form, or only a far slower one.

Nothing here imports torch before the user has. The `torch` extra allows only the versions that
these hooks were tested with.
"""

import contextlib
import functools
import itertools
import math
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

#: The first and the last version whose tensor guards are known to check what kaio needs.
_GUARDS_TESTED = (2, 11), (2, 14)


class QuickCalls(NamedTuple):
    """The torch functions that launches on tensors call every time, in their fastest form."""

    #: Takes a tuple of tensors. The public function adds a Python call and a slow `isinstance`.
    increment_version: Callable[[Any], None]
    #: Returns how many dispatch modes, such as FakeTensorMode, are active.
    count_dispatch_modes: Callable[[], int]
    #: Takes a GPU's number, and returns the handle of its current stream.
    current_stream: Callable[[int], int]


@functools.cache
def quick_calls() -> QuickCalls:
    core = sys.modules["torch"]._C
    # A CPU build of torch lacks this function, and never needs it.
    stream: Any = getattr(core, "_cuda_getCurrentRawStream", None)
    return QuickCalls(core._increment_version, core._len_torch_dispatch_stack, stream)


#: `in_forward_mode` as source for a launch wrapper. Format it with the wrapper's name for
#: `torch.autograd.forward_ad`.
IN_FORWARD_MODE = "{}._current_level >= 0"


def in_forward_mode() -> bool:
    """Whether forward-mode differentiation is on, so that a tensor may have a tangent."""
    return sys.modules["torch"].autograd.forward_ad._current_level >= 0  # type: ignore[no-any-return]


def torch_mode_is_active() -> bool:
    """Whether a tracer or mode of torch is active, which may need a call even on plain tensors."""
    if not is_imported("torch"):
        return False
    torch = imported.torch
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    )


def autocast_is_on() -> bool:
    """Whether `torch.autocast` is on for any kind of device."""
    return is_imported("torch") and bool(imported.torch._C._is_any_autocast_enabled())


def without_autocast() -> contextlib.AbstractContextManager[Any]:
    return imported.torch._C._DisableAutocast() if autocast_is_on() else contextlib.nullcontext()


def in_func_transform() -> bool:
    """Whether this is within a transform of `torch.func`, which wraps the tensors it follows."""
    return bool(sys.modules["torch"]._C._are_functorch_transforms_active())


def is_vmapped_last(tensors: Iterable[Any]) -> bool:
    """Whether the innermost transform that has wrapped any of these tensors is a `vmap`."""
    core = sys.modules["torch"]._C._functorch
    return bool(core.is_batchedtensor(max(tensors, key=core.maybe_get_level)))


def needs_grad_at_some_level(tensor: Any) -> bool:
    """Whether a tensor needs a gradient, for any transform that wraps it or for plain autograd."""
    core = sys.modules["torch"]._C._functorch
    while not tensor.requires_grad and core.is_functorch_wrapped_tensor(tensor):
        tensor = core.get_unwrapped(tensor)
    return bool(tensor.requires_grad)


def unwrap_if_dead(tensor: Any) -> Any:
    """Remove the wrapper of a transform that has ended, as that of `torch.func.vjp` has."""
    return sys.modules["torch"]._C._functorch.unwrap_if_dead(tensor)


def is_lazy_zero(tensor: Any) -> bool:
    """Whether this is the tensor with no memory that autograd makes for some gradients of zero."""
    return bool(tensor._is_zerotensor())


def batch_level(tensor: Any) -> int:
    """Return the outermost level at which `is_grads_batched` maps a tensor, or 0 for none."""
    is_batched = sys.modules["torch"]._C._functorch.is_legacy_batchedtensor
    if not is_batched(tensor):
        return 0
    # Nothing tells the level, so try each. At a wrong one, the tensor is only broadcast.
    return next(
        level
        for level in itertools.count(1)
        if len(samples_of(tensor, level, 0)) == len(samples_of(tensor, level, 1))
    )


def samples_of(tensor: Any, level: int, count: int) -> Any:
    """Make the axis that a level maps the first. A tensor that lacks it is repeated."""
    return sys.modules["torch"]._remove_batch_dim(tensor, level, count, 0)


def as_batch(samples: Any, level: int) -> Any:
    return sys.modules["torch"]._add_batch_dim(samples, 0, level)


def in_selective_checkpoint() -> bool:
    """Whether selective checkpointing sees the operators that run now, and nothing traces them."""
    if not quick_calls().count_dispatch_modes():
        return False
    from torch.utils import _python_dispatch, checkpoint

    modes = _python_dispatch._get_current_dispatch_mode_stack()  # type: ignore[no-untyped-call,unused-ignore]
    kinds = checkpoint._CachingTorchDispatchMode, checkpoint._CachedTorchDispatchMode
    is_traced = any(mode.is_infra_mode() for mode in modes)
    return not is_traced and any(isinstance(mode, kinds) for mode in modes)


def hidden_from_checkpoint() -> contextlib.AbstractContextManager[Any]:
    """Return a context for work that selective checkpointing must neither save nor count."""
    if not in_selective_checkpoint():
        return contextlib.nullcontext()
    return sys.modules["torch.utils._python_dispatch"]._disable_current_modes()  # type: ignore[no-any-return]


def in_backward() -> bool:
    """Whether autograd is running a backward pass."""
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def in_autograd_function() -> bool:
    """Whether this is within the `forward` or `backward` of a `torch.autograd.Function`."""
    torch = sys.modules["torch"]
    in_forward = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return in_forward or in_backward()


def unpatched(function: Any) -> Any:
    """Return `min`, `max` or `math.pow` for what `torch.export` puts in its place as it runs."""
    while type(function) is functools.partial and "real_callable" in function.keywords:
        function = function.keywords["real_callable"]
    if function is math.pow and type(function) is types.FunctionType:
        from importlib.util import module_from_spec

        return module_from_spec(math.__spec__).pow  # torch's keeps no reference to the real one
    return function


def version_of(tensor: Any) -> int:
    """Return the counter that torch bumps at each in-place write. Inference tensors have none."""
    return tensor._version  # type: ignore[no-any-return]


def has_hooks(module: Any) -> bool:
    """Whether a hook would see a call of this `torch.nn.Module`, or its backward."""
    is_imported("torch")
    shared = imported.torch.nn.modules.module
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or shared._global_forward_hooks
        or shared._global_forward_pre_hooks
        or shared._global_backward_hooks
        or shared._global_backward_pre_hooks
    )


def functionalized_base(tensor: Any) -> Any:
    """Return the tensor that a view is of, if torch.compile is functionalizing it, or None."""
    if type(tensor).__name__ != "FunctionalTensor" or is_exporting():
        return None
    from torch._higher_order_ops.auto_functionalize import get_base

    return get_base(tensor)


def dispatch_mode_class() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    return TorchDispatchMode


def tensor_guards(tensors: list[Any], unit_stride: list[bool]) -> Callable[..., bool] | None:
    """Return a fast test that other tensors match these, or None on an untested version of torch.

    It compares class, dtype, device, rank, `requires_grad` and the lazy bits, and requires a stride
    of 1 for the vectors marked in `unit_stride`. It ignores other sizes and strides. It may also
    fail for other reasons.
    """
    torch = sys.modules["torch"]
    first, last = _GUARDS_TESTED
    if not first <= tuple(map(int, torch.__version__.split(".")[:2])) <= last:
        return None
    sizes = [[None] * tensor.ndim for tensor in tensors]
    strides = [[1] if unit else free for unit, free in zip(unit_stride, sizes, strict=True)]
    guards = torch._C._dynamo.guards.TensorGuards
    return guards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check  # type: ignore[no-any-return]


# The rest concerns dynamo, the part of torch.compile that traces Python code. These functions set
# the same marks as torch.compiler's decorators, which would import torch and slow down every call.


def mark_graph_break(function: Callable[..., Any], reason: str) -> None:
    """Make dynamo end its graph where it meets a call of this function."""
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=reason)


def mark_constant_result(function: Callable[..., Any]) -> None:
    """Make dynamo call this function as it compiles, and treat the result as a constant."""
    vars(function)["_dynamo_marked_constant"] = True


#: The libraries that `is_imported` has found, by name.
imported = types.SimpleNamespace()


def is_imported(library: str) -> bool:
    """Whether the user has imported a library, which is then an attribute of `imported`.

    Code that dynamo traces must ask this way. If it read `sys.modules`, dynamo would iterate over
    that, and fail whenever a module is imported meanwhile.
    """
    found = imported.__dict__[library] = sys.modules.get(library)
    return found is not None


mark_constant_result(is_imported)


def is_exporting() -> bool:
    """Whether `torch.export` is tracing. Under torch 2.11's dynamo, torch's own always says so."""
    return bool(sys.modules["torch"].compiler.is_exporting())


mark_constant_result(is_exporting)


def dynamo_is_active() -> bool:
    """Whether dynamo would trace a Python frame that starts now."""
    return (
        "torch._dynamo" in sys.modules
        and sys.modules["torch._C._dynamo.eval_frame"].get_eval_frame_callback() is not None
    )


def hide_from_dynamo(code: types.CodeType) -> None:
    """Make dynamo skip this code and all that it calls, at no cost for each call."""
    frames = sys.modules["torch._C._dynamo.eval_frame"]
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


def dynamo_directives() -> tuple[Any, Any]:
    """Return `comptime`, which has dynamo call a function as it compiles, and `graph_break`."""
    from torch._dynamo import graph_break
    from torch._dynamo.comptime import comptime

    return comptime, graph_break


def constant_local(context: Any, name: str) -> Any:
    """Return a local variable of the frame that dynamo is compiling, given `comptime`'s context.

    It raises NotImplementedError if the variable is not a constant.
    """
    variable = context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker()
    return _constant(variable, context._i_will_not_complain_if_bc_breaks_InstructionTranslator())


def guard_by(context: Any, test: Callable[[], bool]) -> None:
    """Have the code that dynamo is compiling used only while a test passes."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import CallFunctionNoArgsSource, GlobalSource

    output = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    source = GlobalSource(output.install_global("__kaio_captures_are_unchanged", test))
    install_guard(CallFunctionNoArgsSource(source).make_guard(GuardBuilder.CONSTANT_MATCH))


def has_pending_write(context: Any, holder: Any, key: Any) -> bool:
    """Whether the code being compiled has set a global, a cell, an attribute or an item.

    Dynamo makes such a write only after the graph has run.
    """
    tracer = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    effects = tracer.output.side_effects
    if type(holder) is dict and key is not None:  # a module's globals
        if holder is tracer.output.global_scope and key in tracer.symbolic_globals:
            return True
        holder = sys.modules.get(holder.get("__name__"))  # type: ignore[arg-type]
    if (variable := effects.id_to_variable.get(id(holder))) is None:
        return False
    if key is None or type(holder) is types.CellType:
        return bool(effects.is_modified(variable))
    return key in effects.store_attr_mutations.get(variable, ())


def _constant(variable: Any, tracer: Any) -> Any:
    """Return the value of one of dynamo's variables, and guard the compiled code on that value.

    Dynamo's own `as_python_constant` refuses most objects. It also guards a function only by its
    code, so two closures would be confused.
    """
    from torch._dynamo import variables
    from torch._dynamo.guards import GuardBuilder, install_guard

    variable = variable.realize()
    value = functools.partial(_constant, tracer=tracer)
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
        return _nested_function(variable, tracer)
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


def _nested_function(variable: Any, tracer: Any) -> types.FunctionType:
    """Build a real function from one that the compiled code defines, such as a lambda."""
    value = functools.partial(_constant, tracer=tracer)
    cells = variable.closure.items if variable.closure else ()
    held = [value(tracer.output.side_effects.load_cell(cell)) for cell in cells]
    function = types.FunctionType(
        variable.get_code(),
        variable.f_globals,
        argdefs=value(variable.defaults) if variable.defaults else None,
        closure=tuple(map(types.CellType, held)),
    )
    function.__kwdefaults__ = value(variable.kwdefaults) if variable.kwdefaults else None
    return function

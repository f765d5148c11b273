"""torch's tensors, and telling autograd about writes to them."""

import functools
import sys
from collections.abc import Hashable, Sequence
from typing import Any

from kaio import _torch_hooks as hooks
from kaio._errors import ArgumentError
from kaio._types._dtypes import SCALAR_TYPES, ScalarType
from kaio._types._layout import Layout, Shape, layout_of
from kaio._types._signature import VECTOR_BYTES, ArraySpec
from kaio.runtime._arrays._adapters._base import Adapter, Fingerprint, Maker, aligned
from kaio.runtime._arrays._checks import ArrayChecks, ArrayVariables
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._libraries import is_tensor


class TorchAdapter(Adapter):
    has_streams = True

    def accepts(self, value: object) -> bool:
        return is_tensor(value)

    def describe(self, value: Any, what: str) -> ArrayDescriptor:
        dtype = element_type(value, what)
        if not (value.is_cuda or value.is_cpu):
            raise ArgumentError(f"{what} is a tensor on {value.device}: pass tensor.cpu()")
        if not (address := _address(value)) and value.numel():
            raise ArgumentError(f"{what} is a {type(value).__name__} with no memory of its own")
        gpu, layout = value.get_device(), layout_of(dtype, tuple(value.shape), value.stride())
        if not value.is_cuda:
            from kaio.runtime._arrays._dlpack import bits_at

            # Not `Tensor.numpy`, after which a storage can never be resized, as FSDP needs.
            bits = bits_at(value, layout, address, read_only=False)
            return ArrayDescriptor.on_host(bits.view(dtype.dtype), what)
        stream = hooks.quick_calls().current_stream(gpu)
        return aligned(ArrayDescriptor(layout, address, DeviceState(gpu), stream, value), what)

    def check(
        self, checks: ArrayChecks, name: str, array: ArrayDescriptor, assumed: ArraySpec
    ) -> list[str]:
        checks.source.identities.append(type(array.value))
        item = checks.variables(name, array, assumed)
        checks.batches.setdefault(_check_tensors, []).append(item)
        return item.parameters

    def fingerprint(self, value: Any) -> Fingerprint:
        return _fingerprint

    def viewer(self, model: Any, layout: Layout, offset: int) -> Maker:
        gpu, stream = model.get_device(), hooks.quick_calls().current_stream
        device = DeviceState(gpu)
        return lambda x: ArrayDescriptor(layout, x.data_ptr() + offset, device, stream(gpu), x)

    def allocator(self, dtype: ScalarType, shape: Shape) -> Maker:
        own = getattr(sys.modules["torch"], dtype.numpy_name)
        return lambda x: x.new_empty(shape, dtype=own)

    def convert(self, buffer: Any, model: ArrayDescriptor) -> Any:
        buffer.copy_to(tensor := self.allocator(buffer._array.dtype, buffer.shape)(model.value))
        return tensor


@functools.cache
def element_types() -> dict[Any, ScalarType]:
    """Return kaio's scalar type for each torch dtype that kaio supports."""
    torch = sys.modules["torch"]
    named = {scalar.numpy_name: scalar for scalar in SCALAR_TYPES}
    return {getattr(torch, name): scalar for name, scalar in named.items() if hasattr(torch, name)}


def element_type(tensor: Any, what: str) -> ScalarType:
    """Return a tensor's element type. Raise unless its memory holds plain, dense values."""
    dtype = element_types().get(tensor.dtype)
    if dtype is None:
        raise ArgumentError(f"{what} has the dtype {tensor.dtype}, which kaio does not support")
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise ArgumentError(f"{what} is a sparse or nested tensor: pass a dense one")
    if tensor.is_neg():  # the other lazy bit, conjugation, is set only on complex tensors
        raise ArgumentError(
            f"{what} is a tensor with the lazy negative bit, whose memory holds the wrong sign: "
            "pass tensor.resolve_neg()"
        )
    return dtype


def _address(tensor: Any) -> int:
    try:
        return int(tensor.data_ptr())
    except RuntimeError:
        return 0


def _fingerprint(x: Any) -> tuple[Hashable, int]:
    address = x.data_ptr()
    needs_grad = x.requires_grad and sys.modules["torch"].is_grad_enabled()
    # A tensor whose storage was freed has the address 0.
    offset = address % VECTOR_BYTES if address else None
    return (x.dtype, x.shape, x.stride(), x.get_device(), offset, needs_grad, x.is_neg()), address


def needs_grad(tensor: Any) -> bool:
    return bool(tensor.requires_grad and sys.modules["torch"].is_grad_enabled())


def has_tangent(tensor: Any) -> bool:
    forward_ad = sys.modules["torch"].autograd.forward_ad
    return hooks.in_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None


def refuse_tracked(tensors: Sequence[Any], what: str) -> None:
    """Raise if autograd or a tracer is tracking these tensors, since it would miss a write."""
    if sys.modules["torch"].jit.is_tracing():
        raise ArgumentError(f"torch.jit.trace can't record a write to {what}: use torch.compile")
    make_fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if make_fx and make_fx.get_proxy_mode() is not None:
        raise ArgumentError(f"make_fx can't record a write to {what}: use kaio.torch.custom_op")
    if any(needs_grad(tensor) or has_tangent(tensor) for tensor in tensors):
        raise ArgumentError(
            f"autograd is following {what}, and would not see it being written: write under "
            "torch.no_grad() or to its .detach(), or give kaio.torch.custom_op a backward"
        )


def bump_versions(tensors: Sequence[Any]) -> None:
    """Bump the tensors' version counters, so that autograd refuses stale values that it saved."""
    if tensors:
        hooks.quick_calls().increment_version(tensors)


def _check_tensors(checks: ArrayChecks, tensors: list[ArrayVariables]) -> None:
    """Add the checks of all a call's tensors to a wrapper, with one call to torch if possible."""
    source, torch = checks.source, sys.modules["torch"]
    vectors = [tensor.is_vector for tensor in tensors]
    guards = hooks.tensor_guards([tensor.array.value for tensor in tensors], vectors)
    names = ", ".join(tensor.name for tensor in tensors)
    # The guards can reject tensors that are acceptable, so on failure check each property.
    source.lines.append(f"if not {source.refer(guards)}({names}):" if guards else "if True:")
    first = len(source.lines)
    for tensor in tensors:
        name, value = tensor.name, tensor.array.value
        source.require(f"type({name}) is {source.refer(type(value))} and not {name}.is_neg()")
        source.require(f"{name}.dtype is {source.refer(value.dtype)}")
        source.require(f"{name}.device == {source.refer(value.device)}")
        if tensor.is_vector:
            source.require(f"{name}.ndim == 1 and {name}.is_contiguous()")
    written = [tensor for tensor in tensors if tensor.array.path in checks.written]
    requires_grad = " or ".join(f"{tensor.name}.requires_grad" for tensor in written) or "False"
    untracked = f"not (({requires_grad}) and {source.refer(torch.is_grad_enabled)}())"
    source.require(f"{untracked} and not {source.refer(torch.jit.is_tracing)}()")
    source.lines[first:] = ["    " + line for line in source.lines[first:]]
    if written:  # the general path refuses writes under make_fx and forward-mode AD
        source.require(f"not {source.refer(hooks.quick_calls().count_dispatch_modes)}()")
        forward_ad = source.refer(torch.autograd.forward_ad)
        source.require(f"not {hooks.IN_FORWARD_MODE.format(forward_ad)}")
    # Otherwise the guards check `requires_grad`.
    if any(tensor.array.value.requires_grad for tensor in written):
        source.require(untracked)
    for tensor in tensors:
        _read_tensor(checks, tensor)
    increment = source.refer(hooks.quick_calls().increment_version)
    if sure := "".join(f"{t.name}, " for t in written if t.array.path not in checks.maybe_written):
        checks.effects.append(f"{increment}(({sure}))")
    if unsure := "".join(f"{t.name}, " for t in written if t.array.path in checks.maybe_written):
        in_function = source.refer(hooks.in_autograd_function)
        checks.effects.append(f"{in_function}() or {increment}(({unsure}))")


def _read_tensor(checks: ArrayChecks, item: ArrayVariables) -> None:
    source, name, nbytes = checks.source, item.name, item.nbytes
    if item.is_vector:  # nbytes takes half the time of numel()
        nbytes = source.let(f"{name}.nbytes")
        source.lines.append(f"{item.sizes[0]} = {nbytes} // {item.array.dtype.itemsize}")
    else:
        source.lines.append(f"{item.shape} = {name}.shape")
        if item.is_plain:
            source.require(f"{name}.is_contiguous()")
        else:
            source.lines.append(f"{item.strides} = {name}.stride()")
    source.lines.append(f"{item.address} = {name}.data_ptr()")
    checks.library_array(item, nbytes, "torch")

"""torch's tensors. kaio never imports torch: whoever holds a tensor already has."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio._types._dtypes import SCALAR_TYPES, ScalarType


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_compiling() -> bool:
    """Whether torch.compile is reading this very code."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def uses_cuda() -> bool:
    """Until it does it has no streams, and asking for one would make it open a GPU."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.cuda.is_initialized()


def refuse_followed(tensors: Sequence[Any], what: str) -> None:
    """Refuse to write tensors if torch is recording where their values come from."""
    torch = sys.modules["torch"]
    if torch._C._is_tracing():
        raise ArgumentError(f"torch.jit.trace can't record a write to {what}: use torch.compile")
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        raise ArgumentError(f"make_fx can't record a write to {what}: use kaio.torch.custom_op")
    forward = torch.autograd.forward_ad
    if (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)) or (
        forward._current_level >= 0
        and any(forward.unpack_dual(tensor).tangent is not None for tensor in tensors)
    ):
        raise ArgumentError(
            f"autograd is following {what}, and would not see it being written: write under "
            "torch.no_grad() or to its .detach(), or give kaio.torch.custom_op a backward"
        )


def raise_versions(tensors: Sequence[Any]) -> None:
    """Tell autograd of a write, so that it won't use values that it saved and that are now gone."""
    sys.modules["torch"]._C._increment_version(tensors)


def in_autograd_function() -> bool:
    """Whether this is within a `forward` or a `backward` that someone wrote for autograd."""
    torch = sys.modules["torch"]
    in_forward = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return in_forward or torch._C._current_graph_task_id() != -1


@functools.cache
def _element_types() -> dict[Any, ScalarType]:
    torch = sys.modules["torch"]
    named = {scalar.numpy_name: scalar for scalar in SCALAR_TYPES}
    return {getattr(torch, name): scalar for name, scalar in named.items() if hasattr(torch, name)}


def element_type(tensor: Any, what: str) -> ScalarType:
    """Return a tensor's element type, or refuse it if its memory does not hold its values."""
    dtype = _element_types().get(tensor.dtype)
    if dtype is None:
        raise ArgumentError(f"{what} has the dtype {tensor.dtype}, which kaio does not support")
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise ArgumentError(f"{what} is a sparse or nested tensor: pass a dense one")
    if tensor.is_neg():  # the conjugate bit is only ever set on complex tensors
        raise ArgumentError(
            f"{what} is a tensor with the lazy negative bit, whose memory holds the wrong sign: "
            "pass tensor.resolve_neg()"
        )
    return dtype


def address(tensor: Any, what: str) -> int:
    try:
        pointer = int(tensor.data_ptr())
    except RuntimeError:
        pointer = 0
    if not pointer and tensor.numel():
        raise ArgumentError(f"{what} is a {type(tensor).__name__} with no memory of its own")
    return pointer


def host_view(tensor: Any, what: str) -> NDArray[Any]:
    """Return a NumPy array over the memory of a CPU tensor."""
    dtype = element_type(tensor, what)
    if not tensor.is_cpu:
        raise ArgumentError(f"{what} is a tensor on {tensor.device}: pass tensor.cpu()")
    address(tensor, what)
    # torch won't hand bf16 or fp8 to NumPy, so every type goes as integers of its size.
    bits = getattr(sys.modules["torch"], f"int{dtype.bits}")
    array: NDArray[Any] = tensor.detach().view(bits).numpy().view(dtype.dtype)
    return array


def likeness_test(tensors: list[Any], unit_stride: list[bool]) -> Callable[..., bool] | None:
    """Return one quick test that as many tensors match these in all but sizes and strides.

    That covers class, dtype, device, rank, `requires_grad` and the lazy bits, and a stride of 1 for
    the vectors marked in `unit_stride`. It may also say no for reasons of its own.
    """
    return _guards(tensors, unit_stride) if _guards_work() else None


def _guards(tensors: list[Any], unit_stride: list[bool]) -> Callable[..., bool]:
    sizes = [[None] * tensor.ndim for tensor in tensors]
    strides = [[1] if unit else free for unit, free in zip(unit_stride, sizes, strict=True)]
    make = sys.modules["torch"]._C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = make(
        *tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides
    ).check
    return check


@functools.cache
def _guards_work() -> bool:
    """The guards belong to torch.compile and are private, so they must first prove themselves."""
    torch = sys.modules["torch"]
    try:
        vector = torch.empty(4, dtype=torch.float32, device="cpu")
        check = _guards([vector], [True])
        unlike = [vector[::2], vector[None], vector.view(torch.int32), torch._neg_view(vector)]
        unlike += [torch.empty(4, dtype=torch.float32, device="meta"), None]
        unlike.append(torch.empty(4, dtype=torch.float32, device="cpu", requires_grad=True))
        return check(vector[1:]) and not any(map(check, unlike))
    except Exception:
        return False


@functools.cache
def stream_reader() -> Callable[[int], int]:
    """Return the function that gives the handle of torch's current stream on a GPU."""
    torch = sys.modules["torch"]

    def public(ordinal: int) -> int:
        return int(torch.cuda.current_stream(ordinal).cuda_stream)

    # The private one builds no Stream object, and so takes a small fraction of the time.
    return getattr(torch._C, "_cuda_getCurrentRawStream", public)

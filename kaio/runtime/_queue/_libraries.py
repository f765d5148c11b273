"""The state of torch and CuPy. They are looked up in `sys.modules`, and never imported."""

import sys

from kaio._torch_hooks import imported, is_imported, quick_calls
from kaio.runtime._backends._backend import DEFAULT_STREAM, LEGACY_STREAM


def is_tensor(value: object) -> bool:
    return is_imported("torch") and isinstance(value, getattr(imported.torch, "Tensor", ()))


def is_compiling() -> bool:
    """Whether torch.compile is tracing the caller."""
    return is_imported("torch") and imported.torch.compiler.is_dynamo_compiling()


def torch_uses_cuda() -> bool:
    """Whether torch has started CUDA. Asking for its stream before that would start it."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.cuda.is_initialized()


def library_streams(ordinal: int | None) -> list[int]:
    """Return the current streams of torch and CuPy on a GPU, for those that are in use."""
    if ordinal is None:
        return []
    streams = [quick_calls().current_stream(ordinal)] if torch_uses_cuda() else []
    if cupy := sys.modules.get("cupy"):
        stream = cupy.cuda.get_current_stream(ordinal).ptr
        streams.append(DEFAULT_STREAM if stream == LEGACY_STREAM else stream)
    return streams

"""Refuses to fill a custom op's outputs with torch during a capture that would miss that work."""

import contextlib
from typing import Any

from kaio._errors import InvalidConfigError
from kaio._operators._torch._tensors import device_of, needs_dispatcher
from kaio._torch_hooks import dispatch_mode_class, quick_calls


class _OnlyEmpty(dispatch_mode_class()):  # type: ignore[misc]
    """A dispatch mode that allows only views and uninitialised allocations."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (func.is_view or "empty" in func.name()):
            raise InvalidConfigError(
                f"{self._name} fills an output with {func.name()}, which this graph would not "
                "repeat, as it is not torch's: capture with torch.cuda.graph, or make the output "
                "with torch.empty and fill it in a kernel"
            )
        return func(*args, **(kwargs or {}))


def guard_outputs(name: str, tensors: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Return the context in which a user's functions make the outputs for these tensors."""
    if any(tensor.is_cuda for tensor in tensors) and not needs_dispatcher(tensors):
        device = device_of(tensors)
        backend = device._backend
        if device._dispatcher.is_capturing() and (
            device._dispatcher.recording is not None
            or not backend.is_capturing(quick_calls().current_stream(backend.ordinal or 0))
        ):
            return _OnlyEmpty(name)
    return contextlib.nullcontext()

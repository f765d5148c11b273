"""An adapter for each library whose arrays kaio accepts. Only adapters read those arrays."""

from collections.abc import Iterable
from typing import Any

from kaio._errors import ArgumentError, type_name
from kaio.runtime._arrays._adapters import _torch
from kaio.runtime._arrays._adapters._base import Adapter
from kaio.runtime._arrays._adapters._cupy import CupyAdapter
from kaio.runtime._arrays._adapters._kaio import KaioAdapter
from kaio.runtime._arrays._adapters._numpy import NumpyAdapter
from kaio.runtime._arrays._adapters._protocols import ProtocolAdapter
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._queue._libraries import is_tensor

#: The exchange protocols come last, since the other libraries' arrays offer them too.
_ADAPTERS = KaioAdapter(), NumpyAdapter(), _torch.TorchAdapter(), CupyAdapter(), ProtocolAdapter()


def adapter_for(value: object) -> Adapter | None:
    """Return the adapter for an array, or None if the value is not one."""
    for adapter in _ADAPTERS:
        if adapter.accepts(value):
            return adapter
    return None


def adapter_of(array: object) -> Adapter:
    """Return the adapter for a value that is known to be an array."""
    adapter = adapter_for(array)
    assert adapter is not None
    return adapter


def describe_array(path: str, value: Any, what: str = "") -> ArrayDescriptor | None:
    """Describe an array, or return None if the value is not one. Errors call the array `what`."""
    if (adapter := adapter_for(value)) is None:
        return None
    array = adapter.describe(value, what or f"argument {path!r}")
    array.path, array.value = path, value
    return array


def not_an_array(path: str, value: Any) -> ArgumentError:
    return ArgumentError(
        f"argument {path!r} must be an array, but is of type {type_name(value)}: "
        "pass a kaio.Buffer, a NumPy array, or an array of torch, CuPy, JAX or numba"
    )


def report_writes(arrays: Iterable[ArrayDescriptor]) -> None:
    """Tell autograd that the tensors among these will be written, or raise if it forbids that."""
    tensors = [array for array in arrays if is_tensor(array.value)]
    for array in tensors:
        _torch.refuse_tracked([array.value], f"argument {array.path!r}")
    _torch.bump_versions([array.value for array in tensors])

"""Checks the grid, the block and the rest of a launch's configuration."""

import math
import operator
from typing import Any, NamedTuple

from kaio._errors import InvalidConfigError
from kaio.ir import Target
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._streams import Stream, stream_handle

Dims = int | tuple[int, ...]


class Setup(NamedTuple):
    """A launch's settings other than the grid. Launches on any grid share a setup's wrappers."""

    block: Dim3
    shared_bytes: int = 0
    #: The handle of the stream that was asked for.
    stream: int | None = None
    device: DeviceState | None = None
    cooperative: bool = False
    cluster: Dim3 | None = None
    dependent: bool = False


def _is_integer(value: object) -> bool:
    return not isinstance(value, bool) and hasattr(type(value), "__index__")


def as_dims(value: Any, what: str) -> Dim3:
    """Return an int or a tuple of up to three as x, y and z."""
    if type(value) is int and value >= 0:
        return value, 1, 1
    items = value if isinstance(value, tuple) else (value,)
    try:
        sizes = [operator.index(item) for item in items if _is_integer(item)]
    except TypeError:  # NumPy arrays have `__index__` even if they are not one integer
        sizes = []
    if not 1 <= len(sizes) == len(items) <= 3:
        hint = ": kaio.cdiv(a, b) divides and rounds up" if isinstance(value, float) else ""
        raise InvalidConfigError(
            f"the {what} must be an int or a tuple of one to three ints, not {value!r}{hint}"
        )
    if min(sizes) < 0:
        raise InvalidConfigError(f"the {what} {value!r} has a negative size")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def _check_axes(dims: Dim3, limits: Dim3, what: str) -> None:
    if dims[0] > limits[0] or dims[1] > limits[1] or dims[2] > limits[2]:
        axis = next(axis for axis in range(3) if dims[axis] > limits[axis])
        raise InvalidConfigError(
            f"the {what} {dims} is too large: its {'xyz'[axis]} axis can be at most {limits[axis]}"
        )


def as_grid(value: Any) -> Dim3:
    grid = as_dims(value, "grid")
    _check_axes(grid, Target.max_grid, "grid")
    return grid


def as_block(value: Any) -> Dim3:
    block = as_dims(value, "block")
    if not 1 <= math.prod(block) <= Target.max_threads:
        raise InvalidConfigError(
            f"the block {block} has {math.prod(block)} threads, "
            f"and must have 1 to {Target.max_threads}"
        )
    _check_axes(block, Target.max_block, "block")
    return block


def as_cluster(value: Any) -> Dim3:
    cluster = as_dims(value, "cluster")
    if 0 in cluster:
        raise InvalidConfigError(f"the cluster {cluster} has no blocks")
    return cluster


def as_shared_bytes(value: Any) -> int:
    if not _is_integer(value) or value < 0:
        raise InvalidConfigError(f"shared_bytes must be an int, 0 or more, not {value!r}")
    return operator.index(value)


def as_setup(
    block: Dim3,
    shared_bytes: Any,
    stream: Any,
    device: Any,
    cooperative: Any,
    cluster: Any,
    dependent: Any,
) -> Setup:
    device = None if device is None else DeviceState(device)
    if isinstance(stream, Stream):
        if device not in (None, stream.device):
            raise InvalidConfigError(f"{stream!r} can't run a launch on {device}")
        device = stream.device
    cluster = None if cluster is None else as_cluster(cluster)
    handle = None if stream is None else stream_handle(stream)
    shared_bytes = as_shared_bytes(shared_bytes)
    return Setup(block, shared_bytes, handle, device, bool(cooperative), cluster, bool(dependent))

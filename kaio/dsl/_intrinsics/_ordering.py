"""The names of memory orders and scopes, and `kaio.fence`."""

from collections.abc import Collection
from typing import Any, Literal

from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._scalar._promote import describe

Order = Literal["relaxed", "acquire", "release", "acq_rel"]
MemoryScope = Literal["block", "device", "system"]

_PTX_SCOPES = {"block": "cta", "device": "gpu", "system": "sys"}


def choice(keyword: str, given: Any, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise Refusal(
            f"the {keyword} can't be {describe(given)} here\n"
            f"Use one of {', '.join(map(repr, choices))}."
        )
    return given


def ptx_scope(scope: Any) -> str:
    return _PTX_SCOPES[choice("scope", scope, _PTX_SCOPES)]


def fence(scope: MemoryScope = "device") -> None:
    """Have other threads see this thread's earlier accesses before its later ones.

    It waits for no other thread, like CUDA's `__threadfence`.

    Args:
        scope: The threads that see the order: `"block"`, `"device"`, or `"system"`, which adds
            other GPUs and the host.

    Raises:
        CompileError: If `scope` is none of those.
    """
    builder().emit(f"fence.sc.{ptx_scope(scope)}")

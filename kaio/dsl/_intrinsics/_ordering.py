"""The words for memory ordering, and `kaio.fence`."""

from collections.abc import Collection
from typing import Any, Literal

from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._scalar._promote import describe

MemoryOrder = Literal["relaxed", "acquire", "release", "acq_rel"]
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
    """Have the threads in `scope` see this thread's earlier accesses before its later ones."""
    builder().emit(f"fence.sc.{ptx_scope(scope)}")

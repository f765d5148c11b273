"""Decides which functions are inlined, and which become subroutines that callers jump to."""

from collections import Counter
from typing import NamedTuple

from kaio._errors import PtxLoadError
from kaio.ir import Call, Function, Kernel, Switch
from kaio.ir._queries import Index
from kaio.sim._analysis._graphs import components

#: The most statements that the extra copies of one function may add up to.
_MOST_GROWTH = 1000
#: About how many statements a call costs if it is inlined, besides the callee's, and if it is not.
_COPY_SIZE, _JUMP_SIZE = 4, 30
_DEEPEST_INLINING = 40
_MOST_TARGETS = 100_000


class Plan(NamedTuple):
    #: The functions that are not inlined. Callees come before their callers.
    subroutines: list[Function]
    #: The names of the functions that can call themselves, directly or not.
    recursive: set[str]


def _require_few_targets(index: Index, kernel: Kernel) -> None:
    """Refuse a kernel whose dispatch code would be huge, as if many jumps share a long list."""
    count = sum(
        len(each.labels if isinstance(each, Switch) else index.callees(each))
        for routine in index.reachable(kernel)
        for each in routine.body
        if isinstance(each, Call | Switch)
    )
    if count > _MOST_TARGETS:
        raise PtxLoadError(
            f"{kernel.loc}: the calls and indexed jumps of {kernel.name} have {count} possible "
            f"targets in all, and the simulator allows {_MOST_TARGETS}"
        )


def plan(index: Index, kernel: Kernel) -> Plan:
    _require_few_targets(index, kernel)
    calls = {
        routine.name: [
            callee.name
            for call in routine.body
            if type(call) is Call
            for callee in index.callees(call)
            if callee.is_defined
        ]
        for routine in index.reachable(kernel)
    }
    sites = Counter(name for names in calls.values() for name in names)
    result = Plan([], set())
    sizes: dict[str, int] = {}
    depths: dict[str, int] = {}
    for names in components([kernel.name], calls.__getitem__)[:-1]:
        if len(names) > 1 or names[0] in calls[names[0]]:
            result.recursive.update(names)
        for name in names:
            function = index.functions[name]
            size = len(function.body) + sum(sizes.get(callee, _JUMP_SIZE) for callee in calls[name])
            depth = 1 + max((depths.get(callee, 0) for callee in calls[name]), default=0)
            too_much = size * (sites[name] - 1) > _MOST_GROWTH or depth > _DEEPEST_INLINING
            if too_much or name in result.recursive:
                result.subroutines.append(function)
            else:
                sizes[name], depths[name] = size + _COPY_SIZE, depth
    return result

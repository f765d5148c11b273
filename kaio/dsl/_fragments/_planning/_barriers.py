"""Keeps only those barriers between a team's accesses that no other barrier makes needless."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from kaio import ir
from kaio.dsl._core._builder import StatementList, builder
from kaio.dsl._fragments._planning import _teams as teams
from kaio.ir._targets import WARP_SIZE


class _Access(list[Any]):
    """Marks where a team has finished with some memory."""

    what: Hashable


class _Barrier(list[Any]):
    """A barrier that is needed only if an access that it `conflicts` with can come right before."""

    threads: int
    conflicts: Callable[[Any], bool]


def mark_access(what: Hashable) -> None:
    builder().body.append(marker := _Access())
    marker.what = what


def barrier_after(threads: int, conflicts: Callable[[Any], bool]) -> None:
    code = builder()
    code.body.append(marker := _Barrier())
    marker.threads, marker.conflicts = threads, conflicts
    with code.writing_to(marker):
        teams.barrier(threads)


def _walk(code: StatementList) -> Iterator[Any]:
    for each in code:
        yield from _walk(each) if type(each) is list else [each]


def drop_needless_barriers() -> None:
    body = list(_walk(builder().body))
    labels = {each.name: at for at, each in enumerate(body) if type(each) is ir.Label}
    accesses = [(at, each.what) for at, each in enumerate(body) if type(each) is _Access]
    # A barrier that is yet to be decided on can't be relied on.
    kept: set[int] = set()
    for at, each in enumerate(body):
        if type(each) is _Barrier:
            starts = [start for start, what in accesses if each.conflicts(what)]
            if at in _reached(body, labels, starts, each.threads, kept):
                kept.add(at)
            else:
                each.clear()


def _reached(
    body: list[Any], labels: dict[str, int], starts: list[int], threads: int, kept: set[int]
) -> set[int]:
    """Return the positions that a team can get to from these, with no barrier on its way."""
    seen: set[int] = set()
    while starts:
        at = starts.pop()
        while at < len(body) and at not in seen:
            seen.add(at)
            each = body[at]
            if at in kept and each.threads >= threads:
                break
            if type(each) is ir.Instr:
                if each.form.opcode == "bra":
                    starts.append(labels.get(each.operands[0].name, len(body)))  # type: ignore[union-attr]
                if not each.guard and _stops(each, threads):
                    break
            at += 1
    return seen


def _stops(instr: ir.Instr, threads: int) -> bool:
    mnemonic = instr.form.mnemonic
    if mnemonic == "bar.sync":  # with a count it is a warpgroup's
        return len(instr.operands) == 1 or threads < teams.block_threads()
    return mnemonic in ("bra", "ret") or (mnemonic == "bar.warp.sync" and threads == WARP_SIZE)

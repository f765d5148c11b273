"""Refuses a kernel in which some threads finish while others, which they worked with, go on.

A thread walks back as soon as it has finished. It would then take the gradient of what it shared
too early, and wait at other barriers than the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._core._links import Shuffle
from kaio.dsl._finish._divergence import divergence
from kaio.dsl._finish._queries import is_a, jump_target, label_positions
from kaio.dsl._gradients._dependence import Dependence, Node, reached, refusal
from kaio.dsl._gradients._regions import is_barrier
from kaio.dsl._intrinsics._collectives import CollectiveCheck
from kaio.ir._nodes import Statement


class _Flow:
    """Which statement can run after which, by their positions."""

    def __init__(self, body: Sequence[Statement]) -> None:
        labels, self.end = label_positions(body), len(body)
        self.next, self._previous = defaultdict[int, list[int]](list), defaultdict(list)
        for at, each in enumerate(body):
            is_jump = is_a(each, "bra") or is_a(each, "ret")
            if is_jump:
                self.next[at].append(labels[jump_target(each)] if is_a(each, "bra") else self.end)
            if not is_jump or getattr(each, "guard", None):
                self.next[at].append(at + 1)
            for target in self.next[at]:
                self._previous[target].append(at)

    def after(self, starts: Iterable[int]) -> set[int]:
        return reached(starts, self.next.__getitem__)

    def before(self, ends: Iterable[int], stops: Iterable[int] = ()) -> set[int]:
        """Return the positions that lead to one of the ends, through none of the stops."""
        closed = set(stops)
        return reached(set(ends) - closed, lambda at: set(self._previous[at]) - closed)


def _collectives(code: list[Any]) -> Iterator[tuple[str, int]]:
    """Yield the team of each call that a whole team must make, and its first instruction's id."""
    pending, teams = [code], list[str]()
    while pending:
        if isinstance(each := pending.pop(), list):
            teams += [each.team] if type(each) is CollectiveCheck else []
            pending += reversed(each)
        elif type(each) is ir.Instr:
            yield from ((team, id(each)) for team in teams)
            teams.clear()


def _exits(
    flow: _Flow, barriers: dict[int, ir.Instr], team: str, checked: set[int]
) -> dict[int, int]:
    """Return the branches by which a thread may miss all later barriers, each with its way out.

    The forward launch has made sure that no thread was missing at the positions in `checked`.
    """
    own = {  # no thread may miss a barrier that has a count
        at
        for at, each in barriers.items()
        if (each.form.scope == "warp") == (team == "warp")
        and (len(each.operands) == 1 or "red" in each.form.mnemonic)
    }
    stays, waits = flow.before(own), flow.before(own & flow.before([flow.end], checked), checked)
    branches = {at: ways for at, ways in flow.next.items() if not waits.isdisjoint(ways)}
    return {at: way for at, ways in branches.items() for way in ways if way not in stays}


def check_leaving(
    code: Builder, body: Sequence[Statement], active: set[Node], dependence: Dependence
) -> None:
    """`body` starts with the prologue."""
    instrs = {at: each for at, each in enumerate(body) if type(each) is ir.Instr}
    barriers = {at: each for at, each in instrs.items() if is_barrier(each)}
    if not barriers:
        return
    accesses = [
        at for at, e in instrs.items() if e.form.space == "shared" and dependence.roots(e) & active
    ]
    shuffles = (
        at
        for at, each in instrs.items()
        if type(code.links.get(id(each), (None, None))[1]) is Shuffle and each.operands[0] in active
    )
    flow, whole = _Flow(body), set(_collectives(code.body))
    has_shared, will_share = flow.after([*barriers, *accesses]), flow.before(accesses)
    has_shuffled = flow.after(shuffles)
    for team in ("block", "warp"):
        checked = {at for at, e in instrs.items() if {("block", id(e)), (team, id(e))} & whole}
        exits = _exits(flow, barriers, team, checked)
        # Whether threads agree on an exit concerns only those that took no other.
        without = [None if at in exits else each for at, each in enumerate(body)]
        varying = {e: divergence(code, without, e).varying for e in (team, "warp") if exits}
        for at, out in exits.items():
            test = instrs[at].registers()[0][0]
            is_late = at in has_shared or (at in has_shuffled and test in varying["warp"])
            if test in varying[team] and (is_late or out in will_share):
                raise refusal(
                    instrs[out if out in instrs and is_a(instrs[out], "ret") else at],
                    f"some threads may leave here between the {team}'s barriers, which the "
                    "backward can't mirror\nLet them go on to the last barrier, with an `if` "
                    f"round their work. If all threads do agree, test kaio.{team}.uniform(...).",
                )

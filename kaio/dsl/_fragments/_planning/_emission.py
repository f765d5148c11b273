"""The trace that follows a plan: it keeps the shared memory and the pipelines that are open."""

import functools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import attrs

from kaio._types._dtypes import u64
from kaio._types._signature import FragmentNote
from kaio.dsl._core._builder import StatementList, builder
from kaio.dsl._core._refusal import DoesNotFit, Retrace
from kaio.dsl._flow._state import current
from kaio.dsl._flow._steps import CountedLoop, LoopWatcher
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._arena import Arena, SmallArena
from kaio.dsl._fragments._planning._barriers import drop_needless_barriers
from kaio.dsl._fragments._planning._pipelines import (
    CopyRing,
    NotKnownEarly,
    Ring,
    TmaRing,
    stage_bytes,
)
from kaio.dsl._fragments._planning._plan import Plan, PlannedLoop, checked, make_plan
from kaio.dsl._fragments._planning._survey import Survey, site_of, written_arrays

#: The shared memory that the driver keeps for each block, and room for mbarriers.
_RESERVED_BYTES, _SPARE_BYTES = 1024, 256


def phase() -> "Survey | Emission":
    """Return what handles this kernel's fragments. The first call starts the survey."""
    if current().fragments is None:
        raise Retrace(functools.partial(Survey, _finish_survey))
    return current().fragments  # type: ignore[no-any-return]


def emission() -> "Emission":
    found = phase()
    assert isinstance(found, Emission)
    return found


def _finish_survey(survey: Survey) -> NoReturn:
    _follow(make_plan(survey, written_arrays()))


def _follow(plan: Plan) -> NoReturn:
    raise Retrace(functools.partial(Emission, plan))


class _Note(list[Any]):
    """A note in the code, so that it is discarded along with that."""

    note: FragmentNote


def note(kind: Any, text: str) -> None:
    code, marker = builder(), _Note()
    marker.note = FragmentNote(code.loc(), kind, text)
    code.body.append(marker)


def _notes(code: StatementList) -> Iterator[FragmentNote]:
    for each in code:
        if isinstance(each, list):
            yield from [each.note] if type(each) is _Note else _notes(each)


class Emission:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        #: The pipeline of each `for` loop around the point being traced, if it has one.
        self._rings: list[Ring | None] = []
        self._arenas: dict[Hashable, Arena] = {}
        #: The most stages that a loop was given without asking for them.
        self._deepest = 1

    @property
    def ring(self) -> Ring | None:
        return self._rings[-1] if self._rings else None

    def arena(self, threads: int, is_small: bool = False, use: Hashable = None) -> Arena:
        """Return a team's memory. Small exchanges have their own, which needs fewer barriers.

        A backward tells memory apart by its variable, so there each `use` gets another.
        """
        key = threads, is_small, use if builder().options.gradient else None
        if key not in self._arenas:
            self._arenas[key] = (SmallArena if is_small else Arena)(threads)
            builder().scratch.add(self._arenas[key].variable)
        return self._arenas[key]

    def _depth(self, loop: PlannedLoop) -> int:
        """Return as many stages as fit. Three will do if a second block then fits too."""
        target, arena = builder().target, self.arena(loop.loads[0].threads)

        def fitting(nbytes: int) -> int:
            room = (nbytes - self.plan.declared_bytes - _SPARE_BYTES) // arena.count - arena.top
            return min(room // stage_bytes(loop.loads), self.plan.most_stages)

        shared = fitting((target.max_shared - _RESERVED_BYTES) // 2)
        depth = 1 if target.sm < 80 else shared if shared >= 3 else fitting(target.max_shared)
        self._deepest = max(self._deepest, depth)
        return depth

    @contextmanager
    def watching(self, loop: CountedLoop) -> Iterator[LoopWatcher | None]:
        site, ring = site_of("loop"), None
        planned = self.plan.loops.get(site)
        loads = planned.loads if planned and loop.counter.dtype is not u64 else ()
        if planned and loads and (depth := loop.stages or self._depth(planned)) > 1:
            threads = loads[0].threads
            setting = loop, loads, depth, self.arena(threads), self.plan.written
            uses_tma = threads == teams.block_threads() and all(each.suits_tma for each in loads)
            ring = TmaRing(site, *setting) if uses_tma else CopyRing(*setting)
            how = "TMA" if uses_tma else "cp.async" if builder().target.sm >= 80 else "plain loads"
            names = ", ".join(dict.fromkeys(each.name for each in loads))
            note("pipeline", f"{depth} stages of {names}, by {how}")
        self._rings.append(ring)
        try:
            yield ring
        except NotKnownEarly as failure:
            assert planned
            reason = f"the place in {failure.load.name} depends on more than the loop's counter"
            rest = tuple(each for each in loads if each.site != failure.load.site)
            planned = checked(planned._replace(loads=rest, obstacles=(*planned.obstacles, reason)))
            _follow(attrs.evolve(self.plan, loops=self.plan.loops | {site: planned}))
        finally:
            self._rings.pop()
            if ring:
                ring.close()

    def finish(self) -> None:
        code = builder()
        drop_needless_barriers()
        code.fragment_notes = tuple(_notes(code.body))
        nbytes = sum(arena.finish() for arena in self._arenas.values())
        if nbytes + self.plan.declared_bytes + _SPARE_BYTES <= code.target.max_shared or not nbytes:
            return
        if self._deepest > 1:
            _follow(attrs.evolve(self.plan, most_stages=self._deepest - 1))
        refusal = DoesNotFit(
            f"the fragments need {nbytes} bytes of shared memory here, the kernel's own arrays "
            f"{self.plan.declared_bytes}, and a block of {code.target} has "
            f"{code.target.max_shared}\nUse smaller fragments, or fewer stages."
        )
        refusal.loc = max(self._arenas.values(), key=lambda each: each.size).fullest_at
        raise refusal

"""What all operations on fragments share: a survey records them, and a plan gives their layout."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import attrs

from kaio._types._dtypes import ScalarType
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value
from kaio.dsl._flow._state import current
from kaio.dsl._fragments._conversions import elements_in, in_layout
from kaio.dsl._fragments._distributed import Distributed, Formula, check_size, unknown
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._emission import Emission, note
from kaio.dsl._fragments._planning._layout import AxisMap, Layout, Shape, blocked
from kaio.dsl._fragments._planning._plan import Plan
from kaio.dsl._fragments._planning._survey import Node, Survey, Wish, site_of
from kaio.dsl._intrinsics._collectives import TeamCheck, mark_uniform
from kaio.dsl._scalar._promote import describe
from kaio.dsl._thread_arrays._array import grid_of

#: An operand, and for each of its axes the result's that corresponds to it.
Linked = tuple[Distributed, AxisMap]


def surveying() -> Survey | None:
    found = current().fragments
    return found if type(found) is Survey else None


def team_of(operands: Sequence[Distributed]) -> int:
    for each in operands:
        if each.threads != operands[0].threads:
            raise Refusal(
                f"{describe(operands[0])} and {describe(each)} are held by different teams\n"
                "Make both with one team, or store one to shared memory and load it with the other."
            )
    return operands[0].threads


class Operation:
    """One operation that the whole team makes, with the same `scalars`, to give `shape`."""

    def __init__(
        self, threads: int, shape: Shape, *what: Hashable, scalars: Iterable[Any] = ()
    ) -> None:
        found = current().fragments
        self.threads, self.shape, self.survey = threads, shape, surveying()
        self.plan: Plan | None = found.plan if type(found) is Emission else None
        self.site = site_of(threads, shape, *what) if found else None
        if self.survey:
            if self.survey.is_per_thread:
                raise Refusal(
                    "a function for single elements can't use fragments\n"
                    "Work out the fragment first, and pass it to map as another operand."
                )
            registers = [each.reg for each in scalars if type(each) is Value and each.reg]
            builder().body.append(TeamCheck(teams.team_name(threads), registers))

    @property
    def node(self) -> Node:
        assert self.survey
        return self.survey.node(self.site, self.threads, self.shape)

    def use(self, operand: Distributed, is_plain: bool = True) -> Node:
        assert self.survey and operand.instance
        return self.survey.use(operand.instance, is_plain)

    def placeholder(self, dtype: ScalarType, linked: Iterable[Linked] = ()) -> Distributed:
        """Record it in the survey, and return what stands for the result."""
        assert self.survey
        if self.node.kind == "formula":  # in an earlier trip, or pass, it had constant operands
            self.node.kind = "value"
        for operand, axes in linked:
            self.node.link(self.use(operand, self.node.kind != "transpose"), axes)
        layout, instance = Layout.copied(self.threads, self.shape), self.survey.instance(self.node)
        return Distributed(dtype, layout, (unknown(dtype),), instance=instance)

    def layout(self, otherwise: Layout | None = None) -> Layout:
        """Return the layout that the result is to have."""
        planned = self.plan.layouts.get(self.site) if self.plan else None
        return planned or otherwise or blocked(self.threads, self.shape)

    def finish(self, result: Distributed) -> Distributed:
        return in_layout(result, self.layout(result.layout))

    def announce(self, layout: Layout, dtype: ScalarType) -> None:
        """Check the size of a fragment that is new in registers, and report its layout."""
        check_size(layout, dtype)
        if self.plan:
            note("layout", f"{dtype} {layout}")

    def formula(self, dtype: ScalarType, formula: Formula) -> Distributed:
        """Return a result that is worked out where it is used, unless it has to be merged."""
        if self.survey:
            kind = self.node.kind if self.site in self.survey.nodes else "formula"
            result, self.node.kind = self.placeholder(dtype), kind
            return attrs.evolve(result, formula=formula)
        result = Distributed(dtype, Layout.copied(self.threads, self.shape), formula=formula)
        if self.plan and self.site not in self.plan.merged:
            return result
        self.announce(layout := self.layout(), dtype)
        return attrs.evolve(Distributed.of(layout, elements_in(result, layout)), formula=formula)


def as_scalar(data: Distributed) -> Value:
    """Return the one element of a fragment, which is the same in the whole team."""
    if data.instance:
        Operation(data.threads, ()).use(data)
        value = unknown(data.dtype)
    else:
        value = elements_in(data, Layout.copied(data.threads, data.shape)).flat[0]
    return mark_uniform(value, teams.team_name(data.threads))


def fixed(data: Distributed, weight: float = math.inf) -> Distributed:
    """Return a result that comes in one layout. The `weight` says how much it wants to stay so."""
    operation = Operation(data.threads, data.shape, "fixed", data.layout)
    if not operation.survey:
        return operation.finish(data)
    operation.node.wishes.append(Wish(data.layout, weight))
    return operation.placeholder(data.dtype)


def demanded(data: Distributed, layout: Layout, weight: float = math.inf) -> Distributed:
    """Return an operand in the one layout that its user takes."""
    if not data.instance:
        return in_layout(data, layout)
    Operation(data.threads, data.shape).use(data).wishes.append(Wish(layout, weight))
    return Distributed.of(layout, grid_of(data.held, ()))

"""Turns a survey into decisions: layouts, which loads go through tiles, and pipelines.

A poor plan only costs time. The code that follows it converts whatever is not laid out as needed.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

from kaio import ir
from kaio._types._dtypes import ScalarType
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._fragments._planning._layout import Layout, Shape, blocked
from kaio.dsl._fragments._planning._survey import (
    Derive,
    Node,
    Site,
    Survey,
    SurveyedLoop,
)
from kaio.dsl._fragments._planning._tilings import Tiling, choose_tiling


class Staged(NamedTuple):
    """A load that goes through a tile."""

    site: Site
    name: str
    threads: int
    dtype: ScalarType
    #: The shape of the tile, which holds the transpose if it `is_turned`.
    shape: Shape
    is_tile: bool
    is_turned: bool
    suits_tma: bool
    #: Only products use it, so it is never moved to registers.
    stays: bool
    is_reused: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class PlannedLoop(NamedTuple):
    loc: ir.Loc | None
    #: The depth that the kernel asks for, if it does.
    stages: int | None
    #: The loads to fetch early, in order.
    loads: tuple[Staged, ...]
    #: Why the others can't be.
    obstacles: tuple[str, ...]


@attrs.frozen
class Plan:
    layouts: dict[Site, Layout]
    tilings: dict[Site, Tiling]
    #: The constants and index arithmetic that have to be in registers, because they are merged.
    merged: set[Site]
    staged: dict[Site, Staged]
    loops: dict[Site, PlannedLoop]
    #: The arrays that the kernel writes, or None if any may change while it runs.
    written: frozenset[str] | None
    #: The bytes of shared memory that the kernel's own arrays take.
    declared_bytes: int
    #: The depth of a pipeline that asks for none.
    most_stages: int = 4


def make_plan(survey: Survey, written: frozenset[str] | None) -> Plan:
    graph, code = _Graph(survey), builder()
    products = [node for node in survey.nodes.values() if node.product]
    tilings = {
        node.site: choose_tiling(code.target, node.product, graph.is_chained(node))
        for node in products
        if node.product
    }
    feeding = graph.feeding(source for node in products for source in node.sources)
    demanded = {n for loop in survey.loops.values() if (loop.stages or 1) > 1 for n in loop.loads}
    staged = {
        node.site: graph.staged(node)
        for node in (*(each for each in feeding if each.load and each.load.is_tile), *demanded)
        if node.load and not _obstacle(node, written) and not code.options.gradient
    }
    graph.choose_layouts(products, tilings, staged)
    shared = {each.variable: each for each in code.declared}
    if code.dynamic_shared:  # the launch says how much that is
        shared.pop(code.dynamic_shared.name, None)
    sizes = (each.itemsize * math.prod(each.shape) for each in shared.values())
    return Plan(
        {node.site: layout for node, layout in graph.layouts.items()},
        tilings,
        {source.site for node in graph.merges for source in node.sources},
        staged,
        {site: _planned(loop, staged, written) for site, loop in survey.loops.items()},
        written,
        sum(sizes),
    )


def _obstacle(node: Node, written: frozenset[str] | None) -> str:
    assert node.load
    if written is None:
        return (
            f"{node.load.name} may change: it overlaps a written array, or the kernel has a fence"
        )
    return (
        f"the kernel writes {node.load.name}" if node.load.roots & written else node.load.obstacle
    )


def _planned(
    loop: SurveyedLoop, staged: dict[Site, Staged], written: frozenset[str] | None
) -> PlannedLoop:
    loads = [staged[node.site] for node in loop.loads if node.site in staged]
    loads = [each for each in loads if each.threads == loads[0].threads]
    obstacles = [_obstacle(node, written) for node in loop.loads if node.site not in staged]
    obstacles += [
        f"the load of {node.load.name} is inside a run-time branch or an inner loop"
        for node in loop.guarded
        if node.load
    ]
    if loop.has_exits:
        loads, obstacles = [], ["a `break` or a `return` can leave it early"]
    return checked(PlannedLoop(loop.loc, loop.stages, tuple(loads), tuple(filter(None, obstacles))))


def checked(loop: PlannedLoop) -> PlannedLoop:
    """Refuse a loop that asks for stages, and has nothing to fetch early."""
    if (loop.stages or 1) > 1 and not loop.loads and not builder().options.gradient:
        reasons = "; ".join(dict.fromkeys(loop.obstacles)) or "it loads no fragment"
        refusal = Refusal(
            f"this loop can't have {loop.stages} stages: {reasons}\n"
            "Leave out stages=, and it runs without a pipeline."
        )
        refusal.loc = loop.loc
        raise refusal
    return loop


def _reachable(starts: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> list[Node]:
    found, pending = dict[Node, None](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += following(node)
    return list(found)


class _Graph:
    def __init__(self, survey: Survey) -> None:
        nodes = self.nodes = list(survey.nodes.values())
        used = {link.operand for node in nodes for link in node.links}
        used |= {source for node in nodes for source in node.sources}
        live = (node for node in survey.merges if node.has_plain_use or node in used)
        #: The merges whose results are used. Each gives all its versions one layout.
        self.merges = [n for n in _reachable(live, lambda n: n.sources) if n.kind == "merge"]
        self.layouts: dict[Node, Layout] = {}
        self._same = defaultdict[Node, list[Node]](list)
        self._users = defaultdict[Node, list[Node]](list)
        self._neighbours = defaultdict[Node, list[tuple[Node, Derive]]](list)
        for node in self.merges:
            for source in node.sources:
                self._same[node].append(source)
                self._same[source].append(node)
        for node in nodes:
            for operand, forward, backward in node.links:
                self._users[operand].append(node)
                # A formula is worked out in whatever layout is wanted, so it ties nothing.
                if "formula" not in (node.kind, operand.kind):
                    self._neighbours[operand].append((node, forward))
                    self._neighbours[node].append((operand, backward))

    def is_chained(self, product: Node) -> bool:
        """Whether a product's result becomes the left operand of one, or the other way round."""
        products = [node for node in self.nodes if node.product]
        return any(
            product in (before, after)
            for after in products
            for before in self.feeding(after.sources[::2])
            if before.product
        )

    def feeding(self, operands: Iterable[Node]) -> list[Node]:
        """Return these, and the fragments as large that they are computed from."""

        def sources(node: Node) -> list[Node]:
            size = math.prod(node.shape)
            linked = [] if node.product else [link.operand for link in node.links]
            return [each for each in linked if 2 * math.prod(each.shape) >= size]

        return _reachable(operands, sources)

    def _views(self, node: Node) -> list[Node]:
        return _reachable([node], lambda n: (u for u in self._users[n] if u.kind == "transpose"))

    def staged(self, node: Node) -> Staged:
        load, views = node.load, self._views(node)
        assert load
        needs_registers = any(n.has_plain_use or n.escapes or self._same[n] for n in views)
        return Staged(
            node.site,
            load.name,
            node.threads,
            load.dtype,
            node.shape[::-1] if load.is_turned else node.shape,
            load.is_tile,
            load.is_turned,
            load.suits_tma,
            load.is_tile and load.has_zero_fill and not needs_registers,
            any(each.is_reused for each in views),
        )

    def choose_layouts(
        self, products: list[Node], tilings: dict[Site, Tiling], staged: dict[Site, Staged]
    ) -> None:
        """Serve the strongest wishes first, and let each spread as far as it can."""
        everything = [*self.nodes, *self.merges]
        wishes = [(wish.weight, node, wish.layout) for node in everything for wish in node.wishes]
        wishes.sort(key=lambda each: -each[0])
        fixed = [(node, layout) for weight, node, layout in wishes if weight == math.inf]
        sums = [(node, tilings[node.site].sums.resized(node.shape)) for node in products]
        operands = [
            (left, tilings[node.site].left(node.product.dtype).resized(left.shape))
            for node in products
            for left in node.sources[::2]
            if node.product and tilings[node.site].method != "multiply-adds"
            if not any(n.load and n.site not in staged for n in self.feeding([left]))
        ]
        accesses = [(node, layout) for _, node, layout in wishes]
        everything.sort(key=lambda node: -math.prod(node.shape))
        rest = [(node, blocked(node.threads, node.shape)) for node in everything]
        for node, layout in (*fixed, *sums, *operands, *accesses, *rest):
            if node.kind != "formula":
                self._spread(node, layout)

    def _spread(self, start: Node, layout: Layout) -> None:
        pending: list[tuple[Node, Layout | None]] = [(start, layout)]
        for node, found in pending:
            if found is None or node in self.layouts:
                continue
            for each in _reachable([node], self._same.__getitem__):
                self.layouts[each] = found
                pending += [(other, derive(found)) for other, derive in self._neighbours[each]]

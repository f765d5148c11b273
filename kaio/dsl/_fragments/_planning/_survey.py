"""The first trace of a kernel with fragments, which records their operations as a graph.

An operation is known by its *site*: where in the user's calls it is made, and on what. Unlike a
count, that does not depend on which loops are unrolled.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

import attrs

from kaio import ir
from kaio._types._dtypes import ScalarType
from kaio._types._signature import Overlap
from kaio.dsl._core._builder import builder, flatten
from kaio.dsl._flow._state import current
from kaio.dsl._flow._steps import CountedLoop, LoopWatcher
from kaio.dsl._fragments._planning._layout import AxisMap, Layout, Shape, inverse
from kaio.dsl._fragments._planning._tilings import Product
from kaio.ir._nodes import Statement

Site = Hashable
#: Finds one fragment's layout from another's, or gives None.
Derive = Callable[[Layout], Layout | None]

_PACKAGE = __file__.rpartition("_fragments")[0]
_TRACER = f"{_PACKAGE}_trace.py"
#: A run-time loop is taken to have this many trips.
_TRIPS = 8


def site_of(*what: Hashable) -> Site:
    places = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename != _TRACER:
        if not frame.f_code.co_filename.startswith(_PACKAGE):
            places.append(_position(frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(places), what


@functools.lru_cache(1024)
def _position(code: CodeType, offset: int) -> Hashable:
    """Return the lines and columns of a call. Its offset changes when Python specialises it."""
    return next(itertools.islice(code.co_positions(), offset // 2, None))


class Link(NamedTuple):
    """How an operand's layout and the result's follow from each other, without moving data."""

    operand: "Node"
    forward: Derive
    backward: Derive


class Wish(NamedTuple):
    layout: Layout
    #: The greatest wins. For an access it is the bytes moved.
    weight: float


@attrs.define(eq=False)
class Load:
    """What decides whether a load can go through a tile."""

    name: str
    roots: frozenset[str]
    dtype: ScalarType
    #: Why it can't, if so.
    obstacle: str
    has_zero_fill: bool
    suits_tma: bool
    #: Its shape suits a swizzled tile. Any other goes through a plain array.
    is_tile: bool
    #: Its columns are contiguous, so its tile holds the transpose.
    is_turned: bool


@attrs.define(eq=False)
class Node:
    """The fragment that a site makes, or that is merged from several paths."""

    site: Site
    threads: int
    shape: Shape
    loc: ir.Loc | None
    kind: Literal["value", "formula", "transpose", "merge"] = "value"
    links: list[Link] = attrs.Factory(list)
    wishes: list[Wish] = attrs.Factory(list)
    load: Load | None = None
    product: Product | None = None
    #: The left and right operands of a product, in turns, or the versions of a merge.
    sources: "list[Node]" = attrs.Factory(list)
    #: Whether anything but a product, a transpose or a merge uses it.
    has_plain_use: bool = False
    #: Whether it is used after the run-time loop that made it.
    escapes: bool = False
    #: Whether a fragment from here may be used more than once.
    is_reused: bool = False

    def link(self, operand: "Node", axes: AxisMap) -> None:
        """Note that these axes of this fragment correspond to the operand's."""
        ours = inverse(axes, len(self.shape))
        self.links.append(Link(operand, _picker(ours, self.shape), _picker(axes, operand.shape)))


def _picker(axes: AxisMap, shape: Shape) -> Derive:
    is_determined = all(at is not None or size == 1 for at, size in zip(axes, shape, strict=True))

    def derive(layout: Layout) -> Layout | None:
        broadcasts = (
            at is not None and layout.shape[at] == 1 < size
            for at, size in zip(axes, shape, strict=True)
        )
        return layout.picked(axes, shape) if is_determined and not any(broadcasts) else None

    return derive


@attrs.define(eq=False)
class Instance:
    """One of the fragments that a node stands for."""

    node: Node
    #: The run-time loops around it, and how many loops of any kind.
    loops: list[Any]
    depth: int
    is_used: bool = False


class Path(NamedTuple):
    """While this stays the same, every thread that started a trip is still on the way."""

    forks: int
    jumps: int
    returns: int
    loops: int

    @classmethod
    def now(cls) -> "Path":
        trace = current()
        joins = (j for f in trace.frames for j in (f.exit, *(j for o in f.loops for j in o.joins)))
        jumps = sum(len(join.edges) for join in joins)
        return cls(trace.forks, jumps, trace.frames[0].returns, len(trace.code.loops))


@attrs.define(eq=False)
class SurveyedLoop:
    loc: ir.Loc | None
    stages: int | None
    start: Path | None = None
    #: The loads that every trip makes, in order.
    loads: list[Node] = attrs.Factory(list)
    guarded: list[Node] = attrs.Factory(list)
    has_exits: bool = True

    def begin_trip(self) -> None:
        self.start, self.loads, self.guarded, self.has_exits = Path.now(), [], [], True

    def end_trip(self) -> None:
        self.has_exits = Path.now() != self.start


class Survey:
    def __init__(self, finish: "Callable[[Survey], None]") -> None:
        self.nodes: dict[Site, Node] = {}
        self.merges: list[Node] = []
        self.loops: dict[Site, SurveyedLoop] = {}
        self._open: list[SurveyedLoop] = []
        self._finish = finish
        #: Whether a function for one element is being traced.
        self.is_per_thread = False

    def finish(self) -> None:
        self._finish(self)

    def node(self, site: Site, threads: int, shape: Shape) -> Node:
        if site not in self.nodes:
            self.nodes[site] = Node(site, threads, shape, builder().loc())
        return self.nodes[site]

    def instance(self, node: Node) -> Instance:
        return Instance(node, list(builder().loops), len(current().loop_notes))

    def use(self, operand: Instance, is_plain: bool = True) -> Node:
        node, loops = operand.node, builder().loops
        node.has_plain_use |= is_plain or node.kind == "merge"
        node.escapes |= loops[: len(operand.loops)] != operand.loops
        node.is_reused |= operand.is_used or operand.depth != len(current().loop_notes)
        operand.is_used = True
        return node

    def merged(self, versions: Sequence[Instance]) -> Instance:
        first = versions[0].node
        node = Node(object(), first.threads, first.shape, None, "merge")
        node.sources = [each.node for each in versions]
        self.merges.append(node)
        return self.instance(node)

    def frequency(self) -> int:
        """Return roughly how often the code being traced runs."""
        return int(_TRIPS ** len(builder().loops))

    def loaded(self, node: Node, load: Load) -> None:
        if node.load:
            load.roots |= node.load.roots
            load.obstacle = load.obstacle or node.load.obstacle
            load.has_zero_fill &= node.load.has_zero_fill
            load.suits_tma &= node.load.suits_tma
        node.load = load
        for loop in self._open[-1:]:
            (loop.loads if Path.now() == loop.start else loop.guarded).append(node)

    @contextmanager
    def watching(self, loop: CountedLoop) -> Iterator[LoopWatcher]:
        found = self.loops[site_of("loop")] = SurveyedLoop(builder().loc(), loop.stages)
        self._open.append(found)
        try:
            yield found
        finally:
            self._open.pop()


def written_arrays() -> frozenset[str] | None:
    """Return the arrays that the kernel traced so far writes, or None if any may change."""
    code = builder()
    touches = [(i, roots) for i, roots in code.accesses.values() if i.form.space != "shared"]
    written = frozenset().union(*(roots for i, roots in touches if not i.form.removable))
    # What a kernel acquires may have been written by another kernel or by the host as it runs.
    if any(map(_acquires, flatten(code.body))) or (written and code.options.overlap is Overlap.ANY):
        return None
    return written


def _acquires(statement: Statement) -> bool:
    if type(statement) is not ir.Instr or statement.form.opcode.startswith("mbarrier"):
        return False
    modifiers = statement.form.modifiers
    is_fence = statement.form.opcode == "fence" and "proxy" not in modifiers
    return is_fence or modifiers.get("order") in ("acquire", "acq_rel")

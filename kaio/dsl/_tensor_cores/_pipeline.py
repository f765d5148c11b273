"""A ring of stages that producers fill and consumers empty, in order."""

from typing import Any, cast

import attrs

from kaio import ir
from kaio._types._dtypes import i32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value, compute, constant
from kaio.dsl._intrinsics._collectives import ALL_LANES, lane
from kaio.dsl._memory._allocate import assigned_name
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._promote import typed
from kaio.dsl._tensor_cores._mbarrier import (
    MOST_PENDING,
    MBarrier,
    declare_mbarriers,
    require_static,
)
from kaio.dsl._tensor_cores._requirements import (
    declared_cluster,
    flag,
    require_not,
    small_index,
    whole_number,
)
from kaio.dsl._tensor_cores._setup import setup
from kaio.ir._targets import WARP_SIZE

_MOST_STAGES = 64


@attrs.frozen(eq=False, repr=False)
class Pipeline(TracedObject):
    """A ring of stages that producers fill and consumers free, made by `kaio.pipeline`.

    Each thread keeps its own place in the ring.

    Attributes:
        stages: The number of stages.
        full: An mbarrier for each stage, at which its copies or its producers arrive.
    """

    public = ("acquire", "drain", "full", "release", "skip", "stages", "wait")

    stages: int
    full: MBarrier
    _empty: MBarrier
    #: The blocks whose producers write to this block's stages.
    _blocks: int
    #: For filling, taking and freeing: the next stage, and the parity of its lap.
    _places: dict[str, Value]

    def describe_in_kernel(self) -> str:
        return f"a pipeline of {self.stages} stages"

    def containers(self) -> tuple[Any, ...]:
        return (self._places,)

    def _advance(self, role: str) -> tuple[Value, Value]:
        """Return a role's stage and lap, and move it on by one."""
        stage = integers.bounded(self._places[f"{role}_stage"], 0, self.stages - 1)
        lap = integers.bounded(self._places[f"{role}_lap"], 0, 1)
        wraps = stage == self.stages - 1
        self._places[f"{role}_stage"] = integers.select(wraps, constant(0, i32), stage + 1)
        self._places[f"{role}_lap"] = integers.select(wraps, lap ^ 1, lap)
        return stage, lap

    def acquire(self, nbytes: int | None = None) -> int:
        """As a producer, wait until the next stage is free.

        Args:
            nbytes: The bytes that `tma.load` will bring to `full[stage]`. Without it, arrive there
                when the stage is filled.

        Returns:
            The number of the stage.
        """
        stage, lap = self._advance("filling")
        self._empty[stage].wait(lap ^ 1)  # the first lap waits for nothing
        if nbytes is not None:
            self.full[stage].arrive(nbytes)
        return cast(int, stage)

    def wait(self) -> int:
        """As a consumer, wait until the next stage is full.

        Returns:
            The number of the stage.
        """
        stage, lap = self._advance("taking")
        self.full[stage].wait(lap)
        return cast(int, stage)

    def release(self) -> None:
        """As a consumer, free the oldest stage that this warp holds. All its threads call this.

        Their ordinary loads from it are finished first. Any `wgmma` that reads it must have been
        waited for.
        """
        code, address = builder(), self._empty[self._advance("freeing")[0]].base
        code.emit("bar.warp.sync", ir.Imm(ALL_LANES))  # `_refill_fences` may add a fence here
        space = "shared"
        if self._blocks > 1:  # each of the first lanes tells one block
            space, block = "shared::cluster", lane() % self._blocks
            address = compute(i32, "mapa.shared::cluster.u32", address.register, block)
        tells = (lane() < self._blocks).register
        code.emit(f"mbarrier.arrive.{space}.b64", ir.Sink(), ir.Addr(address.register), guard=tells)

    def skip(self, count: int) -> None:
        """As a consumer that holds no stage, pass over stages that other consumers take.

        Before its next `wait`, something must show that those have all been filled.

        Args:
            count: How many stages.

        Raises:
            CompileError: If `count` is a negative constant.
        """
        steps = typed(small_index(count, "count"))
        require_not(steps < 0, "fault", "the number of stages to skip can't be ", steps)
        position = self._places["taking_stage"] + steps
        position = position.but(lo=0) if not position.is_constant else position
        self._places["taking_stage"] = self._places["freeing_stage"] = position % self.stages
        self._places["taking_lap"] = (self._places["taking_lap"] + position // self.stages) & 1

    def drain(self) -> None:
        """As a producer, wait until all stages are free.

        No other block signals this one afterwards, so it may exit.
        """
        places = dict(self._places)
        for _ in range(self.stages):
            self.acquire()
        self._places.update(places)


def pipeline(
    stages: int, *, consumers: int, producers: int = 1, multicast: bool = False
) -> Pipeline:
    """Declare a ring of stages, all free. The tiles that it guards are declared separately.

    Args:
        stages: The constant number of stages, from 1 to 64.
        consumers: How many *warps* of this block release each stage, from 1 to 32.
        producers: How many *threads* fill each stage.
        multicast: If True, a stage is free once the consumers of every block in the cluster have
            released it.

    Returns:
        The pipeline.

    Raises:
        CompileError: If the target is older than sm_80, the call is inside a run-time branch or
            loop, or `multicast` is set and the kernel declares no `cluster=`.
    """
    count = whole_number(stages, "stages", 1, _MOST_STAGES)
    name = assigned_name("pipeline") or "ring"
    blocks = declared_cluster("a multicast") if flag(multicast, "multicast") else 1
    threads = whole_number(producers, "producers", 1, MOST_PENDING)
    warps = whole_number(consumers, "consumers, a number of warps,", 1, WARP_SIZE)
    require_static()
    return declare_pipeline(name, count, threads, warps, blocks)


def declare_pipeline(
    name: str, count: int, producers: int, warps: int, blocks: int = 1
) -> Pipeline:
    full = declare_mbarriers(f"{name}.full", count, producers, False)
    empty = declare_mbarriers(f"{name}.empty", count, warps * blocks, False)
    (full_variable, *_), (empty_variable, *_) = setup().mbarriers[-2:]
    setup().rings[empty_variable] = full_variable
    setup().is_cluster_wide |= blocks > 1
    roles = ("filling", "taking", "freeing")
    places = {f"{role}_{part}": constant(0, i32) for role in roles for part in ("stage", "lap")}
    return Pipeline(count, full, empty, blocks, places)

"""A launch, and the waves of whole blocks that it runs in.

In a wave's lanes, blocks follow each other with no gaps. Blocks are numbered cluster by cluster.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from attrs import Factory, define

from kaio.ir import Target
from kaio.ir._targets import WARP_SIZE
from kaio.sim._memory import Memory, Storage, padded
from kaio.sim._state._clock import Clock
from kaio.sim._state._layout import Layout
from kaio.sim._state._names import Names
from kaio.sim._values import Array, Value

Part = TypeVar("Part")
Shape = tuple[int, int, int]

#: The simulator has no multiprocessors, and a target doesn't say how many a GPU has. It reports an
#: H100's, so that grids sized from them and the limit on cooperative launches are realistic.
SM_COUNT = 132


@define
class Launch:
    """What all the waves of a launch share."""

    name: str
    layout: Layout
    memory: Memory
    grid: Shape
    block: Shape
    dynamic_shared_bytes: int
    params: Storage
    serial: int
    names: Names
    #: Whether to look for races and uninitialised reads.
    checks: bool
    cluster: Shape
    #: Whether the launch named a cluster shape, even one of a single block.
    explicit_cluster: bool
    #: The simulated GPU's target, which decides how much a multiprocessor holds.
    target: Target
    #: The address of the memory that CUDA's cooperative groups use for a grid's barrier, or 0.
    workspace: int = 0
    clock: Clock = Factory(Clock)
    #: Counts the events that may have changed memory.
    changes: int = 0
    #: Counts the reads by which threads poll for one another's writes.
    polls: int = 0

    @property
    def traced(self) -> bool:
        """Whether the kernel was traced from Python, and is not from another compiler."""
        return self.names.arrays is not None

    def block_index(self, block: Value) -> tuple[Value, Value, Value]:
        """Return the coordinates in the grid of the block that has a number."""
        cluster, (x, y, z) = self.cluster, self.grid
        which, rank = divmod(block, math.prod(cluster))
        outer = coordinates(which, (x // cluster[0], y // cluster[1], z // cluster[2]))
        inner = coordinates(rank, cluster)
        x, y, z = (outer[axis] * cluster[axis] + inner[axis] for axis in range(3))
        return x, y, z


def coordinates(index: Value, shape: Shape) -> tuple[Value, Value, Value]:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


class Wave:
    """Consecutive blocks that run together, with their registers and their own memory."""

    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch = launch
        self.first_block = first_block
        self.blocks = blocks
        self.block_threads = math.prod(launch.block)
        self.block_warps = -(-self.block_threads // WARP_SIZE)
        self.warps = blocks * self.block_warps
        self.size = blocks * self.block_threads
        self.cluster_blocks = math.prod(launch.cluster)
        self.shared_bytes = launch.layout.shared_bytes(launch.dynamic_shared_bytes)
        #: The distance between two blocks' parts of the wave's shared storage.
        self.shared_stride = padded(self.shared_bytes)
        #: Register values for all lanes. Groups hold newer ones for their own lanes.
        self.registers: dict[str, Value] = {}
        #: The registers whose arrays nothing else refers to, and so may be changed in place.
        self.exclusive: set[str] = set()
        #: Values that follow from a thread's position, computed as they are first needed.
        self.fixed: dict[str, Value] = {}
        #: How many threads have not exited.
        self.living = self.size
        #: Whether stores compare old and new values, so that `launch.changes` counts only real
        #: changes. That is slow, so the livelock detector turns it on only for short periods.
        self.watched = False
        self._exited: list[Array] = []
        #: What the layers above keep for this wave, by class: its mbarriers, checks and so on.
        self._parts: dict[object, Any] = {}

    def part(self, kind: Callable[["Wave"], Part]) -> Part:
        """Return this wave's instance of a class, which is made when it is first asked for."""
        found: Part = self._parts.get(kind) or self.attach(kind(self))
        return found

    def attach(self, part: Part) -> Part:
        """Give the wave a part that only some launches have, such as the checks."""
        self._parts[type(part)] = part
        return part

    def find(self, kind: type[Part]) -> Part | None:
        """Return the part of this class, if one was attached."""
        return self._parts.get(kind)

    def note_change(self) -> None:
        self.launch.changes += 1
        self.watched = False

    @cached_property
    def shared(self) -> Storage:
        return Storage(self.blocks * self.shared_stride, self.launch.checks)

    @cached_property
    def local(self) -> Storage:
        return Storage(self.size * padded(self.launch.layout.local_bytes), self.launch.checks)

    @cached_property
    def lanes(self) -> Array:
        return np.arange(self.size)

    def cluster_of(self, lanes: Array) -> Array:
        return lanes // (self.block_threads * self.cluster_blocks)

    def per_block(self, values: Array) -> Value:
        """Turn an array with an item per block into a value."""
        return values[0] if (values == values[0]).all() else values.repeat(self.block_threads)

    def per_thread(self, values: Array) -> Value:
        """Turn an array with an item per thread of a block into a value."""
        return values[0] if (values == values[0]).all() else np.tile(values, self.blocks)

    @cached_property
    def warp_of(self) -> Array:
        first = np.arange(self.blocks) * self.block_warps
        return (first[:, None] + np.arange(self.block_threads) // WARP_SIZE).ravel()

    @cached_property
    def laneid_of(self) -> Array:
        return np.tile(np.arange(self.block_threads) % WARP_SIZE, self.blocks)

    def warp_masks(self, lanes: Array) -> Array:
        """Return, for each warp, a bit for each of its threads that is among `lanes`."""
        bits = 1 << self.laneid_of[lanes]
        return np.bincount(self.warp_of[lanes], bits, self.warps).astype(np.uint32)

    @cached_property
    def _living_masks(self) -> Array:
        threads = np.arange(self.block_threads, 0, -WARP_SIZE).clip(max=WARP_SIZE)
        return np.tile(((1 << threads) - 1).astype(np.uint32), self.blocks)

    def living_masks(self) -> Array:
        """Return, for each warp, a bit for each thread that has not exited."""
        masks = self._living_masks
        while self._exited:
            masks &= ~self.warp_masks(self._exited.pop())
        return masks

    def living_flags(self) -> Array:
        flags: Array = self.living_masks()[self.warp_of] >> self.laneid_of & 1 == 1
        return flags

    def resident_blocks(self) -> int:
        """Return how many blocks are in clusters that have not finished."""
        clusters = self.living_masks().reshape(-1, self.cluster_blocks * self.block_warps)
        return int(clusters.any(axis=1).sum()) * self.cluster_blocks

    def retire(self, lanes: Array | None) -> None:
        """Record that some lanes, or all of them, have exited."""
        if lanes is None:
            self.living = 0
        else:
            self.living -= len(lanes)
            self._exited.append(lanes)

    def close(self) -> None:
        """Drop the parts, which refer back to the wave and would wait for the garbage collector."""
        self._parts.clear()

    def name_block(self, block: int) -> str:
        return f"block {self.launch.block_index(self.first_block + int(block))}"

    def name_thread(self, lane: int) -> str:
        block, thread = divmod(int(lane), self.block_threads)
        return f"{self.name_block(block)}, thread {coordinates(thread, self.launch.block)}"

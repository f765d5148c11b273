"""A launch, and the waves of whole blocks that it runs in.

A *lane* is a thread's index in its wave: blocks follow each other, with no gaps.
"""

import math
from functools import cached_property

import numpy as np
from attrs import define

from kaio.sim._layout import Layout
from kaio.sim._memory import Memory, Storage, padded
from kaio.sim._values import Array, Value

Shape = tuple[int, int, int]

WARP = 32
#: The machine that special registers and residency limits describe.
SM_COUNT, WARPS_PER_SM, BLOCKS_PER_SM = 132, 64, 32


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
    #: Simulated nanoseconds, which are also cycles.
    time: int = 0
    cluster: Shape = (1, 1, 1)


def coordinates(index: Value, shape: Shape) -> tuple[Value, Value, Value]:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


class Wave:
    """Consecutive blocks that run together, with their registers and their own memory."""

    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch = launch
        self.first_block = first_block
        self.blocks = blocks
        self.block_threads = math.prod(launch.block)
        self.block_warps = -(-self.block_threads // WARP)
        self.warps = blocks * self.block_warps
        self.size = blocks * self.block_threads
        self.shared_bytes = launch.layout.shared_bytes(launch.dynamic_shared_bytes)
        #: Register values for all lanes. Groups hold newer ones for their own lanes.
        self.registers: dict[str, Value] = {}
        #: The registers whose arrays nothing else refers to, and so may be changed in place.
        self.exclusive: set[str] = set()
        #: Values that follow from a thread's position, computed as they are first needed.
        self.fixed: dict[str, Value] = {}
        #: How many threads have not exited.
        self.living = self.size
        #: Grows whenever memory may have changed, or the clock was read.
        self.changes = 0
        #: Whether stores must find out if they really change memory.
        self.watched = False
        self._exited: list[Array] = []

    def note_change(self) -> None:
        self.changes += 1
        self.watched = False

    @cached_property
    def shared(self) -> Storage:
        return Storage(self.blocks * padded(self.shared_bytes))

    @cached_property
    def local(self) -> Storage:
        return Storage(self.size * padded(self.launch.layout.local_bytes))

    def per_block(self, values: Array) -> Value:
        """Turn an array with an item per block into a value."""
        return values[0] if (values == values[0]).all() else values.repeat(self.block_threads)

    def per_thread(self, values: Array) -> Value:
        """Turn an array with an item per thread of a block into a value."""
        return values[0] if (values == values[0]).all() else np.tile(values, self.blocks)

    @cached_property
    def warp_of(self) -> Array:
        first = np.arange(self.blocks) * self.block_warps
        return (first[:, None] + np.arange(self.block_threads) // WARP).ravel()

    @cached_property
    def laneid_of(self) -> Array:
        return np.tile(np.arange(self.block_threads) % WARP, self.blocks)

    def warp_masks(self, lanes: Array) -> Array:
        """Return, for each warp, a bit for each of its threads that is among `lanes`."""
        bits = 1 << self.laneid_of[lanes]
        return np.bincount(self.warp_of[lanes], bits, self.warps).astype(np.uint32)

    @cached_property
    def _living_masks(self) -> Array:
        threads = np.minimum(self.block_threads - WARP * np.arange(self.block_warps), WARP)
        return np.tile(((1 << threads) - 1).astype(np.uint32), self.blocks)

    def living_masks(self) -> Array:
        """Return, for each warp, a bit for each thread that has not exited."""
        masks = self._living_masks
        while self._exited:
            masks &= ~self.warp_masks(self._exited.pop())
        return masks

    def retire(self, lanes: Array | None) -> None:
        """Record that some lanes, or all of them, have exited."""
        if lanes is None:
            self.living = 0
        else:
            self.living -= len(lanes)
            self._exited.append(lanes)

    def name_block(self, block: int) -> str:
        return f"block {coordinates(self.first_block + block, self.launch.grid)}"

    def name_thread(self, lane: int) -> str:
        block, thread = divmod(lane, self.block_threads)
        return f"{self.name_block(block)}, thread {coordinates(thread, self.launch.block)}"

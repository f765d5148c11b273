"""Special registers, and other values that follow from a thread's position."""

import math
from collections.abc import Callable

import numpy as np

from kaio.sim._memory import padded
from kaio.sim._values import Array, Value
from kaio.sim._wave import SM_COUNT, WARP, WARPS_PER_SM, Wave, coordinates

#: Fixed values are read like registers, under names that no register can have.
FIXED_PREFIX = "."
SHARED_START, LOCAL_START = ".shared", ".local"

_TIME_PER_READING = 1000

_Source = Callable[[Wave], Value]


def _of_thread(function: Callable[[Wave, Array], Array]) -> _Source:
    return lambda w: w.per_thread(function(w, np.arange(w.block_threads)).astype(np.uint32))


def _of_block(function: Callable[[Wave, Array], Array]) -> _Source:
    return lambda w: w.per_block(function(w, w.first_block + np.arange(w.blocks)).astype(np.uint32))


def _uniform(function: Callable[[Wave], int]) -> _Source:
    return lambda wave: np.uint32(function(wave))


def _block_index(wave: Wave, block: Array, axis: int) -> Value:
    return coordinates(block, wave.launch.grid)[axis]


def _rank_in_cluster(wave: Wave, block: Array) -> Value:
    width, height, _ = cluster = wave.launch.cluster
    x, y, z = (_block_index(wave, block, axis) % cluster[axis] for axis in range(3))
    return x + width * (y + height * z)


def _along(axis: int) -> dict[str, _Source]:
    def in_clusters(part: int) -> _Source:
        return _of_block(
            lambda w, b: divmod(_block_index(w, b, axis), w.launch.cluster[axis])[part]
        )

    sources = {
        "tid": _of_thread(lambda wave, thread: coordinates(thread, wave.launch.block)[axis]),
        "ntid": _uniform(lambda wave: wave.launch.block[axis]),
        "ctaid": _of_block(lambda wave, block: _block_index(wave, block, axis)),
        "nctaid": _uniform(lambda wave: wave.launch.grid[axis]),
        "clusterid": in_clusters(0),
        "nclusterid": _uniform(lambda wave: wave.launch.grid[axis] // wave.launch.cluster[axis]),
        "cluster_ctaid": in_clusters(1),
        "cluster_nctaid": _uniform(lambda wave: wave.launch.cluster[axis]),
    }
    return {f"%{name}.{'xyz'[axis]}": source for name, source in sources.items()}


_SPECIAL: dict[str, _Source] = {
    **_along(0),
    **_along(1),
    **_along(2),
    "%laneid": _of_thread(lambda _, thread: thread % WARP),
    "%warpid": _of_thread(lambda _, thread: thread // WARP),
    "%nwarpid": _uniform(lambda _: WARPS_PER_SM),
    "%smid": _of_block(lambda _, block: block % SM_COUNT),
    "%nsmid": _uniform(lambda _: SM_COUNT),
    "%lanemask_eq": _of_thread(lambda _, thread: 1 << thread % WARP),
    "%lanemask_le": _of_thread(lambda _, thread: (2 << thread % WARP) - 1),
    "%lanemask_lt": _of_thread(lambda _, thread: (1 << thread % WARP) - 1),
    "%lanemask_ge": _of_thread(lambda _, thread: -1 << thread % WARP),
    "%lanemask_gt": _of_thread(lambda _, thread: -2 << thread % WARP),
    "%dynamic_smem_size": _uniform(lambda wave: wave.launch.dynamic_shared_bytes),
    "%total_smem_size": _uniform(lambda wave: wave.shared_bytes),
    "%gridid": lambda wave: np.uint64(wave.launch.serial),
    "%cluster_ctarank": _of_block(_rank_in_cluster),
    "%cluster_nctarank": _uniform(lambda wave: math.prod(wave.launch.cluster)),
}

FIXED: dict[str, _Source] = {
    **{FIXED_PREFIX + name: source for name, source in _SPECIAL.items()},
    SHARED_START: lambda wave: wave.per_block(np.arange(wave.blocks) * padded(wave.shared_bytes)),
    LOCAL_START: lambda wave: (
        np.arange(wave.size) * padded(wave.launch.layout.local_bytes)
        if wave.size > 1
        else np.int64(0)
    ),
}

#: The position of each clock's lowest bit in the 64-bit time.
CLOCKS = dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), 0)
CLOCKS |= dict.fromkeys(("%clock_hi", "%globaltimer_hi"), 32)


def read_time(wave: Wave) -> int:
    """Time passes when it is read, so that a loop with a time-out ends and is not a deadlock."""
    wave.note_change()
    wave.launch.time += _TIME_PER_READING
    return wave.launch.time


def is_simulated(name: str) -> bool:
    return name in _SPECIAL or name in CLOCKS

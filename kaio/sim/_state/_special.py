"""Special registers, and other values that follow from a thread's position."""

import re
from collections.abc import Callable

import numpy as np

from kaio.ir import Type
from kaio.ir._targets import ARCHITECTURES, RESERVED_SHARED, WARP_SIZE
from kaio.ir.isa import SPECIAL_REGISTERS
from kaio.sim._memory import RANK_SHIFT, padded
from kaio.sim._state._wave import SM_COUNT, Wave, coordinates
from kaio.sim._values import DTYPES, Array, Value

#: Values that never change for a thread are read like registers. Their names start with this, which
#: no register's can.
FIXED_PREFIX = "."
#: Where a lane's shared and local memory start in the wave's storages.
SHARED_START, LOCAL_START = ".shared", ".local"
#: The address of a block's own shared memory, among those of its cluster.
SHARED_WINDOW = ".window"

_SHARED_UNIT, _RESERVED_IN_USE = 128, 288

_Source = Callable[[Wave], Value]


def _of_thread(function: Callable[[Wave, Array], Array]) -> _Source:
    return lambda w: w.per_thread(function(w, np.arange(w.block_threads)).astype(np.uint32))


def _of_block(function: Callable[[Wave, Array], Array]) -> _Source:
    return lambda w: w.per_block(function(w, w.first_block + np.arange(w.blocks)).astype(np.uint32))


def _uniform(function: Callable[[Wave], int]) -> _Source:
    return lambda wave: np.uint32(function(wave))


def _rank_in_cluster(wave: Wave, block: Array) -> Value:
    return block % wave.cluster_blocks


def _own_shared_bytes(wave: Wave) -> int:
    return wave.shared_bytes - wave.launch.layout.reserved_bytes


def _along(axis: int) -> dict[str, _Source]:
    def in_clusters(part: int) -> _Source:
        return _of_block(
            lambda w, b: divmod(w.launch.block_index(b)[axis], w.launch.cluster[axis])[part]
        )

    sources = {
        "tid": _of_thread(lambda wave, thread: coordinates(thread, wave.launch.block)[axis]),
        "ntid": _uniform(lambda wave: wave.launch.block[axis]),
        "ctaid": _of_block(lambda wave, block: wave.launch.block_index(block)[axis]),
        "nctaid": _uniform(lambda wave: wave.launch.grid[axis]),
        "clusterid": in_clusters(0),
        "nclusterid": _uniform(lambda wave: wave.launch.grid[axis] // wave.launch.cluster[axis]),
        "cluster_ctaid": in_clusters(1),
        "cluster_nctaid": _uniform(lambda wave: wave.launch.cluster[axis]),
    }
    return {f"%{name}.{'xyz'[axis]}": source for name, source in sources.items()}


def _zero(type_: Type) -> _Source:
    return lambda _: DTYPES[type_].type(0)


#: These read as 0: the fourth axis, performance counters, and what a driver sets only for special
#: launches.
_ZEROS = r"%(\w+\.w|pm\d.*|envreg\d+|current_graph_exec|reserved_smem_offset_\w+)"

_SPECIAL: dict[str, _Source] = {
    **{n: _zero(type_) for n, (type_, _) in SPECIAL_REGISTERS.items() if re.fullmatch(_ZEROS, n)},
    **_along(0),
    **_along(1),
    **_along(2),
    "%laneid": _of_thread(lambda _, thread: thread % WARP_SIZE),
    "%warpid": _of_thread(lambda _, thread: thread // WARP_SIZE),
    "%nwarpid": _uniform(lambda wave: ARCHITECTURES[wave.launch.target.sm].warps),
    "%smid": _of_block(lambda _, block: block % SM_COUNT),
    "%nsmid": _uniform(lambda _: SM_COUNT),
    "%lanemask_eq": _of_thread(lambda _, thread: 1 << thread % WARP_SIZE),
    "%lanemask_le": _of_thread(lambda _, thread: (2 << thread % WARP_SIZE) - 1),
    "%lanemask_lt": _of_thread(lambda _, thread: (1 << thread % WARP_SIZE) - 1),
    "%lanemask_ge": _of_thread(lambda _, thread: -1 << thread % WARP_SIZE),
    "%lanemask_gt": _of_thread(lambda _, thread: -2 << thread % WARP_SIZE),
    "%dynamic_smem_size": _uniform(lambda wave: wave.launch.dynamic_shared_bytes),
    "%total_smem_size": _uniform(
        lambda wave: -(-_own_shared_bytes(wave) // _SHARED_UNIT) * _SHARED_UNIT
    ),
    "%aggr_smem_size": _uniform(lambda wave: _own_shared_bytes(wave) + RESERVED_SHARED),
    "%envreg1": _uniform(lambda wave: wave.launch.workspace >> 32),
    "%envreg2": _uniform(lambda wave: wave.launch.workspace % (1 << 32)),
    "%reserved_smem_offset_end": _uniform(lambda _: _RESERVED_IN_USE),
    "%reserved_smem_offset_cap": _uniform(lambda _: RESERVED_SHARED),
    "%gridid": lambda wave: np.uint64(wave.launch.serial),
    "%cluster_ctarank": _of_block(_rank_in_cluster),
    "%is_explicit_cluster": lambda wave: np.bool_(wave.launch.explicit_cluster),
    "%cluster_nctarank": _uniform(lambda wave: wave.cluster_blocks),
}

FIXED: dict[str, _Source] = {
    **{FIXED_PREFIX + name: source for name, source in _SPECIAL.items()},
    SHARED_START: lambda wave: wave.per_block(np.arange(wave.blocks) * wave.shared_stride),
    SHARED_WINDOW: _of_block(lambda wave, block: _rank_in_cluster(wave, block) << RANK_SHIFT),
    LOCAL_START: lambda wave: (
        np.arange(wave.size) * padded(wave.launch.layout.local_bytes)
        if wave.size > 1
        else np.int64(0)
    ),
}

#: The position of each clock's lowest bit in the 64-bit time.
CLOCKS = dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), 0)
CLOCKS |= dict.fromkeys(("%clock_hi", "%globaltimer_hi"), 32)


def is_simulated(name: str) -> bool:
    return name in _SPECIAL or name in CLOCKS

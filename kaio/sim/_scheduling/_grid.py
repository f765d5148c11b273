"""Runs a grid as a series of waves, so that working memory does not grow with it."""

import math

from kaio._errors import BarrierError, InvalidConfigError
from kaio.ir._occupancy import occupancy
from kaio.ir._targets import WARP_SIZE
from kaio.sim._access._counters import Counters
from kaio.sim._checks._checker import Checks
from kaio.sim._checks._overlap import EarlyAccesses, Overlap
from kaio.sim._checks._races import History
from kaio.sim._memory import Storage
from kaio.sim._scheduling._decode import DecodedKernel
from kaio.sim._scheduling._scheduler import Outcome, Scheduler
from kaio.sim._state._wave import SM_COUNT, Launch, Wave

#: Enough lanes to hide the cost of each NumPy call, and few enough to stay in the cache.
WAVE_LANES = 16384
_WAVE_BYTES = 32 << 20
_SHADOW_FACTOR = 4
#: For how many rounds a wave may poll with no change to memory before others get a turn.
_PATIENCE = 32


def run_grid(
    kernel: DecodedKernel,
    launch: Launch,
    cooperative: bool,
    counters: Counters | None,
    overlap: Overlap | None,
) -> None:
    blocks, resident_limit = math.prod(launch.grid), _resident_blocks(launch)
    if cooperative and blocks > resident_limit:
        raise InvalidConfigError(
            f"a cooperative launch of {launch.name} can have {resident_limit} blocks of this size "
            f"on the simulator, not {blocks}: use a smaller grid, and loop over the data"
        )
    wave_blocks = blocks if cooperative else _blocks_per_wave(kernel, launch)
    history = History(blocks, _unchanging(launch)) if launch.checks else None
    started, room, patience = 0, resident_limit, _PATIENCE
    waiting: list[Scheduler] = []
    while started < blocks or waiting:
        # Blocks may be waiting for later ones, so start as many as a GPU would hold.
        if count := min(wave_blocks, blocks - started, room):
            wave = Wave(launch, started, count)
            if history:
                history.end_wave()
                columns = _reader_columns(kernel, launch)
                wave.attach(Checks(wave, history, columns, kernel.facts))
            if counters:
                wave.attach(counters)
            if overlap:
                wave.attach(EarlyAccesses(wave, overlap))
            started += count
            turns = [Scheduler(kernel, wave)]
            patience = _PATIENCE
        else:
            turns = [each for each in waiting if each.changes_seen != launch.changes]
            patience = _PATIENCE if turns else 2 * patience
            turns = turns or [each for each in waiting if each.outcome is Outcome.IDLE]
            if not turns:
                raise _deadlock(waiting, blocks - started)
        for scheduler in turns:
            if scheduler.outcome:
                waiting.remove(scheduler)
                room += scheduler.wave.resident_blocks()
            scheduler.run(patience)
            if scheduler.outcome is Outcome.DEADLOCKED:
                raise _deadlock([scheduler], 0)
            if scheduler.outcome is not Outcome.FINISHED:
                waiting.append(scheduler)
                room -= scheduler.wave.resident_blocks()


def _deadlock(stuck: list[Scheduler], unstarted: int) -> BarrierError:
    first = min(stuck, key=lambda scheduler: scheduler.wave.first_block)
    lines = [f"deadlock in kernel {first.wave.launch.name}: no thread can make progress"]
    lines.append(first.describe_deadlock())
    if unstarted:
        lines.append(f"{unstarted} more blocks can't start until some of these finish")
    return BarrierError("\n".join(lines))


def _unchanging(launch: Launch) -> set[Storage]:
    """Return the allocations that a kernel is known only to read."""
    storages: dict[bool, set[Storage]] = {False: set(), True: set()}
    for array in launch.names.arrays or ():
        if array.variable is None and (storage := launch.memory.find(array.start)):
            storages[array.written].add(storage)
    return storages[False] - storages[True]


def _reader_columns(kernel: DecodedKernel, launch: Launch) -> int:
    """Return the columns that shared memory's shadow needs for readers.

    If barriers can order some of a block's warps and not others, each pair of warps needs its own.
    """
    return -(-math.prod(launch.block) // (2 * WARP_SIZE)) if kernel.facts.orders_some_warps else 1


def _blocks_per_wave(kernel: DecodedKernel, launch: Launch) -> int:
    threads, layout, cluster = math.prod(launch.block), launch.layout, math.prod(launch.cluster)
    shared = layout.shared_bytes(launch.dynamic_shared_bytes)
    # Shadows take room too. It is counted even without checks, so that turning them off does not
    # change the schedule.
    shared *= _SHADOW_FACTOR * (1 + _reader_columns(kernel, launch))
    blocks = min(
        WAVE_LANES // threads, _WAVE_BYTES // max(shared + threads * layout.local_bytes, 1)
    )
    return max(blocks // cluster, 1) * cluster


def _resident_blocks(launch: Launch) -> int:
    """How many blocks the simulated GPU holds at once."""
    threads = math.prod(launch.block)
    shared = launch.layout.shared_bytes(launch.dynamic_shared_bytes)
    per_sm = occupancy(launch.target, threads, shared_bytes=shared).blocks_per_multiprocessor
    cluster = math.prod(launch.cluster)
    return SM_COUNT * max(per_sm, 1) // cluster * cluster

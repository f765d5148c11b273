"""The race checker agrees with a plain one, which keeps every access and a clock for every thread.

Set KAIO_RACE_PROGRAMS to try more programs.
"""

import os
import random

import numpy as np
import pytest

from kaio import RaceError
from tests.hardware.blocks import zeros
from tests.sim.harness import run

BLOCKS, THREADS, NBYTES = 2, 128, 4096
EVERYONE = np.arange(BLOCKS * THREADS)
T, B = EVERYONE % THREADS, EVERYONE // THREADS
START = """.shared .align 16 .b8 s[4096]; mov.u32 %r9, s; mad.lo.u32 %r0, %t, 32, %r9;
    st.shared.v2.u64 [%r0], {0, 0}; st.shared.v2.u64 [%r0+16], {0, 0}; bar.sync 0;"""


class Oracle:
    def __init__(self):
        #: For each thread, the latest step of each thread that it is ordered after.
        self.clocks = np.zeros((len(EVERYONE), len(EVERYONE)), int)
        self.accesses = []

    def synchronize(self, teams):
        self.clocks[EVERYONE, EVERYONE] = len(self.accesses)
        for team in set(teams.tolist()) - {-1}:
            self.clocks[teams == team] = self.clocks[teams == team].max(axis=0)

    def races(self, kind, threads, starts, width):
        for step, (other, theirs, their_starts, their_width) in enumerate(
            [*self.accesses, (kind, threads, starts, width)], 1
        ):
            if kind != other or kind == "st":
                mine = starts[:, None]
                overlap = (mine < their_starts + their_width) & (their_starts < mine + width)
                unordered = self.clocks[np.ix_(threads, theirs)] < step
                if (overlap & unordered & (threads[:, None] != theirs)).any():
                    return True
        return False


def barrier(choose, partial):
    """Return the PTX of a barrier, and a number for each team that it orders, or -1."""
    size = choose.choice([THREADS, 32, 64, 16] if partial else [THREADS, 32])
    if size == THREADS:
        return "bar.sync 0;", B
    if size == 64:
        return "shr.u32 %r0, %t, 6; add.u32 %r0, %r0, 1; bar.sync %r0, 64;", EVERYONE // 64
    half = "and.b32 %r0, %t, 16; shl.b32 %r0, 0xffff, %r0;"
    return half + "bar.warp.sync %r0;" if size == 16 else "bar.warp.sync -1;", EVERYONE // size


def access(choose, space, step):
    """Return the PTX of an access by a range of threads, and what the oracle needs of it."""
    kind = choose.choice(["ld", "ld", "st", "st", "red"])
    width = 4 if kind == "red" else choose.choice([2, 4, 4, 4, 4, 16])
    first = choose.choice([0, 0, 0, 32, choose.randrange(THREADS)])
    count = choose.choice([1, 16, 32, 64, THREADS, THREADS])
    flip, shift = choose.choice([0, 0, 1, 16, 32, 64]), choose.choice([0, 0, 0, 4, 5, 6, 7])
    pitch, apart = max(width, 4), choose.choice([0, 2048, 2048, 2048, 2048]) * (space == "global")
    threads = EVERYONE[(first <= T) & (first + count > T)]
    starts = ((T ^ flip) >> shift) * pitch + B * (NBYTES if space == "shared" else apart)
    address = "add.u32 %r0, %r0, %r9;" if space == "shared" else "mad.wide.u32 %d0, %r0, 1, %a0;"
    place = "[%r0]" if space == "shared" else "[%d0]"
    type_, value = {2: ("u16", "%r1"), 4: ("u32", "%r1"), 16: ("v4.u32", "{%r1, %r2, %r3, %r4}")}[
        width
    ]
    operands = f"{value}, {place}" if kind == "ld" else f"{place}, {value}"
    # No two stores have the same value in any pair of bytes.
    values = " ".join(
        f"mad.lo.u32 %r{n}, %i, 0x10001, {(step + 1) * 0x1000100};" for n in range(1, 5)
    )
    ptx = f"""xor.b32 %r0, %t, {flip}; shr.u32 %r0, %r0, {shift}; mul.lo.u32 %r0, %r0, {pitch};
    mad.lo.u32 %r0, %b, {apart}, %r0; {address} {values}
    sub.u32 %r5, %t, {first}; setp.lt.u32 %p0, %r5, {count};
    @%p0 {kind}.{space}{".add" * (kind == "red")}.{type_} {operands};"""
    return ptx, (kind, threads, starts[threads], width)


def programs(seed):
    """Return a program with no race, and some last steps that each give it one."""
    choose, oracle, lines = random.Random(seed), Oracle(), [START]
    space, partial = choose.choice(["shared", "global"]), choose.random() < 0.5
    for _ in range(choose.randrange(3, 20)):
        if choose.random() < 0.25:
            ptx, teams = barrier(choose, partial)
            oracle.synchronize(teams)
            lines.append(ptx)
            continue
        ptx, made = access(choose, space, len(oracle.accesses))
        if not oracle.races(*made):
            oracle.accesses.append(made)
            lines.append(ptx)
    endings = [access(choose, space, len(oracle.accesses)) for _ in range(8)]
    alone = Oracle()
    subtle = [ptx for ptx, made in endings if oracle.races(*made) and not alone.races(*made)]
    return "\n".join(lines), subtle[:3]


def is_reported(body):
    try:
        run(body, zeros(NBYTES // 4), grid=BLOCKS, block=THREADS)
    except RaceError:
        return True
    return False


@pytest.mark.sim
def test_random_programs_are_reported_exactly_when_they_race():
    count, races, wrong = int(os.environ.get("KAIO_RACE_PROGRAMS", "120")), 0, []
    for seed in range(count):
        sound, endings = programs(seed)
        races += len(endings)
        wrong += [(seed, "false report")] * is_reported(sound)
        wrong += [(seed, "missed") for ending in endings if not is_reported(sound + ending)]
    assert races > count
    assert wrong == []

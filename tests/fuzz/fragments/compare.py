"""Runs a program both ways, with the layouts that kaio plans or with random ones."""

import contextlib
import linecache
import math
import os
import random
from unittest import mock

import numpy as np

import kaio
from kaio.dsl._fragments._planning import _plan
from kaio.dsl._fragments._planning._layout import Axis, Digit, Layout, primes
from tests.fuzz.fragments import reference
from tests.fuzz.fragments.programs import DTYPES, MOST_PER_THREAD, generate

_INDEX = {"block": lambda: 0, "warp": kaio.warp.index, "warpgroup": kaio.warpgroup.index}


def random_layout(choices, threads, shape):
    """Give each digit of a thread's number to any axis, above any run of registers, or to none."""
    parts = [(math.prod(primes(threads)[:at]), size) for at, size in enumerate(primes(threads))]
    for _ in range(20):
        choices.shuffle(parts)
        reached, found = [1] * len(shape), [[] for _ in shape]
        for stride, size in parts:
            at = choices.randrange(len(shape))
            weight = reached[at] * choices.choice([1, 1, 1, 1, 2, 3, 4])
            if weight < shape[at] and choices.random() < 0.9:
                found[at].append(Digit(weight, size, stride))
                reached[at] = weight * size
        layout = Layout(threads, tuple(map(Axis, shape, map(tuple, found))))
        if math.prod(layout.counts) <= 2 * MOST_PER_THREAD:
            return layout
    return None


def random_layouts(seed):
    choices, spread = random.Random(seed), _plan._Graph._spread

    def at_random(graph, start, layout):
        if choices.random() < 0.7:
            layout = random_layout(choices, start.threads, start.shape) or layout
        # Without its neighbours, a layout spreads only to what is merged with this fragment.
        neighbours = {start: []} if choices.random() < 0.3 else {}
        with mock.patch.dict(graph._neighbours, neighbours):
            spread(graph, start, layout)

    return mock.patch.object(_plan._Graph, "_spread", at_random)


def _function(program, name, **scope):
    linecache.cache[name] = len(program.source), None, program.source.splitlines(True), name
    scope |= {each: getattr(kaio, each) for each in DTYPES} | {"np": np, "__name__": "program"}
    exec(compile(program.source, name, "exec"), scope)
    return scope["program"]


def differences(program, seed, is_forced):
    """Return the names of the outputs that the kernel gets wrong, on the current device."""
    name = f"<fragments {seed}>"
    expected = {key: each.copy() for key, each in program.arrays.items()}
    for me in range(program.teams):
        scope = {"team": reference.TEAM, "kaio": reference.KAIO, "own_team": lambda me=me: me}
        _function(program, name, **scope)(*program.numbers, **expected)
    team, block = getattr(kaio, program.team), program.threads * program.teams
    function = _function(program, name, team=team, kaio=kaio, own_team=_INDEX[program.team])
    found = {key: each.copy() for key, each in program.arrays.items()}
    with random_layouts(seed) if is_forced else contextlib.nullcontext():
        kaio.kernel(block=block)(function)[1, block](*program.numbers, **found)
    return [key for key in found if not np.array_equal(found[key], expected[key])]


def run(job):
    seed, device = job
    os.environ["KAIO_DEVICE"] = device
    try:
        wrong = differences(generate(seed), seed, is_forced=seed % 2 == 1)
    except kaio.KaioError as error:
        is_large = isinstance(error, kaio.CompileError) and error._does_not_fit
        return seed, device, "too large" if is_large else "error", str(error)
    return seed, device, "wrong" if wrong else "right", ", ".join(wrong)

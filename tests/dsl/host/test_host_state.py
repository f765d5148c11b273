"""What a kernel does with the host's state is right for every thread and launch, or is refused."""

import collections
import contextvars
import csv
import datetime
import fractions
import functools
import heapq
import importlib
import io
import itertools
import logging
import os
import pathlib
import queue
import random
import re
import secrets
import statistics
import struct
import sys
import time
import types
import uuid

import numpy as np
import pytest

import kaio
from tests.dsl.host.test_captures import reading, result_of

RNG = np.random.default_rng(0)
COUNT = 0


def refused(function, match):
    with pytest.raises(kaio.CompileError, match=match):
        result_of(reading(function)[0])


def untraced(function):
    return functools.lru_cache(maxsize=0)(function)


def without_source(text, **names):
    return eval(f"lambda: {text}", names)


def _in_a_class_body():
    class Noise:
        value = random.random()

    return Noise.value


@pytest.mark.parametrize(
    "draw",
    [
        random.random,
        _in_a_class_body,
        lambda: eval("draw()", {"draw": random.random}),
        lambda: random.choice([1, 2]),
        lambda: random.Random().random(),
        lambda: random.SystemRandom(1).random(),
        lambda: random.seed(0),
        lambda: np.random.rand(),
        lambda: np.random.seed(0),
        lambda: RNG.normal(),
        lambda: np.random.default_rng().random(),
        lambda: np.random.default_rng(RNG).random(),
        lambda: np.random.Generator(np.random.PCG64()).random(),
        lambda: secrets.randbelow(9),
        lambda: os.urandom(1)[0],
        lambda: uuid.uuid4().int % 9,
        lambda: statistics.NormalDist().samples(1)[0],
        lambda: next(iter(random.random, None)),
        lambda: np.vectorize(lambda _: np.random.rand())(0),
        untraced(lambda: RNG.random()),
        untraced(lambda: secrets.randbits(8)),
        untraced(lambda: np.random.default_rng().random()),
        without_source("draw()", draw=random.random),
        without_source("rng.random()", rng=RNG),
        without_source("np.random.rand()", np=np),
    ],
)
def test_random_numbers_are_refused(draw):
    refused(draw, "kaio.random")


def test_torchs_random_numbers():
    torch = pytest.importorskip("torch")
    generator = torch.Generator()
    for draw in (
        lambda: torch.rand(1),
        lambda: torch.empty(1).uniform_(),
        lambda: torch.nn.functional.dropout(torch.ones(1)),
        lambda: torch.normal(0.0, 1.0, (1,), generator=generator),
    ):
        refused(lambda draw=draw: draw().item(), "kaio.random")

    def seeded():
        return torch.rand(1, generator=torch.Generator().manual_seed(1)).item()

    assert result_of(reading(seeded)[0]) == seeded()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.Random(3).randint(0, 99),
        lambda: np.random.default_rng(3).random(4)[1],
        lambda: np.random.RandomState(seed=3).rand(),
        lambda: np.random.Generator(np.random.PCG64(3)).normal(),
        functools.cache(lambda: np.random.rand()),
    ],
)
def test_numbers_that_are_the_same_in_python_too(draw):
    assert result_of(reading(draw)[0]) == draw()


@pytest.mark.parametrize(
    "read",
    [
        time.time,
        lambda: time.perf_counter_ns(),
        lambda: datetime.datetime.now().second,
        lambda: datetime.date.today().day,
        untraced(lambda: time.monotonic()),
        untraced(lambda: datetime.datetime.now().second),
        without_source("now()", now=time.time),
    ],
)
def test_clocks_are_refused(read):
    refused(read, "time at which the kernel was compiled")


def test_files_are_not_read(tmp_path):
    (path := tmp_path / "scale").write_text("2")
    with path.open() as file:
        for read in (
            lambda: int(open(path).read()),  # noqa: PTH123
            lambda: int(path.read_text()),
            lambda: int(path.open().read()),
            lambda: float(np.loadtxt(path)),
            lambda: os.path.getsize(path),  # noqa: PTH202
            lambda: int(file.read()),
            lambda: int(next(file)),
            untraced(lambda: int(file.read())),
            untraced(lambda: int(pathlib.Path(path).read_text())),
        ):
            refused(read, "outside the kernel")
        assert file.tell() == 0


def _bump():
    global COUNT
    COUNT += 1
    return COUNT


class Tally:
    count = 0

    def __init__(self):
        self.rows = [[]]

    def add(self):
        self.rows[0].append(1)


def _bump_the_class():
    Tally.count += 1


def _in_a_branch(change):
    def run():
        if kaio.thread_idx.x == 1:
            change()
        return 0

    return run


def _written(file):
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "change", "look"),
    [
        (io.StringIO, lambda s: s.write("a"), _written),
        (io.StringIO, lambda s: csv.writer(s).writerow("a"), _written),
        (io.StringIO, lambda s: untraced(lambda: s.write("a"))(), _written),
        (queue.Queue, lambda s: s.put(1), lambda s: s.qsize()),
        (queue.SimpleQueue, lambda s: s.put(1), lambda s: s.qsize()),
        (itertools.count, next, repr),
        (itertools.count, lambda s: next(itertools.islice(s, 2)), repr),
        (
            lambda: iter([1, 2]),
            lambda s: list(zip(s, "a", strict=False)),
            lambda s: s.__length_hint__(),
        ),
        (collections.UserList, lambda s: s.append(1), len),
        (collections.ChainMap, lambda s: s.setdefault(1, 1), len),
        (lambda: contextvars.ContextVar("v"), lambda s: s.set(1), lambda s: s.get(0)),
        (list, lambda s: heapq.heappush(s, 1), len),
        (Tally, lambda s: functools.cache(Tally.add)(s), lambda s: len(s.rows[0])),
        (Tally, lambda _: HIDDEN_BUMP(), lambda _: COUNT),
        (Tally, lambda _: HIDDEN_CLASS_BUMP(), lambda _: Tally.count),
        (Tally, lambda _: os.putenv("KAIO_NEVER_SET", "1"), id),
        (lambda: logging.getLogger("kaio.test"), lambda s: s.info("here"), id),
    ],
)
def test_the_hosts_objects_are_not_changed_under_run_time_control(make, change, look):
    state = make()
    before = look(state)
    refused(_in_a_branch(lambda: change(state)), "run-time branch")
    assert look(state) == before


HIDDEN_BUMP, HIDDEN_CLASS_BUMP = untraced(_bump), untraced(_bump_the_class)


def test_code_without_source_changes_nothing_under_run_time_control():
    module = types.ModuleType("tally")
    module.rows = [[]]
    refused(_in_a_branch(without_source("m.rows[0].append(1)", m=module)), "run-time branch")
    assert module.rows == [[]]


def _count():
    return (n for n in range(9))


@pytest.mark.parametrize(
    ("make", "change", "look"),
    [
        (io.StringIO, lambda s: s.write("a"), lambda s: s.tell()),
        (queue.Queue, lambda s: s.put(1), lambda s: s.qsize()),
        (queue.Queue, lambda s: s.put(1), lambda s: s.unfinished_tasks),
        (queue.SimpleQueue, lambda s: s.put(1), lambda s: s.qsize()),
        (lambda: random.Random(1), lambda s: s.random(), lambda s: s.random()),
        (lambda: np.random.default_rng(1), lambda s: s.random(), lambda s: s.random()),
        (itertools.count, next, next),
        (
            lambda: (it := _count(), itertools.islice(it, 5)),
            lambda s: next(s[1]),
            lambda s: next(s[0]),
        ),
        (
            lambda: (it := iter((1, 2)), itertools.chain(it)),
            lambda s: next(s[0]),
            lambda s: next(s[1]),
        ),
    ],
)
def test_the_kernels_own_objects_that_no_snapshot_holds(make, change, look):
    def straight():
        state = make()
        change(state)
        return look(state)

    def branching():
        state = make()
        if kaio.thread_idx.x == 1:
            change(state)
        return look(state)

    def looping():
        state = make()
        for _ in kaio.range(2):
            change(state)
        return 0

    assert result_of(reading(straight)[0]) == straight()
    refused(branching, "run-time branch|on what happens")
    refused(looping, "run-time branch|on what happens")


def test_the_kernels_own_tensor():
    torch = pytest.importorskip("torch")

    def branching():
        tensor = torch.zeros(1)
        if kaio.thread_idx.x == 1:
            tensor.add_(1)
        return tensor.item()

    refused(branching, "run-time branch")


def test_an_iterator_after_a_loop_was_traced_again():
    def nest():
        numbers, rows, total = itertools.count(), list(range(50)), 0
        for i in range(50):
            first = rows[i] + next(numbers)
            for j in range(50):
                total += first + j * 0
        return total

    try:
        assert result_of(reading(nest)[0]) == nest()
    except kaio.CompileError as error:
        assert "iterator" in str(error)


def test_a_library_can_be_asked_under_run_time_control():
    pattern, layout, poly = re.compile("a+"), struct.Struct("<H"), np.poly1d([2, 1])
    path, third = pathlib.PurePath("a/bc"), fractions.Fraction(1, 3)

    def ask():
        own = np.poly1d([1, 1])
        if kaio.thread_idx.x == 0:
            found = len(pattern.match("aa").group()) + layout.unpack(b"\3\0")[0] + int(poly(own(1)))
            return found + len(path.with_suffix(".d").name) + third.limit_denominator(9).denominator
        return int(own(0)) + np.finfo(np.float32).bits

    assert result_of(reading(ask)[0]) == 2 + 3 + 5 + 4 + 3


def test_a_kernel_that_depends_on_its_own_effects_is_refused():
    stack, log, numbers, jobs = [1, 2, 3], [], itertools.count(), queue.Queue()
    jobs.put(1)
    for read in (_bump, HIDDEN_BUMP, stack.pop, lambda: log.append(1) or len(log)):
        refused(read, "each thread and launch would need other code")
    for read in (lambda: next(numbers), jobs.get, lambda: jobs.put(2) or jobs.qsize()):
        refused(read, "comes from outside the kernel")
    assert next(numbers) == 0 and jobs.get() == 1


def test_effects_that_change_no_result_happen_once():
    memo, file, jobs, traces = {}, io.StringIO(), queue.Queue(), 0

    def remembered():
        nonlocal traces
        traces += 1
        if "key" not in memo:
            memo["key"] = 7
        return memo["key"]

    kernel, compiles = reading(remembered)
    assert [result_of(kernel), result_of(kernel), len(compiles), traces] == [7, 7, 1, 1]

    @kaio.kernel
    def reports(out):
        file.write("a")
        jobs.put(1)
        logging.getLogger("kaio.test").debug("compiling")

    result_of(reports)
    result_of(reports)
    assert (file.getvalue(), jobs.qsize()) == ("a", 1)


def test_what_a_librarys_object_holds_is_watched(monkeypatch):
    variable, items, jobs = contextvars.ContextVar("scale"), collections.UserList(), queue.Queue()
    for read, change in (
        (lambda: variable.get(0), lambda: variable.set(1)),
        (lambda: len(items), lambda: items.append(0)),
        (jobs.qsize, lambda: jobs.put(0)),
        (
            lambda: int(os.getenv("KERNEL_SCALE", "0")),
            lambda: monkeypatch.setenv("KERNEL_SCALE", "1"),
        ),
    ):
        kernel, _ = reading(read)
        assert result_of(kernel) == 0
        change()
        assert result_of(kernel) == 1


LIBRARY = """
import random, types
import numpy as np

SETTINGS, OPTIONS, TABLE, CACHE, LOG = {"a": 1}, types.SimpleNamespace(b=1), np.ones(2), {}, []

def _inner():
    return SETTINGS["a"] * OPTIONS.b * TABLE[0]

def scale():
    return CACHE.setdefault("one", 1) * _inner()

def record():
    LOG.append(1)
    return len(LOG)

class Sampler:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def draw(self):
        return self.rng.random()

def noise():
    return random.random()
"""


def test_an_installed_package(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    library = importlib.import_module("installed_library")
    del sys.modules["installed_library"]
    monkeypatch.setitem(sys.modules, "installed_library", library)  # until the test ends
    kernel, compiles = reading(lambda: library.scale() if kaio.thread_idx.x == 0 else 0.0)
    assert [result_of(kernel), result_of(kernel), len(compiles)] == [1, 1, 1]
    library.SETTINGS["a"] = 2
    assert result_of(kernel) == 2
    library.OPTIONS.b = 3
    assert result_of(kernel) == 6
    library.TABLE[0] = 5
    assert result_of(kernel) == 30
    refused(_in_a_branch(library.record), "run-time branch")
    assert library.LOG == []
    refused(library.record, "other code")
    refused(library.noise, "kaio.random")
    refused(lambda: library.Sampler(None).draw(), "kaio.random")
    assert result_of(reading(lambda: library.Sampler(1).draw())[0]) == library.Sampler(1).draw()


def test_what_a_class_body_and_eval_read_is_watched():
    options = types.SimpleNamespace(scale=1, table=np.ones(500))

    def read():
        class Scaled:
            value = options.scale

        return Scaled.value * eval("o.table[0]", {"o": options})

    kernel, _ = reading(read)
    assert result_of(kernel) == 1
    options.scale = 2
    assert result_of(kernel) == 2
    options.table.fill(3)
    assert result_of(kernel) == 6

"""The work of tracing grows linearly with a kernel's variables, nesting and windows."""

import ast
import collections
import dataclasses
import itertools
import runpy
from unittest import mock

import numpy as np
import pytest

import kaio
from kaio import f16, i32
from kaio.dsl._flow._carry import RunTimeLoop
from kaio.dsl._host._containers import VARIABLES
from kaio.dsl._rewrite import _source
from tests.dsl.oracle import agrees, assert_same, launch

X = np.array([3, -1, 4, 1, -5, 9, 2, 6], np.float32)


@pytest.fixture
def define(tmp_path):
    """Make a function of `x` and `n` from the lines of its body."""
    numbers = itertools.count()

    def make(lines):
        path = tmp_path / f"kernel{next(numbers)}.py"
        head = "import collections\nfrom kaio import Array, f32, i32\n"
        head += "def kernel(x: Array[f32], n: i32):\n"
        path.write_text(head + "".join(f"    {line}\n" for line in lines))
        return runpy.run_path(str(path))["kernel"]

    return make


def assert_like_python(function, x, n):
    want = x.copy()
    function(want, n)
    assert_same(launch(function, x, n, fma=False)[0], want)


def counting_passes():
    return mock.patch.object(RunTimeLoop, "_pass", autospec=True, side_effect=RunTimeLoop._pass)


def passes(function):
    with counting_passes() as counted:
        kaio.kernel(function).ptx("sm_90")
    return counted.call_count


def branches(count):
    yield from (f"v{k} = x[{k % 8}]" for k in range(count))
    yield from (f"if v{(7 * k + 1) % count} > 2: v{k} -= 1" for k in range(count))
    yield from (f"x[{k % 8}] += v{k}" for k in range(count))


def test_a_branch_reads_few_of_many_variables(define):
    function, real, read = define(branches(400)), VARIABLES.read, []

    def counted(container):
        read.append(len((contents := real(container))[1]))
        return contents

    with mock.patch.object(VARIABLES, "read", counted):
        kaio.kernel(function).ptx("sm_90")
    assert sum(read) < 400 * 100
    assert_like_python(function, X, 0)


def test_few_closures_are_compiled_among_all_of_many_variables(define):
    closures = []

    def counted(tree, *args, **kwargs):
        closures.append(sum(type(node) is ast.Lambda for node in ast.walk(tree)))
        return compile(tree, *args, **kwargs)

    with mock.patch.object(_source, "compile", counted, create=True):
        kaio.kernel(define(branches(400))).ptx("sm_90")
    assert max(closures) < 200 < sum(closures)


def test_a_long_function_keeps_its_jumps_closures_and_error_lines(define):
    lines = [f"v{k} = x[{k % 8}]" for k in range(80)]
    lines += ["def bump():", "    nonlocal v3", "    v3 += v79", "for i in range(n):"]
    lines += [f"    v{k} += i" for k in range(70)]
    lines += ["    if i == 1: continue", "    if (v5 := v5 + 1) > 20: break", "    bump()"]
    lines += ["x[0], x[1] = v3, v5", "if n > 4: return", "x[2] = v69"]
    for n in (3, 8):
        assert_like_python(define(lines), X, n)
    with pytest.raises(kaio.CompileError, match=rf"py:{len(lines) + 5}: v1 is used before it is"):
        launch(define([*lines, "del v1", "x[3] = v1"]), X, 1)


NESTS = {
    "for": (["for i{d} in range(n):"], []),
    "totals": (["t{d} = 0.0", "for i{d} in range(n):"], ["t{d} += x[{d} % 8]", "x[1] = t{d}"]),
    "while": (["i{d} = 0", "while i{d} < n:"], ["i{d} += 1"]),
    "while True": (["while True:"], ["if c >= n: break"]),
    "lists": (["for i{d} in range(n):"], ["pair = [pair[1], s]"]),
    "views": (["for i{d} in range(n):"], ["view = view[c % 1:]"]),
}


def nest(kind, depth):
    before, after = NESTS[kind]
    yield "s, c, pair, view = 0.0, 0, [0.0, 0.0], x[1:]"
    for d in range(depth):
        yield from ("    " * d + line.format(d=d) for line in before)
    yield "    " * depth + "s += view[c % 7]; c += 1"
    for d in reversed(range(depth)):
        yield from ("    " * (d + 1) + line.format(d=d) for line in after)
    yield "x[0] = s + pair[0]"


@pytest.mark.parametrize("kind", NESTS)
def test_each_loop_of_a_nest_takes_a_few_passes(define, kind):
    assert passes(define(nest(kind, 18))) <= 6 * 18
    assert_like_python(define(nest(kind, 5)), X, 2)


@pytest.mark.parametrize("where", [1, 16])
def test_a_mistake_in_or_after_a_deep_nest_is_found_in_few_passes(define, where):
    function = define([*list(nest("for", 15))[:-1], "    " * (where - 1) + "x[0] = x[0.5]"])
    with counting_passes() as counted, pytest.raises(kaio.CompileError, match="integer"):
        kaio.kernel(function).ptx("sm_90")
    assert counted.call_count < 2000


@agrees([1.0, 2.0, 3.0], out="float32")
def test_an_inner_loop_divides_by_the_outer_one_s_count(x, out):
    count, total = 0, 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            if i > 0:
                total += x[j] * (1 / count)
        count += 1
    out[0] = total


def test_what_an_inner_loop_computes_from_a_narrow_float_stays_narrow():
    def kernel(x):
        scale, last = 0.5, 0.0
        for _ in range(len(x)):
            last = 0.0
            for v in x:
                last = scale * i32(v)
            scale, last = f16(x[0]), 0.0 if last.dtype is not f16 else last
        x[0] = last * 0.1

    assert launch(kernel, X)[0][0] == np.float16(18) * np.float16(0.1)


WINDOWS = {
    "list": ["w = [0.0] * {n}", "for v in x: w = [v] + w[:-1]"],
    "in place": ["w = [0.0] * {n}", "for v in x: w.append(v); w.pop(0)"],
    "tuple in a branch": ["w = (0.5,) * {n}", "for v in x:", "    if v > 0: w = (v,) + w[:-1]"],
    "decaying": ["w = [0.0] * {n}", "for v in x: w = [v] + [u * 0.5 for u in w[:-1]]"],
    "of one value": ["w = [x[0]] * {n}", "for v in x: w = [v] + [u * 0.5 for u in w[:-1]]"],
    "integers": ["w = collections.deque(range({n}), {n})", "for v in x: w.append(i32(v))"],
    "counts": ["w = [0] * {n}", "for k in range(n): w = [k] + w[:-1]"],
    "pairs": [
        "p = [[0.0, 0] for _ in range({n})]",
        "for k in range(n): p = [[x[k], k]] + p[:-1]",
        "w = [a * b for a, b in p]",
    ],
}


@pytest.mark.parametrize("kind", WINDOWS)
def test_a_window_takes_as_many_passes_at_any_length(define, kind):
    def window(n):
        lines = [line.format(n=n) for line in WINDOWS[kind]]
        return define([*lines, "for k, v in enumerate(w): x[k] = v"])

    assert passes(window(150)) == passes(window(30))
    assert_like_python(window(20), np.tile(X, 3), 24)


def test_a_window_past_the_limit_is_refused_before_it_is_traced(define):
    function = define([line.format(n=40_000) for line in WINDOWS["list"]])
    with counting_passes() as counted, pytest.raises(kaio.CompileError, match="32,768 slots"):
        kaio.kernel(function).ptx("sm_90")
    assert counted.call_count <= 4


@dataclasses.dataclass
class Filter:
    window: list
    phase: float = 0.0


@agrees(list(range(2**30, 2**30 + 40)), out="float64")
def test_a_window_s_type_does_not_spread_to_its_neighbours(x, out):
    a = b = c = d = e = f = g = total = unchanged = 0
    floats = Filter(collections.deque([0.0] * 12, 12))
    for v in x:
        total += int(g)
        a, b, c, d, e, f, g = v, a, b, c, d, e, f
        unchanged *= 2
        floats.window.append(np.float32(v))
        floats.phase += 0.1
    out[0], out[1], out[2], out[3] = total, floats.phase, floats.window[0], (7, 8)[unchanged]

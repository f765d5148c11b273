"""Random programs must give what CPython gives. `python -m tests.fuzz` runs many more."""

import operator
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from tests.fuzz import edges, oracle
from tests.fuzz.compare import compare
from tests.fuzz.programs import generate
from tests.fuzz.shrink import shrink


@pytest.mark.parametrize(
    ("wild", "count", "most_refused"), [(False, 40, 2), (True, 30, 13)], ids=["rules", "wild"]
)
def test_programs_agree_with_python(wild, count, most_refused):
    refusals = {}

    # A smaller seed is no smaller program, so the shrinking is left to `shrink`.
    @seed(1)
    @settings(max_examples=count, deadline=None, database=None, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def check(number):
        program = generate(number, wild)
        outcome = compare(program, os.environ["KAIO_DEVICE"])
        if outcome.verdict == "refused":
            refusals[number] = outcome.detail
        if outcome.verdict == "wrong":
            small = shrink(program, lambda each: compare(each)[:2] == outcome[:2], seconds=10)
            raise AssertionError(f"{outcome.reason}\n{outcome.detail}\n{small.listing()}")

    check()
    assert len(refusals) <= most_refused, refusals


def test_index_arithmetic_is_right_at_the_edges_of_the_size_classes():
    compared = 0
    for program in map(edges.generate, range(10)):
        outcome = edges.compare(program, os.environ["KAIO_DEVICE"])
        assert outcome.verdict in ("right", "unspecified"), f"{outcome}\n{program.listing()}"
        compared += outcome.verdict == "right"
    assert compared >= 8


@pytest.mark.sim
def test_a_difference_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(oracle.OPERATORS, "BitXor", operator.or_)
    programs = (generate(number, wild=False) for number in range(100))
    program = next(p for p in programs if "^" in p.source and compare(p).verdict == "wrong")
    monkeypatch.setattr("tests.ptxas.for_target", lambda _: None)
    small = shrink(program, lambda each: compare(each).reason == "a result differs", seconds=2)
    assert "^" in small.source and len(small.source) < len(program.source)


def test_the_command(tmp_path):
    command = [sys.executable, "-m", "tests.fuzz", "--programs", "3", "--mode", "rules"]
    command += ["--device", os.environ["KAIO_DEVICE"], "--save", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0 and "3 compiled, 0 wrong" in done.stdout, done.stdout + done.stderr

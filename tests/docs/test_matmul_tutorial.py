"""The tutorial's last kernel is the example, and the simulator says what the page quotes."""

import re
import runpy

import numpy as np
import pytest

import kaio
from kaio import bf16
from tests import ptxas
from tests.docs.test_docs import BLOCK, ROOT, read

EXAMPLE = ROOT / "examples" / "hopper_matmul.py"
PAGE = read(ROOT / "docs" / "tutorials" / "matmul.md")
PREAMBLE, ONE_WARPGROUP, PIPELINED, *WHOLE, _ = BLOCK.findall(PAGE)
OMISSIONS = re.findall(r"Without `([^`]+)`[^`]*:\n\n```\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


def test_the_page_shows_all_of_the_examples_kernel():
    source = read(EXAMPLE)
    kernel = source[source.index("ROWS, COLUMNS") : source.index("def main")]
    assert "\n\n".join(WHOLE) == f"{kernel}check(matmul)\n"


def test_every_quoted_message_is_found():
    assert len(OMISSIONS) == PAGE.count("Without `") > 0


@pytest.mark.sim
@pytest.mark.parametrize(("statement", "quoted"), OMISSIONS, ids=[each for each, _ in OMISSIONS])
def test_leaving_out_a_line_gives_the_quoted_message(statement, quoted, tmp_path):
    step = next(each for each in (ONE_WARPGROUP, PIPELINED, "".join(WHOLE)) if statement in each)
    program = tmp_path / "faulty.py"
    program.write_text(PREAMBLE + step.replace(statement, "pass"), encoding="utf-8")
    with pytest.raises(kaio.RaceError) as caught:
        runpy.run_path(str(program))
    lines = [re.escape(line) for line in quoted.splitlines() if line != "..."]
    assert re.search(".*".join(lines), str(caught.value), re.DOTALL)


@pytest.mark.skipif(not ptxas.for_target("sm_90a"), reason="needs ptxas")
def test_the_example_has_no_spills_or_notes(example):
    stats = kaio.stats(example["hopper_matmul"], "sm_90a")
    assert (stats.spill_stores, stats.spill_loads, list(stats.notes)) == (0, 0, [])
    for line in re.search(r"```\n(shared memory.*?)```", PAGE, re.DOTALL)[1].splitlines():
        assert line in str(stats)


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 8, 8),
        (0, 8, 8),
        (3, 0, 8),
        (129, 248, 72),
        pytest.param((4099, 4104, 1032), marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_the_example_is_right_on_any_size(hopper, example, sizes):
    example["main"](*sizes)


def test_blocks_take_many_tiles_from_whole_and_partial_bands(hopper, example):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-1, 2, (2305, 72)), rng.integers(-1, 2, (72, 264))
    out = np.full((2305, 264), np.nan, bf16.dtype)
    example["hopper_matmul"].configure(6)(a.astype(bf16.dtype), b.astype(bf16.dtype), out)
    np.testing.assert_array_equal(out.astype(np.float64), a @ b)


def test_the_example_refuses_what_it_cannot_multiply(hopper, example):
    def multiply(*shapes):
        example["matmul"](*(np.zeros(shape, bf16.dtype) for shape in shapes))

    with pytest.raises(ValueError, match="does not give"):
        multiply((8, 8), (16, 8), (8, 8))
    with pytest.raises(kaio.ArgumentError, match="16 bytes"):
        multiply((8, 9), (9, 8), (8, 8))
    with pytest.raises(kaio.ArgumentError, match="each size must be 1"):
        multiply((8, 0), (0, 8), (8, 8))

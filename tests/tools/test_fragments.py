"""Statistics, reports and the command line show what was chosen for fragments."""

import re
import runpy
import subprocess
import sys

import attrs
import numpy as np
import pytest

import kaio
from kaio.tools._cli import main
from tests import fragment_kernels
from tests.fragment_kernels import matmul, symmetrise
from tests.runtime.support import ROOT

HOSTILE = """
import kaio
from kaio import block, f32

@kaio.kernel(block=32)
def total(x: kaio.Array2D[f32], y: kaio.Array[f32]):
    sums = block.zeros(32, f32)
    for i in kaio.range(len(x), stages=2):  # <img src=x>
        sums += block.load(x, (i, 0), 32)
    sums.store(y, 0)
"""


@kaio.kernel
def clear(x: kaio.Array[kaio.f32]):
    x[0] = 0


def remarks(page):
    return re.findall(r'<div class="decision[^"]*">(.*?)</div>', page.html)


@pytest.mark.parametrize(
    ("target", "fetch", "method"), [("sm_80", "cp.async", "mma.sync"), ("sm_90a", "TMA", "wgmma")]
)
def test_a_pipeline_and_a_product_are_on_their_lines(target, fetch, method):
    stats = kaio.stats(matmul.specialize(stages=3), target)
    found = {each.kind: each for each in stats.fragments}
    assert found["pipeline"].text == f"3 stages of a, b, by {fetch}"
    assert found["product"].text.endswith(method)
    assert found["product"].line == found["pipeline"].line + 1
    assert found["layout"].file == fragment_kernels.__file__
    assert stats.conversions == 0
    assert re.search(rf"^line {found['pipeline'].line} +pipeline: 3 st", str(stats), re.MULTILINE)


def test_repeats_are_folded_and_counted():
    stats = kaio.stats(symmetrise)
    (conversion,) = (each for each in stats.fragments if each.kind == "conversion")
    assert conversion.repeats == stats.conversions == 3
    assert ("conversions", "3 between layouts") in stats.rows()
    assert str(stats).count("conversion: ") == 1
    assert f"conversion: {conversion.text} (3 times)" in str(stats)


def test_code_without_fragments_has_no_rows_for_them():
    stats = kaio.stats(clear)
    assert (stats.fragments, stats.conversions) == ((), 0)
    assert "conversions" not in dict(stats.rows())
    assert not remarks(kaio.report(clear))


def test_ptx_text_cannot_pass_for_free_of_conversions():
    stats = kaio.stats(symmetrise.ptx())
    assert stats.fragments is stats.conversions is None


@pytest.mark.sim
def test_a_report_of_code_or_of_a_profile_has_each_decision_once():
    x = np.ones((96, 32), np.float32)
    expected = [str(each) for each in kaio.stats(symmetrise, small=True).fragments]
    assert remarks(kaio.report(symmetrise, small=True)) == expected
    assert remarks(kaio.report(kaio.profile(symmetrise[1, 128], x, x.copy()))) == expected


def test_names_in_a_report_stay_text(tmp_path):
    (tmp_path / "total.py").write_text(HOSTILE)
    module = runpy.run_path(str(tmp_path / "total.py"))["total"].ir()
    (kernel,) = module.kernels
    notes = tuple(each._replace(text="<img src=x>") for each in kernel.interface.fragment_notes)
    kernel = attrs.evolve(kernel, interface=kernel.interface._replace(fragment_notes=notes))
    page = kaio.report(attrs.evolve(module, kernels=(kernel,)))
    assert "pipeline: &lt;img src=x&gt;" in remarks(page)
    assert "<img" not in page.html and str(tmp_path) not in page.html


def test_the_command_line_shows_them(capsys):
    assert main(["stats", f"{fragment_kernels.__file__}:matmul", "--set", "stages=3"]) == 0
    assert "pipeline: 3 stages of a, b, by cp.async" in capsys.readouterr().out


def test_a_snapshot_is_the_same_in_another_process():
    code = "from tests.fragment_kernels import *; print(matmul.ptx('sm_90a'), symmetrise.ptx())"
    text = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert text == f"{matmul.ptx('sm_90a')} {symmetrise.ptx()}\n"

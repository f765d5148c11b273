"""Runs the Python blocks of each page as one program, and follows the links."""

import re
import runpy
from pathlib import Path

import pytest

from tests.docs import coverage_page
from tests.operators.conftest import compiled, jax_device  # noqa: F401

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=name)
def test_code(page, tmp_path, request):
    code = "\n".join(BLOCK.findall(read(page)))
    if "kaio.wgmma" in code:
        request.getfixturevalue("hopper")
    if "import jax" in code:
        request.getfixturevalue("jax_device")
    if "transformers" in code:
        pytest.importorskip("transformers")
    if "import torch" in code:
        quick = request.getfixturevalue("compiled")
        request.getfixturevalue("monkeypatch").setattr(
            "torch.compile", lambda f=None, **_: quick(f) if f else quick
        )
    program = tmp_path / f"{page.stem}_page.py"
    program.write_text(code, encoding="utf-8")
    runpy.run_path(str(program), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    prose = re.sub(r"`+[^`]*`+", "code", BLOCK.sub("", read(page)))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_coverage_page_is_current():
    assert read(coverage_page.PAGE) == coverage_page.text(), (
        "run python -m tests.docs.coverage_page"
    )

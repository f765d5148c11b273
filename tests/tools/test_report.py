"""The HTML report, as text and in a browser."""

import html
import runpy
import shutil

import numpy as np
import pytest

import kaio
from tests.tools.patterns import launches, naive

HOSTILE = """
import kaio

@kaio.kernel
def größe(x: kaio.Array[kaio.f32]):
    "</pre></td></table><img src=x onerror='document.title = 1'>"
    x[0] = 1 if x[0] < x[1] else 2  # </script><script>document.title = 2</script> &amp;
"""


@pytest.fixture(scope="module")
def transpose():
    launcher, arguments = next(rest for name, *rest in launches() if name == "tiled")
    return kaio.report(kaio.profile(launcher, *arguments))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page, trouble = browser.new_page(viewport={"width": 1400, "height": 500}), []
    page.on("pageerror", trouble.append)
    page.on("console", trouble.append)
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request))
    yield page
    page.close()
    assert trouble == []


def hostile(folder):
    path = folder / "a&b'c.py"
    path.write_text(HOSTILE, encoding="utf-8")
    kernel = runpy.run_path(str(path))["größe"]
    return kaio.report(kaio.profile(kernel[1, 1], np.zeros(2, np.float32)))


def test_source_is_escaped_and_folders_are_left_out(tmp_path):
    text = hostile(tmp_path).html
    assert "<img" not in text
    assert text.count("<script>") == 1
    assert html.escape("<script>document.title = 2</script> &amp;") in text
    assert str(tmp_path) not in text


def test_any_code_has_a_report():
    for code in (naive, naive.specialize(), naive.ir("sm_90")):
        assert 'id="source"' in kaio.report(code).html
    plain = kaio.report(naive.ptx(), "sm_90").html
    assert 'id="source"' not in plain
    assert "sm_90" in plain


def test_a_profile_keeps_its_target():
    _, launcher, arguments = next(launches())
    with pytest.raises(kaio.ArgumentError, match="its own kernel and target"):
        kaio.report(kaio.profile(launcher, *arguments), "sm_80")


def test_lines_are_linked_both_ways(page, transpose, tmp_path):
    page.goto(transpose.save(tmp_path / "report.html").as_uri())
    assert page.locator("dl .poor").inner_text().split() == ["bank", "conflicts", "63,488"]
    line = page.locator("#source tr", has_text="tile[x, y]")
    assert line.locator(".poor").all_inner_texts() == ["63,488"]
    load = page.locator("#ptx tr", has_text="ld.shared")
    assert load.bounding_box()["y"] > 500
    line.click()
    assert "63,488 bank conflicts" in load.inner_text()
    assert load.bounding_box()["y"] < 500
    chosen = " ".join(page.locator("#ptx .chosen").all_inner_texts())
    assert ("ld.shared" in chosen, "st.global" in chosen, "ld.global" in chosen) == (
        True,
        True,
        False,
    )
    page.locator("#ptx tr", has_text="bar.sync").hover()
    assert "kaio.barrier()" in page.locator("#source .pointed").inner_text()
    line.focus()
    page.keyboard.press("Shift+Tab")
    assert "kaio.barrier()" in page.locator("#source .chosen").inner_text()


def test_in_a_notebook_hostile_source_stays_text(page, tmp_path):
    from IPython.core.formatters import DisplayFormatter

    bundle, _ = DisplayFormatter().format(hostile(tmp_path))
    page.set_content(f"<title>notebook</title>{bundle['text/html']}")
    frame = page.frames[1]
    shown = frame.locator("#source td.code").all_inner_texts()
    assert shown == HOSTILE.splitlines()[3:]
    assert (page.title(), frame.title()) == ("notebook", "größe · kaio")
    frame.locator("#source tr", has_text="x[0] = 1").click()
    assert frame.locator("#ptx .chosen").count() > 3

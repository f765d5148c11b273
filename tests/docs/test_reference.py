"""The reference has every public name, and the site builds from it."""

import importlib
import pkgutil
import re
import subprocess
import sys

import pytest

import kaio
from tests.docs.test_docs import ROOT, read

#: Modules that have no underscore, and are internal or only the home of names that `kaio` exports.
INTERNAL = {"dsl", "runtime", "sim", "tools"}
MODULES = [
    f"kaio.{each.name}"
    for each in pkgutil.iter_modules(kaio.__path__)
    if not each.name.startswith("_") and each.name not in INTERNAL
] + ["kaio.ir.isa"]
#: Names such as `range` and `Module` are left out of `__all__`, and are only in `dir`.
TOP_LEVEL = [
    f"kaio.{name}" for name in dir(kaio) if not name.startswith("_") and name not in INTERNAL
]


def test_the_reference_lists_every_public_name_and_module():
    text = "".join(map(read, (ROOT / "docs" / "reference").glob("*.md")))
    listed = re.findall(r"^::: (\S+)", text, re.MULTILINE)
    assert {*TOP_LEVEL, *MODULES} - set(listed) == set()
    assert len(listed) == len(set(listed))


def test_the_index_lists_what_the_pages_hold():
    folder = ROOT / "docs" / "reference"
    rows = dict(
        re.findall(r"^\| \[.*\]\((.*)\) \| (.*) \|", read(folder / "index.md"), re.MULTILINE)
    )
    for page in folder.glob("*.md"):
        names = re.findall(r"^::: kaio\.(?!\S*\b_)(\S+)", read(page), re.MULTILINE)
        assert re.findall(r"`(.*?)`", rows.get(page.name, "")) == names


def public_names(module):
    if module in ("kaio.torch", "kaio.jax"):  # importing these needs their libraries
        return [f"{module}.custom_op", "kaio.torch.accelerate"]
    return [f"{module}.{name}" for name in importlib.import_module(module).__all__]


def test_the_site_builds_with_an_entry_for_every_public_name(tmp_path):
    pytest.importorskip("mkdocstrings_handlers.python")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    html = "".join(map(read, (tmp_path / "reference").glob("*.html")))
    names = {*TOP_LEVEL, *(name for module in MODULES for name in public_names(module))}
    assert names - set(re.findall(r'<h\d id="([\w.]+)"', html)) == set()
    assert "describe_in_kernel" not in html  # the tracer's protocol is private
    assert not re.findall(r'<(?:script|link|img)\b[^>]*"(?:https?:)?//', html)  # it works offline

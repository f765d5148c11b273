"""What the import contracts can't check: cycles, the size of folders, and the public names."""

import ast
import collections
import graphlib
from pathlib import Path

import pytest

import kaio

PACKAGE = Path(kaio.__file__).parent
MOST_FILES = 25


def import_graph(package):
    """Return what each module imports, within functions and for type checkers too."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in package.rglob("*.py")
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                children = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[name] |= {child if child in paths else node.module for child in children}
    return graph


def test_there_is_no_import_cycle():
    graphlib.TopologicalSorter(import_graph(PACKAGE)).prepare()


def test_a_cycle_through_a_function_would_be_found(tmp_path):
    (package := tmp_path / "p").mkdir()
    (package / "a.py").write_text("from p.b import f")
    (package / "b.py").write_text("def f():\n    from p import a")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(package)).prepare()


def test_the_package_loads_what_its_stub_declares():
    *statements, exports = ast.parse((PACKAGE / "__init__.pyi").read_bytes()).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: node.module for node in imports for alias in node.names}
    scalars = [node.targets[0].id for node in statements if isinstance(node, ast.Assign)]
    assert kaio._MODULES == modules | dict.fromkeys(scalars, "kaio._types._dtypes")
    assert kaio.__all__ == ast.literal_eval(exports.value)
    assert all(hasattr(kaio, name) for name in {*dir(kaio), *kaio.__all__})


def test_no_folder_is_a_heap():
    counts = collections.Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}

import subprocess
import sys

import pytest

import kaio


def test_neither_library_is_imported_until_it_is_asked_for():
    program = (
        "import inspect, sys, kaio; inspect.getmembers(kaio); "
        "assert not {'torch', 'jax'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_missing_library_names_its_extra(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"kaio.{library}", raising=False)
    monkeypatch.delitem(vars(kaio), library, raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"kaio-ptx\[{library}\]"):
        getattr(kaio, library)

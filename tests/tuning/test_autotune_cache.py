"""Tuning results on disk."""

import hashlib
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kaio
from kaio import Array, i32
from kaio._tuning._autotune import _cache
from tests.runtime.support import run_python
from tests.tuning.tuned import CONFIGS, add, pair, threads, tuned_add

pytestmark = pytest.mark.sim


def is_hit(tuned=None, device=None, n=100):
    tuned, (x, y) = tuned or tuned_add(), pair(n)
    tuned.configure(grid=4, device=device)(x, y)
    assert np.array_equal(x, y)
    return tuned.tunings[-1].cached


def entries(cache_dir):
    return [path for path in cache_dir.rglob("*") if path.is_file()]


def signed(entry):
    fields = {name: value for name, value in entry.items() if name != "checksum"}
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    return {**fields, "checksum": hashlib.sha256(text.encode()).hexdigest()}


def test_the_format_is_as_documented(cache_dir):
    is_hit(kaio.autotune([{"block": 4096, "PER": 1}, CONFIGS[0]])(add))
    (path,) = entries(cache_dir)
    entry = json.loads(path.read_text())
    assert path == cache_dir / "autotune-v1" / f"{entry['key']}.json" and entry == signed(entry)
    assert entry.keys() == {"version", "key", "kernel", "device", "trials", "checksum"}
    assert (entry["version"], entry["kernel"]) == (1, "add") and "simulator" in entry["device"]
    winner, loser = entry["trials"]
    assert winner.pop("samples")[0] > 0 and "4096 threads" in loser.pop("skipped")
    flags = {"cold": False, "simulated": True, "includes_host": True}
    assert winner == {"index": 1, "config": "block=32, PER=1", **flags}
    assert loser == {"index": 0, "config": "block=4096, PER=1"}


def test_the_entry_decides_what_runs_however_it_was_saved(cache_dir):
    is_hit()
    (path,) = entries(cache_dir)
    entry = json.loads(path.read_text())
    text = json.dumps(signed({**entry, "trials": entry["trials"][::-1]}), indent=4)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_text(text, encoding, newline="\r\n")
        assert is_hit(tuned := tuned_add()) and tuned.best_config == CONFIGS[2]


def test_a_damaged_entry_is_a_miss_and_is_replaced(cache_dir):
    is_hit()
    (path,) = entries(cache_dir)
    data, entry = path.read_bytes(), json.loads(path.read_bytes())
    rows = entry["trials"]
    damaged = [data[:n] for n in (0, 1, len(data) // 2, len(data) - 3)]
    damaged += [b"\0" * len(data), b"\xff\xfe\xfd", b"[]", b"{}", b"null", b"[" * 100_000]
    damaged += [json.dumps({**entry, "trials": rows[::-1]}).encode()]
    changes = [{"version": 2}, {"key": "0" * 64}, {"trials": []}, {"trials": rows[1:]}]
    for row in ({"index": 9}, {"index": -3}, {"index": "0"}, {"samples": []}, {"skipped": "no"}):
        changes.append({"trials": [rows[0] | row, *rows[1:]]})
    damaged += [json.dumps(signed(entry | change)).encode() for change in changes]
    for each in damaged:
        path.write_bytes(each)
        assert not is_hit(), each
        assert path.read_bytes() != each
    assert is_hit() and entries(cache_dir) == [path]


@pytest.mark.parametrize("obstacle", ["a file for a folder", "a full disk", "no home"])
def test_a_folder_that_cannot_be_written(cache_dir, monkeypatch, capsys, obstacle):
    def refuse(*_):
        raise RuntimeError("no home") if obstacle == "no home" else OSError(28, "No space left")

    if obstacle == "a file for a folder":
        cache_dir.write_text("")
    elif obstacle == "a full disk":
        monkeypatch.setattr(Path, "replace", refuse)
    else:
        for name in ("KAIO_CACHE_DIR", "XDG_CACHE_HOME", "LOCALAPPDATA"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(Path, "home", refuse)
    tuned = tuned_add()
    assert not is_hit(tuned) and not is_hit(tuned) and not entries(cache_dir)
    assert capsys.readouterr().err.count("not saved, so set KAIO_CACHE_DIR") == 1


@pytest.mark.parametrize(
    ("platform", "variable", "folder"),
    [
        ("linux", None, "home/.cache/kaio"),
        ("linux", "XDG_CACHE_HOME", "set/kaio"),
        ("darwin", None, "home/Library/Caches/kaio"),
        ("win32", "LOCALAPPDATA", "set/kaio"),
        ("win32", "KAIO_CACHE_DIR", "set"),
    ],
)
def test_the_folder(tmp_path, monkeypatch, platform, variable, folder):
    for name in ("KAIO_CACHE_DIR", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "set") if name == variable else "")
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        found = _cache._folder()
    assert found == tmp_path / folder


def test_what_is_a_miss(monkeypatch):
    assert not is_hit() and is_hit()
    assert not is_hit(n=99)
    assert not is_hit(device="sim:sm_120") and not is_hit(device="sim:sm_121")
    assert not is_hit(kaio.autotune(CONFIGS[:2])(add))
    assert not is_hit(kaio.autotune(CONFIGS[::-1])(add))
    monkeypatch.setenv("KAIO_CHECK", "1")
    assert not is_hit()
    monkeypatch.setattr(kaio.Device()._backend, "driver_version", lambda: 14000)
    assert not is_hit() and is_hit()


STEP = 2
HELPERS = [lambda: 40]


def test_a_changed_global_or_helper_is_seen(device, monkeypatch, cache_dir):
    @kaio.autotune({"block": [1, 2]})
    @kaio.kernel
    def put(out: Array[i32]):
        if kaio.global_idx.x == 0:
            out[0] = STEP + HELPERS[0]()

    def launch():
        out = device.alloc_zeros(1, i32)
        for _ in range(3):
            put[1](out)
        return out.to_host()[0], len(entries(cache_dir))

    assert launch() == (42, 1)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "STEP", 3)
        assert launch() == (43, 2)
        patch.setitem(globals(), "HELPERS", [lambda: 50])
        assert launch() == (53, 3)
    assert launch() == (42, 3)


@pytest.mark.parametrize("name", ["größe", "k" * 300], ids=["non-ASCII", "long"])
def test_no_name_reaches_a_path(tmp_path, monkeypatch, name):
    monkeypatch.setenv("KAIO_CACHE_DIR", str(tmp_path / "Zoë's é" / "cache"))

    def nested(x: Array, y: Array, größe: kaio.Const[str]):
        if (i := kaio.global_idx.x) < len(y):
            y[i] += x[i]

    nested.__name__ = name
    decorate = kaio.autotune({"block": [32], "größe": ["<é>", "a/b"]})
    assert [is_hit(decorate(kaio.kernel(nested))) for _ in range(2)] == [False, True]
    (path,) = entries(tmp_path)
    assert re.fullmatch(r"[0-9a-f]{64}\.json", path.name) and path.read_bytes().isascii()


PROGRAM = """
    import numpy as np, kaio

    def double(v):
        return 2 * v

    @kaio.autotune({"block": [32, 64], "f": [double], "tags": [frozenset("abcdef")]})
    @kaio.kernel
    def bump(y, f: kaio.Const, tags: kaio.Const):
        y[kaio.global_idx.x] += f(len(tags))

    y = np.zeros(64, np.int32)
    bump.over(64)(y)
    assert (y == 12).all()
    print(bump.tunings[0].cached)
"""


def test_eight_processes_fill_one_cache_that_a_ninth_reads(cache_dir):
    def run(seed):
        return run_python(PROGRAM, KAIO_DEVICE="sim", PYTHONHASHSEED=str(seed))

    with ThreadPoolExecutor(8) as pool:
        assert "False\n" in [result.stdout for result in pool.map(run, range(8))]
    last = run(8)
    assert (last.stdout, last.stderr) == ("True\n", "") and len(entries(cache_dir)) == 1


def test_a_hit_loads_only_the_winner(device, monkeypatch):
    def fresh():
        return kaio.autotune(CONFIGS)(kaio.kernel(add.__wrapped__))

    fresh().over(threads)(*pair())
    loaded, load = [], device._cached_image
    monkeypatch.setattr(device, "_cached_image", lambda text: loaded.append(text) or load(text))
    fresh().over(threads)(*pair())
    assert len(loaded) == 1

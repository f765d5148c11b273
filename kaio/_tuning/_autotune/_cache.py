"""Tuning results on disk. docs/guides/autotune.md has the format: change it only with VERSION."""

import hashlib
import json
import os
import sys
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from kaio._tuning._autotune._results import Ranking, Trial
from kaio._tuning._autotune._variants import Config, label
from kaio._tuning._timing import Timing
from kaio.runtime._launch._dump import write_atomically

VERSION = 1
_TIMING_FLAGS = "cold", "simulated", "includes_host"


def digest(value: Any) -> str:
    """Return the SHA-256 of a value's canonical JSON."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _folder() -> Path:
    if chosen := os.environ.get("KAIO_CACHE_DIR"):
        return Path(chosen).expanduser()
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local", "kaio")
    if sys.platform == "darwin":
        return Path.home() / "Library/Caches/kaio"
    xdg = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (xdg if xdg.is_absolute() else Path.home() / ".cache") / "kaio"


def _path(key: str) -> Path:
    return _folder() / f"autotune-v{VERSION}" / f"{key}.json"


def load(key: str, configs: Sequence[Config], eligible: Container[int]) -> Ranking | None:
    """Return a cached ranking, or None if it is absent, unreadable, damaged or for another key.

    `eligible` has the indices of the configurations that can win.
    """
    try:
        entry = json.loads(_path(key).read_bytes())
        if (entry.pop("checksum"), entry["version"], entry["key"]) != (digest(entry), VERSION, key):
            return None
        ranking = [
            (row["index"], _trial(row, configs[row["index"]], entry["device"]))
            for row in entry["trials"]
        ]
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError):
        return None
    is_whole = sorted(index for index, _ in ranking) == [*range(len(configs))]
    return ranking if is_whole and ranking[0][0] in eligible and ranking[0][1].timing else None


def _trial(row: dict[str, Any], config: Config, device: str) -> Trial:
    if "skipped" in row:
        return Trial(config=dict(config), skipped=str(row["skipped"]))
    first, *others = map(float, row["samples"])
    flags = {flag: bool(row[flag]) for flag in _TIMING_FLAGS}
    timing = Timing(samples=(first, *others), device=device, **flags)
    return Trial(config=dict(config), timing=timing)


def store(key: str, kernel: str, device: str, ranking: Ranking) -> str | None:
    """Write an entry. If that fails, return the reason instead of raising."""
    rows = [_row(index, trial) for index, trial in ranking]
    entry = {"version": VERSION, "key": key, "kernel": kernel, "device": device, "trials": rows}
    data = json.dumps({**entry, "checksum": digest(entry)}, indent=1).encode() + b"\n"
    try:
        path = _path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    # `Path.home` raises RuntimeError if there is no home folder.
    except (OSError, RuntimeError) as error:
        return str(error)
    return None


def _row(index: int, trial: Trial) -> dict[str, Any]:
    row = {"index": index, "config": label(trial.config)}
    if trial.timing is None:
        return {**row, "skipped": trial.skipped}
    flags = {flag: getattr(trial.timing, flag) for flag in _TIMING_FLAGS}
    return {**row, "samples": trial.timing.samples, **flags}

"""The progress bar. Where it can't be redrawn, as in a log, only the closing line is written."""

import contextlib
import os
import shutil
import sys
from typing import Self

_BAR = 20
#: stderr may be closed, full, None or unable to encode a name. None of that should stop a launch.
_STREAM_FAULTS = OSError, ValueError, AttributeError


class Progress:
    def __init__(self, name: str, steps: int, wanted: bool) -> None:
        self._name, self._steps = name, steps
        self._wanted = wanted and os.environ.get("KAIO_PROGRESS") != "0"
        self._redraws, self._width = False, 0
        with contextlib.suppress(*_STREAM_FAULTS):
            in_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
            self._redraws = in_notebook or sys.stderr.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def show(self, done: int, doing: str) -> None:
        if self._redraws:
            bar = "#" * (_BAR * done // self._steps)
            line = f"tuning {self._name[:24]} [{bar:{_BAR}}] {done}/{self._steps} {doing}"
            line = line[: shutil.get_terminal_size().columns - 1]
            self._write(f"\r{line:{self._width}}")
            self._width = len(line)

    def finish(self, summary: str) -> None:
        self._erase()
        self._write(f"kaio: tuned {self._name} {summary}\n")

    def _erase(self) -> None:
        if self._width:
            self._write(f"\r{'':{self._width}}\r")
            self._width = 0

    def _write(self, text: str) -> None:
        if self._wanted:
            with contextlib.suppress(*_STREAM_FAULTS):
                sys.stderr.write(text)
                sys.stderr.flush()

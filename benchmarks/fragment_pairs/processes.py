"""Runs each case in a process of its own, so that a fault or a hang on the GPU spares the rest."""

import multiprocessing
import sys
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any


class Worker:
    """Calls the methods of an object in a child process, which ends at the first that fails.

    The child is forked, which saves importing torch again. So this process must not start CUDA.
    """

    def __init__(self, name: str, subject: object) -> None:
        context = multiprocessing.get_context("fork")
        self.name, self.has_failed = name, False
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(subject, other_end), daemon=True)
        self._process.start()
        other_end.close()

    def begin(self, method: str) -> None:
        self._began = time.monotonic()
        self._pipe.send(method)

    def finish(self, seconds: float) -> Any:
        """Return the method's result. If it fails or takes longer, say why and return None."""
        result, error = None, f"it took more than {seconds:g} s"
        try:
            if self._pipe.poll(max(self._began + seconds - time.monotonic(), 0)):
                result, error = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            error = f"its process ended with the status {self._process.exitcode}"
        if error:
            print(f"\n{self.name} FAILED\n{error}", flush=True)
            self.has_failed = True
            self.stop()
        return result

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(subject: object, pipe: Connection) -> None:
    sys.stdout.reconfigure(line_buffering=True)
    while method := pipe.recv():
        try:
            pipe.send((getattr(subject, method)(), ""))
        except Exception:
            pipe.send((None, traceback.format_exc()))

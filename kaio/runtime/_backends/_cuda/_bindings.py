"""The one file that imports cuda-bindings. Each function may raise ImportError."""

from typing import Any


def driver() -> Any:
    from cuda.bindings import driver

    return driver


def nvrtc() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc


def header_directory(library: str) -> str | None:
    from cuda.pathfinder import find_nvidia_header_directory

    found: str | None = find_nvidia_header_directory(library)
    return found

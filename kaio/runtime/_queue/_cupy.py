"""CuPy's arrays. kaio never imports CuPy: whoever holds such an array already has."""

import sys
from collections.abc import Callable
from typing import Any


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def stream_reader() -> Callable[[int], Any]:
    """Return the function that gives CuPy's current stream on a GPU, whose handle is `ptr`."""
    reader: Callable[[int], Any] = sys.modules["cupy"].cuda.get_current_stream
    return reader

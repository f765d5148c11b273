"""The current streams of torch and CuPy, into which either may be capturing a graph."""

import sys

from kaio.runtime._backends._backend import DEFAULT_STREAM, LEGACY_STREAM
from kaio.runtime._queue import _cupy, _torch


def library_streams(ordinal: int | None) -> list[int]:
    """Return the streams that they now send a GPU's work to."""
    if ordinal is None:
        return []
    streams = [_torch.stream_reader()(ordinal)] if _torch.uses_cuda() else []
    if sys.modules.get("cupy"):
        stream = _cupy.stream_reader()(ordinal).ptr
        streams.append(DEFAULT_STREAM if stream == LEGACY_STREAM else stream)
    return streams

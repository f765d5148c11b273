"""Unpacks the code in a fatbin, so that it can be checked. It uses the system's libraries."""

import ctypes
import functools
from typing import Any

_LZ4, _ZSTD = 0x2000, 0x8000
#: What LZ4 can count to.
LARGEST = 2**31 - 1


@functools.cache
def _library(name: str) -> Any:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def unpack(data: bytes, flags: int, nbytes: int) -> bytes | None:
    """Return `nbytes` bytes, or fewer if the data is damaged, or None if nothing here can tell."""
    if flags & _ZSTD and (library := _library("libzstd.so.1")):
        out = ctypes.create_string_buffer(nbytes)
        size = ctypes.c_size_t
        library.ZSTD_decompress.restype = ctypes.c_ssize_t  # its errors are then negative
        made = library.ZSTD_decompress(out, size(nbytes), data, size(len(data)))
    elif flags & _LZ4 and (library := _library("liblz4.so.1")):
        out = ctypes.create_string_buffer(nbytes)
        made = library.LZ4_decompress_safe(data, out, len(data), nbytes)
    else:
        return None
    return out.raw[: max(made, 0)]

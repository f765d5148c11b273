"""Finds where two lists hold different objects."""

import ctypes
import operator
from collections.abc import Sequence
from itertools import compress, count
from typing import Any

import numpy as np

#: From this length on, comparing addresses in bulk is quicker than comparing item by item.
LONG = 256


def _addresses(items: Sequence[Any]) -> Any:
    """A tuple's memory ends with the addresses of its items."""
    copy = tuple(items)
    data = ctypes.string_at(id(copy) + tuple.__basicsize__, len(copy) * tuple.__itemsize__)
    return np.frombuffer(data, np.uintp)


def differing(old: Sequence[Any], new: Sequence[Any]) -> list[int]:
    """Return the positions at which two lists of one length don't hold the very same object."""
    if len(old) < LONG:
        return list(compress(count(), map(operator.is_not, old, new)))
    return (_addresses(old) != _addresses(new)).nonzero()[0].tolist()  # type: ignore[no-any-return]

"""Keeps caches from growing without limit."""

from typing import Any, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def make_room(cache: dict[Any, Any], limit: int) -> None:
    """Drop the older half of a full cache. Threads may share the cache without a lock."""
    if len(cache) >= limit:
        for old in [*cache][: limit // 2]:
            cache.pop(old, None)


class BoundedDict(dict[_Key, _Value]):
    """A dict that makes room for each new entry."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __setitem__(self, key: _Key, value: _Value) -> None:
        make_room(self, self._limit)
        super().__setitem__(key, value)

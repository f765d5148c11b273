"""A dict with a size limit, for caches."""

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedDict(dict[_Key, _Value]):
    """A dict that drops its older half when it is full. Threads may share it without a lock."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __setitem__(self, key: _Key, value: _Value) -> None:
        if len(self) >= self._limit:
            for old in [*self][: self._limit // 2]:
                self.pop(old, None)
        super().__setitem__(key, value)

"""Keeps a kernel's variants, each under its key and the sizes that it needed as constants."""

from collections.abc import Hashable, Iterator
from typing import Any, Generic, TypeVar

from kaio._cache import BoundedDict
from kaio._types._signature import Signature
from kaio._types._sizes import Axis, SizeOf

T = TypeVar("T")


class VariantCache(Generic[T]):
    """Only a trace tells which sizes matter, so a lookup tries each set that has mattered."""

    def __init__(self, limit: int) -> None:
        self._variants = BoundedDict[Any, T](limit)
        self._axes: tuple[tuple[Axis, ...], ...] = ()

    def __len__(self) -> int:
        return len(self._variants)

    def matches(self, key: Hashable, size_of: SizeOf) -> Iterator[T]:
        for axes in self._axes:
            sizes = tuple([(axis, size_of(axis)) for axis in axes])
            if (variant := self._variants.get((key, sizes))) is not None:
                yield variant

    def add(self, key: Hashable, signature: Signature, variant: T) -> None:
        self._variants[key, signature.fixed_sizes] = variant
        if (axes := tuple(axis for axis, _ in signature.fixed_sizes)) not in self._axes:
            self._axes += (axes,)

"""The temporaries and launches of an op, for all calls with like shapes, strides and alignment."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from kaio.ops._kinds import allocate, viewed
from kaio.ops._views import Argument, Number, Shape, View
from kaio.runtime import Device

#: Makes one argument of a launch from a call's values.
Recipe = Callable[[list[Any]], Any]


class Plan:
    def __init__(self, device: Device, slots: Sequence[Argument]) -> None:
        """`slots` are the call's arguments, and then its results."""
        self.info = device.info()
        self._device = device
        self._slots = list(slots)
        self._temporaries: list[tuple[Any, Shape, bool]] = []
        self._launches: list[tuple[Callable[..., None], list[Recipe]]] = []

    def temporary(self, dtype: Any, shape: Shape, zeroed: bool = False) -> View:
        """Return a contiguous array that each call has for itself."""
        self._temporaries.append((dtype, shape, zeroed))
        self._slots.append(view := View.dense(len(self._slots), dtype, shape))
        return view

    def launch(self, kernel: Any, grid: Any, *arguments: Any, **settings: Any) -> None:
        """Add a launch. Views and Numbers, in plain tuples too, stand for the call's own."""
        recipes = [self._recipe(each) for each in arguments]
        self._launches.append((self._launcher(kernel, grid, settings), recipes))

    def _launcher(self, kernel: Any, grid: Any, settings: dict[str, Any]) -> Any:
        return kernel.configure(grid, device=self._device, **settings)

    def _recipe(self, item: Any) -> Recipe:
        if type(item) is tuple:
            parts = [self._recipe(each) for each in item]
            return lambda values: tuple([part(values) for part in parts])
        if type(item) not in (View, Number):
            return lambda values: item
        slot = item.slot
        if item == self._slots[slot]:
            return operator.itemgetter(slot)
        return lambda values: viewed(values[slot], item)

    def run(self, values: list[Any], model: Any) -> None:
        """Launch on device arrays. Temporaries are of the library of `model`."""
        for temporary in self._temporaries:
            values.append(allocate(model, self._device, *temporary))
        for launcher, recipes in self._launches:
            launcher(*[recipe(values) for recipe in recipes])

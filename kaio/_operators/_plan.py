"""The temporaries and launches of an op, for all calls with like shapes, strides and alignment."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from kaio._operators._views import Argument, Number, Shape, View
from kaio._types._layout import layout_of
from kaio.runtime import Device
from kaio.runtime._arrays._adapters import adapter_for, adapter_of
from kaio.runtime._arrays._adapters._base import Maker
from kaio.runtime._arrays._transfer import zero

#: Makes one argument of a launch from a call's values.
Recipe = Callable[[list[Any]], Any]
#: Takes a call's arguments and results, and the array whose library makes its temporaries.
Runner = Callable[[list[Any], Any], None]


def allocator(model: Any, device: Device, dtype: Any, shape: Shape) -> Maker:
    """Return what makes a contiguous array of the library of `model`, or else a Buffer.

    It takes `model`, or a later call's array in its place.
    """
    adapter = adapter_for(model)
    own = adapter.allocator(dtype, shape) if adapter else None
    return own or (lambda _: device.alloc_empty(shape, dtype))


class Plan:
    def __init__(self, device: Device, slots: Sequence[Argument]) -> None:
        """`slots` are the call's arguments, and then its results."""
        self.info = device.info()
        self._device = device
        self._slots = list(slots)
        self._temporaries: list[tuple[Any, Shape]] = []
        self._launches: list[tuple[Callable[..., None], tuple[Any, ...]]] = []

    def temporary(self, dtype: Any, shape: Shape, zeroed: bool = False) -> View:
        """Return a contiguous array that each call has for itself."""
        self._temporaries.append((dtype, shape))
        self._slots.append(view := View.dense(len(self._slots), dtype, shape))
        if zeroed:
            # Zeros from torch or CuPy would be left out of any graph but that library's own.
            self._launches.append((zero, (view,)))
        return view

    def launch(self, kernel: Any, grid: Any, *arguments: Any, **settings: Any) -> None:
        """Add a launch. Views and Numbers, in plain tuples too, stand for the call's own."""
        self._launches.append((self._launcher(kernel, grid, settings), arguments))

    def _launcher(self, kernel: Any, grid: Any, settings: dict[str, Any]) -> Any:
        return kernel.configure(grid, device=self._device, **settings)

    def runner(self, model: Any) -> Runner:
        """Return what launches the plan. It serves calls whose libraries are as in its first."""
        allocators = [allocator(model, self._device, *each) for each in self._temporaries]
        launches: list[tuple[Callable[..., None], list[Recipe]]] = []

        def run(values: list[Any], model: Any) -> None:
            for allocate in allocators:
                values.append(allocate(model))
            if not launches:
                launches[:] = [
                    (launcher, [self._recipe(each, values) for each in arguments])
                    for launcher, arguments in self._launches
                ]
            for launcher, recipes in launches:
                launcher(*[recipe(values) for recipe in recipes])

        return run

    def _recipe(self, item: Any, models: Sequence[Any]) -> Recipe:
        if type(item) is tuple:
            parts = [self._recipe(each, models) for each in item]
            return lambda values: tuple([part(values) for part in parts])
        if type(item) is Number:
            return operator.itemgetter(item.slot)
        if type(item) is not View:
            return lambda values: item
        slot = item.slot
        layout, offset = layout_of(item.dtype, item.shape, item.strides), item.offset
        view = adapter_of(models[slot]).viewer(models[slot], layout, offset * item.dtype.itemsize)
        return lambda values: view(values[slot])

"""An op's plan: its temporaries and launches for calls of given shapes, strides and alignment."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kaio._operators._views import Argument, Number, Shape, View
from kaio._types._layout import layout_of
from kaio.runtime import Device
from kaio.runtime._arrays._adapters import adapter_for, adapter_of
from kaio.runtime._arrays._adapters._base import Maker
from kaio.runtime._arrays._transfer import zero
from kaio.runtime._launch._config import as_block, as_grid

#: A function that makes one argument of a launch, and which of the call's values it takes.
Recipe = tuple[Callable[[Any], Any], Any]
#: Runs a plan, given a call's arguments and results, and the array whose library allocates the
#: temporaries.
Runner = Callable[[list[Any], Any], None]

#: The most bytes that an op of short launches returns.
_SHORT_RESULTS = 4 << 20
#: The most bytes in a short launch's arrays: with any grid, and with a block per multiprocessor.
#: Blocks that start early fill whichever multiprocessors are free first, so a larger grid is spread
#: unevenly. That cost an f32 product 28% of its speed on an H200.
_SHORT_ARRAYS, _SHORT_ARRAYS_OF_FEW_BLOCKS = 2 << 20, 256 << 20


def allocator(model: Any, device: Device, dtype: Any, shape: Shape) -> Maker:
    """Return a function that allocates a contiguous array of `model`'s library, or a Buffer.

    The function takes `model`, or the corresponding array of a later call.
    """
    adapter = adapter_for(model)
    own = adapter.allocator(dtype, shape) if adapter else None
    return own or (lambda _: device.alloc_empty(shape, dtype))


class Plan:
    def __init__(self, device: Device, given: Sequence[Argument], outputs: Sequence[View]) -> None:
        self.info = device.info()
        self._device = device
        self._slots = [*given, *outputs]
        self._has_small_results = sum(map(_nbytes, outputs)) <= _SHORT_RESULTS
        self._temporaries: list[tuple[Any, Shape]] = []
        self._launches: list[tuple[Callable[..., None], tuple[Any, ...]]] = []

    def temporary(self, dtype: Any, shape: Shape, zeroed: bool = False) -> View:
        """Return a contiguous scratch array, which is allocated anew for each call."""
        self._temporaries.append((dtype, shape))
        self._slots.append(view := View.dense(len(self._slots), dtype, shape))
        if zeroed:
            # Zero it with kaio, since kaio's graphs would not capture torch's or CuPy's zeroing.
            self._launches.append((zero, (view,)))
        return view

    def launch(self, kernel: Any, grid: Any, *arguments: Any, **settings: Any) -> None:
        """Add a launch. Each call's own values replace the Views and Numbers, also in tuples.

        A short launch is dependent, unless `settings` say otherwise.
        """
        if self._is_short(kernel, grid, arguments, settings):
            settings.setdefault("dependent", True)
        self._launches.append((self._launcher(kernel, grid, settings), arguments))

    def _is_short(self, kernel: Any, grid: Any, arguments: Any, settings: dict[str, Any]) -> bool:
        """Whether a launch gains more by starting early than it loses, as by plainer loads."""
        blocks = math.prod(as_grid(grid)) / self.info.multiprocessors
        threads = blocks * math.prod(as_block(settings.get("block") or kernel._block))
        if not self._has_small_results or threads > self.info.threads_per_multiprocessor:
            return False
        views = [*_views(arguments)]
        # A page table, lengths or offsets may pick a small part of the large arrays.
        has_indices = any(x.dtype.is_integer and _nbytes(x) <= _SHORT_RESULTS for x in views)
        most = _SHORT_ARRAYS if blocks > 1 else _SHORT_ARRAYS_OF_FEW_BLOCKS
        return has_indices or sum(map(_nbytes, views)) <= most

    def _launcher(self, kernel: Any, grid: Any, settings: dict[str, Any]) -> Any:
        return kernel.configure(grid, device=self._device, **settings)

    def runner(self, model: Any) -> Runner:
        """Return a function that runs the plan. Its calls must all use the same libraries."""
        allocators = [allocator(model, self._device, *each) for each in self._temporaries]
        launches: list[tuple[Any, list[Recipe]]] = []

        def run(values: list[Any], model: Any) -> None:
            for allocate in allocators:
                values.append(allocate(model))
            if not launches:
                launches[:] = [
                    (launcher, [self._recipe(each, values) for each in arguments])
                    for launcher, arguments in self._launches
                ]
            for launcher, recipes in launches:
                # `__call__` holds a plain function, which Python calls faster than an object.
                launcher.__call__(*[make(values[at]) for make, at in recipes])

        return run

    def _recipe(self, item: Any, models: Sequence[Any]) -> Recipe:
        if type(item) is Number:
            return lambda number: number, item.slot
        if _holds_arguments(item):
            parts, pack = (
                [self._recipe(each, models) for each in item],
                getattr(item, "_make", tuple),
            )
            return lambda values: pack([make(values[at]) for make, at in parts]), slice(None)
        if type(item) is not View:
            return lambda _: item, 0
        slot = item.slot
        layout, offset = layout_of(item.dtype, item.shape, item.strides), item.offset
        view = adapter_of(models[slot]).viewer(models[slot], layout, offset * item.dtype.itemsize)
        return view, slot


def _holds_arguments(item: Any) -> bool:
    """Whether this is a tuple, named or not, with a View or a Number somewhere inside it."""
    kinds = View, Number
    is_tuple = isinstance(item, tuple) and type(item) not in kinds
    return is_tuple and any(type(each) in kinds or _holds_arguments(each) for each in item)


def _views(item: Any) -> Iterator[View]:
    if type(item) is View:
        yield item
    elif _holds_arguments(item):
        for each in item:
            yield from _views(each)


def _nbytes(view: View) -> int:
    return int(view.dtype.itemsize * math.prod(size for size, step in view.axes() if step))

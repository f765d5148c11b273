"""The data of a fragment: its layout, and this thread's registers or a way to get them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from kaio import ir
from kaio._types._dtypes import ScalarType, boolean, i64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import UNSET, DoesNotFit, Poison
from kaio.dsl._core._traced_object import LoopMerger, Merger, Name, TracedObject
from kaio.dsl._core._value import Value, emit_into, fresh
from kaio.dsl._flow._state import current
from kaio.dsl._fragments._planning._arena import Allocation
from kaio.dsl._fragments._planning._layout import Layout, Shape
from kaio.dsl._fragments._planning._survey import Instance
from kaio.dsl._fragments._planning._teams import team_name
from kaio.dsl._memory import _access
from kaio.dsl._scalar._promote import typed
from kaio.dsl._thread_arrays._array import Grid, grid_of


class Formula(NamedTuple):
    """Works out elements from their indices, which come as a grid for each axis."""

    evaluate: Callable[[Sequence[Grid]], Grid]
    #: Roughly the instructions for one element.
    cost: int = 0
    #: For index arithmetic, which evaluates to `Linear`s: a number to add, and the size of those.
    start: Value | None = None
    reach: int | None = None

    def elements(self, indices: Sequence[Grid]) -> Grid:
        grid = self.evaluate(indices)
        if self.start is None:
            return grid
        values = (typed(each.varying() + each.offset, i64) + self.start for each in grid.flat)
        return grid_of(values, grid.shape)


class InTile(NamedTuple):
    #: A swizzled tile, or a plain shared array that is about to be read.
    tile: Any
    #: Its memory, if the first use is also the last.
    single_use: Allocation | None = None


@attrs.frozen(eq=False, repr=False)
class Distributed(TracedObject):
    dtype: ScalarType
    layout: Layout
    #: This thread's words in C order. It is empty if there is only a formula or a tile.
    held: tuple[Value, ...] = ()
    formula: Formula | None = None
    in_tile: InTile | None = None
    #: Set in a survey, where one unknown number in `held` stands for all elements.
    instance: Instance | None = None

    @classmethod
    def of(cls, layout: Layout, elements: Grid) -> "Distributed":
        """Make one of this thread's elements, which are broadcast."""
        dtype, elements = elements.flat[0].dtype, np.broadcast_to(elements, layout.counts)
        if (axis := _packed_axis(dtype, layout)) is not None:
            runs = np.moveaxis(elements, axis, -1)
            words = map(pack, runs.reshape(-1, 4 // dtype.itemsize).tolist())
            shape = (*runs.shape[:-1], runs.shape[-1] * dtype.itemsize // 4)
            elements = np.moveaxis(grid_of(words, shape), -1, axis)
        return cls(dtype, layout, tuple(elements.flat))

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def threads(self) -> int:
        return self.layout.threads

    def words(self) -> Grid:
        """Return the registers. A run of narrow elements shares one where the layout allows."""
        counts = list(self.layout.counts)
        if (axis := _packed_axis(self.dtype, self.layout)) is not None:
            counts[axis] //= 4 // self.dtype.itemsize
        return grid_of(self.held, tuple(counts))

    def elements(self) -> Grid:
        if (axis := _packed_axis(self.dtype, self.layout)) is None:
            return self.words()
        words = np.moveaxis(self.words(), axis, -1)
        values = (each for word in words.flat for each in unpack(word, self.dtype))
        return np.moveaxis(grid_of(values, (*words.shape[:-1], self.layout.counts[axis])), -1, axis)

    def transposed(self, order: Sequence[int]) -> "Distributed":
        layout = Layout(self.threads, tuple(self.layout.axes[at] for at in order))
        axis = _packed_axis(self.dtype, layout)
        if axis is not None and order[axis] != _packed_axis(self.dtype, self.layout):
            return Distributed.of(layout, self.elements().transpose(order))
        return Distributed(self.dtype, layout, tuple(self.words().transpose(order).flat))

    def describe_in_kernel(self) -> str:
        return f"a {team_name(self.threads)}'s fragment of {self.dtype} with shape {self.shape}"

    def named_leaves(self, name: str) -> Iterable[tuple[str, Any]]:
        return [(name, self.held)]

    def merge(self, versions: Sequence["Distributed"], merger: Merger, name: Name) -> Any:
        # Numbers of 32 and 64 bits take a register each, so they are promoted as scalars are.
        kinds = {(e.layout, e.dtype if e.dtype.itemsize < 4 else None) for e in versions}
        if len(kinds) > 1 or not all(each.held for each in versions):
            return UNSET
        held = merger.slot([each.held for each in versions], name)
        if Poison in map(type, held):
            return UNSET
        instances = [each.instance for each in versions if each.instance]
        instance = current().fragments.merged(instances) if instances else None
        dtype = self.dtype if self.dtype.itemsize < 4 else held[0].dtype
        return Distributed(dtype, self.layout, held, instance=instance)

    def carry(self, versions: Sequence["Distributed"], loop: LoopMerger, name: Name) -> Any:
        merged, (entry, old, new) = self.merge(versions, loop, name), versions
        # The last pass over a body uses the old merge, which the end of the trip flows into too.
        if merged is not UNSET and old.instance and new.instance and old is not entry:
            old.instance.node.sources.append(new.instance.node)
        return merged


def unknown(dtype: ScalarType) -> Value:
    """Return a number for code that will be discarded. It counts as differing between threads."""
    return emit_into(fresh(dtype), "mov.u32", ir.Special("%laneid"))


def check_size(layout: Layout, dtype: ScalarType) -> None:
    """Refuse a fragment whose even share for each thread is more than its registers."""
    count = -(-math.prod(layout.shape) * max(dtype.itemsize, 2) // (4 * layout.threads))
    if count > (most := builder().target.max_registers + 1):
        raise DoesNotFit(
            f"a fragment of {dtype} with the shape {layout.shape} takes {count} registers in each "
            f"of {layout.threads} threads, and a thread has {most - 1}\n"
            "Make it smaller and loop over the parts, or give the block more threads."
        )


def _packed_axis(dtype: ScalarType, layout: Layout) -> int | None:
    if dtype.itemsize >= 4 or dtype is boolean or not builder().packs(dtype):
        return None
    fitting = (at for at, axis in enumerate(layout.axes) if axis.run * dtype.itemsize % 4 == 0)
    return max(fitting, default=None)


def _remember(word: Value, values: Sequence[Value]) -> None:
    """Let packing and unpacking undo each other without an instruction."""
    code = builder()
    code.computed["packed", *(each.reg or each.literal for each in values)] = code.block, word
    code.computed["unpacked", word.reg, values[0].dtype] = code.block, values


def _recalled(*key: Any) -> Any:
    block, found = builder().computed.get(key, (None, None))
    return found if block and block.active else None


def pack(values: Sequence[Value]) -> Value:
    word: Value | None = _recalled("packed", *(each.reg or each.literal for each in values))
    if word is None:
        _remember(word := _access.pack(values), values)
    return word


def unpack(word: Value, dtype: ScalarType) -> Sequence[Value]:
    values: Sequence[Value] | None = _recalled("unpacked", word.reg, dtype)
    if values is None:
        _remember(word, values := _access.unpack(word, dtype, 4))
    return values

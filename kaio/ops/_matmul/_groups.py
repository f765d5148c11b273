"""The tiles of a grouped product, whose groups are given by offsets on the device.

With groups of *rows*, each run of rows of `a` and `out` has its own matrix of `b`. With groups
along the *inner* axis, each run of K gives its own matrix of `out`. Offsets are clamped, so that
bad ones never cause a stray access.
"""

from typing import Any

import kaio
from kaio import i32, i64, u32
from kaio.ops._matmul._work import Form, Place, Tiles

#: The most groups of rows in one launch. Their tables fit in the shared memory that tiles leave.
MOST_GROUPS = 256


def tiles_for(
    form: Form,
    a: Any,
    out: Any,
    extras: Any,
    shape: tuple[int, int, int],
    band: int,
    cluster: int = 1,
    least_steps: int = 1,
) -> tuple[Any, Any]:
    """Return a kernel's tiles and its epilogue's operands. Every thread of the block calls this.

    A grouped product has one more item in `extras`, so that other products pass nothing for it.
    """
    if form.grouped is None:
        return Tiles(form, a, out, shape, band, cluster), extras
    *operands, groups = extras
    if form.grouped == "rows":
        return RowGroups(form, a, shape, band, cluster, *groups), tuple(operands)
    return InnerGroups(form, a, out, shape, band, cluster, least_steps, *groups), tuple(operands)


def bounds(starts: Any, group: Any, rows: Any) -> tuple[Any, Any]:
    """Return a group's first row and its end. Groups past the last are empty."""
    last = len(starts) - 1
    start, stop = i64(starts[min(group, last)]), i64(starts[min(group + 1, last)])
    if kaio.is_checked():
        assert 0 <= start <= stop <= rows, (
            f"starts has {start} and then {stop}, but must not fall, and must lie in 0 to {rows}"
        )
    start = min(max(start, 0), rows)
    return i32(start), i32(min(max(stop, start), rows))


class RowGroups:
    """Numbers the tiles group by group, and within a group in bands, as `Tiles` does.

    A cluster has two blocks at most. They take tiles that lie one below the other, except in a
    group's last row of tiles, where that would leave one idle.
    """

    def __init__(
        self,
        form: Form,
        a: Any,
        shape: tuple[int, int, int],
        band: int,
        cluster: int,
        starts: Any,
        out: Any,
        clears: tuple[Any, Any],
    ) -> None:
        """`clears` says whether to zero the rows before the first group, and after the last.

        `out` is passed a second time for the stores of threads, which TMA's then need not wait for.
        """
        self.form, self.shape, self.out = form, shape, out
        self.band, self.cluster, self.rank = (
            band * cluster,
            cluster,
            u32(kaio.block_idx.x % cluster),
        )
        self.across = u32(kaio.cdiv(out.shape[1], shape[1]))
        self.steps = i32(kaio.cdiv(a.shape[1], shape[2]))
        # For each group: the number of its first tile, and its first row.
        first_tiles = kaio.shared(u32, form.most_groups + 1)
        first_rows = kaio.shared(i32, form.most_groups + 1)
        self.first_tiles, self.first_rows = first_tiles, first_rows
        if kaio.warp.index() == 0:
            self._fill_tables(starts)
        kaio.barrier()
        self.count = i32(first_tiles[form.most_groups])
        before = first_rows[0] if clears[0] else 0
        self._clear(before, first_rows[form.most_groups] if clears[1] else i32(len(out)))

    def _numbers(self, down: Any) -> Any:
        """Return how many numbers so many rows of tiles take."""
        return (down * self.across + (self.cluster - 1)) // self.cluster

    def _down(self, start: Any, stop: Any) -> Any:
        return u32(kaio.cdiv(max(stop - start, 0), self.shape[0]))

    def _fill_tables(self, starts: Any) -> None:
        each, lane = self.form.most_groups // kaio.warp.size, kaio.warp.lane()
        spans = [bounds(starts, lane * each + n, len(self.out)) for n in range(each)]
        counts = [self._numbers(self._down(*span)) for span in spans]
        number = kaio.warp.cumsum(u32(sum(counts))) - u32(sum(counts))
        for n in kaio.unroll(range(each)):
            self.first_tiles[lane * each + n] = number
            self.first_rows[lane * each + n] = spans[n][0]
            number += counts[n]
        if lane == kaio.warp.size - 1:
            self.first_tiles[self.form.most_groups] = number
            self.first_rows[self.form.most_groups] = spans[-1][1]

    def _clear(self, before: Any, after: Any) -> None:
        """Zero the rows that are in no group."""
        out, count = self.out, before + i32(len(self.out)) - after
        for number in kaio.range(kaio.block_idx.x, count, kaio.grid_dim.x, unroll=False):
            row = out[number if number < before else after + number - before]
            for column in kaio.range(kaio.thread_idx.x, len(row), kaio.block_dim.x, unroll=False):
                row[column] = 0

    def __getitem__(self, number: Any) -> Place:
        """A number past the last gives a place that must not be used."""
        number, group = u32(number), i32(0)
        for bit in kaio.unroll(range(self.form.most_groups.bit_length() - 2, -1, -1)):
            if self.first_tiles[group + (1 << bit)] <= number:
                group += 1 << bit
        start, stop = self.first_rows[group], self.first_rows[group + 1]
        down, across, shares_b = self._within(number - self.first_tiles[group], start, stop)
        row, column = i64(start) + i64(down) * self.shape[0], i64(across) * self.shape[1]
        return Place((), (), row, column, 0, self.steps, group, start, stop, shares_b)

    def _within(self, number: Any, start: Any, stop: Any) -> tuple[Any, Any, Any]:
        """Return a tile's row and column among those of its group, and whether it shares b."""
        # Each band reads all of the group's weights, so bands are of one height and none is thin.
        rows, cluster = max(self._down(start, stop), u32(1)), self.cluster
        bands = max((rows + self.band // 2) // self.band, u32(1))
        height = (rows + bands * cluster - 1) // (bands * cluster) * cluster
        band = min(number // self._numbers(height), (rows - 1) // height)
        number, top = number - band * self._numbers(height), band * height
        height = min(height, rows - top)
        across, down = divmod(number, height)
        shares_b = True
        if cluster == 2:  # each two columns take as many numbers as they have rows
            across *= 2
            if across + 1 == self.across:
                down = 2 * down + self.rank
            elif down < height // 2 * 2:
                down, across = down // 2 * 2 + self.rank, across + down % 2
            else:
                across, shares_b = across + self.rank, False
        return top + down, self.across - 1 - across if band % 2 else across, shares_b

    def steps_of(self, number: Any) -> Any:
        return self.steps

    def corners(self, place: Place, step: Any) -> tuple[Any, Any]:
        k = i32(step) * self.shape[2]
        return (place.row, k), (place.group, *self.form.stored(1, place.column, k))

    def rows_of(self, place: Place) -> Any:
        """Return `out` as far as the group goes. A tile computes later rows too, and drops them."""
        return self.out[: place.stop]

    def arrays(self, place: Place, a: Any, b: Any, out: Any) -> tuple[Any, Any, Any]:
        return a, b[place.group], self.rows_of(place)


class InnerGroups:
    """The tiles of a batch, in which each matrix sums over its own rows of `a` and `b`.

    TMA fills with zeros only outside an array, and other groups' rows must not count even if they
    are NaN. So it is given `windows` of the operands, and a box hangs over the edge of one.
    """

    def __init__(
        self,
        form: Form,
        a: Any,
        out: Any,
        shape: tuple[int, int, int],
        band: int,
        cluster: int,
        least_steps: int,
        starts: Any,
        rows: Any,
    ) -> None:
        self.batch = Tiles(form, a, out, shape, band, cluster)
        self.count, self.depth, self.least_steps = self.batch.count, shape[2], least_steps
        self.starts, self.rows, self.has_windows = starts, i32(rows), a.ndim == 3

    def __getitem__(self, number: Any) -> Place:
        place = self.batch[number]
        group = i32(place.matrix[0])
        start, stop = bounds(self.starts, group, self.rows)
        steps = i32(max(kaio.cdiv(stop - start, self.depth), self.least_steps))
        matrix = place.matrix if self.has_windows else ()
        return Place((), matrix, place.row, place.column, 0, steps, group, start, stop)

    def steps_of(self, number: Any) -> Any:
        return self[number].steps

    def corners(self, place: Place, step: Any) -> tuple[Any, Any]:
        first = place.start + i32(step) * self.depth
        missing = min(max(first + self.depth - place.stop, 0), self.depth)
        # The zeros follow the rows, unless the window for that would start before the array.
        at = (first - missing, missing) if first >= missing else (first, -missing)
        return (*at, place.row), (*at, place.column)

    def arrays(self, place: Place, a: Any, b: Any, out: Any) -> tuple[Any, Any, Any]:
        return a[place.start : place.stop], b[place.start : place.stop], out[place.group]

"""A thread's share of a row of logits, which it reads again in each pass."""

import functools
import math
from collections.abc import Callable
from typing import Any

import kaio
from kaio import i32, u32
from kaio.ops._rows._shares import working_type

#: The tokens in a run. It is the same for every dtype and layout, so that neither changes a draw.
RUN = 8
#: The runs that a thread has in flight when it reads its whole share.
LOADS = 4
_GROUPS = 32


class Share:
    """The row's runs are dealt to the block's threads in turn.

    A thread's runs form up to 32 groups, and a mask says which are *live*. Once the others are
    known to hold no token that is kept, a pass costs next to nothing.
    """

    def __init__(self, row: Any, lanes: int) -> None:
        self.row, self.lanes, self.dtype = row, lanes, working_type(row.dtype)
        self.length = i32(len(row))
        #: The runs of each thread, and of each group.
        self.runs = kaio.cdiv(self.length, lanes * RUN)
        self._span = kaio.cdiv(self.runs, _GROUPS)
        self._live = u32(0xFFFFFFFF) >> u32(_GROUPS - kaio.cdiv(self.runs, self._span))

    def first_token(self, thread: Any, run: Any) -> Any:
        return i32((run * self.lanes + thread) * RUN)

    def _load(self, run: Any) -> Any:
        return self.row.load(self.first_token(kaio.thread_idx.x, run), RUN, fill=-math.inf)

    def _greatest_of(self, logits: Any) -> Any:
        return functools.reduce(kaio.math.fmax, map(self.dtype, logits))

    def _each_run(self, step: Callable[[Any, Any, Any], Any], total: Any) -> Any:
        """Fold `step(total, run, greatest logit)` over all runs, and perhaps a few empty ones."""
        for first in kaio.range(0, self.runs, LOADS, unroll=False):
            if self.first_token(0, first + LOADS) <= self.length:
                # With no bounds to test, ptxas starts all the loads before it waits for one.
                starts = [self.first_token(kaio.thread_idx.x, first + n) for n in range(LOADS)]
                bests = [self._greatest_of(x) for x in [self.row.load(at, RUN) for at in starts]]
            else:
                bests = [
                    self._greatest_of(x) for x in [self._load(first + n) for n in range(LOADS)]
                ]
            for n, best in enumerate(bests):
                total = step(total, i32(first + n), best)
        return total

    def greatest(self) -> Any:
        """Return this thread's greatest logit, which is never NaN."""
        return self._each_run(lambda most, _, x: kaio.math.fmax(most, x), self.dtype(-math.inf))

    def narrow(self, floor: Any, greatest: Any) -> None:
        """Keep only the groups with a logit of at least `floor`, which is above `-inf`."""

        def mark(live: Any, run: Any, best: Any) -> Any:
            return live | u32(1) << u32(run // self._span) if best >= floor else live

        self._live = self._each_run(mark, u32(0)) if greatest >= floor else u32(0)

    def fold(self, step: Callable[[Any, Any, Any], Any], total: Any) -> Any:
        """Fold `step(total, logit, token)` over the live groups, in the order of the tokens."""
        live = self._live
        while live != 0:
            first = i32(kaio.bits.trailing_zeros(live)) * self._span
            live &= live - 1
            for run in kaio.range(first, first + self._span, unroll=False):
                start = self.first_token(kaio.thread_idx.x, run)
                for n, logit in enumerate(self._load(run)):
                    total = step(total, self.dtype(logit), start + n)
        return total

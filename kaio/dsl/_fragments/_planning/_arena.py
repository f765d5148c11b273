"""The shared memory that a team's fragments pass through, reused as soon as it is free."""

from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from kaio import ir
from kaio._types._dtypes import i32
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import BasicBlock, StatementList, builder
from kaio.dsl._core._value import Value, compute, fresh, trailing_zeros
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._barriers import barrier_after, mark_access
from kaio.dsl._fragments._planning._tilings import rounded_up
from kaio.dsl._memory._allocate import declare
from kaio.dsl._scalar._integers import bounded
from kaio.dsl._tensor_cores import _tma as tma
from kaio.dsl._tensor_cores._setup import setup

#: An exchange of up to this many bytes for each thread is small. Those take turns at a few slots.
SMALL_BYTES, _SMALL_SLOTS = 4, 2


@attrs.define(eq=False)
class Allocation:
    """Its memory is taken where the code that made it has run, and the code that frees it has not.

    Blocks tell that, so it stays right when traced code is discarded.
    """

    base: Value
    end: int
    made: BasicBlock
    freed: BasicBlock | None = None

    @property
    def is_live(self) -> bool:
        return self.made.active and not (self.freed and self.freed.active)


class Arena:
    def __init__(self, threads: int) -> None:
        self.threads, self.count = threads, -(-teams.block_threads() // threads)
        #: The most that one team has needed at a time.
        self.size, self._alignment = 0, VECTOR_BYTES
        self.fullest_at: ir.Loc | None = None
        self._allocations: list[Allocation] = []
        self._stride = StatementList()
        self.variable, self._stride_register = builder().once(self, self._declare)

    def _declare(self) -> tuple[str, Value]:
        builder().body.append(self._stride)
        return declare("shared", "fragments", 1, (0,))[0], fresh(i32)

    @property
    def top(self) -> int:
        return max((each.end for each in self._allocations if each.is_live), default=0)

    def take(self, nbytes: int, alignment: int = VECTOR_BYTES, for_tma: bool = False) -> Allocation:
        """Return memory that the whole team has finished with."""
        code, start = builder(), rounded_up(self.top, alignment)
        if for_tma:
            setup().fenced.add(self.variable)
        if start < self.size or code.loops:
            if for_tma:
                tma.fence()
            teams.barrier(self.threads)
        self._allocations.append(
            Allocation(self._at(start, nbytes, alignment), start + nbytes, code.block)
        )
        return self._allocations[-1]

    def _at(self, start: int, nbytes: int, alignment: int) -> Value:
        code = builder()
        if start + nbytes > self.size:
            self.fullest_at = code.loc()
        self.size, self._alignment = max(self.size, start + nbytes), max(self._alignment, alignment)
        base = compute(i32, "mov.u32", ir.Symbol(self.variable))
        if self.count > 1:
            index = teams.team_index(self.threads)
            base = compute(i32, "mad.lo.s32", index, self._stride_register, base)
        return bounded(base, i32.min, i32.max, trailing_zeros(alignment)) + start

    @contextmanager
    def borrowing(self, nbytes: int, alignment: int = VECTOR_BYTES) -> Iterator[Value]:
        allocation = self.take(nbytes, alignment)
        try:
            yield allocation.base
        finally:
            self._allocations.remove(allocation)

    def finish(self) -> int:
        """Give the variable its size, now that that is known, and return it."""
        code, stride = builder(), rounded_up(self.size, self._alignment)
        nbytes = stride * (self.count - 1) + rounded_up(self.size, VECTOR_BYTES)
        self._stride.append(ir.Instr.of("mov.b32", self._stride_register.register, stride))
        code.variables = [
            attrs.evolve(each, count=max(nbytes // 4, 1), align=self._alignment)
            if each.name == self.variable
            else each
            for each in code.variables
        ]
        code.declared = [
            each._replace(shape=(nbytes,)) if each.variable == self.variable else each
            for each in code.declared
        ]
        return nbytes


class SmallArena(Arena):
    """Gives each exchange other memory than the last, whose barrier then serves for both."""

    _next = 0

    @contextmanager
    def borrowing(self, nbytes: int, alignment: int = VECTOR_BYTES) -> Iterator[Value]:
        fits = self._next + nbytes <= SMALL_BYTES * _SMALL_SLOTS * self.threads
        start = self._next if fits else 0
        end = self._next = start + rounded_up(nbytes, VECTOR_BYTES)
        barrier_after(self.threads, lambda e: e[0] is self and e[1] < end and start < e[2])
        yield self._at(start, nbytes, alignment)
        mark_access((self, start, end))

"""Fetches a loop's loads into a ring of tiles, some trips before they are used."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import attrs

from kaio import ir
from kaio._types._dtypes import f16, f32, f64, i32, i64
from kaio._types._signature import VECTOR_BYTES
from kaio._types._sizes import SMALL
from kaio.dsl._core._builder import BasicBlock, StatementList, builder, flatten
from kaio.dsl._core._value import Value, constant, emit_into, fresh
from kaio.dsl._flow._steps import CountedLoop
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._arena import Arena
from kaio.dsl._fragments._planning._lookahead import Lookahead
from kaio.dsl._fragments._planning._plan import Staged
from kaio.dsl._fragments._planning._survey import Path, Site
from kaio.dsl._fragments._planning._tilings import rounded_up
from kaio.dsl._intrinsics._collectives import only_if
from kaio.dsl._memory._allocate import TILE_ALIGNMENT
from kaio.dsl._memory._arrays import ArrayValue, contiguous_strides
from kaio.dsl._scalar._integers import bounded, select
from kaio.dsl._scalar._operators import conversion, extremum
from kaio.dsl._scalar._promote import typed
from kaio.dsl._tensor_cores import _cp_async as cp_async
from kaio.dsl._tensor_cores import _tma as tma
from kaio.dsl._tensor_cores import _warpgroups as warpgroups
from kaio.dsl._tensor_cores._cooperative_copies import CooperativeCopy
from kaio.dsl._tensor_cores._pipeline import Pipeline, declare_pipeline
from kaio.dsl._tensor_cores._requirements import is_multiple
from kaio.dsl._tensor_cores._tile import tile_at
from kaio.dsl._tensor_cores._window import Place, exact, place_in
from kaio.ir._targets import WARP_SIZE

_HELD_IN = {"b16": f16, "b32": i32, "b64": i64, "f32": f32, "f64": f64}
_RING = frozenset(["the ring"])


class NotKnownEarly(BaseException):
    """The place of this load depends on what earlier trips compute."""

    def __init__(self, load: Staged) -> None:
        self.load = load


class Fetch(NamedTuple):
    load: Staged
    array: ArrayValue
    at: tuple[Any, ...]

    def numbers(self) -> list[Any]:
        return [self.array.base, *self.array.shape, *self.array.steps, *self.at]

    def changed(self, change: Callable[[Any], Any]) -> "Fetch":
        old = self.array
        shape, steps, at = (tuple(map(change, each)) for each in (old.shape, old.steps, self.at))
        return Fetch(
            self.load, attrs.evolve(old, base=change(old.base), shape=shape, steps=steps), at
        )

    def tile(self, base: Value) -> Any:
        """Return the tile or the shared array at an address."""
        name, dtype, shape = self.load.name, self.load.dtype, self.load.shape
        if self.load.is_tile:
            return tile_at(base, name, dtype, shape)
        return ArrayValue(name, dtype, "shared", base, 0, shape, contiguous_strides(shape), _RING)

    def start(self, base: Value) -> None:
        """Have the team start to copy."""
        target, place = self.tile(base), place_in(self.array, self.at, len(self.load.shape))
        if target.ndim == 1:
            negative = frozenset(1 for _ in place.may_precede)
            target, place = target[None], Place(place.array[None], (0, *place.start), negative)
        place, is_old = place.T if self.load.is_turned else place, builder().target.sm < 80
        cp_async.start_copy(CooperativeCopy(target, place, self.load.threads, is_old))


def commit_copies() -> None:
    if builder().target.sm >= 80:
        cp_async.commit()


def wait_for_copies(loads: Sequence[Staged], pending: int) -> None:
    """Let the whole team see its copies, but for so many of the latest groups."""
    if builder().target.sm >= 80:
        cp_async.wait(pending)
    if builder().target == "sm_90a" and any(each.stays for each in loads):
        tma.fence()  # wgmma may read them
    teams.barrier(loads[0].threads)


def stage_bytes(loads: Sequence[Staged]) -> int:
    return sum(rounded_up(each.nbytes, TILE_ALIGNMENT) for each in loads)


class _Slot(NamedTuple):
    """A place for code that can be written only when the whole trip has been traced."""

    code: StatementList
    after: BasicBlock

    @classmethod
    def here(cls) -> "_Slot":
        code = builder()
        code.body.append(lines := StatementList())
        slot = cls(lines, code.block)
        code.start_block()  # the slot's code can't use what is computed from here on
        return slot

    @contextmanager
    def rewritten(self) -> Iterator[None]:
        self.code.clear()
        with builder().writing_to(self.code, self.after):
            yield


class _Variable:
    """A register that is changed in place, and so keeps its value from one trip to the next."""

    def __init__(self, value: Value) -> None:
        self._value = fresh(value.dtype)
        builder().mutable.add(self._value.register.name)
        self.write(value)

    def read(self, limit: int | None = None) -> Value:
        """Return a copy of its number, which is an index below any `limit`."""
        copy = emit_into(fresh(self._value.dtype), f"mov.{self._value.reg.type}", self._value.reg)  # type: ignore[union-attr, arg-type]
        return copy if limit is None else bounded(copy, 0, limit - 1)

    def write(self, value: Value) -> None:
        assert self._value.reg
        builder().emit(f"mov.{self._value.reg.type}", self._value.reg, value.operand)


def _loaded(ahead: Lookahead, load: ir.Instr, counter: Value, later: Value) -> Value:
    """Return what one of a trip's loads gives in another trip."""
    (result,) = load.registers()[1]
    value = Value(_HELD_IN[result.type], result, None)
    return ahead.emit([value], counter, later)(value)  # type: ignore[no-any-return]


def _repeat(count: int, body: Callable[[Value], None]) -> None:
    """Emit a loop of at least one trip. Its code is not worth unrolling."""
    if count == 1:
        return body(constant(0, i32))
    code, done = builder(), _Variable(constant(0, i32))
    code.place(top := code.label("fill"))
    code.body.append(ir.Pragma("nounroll"))
    with code.writing_to(code.body):
        body(trips := done.read(count))
        done.write(trips + 1)
        code.emit("bra", top, guard=(trips < count - 1).register)


class Ring:
    """The pipeline of one execution of a loop. Subclasses fetch and wait in their own ways."""

    uses_tma = False
    _refill: _Slot

    def __init__(
        self,
        loop: CountedLoop,
        loads: Sequence[Staged],
        stages: int,
        arena: Arena,
        written: frozenset[str],
    ) -> None:
        self.loads, self.stages, self._loop, self._written = loads, stages, loop, written
        self._memory = arena.take(stages * stage_bytes(loads), TILE_ALIGNMENT, self.uses_tma)
        self._loc, self._prologue = builder().loc(), _Slot.here()
        self._entry = self._top = len(builder().body)
        self._fetches: dict[int, Fetch] = {}
        self._path: Path | None = None

    def _begin(self) -> Value:
        """Wait for this trip's tiles, reserve a slot for the next fetch, and return the stage."""
        raise NotImplementedError

    def _end(self) -> None:
        raise NotImplementedError

    def _fetch(
        self, wanted: Value, find: Callable[[], dict[int, Fetch]], first: Value | None
    ) -> None:
        """Fetch for a later trip, if that is `wanted`. Before the loop, `first` is its number."""
        raise NotImplementedError

    def is_here(self) -> bool:
        """Whether every trip gets to the point being traced."""
        return Path.now() == self._path

    def while_multiplying(self) -> None:
        """Is called where the threads would only wait for `wgmma`."""

    def begin_trip(self) -> None:
        self._top, self._path, self._fetches = len(builder().body), Path.now(), {}
        self._scalars = _Slot.here()
        self._stage = self._begin()

    def _base(self, number: int, stage: Value) -> Value:
        before = stage_bytes(self.loads[:number])
        return self._memory.base + stage * stage_bytes(self.loads) + before

    def take(self, site: Site, array: ArrayValue, at: tuple[Any, ...]) -> Any:
        """Return the tile that has this trip's load, if it is one that is fetched early."""
        numbers = (n for n, e in enumerate(self.loads) if e.site == site and n not in self._fetches)
        if not self.is_here() or (number := next(numbers, None)) is None:
            return None
        fetch = self._fetches[number] = Fetch(self.loads[number], array, tuple(map(exact, at)))
        return fetch.tile(self._base(number, self._stage))

    def end_trip(self) -> None:
        code, loop = builder(), self._loop
        header, trip = (
            list(flatten(e)) for e in (code.body[self._entry : self._top], code.body[self._top :])
        )
        ahead = Lookahead(header, trip, self._written)
        for each in self._fetches.values():
            if not ahead.can_find(each.numbers()):
                raise NotKnownEarly(each.load)

        def fetch(index: Value, trips: Any, first: Value | None) -> None:
            wanted, later = self._later(index, trips)

            def find() -> dict[int, Fetch]:
                numbers = (n for each in self._fetches.values() for n in each.numbers())
                look_up = ahead.emit(numbers, loop.counter, later)
                return {at: each.changed(look_up) for at, each in self._fetches.items()}

            self._fetch(wanted, find, first)

        with code.located_at(self._loc):
            with self._prologue.rewritten():
                _repeat(self.stages - 1, lambda trips: fetch(loop.start, trips, trips))
                scalars = [
                    (each, _Variable(_loaded(ahead, each, loop.counter, loop.start)))
                    for each in ahead.loads_for(loop.counter)
                    if not code.options.overlap
                ]
            with self._refill.rewritten():
                fetch(loop.counter.but(block=code.block), self.stages - 1, None)
            self._load_a_trip_early(ahead, scalars)
            self._end()

    def _later(self, index: Value, trips: Any) -> tuple[Value, Value]:
        """Return whether the loop has a trip so much later, and its counter."""
        loop = self._loop
        later = typed(index, i64) + typed(loop.step, i64) * trips
        exists = select(loop.step > 0, later < loop.stop, later > loop.stop)
        return exists, conversion(later, loop.counter.dtype)

    def _load_a_trip_early(self, ahead: Lookahead, loads: list[tuple[ir.Instr, _Variable]]) -> None:
        """Have each trip take its own numbers from the last, or every trip would wait for them."""
        code, counter = builder(), self._loop.counter
        body = code.body
        positions = {id(each): at for at, each in enumerate(body[self._top :], self._top)}
        with self._scalars.rewritten():
            for instr, variable in loads:
                if id(instr) in positions:
                    result = instr.registers()[1][0]
                    copy = result, variable.read().register
                    body[positions[id(instr)]] = ir.Instr(f"mov.{result.type}", copy, loc=instr.loc)
            exists, later = self._later(counter.but(block=code.block), 1)
            # Past the end it loads this trip's again, so that no branch makes a thread wait.
            later = select(exists, later, counter.but(block=code.block))
            for instr, variable in loads:
                variable.write(_loaded(ahead, instr, counter, later))

    def close(self) -> None:
        self._memory.freed = self._memory.made


class CopyRing(Ring):
    """All threads copy, and meet at one barrier in each trip."""

    def __init__(self, *arguments: Any) -> None:
        self._position = _Variable(constant(0, i32))
        super().__init__(*arguments)

    def _begin(self) -> Value:
        stage = self._position.read(self.stages)
        wait_for_copies(self.loads, self.stages - 2)
        self._refill = _Slot.here()
        return stage

    def _end(self) -> None:
        is_last = self._stage == self.stages - 1
        self._position.write(select(is_last, constant(0, i32), self._stage + 1))

    def _fetch(
        self, wanted: Value, find: Callable[[], dict[int, Fetch]], first: Value | None
    ) -> None:
        with only_if(wanted):
            if first is None:
                stage = select(self._stage == 0, constant(self.stages - 1, i32), self._stage - 1)
            else:
                stage = first
            for number, each in find().items():
                each.start(self._base(number, stage))
        commit_copies()


class TmaRing(Ring):
    """One thread fetches, and mbarriers tell when a stage is full and when it is free."""

    uses_tma = True

    def __init__(self, site: Site, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._is_hidden = False
        self._pipeline, self._counters = builder().once((site, self.stages), self._declare)

    def _declare(self) -> tuple[Pipeline, dict[str, _Variable]]:
        made = declare_pipeline("ring", self.stages, 1, self.loads[0].threads // WARP_SIZE)
        return made, {name: _Variable(constant(0, i32)) for name in made.containers()[0]}

    @contextmanager
    def _acting(self, role: str) -> Iterator[Pipeline]:
        """Use the pipeline in one role, whose place outlasts the loop as the phases do."""
        places = self._pipeline.containers()[0]
        limits = {f"{role}_stage": self.stages, f"{role}_lap": 2}
        places |= {name: self._counters[name].read(limit) for name, limit in limits.items()}
        yield self._pipeline
        for name in limits:
            self._counters[name].write(places[name])

    def _begin(self) -> Value:
        self._refill, self._is_hidden = _Slot.here(), False
        with self._acting("taking") as pipeline:
            return typed(pipeline.wait())

    def while_multiplying(self) -> None:
        # The fetch waits for the slowest warp to leave the last trip, which costs nothing here.
        if self.is_here() and not self._is_hidden:
            self._refill, self._is_hidden = _Slot.here(), True

    def _end(self) -> None:
        with self._acting("freeing") as pipeline:
            pipeline.release()

    def _fetch(
        self, wanted: Value, find: Callable[[], dict[int, Fetch]], first: Value | None
    ) -> None:
        with only_if(wanted & (warpgroups.warp_index() == 0)):
            fetches = find()
            with self._acting("filling") as pipeline:
                stage = typed(pipeline.acquire())
            with only_if(typed(warpgroups.warp_elect())):
                full = self._pipeline.full[stage]
                full.arrive(sum(each.load.nbytes for each in fetches.values()))
                for number, each in fetches.items():
                    tile = each.tile(self._base(number, stage))
                    tma.start_load(tile, each.array, _coordinates(each), full, may_be_empty=True)


def _coordinates(fetch: Fetch) -> list[Value]:
    """Return 32-bit coordinates, which lie outside the array if the place does."""
    array, code = fetch.array, builder()
    code.vectorised |= array.roots
    is_multiple(fetch.at[-1], VECTOR_BYTES // array.dtype.itemsize)
    most = SMALL if array.is_small else i32.max + 1 - 2**16
    found = [typed(extremum("max", extremum("min", each, most), -SMALL), i32) for each in fetch.at]
    is_empty = typed(math.prod(typed(size, i64) for size in array.shape)) == 0
    found[0] = select(is_empty, constant(-SMALL, i32), found[0])
    return found

"""Writes iterators that are used up bit by bit, and arrays that are told apart with `is`."""

from tests.fuzz.indexing import Indexing
from tests.fuzz.sorts import BOOL, INTEGERS, WHOLE, WIDE, Place, Stream
from tests.fuzz.statements import Option, indented


class Iterating(Indexing):
    def options(self, nests: float) -> list[Option]:
        own = (1, self._iterator), (5, self._advance), (4 * nests, self._drain)
        own += ((0.5, self._ping_pong),)
        return super().options(nests) + [(w * self.in_kernel, write) for w, write in own]

    def _iterator(self) -> str:
        """Only an iterator of a run-time length may be advanced under run-time control."""
        rng, name = self.rng, self.name("it")
        dtype = self.find(lambda p: p.text == "row").sort.dtype
        elements = f"row[{rng.choice(('', self.offset()))}::{rng.choice((1, 2, -1, -3))}]"
        numbers = f"range({self.offset()}, offsets[t, 2] + 4)"
        if self.wild and self.chance(0.3):
            elements, dtype = self.slice_of(None, 0)
            numbers = "range(4)"
        items, item = rng.choice(((elements, dtype), (elements, dtype), (numbers, WIDE)))
        forms = ["iter({})", "iter({})", "reversed({})", "map(lambda item: item, {})"]
        value, stream = rng.choice(forms).format(items), Stream(item)
        if self.chance(0.25):
            value = rng.choice(("enumerate({})", f"zip({numbers}, {{}})")).format(items)
            stream = Stream(item, is_numbered=True)
        self.declare(Place(name, stream, assignable=False))
        return f"{name} = {value}\n{self._advance()}"

    def _find_stream(self) -> Place | None:
        return self.find(lambda p: isinstance(p.sort, Stream))

    def _advance(self) -> str | None:
        if not (place := self._find_stream()):
            return None
        (item, is_numbered), name = place.sort, place.text
        if is_numbered:
            which = self.rng.randrange(2)
            pair = f"next({name}, (-1, {self.leaf(item)}))"
            return self.record(Place(f"{pair}[{which}]", (WHOLE, item)[which]))
        is_whole = item in (*INTEGERS, WIDE)
        uses = [(f"next({name}, {self.leaf(item)})", item)] * 3
        uses += [(f"max({name}, default={self.leaf(item)})", item), (f"any({name})", BOOL)]
        uses += [(f"({self.offset()} in {name})", BOOL)] * is_whole
        uses += [(f"sum(1 for _ in {name})", WHOLE), (f"next({name})", item)]
        return self.record(Place(*self.rng.choice(uses)))

    def _drain(self) -> str | None:
        if not (place := self._find_stream()):
            return None
        with self._scope():
            sorts = [WIDE] * place.sort.is_numbered + [place.sort.item]
            places = [Place(self.name("x"), sort) for sort in sorts]
            names = ", ".join(map(self.declare, places))
            self._in_loop = True
            body = f"{indented(self.record(places[-1]))}\n{self._block(True)}"
        return f"for {names} in {place.text}:\n{body}{self._else(0.2)}"

    def _ping_pong(self) -> str:
        rng, (a, b, now) = self.rng, (self.name() for _ in range(3))
        place = self.find(lambda p: p.text in ("row", "scratch", "own"))
        halves = rng.choice(("{0}[:4], {0}[4:]", "{0}[::2], {0}[1::2]", "{0}[:], {0}[:]"))
        swap = rng.choice(("{2} = {1} if {2} is {0} else {0}", "{0}, {1} = {1}, {0}"))
        swap = swap.format(a, b, now)
        swap = f"if {self.condition(0)}:\n    {swap}" if self.chance(0.3) else swap
        body = f"{now}[{self.offset()}] = {self.leaf(place.sort.dtype)}\n{swap}"
        return (
            f"{a}, {b} = {halves.format(place.text)}\n"
            f"{now} = {rng.choice((a, f'{a} if {self.condition(0)} else {b}'))}\n"
            f"for _ in range({rng.choice(('3', self.small()))}):\n{indented(body)}\n"
            + self.record(Place(f"({now} {rng.choice(('is', 'is not'))} {b})", BOOL))
        )

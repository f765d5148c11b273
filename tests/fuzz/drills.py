"""Writes short passages that use one rule and record the result at once.

Left to chance, a variable of the right kind is seldom assigned, carried and then also recorded.
"""

from tests.fuzz.iterating import Iterating
from tests.fuzz.sorts import COUNTER, EXACT, NARROW, REAL, TOTAL, WHOLE, WIDE, Group, Place
from tests.fuzz.statements import CONSTANT_RANGES, Option, indented


class Drills(Iterating):
    def options(self, nests: float) -> list[Option]:
        own = (
            (1.2, self._counting),
            (0.8, self._keeping),
            (1.2, self._totalling),
            (2, self._calling),
        )
        return super().options(nests) + [(w * self.in_kernel, write) for w, write in own]

    def _loop(self, name: str, lines: list[str]) -> str:
        items = self.rng.choice((*CONSTANT_RANGES[1:], f"range({self.small()})"))
        return f"for {name} in {items}:\n" + indented("\n".join(lines))

    def _counting(self) -> str:
        with self._scope():
            self._in_loop = True
            name = self.declare(Place(self.name("k"), COUNTER, assignable=False))
            whole = f"{name} {self.rng.choice('**+-')} oracle.python({self.leaf('i32')})"
            real = f"({name} + 3) * {self.leaf(REAL)} {self.rng.choice('+-')} {self.leaf(REAL)}"
            lines = [self.record(Place(whole, WIDE)), self.record(Place(real, REAL))]
        return self._loop(name, lines)

    def _keeping(self) -> str:
        dtype, is_annotated = self.some_type((*NARROW, "i32")), self.chance(0.3)
        place = Place(self.name(), dtype, annotated=is_annotated, keeps_type=not is_annotated)
        start = f"{place.text}{f': {dtype}' * is_annotated} = {dtype}({self.number(0)})"
        self.declare(place)
        grown = f"oracle.python({place.text}) * {self.leaf(WIDE)} + 77"
        step = f"{place.text} = oracle.{dtype}({grown})"
        step = self._loop("_", [step]) if self.chance(0.5) else step
        return f"{start}\n{step}\n{self.record(place)}"

    def _totalling(self) -> str:
        sort = self.rng.choice((WHOLE, TOTAL))
        start = "oracle.f32(0)" if sort == TOTAL else self.literal(WHOLE)
        holder = Place(self.name(), sort)
        if self.chance(0.5):
            group = Group(self.rng.choice(("list", "dict", "Box")), sort)
            holder, start = Place(holder.text, group), group.display([start] * 2)
        total = list(holder.with_items())[-1]
        step = self.added_to(total, True)
        self.declare(holder)
        return f"{holder.text} = {start}\n{self._loop('_', [step])}\n{self.record(total)}"

    def _calling(self) -> str | None:
        results = [each.result for each in self.functions if each.result in EXACT]
        sort = self.rng.choice(results) if results else None
        return sort and self.record(Place(self.call(sort, 0), sort))

"""Writes accesses whose index may be negative, under tests that nearly prove that it is not.

kaio counts from the end only where it can't rule that out, so a proof that is off by one reads
the wrong element. Offsets come from memory, where their intervals tell nothing.
"""

from tests.fuzz.expressions import COMPARISONS
from tests.fuzz.sorts import OFFSET, Place
from tests.fuzz.statements import Option, Statements, indented


class Indexing(Statements):
    def options(self, nests: float) -> list[Option]:
        own = (3, self._guarded), (1, self._clamped), (2, self._ranged), (1, self._walked)
        return super().options(nests) + [(w * 0.6 * self.in_kernel, write) for w, write in own]

    def _nudge(self) -> str:
        return self.rng.choice(("", "", " - 1", " - 1", " - 2", " + 1"))

    def _offset_term(self) -> str:
        forms = "{0} + {1}", "{0} - {1}", "-{0}", "2 * {0}", "{0} // 2", "{0} >> 1", "{0} % -3"
        forms += "min({0}, {1})", "max({0}, {1})", "max({0}, {2})", "{0} % ({1} or 2)", "{0} % 3"
        forms += "{0} // ({1} or -1)", "{0} * ({1} % 3 - 1)", "abs({0})", "{0} * -1", "{2} - {0}"
        a, b, constant = self.offset(), self.offset(), self.rng.randint(-1, 1)
        return a if self.chance(0.6) else f"({self.rng.choice(forms).format(a, b, constant)})"

    def _access(self, index: str) -> str:
        place = self.find(lambda p: p.text in ("row", "scratch", "own"))
        element = f"{place.text}{self.rng.choice(('', '', '', '[::-1]', '[1:]'))}[{index}]"
        if self.chance(0.25):
            return f"{element} = {self.leaf(place.sort.dtype)}"
        return self.record(Place(element, place.sort.dtype))

    def _test(self, a: str, b: str) -> str:
        """A condition that compares `a` with `b`, among other things."""
        rng = self.rng
        test = "{1} {0} {2}".format(rng.choice(COMPARISONS), *rng.sample([a, b], 2))
        other = f"{self.offset()} {rng.choice(COMPARISONS)} {rng.choice((a, b, '0'))}"
        forms = "not {0}", "{0} and {1}", "{1} and {0}", "{0} or {1}", "{1} or {0}", "({0}) & ({1})"
        forms += "not ({0} and {1})", "not ({1} or {0})", "({0}) | ({1})", "({0}) ^ ({1})"
        forms += "({0}) == ({1})", "({0}) if {1} else True", f"{{0}} <= {self.offset()}"
        return test if self.chance(0.5) else rng.choice(forms).format(test, other)

    def _guarded(self) -> str:
        rng, a = self.rng, self._offset_term()
        b = self._offset_term() if self.chance(0.35) else str(rng.randint(-1, 1))
        test = self._test(a, b)

        def index() -> str:
            difference = "{} - {}".format(*rng.sample([a, b], 2))
            forms = "{}", "{}", "{}", "{}", "({}) // 2", "min({}, 3)", "({}) % -4", "({}) * 2"
            return rng.choice(forms).format(difference + self._nudge())

        def accesses() -> str:
            return "\n".join(self._access(index()) for _ in range(2))

        def stale() -> str:
            flag, changed = self.name(), self.find(lambda p: p.sort == OFFSET)
            change = f"{changed.text} = {self.offset()}" if changed.assignable else "pass"
            return f"{flag} = {test}\n{change}\nif {flag}:\n{indented(accesses())}"

        def early_exit() -> str:
            loop = f"for _ in {rng.choice(('range(1)', 'kaio.range(1)'))}:\n"
            body = f"if {test}:\n    {rng.choice(('break', 'continue'))}\n{accesses()}"
            return f"{loop}{indented(body)}\n{self._access(index())}"

        def in_expression() -> str:
            dtype = self.find(lambda p: p.text == "row").sort.dtype
            return self.record(Place(f"(row[{index()}] if ({test}) else row[{index()}])", dtype))

        def branches() -> str:
            first, second = indented(accesses()), indented(self._access(index()))
            return f"if {test}:\n{first}\nelse:\n{second}\n{self._access(index())}"

        return self.one_of((4, branches), (1, stale), (2, early_exit), (1.5, in_expression))

    def _clamped(self) -> str:
        name, value = self.name(), self._offset_term()
        test = self._test(name, str(self.rng.randint(-1, 1)))
        fixed = self.rng.choice(("0", "0", "-1", f"-{name}", f"{name} + 2", f"abs({name}) - 1"))
        access = self._access(name + self._nudge())
        return f"{name} = {value}\nif {test}:\n    {name} = {fixed}\n{access}"

    def _ranged(self) -> str:
        rng, name = self.rng, self.name("k")
        start = rng.choice((self._offset_term(), self._offset_term(), "0", "1"))
        stop = rng.choice((self._offset_term(), self._offset_term(), "2", "-1", "len(row) - 5"))
        step = rng.choice(("1", "1", "2", "-1", "-1", "-2", f"{self.offset()} or 1"))
        items = rng.choice(("{}", "{}", "{}", "reversed({})")).format(
            f"range({start}, {stop}, {step})"
        )
        indices = name, f"{name} - {start}", f"{start} - {name}", f"({stop}) - {name}"
        indices += (f"{name} - ({stop})",)
        body = "\n".join(self._access(each + self._nudge()) for each in rng.sample(indices, 3))
        return f"for {name} in {items}:\n{indented(body)}"

    def _walked(self) -> str:
        """An index that a loop carries, and that starts as one that is not negative."""
        rng, name = self.rng, self.name()
        start = rng.choice(("0", "1", "i32(0)", "i64(1)", f"abs({self.offset()})"))
        steps = "{0} += 1", "{0} -= 1", "{0} += {1}", "{0} = {1}", "{0} = 1 - {0}", "{0} //= -2"
        steps += "{0} = max({0} - 1, -1)", "{0} = min({0} + 1, {1})", "{0} += abs({1}) - 1"
        steps += ("if {2}:\n    {0} -= 1",) * 4
        test = self._test(name, str(rng.randint(-1, 1)))
        step = rng.choice(steps).format(name, self.offset(), test)
        body = "\n".join(rng.sample([self._access(name + self._nudge()), step], 2))
        items = rng.choice(("range(3)", "kaio.range(3)", f"range({self.offset()} + 1)"))
        return f"{name} = {start}\nfor _ in {items}:\n{indented(body)}\n{self._access(name)}"

    def offsets(self) -> list[str]:
        """Define the first offsets, in various types."""
        forms = "{}", "{}", "i64({})", "i8({})", "i16({}) + 0", "u8({} + 3) - 3"
        return [
            f"{self.declare(Place(self.name(), OFFSET))} = "
            + self.rng.choice(forms).format(f"offsets[t, {at}]")
            for at in range(2)
        ]

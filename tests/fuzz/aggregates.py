"""Writes random expressions that make or read arrays and containers."""

from tests.fuzz.python_numbers import PythonNumbers
from tests.fuzz.sorts import (
    EXACT,
    INTEGERS,
    NARROW,
    SHORT_FLOATS,
    SIGNED,
    TOTAL,
    WHOLE,
    Group,
    Place,
    Sort,
    View,
    is_mutable,
)


class Aggregates(PythonNumbers):
    #: The arrays of eight elements that can be reshaped.
    contiguous: tuple[str, ...] = ()

    def expression(self, sort: Sort, depth: int = 2) -> str:
        if isinstance(sort, Group):
            return self.group(sort, depth)
        if isinstance(sort, View):
            return self.view(sort, depth)
        return super().expression(sort, depth)

    def item_of_aggregate(self, sort: str, depth: int) -> str | None:
        first = self._sum if sort in (WHOLE, TOTAL) else self._element
        return self.rng.choice((first, self._from_group))(sort, depth)

    def about_aggregates(self, depth: int) -> str | None:
        rng = self.rng

        def in_array() -> str | None:
            if not (found := self.slice_of(None, depth)):
                return None
            items, dtype = found
            needle = self._element(dtype, 0) if self.chance(0.5) else self.leaf(dtype)
            return f"({needle} {rng.choice(('in', 'not in'))} {items})"

        def in_group() -> str | None:
            sorts = (*INTEGERS, WHOLE)
            place = self.find(lambda p: isinstance(p.sort, Group) and p.sort.item in sorts)
            if not place or place.sort.kind == "Box":
                return None
            items = f"list({place.text}.values())" if place.sort.kind == "dict" else place.text
            return f"({self.expression(place.sort.item, depth)} in {items})"

        def identity() -> str | None:
            """Of containers, only those that are never chosen at run time are sure to be told."""
            first = self.find(
                lambda p: (
                    (self.wild and (is_mutable(p.sort) or isinstance(p.sort, View)))
                    or (isinstance(p.sort, View) and not p.assignable)
                )
            )
            if not first:
                return None
            others = [self.find(lambda p: p.sort == first.sort).text for _ in "ab"]
            if not self.wild:
                others = [rng.choice((first.text, f"{first.text}[:]")) for _ in "ab"]
            other = f"({others[0]} if {self.condition(0)} else {others[1]})"
            other = rng.choice((other, other, others[0], "None"))
            return f"({first.text} {rng.choice(('is', 'is not'))} {other})"

        return rng.choice((in_array, in_group, identity))()

    def _sum(self, sort: str, depth: int) -> str | None:
        """A sum is a total: exact over small integers, and an f32 over short floats."""
        terms, mark = ((*NARROW, "i32"), "python") if sort == WHOLE else (SHORT_FLOATS, "f32")
        dtype = self.some_type(terms)
        if self.find_view(dtype):
            items = self.slice_of(dtype, depth)[0]
        else:
            items = f"[{', '.join(self.expression(dtype, depth) for _ in range(3))}]"
        if self.chance(0.3) and ":=" not in items:  # Python allows none there
            total = f"sum(oracle.{mark}(item) for item in {items} if item > 1)"
        else:
            total = f"sum(oracle.{mark}({items}))"
        # A sum of no items is Python's 0, whose type would depend on the data.
        return total if sort == WHOLE else f"f32({total})"

    def length(self, depth: int) -> str | None:
        return (items := self.slice_of(None, depth)) and f"len({items[0]})"

    def index(self, view: str, depth: int) -> str:
        if self.chance(0.25):
            return str(self.rng.randint(-4, 3))
        if self.chance(0.15):
            return self.offset()
        if self.chance(0.15):
            forms = "{} % 8 - 4", "{} % -4", "~({} & 3)", "min(max({}, -4), 3)", "-({} & 3)"
            sort = self.rng.choice((WHOLE, self.some_type(SIGNED)))
            return self.rng.choice(forms).format(self.expression(sort, depth))
        if view.isidentifier() and self.chance(0.2):
            return f"i64({self.leaf(self.some_type(INTEGERS))}) % len({view})"
        forms = "{} & 3", "{} % 4", "{} % 3 + 1", "3 - ({} & 3)", "({} & 1) * 2 + 1"
        forms += "min(max({}, 0), 3)", "(i16({}) % 3 - 5) + 6"
        return self.rng.choice(forms).format(self.expression(self.some_type(INTEGERS), depth))

    def vector(self, depth: int) -> tuple[str, int]:
        """The first index and the length of a run of elements."""
        if self.chance(0.5):
            return "0", self.rng.choice((2, 3, 4))
        return f"({self.expression(self.some_type(INTEGERS), depth)} & 1) * 2", 2

    def find_view(self, dtype: str | None) -> Place | None:
        return self.find(lambda p: isinstance(p.sort, View) and dtype in (None, p.sort.dtype))

    def view(self, sort: View, depth: int) -> str:
        whole = self.find(lambda p: p.sort == sort).text
        if depth <= 0:
            return whole
        start = self.leaf(self.some_type(INTEGERS))
        forms = "{0}", "{0}[::-1]", "{0}[:4]", "{0}[-4:]", "{0}[i64({1}) % (len({0}) - 3):]"
        if whole in ("row", "scratch", "own"):
            forms += "{0}[::2]", "{0}[{1} % 5:]", "{0}[{1} & 4:][:4]", "{0}[2:]", "{0}[1:7]"
            forms += "{0}[1:]", "{0}[4:]", "{0}[({1} & 1) * 2:]"
        if whole in self.contiguous:
            forms += "{0}.reshape(2, 4)[{1} & 1]", "{0}.reshape(4, 2)[:, {1} & 1]"
        if self.chance(0.2):
            return self.conditional(sort, depth - 1)
        return self.rng.choice(forms).format(whole, start)

    def slice_of(self, dtype: str | None, depth: int) -> tuple[str, str] | None:
        """Any slice of an array, perhaps an empty one, and the type of its elements."""
        if not (place := self.find_view(dtype)):
            return None

        def bound() -> str:
            return self.one_of(
                (2, lambda: ""),
                (1, lambda: str(self.rng.randint(-9, 9))),
                (2, self.small),
                (1, lambda: self.expression(self.some_type(INTEGERS), depth)),
            )

        step = self.rng.choice(("", "", "2", "-1", "-3", f"{self.small()} or 1"))
        return f"{place.text}[{bound()}:{bound()}:{step}]", place.sort.dtype

    def _element(self, sort: str, depth: int) -> str | None:
        if not (place := self.find_view(sort)):
            return None
        if self.chance(0.2):
            start, count = self.vector(depth)
            return f"{place.text}.load({start}, {count})[{self.rng.randrange(count)}]"
        if sort in ("u32", "i64", "u64", "f32", "f64") and self.chance(0.1):
            return f"{sort}(sum({self.slice_of(sort, depth)[0]}))"
        view = self.view(place.sort, depth)
        return f"{view}[{self.index(view, depth)}]"

    def _from_group(self, sort: str, depth: int) -> str | None:
        place = self.find(lambda p: isinstance(p.sort, Group) and p.sort.item == sort)
        if not place:
            return None
        group, name = place.sort, place.text
        if group.kind in ("list", "tuple") and sort in EXACT and self.chance(0.4):
            is_widened = sort in (*NARROW, "i32", *SHORT_FLOATS)
            return f"{self.rng.choice(('sum', 'min', 'max')[is_widened:])}({name})"
        if group.kind == "Pair" and self.chance(0.4):
            return f"{name}.larger"
        if self.chance(0.3) and (call := self.call(None, 0)):
            # The container is on Python's stack, and in no variable, while the call runs.
            held = self.expression(group, 1) if self.wild else name
            return f"({held}, {call})[0]{self.rng.choice(group.accessors())}"
        chosen = f"({name} if {self.condition(depth)} else {self.argument(group, 0)})"
        return chosen + self.rng.choice(group.accessors())

    def group(self, sort: Group, depth: int) -> str:
        """Where the rules are kept, a container that can change is always a new one."""
        other = self.find(lambda p: p.sort == sort)
        shares = self.wild or not is_mutable(sort)

        def display() -> str:
            return sort.display([self.expression(sort.item, depth - 1) for _ in range(sort.size)])

        def derived() -> str | None:
            if not other or sort.kind != "list" or (is_mutable(sort.item) and not self.wild):
                return None
            forms = "{}[::-1]", "list({})", "{}.copy()"
            if sort.item in EXACT and sort.item not in NARROW:
                forms += "[item + item for item in {}]", "[-item for item in {}]"
            return self.rng.choice(forms).format(other.text)

        return self.one_of(
            (2, display),
            (8 if self.wild else 2, lambda: other.text if other and shares else None),
            (1, derived),
            (2, lambda: self.conditional(sort, depth - 1) if depth > 0 else None),
            (2, lambda: self.call(sort, depth - 1) if depth > 0 else None),
        )

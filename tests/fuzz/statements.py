"""Writes random statements and functions. Every loop ends after a few trips."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random

from tests.fuzz.aggregates import Aggregates
from tests.fuzz.python_numbers import MODULI
from tests.fuzz.sorts import (
    ANY_FLOAT,
    ANY_INTEGER,
    ARGUMENT,
    BOOL,
    COUNT,
    COUNTER,
    DERIVED,
    DOUBTFUL,
    EXACT,
    FLOATS,
    HASH,
    INTEGERS,
    NARROW,
    PYTHON,
    REAL,
    TOTAL,
    WHOLE,
    WIDE,
    Function,
    Group,
    Place,
    Sort,
    Stream,
    View,
    includes,
    is_mutable,
)

#: How many results of each kind, integer and float, a thread can record.
SLOTS = 32
MAX_NESTING = 3
CONSTANT_RANGES = "range(0)", *["range(2)", "range(3)", "range(3, 0, -2)"] * 2
CONSTANT_RANGES += "range(2**31 - 1, 2**31 + 1)", "range(-70000, 99999, 65536)"

#: A weight, and what writes a statement or returns None.
Option = tuple[float, Callable[[], str | None]]


def indented(text: str) -> str:
    return "\n".join("    " + line for line in text.split("\n"))


class Statements(Aggregates):
    def __init__(self, rng: Random, wild: bool, default_float: str) -> None:
        super().__init__(rng, wild, default_float)
        #: How many more statements may be written.
        self.budget = 0
        self.in_kernel = False
        self.groups = [self._new_group() for _ in range(1 if wild else 2)]
        self._numbers, self._slots = itertools.count(), itertools.cycle(range(SLOTS))
        self._nesting, self._in_loop = 0, False
        self._function: Function | None = None

    def _new_group(self, nested: bool = False) -> Group:
        kind = self.rng.choice(("list", "list", "Box", "dict", "tuple", "Pair"))
        if self.wild and not nested:
            kind = self.rng.choice(("list", "list", "Box", "dict"))
        if not nested and self.chance(0.25):
            return Group(kind, self._new_group(nested=True))
        item = self.rng.choice((self.some_type(), self.some_type(), self.python_sort()))
        return Group(kind, item, self.rng.choice((2, 3)) if kind in ("list", "tuple") else 2)

    def python_sort(self) -> str:
        return self.rng.choices(PYTHON, (2, 1, 1, 4, 1.5, 1.5, 2))[0]

    def _some_sort(self) -> Sort:
        views = [place.sort for place in self.places if isinstance(place.sort, View)]
        sorts = self.some_type(), self.python_sort(), BOOL, self.rng.choice(self.groups)
        sorts += (self.rng.choice(views or sorts),)
        return self.rng.choices(sorts, (5, 3.5, 0.7, 7 if self.wild else 3, 1))[0]

    def name(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def declare(self, place: Place) -> str:
        self.places = [*self.places, *place.with_items()]
        self.own_names.add(place.text)
        return place.text

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """Forget the names that a block sets, since other paths don't set them."""
        places, functions, in_loop = self.places, self.functions, self._in_loop
        self._nesting += 1
        yield
        inner = self.places[len(places) :]
        self.places, self.functions, self._in_loop = places, functions, in_loop
        self._nesting -= 1
        for place in inner if self.wild and self.chance(0.25) else ():
            is_plain = isinstance(place.sort, str) and place.read() == place.text
            if place.text in self.own_names and is_plain:
                self.declare(Place(place.text, DOUBTFUL, assignable=False))

    def lines(self, most: int) -> list[str]:
        lines = [self._statement()]
        while self.budget > 0 and len(lines) < most:
            lines.append(self._statement())
        return lines

    def _block(self, may_jump: bool = False, last: str = "") -> str:
        with self._scope():
            jumps = may_jump and self.chance(0.5 if self._in_loop or self._function else 0.06)
            bare = jumps and self.chance(0.4)
            lines = [] if bare else self.lines(self.rng.choice((1, 1, 2, 3)))
            lines += [self._jump()] if jumps else []
        return indented("\n".join([*lines, last] if last else lines))

    def _jump(self) -> str:
        if self._in_loop and self.chance(0.8):
            return self.rng.choice(("break", "continue"))
        return self._return(1) if self._function else "return"

    def _return(self, depth: int) -> str:
        sort = self._function.result
        if self._function.annotated and sort in EXACT:
            return f"return {self.converted(sort, depth, True)}"
        return f"return {self.expression(sort, depth)}"

    def _statement(self) -> str:
        self.budget -= 1
        nests = 1 / (1 + self._nesting) if self._nesting < MAX_NESTING and self.budget > 0 else 0
        return self.one_of(*self.options(nests))

    def options(self, nests: float) -> list[Option]:
        """`nests` scales the weights of statements that hold others."""
        return [
            (1.5, self.definition),
            (6 if self._in_loop else 2, self._accumulation),
            (4, self._assignment),
            (4, self._update),
            (4 if self._in_loop else 1, self._swap),
            (2, self._move_view),
            (1, self._store),
            (10 if self.wild else 1.5, self._container_statement),
            (1, lambda: self.call(None, 1)),
            (1.2, self._probe),
            (1.5 * self._in_loop, lambda: f"if {self.condition()}:\n{indented(self._jump())}"),
            (7 * nests, self._if),
            (6 * nests, self._for),
            (1.5 * nests, self._sweep),
            (2 * nests, self._while),
            (1 * nests, self._match),
            ((5 if self.wild else 2) * nests, self._closure),
        ]

    def definition(self, sort: Sort | None = None) -> str:
        name = self.name()
        if sort is None and self.chance(0.3 if self.wild else 0.12):
            sort = self.rng.choice((ANY_INTEGER, ANY_FLOAT, *[DOUBTFUL] * 2 * self.wild))
        sort = sort or self._some_sort()
        if sort in EXACT and self.chance(0.2):
            value = self.converted(sort, 1, True)
            return f"{self.declare(Place(name, sort, annotated=True))}: {sort} = {value}"
        if sort in (*NARROW, "i32") and self.chance(0.5):
            value = f"{sort}({self.number(1)})"
            return f"{self.declare(Place(name, sort, keeps_type=True))} = {value}"
        if sort in ("u32", "i64", "u64", "f32", "f64") and self.chance(0.25):
            return f"{self.declare(Place(name, sort, literal=True))} = {self.literal(sort)}"
        original = self.find(lambda p: p.sort == sort and p.aliased)
        value = original.text if original else self.expression(sort)
        if sort == ANY_INTEGER and value.startswith((*NARROW, "i32")):
            value = f"+{value}"  # or the variable would keep that type
        aliased = bool(original) or (is_mutable(sort) and not self.wild and self.chance(0.5))
        return f"{self.declare(Place(name, sort, not aliased, aliased=aliased))} = {value}"

    def _assignment(self) -> str | None:
        place = self.find(lambda p: p.assignable)
        if place and place.annotated:
            return f"{place.text} = {self.converted(place.sort, 1, True)}"
        if place and place.keeps_type:
            return f"{place.text} = oracle.{place.sort}({self.expression(WIDE)})"
        return place and f"{place.text} = {self.expression(place.sort)}"

    def _move_view(self) -> str | None:
        place = self.find(lambda p: p.assignable and isinstance(p.sort, View))
        return place and f"{place.text} = {self.view(place.sort, 1)}"

    def _update(self) -> str | None:
        sorts = *EXACT, COUNT, DERIVED, WIDE, WHOLE, REAL
        if not (place := self.find(lambda p: p.assignable and p.sort in sorts)):
            return None
        name, sort = place.text, place.sort
        if sort in NARROW and (place.annotated or place.keeps_type):
            return f"{self._augmented(name, sort)}\n{name} = oracle.{sort}({name})"
        if sort in NARROW:
            return f"{name} {self.rng.choice('^|&')}= {self.expression(sort, 1)}"
        return self._augmented(name, sort)

    def _augmented(self, target: str, sort: str) -> str:
        symbols = "++-*" + ("/" if sort in FLOATS else "" if sort == REAL else "^|")
        return f"{target} {self.rng.choice(symbols)}= {self.expression(sort, 1)}"

    def _accumulation(self) -> str | None:
        place = self.find(lambda p: p.assignable and p.sort in (WHOLE, TOTAL, HASH))
        return place and self.added_to(place, self._in_loop)

    def added_to(self, place: Place, is_in_loop: bool) -> str:
        name, sort = place.text, place.sort
        if sort == HASH:
            return f"{name} = {self.hash_of(name, 1)}"
        forms = "{0} += {1}", "{0} += {1}", "{0} -= {1}", "{0} = {0} + {1}", "{0} = {1} + {0}"
        forms += ("{0} = {0} - {1} + {2}",)
        if sort == WHOLE and is_in_loop:
            modulus = self.rng.choice(MODULI[:-1])
            forms += (
                f"{{0}} = ({{0}} * 31 + {{1}}) % {modulus}",
                f"{{0}} = {{0}} * {{1}} % {modulus}",
            )
        return self.rng.choice(forms).format(name, self.term(sort, 1), self.term(sort, 0))

    def _swap(self) -> str | None:
        first = self.find(lambda p: p.assignable and not p.literal)
        if not first:
            return None
        alike = [p.text for p in self.places if p[1:4] == first[1:4] and p != first]
        names = [first.text, *self.rng.sample(alike, min(len(alike), self.rng.choice((1, 1, 2))))]
        values = [*names[1:], names[0]]
        if not is_mutable(first.sort) and self.chance(0.4):
            values[0] = self.expression(first.sort, 1)
        return f"{', '.join(names)} = {', '.join(values)}" if alike else None

    def _store(self) -> str | None:
        if not (place := self.find_view(None)):
            return None
        view, dtype = self.view(place.sort, self.rng.randrange(2)), place.sort.dtype

        def value() -> str:
            if dtype in INTEGERS and self.chance(0.4):
                return self.expression(self.rng.choice((self.some_type(INTEGERS), WIDE)), 1)
            if dtype in FLOATS and self.chance(0.2):
                return self.expression(self.rng.choice((REAL, WHOLE)), 1)
            return self.literal(dtype) if self.chance(0.1) else self.expression(dtype, 1)

        def element() -> str:
            return f"{view}[{self.index(view, 0)}]"

        def vector() -> str:
            start, count = self.vector(0)
            if self.chance(0.5):
                return f"{view}.store({start}, {place.text}.load(0, {count})[::-1])"
            return f"{view}.store({start}, ({', '.join(value() for _ in range(count))}))"

        def broadcast() -> str:
            forms = "{}[:4] = ({}, {}, {}, {})", "{}[1::2] = [{}]", "{}[:2, None] = (({},), ({},))"
            forms += "{}[None, -2:] = ({}, {})", "{}[None, -2:] = [[{}]]"
            if view in self.contiguous:
                forms += "{}.reshape(4, 2)[1:] = ({}, {})", "{}.reshape(2, 4)[:] = [[{}], [{}]]"
                forms += "{}.reshape(2, 4).T[:] = [({}, {})]", "{}.reshape(2, 2, 2)[:] = {}, {}"
            form = self.rng.choice(forms)
            return form.format(view, *(value() for _ in range(form.count("{}") - 1)))

        return self.one_of(
            (1.5, broadcast),
            (3, lambda: f"{element()} = {value()}"),
            (2, lambda: self._augmented(element(), dtype) if dtype != BOOL else None),
            (0.5, lambda: "{0}, {1} = {1}, {0}".format(element(), element())),
            (1.5, vector),
            (0.5, lambda: f"{self.slice_of(dtype, 1)[0]} = {value()}"),
        )

    def _container_statement(self) -> str | None:
        if not (place := self.find(lambda p: isinstance(p.sort, Group))):
            return None
        group, name = place.sort, place.text
        movable = not (place.aliased and is_mutable(group.item))

        def item() -> str:
            return self.expression(group.item, 1)

        def unpacking() -> str | None:
            if group.has_own_slots or is_mutable(group.item):
                return None
            names = [self.declare(Place(self.name(), group.item)) for _ in range(group.size)]
            return f"{', '.join(names)} = {name}"

        def method() -> str | None:
            calls = {"Box": "swap()", "list": "reverse()", "dict": "update(a={})"}
            if group.kind in calls and movable:
                return f"{name}.{calls[group.kind].format(item())}"
            return None

        def growth() -> str | None:
            if self.wild and group.kind == "list":
                return f"if len({name}) < 4:\n    {name}.append({item()})"
            return None

        def rebinding() -> str | None:
            return f"{name} = {self.expression(group)}" if place.assignable else None

        def slot() -> str | None:
            if group.has_own_slots and movable:
                return f"{name}{self.rng.choice(group.accessors())} = {item()}"
            return None

        options = (1, unpacking), (1, method), (0.2, growth), (3, rebinding), (3, slot)
        return self.one_of(*options, (0.1, self.definition))

    def record(self, place: Place) -> str:
        """Write out a scalar, or an element of a view."""
        sort, text = place.sort, place.read()
        if isinstance(sort, View):
            sort, text = sort.dtype, text + self.rng.choice(("[-1]", ".load(0, 4)[1]"))
        if sort in (*FLOATS, ANY_FLOAT, DOUBTFUL, REAL, TOTAL, ARGUMENT):
            return f"real_out[{next(self._slots)}] = {text}"
        if self._in_loop or sort == HASH or self.chance(0.3):
            return f"int_out[{next(self._slots)}] += i64({text})"
        return f"int_out[{next(self._slots)}] = {text}"

    def _probe(self) -> str | None:
        if not self.in_kernel:
            return None
        if self.chance(0.5):
            sort = self.some_type() if self.chance(0.5) else self.python_sort()
            return self.record(Place(self.expression(sort, 3), sort))
        return self.record(self.find(lambda p: not isinstance(p.sort, Group | Stream)))

    def _if(self) -> str:
        if self.chance(0.1):
            place = Place(self.name(), self._some_sort())
            test, *values = self.condition(), *(self.expression(place.sort, 1) for _ in "ab")
            first, second = (self._block(last=f"{place.text} = {value}") for value in values)
            self.declare(place)
            return f"if {test}:\n{first}\nelse:\n{second}"
        words = ["if"] + ["elif"] * self.rng.choice((0, 0, 0, 1, 2))
        arms = [f"{word} {self.condition()}:\n{self._block(True)}" for word in words]
        return "\n".join(arms) + self._else(0.4)

    def _else(self, probability: float) -> str:
        return f"\nelse:\n{self._block(True)}" if self.chance(probability) else ""

    def _for(self) -> str:
        with self._scope():
            header = self.one_of(
                (5, self._over_range),
                (1, self._over_edge_range),
                (1.5, self._over_array),
                (4 if self.wild else 1.5, self._over_container),
            )
            self._in_loop = True
            body = self._block(self.chance(0.1))
        return f"{header}\n{body}{self._else(0.2)}"

    def _over_range(self) -> str:
        step = self.rng.choice(("2", "-1", "-2", f"{self.small()} or 1", f"{self.small()} or -1"))
        items = self.one_of(
            (4, lambda: f"range({self.small(1)})"),
            (2, lambda: f"range({self.small()}, {self.small()} + 1, {step})"),
            (1, lambda: f"range({self.small()}, -2, -1)"),
            (0.5, lambda: f"reversed(range({self.small()}, {self.small()}, {step}))"),
            (8, lambda: self.rng.choice(CONSTANT_RANGES)),
            (1, lambda: f"kaio.range({self.rng.randrange(4)})"),
            (0.3, lambda: "range(1000)"),
        )
        # Where the start or the step comes from a typed value, so does the variable.
        sort = WIDE if ", " in items and items not in CONSTANT_RANGES else COUNTER
        old = self.find(lambda p: p.assignable and includes(p.sort, sort))
        is_old = old and self.chance(0.2)
        name = old.text if is_old else self.declare(Place(self.name("k"), sort, sort == WIDE))
        limit = f"\n    if {name} > {self.small()}:\n        break" * (items == "range(1000)")
        return f"for {name} in {items}:{limit}"

    def _over_edge_range(self) -> str:
        """A range of any type, which may start or stop at the very end of it."""
        sort = self.some_type(INTEGERS)
        base, name = self.name(), self.name("k")
        setup = f"{base} = {self.expression(sort, 1)}"
        forms = "{0}, {0} + 3", "{0} - 5, {0}, 3", "{0} + 4, {0}, -3", "{0}, {0} - 2, -1"
        forms += "{0} - 4, {0}, {0} % 3 + 2", "0, {0}, {0} // 2 + 1 or 1"
        items = f"range({self.rng.choice(forms).format(base)})"
        items = f"reversed({items})" if self.chance(0.15) else items
        self.declare(Place(name, HASH if sort == "u64" else WIDE, assignable=False))
        return f"{setup}\nfor {name} in {items}:"

    def _over_array(self) -> str | None:
        if not (found := self.slice_of(None, 1)):
            return None
        items, name = f"{found[0]}[:3]", self.declare(Place(self.name("x"), found[1]))
        if self.chance(0.6):
            return f"for {name} in {self.rng.choice(('{}', 'reversed({})')).format(items)}:"
        position = self.declare(Place(self.name("k"), COUNTER, assignable=False))
        pairs = self.rng.choice(("enumerate({})", "zip(range(5, 0, -2), {})")).format(items)
        return f"for {position}, {name} in {pairs}:"

    def _over_container(self) -> str | None:
        kinds = "list", "tuple", "Pair", "dict"
        place = self.find(lambda p: isinstance(p.sort, Group) and p.sort.kind in kinds)
        if not place or (is_mutable(place.sort.item) and not place.aliased and not self.wild):
            return None
        aliased = is_mutable(place.sort.item) and not self.wild
        items = self.expression(place.sort, 1) if self.wild else place.text
        name = self.declare(Place(self.name("x"), place.sort.item, not aliased, aliased=aliased))
        items += ".values()" * (place.sort.kind == "dict")
        return self.rng.choice(("for {} in {}:", "for _, {} in enumerate({}):")).format(name, items)

    def _sweep(self) -> str | None:
        """A short loop that loads and stores, with enough trips for the compiler to unroll it."""
        place = self.find(lambda p: isinstance(p.sort, View) and not p.assignable)
        if not place or place.sort.dtype == BOOL:
            return None
        view, name, step = place.text, self.name("k"), f"{self.small()} % 2 + 1"
        bounds = self.rng.choice(
            ("len({0})", "{1} & 1, len({0})", "0, len({0}), {1}", "1, len({0})")
        )
        with self._scope():
            self.declare(Place(name, WIDE, assignable=False))
            lines = [f"{view}[{name}] += {self.leaf(place.sort.dtype)}", self._swap() or "pass"]
        header = f"for {name} in range({bounds.format(view, step)}):"
        return header + "\n" + indented("\n".join(lines))

    def _while(self) -> str:
        name, start = self.name("n"), self.rng.choice((self.small(), "2"))
        is_count = start == "2"
        self.declare(Place(name, COUNT if is_count else ANY_INTEGER, assignable=False))
        header = self.one_of(
            (2, lambda: f"while {name} > 0:\n    {name} -= 1"),
            (1, lambda: f"while {name} > 0 and {self.condition()}:\n    {name} -= 1"),
            (1, lambda: f"while ({name} := {name} - 1) >= 0:"),
            (1, lambda: f"while True:\n    {name} -= 1\n    if {name} < 0:\n        break"),
        )
        with self._scope():
            self._in_loop = True
            body = self._block(self.chance(0.1))
        return f"{name} = {start}\n{header}\n{body}{self._else(0.2)}"

    def _match(self) -> str:
        subject, patterns = self.small(1), ["0", "1 | 3", "-1", "2", "4 | -2"]
        if self.chance(0.25):
            subject, patterns = f"{subject}, {self.small()}", ["0, _", "_, 1 | 2", "3, 3", "1, _"]
        cases = []
        for pattern in self.rng.sample(patterns, 2):
            guard = f" if {self.condition(0)}" if self.chance(0.2) else ""
            cases.append(f"case {pattern}{guard}:\n{self._block(True)}")
        if self.chance(0.5):
            with self._scope():
                captured = Place(self.name(), ANY_INTEGER, assignable=False)
                name = self.declare(captured) if "2" in patterns else "_"
                cases.append(f"case {name}:\n{self._block(True)}")
        return f"match {subject}:\n" + indented("\n".join(cases))

    def _closure(self) -> str:
        return self.function(is_lambda=self.chance(0.25))

    def function(self, is_lambda: bool = False) -> str:
        """Define a helper. Inside another function it is a closure, and may assign to its names."""
        sorts = (self.some_type(), *(self._some_sort() for _ in range(self.rng.randrange(3))))
        annotated = not is_lambda and self.chance(0.4)
        result = sorts[0] if annotated and self.chance(0.7) else self._some_sort()
        function = Function(self.name("fn"), sorts, result, annotated)
        variables = [p.text for p in self.places if p.assignable and p.text.isidentifier()]
        shared = [name for name in variables if not is_lambda and self.chance(0.6)]
        outer = self.places, self.functions, self.own_names, self._function, self._in_loop
        self.places = [
            p._replace(assignable=p.text in shared) if p.text.isidentifier() else p
            for p in self.places
        ]
        self.own_names, self._function, self._in_loop = set(), function, False
        names = []
        for sort in sorts:
            aliased = is_mutable(sort) and not self.wild
            converts = annotated and sort in EXACT
            place = Place(self.name("p"), sort, not aliased, aliased=aliased, annotated=converts)
            names.append(self.declare(place) + f": {sort}" * converts)
        if is_lambda:
            text = (
                f"{function.name} = lambda {', '.join(names)}: {self.expression(function.result)}"
            )
        else:
            lines = [f"nonlocal {', '.join(shared)}"] * bool(shared)
            lines += [*self.lines(self.rng.randint(1, 2)), self._return(2)]
            result = f" -> {function.result}" * (annotated and function.result in EXACT)
            text = f"def {function.name}({', '.join(names)}){result}:\n"
            text += indented("\n".join(lines))
        self.places, self.functions, self.own_names, self._function, self._in_loop = outer
        self.functions = [*self.functions, function]
        return text

"""Writes random expressions of a given sort."""

from collections.abc import Callable
from random import Random

from tests.fuzz.sorts import (
    ANY_FLOAT,
    ANY_INTEGER,
    ARGUMENT,
    BOOL,
    COUNT,
    DERIVED,
    DOUBTFUL,
    EXACT,
    FLOAT_EDGES,
    FLOATS,
    HASH,
    INTEGERS,
    NARROW,
    OFFSET,
    PROMOTING,
    PYTHON,
    REAL,
    REALS,
    SHORT_FLOATS,
    SIGNED,
    WHOLE,
    WIDE,
    Function,
    Group,
    Place,
    Sort,
    integer_of,
    is_mutable,
)

COMPARISONS = "<", "<=", ">", ">=", "==", "!="


class Expressions:
    """The typed scalars. `PythonNumbers` adds the others, and `Aggregates` arrays' elements."""

    def __init__(self, rng: Random, wild: bool, default_float: str) -> None:
        self.rng, self.wild, self.default_float = rng, wild, default_float
        #: A few types for each program, so that its values meet without conversions.
        self.types = [*rng.sample(INTEGERS, 2), rng.choice(FLOATS), rng.choice(("i32", "i64"))]
        self.places: list[Place] = []
        self.functions: list[Function] = []
        #: The variables of the function being written.
        self.own_names: set[str] = set()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *options: tuple[float, Callable[[], str | None]]) -> str:
        """Take a weighted option. One that does not apply here returns None."""
        weights = [weight for weight, _ in options]
        while (text := self.rng.choices(options, weights)[0][1]()) is None:
            pass
        return text

    def find(self, wanted: Callable[[Place], object]) -> Place | None:
        found = [place for place in self.places if wanted(place)]
        return self.rng.choice(found) if found else None

    def some_type(self, among: tuple[str, ...] = EXACT) -> str:
        usual = [name for name in self.types if name in among]
        return self.rng.choice(usual if usual and self.chance(0.85) else among)

    def expression(self, sort: Sort, depth: int = 2) -> str:
        if sort in (ANY_INTEGER, ANY_FLOAT, DOUBTFUL):
            return self._of_several_types(sort, depth)
        if sort == OFFSET:
            return self.offset()
        if depth <= 0 or self.chance(0.15):
            return self.leaf(sort)
        below = depth - 1
        own = self._boolean if sort == BOOL else self._arithmetic
        own = self.python_number if sort in PYTHON else own
        return self.one_of(
            (10, lambda: own(sort, below)),
            (1, lambda: self.conditional(sort, below)),
            (0.6, lambda: self._short_circuit(sort, below)),
            (2, lambda: self.call(sort, below)),
            (2, lambda: self.item_of_aggregate(sort, below)),
            (0.2, lambda: self._walrus(sort, below)),
        )

    def item_of_aggregate(self, sort: str, depth: int) -> str | None:
        raise NotImplementedError

    def length(self, depth: int) -> str | None:
        raise NotImplementedError

    def about_aggregates(self, depth: int) -> str | None:
        raise NotImplementedError

    def python_leaf(self, sort: str) -> str:
        raise NotImplementedError

    def python_number(self, sort: str, depth: int) -> str:
        raise NotImplementedError

    def from_argument(self, depth: int) -> str | None:
        raise NotImplementedError

    def literal(self, sort: str) -> str:
        rng = self.rng
        if sort == BOOL:
            return rng.choice(("True", "False"))
        if sort in (COUNT, WHOLE):
            large = 255, 1000, 46341, 65536, 2**24 + 1, 2**31 - 1, 2**31, -(2**31), 2**32 + 5
            return str(rng.randint(-2, 6) if self.chance(0.75) else rng.choice(large))
        if sort == REAL:
            return repr(rng.choice(REALS))
        if sort in FLOATS:
            text = repr(rng.choice((*FLOAT_EDGES, 2, -3)))
            # NumPy rounds a Python number to the type of the float beside it, but not to bf16.
            return f"oracle.bf16({text})" if sort == "bf16" else text
        return str(integer_of(rng, "u64" if sort == HASH else sort))

    def choice(self, sort: str) -> str:
        """One of two literals, chosen at run time."""
        place = self.find(lambda p: p.sort in INTEGERS and not p.literal)
        test = f"{place.text} & {self.rng.choice((1, 2))}" if place else "True"
        return f"({self.literal(sort)} if {test} else {self.literal(sort)})"

    def offset(self) -> str:
        place = self.find(lambda p: p.sort == OFFSET)
        return place.text if place else f"({self.leaf(self.some_type(SIGNED))} % 7 - 3)"

    def leaf(self, sort: str) -> str:
        if sort in PYTHON:
            return self.python_leaf(sort)
        place = self.find(lambda p: p.sort == sort and not p.literal)
        if place and self.chance(0.85):
            return place.text
        if self.chance(0.1):
            return self.literal(sort) if sort == BOOL else f"{sort}({self.literal(sort)})"
        place = self.find(lambda p: isinstance(p.sort, str))
        return f"{sort}({place.read() if place else 1})"

    def converted(self, sort: Sort, depth: int, is_annotated: bool) -> str:
        """A value for a variable, parameter or result. An annotated one converts any number."""
        if is_annotated and sort in EXACT and self.chance(0.7):
            return f"oracle.{sort}({self.number(depth)})"
        return self.argument(sort, depth)

    def conditional(self, sort: Sort, depth: int) -> str:
        first, second = self.expression(sort, depth), self.expression(sort, depth)
        return f"({first} if {self.condition(depth)} else {second})"

    def _short_circuit(self, sort: str, depth: int) -> str:
        operands = [self.expression(sort, depth) for _ in range(self.rng.choice((2, 2, 3)))]
        return "(" + self.rng.choice((" and ", " or ")).join(operands) + ")"

    def _walrus(self, sort: str, depth: int) -> str | None:
        place = self.find(lambda p: p.sort == sort and p.assignable and p.text in self.own_names)
        return place and f"({place.text} := {self.expression(sort, depth)})"

    def call(self, sort: Sort | None, depth: int) -> str | None:
        fitting = [each for each in self.functions if sort in (None, each.result)]
        if not fitting:
            return None
        function = self.rng.choice(fitting)
        arguments = [
            self.converted(each, depth, function.annotated) for each in function.parameters
        ]
        return f"{function.name}({', '.join(arguments)})"

    def argument(self, sort: Sort, depth: int) -> str:
        place = self.find(lambda p: p.sort == sort) if is_mutable(sort) else None
        return place.text if place else self.expression(sort, depth)

    def _operand(self, sort: str, depth: int) -> str:
        """Something that takes the type `sort` when it meets a value of that type."""
        place = self.find(lambda p: p.literal and p.sort == sort)
        if place and self.chance(0.25):
            return place.text
        if sort in FLOATS and self.chance(0.2):
            return self.expression(self.rng.choice((REAL, REAL, WHOLE)), depth)
        if self.chance(0.05):
            return self.choice(sort)
        return self.literal(sort) if self.chance(0.45) else self.expression(sort, depth)

    def _operands(self, sort: str, depth: int) -> list[str]:
        """Two operands that promote to `sort`."""
        pairs = [p for p in PROMOTING[sort] if sort != "i32" or sort in p]
        if pairs and self.chance(0.2):
            return [self.expression(each, depth) for each in self.rng.choice(pairs)]
        pair = [self.expression(sort, depth), self._operand(sort, depth)]
        return pair if self.chance(0.75) else pair[::-1]

    def _arithmetic(self, sort: str, depth: int) -> str:
        rng = self.rng

        def binary(*symbols: str) -> str:
            return "({1} {0} {2})".format(rng.choice(symbols), *self._operands(sort, depth))

        def unary(*forms: str) -> str:
            return rng.choice(forms).format(self.expression(sort, depth))

        def extremum() -> str:
            operands = [self.expression(sort, depth) for _ in range(rng.choice((1, 2, 2)))]
            if len(operands) == 2 and self.chance(0.7):
                return f"{rng.choice(('min', 'max'))}({', '.join(operands)})"
            operands.insert(rng.randrange(2), self.literal(sort))
            return f"{sort}({rng.choice(('min', 'max'))}({', '.join(operands)}))"

        def sum_with_product() -> str:
            terms = [binary("*"), binary("*") if self.chance(0.3) else self._operand(sort, depth)]
            if self.chance(0.25):
                terms[0] = f"({sort}({self._operand(sort, depth)}) ** 2)"
            return "(" + rng.choice((" + ", " - ")).join(rng.sample(terms, 2)) + ")"

        common = (1, extremum), (2, lambda: f"{sort}({self.number(depth)})")
        if sort in FLOATS:
            return self.one_of(
                *common,
                (5, lambda: binary("+", "-", "*")),
                (3, sum_with_product),
                (1.5, lambda: binary("/")),
                (0.1, lambda: binary("//", "%")),
                (1, lambda: unary("(-{})", "abs({})", "(+{})")),
                (3 * (sort == self.default_float), lambda: self._default_float(depth)),
                (
                    0.3 * (sort == "f32"),
                    lambda: f"float({self.leaf(self.some_type(SHORT_FLOATS))})",
                ),
            )
        common += (
            (2, lambda: binary("&", "|", "^")),
            (0.25, lambda: binary(">>")),
            (0.75, lambda: unary(f"({{}} >> {rng.randrange(66)})")),
            (1, lambda: unary(f"({{}} & {rng.choice((1, 7, 12, 127))})", "(~{})")),
            (3, lambda: self._division(sort, depth)),
        )
        if sort in NARROW:
            return self.one_of(
                *common, (3, lambda: f"{sort}({self.expression(DERIVED, depth + 1)})")
            )
        return self.one_of(
            *common,
            (5, lambda: binary("+", "-", "*")),
            (0.25, lambda: binary("<<")),
            (0.75, lambda: unary(f"({{}} << {rng.randrange(66)})")),
            (
                0.4,
                lambda: unary(f"({{}} {rng.choice(('<<', '>>'))} ") + self.shift_count(WHOLE) + ")",
            ),
            (0.7, lambda: unary("(-{})", "abs({})")),
            (0.2, lambda: unary("({} ** 2)", "({} ** 3)")),
            (2.5 * (sort != "i32"), lambda: self._with_python_integer(sort, depth)),
        )

    def shift_count(self, sort: str) -> str:
        if self.chance(0.5):
            return str(self.rng.randrange(34))
        return f"({self.leaf(sort)} & {self.rng.choice((7, 31))})"

    def _with_python_integer(self, sort: str, depth: int) -> str:
        """Beside a u32, a u64 or an i64, it wraps to that type, where NumPy would raise."""
        others = {"u32": (WIDE,), "u64": (WIDE, HASH), "i64": (WHOLE,)}[sort]
        typed, other = self.expression(sort, depth), self.expression(self.rng.choice(others), depth)
        if self.chance(0.2):
            pair = self.rng.sample([f"oracle.python({typed})", other], 2)
            symbol = self.rng.choice(("//", "%"))
            exact = f"oracle.unsigned({pair[0]} {symbol} oracle.unsigned({pair[1]} | 1))"
            return f"u32({exact})" if sort == "u32" else f"oracle.{sort}({exact})"
        # Beside a u32, one that is not masked may stay a Python integer.
        stays = sort == "u32" and self.chance(0.5)
        other = f"({other} & {2**32 - 1})" if sort == "u32" and not stays else other
        pair = self.rng.sample([typed, f"oracle.{sort}({other})"], 2)
        return f"{sort * stays}({pair[0]} {self.rng.choice('++-**^&|')} {pair[1]})"

    def _default_float(self, depth: int) -> str | None:
        rng, default = self.rng, f"oracle.{self.default_float}"

        def integer() -> str:
            if self.chance(0.3):
                return f"{default}({self.expression(DERIVED, depth)})"
            return self.expression(self.some_type(INTEGERS), depth)

        def beside_argument() -> str | None:
            if not (argument := self.from_argument(depth)):
                return None
            narrower = FLOATS[: FLOATS.index(self.default_float) + 1]
            typed = self.expression(self.some_type(narrower), depth)
            other, symbols = (integer(), "*/") if self.chance(0.3) else (typed, "*+-/")
            pair = rng.sample([other, f"{default}({argument})"], 2)
            return f"({pair[0]} {rng.choice(symbols)} {pair[1]})"

        def cancelling() -> str | None:
            """These go by way of f64, for an integer that may have more digits than an f32."""
            if not self.find(lambda p: p.text == "row"):
                return None
            real = rng.choice(("- 2147483000.5", "+ 1.7e9", "% 2.5", "// 0.1"))
            return f"{default}(oracle.python(int_in[t, {rng.randrange(5)}]) {real})"

        text = self.one_of(
            (1, lambda: f"({integer()} / {integer()})"),
            (1, lambda: f"({integer()} {rng.choice('*/')} {rng.choice(FLOAT_EDGES)})"),
            (1, lambda: f"({integer()} {rng.choice('+-')} {rng.choice(REALS[:-1])})"),
            (1, lambda: f"({integer()} {rng.choice('*/')} {self.expression(REAL, depth)})"),
            (0.3, lambda: f"float({integer()})"),
            (3, beside_argument),
            (0.7, cancelling),
        )
        # Arithmetic directly inside `int(...)` would keep f64, which `_rounded_precisely` covers.
        return f"(+{text})"

    def _rounded_precisely(self, depth: int) -> str:
        """Floats that are made of integers on their way to an integer are Python's own."""

        def integer() -> str:
            sort = self.rng.choice((self.some_type(INTEGERS), DERIVED))
            return f"oracle.python(oracle.f64({self.expression(sort, depth)}))"

        forms = "{0} / {1}", "{0} * {2}", "{0} * {2} + {1}", "({0} - {2}) / 3", "float({0}) / 7"
        inner = self.rng.choice(forms).format(integer(), integer(), self.expression(REAL, 0))
        return (
            self.rounded(inner)
            if self.chance(0.6)
            else f"{self.rng.choice(('i32', 'u64'))}({inner})"
        )

    def divisor(self, sort: str, depth: int) -> str:
        if self.chance(0.5):
            return str(int(self.literal(sort)) or 7)
        forms = "({} | 1)", "({} or 3)", "({} % 5 | 2)" if sort in NARROW else "({} % 5 + 1)"
        return self.rng.choice(forms).format(self.expression(sort, depth))

    def _division(self, sort: str, depth: int) -> str:
        symbol = "%" if sort in ("i8", "i16") else self.rng.choice(("//", "%"))
        dividend = self.expression(sort, depth)
        if self.chance(0.15):
            divisor, otherwise = self.leaf(sort), self.leaf(sort)
            return f"({dividend} {symbol} {divisor} if {divisor} else {otherwise})"
        return f"({dividend} {symbol} {self.divisor(sort, depth)})"

    def rounded(self, number: str) -> str:
        return f"{self.rng.choice(('int', 'round', 'math.floor', 'math.ceil'))}({number})"

    def number(self, depth: int) -> str:
        """Any number, for a place where only its value matters."""
        return self.one_of(
            (5, lambda: self.expression(self.some_type(), depth)),
            (1, lambda: self.expression(self.rng.choice((BOOL, ANY_FLOAT)), depth)),
            (2, lambda: self.integer(depth)),
            (0.6, lambda: self.rounded(self.expression(self.some_type(FLOATS), depth))),
            (1, lambda: self.expression(REAL, depth)),
            (0.5, lambda: self._rounded_precisely(depth)),
            (0.4, lambda: self.from_argument(depth)),
            (0.2, lambda: (argument := self.from_argument(depth)) and self.rounded(argument)),
            (1, lambda: (place := self.find(lambda p: p.sort == DOUBTFUL)) and place.text),
        )

    def integer(self, depth: int) -> str:
        """Any integer, for a place where only its value matters."""
        return self.one_of(
            (6, lambda: self.expression(self.some_type(INTEGERS), depth)),
            (1, lambda: self.expression(ANY_INTEGER, depth)),
            (3, lambda: self.expression(self.rng.choice((COUNT, WHOLE, WIDE, HASH)), depth)),
            (0.3, lambda: f"({self.expression(BOOL, depth)} + {self.literal(COUNT)})"),
            (0.3, lambda: f"int({self.expression(self.some_type(INTEGERS), depth)})"),
            (0.3, lambda: self.length(depth)),
        )

    def _of_several_types(self, sort: str, depth: int) -> str:
        if sort == DOUBTFUL:
            others = "0", "3", "0.5", "300", "True", "None", "(1, 2)"
            if self.chance(0.4):
                return self.rng.choice(others)
            return self.expression(self.rng.choice((self.some_type(), BOOL)), depth)
        if (place := self.find(lambda p: p.sort == sort)) and self.chance(0.5):
            return place.text
        among = FLOATS if sort == ANY_FLOAT else (*INTEGERS[:-1], WHOLE, WHOLE)
        if depth <= 0 or self.chance(0.6):
            return self.expression(self.rng.choice(among), depth)
        a, b = (self._of_several_types(sort, depth - 1) for _ in "ab")
        forms = "min({}, {})", "max({}, {})", "({} or {})", "({} if {c} else {})"
        return self.rng.choice(forms).format(a, b, c=self.condition(0))

    def condition(self, depth: int = 1) -> str:
        """Something to test. Most are true on some threads and false on others."""

        def low_bits() -> str:
            value = self.expression(self.some_type(INTEGERS), depth - 1)
            return self.rng.choice(("({} & 1)", "({} % 3 == 1)", "({} & 2 == 0)")).format(value)

        def joined() -> str | None:
            word = self.rng.choice(("and", "or", "and not", "or not"))
            if depth > 0:
                return f"({self.condition(depth - 1)} {word} {self.condition(depth - 1)})"
            return None

        return self.one_of(
            (4, lambda: self._comparison(depth - 1)),
            (3, low_bits),
            (1.5, joined),
            (1, lambda: self.expression(BOOL, depth)),
            (0.5, lambda: self.about_aggregates(depth - 1)),
            (0.4, lambda: self.expression(self.some_type(), depth - 1)),
        )

    def _comparison(self, depth: int) -> str:
        count = self.rng.choice((2, 2, 2, 3))
        if self.chance(0.2):
            sort = self.some_type(FLOATS)
            operands = [self.expression(sort, depth) for _ in range(count)]
            if self.chance(0.5):
                real = f"oracle.{sort}({self.expression(REAL, depth)})"
                operands[-1] = self.literal(sort) if self.chance(0.6) else real
        elif self.chance(0.2):
            operands = [f"oracle.python({each})" for each in self._compared_exactly(depth)]
        else:
            operands = [self.integer(max(depth, 0)) for _ in range(count)]
            if self.chance(0.5):
                operands[-1] = self.literal(self.some_type(INTEGERS))
        links = (f" {self.rng.choice(COMPARISONS)} {operand}" for operand in operands[1:])
        return f"({operands[0]}{''.join(links)})"

    def _compared_exactly(self, depth: int) -> list[str]:
        """Two numbers of different kinds, often as near to each other as they can be."""
        rng, sort = self.rng, self.some_type(FLOATS)
        precise = self.find(lambda p: p.sort == ARGUMENT and p.text == "precise")
        exact = "precise" if precise and self.chance(0.3) else self.integer(max(depth, 0))
        other = self.one_of(
            (3, lambda: f"{sort}({exact})"),
            (2, lambda: self.expression(rng.choice((sort, ANY_FLOAT)), depth)),
            (2, lambda: self.expression(REAL, depth)),
            (0.5, lambda: self.from_argument(depth)),
        )
        if self.chance(0.15):
            exact, other = self.expression(ANY_FLOAT, depth), self.expression(sort, depth)
        return rng.sample([exact, other], 2)

    def _boolean(self, sort: str, depth: int) -> str:
        def membership() -> str:
            among = self.rng.choice(("(0, 2, 3)", "range(1, 9, 2)", "range(6, -3, -3)", "{1, 4}"))
            if self.chance(0.5):
                forms = "({}, {})", "[{}, 1, {}]", "range({}, {} + 2)", "range({}, {} - 3, -2)"
                among = self.rng.choice(forms).format(self.small(), self.small())
            value = self.small() if self.chance(0.5) else self.integer(depth)
            return f"({value} {self.rng.choice(('in', 'not in'))} {among})"

        def of_tuples() -> str:
            pair = Group("tuple", self.some_type(INTEGERS))
            a, b = self.expression(pair, depth), self.expression(pair, depth)
            return f"({a} {self.rng.choice(COMPARISONS)} {b})"

        def bitwise() -> str:
            a, b = self.expression(sort, depth), self.expression(sort, depth)
            return f"({a} {self.rng.choice('&|^')} {b})"

        def offer() -> str | None:
            box = self.find(lambda p: p.sort in [Group("Box", name) for name in EXACT])
            return box and f"{box.text}.offer({self.expression(box.sort.item, depth)})"

        return self.one_of(
            (5, lambda: self._comparison(depth)),
            (1, lambda: f"(not {self.condition(depth)})"),
            (1, bitwise),
            (0.5, lambda: f"{self.rng.choice(('bool', 'boolean'))}({self.number(depth)})"),
            (1, membership),
            (3, lambda: self.about_aggregates(depth)),
            (0.3, of_tuples),
            (2, offer),
        )

    def small(self, depth: int = 0) -> str:
        """A number from -2 to 4 that varies, and that is Python's own or at most an i32."""
        sort = self.rng.choice(
            (COUNT, WHOLE, self.some_type(SIGNED[:3]), self.some_type(SIGNED[:3]))
        )
        forms = "({} % 5)", "({} & 3)", "({} % 6 - 2)", "({} % -3 + 2)"
        return self.rng.choice(forms).format(self.expression(sort, depth))

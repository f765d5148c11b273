"""Writes random expressions whose values are Python's own integers and floats."""

from tests.fuzz.expressions import Expressions
from tests.fuzz.sorts import (
    ARGUMENT,
    BOOL,
    COUNT,
    DERIVED,
    HASH,
    NARROW,
    REAL,
    SHORT_FLOATS,
    TOTAL,
    WHOLE,
    WIDE,
    includes,
)

MODULI = 7, 1000, 65521, 1_000_000_007, 2**31 - 1, 2**32, 2**61 - 1
MULTIPLIERS = 31, 2654435761, 0x100000001B3, 6364136223846793005, 0x9E3779B97F4A7C15


class PythonNumbers(Expressions):
    def python_leaf(self, sort: str) -> str:
        if (place := self.find(lambda p: includes(sort, p.sort))) and self.chance(0.8):
            return place.text
        if sort in (WIDE, DERIVED) or (sort == WHOLE and self.chance(0.6)):
            return self._grown(0)
        if sort == HASH and self.chance(0.5):
            return f"oracle.unsigned({self.leaf(WHOLE)} & {2**64 - 1})"
        if sort == TOTAL:
            return f"oracle.f32({self.rng.choice(('0', '0', '0.0', '0.1', '1'))})"
        return self.choice(sort) if self.chance(0.4) else self.literal(sort)

    def python_number(self, sort: str, depth: int) -> str:
        if sort == TOTAL:
            return self.expression("f32", depth) if self.chance(0.2) else self.leaf(TOTAL)
        if sort in (REAL, HASH):
            return (
                self._real(depth)
                if sort == REAL
                else self.hash_of(self.expression(HASH, depth), depth)
            )
        if sort == COUNT:
            return self.one_of(
                (8, lambda: self._whole(COUNT, COUNT, depth)),
                (1, lambda: self.rounded(self.expression(REAL, depth))),
                (0.3, lambda: f"sum(range({self.small()}))"),
            )
        return self.one_of(
            (4, lambda: self._whole(sort, WHOLE, depth)),
            (3, lambda: self._grown(depth)),
            (2, lambda: self._beside_typed(depth)),
            (1.5 * (sort == WHOLE), lambda: self.expression(COUNT, depth + 1)),
            (1.5 * (sort == WHOLE), lambda: self._from_hash(depth)),
        )

    def _whole(self, sort: str, other: str, depth: int) -> str:
        """An operation on one integer of the result's sort, and perhaps another."""
        rng, first = self.rng, self.expression(sort, depth)

        def binary(*forms: str) -> str:
            return rng.choice(forms).format(*rng.sample([first, self.expression(other, depth)], 2))

        def by_count(*forms: str) -> str:
            return rng.choice(forms).format(first, self.shift_count(other))

        return self.one_of(
            (6, lambda: binary("({} + {})", "({} - {})", "({} * {})")),
            (2, lambda: binary("({} ^ {})", "({} & {})", "({} | {})")),
            (1.5, lambda: binary("min({}, {})", "max({}, {})")),
            (1.5, lambda: rng.choice(("abs({})", "(-{})", "(~{})", "int({})")).format(first)),
            (1.5, lambda: by_count("({} << {})", "({} >> {})")),
            (0.4, lambda: f"(({first}) ** {rng.choice((2, 2, 3))})"),
            (0.3, lambda: f"(({first} % 19 - 9) ** ({self.leaf(other)} % 17))"),
            (1, lambda: f"({first} * {rng.choice(MULTIPLIERS[:2])} % {rng.choice(MODULI)})"),
            (3, lambda: f"({first} {rng.choice(('//', '%'))} {self.divisor(other, depth)})"),
            (0.3, lambda: f"divmod({first}, {self.divisor(other, depth)})[{rng.randrange(2)}]"),
        )

    def _grown(self, depth: int) -> str:
        """An operation on narrow integers that gives the exact value."""
        rng, dtype = self.rng, self.some_type(NARROW)
        first = self.expression(dtype, depth)

        def binary() -> str:
            sort = rng.choice((dtype, dtype, self.some_type(NARROW), COUNT, COUNT, WHOLE, BOOL))
            is_plain = depth <= 0 and sort in (COUNT, WHOLE, BOOL)
            second = self.literal(COUNT) if is_plain else self.expression(sort, depth)
            return "({1} {0} {2})".format(rng.choice("+-*"), *rng.sample([first, second], 2))

        def if_signed() -> str | None:
            if dtype[0] == "u":
                return None
            return f"abs({first})" if self.chance(0.5) else f"({first} // ({self.leaf(dtype)} | 1))"

        return self.one_of(
            (7, binary),
            (1, lambda: f"(-{first})"),
            (1, lambda: f"({first} << {self.shift_count(rng.choice((dtype, COUNT)))})"),
            (0.5, lambda: f"({first} ** {rng.choice((2, 3))})"),
            (1, if_signed),
        )

    def _beside_typed(self, depth: int) -> str:
        """A counter stays exact beside an i32 or a narrow integer."""
        dtype = "i32" if self.chance(0.7) else self.some_type(NARROW)
        pair = [self.expression(WIDE, depth), f"oracle.python({self.expression(dtype, depth)})"]
        forms = "({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} ^ {})", "({} & {})"
        forms += "min({}, {})", "max({}, {})", "({} // ({} | 1))", "({} % ({} | 1))"
        return self.rng.choice(forms).format(*self.rng.sample(pair, 2))

    def hash_of(self, first: str, depth: int) -> str:
        rng = self.rng

        def mixed() -> str:
            other = self.expression(rng.choice((WHOLE, HASH)), depth)
            forms = "(({0} ^ {1}) * {2})", "({0} * {2} + {1})", "({0} - {1})", "(~{0} + {1})"
            forms += "({0} ^ {0} << {3})", "({0} * {1})", "(({0} ^ oracle.python({4})) * {2})"
            byte = self.leaf(self.some_type(NARROW))
            grown = rng.choice(forms).format(
                first, other, rng.choice(MULTIPLIERS), rng.randrange(40), byte
            )
            masks = "% 2**64", *(f"& {2**bits - 1}" for bits in (64, 64, 64, 63, 32))
            return f"{grown} {rng.choice(masks)}"

        def binary(*forms: str) -> str:
            return rng.choice(forms).format(first, self.expression(HASH, depth))

        text = self.one_of(
            (5, mixed),
            (1, lambda: f"{first} >> {self.shift_count(WHOLE)}"),
            (1, lambda: binary("{} ^ {}", "{} | {}", "{} & {}", "min({}, {})", "max({}, {})")),
            (1, lambda: binary("{} // ({} or 3)", "{} % ({} or 3)")),
        )
        return f"oracle.unsigned({text})"

    def _from_hash(self, depth: int) -> str:
        first = self.expression(HASH, depth)
        return self.one_of(
            (1, lambda: f"({first} >> {self.rng.randint(1, 63)})"),
            (1, lambda: f"({first} % {self.rng.choice(MODULI)})"),
            (1, lambda: f"({first} {self.rng.choice(('//', '%'))} {self.divisor(WHOLE, depth)})"),
            (0.3, lambda: f"({self.expression(WHOLE, depth)} // ({first} or 3))"),
        )

    def _real(self, depth: int, first: str | None = None) -> str:
        rng = self.rng

        def real() -> str:
            return first or self.expression(REAL, depth)

        def binary() -> str:
            pair = [real(), self.expression(rng.choice((REAL, COUNT)), depth)]
            return "({1} {0} {2})".format(rng.choice("+-**"), *rng.sample(pair, 2))

        def quotient() -> str:
            divisor = self.expression(rng.choice((REAL, COUNT)), depth)
            return f"({real()} {rng.choice(['/'] * 12 + ['//', '%'])} ({divisor} or 3))"

        def of_counts() -> str:
            top = self.expression(COUNT, depth)
            top = f"({top} % 1000 * {2**53 + 1})" if self.chance(0.3) else top
            return (
                f"({top} / {self.divisor(COUNT, depth)})" if self.chance(0.7) else f"float({top})"
            )

        return self.one_of(
            (6, binary),
            (1.5, quotient),
            (1.5 * (not first), of_counts),
            (1, lambda: rng.choice(("(-{})", "abs({})", "float({})")).format(real())),
            (1, lambda: f"{rng.choice(('min', 'max'))}({real()}, {self.expression(REAL, depth)})"),
        )

    def from_argument(self, depth: int) -> str | None:
        place = self.find(lambda p: p.sort == ARGUMENT)
        return place and (self._real(depth - 1, place.text) if self.chance(0.4) else place.text)

    def term(self, sort: str, depth: int) -> str:
        """Something to add to a total of this sort."""
        if sort == TOTAL:
            return self.expression(self.some_type((*SHORT_FLOATS, "f32")), depth)
        if self.chance(0.5):
            return f"oracle.python({self.expression('i32', depth)})"
        return self.expression(self.some_type(NARROW), depth)

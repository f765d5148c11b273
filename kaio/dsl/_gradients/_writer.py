"""Writes the instructions of a derivative. Unlike the tracer, it never reuses an earlier result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._core._links import Partials
from kaio.dsl._intrinsics._collectives import ALL_LANES
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

Guard = ir.Reg | ir.Not | None


class Factor(NamedTuple):
    """A partial derivative: `number`, or else 1, perhaps negated, and zero unless `when` holds."""

    number: Operand | None = None
    is_negated: bool = False
    when: ir.Reg | ir.Not | None = None


def gradient_type(item: Operand) -> str:
    return "f64" if getattr(item, "type", None) == "f64" else "f32"


def literal(number: float, type_: str) -> ir.Imm:
    return ir.Imm.f64(number) if type_ == "f64" else ir.Imm.f32(number)


def negated(guard: ir.Reg | ir.Not) -> ir.Reg | ir.Not:
    return guard.reg if isinstance(guard, ir.Not) else ir.Not(guard)


class Writer:
    def __init__(self, code: Builder) -> None:
        self.code, self.lines = code, list[Statement]()
        self.loc: ir.Loc | None = None

    def emit(self, mnemonic: str, *operands: Operand | int, guard: Guard = None) -> None:
        self.lines.append(ir.Instr.of(mnemonic, *operands, guard=guard, loc=self.loc))

    def make(self, type_: str, mnemonic: str, *operands: Operand | int) -> ir.Reg:
        self.emit(mnemonic, reg := self.code.register(type_), *operands)
        return reg

    def copy(self, item: Operand | int, type_: str = "") -> ir.Reg:
        type_ = type_ or item.type  # type: ignore[union-attr]
        return self.make(type_, f"mov.{type_}", item)

    def assign(self, reg: ir.Reg, item: Operand | int, guard: Guard = None) -> None:
        self.emit(f"mov.{reg.type}", reg, item, guard=guard)

    def test(
        self, comparison: str, a: Operand | int, b: Operand | int, type_: str = "s32"
    ) -> ir.Reg:
        return self.make("pred", f"setp.{comparison}.{type_}", a, b)

    def choose(
        self, when: ir.Reg | ir.Not, a: Operand | int, b: Operand | int, type_: str
    ) -> ir.Reg:
        if isinstance(when, ir.Not):
            when, a, b = when.reg, b, a
        return self.make(type_, f"selp.{type_}", a, b, when)

    def label(self, construct: str) -> ir.Symbol:
        return self.code.label(construct, self.loc)

    def place(self, label: ir.Symbol) -> None:
        self.lines.append(ir.Label(label.name))

    @contextmanager
    def only_if(self, guard: Guard) -> Iterator[None]:
        if guard is None:
            yield
            return
        self.emit("bra", skip := self.label("skip"), guard=negated(guard))
        yield
        self.place(skip)

    @contextmanager
    def counting(
        self, start: Operand | int, stop: Operand | int, step: int = 1
    ) -> Iterator[ir.Reg]:
        """Write a loop over a range of 32-bit integers."""
        counter, top, end = self.copy(start, "b32"), self.label("each"), self.label("done")
        self.place(top)
        self.emit("bra", end, guard=self.test("ge", counter, stop))
        yield counter
        self.emit("add.s32", counter, counter, step)
        self.emit("bra", top)
        self.place(end)

    def converted(self, item: Operand, type_: str) -> Operand:
        """Convert an f32 or an f64."""
        if (old := gradient_type(item)) == type_:
            return item
        return self.make(
            type_, "cvt.f64.f32" if old == "f32" else "cvt.rn.f32.f64", self.copy(item)
        )

    def widened(self, item: Operand, name: str) -> ir.Reg:
        """Convert an "f16" or a "bf16" to an f32."""
        if name == "bf16":
            return self.make("f32", "mov.b32", ir.Vec([ir.Imm(0), item]))  # type: ignore[list-item]
        return self.make("f32", "cvt.f32.f16", item)

    def add(self, a: Operand | None, b: Operand, type_: str) -> Operand:
        b = self.converted(b, type_)
        return b if a is None else self.make(type_, f"add.rn.{type_}", a, b)

    def scaled(self, value: Operand, factor: Factor) -> Operand:
        """Multiply, such that zero times anything is zero."""
        type_, number = gradient_type(value), factor.number
        zero = literal(0, type_)
        if number is not None:
            number = self.converted(number, type_)
            if value == literal(1, type_):
                value = number
            else:
                product = self.make(type_, f"mul.rn.{type_}", value, number)
                if _is_ordinary(number):
                    value = product
                else:
                    is_zero = self.test("eq", value, zero, type_)
                    is_zero = self.make("pred", f"setp.eq.or.{type_}", number, zero, is_zero)
                    value = self.choose(is_zero, zero, product, type_)
        value = self.make(type_, f"neg.{type_}", value) if factor.is_negated else value
        return value if factor.when is None else self.choose(factor.when, value, zero, type_)

    def shuffled(
        self, mode: str, value: Operand, amount: Operand | int, limit: Operand | int
    ) -> ir.Reg:
        def move(word: ir.Reg) -> ir.Reg:
            return self.make(word.type, f"shfl.sync.{mode}.b32", word, amount, limit, ALL_LANES)

        if gradient_type(value) != "f64":
            return move(self.copy(value))
        halves = [self.code.register("b32") for _ in range(2)]
        self.emit("mov.b64", ir.Vec(halves), self.copy(value))
        return self.make("f64", "mov.b64", ir.Vec([*map(move, halves)]))

    def factors(
        self,
        instr: ir.Instr,
        is_wanted: Callable[[ir.Reg], bool],
        keep: Callable[[Operand], Operand],
    ) -> list[tuple[ir.Reg, Factor]]:
        """Return the partials of a link or of plain arithmetic, right after that has run.

        `keep` gives an operand that will still have its present value when the factor is used.
        """
        found = []
        for operand, needs, make in self.terms(instr):
            if type(operand) is ir.Reg and is_wanted(operand):
                found.append((operand, make(*map(keep, needs))))
        return found

    def terms(
        self, instr: ir.Instr
    ) -> Sequence[tuple[Operand, Sequence[Operand], Callable[..., Factor]]]:
        """For each operand, return what its partial needs, and what makes it of those."""
        link = self.code.links.get(id(instr), (None, None))[1]
        if type(link) is Partials:
            return [(x, [] if by is None else [by], Factor) for x, by in link.terms]
        (result, a, *rest), opcode = instr.operands, instr.form.opcode
        name, type_ = instr.form.mnemonic.rpartition(".")[2], gradient_type(result)

        def minus() -> Factor:
            return Factor(is_negated=True)

        def times(number: Operand) -> Factor:
            return Factor(self.widened(number, name) if name in ("f16", "bf16") else number)

        def inverse(number: Operand) -> Operand:
            # The approximation is within an ulp, and has no branch.
            return self.make(type_, "rcp.rn.f64" if type_ == "f64" else "rcp.approx.f32", number)

        def by_bottom(quotient: Operand, bottom: Operand) -> Factor:
            return Factor(self.make(type_, f"mul.rn.{type_}", quotient, inverse(bottom)), True)

        if opcode == "selp":
            b, when = rest
            return [
                (a, [when], lambda p: Factor(when=p)),
                (b, [when], lambda p: Factor(when=ir.Not(p))),
            ]
        if opcode in ("mul", "fma"):
            return [
                (a, rest[:1], times),
                (rest[0], [a], times),
                *((c, [], Factor) for c in rest[1:]),
            ]
        if opcode == "div":
            return [(a, rest, lambda b: Factor(inverse(b))), (rest[0], [result, *rest], by_bottom)]
        return [
            (a, [], minus if opcode == "neg" else Factor),
            *((b, [], minus if opcode == "sub" else Factor) for b in rest),
        ]


def _is_ordinary(number: Operand) -> bool:
    """Whether this is a literal that is neither zero nor infinite nor NaN."""
    if type(number) is not ir.Imm:
        return False
    fraction, exponent = (52, 0x7FF) if number.type == "f64" else (23, 0xFF)
    return 0 < number.bits >> fraction & exponent < exponent

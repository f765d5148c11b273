"""Forward mode: each float carries its derivative by each input, so loops need no tape."""

from collections import Counter
from collections.abc import Sequence

from kaio import ir
from kaio.dsl._core._builder import StatementList, builder, flatten
from kaio.dsl._core._links import Shuffle
from kaio.dsl._gradients._dependence import Access, Dependence, Node, refusal
from kaio.dsl._gradients._twins import clear, declared_twins, twin_addresses
from kaio.dsl._gradients._writer import Writer, gradient_type, literal
from kaio.ir._operands import Operand


def _instrs(code: StatementList) -> list[ir.Instr]:
    return [each for each in flatten(code) if type(each) is ir.Instr]


def jacobian(
    start: int, inputs: Sequence[ir.Reg], outputs: Sequence[ir.Reg | None]
) -> list[list[Operand | None]]:
    """Add tangents to the code from `start` on. Return each output's by each input, or None."""
    code = builder()
    instrs = _instrs(code.body[start:])
    dependence = Dependence(code, instrs, _instrs([code.prologue, code.body]))
    useful = dependence.between(inputs, filter(None, outputs))
    for instr in instrs:
        if instr.form.space in ("global", "shared") and dependence.roots(instr) & useful:
            raise refusal(
                instr,
                f"kaio.grad and kaio.vjp can't follow a value through {instr.form.space} memory\n"
                "Keep it in variables or a kaio.local array, or use "
                'custom_op(..., backward="auto").',
            )
        if type(code.links.get(id(instr), (None, None))[1]) is Shuffle and useful.intersection(
            instr.registers()[1]
        ):
            raise refusal(
                instr,
                "kaio.grad and kaio.vjp are for one thread, and this value goes to others\n"
                'Combine the gradients afterwards, or use custom_op(..., backward="auto").',
            )
    counts = Counter(reg for each in instrs for reg in each.registers()[1])
    out, carriers = Writer(code), list[_Carrier]()
    for each in inputs:
        carriers.append(_Carrier(out, dependence, instrs, counts, each, useful))
    first = out.lines

    def add_to(statements: StatementList, begin: int) -> None:
        for at in range(begin, len(statements)):
            if isinstance(item := statements[at], list):
                add_to(item, 0)
            elif type(item) is ir.Instr:
                out.lines, out.loc = [], item.loc
                for carrier in carriers:
                    carrier.follow(item)
                statements[at] = [item, *out.lines] if out.lines else item

    add_to(code.body, start)
    if first:
        code.body[start] = [*first, code.body[start]]
    return [[each.tangents.get(reg) for each in carriers] for reg in outputs]


class _Carrier:
    """Writes the tangents for one input."""

    def __init__(
        self,
        out: Writer,
        dependence: Dependence,
        instrs: Sequence[ir.Instr],
        counts: Counter[ir.Reg],
        source: ir.Reg,
        useful: set[Node],
    ) -> None:
        self._out, self._dependence = out, dependence
        self._active = dependence.after([source]) & useful
        #: A register that is set in several places has one register for its tangent too.
        self._changing = {
            reg: out.code.register(gradient_type(reg))
            for reg, count in counts.items()
            if count > 1 and reg in self._active
        }
        self.tangents: dict[Node, Operand] = {source: literal(1, gradient_type(source))}
        self.tangents.update(self._changing.items())
        self._twins = declared_twins(out, dependence, instrs, self._active)
        clear(out, [each.own.name for each in self._twins.values()], 1)  # type: ignore[union-attr]

    def _set(
        self, reg: ir.Reg, tangent: Operand | None, guard: ir.Reg | ir.Not | None = None
    ) -> None:
        tangent = literal(0, gradient_type(reg)) if tangent is None else tangent
        if reg in self._changing:
            self._out.assign(self._changing[reg], tangent, guard)
        else:
            self.tangents[reg] = self._out.copy(tangent) if type(tangent) is ir.Reg else tangent

    def follow(self, instr: ir.Instr) -> None:
        out, access = self._out, self._dependence.access(instr)
        if access and access.roots & self._twins.keys():
            return self._access(instr, access)
        for result in (each for each in instr.registers()[1] if each in self._active):
            total: Operand | None = None
            if not access and self._dependence.has_rule(instr):
                for operand, factor in out.factors(instr, self._active.__contains__, lambda e: e):
                    term = out.converted(self.tangents[operand], gradient_type(result))
                    total = out.add(total, out.scaled(term, factor), gradient_type(result))
            self._set(result, total, instr.guard)

    def _access(self, instr: ir.Instr, access: Access) -> None:
        out = self._out
        places, guard = twin_addresses(out, self._twins, access, "local", instr.guard)
        for place, value in zip(places, access.values, strict=True):
            type_ = "f64" if access.itemsize == 8 else "f32"
            if access.kind == "st":
                tangent = out.copy(self.tangents.get(value, literal(0, type_)))
                out.emit(f"st.local.{type_}", place, tangent, guard=guard)
            elif type(value) is ir.Reg and value in self._active:
                loaded = out.copy(literal(0, type_))
                out.emit(f"ld.local.{type_}", loaded, place, guard=guard)
                self._set(value, loaded, instr.guard)

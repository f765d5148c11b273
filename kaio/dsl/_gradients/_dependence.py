"""Finds the values that a gradient passes through, and refuses what it can't pass through.

Any instruction that has no rule here is *opaque*. One is refused only if it lies on a path from an
input to an output, so a gradient is never dropped without a word.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._core._links import Opaque, Partials, Shuffle
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._finish._queries import variables_behind
from kaio.ir._operands import Operand, registers
from kaio.ir.isa import Effect

#: A register, or the name of an array argument or of a variable in memory.
Node = Hashable
T = TypeVar("T")

_FLOATS = {"f16", "bf16", "f32", "f64"}
_ARITHMETIC = {"add", "sub", "mul", "fma", "div", "neg"}
_WAY_OUT = (
    "Wrap the value in kaio.stop_gradient(...), give the function that does this a "
    "@kaio.derivative, or write the backward by hand."
)


def refusal(instr: ir.Instr, text: str) -> Refusal:
    found = Refusal(text)
    found.loc = instr.loc
    return found


class Access(NamedTuple):
    """A load, a store or an atomic addition, of one number or a vector."""

    kind: str
    address: ir.Addr
    values: tuple[Operand, ...]
    itemsize: int
    is_float: bool
    roots: frozenset[str]


class Dependence:
    def __init__(
        self, code: Builder, instrs: Sequence[ir.Instr], everything: Sequence[ir.Instr]
    ) -> None:
        """`instrs` are to be differentiated, and `everything` has those before them too."""
        self._code, self._origins = code, variables_behind(everything)
        self._users = defaultdict[Node, list[Node]](list)
        self._sources = defaultdict[Node, list[Node]](list)
        self._opaque: list[tuple[ir.Instr, Node, Node, str]] = []
        for instr in instrs:
            for source, result, obstacle in self._edges(instr):
                self._users[source].append(result)
                self._sources[result].append(source)
                if obstacle:
                    self._opaque.append((instr, source, result, obstacle))

    def roots(self, instr: ir.Instr) -> frozenset[str]:
        """Return the arrays and variables that an instruction may touch."""
        known = self._code.accesses.get(id(instr), (None, None))[1]
        regs = (r for each in instr.operands if type(each) is ir.Addr for r in registers(each))
        return known or frozenset(name for reg in regs for name in self._origins.get(reg, ()))

    def access(self, instr: ir.Instr) -> Access | None:
        form, kind = instr.form, instr.form.opcode
        if kind == "atom" and form.modifiers["op"] == "add":
            kind = "add"
        if kind not in ("ld", "st", "add") or form.space not in ("global", "shared", "local"):
            return None
        address = next(each for each in instr.operands if type(each) is ir.Addr)
        data, name = instr.operands[0 if kind == "ld" else -1], form.mnemonic.rpartition(".")[2]
        values = tuple(data.items) if type(data) is ir.Vec else (data,)
        itemsize = int(name.lstrip("bfsu").partition("x")[0]) // 8
        is_float = name in _FLOATS or (name == "b16" and getattr(values[0], "type", "") == "b16")
        return Access(kind, address, values, itemsize, is_float, self.roots(instr))

    def _edges(self, instr: ir.Instr) -> list[tuple[Node, Node, str]]:
        """Return each operand and result between which something flows, and any obstacle."""
        (reads, writes), form = instr.registers(), instr.form
        link = self._code.links.get(id(instr), (None, None))[1]
        if type(link) is Opaque:
            return [(each, writes[0], link.what) for each in link.operands]
        if type(link) is Partials:
            return [(each, writes[0], "") for each, _ in link.terms]
        if type(link) is Shuffle:
            return [(link.operand, writes[0], "")]
        if access := self.access(instr):
            obstacle = "" if access.is_float else "memory that is accessed as integers"
            pairs = [(root, value) for root in access.roots for value in access.values]
            if access.kind == "ld":
                return [(root, value, obstacle) for root, value in pairs]
            results = [
                (root, each, "the result of an atomic") for root in access.roots for each in writes
            ]
            return [*((value, root, obstacle) for root, value in pairs), *results]
        reads = tuple(each for each in reads if each.type != "pred")
        writes = tuple(each for each in writes if each.type != "pred")
        parts = form.mnemonic.split(".")
        if (
            form.opcode == "cvt"
            and parts[-1] in _FLOATS
            and (parts[-2][0] in "su" or parts[1][-1] == "i")
        ):
            return []  # rounding to a whole number
        if is_plain(instr):
            return [(each, writes[0], "") for each in reads]
        what = {"atom": "an atomic other than an addition"}.get(form.opcode, f"`{form.mnemonic}`")
        roots = self.roots(instr) if form.effect & (Effect.READS | Effect.WRITES) else ()
        written = roots if Effect.WRITES in form.effect else ()
        return [(a, b, what) for a in (*reads, *roots) for b in (*writes, *written)]

    def has_rule(self, instr: ir.Instr) -> bool:
        link = self._code.links.get(id(instr), (None, None))[1]
        return type(link) is Partials or (link is None and is_plain(instr))

    def after(self, inputs: Iterable[Node]) -> set[Node]:
        return reached(inputs, self._users.__getitem__)

    def between(self, inputs: Iterable[Node], outputs: Iterable[Node]) -> set[Node]:
        """Return what depends on an input and flows into an output."""
        found = self.after(inputs) & reached(outputs, self._sources.__getitem__)
        for instr, source, result, obstacle in self._opaque:
            if source in found and result in found:
                raise refusal(instr, f"a gradient can't pass through {obstacle}\n{_WAY_OUT}")
        return found


def is_plain(instr: ir.Instr) -> bool:
    """Whether an instruction is arithmetic on floats, or copies or chooses one."""
    form, operands = instr.form, instr.operands
    if form.opcode in ("mov", "selp"):
        kinds = {each.type for each in operands[:3] if type(each) is ir.Reg}
        return len(kinds) == 1 and ir.Vec not in map(type, operands)
    return form.opcode in _ARITHMETIC and form.mnemonic.rpartition(".")[2] in _FLOATS


def reached(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    found, pending = set[T](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += following(node)
    return found

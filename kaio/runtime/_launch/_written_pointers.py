"""Finds which pointers a kernel that kaio did not trace writes through, by reading its PTX."""

from collections import defaultdict
from typing import NamedTuple

from kaio import ir
from kaio.ir._operands import registers
from kaio.ir.isa import Effect

_Place = ir.Reg | str


class Writes(NamedTuple):
    """The names of the parameters that a kernel writes through."""

    certain: frozenset[str]
    #: Pointers that may be written through: they are stored to memory or passed to a function, or
    #: the code is unknown.
    possible: frozenset[str]


def written_pointers(kernel: ir.Kernel) -> Writes:
    """Follow each address that is written back to the parameters that it was computed from."""
    sources: dict[_Place, set[_Place]] = defaultdict(set)
    written: set[_Place] = set()
    escaped: set[_Place] = set()
    for statement in kernel.body:
        if isinstance(statement, ir.Call):
            escaped.update(statement.registers()[0])
        if not isinstance(statement, ir.Instr):
            continue
        reads, writes = statement.registers()
        pairs = [*zip(statement.specs(), statement.operands, strict=False)]
        addresses = [(spec, each) for spec, each in pairs if isinstance(each, ir.Addr)]
        escaped.update(each.name for _, each in pairs if isinstance(each, ir.Symbol))
        # A loaded value is not derived from its address, unless the load reads a parameter. A
        # predicate never holds a pointer.
        inputs = [a.base.name for _, a in addresses if isinstance(a.base, ir.Symbol)]
        for target in writes:
            if target.type is not ir.Type.pred:
                sources[target].update(inputs if addresses else reads)
        if Effect.WRITES in statement.form.effect:
            for spec, operand in pairs:
                if spec.kind != "address":
                    escaped.update(registers(operand) if spec.reads else ())
                elif spec.role != "src":
                    written.update(registers(operand))

    def parameters(found: set[_Place]) -> frozenset[str]:
        pending = [*found]
        while pending:
            new = sources[pending.pop()] - found
            found |= new
            pending += new
        return frozenset(param.name for param in kernel.params if param.name in found)

    certain = parameters(written)
    return Writes(certain, parameters(escaped) - certain)

"""Works out where a later trip of a loop will load, by copying the instructions that find that."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from kaio import ir
from kaio._types._dtypes import boolean
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, constant
from kaio.ir._nodes import Statement
from kaio.ir._operands import with_registers
from kaio.ir.isa import Effect


class Lookahead:
    """The instructions of one trip that depend only on the counter and on what never changes."""

    def __init__(
        self, header: Sequence[Statement], trip: Sequence[Statement], written: frozenset[str]
    ) -> None:
        """`header` sets the variables that the loop carries."""
        self._written = written
        instrs = (each for each in (*header, *trip) if type(each) is ir.Instr)
        #: How often the loop sets each register that it sets at all.
        self._counts = Counter(reg for each in instrs for reg in each.registers()[1])
        self._steps: list[ir.Instr] = []
        self._known: set[ir.Reg] = set()
        for instr in _unconditional(trip):
            reads, writes = instr.registers()
            is_steady = all(map(self._is_known, reads)) and all(
                self._counts[r] == 1 for r in writes
            )
            if is_steady and (_is_check(instr) or self._is_repeatable(instr)):
                self._steps.append(instr)
                self._known.update(writes)

    def _is_known(self, reg: ir.Reg) -> bool:
        return reg in self._known or not (reg in self._counts or reg.name in builder().mutable)

    def _is_repeatable(self, instr: ir.Instr) -> bool:
        if instr.guard or not instr.form.removable or instr.form.scope != "thread":
            return False
        if instr.form.effect is Effect.NONE:
            return True
        _, roots = builder().accesses.get(id(instr), (None, None))
        return instr.form.space == "global" and bool(roots and not roots & self._written)

    def can_find(self, numbers: Iterable[Any]) -> bool:
        return all(self._is_known(each.reg) for each in numbers if type(each) is Value and each.reg)

    def loads_for(self, counter: Value) -> list[ir.Instr]:
        """Return the loads of one number whose place changes with the counter."""
        changing, found = {counter.reg}, []
        for instr in self._steps:
            reads, writes = instr.registers()
            if not changing.isdisjoint(reads):
                changing.update(writes)
                found += [instr] * (instr.form.space == "global" and len(writes) == 1)
        return found

    def emit(self, numbers: Iterable[Any], counter: Value, later: Value) -> Callable[[Any], Any]:
        """Emit the steps to these numbers for a `later` counter. Return what looks them up."""
        code, is_safe = builder(), constant(True, boolean)
        renamed = {counter.reg: later.register}

        def rename(reg: ir.Reg) -> ir.Reg:
            return renamed.get(reg, reg)

        for instr in self._steps_to(numbers):
            if _is_check(instr):
                # The trip itself will report the fault. Until then nothing is loaded.
                assert type(instr.guard) is ir.Reg
                is_safe &= ~Value(boolean, rename(instr.guard), code.block)
                continue
            renamed |= {reg: code.register(reg.type) for reg in instr.registers()[1]}
            operands = [with_registers(each, rename) for each in instr.operands]
            guard = None if is_safe.const or instr.form.effect is Effect.NONE else is_safe.register
            for reg in (renamed[each] for each in instr.registers()[1]) if guard else ():
                code.emit(
                    f"mov.{reg.type}", reg, ir.Imm(0, reg.type if reg.type[0] == "f" else "s64")
                )
            code.body.append(code.with_operands(instr, operands, guard))
            code.read_only |= code.accesses[id(instr)][1] if id(instr) in code.accesses else set()

        def look_up(number: Any) -> Any:
            if type(number) is not Value or number.reg not in renamed:
                return number
            return number.but(reg=renamed[number.reg], block=code.block, origin=None, estimate=None)

        return look_up

    def _steps_to(self, numbers: Iterable[Any]) -> list[ir.Instr]:
        needed = {each.reg for each in numbers if type(each) is Value}
        steps, has_load = list[ir.Instr](), False
        for instr in reversed(self._steps):
            reads, writes = instr.registers()
            if has_load if _is_check(instr) else not needed.isdisjoint(writes):
                steps.append(instr)
                needed.update(reads)
                has_load |= instr.form.space == "global"
        return steps[::-1]


def _target(instr: ir.Instr) -> str:
    return getattr(instr.operands[0], "name", "") if instr.form.opcode == "bra" else ""


def _is_check(instr: ir.Instr) -> bool:
    return _target(instr).startswith("$fault")


def _unconditional(trip: Sequence[Statement]) -> list[ir.Instr]:
    """Return the instructions that no branch skips."""
    found, ahead, seen = [], set[str](), set[str]()
    for each in trip:
        if type(each) is ir.Label:
            ahead.discard(each.name)
            seen.add(each.name)
        elif type(each) is ir.Instr:
            found += [] if ahead else [each]
            label = _target(each)
            if label and label not in seen and not label.startswith(("$fault", "$report")):
                ahead.add(label)
    return found

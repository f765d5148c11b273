"""Gives the registers and variables of each kernel or function unique names and addresses.

A call's `.param` variables are in the caller's local memory, and are passed by reference. Only a
recursive function needs its local memory on the stack, since a thread can have only one call of any
other function in progress.
"""

from collections.abc import Container
from typing import Any

import attrs

from kaio.ir import Call, Instr, Kernel, Param, Reg, Symbol, Type, Variable
from kaio.ir._nodes import Routine, alignment, place
from kaio.ir._operands import with_registers
from kaio.sim._lowering._stack import STACK_OPCODES
from kaio.sim._lowering._writer import Slot
from kaio.sim._memory import WIDEST_ACCESS, padded


def scratch_name(position: int) -> str:
    """Name the local memory for an argument or result that has no `.param` of its own."""
    return f"value {position} of a call"


def _scratch_params(routine: Routine) -> list[Param]:
    declared = {param.name: param for param in routine.call_params}
    sizes: dict[int, int] = {}
    for call in (statement for statement in routine.body if type(statement) is Call):
        for position, actual in enumerate((*call.arguments, *call.results)):
            if type(actual) is not Symbol:
                sizes.setdefault(position, WIDEST_ACCESS)
            elif position < len(call.arguments) and actual in call.results:
                nbytes = declared[actual.name].nbytes
                sizes[position] = max(sizes.get(position, WIDEST_ACCESS), nbytes)
    return [Param(scratch_name(at), Type.b8, size, WIDEST_ACCESS) for at, size in sizes.items()]


class Frame:
    """The registers and variables of one kernel or function. `outer` has the module's names."""

    def __init__(self, routine: Routine, recursive: bool, outer: Container[str]) -> None:
        self.routine = routine
        self._outer = outer
        self._registers: dict[Reg, Reg] = {}
        self.call_params = {param.name: param for param in routine.call_params}
        #: Where its stack frame starts, and where the top of the stack was when it was called.
        self.pointer = self.register(Reg("its frame", Type.b64))
        self.floor = self.register(Reg("its floor", Type.b64))
        own = [
            *(
                Variable(each.name, "local", Type.b8, each.nbytes, alignment(each))
                for each in (*_scratch_params(routine), *routine.call_params)
            ),
            *routine.variables,
        ]
        stacked = [each for each in own if recursive and each.space == "local"]
        offsets, nbytes = place(stacked)
        self.nbytes, self.align = padded(nbytes), max(map(alignment, stacked), default=1)
        self.moves_stack = bool(stacked) or any(
            type(each) is Instr and each.form.opcode in STACK_OPCODES for each in routine.body
        )
        #: Those of its variables that become the linked kernel's.
        self.variables = [
            attrs.evolve(each, name=self.name(each.name))
            for each in own
            if each.name not in offsets
        ]
        self.slots = {
            each.name: Slot(self.pointer, offsets[each.name])
            if each.name in offsets
            else Slot(Symbol(self.name(each.name)))
            for each in own
            if each.space == "local"
        }
        #: The new names of the symbols that are not in local memory.
        self.renamed = {each.name: self.name(each.name) for each in own if each.space != "local"}
        if isinstance(routine, Kernel):
            self.renamed |= {param.name: self.name(param.name) for param in routine.params}

    def name(self, name: str) -> str:
        if isinstance(self.routine, Kernel) and name not in self._outer:
            return name
        return f"{self.routine.name}::{name}"

    def register(self, reg: Reg) -> Reg:
        found = self._registers.get(reg)
        if found is None:
            found = self._registers[reg] = Reg(self.name(reg.name), reg.type)
        return found

    def with_own_registers(self, operand: Any) -> Any:
        """Return an operand with its registers renamed. A guard may be None."""
        return with_registers(operand, self.register)

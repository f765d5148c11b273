"""One copy of a kernel's or function's body, and its operands in the linked kernel."""

import re
from collections import defaultdict
from collections.abc import Mapping

import attrs

from kaio.ir import Addr, Function, Instr, Loc, Reg, Symbol, Type
from kaio.ir._operands import Operand
from kaio.ir.isa import Form, OperandSpec
from kaio.sim._lowering._frames import Frame
from kaio.sim._lowering._writer import BodyWriter, Slot

_PARAM_SPACE = re.compile(r"\.param(::\w+)?")


class Activation:
    """One inlined copy of a body, or a subroutine's only copy.

    `formals` says where its `.param` parameters and results are. `caller` is the location of the
    call that this copy replaces.
    """

    def __init__(
        self, code: BodyWriter, frame: Frame, formals: Mapping[str, Slot], caller: Loc | None
    ) -> None:
        self.code = code
        self.frame = frame
        self.slots = {**frame.slots, **formals}
        self.labels: defaultdict[str, str] = defaultdict(code.new_label)
        self._caller = caller

    def locate(self, loc: Loc | None) -> Loc | None:
        if loc is None or self._caller is None:
            return loc or self._caller
        return loc._replace(caller=self.locate(loc.caller))

    def form(self, instr: Instr) -> Form | str:
        """Return an instruction's form, with a function's param space as local memory."""
        form = instr.form
        if form.space != "param":
            return form
        bases = [each.base if type(each) is Addr else each for each in instr.operands]
        if names := [base.name for base in bases if type(base) is Symbol]:
            is_local = names[0] in self.slots
        else:
            in_function = isinstance(self.frame.routine, Function)
            is_local = in_function and form.opcode in ("ld", "st")
            is_local &= form.modifiers["space"] != "param::entry"
        return _PARAM_SPACE.sub(".local", form.mnemonic) if is_local else form

    def operands(self, instr: Instr) -> list[Operand]:
        """Return an instruction's operands, after adding any code that computes them."""
        pairs = zip(instr.operands, instr.specs(), strict=True)
        return [self._operand(each, spec, at) for at, (each, spec) in enumerate(pairs)]

    def _operand(self, operand: Operand, spec: OperandSpec, position: int) -> Operand:
        frame = self.frame
        symbol = operand.base if type(operand) is Addr else operand
        if type(symbol) is not Symbol:
            renamed: Operand = frame.with_own_registers(operand)
            return renamed
        if spec.kind == "label":
            return Symbol(self.labels[symbol.name])
        slot = self.slots.get(symbol.name)
        if slot is None:
            symbol = Symbol(frame.renamed.get(symbol.name, symbol.name), symbol.offset)
            return attrs.evolve(operand, base=symbol) if type(operand) is Addr else symbol
        slot = Slot(slot.base, slot.offset + symbol.offset)
        if type(operand) is Addr and (spec.space or type(slot.base) is Symbol):
            return slot.at(operand.offset)
        if type(slot.base) is Symbol:
            return Symbol(slot.base.name, slot.offset)
        address = Reg(f"address {position}", Type.b64)
        self.code.take_address(address, slot)
        if type(operand) is Addr:
            self.code.add("cvta.local.u64", address, address)
            return Addr(address, operand.offset)
        if spec.type.bits == 64:
            return address
        narrow = Reg(f"narrow address {position}", Type.b32)
        self.code.add("cvt.u32.u64", narrow, address)
        return narrow

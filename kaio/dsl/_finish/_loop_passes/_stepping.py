"""Steps the addresses of an unrolled loop, in place of computing each from its index.

An index has only 32 bits, so ptxas must allow for its wrapping. But an index that is used in every
trip stays inside a small array, and so its address moves by the same distance each time.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kaio import ir
from kaio._types._dtypes import i32
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._queries import is_a
from kaio.ir._operands import Operand

#: By how much a register's low 32 bits change from one trip to the next.
Delta = int | ir.Reg
#: A longer step is added at run time, so that no sum of offsets can overflow.
_LONGEST_OFFSET = 2**20


class _Pointer(NamedTuple):
    reg: ir.Reg
    delta: Delta
    scale: int


class SteppedTrip:
    """The straight-line trip of a loop. `outside` has the registers that other code reads too."""

    def __init__(self, code: Builder, trip: Sequence[ir.Instr], outside: set[Operand]) -> None:
        self._code, self._trip, self._outside = code, trip, outside
        self._writes = Counter[Operand](reg for each in trip for reg in each.registers()[1])
        self._writer = {each.operands[0]: each for each in trip if each.registers()[1]}
        self._deltas: dict[Operand, Delta] = {}
        self._pointers: dict[Operand, _Pointer] = {}
        #: The indices that are shown not to be negative before the loop.
        self._from_start: set[Operand] = set()

    def emit_start(self, otherwise: ir.Symbol) -> None:
        """Set the pointers for the first trip. Jump to `otherwise` if an index is negative."""
        code, linear = self._code, self._linear_instructions()
        addresses = [each for each in self._trip if self._is_steppable(each, linear)]
        needed = {each.operands[1] for each in addresses}
        for each in reversed(linear.values()):
            needed.update(each.operands[1:] if each.operands[0] in needed else ())
        for target, each in linear.items():
            if target not in needed:
                continue
            self._deltas[target] = delta = self._delta(each)
            if is_a(each, "position"):
                # An index that starts at 0 or more and does not fall never counts from the end.
                for number in each.operands[1], _operand(delta):
                    if not (type(number) is ir.Imm and number.bits >= 0):
                        code.emit("bra", otherwise, guard=self._new("setp.lt.s32", number, 0))
                self._from_start.add(target)
            code.body.append(self._without_wrap(each))
        for each in addresses:
            address, index, scale, base = each.operands
            assert type(scale) is ir.Imm and type(base) is ir.Reg
            start = self._new("mad.wide.s32", index, scale, base)
            if array := code.variables_of.get(base.name):
                code.name_register(start, f"{array.name}_at")
            self._pointers[address] = _Pointer(start, self._deltas[index], scale.bits)

    def emit_copies(self, copies: int) -> None:
        code, trip = self._code, self._without_addresses()
        offsets = dict.fromkeys(self._pointers, 0)
        for _ in range(copies):
            for each in trip:
                moved = tuple(self._moved(operand, offsets) for operand in each.operands)
                code.body.append(
                    each if moved == each.operands else code.with_operands(each, moved, None)
                )
            for address, (reg, delta, scale) in self._pointers.items():
                if isinstance(delta, int) and abs(delta * scale) <= _LONGEST_OFFSET:
                    offsets[address] += delta * scale
                else:
                    code.emit("mad.wide.s32", reg, _operand(delta), ir.Imm(scale), reg)
        for address, offset in offsets.items():
            if offset:
                reg = self._pointers[address].reg
                code.emit("add.s64", reg, reg, ir.Imm(offset))

    def _moved(self, operand: Operand, offsets: dict[Operand, int]) -> Operand:
        if type(operand) is not ir.Addr or operand.base not in offsets:
            return operand
        return ir.Addr(self._pointers[operand.base].reg, operand.offset + offsets[operand.base])

    def _linear_instructions(self) -> dict[Operand, ir.Instr]:
        """Return those whose result changes by the same amount in each trip, by that result."""
        for target, move in self._writer.items():
            add = self._writer.get(move.operands[1]) if move.form.mnemonic == "mov.b32" else None
            if add and add.form.mnemonic in ("add.s32", "add.u32") and add.operands[1] == target:
                is_once = self._writes[target] == self._writes[move.operands[1]] == 1
                in_order = self._trip.index(add) < self._trip.index(move)
                if is_once and in_order and not self._writes[add.operands[2]]:
                    self._deltas[target] = self._delta_of_constant(add.operands[2])
        linear: dict[Operand, ir.Instr] = {}
        for each in self._trip:
            if not each.registers()[1]:
                continue
            target, *sources = each.operands
            if target in self._deltas:  # from here on, the counters belong to the next trip
                break
            varying = [source for source in sources if self._writes[source]]
            is_known = all(source in linear or source in self._deltas for source in varying)
            if is_known and self._writes[target] == 1 and _is_linear(each, varying):
                linear[target] = each
        return linear

    def _is_steppable(self, instr: ir.Instr, linear: dict[Operand, ir.Instr]) -> bool:
        if instr.form.mnemonic != "mad.wide.s32":
            return False
        address, index, scale, base = instr.operands
        if self._writes[address] > 1 or self._writes[base] or address in self._outside:
            return False
        if type(scale) is not ir.Imm or type(base) is not ir.Reg:
            return False
        if index not in linear and (index not in self._deltas or self._is_after(instr, index)):
            return False
        readers = [each for each in self._trip if address in each.registers()[0]]
        return bool(readers) and all(self._is_small_access(each, address) for each in readers)

    def _is_after(self, instr: ir.Instr, reg: Operand) -> bool:
        return self._trip.index(instr) > self._trip.index(self._writer[reg])

    def _is_small_access(self, instr: ir.Instr, address: Operand) -> bool:
        _, arrays = self._code.accesses.get(id(instr), (None, None))
        if arrays is None or not self._code.large_arrays.isdisjoint(arrays):
            return False
        offsets = [o.offset for o in instr.operands if type(o) is ir.Addr and o.base == address]
        return address not in instr.operands and all(abs(each) <= 2**30 for each in offsets)

    def _delta_of_constant(self, operand: Operand) -> Delta:
        assert isinstance(operand, ir.Imm | ir.Reg)
        return int(i32.cast(operand.bits)) if isinstance(operand, ir.Imm) else operand

    def _delta(self, instr: ir.Instr) -> Delta:
        opcode, sources = instr.form.opcode, instr.operands[1:]
        a, b = (self._deltas.get(each, 0) for each in (sources[0], sources[-1]))
        if opcode in ("mov", "position"):
            return a
        if opcode in ("add", "sub"):
            if isinstance(a, int) and isinstance(b, int):
                return int(i32.cast(a + b if opcode == "add" else a - b))
            if b == 0 or (a == 0 and opcode == "add"):
                return a or b
            return self._new(f"{opcode}.s32", a, b)
        delta, factor = (a, sources[1]) if self._writes[sources[0]] else (b, sources[0])
        if isinstance(delta, int) and type(factor) is ir.Imm:
            by = 1 << min(factor.bits % 2**32, 32) if opcode == "shl" else factor.bits
            return int(i32.cast(delta * by))
        if delta == 1 and opcode == "mul":
            return self._delta_of_constant(factor)
        return self._new(instr.form.mnemonic, delta, factor)

    def _new(self, mnemonic: str, *sources: Operand | int) -> ir.Reg:
        type_ = "pred" if "setp" in mnemonic else "b64" if "wide" in mnemonic else "b32"
        self._code.emit(mnemonic, result := self._code.register(type_), *map(_operand, sources))
        return result

    def _without_wrap(self, instr: ir.Instr) -> ir.Instr:
        if is_a(instr, "position") and instr.operands[0] in self._from_start:
            return ir.Instr("mov.b32", instr.operands[:2], None, instr.loc)
        return instr

    def _without_addresses(self) -> list[ir.Instr]:
        """Return the trip without the arithmetic that only the stepped addresses needed."""
        needed, written = set(self._outside), set[Operand]()
        for each in self._trip:
            needed.update(reg for reg in each.registers()[0] if reg not in written)
            written.update(each.registers()[1])
        kept = []
        for each in map(self._without_wrap, reversed(self._trip)):
            reads, writes = each.registers()
            if not each.form.removable or not needed.isdisjoint(writes):
                needed.update(reg for reg in reads if reg not in self._pointers)
                kept.append(each)
        return kept[::-1]


def _operand(item: Operand | int) -> Operand:
    return ir.Imm(item) if isinstance(item, int) else item


def _is_linear(instr: ir.Instr, varying: list[Operand]) -> bool:
    name, _, type_ = instr.form.mnemonic.rpartition(".")
    if type_ not in ("s32", "u32", "b32") or not all(
        isinstance(each, ir.Reg | ir.Imm) for each in instr.operands
    ):
        return False
    if name in ("shl", "position"):
        return varying == [instr.operands[1]]
    return name in ("add", "sub", "mov") or (name == "mul.lo" and len(varying) == 1)

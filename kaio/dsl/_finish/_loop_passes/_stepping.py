"""Copies a loop's trip, and steps its addresses from copy to copy in place of computing each.

An index has only 32 bits, so ptxas must allow for its wrapping. But an index that is used lies in a
small array, far from where it would wrap, and so do those of the trips next to it.
"""

from collections import Counter
from collections.abc import Iterator

from kaio import ir
from kaio._types._dtypes import i32
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._loop_passes._counted import CountedLoop
from kaio.dsl._finish._queries import is_a, jump_target
from kaio.ir._operands import Operand

#: The longest step, in bytes, that becomes a constant offset. No sum of these can overflow.
_LONGEST_OFFSET = 2**20


class SteppedTrip:
    """`outside` has the registers that the trip writes and other code reads."""

    def __init__(self, code: Builder, loop: CountedLoop, outside: set[Operand]) -> None:
        self._code, self._trip, self._instrs = code, loop.trip, loop.instrs
        self._outside = {*outside, *loop.test.registers()[0]}
        self._writes = Counter[Operand](reg for e in self._instrs for reg in e.registers()[1])
        #: By how much a register's low 32 bits change from one trip to the next. It is None where
        #: that is a run-time number which has yet to be emitted.
        self._deltas: dict[Operand, int | ir.Reg | None] = dict(self._counters())
        self._linear: dict[Operand, ir.Instr] = {}
        self._addresses: dict[Operand, ir.Instr] = {}
        self._skipped = loop.conditional()
        for each in self._instrs:
            if each.operands[0] in self._deltas and not is_a(each, "bra"):
                break  # from here on, the counters belong to the next trip
            if self._is_linear(each):
                self._linear[each.operands[0]] = each
                self._deltas[each.operands[0]] = self._constant_delta(each)
            elif self._is_steppable(each):
                self._addresses[each.operands[0]] = each
        self._linear = self._behind([each.operands[1] for each in self._addresses.values()])

    def _counters(self) -> Iterator[tuple[Operand, int | ir.Reg]]:
        sums: dict[Operand, ir.Instr] = {}
        for each in self._instrs:
            mnemonic, target = each.form.mnemonic, each.operands[0]
            if mnemonic in ("add.s32", "add.u32") and self._writes[target] == 1:
                sums[target] = each
            elif mnemonic == "mov.b32" and self._writes[target] == 1 and each.operands[1] in sums:
                _, start, step = sums[each.operands[1]].operands
                if start == target and not self._writes[step]:
                    yield target, _as_delta(step)

    def _is_linear(self, instr: ir.Instr) -> bool:
        """Whether an instruction's result changes by the same amount in each trip."""
        (name, _, type_), (target, *sources) = instr.form.mnemonic.rpartition("."), instr.operands
        varying = [each for each in sources if self._writes[each]]
        if type_ not in ("s32", "u32", "b32") or self._writes[target] != 1:
            return False
        if not all(isinstance(each, ir.Reg | ir.Imm) for each in sources):
            return False
        if not all(each in self._deltas for each in varying):
            return False
        if name in ("shl", "position") and varying != sources[:1]:
            return False
        if name == "position":  # a falling index may come to count from the end
            return not (isinstance(delta := self._deltas[sources[0]], int) and delta < 0)
        return name in ("add", "sub", "mov", "shl") or (name == "mul.lo" and len(varying) == 1)

    def _is_steppable(self, instr: ir.Instr) -> bool:
        if instr.form.mnemonic != "mad.wide.s32":
            return False
        address, index, scale, base = instr.operands
        if self._writes[address] > 1 or self._writes[base] or address in self._outside:
            return False
        if type(scale) is not ir.Imm or index not in self._deltas:
            return False
        readers = [each for each in self._instrs if address in each.registers()[0]]
        if not readers or not all(self._is_small_access(each, address) for each in readers):
            return False
        if not self._skipped.issuperset(map(id, readers)):
            return True
        # A trip that skips the access may have any index, so only a short step is safe.
        wraps = any(is_a(each, "position") for each in self._behind([index]).values())
        return self._offset(instr) is not None and not wraps

    def _is_small_access(self, instr: ir.Instr, address: Operand) -> bool:
        _, arrays = self._code.accesses.get(id(instr), (None, None))
        if arrays is None or not self._code.large_arrays.isdisjoint(arrays):
            return False
        offsets = [o.offset for o in instr.operands if type(o) is ir.Addr and o.base == address]
        return address not in instr.operands and all(abs(each) <= 2**29 for each in offsets)

    def _behind(self, indices: list[Operand]) -> dict[Operand, ir.Instr]:
        """Return the linear instructions that these indices are computed by."""
        needed = set(indices)
        for target, each in reversed(self._linear.items()):
            needed.update(each.operands[1:] if target in needed else ())
        return {target: each for target, each in self._linear.items() if target in needed}

    def _offset(self, address: ir.Instr) -> int | None:
        """Return the bytes that an address moves by in a trip, if those are few and constant."""
        delta, scale = self._deltas[address.operands[1]], address.operands[2]
        assert type(scale) is ir.Imm
        is_short = isinstance(delta, int) and abs(delta * scale.bits) <= _LONGEST_OFFSET
        return delta * scale.bits if isinstance(delta, int) and is_short else None

    def _delta_terms(self, instr: ir.Instr) -> tuple[int | Operand | None, int | Operand | None]:
        """Return the operands on which the same operation gives the delta of its result."""
        first, last = instr.operands[1], instr.operands[-1]
        if instr.form.opcode in ("add", "sub"):
            return self._deltas.get(first, 0), self._deltas.get(last, 0)
        varying, factor = (first, last) if self._writes[first] else (last, first)
        return self._deltas.get(varying, 0), factor.bits if type(factor) is ir.Imm else factor

    def _constant_delta(self, instr: ir.Instr) -> int | None:
        opcode, (a, b) = instr.form.opcode, self._delta_terms(instr)
        if not isinstance(a, int):
            return None
        if opcode in ("mov", "position"):
            return a
        if not isinstance(b, int):
            return None
        results = {"add": a + b, "sub": a - b, "mul": a * b, "shl": a << min(b % 2**32, 32)}
        return int(i32.cast(results[opcode]))

    def emit_start(self, otherwise: ir.Symbol) -> bool:
        """Emit the run-time deltas, and jump if an index is negative. Return whether it can be."""
        code = self._code
        for target, each in self._linear.items():
            if self._deltas[target] is None:
                opcode, (a, b) = each.form.opcode, self._delta_terms(each)
                if opcode in ("mov", "position") or (b == 0 and opcode in ("add", "sub")):
                    delta = a
                else:
                    delta = (
                        b
                        if (a, opcode) in ((0, "add"), (1, "mul"))
                        else self._new(each.form.mnemonic, a, b)
                    )
                self._deltas[target] = _as_delta(_operand(delta))
        positions = [each for each in self._linear.values() if is_a(each, "position")]
        indices = list(dict.fromkeys(each.operands[1] for each in positions))
        code.body += map(_without_wrap, self._behind(indices).values())
        # An index that starts at 0 or more and does not fall never counts from the end.
        deltas = [delta for each in indices if not isinstance(delta := self._deltas[each], int)]
        for number in (*indices, *deltas):
            code.emit("bra", otherwise, guard=self._new("setp.lt.s32", number, 0))
        return bool(indices)

    def emit_copies(self, copies: int) -> Iterator[None]:
        """Emit trips one after the other, and yield after each."""
        code, trip = self._code, self._without_addresses()
        code.body += [*map(_without_wrap, self._linear.values()), *self._addresses.values()]
        for copy in range(copies):
            offsets = {}
            for address, each in self._addresses.items():
                offsets[address] = copy * (self._offset(each) or 0)
                if copy and self._offset(each) is None:
                    _, index, scale, _ = each.operands
                    code.emit(
                        "mad.wide.s32", address, _operand(self._deltas[index]), scale, address
                    )
            labels = {
                e.name: code.label(*code.constructs[e.name]) for e in trip if type(e) is ir.Label
            }
            for statement in trip:
                code.body.append(self._copy(statement, labels, offsets))
            yield

    def _copy(
        self, each: ir.Instr | ir.Label, labels: dict[str, ir.Symbol], offsets: dict[Operand, int]
    ) -> ir.Instr | ir.Label:
        if isinstance(each, ir.Label):
            return ir.Label(labels[each.name].name)
        if is_a(each, "bra"):
            return self._code.with_operands(each, [labels[jump_target(each)]], each.guard)
        moved = tuple(
            ir.Addr(o.base, o.offset + offsets[o.base])
            if type(o) is ir.Addr and o.base in offsets
            else o
            for o in each.operands
        )
        return each if moved == each.operands else self._code.with_operands(each, moved, None)

    def _new(self, mnemonic: str, *sources: Operand | int | None) -> ir.Reg:
        result = self._code.register("pred" if mnemonic.startswith("setp") else "b32")
        self._code.emit(mnemonic, result, *map(_operand, sources))
        return result

    def _without_addresses(self) -> list[ir.Instr | ir.Label]:
        """Return the trip without the arithmetic that only the stepped addresses needed."""
        needed, written = set(self._outside), set[Operand]()
        for instr in self._instrs:
            needed.update(reg for reg in instr.registers()[0] if reg not in written)
            written.update(instr.registers()[1])
        kept: list[ir.Instr | ir.Label] = []
        for each in reversed(self._trip):
            if isinstance(each, ir.Instr):
                each = _without_wrap(each) if each.operands[0] in self._linear else each
                reads, writes = each.registers()
                if each.form.removable and needed.isdisjoint(writes):
                    continue
                needed.update(reg for reg in reads if reg not in self._addresses)
            kept.append(each)
        return kept[::-1]


def _without_wrap(instr: ir.Instr) -> ir.Instr:
    is_position = is_a(instr, "position")
    return ir.Instr("mov.b32", instr.operands[:2], None, instr.loc) if is_position else instr


def _operand(item: Operand | int | None) -> Operand:
    assert item is not None
    return ir.Imm(item) if isinstance(item, int) else item


def _as_delta(operand: Operand) -> int | ir.Reg:
    assert isinstance(operand, ir.Imm | ir.Reg)
    return int(i32.cast(operand.bits)) if isinstance(operand, ir.Imm) else operand

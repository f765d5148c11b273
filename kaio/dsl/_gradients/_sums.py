"""Adds up an element's gradient in a register, so that memory gets one addition for many loads.

That takes an address that the thread can work out again at the end of the kernel. If it is the same
in the whole block, as that of a parameter is, the block adds up its threads' sums as well.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import attrs

from kaio import ir
from kaio._types._dtypes import i64
from kaio.dsl._gradients._dependence import Access, Dependence
from kaio.dsl._gradients._regions import Item, instrs_in
from kaio.dsl._gradients._twins import Twin, thread_rank, twin_addresses
from kaio.dsl._gradients._writer import Writer, literal
from kaio.dsl._intrinsics._threads import global_idx
from kaio.dsl._scalar._promote import typed
from kaio.ir._operands import Operand
from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa import Effect

#: Each sum takes a register for the whole kernel.
_MOST_SUMS = 32
_OF_A_THREAD = ("%tid", "%laneid")
_OF_A_BLOCK = ("%ctaid", "%ntid", "%nctaid")


class _Formula(NamedTuple):
    """A value that depends only on the parameters and on which thread this is."""

    #: Two values with one number are equal.
    number: int
    is_uniform: bool


@attrs.define
class _Sum:
    root: str
    #: An access of just this element.
    access: Access
    is_uniform: bool
    #: The additions to memory that it saves, with a loop taken as two trips.
    savings: int = -1
    total: ir.Reg | None = None


class Sums:
    def __init__(
        self,
        out: Writer,
        dependence: Dependence,
        twins: dict[str, Twin],
        before: Sequence[ir.Instr],
        items: Sequence[Item],
        private: set[str],
    ) -> None:
        self._out, self._twins = out, twins
        self._setters, self._formulas = dict[ir.Reg, ir.Instr](), dict[Operand, _Formula]()
        self._find_formulas([*before, *instrs_in(items)])
        straight, sums = {id(each) for each in items}, dict[Hashable, _Sum]()
        self._of_loads: dict[tuple[int, int], _Sum] = {}
        bases = defaultdict[str, set[_Formula | None]](set)
        for instr in instrs_in(items):
            access = dependence.access(instr)
            if not access or access.kind != "ld" or instr.form.space != "global":
                continue
            base = self._formulas.get(access.address.base) if len(access.roots) == 1 else None
            for root in access.roots & twins.keys():
                bases[root].add(base)
                for at, value in enumerate(access.values if base else ()):
                    place = ir.Addr(
                        access.address.base, access.address.offset + at * access.itemsize
                    )
                    one = access._replace(address=place, values=(value,))
                    new = _Sum(root, one, bool(base and base.is_uniform))
                    found = self._of_loads[id(instr), at] = sums.setdefault(
                        (base, place.offset), new
                    )
                    found.savings += 1 if id(instr) in straight else 2
        #: The arrays whose gradients are stored, since each element has one sum in one thread.
        self.stored = {e for e in private if len(bases[e]) == 1 and None not in bases[e]}
        useful = [e for e in sums.values() if e.is_uniform or e.savings or e.root in self.stored]
        useful.sort(key=lambda each: (not each.is_uniform, -each.savings))
        self.stored -= {each.root for each in useful[_MOST_SUMS:]}
        self._sums = useful[:_MOST_SUMS]
        for each in self._sums:
            each.total = out.code.register("f64" if each.access.itemsize == 8 else "f32")

    def _find_formulas(self, instrs: Sequence[ir.Instr]) -> None:
        counts = Counter(reg for each in instrs for reg in each.registers()[1])
        numbers: dict[Hashable, int] = {}
        for instr in instrs:
            form, writes = instr.form, instr.registers()[1]
            is_pure = form.space == "param" or (form.effect is Effect.NONE and form.opcode != "ld")
            if not is_pure or form.scope != "thread" or instr.guard or len(writes) != 1:
                continue
            if counts[writes[0]] > 1 or instr.operands[0] != writes[0]:
                continue
            key, is_uniform = list[Hashable]([form.mnemonic]), True
            for each in instr.operands[1:]:
                if known := self._formulas.get(each):
                    key.append(known.number)
                    is_uniform &= known.is_uniform
                elif type(each) is ir.Special and each.name.startswith(_OF_A_THREAD + _OF_A_BLOCK):
                    key.append(each)
                    is_uniform &= each.name.startswith(_OF_A_BLOCK)
                elif type(each) is ir.Imm or form.space == "param":
                    key.append(each)
                else:
                    break
            else:
                number = numbers.setdefault(tuple(key), len(numbers))
                self._setters[writes[0]] = instr
                self._formulas[writes[0]] = _Formula(number, is_uniform)

    def total_for(self, load: ir.Instr, at: int) -> ir.Reg | None:
        """Return the register that takes the gradient of one of a load's elements, if any does."""
        found = self._of_loads.get((id(load), at))
        return found.total if found else None

    @property
    def totals(self) -> list[ir.Reg]:
        return [each.total for each in self._sums if each.total]

    def _again(self, item: Operand, made: dict[Operand, Operand]) -> Operand:
        """Work out a formula here, since the thread may have branched round its instructions."""
        if type(item) is ir.Reg and item not in made:
            setter = self._setters[item]
            operands = [self._again(each, made) for each in setter.operands[1:]]
            made[item] = self._out.code.register(item.type)
            self._out.lines.append(
                self._out.code.with_operands(setter, (made[item], *operands), None)
            )
        return made.get(item, item)

    def finish(self, threads: int | None) -> None:
        """Write the sums to memory. `threads` is the block's size, if all of them get here."""
        out = self._out
        common = []
        for each, total in zip(self._sums, self.totals, strict=True):
            if each.is_uniform and threads and not threads % WARP_SIZE:
                common.append((each, total))
            else:
                self._write(each, total)
        if not (common and threads):
            return
        warps, rank = threads // WARP_SIZE, thread_rank(out)
        name = out.code.name("partial_sums")
        out.code.variables.append(ir.Variable(name, "shared", "b64", len(common) * warps, align=8))
        start = out.make("b32", "mov.u32", ir.Symbol(name))
        own = out.make("b32", "mad.lo.s32", out.make("b32", "shr.u32", rank, 5), 8, start)
        is_first = out.test("eq", out.make("b32", "and.b32", rank, WARP_SIZE - 1), 0)
        for at, (_, total) in enumerate(common):
            for distance in (16, 8, 4, 2, 1):
                other = out.shuffled("bfly", total, distance, WARP_SIZE - 1)
                out.emit(f"add.rn.{total.type}", total, total, other)
            out.emit(f"st.shared.{total.type}", ir.Addr(own, 8 * warps * at), total, guard=is_first)
        out.emit("bar.sync", 0)
        for at, (each, total) in enumerate(common):
            with out.only_if(out.test("eq", rank, at % warps * WARP_SIZE)):
                out.assign(total, literal(0, total.type))
                for warp in range(warps):
                    place = ir.Addr(start, 8 * (warps * at + warp))
                    part = out.make(total.type, f"ld.shared.{total.type}", place)
                    out.emit(f"add.rn.{total.type}", total, total, part)
                self._write(each, total)

    def _write(self, element: _Sum, total: ir.Reg) -> None:
        out, access, twin = self._out, element.access, self._twins[element.root]
        if out.code.options.gradient and out.code.options.gradient.fills_inputs:
            own = out.code.once("own element", lambda: typed(global_idx.x, i64).register)
            distance = out.make("b64", "shl.b64", own, access.itemsize.bit_length() - 1)
            with out.only_if(out.test("lt", distance, twin.nbytes, "u64")):
                self._put(element, ir.Addr(out.make("b64", "add.s64", distance, twin.own)), total)
            return
        # A thread that loaded nothing has a zero, and its address may be out of bounds.
        with out.only_if(out.test("neu", total, literal(0, total.type), total.type)):
            base = self._again(access.address.base, {})
            assert type(base) is ir.Reg
            access = access._replace(address=ir.Addr(base, access.address.offset))
            (place,), _ = twin_addresses(out, self._twins, access, "global", None)
            self._put(element, place, total)

    def _put(self, element: _Sum, place: ir.Addr, total: ir.Reg) -> None:
        out = self._out
        if narrow := self._twins[element.root].narrow:
            out.emit("st.global.b16", place, out.make("b16", f"cvt.rn.{narrow}.f32", total))
        elif element.root in self.stored:
            out.emit(f"st.global.{total.type}", place, total)
        else:
            out.emit(f"red.global.add.{total.type}", place, total)

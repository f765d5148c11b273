"""Reverse mode for single instructions: what each must save, and how it passes a gradient back."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from kaio import ir
from kaio.dsl._core._links import Shuffle
from kaio.dsl._gradients._dependence import Access, Dependence, Node, refusal
from kaio.dsl._gradients._regions import is_barrier
from kaio.dsl._gradients._sums import Sums
from kaio.dsl._gradients._twins import Twin, twin_addresses
from kaio.dsl._gradients._writer import Guard, Writer, gradient_type, literal
from kaio.dsl._intrinsics._collectives import ALL_LANES
from kaio.ir._operands import Operand, registers
from kaio.ir._targets import WARP_SIZE

Step = Callable[[], None]
_LAST_LANE = WARP_SIZE - 1


class Adjoints:
    def __init__(
        self,
        out: Writer,
        dependence: Dependence,
        active: set[Node],
        twins: dict[str, Twin],
        instrs: Sequence[ir.Instr],
    ) -> None:
        self._out, self._dependence, self._active, self._twins = out, dependence, active, twins
        #: How many instructions set each register.
        self.counts = Counter(reg for each in instrs for reg in each.registers()[1])
        #: The arrays in which each thread has rows of its own, and those that need no clearing.
        self.private: set[str] = set()
        self.written_once: set[str] = set()
        #: The registers whose gradient is passed between blocks, each with the register for that.
        self.lasting: dict[ir.Reg, ir.Reg] = {}
        self.sums: Sums
        #: What the block being written has added to gradients so far.
        self._pending: dict[ir.Reg, Operand] = {}

    def has_step(self, instr: ir.Instr) -> bool:
        access = self._dependence.access(instr)
        if access and access.kind != "ld":
            return access.itemsize > 1 and not access.roots.isdisjoint(self._twins)
        return not self._active.isdisjoint(instr.registers()[1])

    def needs(self, instr: ir.Instr) -> list[ir.Reg]:
        """Return the registers whose values its step depends on."""
        link, operands = self._link(instr), list[Operand | None]([instr.guard])
        if not self.has_step(instr):
            return []
        if access := self._dependence.access(instr):
            operands += [access.address] * bool(access.roots & self._twins.keys())
        elif type(link) is Shuffle:
            operands += link.amount, link.limit
        elif self._dependence.has_rule(instr):
            operands += (
                e for x, needs, _ in self._out.terms(instr) if x in self._active for e in needs
            )
        return [reg for each in operands if each is not None for reg in registers(each)]

    def _link(self, instr: ir.Instr) -> object:
        return self._out.code.links.get(id(instr), (None, None))[1]

    def _kept(self, item: Operand) -> Operand:
        if type(item) is ir.Not:
            return ir.Not(self._kept(item.reg))  # type: ignore[arg-type]
        return self._out.copy(item) if type(item) is ir.Reg and self.counts[item] > 1 else item

    def record(self, instr: ir.Instr) -> Step | None:
        """Save what an instruction's step needs, right after it. Return the step, if it has one."""
        out = self._out
        if is_barrier(instr):
            is_plain = "red" not in instr.form.mnemonic
            mnemonic = instr.form.mnemonic if is_plain else "bar.sync"
            operands = [*map(self._kept, instr.operands)] if is_plain else [ir.Imm(0)]
            return lambda: out.emit(mnemonic, *operands)
        if not self.has_step(instr):
            return None
        guard: Guard = instr.guard and self._kept(instr.guard)  # type: ignore[assignment]
        access, link = self._dependence.access(instr), self._link(instr)
        if access and access.roots & self._twins.keys():
            return self._access(instr, access, guard)
        results = [each for each in instr.registers()[1] if each in self._active]
        if type(link) is Shuffle:
            return self._shuffle(results[0], link)
        has_rule = not access and self._dependence.has_rule(instr)
        factors = out.factors(instr, self._active.__contains__, self._kept) if has_rule else []

        def step() -> None:
            for result in results:
                if (gradient := self._take(result, guard)) is not None:
                    for operand, factor in factors:
                        self._give(operand, out.scaled(gradient, factor))

        return step

    def _give(self, reg: ir.Reg, gradient: Operand) -> None:
        self._pending[reg] = self._out.add(self._pending.get(reg), gradient, gradient_type(reg))

    def _take(self, reg: ir.Reg, guard: Guard) -> Operand | None:
        """Return the gradient of a register that is set here. Its earlier value has none yet."""
        out, type_, total = self._out, gradient_type(reg), self._pending.pop(reg, None)
        zero = literal(0, type_)
        if reg in self.lasting:
            total = out.add(total, out.copy(self.lasting[reg]), type_)
            out.assign(self.lasting[reg], zero)
        if guard is None or total is None:
            return total
        self._give(reg, out.choose(guard, zero, total, type_))
        return out.choose(guard, total, zero, type_)

    def end_block(self) -> None:
        for reg, gradient in self._pending.items():
            total = self.lasting[reg]
            self._out.emit(f"add.rn.{total.type}", total, total, gradient)
        self._pending.clear()

    def _access(self, instr: ir.Instr, access: Access, guard: Guard) -> Step:
        out, space = self._out, instr.form.space
        assert space
        base: Any = self._kept(access.address.base)
        access = access._replace(address=ir.Addr(base, access.address.offset))
        type_ = "f64" if access.itemsize == 8 else "f32"
        is_own, zero = space == "local" or access.roots <= self.private, literal(0, type_)
        narrow = max(self._twins[root].narrow for root in access.roots if root in self._twins)
        gradient = out.code.options.gradient
        if access.kind == "ld" and not is_own and gradient and gradient.is_deterministic:
            raise refusal(
                instr,
                "several threads may read one element here, so the backward adds their gradients "
                "in no fixed order\nLeave out deterministic=True, or have each thread read only "
                "the row at kaio.global_idx.x.",
            )

        def load(place: ir.Addr, wanted: Guard) -> ir.Reg:
            kind = "b16" if narrow else type_
            found = out.copy(0 if narrow else zero, kind) if wanted else out.code.register(kind)
            out.emit(f"ld.{space}.{kind}", found, place, guard=wanted)
            return out.widened(found, narrow) if narrow else found

        def store(place: ir.Addr, value: Operand, wanted: Guard) -> None:
            out.emit(f"st.{space}.{type_}", place, out.copy(value), guard=wanted)

        if access.roots <= self.written_once:  # a load that starts now is over before it is needed
            places, wanted = twin_addresses(out, self._twins, access, space, guard)
            pairs = zip(places, access.values, strict=True)
            loaded = [(e, load(at, wanted)) for at, e in pairs if e in self._active]

            def give() -> None:
                for value, gradient in loaded:
                    self._give(value, gradient)  # type: ignore[arg-type]

            return give

        def step() -> None:
            places, wanted = twin_addresses(out, self._twins, access, space, guard)
            for at, (place, value) in enumerate(zip(places, access.values, strict=True)):
                reg = value if type(value) is ir.Reg and value in self._active else None
                if access.kind == "ld":
                    if reg and (total := self._take(reg, guard)) is not None:
                        if later := self.sums.total_for(instr, at):
                            out.emit(f"add.rn.{type_}", later, later, total)
                        elif space == "local":
                            store(place, out.add(load(place, wanted), total, type_), wanted)
                        else:
                            out.emit(
                                f"red.{space}.add.{type_}", place, out.copy(total), guard=wanted
                            )
                elif access.kind == "add":
                    if reg:
                        self._give(reg, load(place, wanted))
                elif is_own:
                    if reg:
                        self._give(reg, load(place, wanted))
                    store(place, zero, wanted)
                else:  # of several threads that stored the same, only one takes the gradient
                    taken, bits = out.copy(zero), 8 * max(access.itemsize, 4)
                    out.emit(
                        f"atom.{space}.exch.b{bits}", taken, place, out.copy(zero), guard=wanted
                    )
                    if reg:
                        self._give(reg, taken)

        return step

    def _shuffle(self, result: ir.Reg, link: Shuffle) -> Step:
        out, type_ = self._out, gradient_type(result)
        lane, zero = out.make("b32", "mov.u32", ir.Special("%laneid")), literal(0, type_)
        source = out.shuffled(link.mode, lane, link.amount, link.limit)
        is_there = out.make("b32", "vote.sync.ballot.b32", out.test("eq", lane, lane), ALL_LANES)

        def offered_by(other: ir.Reg, gradient: Operand) -> Operand:
            """Return the gradient of another lane, if that lane read this one's value."""
            bit = out.make("b32", "and.b32", out.make("b32", "shr.u32", is_there, other), 1)
            other = out.choose(out.test("ne", bit, 0), other, lane, "b32")
            reads_this = out.test("eq", out.shuffled("idx", source, other, _LAST_LANE), lane)
            is_wanted = out.make("pred", "setp.ne.and.u32", bit, 0, reads_this)
            return out.choose(
                is_wanted, out.shuffled("idx", gradient, other, _LAST_LANE), zero, type_
            )

        def step() -> None:
            gradient = self._take(result, None) or zero
            if link.mode != "idx" and type(link.amount) is ir.Imm:
                # Only one other lane can have read this one. A lane that found none read itself.
                opcode = {"bfly": "xor.b32", "up": "add.s32", "down": "sub.s32"}[link.mode]
                other = out.make("b32", opcode, lane, link.amount)
                total = out.choose(out.test("eq", source, lane), gradient, zero, type_)
                self._give(link.operand, total)
                if link.amount.bits % WARP_SIZE:
                    self._give(link.operand, offered_by(other, gradient))
                return
            total = out.copy(zero)
            with out.counting(0, WARP_SIZE) as other:
                out.emit(f"add.rn.{type_}", total, total, offered_by(other, gradient))
            self._give(link.operand, total)

        return step

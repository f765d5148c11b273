"""Reverse mode for a whole kernel. Each thread replays its work, and then walks back.

Outside loops every instruction runs at most once, so what its step needs stays in registers, and a
flag for each block says whether it ran. A loop is walked back one trip at a time: the trip's state
is recovered, the trip is replayed, and it is walked back in the same way.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile

import attrs

from kaio import ir
from kaio.dsl._finish._queries import jump_target
from kaio.dsl._gradients._adjoints import Adjoints, Step
from kaio.dsl._gradients._checkpoints import Checkpoints
from kaio.dsl._gradients._dependence import Dependence, refusal
from kaio.dsl._gradients._regions import Item, Loop, Slice, instrs_in, is_barrier, labels_in
from kaio.dsl._gradients._writer import Writer
from kaio.ir._operands import Operand
from kaio.ir.isa import Effect

Labels = Callable[[str], ir.Symbol]


@attrs.define
class _Block:
    """Code that runs as a whole. Its `flag` is None if it always does."""

    flag: ir.Reg | None
    steps: list[tuple[ir.Loc | None, Step]] = attrs.Factory(list)


@attrs.define
class Reverser:
    out: Writer
    dependence: Dependence
    adjoints: Adjoints
    #: The array arguments that the kernel writes.
    written: set[str]
    #: The labels, and the instructions by id, that a block's threads may not reach together.
    divergent: set[str | int]
    threads: int
    #: The variables that some loop's checkpoints copy.
    copied: set[str] = attrs.Factory(set)

    def _slice(self, items: Sequence[Item]) -> Slice:
        seeds = (reg for each in instrs_in(items) for reg in self.adjoints.needs(each))
        return Slice(items, seeds, self.dependence, self.written)

    def _labels(self, items: Sequence[Item], end: ir.Symbol) -> Labels:
        """Name the labels of one copy of a region. Any jump out of it goes to its end."""
        own = {name: self.out.label("replay") for name in labels_in(items)}
        return lambda name: own.get(name, end)

    def _copy(self, item: Item, needed: Slice, labels: Labels) -> None:
        out = self.out
        if type(item) is Loop:
            out.place(labels(item.label))
            for each in item.items:
                self._copy(each, needed, labels)
        elif type(item) is ir.Label:
            out.place(labels(item.name))
        elif type(item) is ir.Instr and id(item) in needed.kept:
            out.loc = item.loc
            if item.form.opcode in ("bra", "ret"):
                out.emit(
                    "bra", labels(jump_target(item) if item.operands else ""), guard=item.guard
                )
            else:
                out.lines.append(out.code.with_operands(item, item.operands, item.guard))

    def _has_steps(self, item: Item) -> bool:
        return any(map(self.adjoints.has_step, instrs_in([item])))

    def there_and_back(self, items: Sequence[Item], needed: Slice | None = None) -> None:
        """Write a region that runs once, and then its steps in reverse."""
        out, needed = self.out, needed or self._slice(items)
        turn, flags_at = out.label("back"), len(out.lines)
        labels, blocks = self._labels(items, turn), [_Block(None)]
        current: _Block | None = blocks[0]
        saved = defaultdict[int, set[str]](set)
        end = len(items) - len([*takewhile(_is_label_or_jump, reversed(items))])
        for at, item in enumerate(items):
            if (
                at == end and current and not any(later >= at for later in saved)
            ):  # it can turn round right here, with no flag
                self._walk_back(blocks.pop())
            has_steps = self._has_steps(item) or any(map(is_barrier, instrs_in([item])))
            if (has_steps or at in saved) and current is None:
                blocks.append(current := _Block(out.code.register("pred")))
                out.emit("mov.pred", current.flag, 1)  # type: ignore[arg-type]
            if at in saved and current:
                copy = Checkpoints(out, [], self._variables(saved[at]), self.threads, 1)
                current.steps.append((None, copy.restore_first))
            if type(item) is Loop and has_steps and current:
                own = self._slice(item.items)
                variables = self._changing(items, at, own, saved)
                current.steps.append((None, self._loop(item, own, variables, needed, labels)))
            else:
                self._copy(item, needed, labels)
                if type(item) is ir.Instr and has_steps and current:
                    out.loc = item.loc
                    current.steps += [
                        (item.loc, step) for step in [self.adjoints.record(item)] if step
                    ]
            if type(item) is not ir.Instr or item.form.opcode in ("bra", "ret"):
                current = None
        flags = [ir.Instr.of("mov.pred", each.flag, 0) for each in blocks if each.flag]
        out.lines[flags_at:flags_at] = flags
        out.place(turn)
        for block in reversed(blocks):
            with out.only_if(block.flag):
                self._walk_back(block)

    def _walk_back(self, block: _Block) -> None:
        for self.out.loc, step in reversed(block.steps):
            step()
        self.adjoints.end_block()

    def _loop(
        self, loop: Loop, needed: Slice, variables: list[ir.Variable], outer: Slice, labels: Labels
    ) -> Step:
        """Run a loop and count its trips. Return the step that walks it back."""
        out = self.out
        setters = defaultdict[ir.Reg, list[ir.Instr]](list)
        for instr in instrs_in(loop.items):
            for reg in instr.registers()[1]:
                setters[reg].append(instr)
        counts = self.adjoints.counts
        regs = sorted((e for e in needed.reads if type(e) is ir.Reg), key=lambda reg: reg.name)
        state = [reg for reg in regs if counts[reg] > max(len(setters[reg]), 1)]
        steps = {reg: _step(reg, setters) for reg in state}
        is_known = not variables and all(each is not None for each in steps.values())
        firsts = {reg: out.copy(reg) for reg in state} if is_known else {}
        stack = None if is_known else Checkpoints(out, state, variables, self.threads)
        trips = out.copy(0, "b32")
        out.place(labels(loop.label))
        out.emit("add.s32", trips, trips, 1)
        for each in loop.items:
            self._copy(each, outer, labels)

        def run_trip() -> None:
            own = self._labels(loop.items, end := out.label("next"))
            for each in loop.items:
                self._copy(each, needed, own)
            out.place(end)

        def step() -> None:
            self.adjoints.end_block()
            out.place(top := out.label("unwind"))
            out.emit("sub.s32", trips, trips, 1)
            if stack:
                stack.restore(trips, run_trip)
            # Those that the loop leaves alone come first, since one may be another's amount.
            for reg in sorted(firsts, key=lambda reg: bool(setters[reg])):
                self._advance(reg, firsts[reg], trips, *steps[reg])  # type: ignore[misc]
            self.there_and_back(loop.items, needed)
            out.emit("bra", top, guard=out.test("ne", trips, 0))

        return step

    def _advance(self, reg: ir.Reg, first: ir.Reg, trips: ir.Reg, sign: str, by: Operand) -> None:
        out = self.out
        if not sign:
            return out.assign(reg, first)
        bits = int(reg.type[1:])
        count = trips if bits == 32 else out.make("b64", "cvt.u64.u32", trips)
        out.emit(f"{sign}.s{bits}", reg, first, out.make(reg.type, f"mul.lo.s{bits}", count, by))

    def _stored_in(self, items: Sequence[Item]) -> set[str]:
        stores = (each for each in instrs_in(items) if Effect.WRITES in each.form.effect)
        return {root for each in stores for root in self.dependence.roots(each)}

    def _is_divergent(self, item: Item) -> bool:
        return (item.label if type(item) is Loop else id(item)) in self.divergent

    def _variables(self, names: set[str]) -> list[ir.Variable]:
        self.copied |= names
        return [each for each in self.out.code.variables if each.name in names]

    def _changing(
        self, items: Sequence[Item], at: int, needed: Slice, saved: dict[int, set[str]]
    ) -> list[ir.Variable]:
        """Return the variables that the loop at a position reads, and its checkpoints must hold.

        Shared memory that only later code overwrites is copied once instead, where the whole block
        is together again. It is added to `saved`, at that position.
        """
        code, inside = self.out.code, self._stored_in(items[at : at + 1])
        names = needed.loads.keys() & (self._stored_in(items[at:]) - (inside & code.scratch))
        spaces = {each.name: each.space for each in code.variables}
        for name in sorted(name for name in names if spaces.get(name) != "local"):
            if name in spaces and (meeting := self._meeting(items, at, name)):
                saved[meeting].add(name)
                names.remove(name)
            elif name not in spaces or self._is_divergent(items[at]):
                raise refusal(
                    needed.loads[name],
                    "the backward would need what this loop reads from shared memory, but that is "
                    "overwritten, and it can be saved only in a kaio.shared array and where the "
                    "whole block runs together\nGive all threads the same count of trips.",
                )
        return self._variables(names)

    def _meeting(self, items: Sequence[Item], start: int, name: str) -> int | None:
        """Find a later item that the whole block passes on its way to any store to a variable."""
        jumps = set[str]()
        for at, item in enumerate(items[start:], start):
            if at > start and type(item) is not ir.Label and not self._is_divergent(item):
                ends = (n for n in range(at, len(items)) if jumps & {*labels_in([items[n]])})
                if name not in self._stored_in(items[next(ends, len(items)) :]):
                    return at
            if name in self._stored_in([item]):
                return None
            jumps |= {jump_target(each) for each in instrs_in([item]) if each.form.opcode == "bra"}
        return None


def _is_label_or_jump(item: Item) -> bool:
    return type(item) is ir.Label or (type(item) is ir.Instr and item.form.opcode in ("bra", "ret"))


def _step(reg: ir.Reg, setters: dict[ir.Reg, list[ir.Instr]]) -> tuple[str, Operand] | None:
    """Return the "add" or "sub" and the amount, if each trip changes an integer by the same."""
    if not setters[reg]:
        return "", ir.Imm(0)
    (move, *others), source = setters[reg], setters[reg][0].operands[-1]
    if (
        others
        or move.form.opcode != "mov"
        or type(source) is not ir.Reg
        or len(setters[source]) != 1
    ):
        return None
    (change,) = setters[source]
    if change.form.opcode not in ("add", "sub") or reg.type not in ("b32", "b64") or change.guard:
        return None
    _, old, by = change.operands
    is_fixed = type(by) is ir.Imm or (type(by) is ir.Reg and not setters[by])
    return (change.form.opcode, by) if old == reg and is_fixed else None

"""A traced kernel as a nest of loops, and the part of it that some values need."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import attrs

from kaio import ir
from kaio.dsl._finish._queries import is_a, jump_target
from kaio.dsl._gradients._dependence import Dependence, refusal
from kaio.ir._nodes import Statement
from kaio.ir.isa import Effect


@attrs.define(eq=False)
class Loop:
    """Within a trip every jump goes forwards: to a label of its own, to the next trip, or out."""

    label: str
    items: "list[Item]"


Item = ir.Instr | ir.Label | Loop


def nest(body: Sequence[Statement]) -> list[Item]:
    ends = {jump_target(each): at for at, each in enumerate(body) if is_a(each, "bra")}
    items, at = list[Item](), 0
    while at < len(body):
        each = body[at]
        if type(each) is ir.Label and (end := ends.get(each.name, 0)) > at:
            items.append(Loop(each.name, nest(body[at + 1 : end + 1])))
            at = end
        elif isinstance(each, ir.Instr | ir.Label):
            items.append(each)
        at += 1
    return items


def instrs_in(items: Iterable[Item]) -> Iterator[ir.Instr]:
    for each in items:
        if type(each) is Loop:
            yield from instrs_in(each.items)
        elif type(each) is ir.Instr:
            yield each


def labels_in(items: Iterable[Item]) -> Iterator[str]:
    for each in items:
        if type(each) is Loop:
            yield each.label
            yield from labels_in(each.items)
        elif type(each) is ir.Label:
            yield each.name


def is_barrier(instr: ir.Instr) -> bool:
    return instr.form.opcode.startswith(("bar", "barrier"))


class Slice:
    """The instructions of a region that its branches, its barriers and some `seeds` depend on."""

    def __init__(
        self,
        items: Sequence[Item],
        seeds: Iterable[ir.Reg],
        dependence: Dependence,
        written: set[str],
    ) -> None:
        """`written` are the arrays that the kernel writes, which are not there to be read again."""
        setters = defaultdict[ir.Reg | str, list[ir.Instr]](list)
        pending: list[ir.Reg | str] = list(seeds)
        #: The instructions by id, and the registers and variables that they read.
        self.kept: set[int] = set()
        self.reads: set[ir.Reg | str] = set()
        #: For each of those variables, a load from it.
        self.loads: dict[str, ir.Instr] = {}

        def keep(instr: ir.Instr) -> None:
            self.kept.add(id(instr))
            pending.extend(instr.registers()[0])
            roots = dependence.roots(instr) if Effect.READS in instr.form.effect else frozenset()
            if instr.form.space == "global" and (instr.form.opcode != "ld" or roots & written):
                source = " or ".join(sorted(roots)) or "memory"
                raise refusal(
                    instr,
                    f"the backward would need what this reads from {source}, which the kernel "
                    "also writes\nKeep the value in a variable, write the result to another "
                    "array, or write the backward by hand.",
                )
            if instr.form.space in ("shared", "local"):
                pending.extend(roots)
                self.loads |= dict.fromkeys(roots, instr)

        for instr in instrs_in(items):
            for reg in instr.registers()[1]:
                setters[reg].append(instr)
            if instr.form.space in ("shared", "local") and Effect.WRITES in instr.form.effect:
                for root in dependence.roots(instr):
                    setters[root].append(instr)
            if instr.form.opcode in ("bra", "ret") or is_barrier(instr):
                keep(instr)
        while pending:
            if (needed := pending.pop()) not in self.reads:
                self.reads.add(needed)
                for instr in setters.get(needed, ()):
                    if instr.form.opcode == "atom" and needed in instr.registers()[1]:
                        raise refusal(
                            instr,
                            "the backward would need the result of this atomic, which may differ "
                            "from run to run\nHave another kernel store it, and pass that in.",
                        )
                    keep(instr)

"""Names a finished kernel's registers and labels, so that a local edit gives a local diff.

A register is named after its Python variable. A value that has none gets a scratch register, such
as %r1, if it stays within its line, and otherwise a name from what it was computed of. Values share
a name wherever they are not needed at the same time, so no number counts through the kernel.
"""

import functools
import itertools
import keyword
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from kaio import ir
from kaio.dsl._core._builder import REGISTER_PREFIX, Builder
from kaio.ir._liveness import LiveRanges, RangeSet
from kaio.ir._names import is_identifier, mangle
from kaio.ir._nodes import Statement
from kaio.ir._operands import CARRY, Operand, with_registers

_SCRATCH = re.compile(rf"%(?:{'|'.join(REGISTER_PREFIX.values())})\d*")
#: More names of one kind than this are not searched for a free one, which bounds the time.
_NAMES_TRIED = 32
_WORDS_IN_A_LABEL = 3
_STOP_WORDS = {*keyword.kwlist, "kaio", "len", "range", "math"}
_LABEL_ENDINGS = {"loop": "", "endif": "_end", "stay": "_body"}


class _Slot(NamedTuple):
    reg: ir.Reg
    taken: RangeSet


def with_readable_names(code: Builder, body: list[Statement]) -> list[Statement]:
    instrs = [statement for statement in body if type(statement) is ir.Instr]
    live, labels = LiveRanges(body), _labels(code, body)
    regs = {reg.name: reg for instr in instrs for side in instr.registers() for reg in side}
    regs.pop(CARRY.name, None)
    renamed = _assign(regs, _stems(code, body, regs, live), _unshared(instrs), live)

    def rename(operand: Operand) -> Operand:
        if type(operand) is ir.Symbol:
            return labels.get(operand.name, operand)
        return with_registers(operand, lambda reg: renamed[reg.name])

    named: list[Statement] = []
    for each in body:
        if type(each) is ir.Instr:
            operands = [renamed[o.name] if type(o) is ir.Reg else rename(o) for o in each.operands]
            if each.form.opcode != "mov" or operands[0] != operands[1]:
                guard = each.guard and rename(each.guard)
                named.append(ir.Instr(each.form, operands, guard, each.loc))  # type: ignore[arg-type]
        else:
            named.append(ir.Label(labels[each.name].name) if type(each) is ir.Label else each)
    return named


@functools.lru_cache(4096)
def _is_scratch(name: str) -> bool:
    return _SCRATCH.fullmatch(name) is not None


@functools.lru_cache(4096)
def _register_name(variable: str) -> str:
    name = "%" + (mangle(f"x{variable}")[1:].rstrip("_") or "unnamed")
    return name if is_identifier(name) and not _is_scratch(name) else f"{name}_"


def _stems(
    code: Builder, body: list[Statement], regs: dict[str, ir.Reg], live: LiveRanges
) -> dict[str, str]:
    """Return the name that each register would like. A scratch register's has no number yet."""
    stems = {name: name for name in regs if not _is_scratch(name)}
    stems |= {name: _register_name(own.name) for name, own in code.variables_of.items()}
    for each in reversed(body):  # a register that is copied to a variable takes its name
        if type(each) is ir.Instr and each.form.opcode == "mov":
            target, source = each.operands
            if type(target) is ir.Reg and type(source) is ir.Reg and target.name in stems:
                stems.setdefault(source.name, stems[target.name])
    roots = dict(stems)
    for name, reg in regs.items():
        if name in stems:
            continue
        points = live.writes.get(name, []) + live.reads.get(name, [])
        users: list[ir.Instr] = [body[point // 2] for point in points]  # type: ignore[misc]
        sources = (roots[each.name] for each in users[0].registers()[0] if each.name in roots)
        roots[name] = next(sources, "%value").rstrip("_")
        if len({user.loc and user.loc[:2] for user in users}) == 1:
            stems[name] = f"%{REGISTER_PREFIX[reg.type]}"
        else:
            stems[name] = f"{roots[name]}_{users[0].form.opcode.partition('.')[0]}"
    return stems


def _unshared(instrs: Sequence[ir.Instr]) -> set[str]:
    """Return the registers that need a name to themselves.

    A `wgmma` goes on using its own after it has begun. And the simulator finds the load that gives
    a compare-and-swap its first guess by the names on the way.
    """
    names, guesses = set[str](), set[Operand]()
    for instr in instrs:
        if instr.form.opcode == "wgmma.mma_async":
            names.update(reg.name for reg in instr.registers()[0])
        elif instr.form.opcode == "atom" and instr.form.modifiers["op"] == "cas":
            guesses.add(instr.operands[2])
    for instr in reversed(instrs) if guesses else ():
        if instr.form.opcode in ("mov", "cvt") and instr.operands[0] in guesses:
            guesses.add(instr.operands[1])
    return names | {each.name for each in guesses if type(each) is ir.Reg}


def _names_from(stem: str, other_stems: Container[str]) -> Iterator[str]:
    if _is_scratch(stem):
        return (f"{stem}{number}" for number in itertools.count(1))
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    return itertools.chain([stem], (name for name in numbered if name not in other_stems))


def _assign(
    regs: dict[str, ir.Reg], stems: dict[str, str], unshared: set[str], live: LiveRanges
) -> dict[str, ir.Reg]:
    by_stem: dict[str, list[ir.Reg]] = {}
    for name, reg in regs.items():
        by_stem.setdefault(stems[name], []).append(reg)
    renamed = {}
    for stem, members in by_stem.items():
        if len(members) == 1:
            name = f"{stem}1" if _is_scratch(stem) else stem
            renamed[members[0].name] = ir.Reg(name, members[0].type)
            continue
        names = _names_from(stem, by_stem)
        slots: list[_Slot] = []
        for reg in members:
            ranges = [] if reg.name in unshared else list(live.of(reg.name))
            for slot in slots if ranges else ():
                if slot.reg.type is reg.type and slot.taken.is_free(ranges):
                    break
            else:
                slot = _Slot(ir.Reg(next(names), reg.type), RangeSet())
                if ranges and len(slots) < _NAMES_TRIED:
                    slots.append(slot)
            slot.taken.take(ranges)
            renamed[reg.name] = slot.reg
    return renamed


@functools.lru_cache(4096)
def _subject(line: str) -> str:
    """Return a few words by which a line of Python is known: "for_i", "if_i_n" or "total"."""
    words = re.findall(r"(?<![\w.])[^\W\d]\w*", re.split("[#'\"]", line)[0])
    first = words[0] if words else ""
    if first == "for" and "in" in words:
        words = words[: words.index("in")]
    names = list(dict.fromkeys(word for word in words if word not in _STOP_WORDS))
    if first in ("for", "while", "if", "elif", "match", "case", "return", "assert"):
        return "_".join(dict.fromkeys([first, *names[:_WORDS_IN_A_LABEL]]))
    return names[0] if names else "line"


def _labels(code: Builder, body: list[Statement]) -> dict[str, ir.Symbol]:
    labels, counts = {}, dict[str, int]()
    for statement in body:
        if type(statement) is ir.Label:
            name = statement.name
            if name in code.constructs:
                construct, loc = code.constructs[name]
                subject = _subject(loc.text) if loc and loc.text else ""
                ending = _LABEL_ENDINGS.get(construct, f"_{construct}")
                name = mangle(f"${subject}{ending}" if subject else f"${construct}")
            counts[name] = counts.get(name, 0) + 1
            labels[statement.name] = ir.Symbol(name + f"${counts[name]}" * (counts[name] > 1))
    return labels

"""Removes dead code and needless jumps. Everything else is left to ptxas, which does it well."""

from collections import defaultdict
from collections.abc import Sequence

from kaio.ir._flow import always_leaves, jump_target
from kaio.ir._nodes import Instr, Label, Statement
from kaio.ir._operands import Not, Reg


def clean_up(body: Sequence[Statement]) -> list[Statement]:
    """Return a body without unused results, unreachable code, or jumps that change nothing."""
    cleaned = alive = _without_dead_code(body)
    while len(simpler := _with_simpler_jumps(cleaned)) < len(cleaned):
        cleaned = simpler
    # A removed jump may have been the last reader of its condition, which is then dead too.
    if cleaned is not alive and _count_guards(cleaned) < _count_guards(body):
        return _without_dead_code(cleaned)
    return cleaned


def _count_guards(body: Sequence[Statement]) -> int:
    return len([s for s in body if type(s) is Instr and s.guard is not None])


def _without_dead_code(body: Sequence[Statement]) -> list[Statement]:
    """Keep what has an effect, and whatever writes a register that something kept reads."""
    reads: dict[int, tuple[Reg, ...]] = {}
    writers: defaultdict[str, list[int]] = defaultdict(list)
    live = set()
    for index, statement in enumerate(body):
        if type(statement) is Instr:
            reads[index], writes = statement.registers()
            for reg in writes:
                writers[reg.name].append(index)
            if statement.form.removable:
                continue
        live.add(index)
    pending = list(live)
    while pending:
        for reg in reads.get(pending.pop(), ()):
            for index in writers.pop(reg.name, ()):
                if index not in live:
                    live.add(index)
                    pending.append(index)
    return [statement for index, statement in enumerate(body) if index in live]


def _with_simpler_jumps(body: list[Statement]) -> list[Statement]:
    # Only an instruction that has an effect can jump or exit, and most have none.
    effects = [each for each in body if type(each) is Instr and not each.form.removable]
    targets, leaving = set(map(jump_target, effects)), set(map(id, filter(always_leaves, effects)))
    kept: list[Statement] = []
    is_reached = True
    for statement in body:
        if type(statement) is not Label:
            if is_reached:
                kept.append(statement)
                is_reached = id(statement) not in leaving
        elif statement.name in targets:
            _arrive(kept, statement)
            is_reached = True
    return kept


def _arrive(kept: list[Statement], label: Label) -> None:
    """Append a label, and simplify the jumps to it that come just before.

    A jump straight to the label is dropped. A guarded jump to it over an unguarded jump or exit
    becomes that jump or exit with the opposite guard.
    """
    labels = [label]
    while kept:
        last, names = kept[-1], {each.name for each in labels}
        if type(last) is Label:
            labels.insert(0, last)
        elif jump_target(last) not in names:
            break
        kept.pop()
    if len(kept) >= 2 and jump_target(kept[-2]) in names and always_leaves(kept[-1]):
        skip, leave = kept[-2:]
        if type(skip) is Instr and type(leave) is Instr and skip.guard:
            guard = skip.guard.reg if isinstance(skip.guard, Not) else Not(skip.guard)
            kept[-2:] = [Instr(leave.form, leave.operands, guard, leave.loc)]
    kept += labels

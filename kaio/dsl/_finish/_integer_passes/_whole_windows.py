"""Gives the loops over a slice such as `a[i : i + 3]` a version for when the array has it all.

Such a *window* is shorter only at the ends of its array. The tracer selects its start and length
by the result of a `likely`, which may be true only if the window is whole. It may always be false.
"""

from collections import defaultdict

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._integer_passes._steps import step_operation
from kaio.dsl._finish._integer_passes._versions import count_uses, settled, used_only_in, version
from kaio.dsl._finish._queries import find_loops, instructions, is_a, jump_target
from kaio.ir._cleanup import clean_up
from kaio.ir._nodes import Statement

#: These limit how much a kernel grows, and the time that it takes to compile.
_MOST_ATTEMPTS, _LONGEST_STRETCH = 16, 2000


def with_whole_windows(code: Builder, body: list[Statement]) -> list[Statement]:
    for attempts in range(_MOST_ATTEMPTS):
        start = next((at for at, each in enumerate(body) if is_a(each, "likely")), None)
        if start is None:
            return clean_up(body) if attempts else body
        body = _with_two_versions(code, body, start)
    return _assuming_nothing(body)


def _assuming_nothing(stretch: list[Statement]) -> list[Statement]:
    return [settled(each, False) if is_a(each, "likely") else each for each in stretch]


def _with_two_versions(code: Builder, body: list[Statement], start: int) -> list[Statement]:
    stretch, tests = _stretch(code, body, start)
    end, first = start + len(stretch), instructions(body)[start]
    if not any(start < loop.top < end for loop in find_loops(body)):
        return [*body[:start], settled(first, False), *body[start + 1 :]]
    edge, after = code.label("edge", first.loc), code.label("finished", first.loc)
    whole: list[Statement] = []
    for each in stretch:
        if id(each) in tests and is_a(each, "likely"):
            whole.append(ir.Instr("bra", (edge,), ir.Not(each.registers()[0][0]), each.loc))
            each = settled(each, True)
        whole.append(each)
    copy = version(code, whole, used_only_in(stretch, count_uses(body)))
    skip: list[Statement] = [ir.Instr("bra", (after,), None, first.loc), ir.Label(edge.name)]
    general = [*_assuming_nothing(stretch), ir.Label(after.name)]
    code.rare_labels.update(each for each in (*skip, *stretch) if type(each) is ir.Label)
    return [*body[:start], *copy, *skip, *general, *body[end:]]


def _stretch(code: Builder, body: list[Statement], start: int) -> tuple[list[Statement], set[int]]:
    """Return the code that uses a window, and the ids of the tests that one version can assume.

    It is entered only at its start. A thread that fails a test begins again in the other version,
    so nothing before that test may have had an effect.
    """
    jumps_to = defaultdict(list)
    for at, each in enumerate(body):
        if is_a(each, "bra"):
            jumps_to[jump_target(each)].append(at)
    loops = (loop.end for loop in find_loops(body) if loop.top < start < loop.end)
    limit = min(start + _LONGEST_STRETCH, len(body), *loops)
    tests, derived = set[int](), set[ir.Reg]()
    end, inner_end, is_used, has_effects = start, start, False, False
    for at, each in enumerate(body[start:limit], start):
        if type(each) is ir.Label:
            is_handler = each.name.startswith(("$fault", "$report"))
            if is_handler or not all(start < source < limit for source in jumps_to[each.name]):
                break
            inner_end = max(inner_end, *jumps_to[each.name], start)
        elif type(each) is ir.Instr:
            if each.form.scope != "thread":  # threads that work together must stay on one path
                break
            reads, writes = each.registers()
            if is_a(each, "likely") and at >= inner_end and not has_effects:
                tests.add(id(each))
                derived.update(writes)
            elif not derived.isdisjoint(reads):
                is_used = True
                derived.update(writes if step_operation(each) else ())
            is_pure = each.form.removable or each.form.opcode in ("bra", "ret")
            has_effects |= not is_pure or any(reg.name in code.mutable for reg in writes)
        if is_used and at >= inner_end:
            end, is_used = at + 1, False
    return body[start:end], tests

"""Jump threading: a path that has settled a condition goes straight to where that leads.

`i < n and a[i] > 0` is traced as a merge of two paths, and then a branch on the merged flag.
Without the merge, the code under the branch is known to have passed `i < n` and loaded `a[i]`.
"""

from collections import Counter

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._queries import has_any, instructions, is_a, jump_target, label_positions
from kaio.ir._cleanup import clean_up
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

#: How many statements a path is followed for, which keeps the time linear.
_LONGEST_PATH = 32


def with_jumps_threaded(code: Builder, body: list[Statement]) -> list[Statement]:
    if not has_any(body, ("mov.pred",)):
        return body
    instrs = instructions(body)
    flags = {at: each for at, each in instrs.items() if _is_flag_move(each)}
    settled = {at: each for at, each in flags.items() if type(each.operands[1]) is ir.Imm}
    if not settled:
        return body
    reads = Counter[Operand](reg for each in instrs.values() for reg in each.registers()[0])
    labels, result = label_positions(body), StatementList(body)
    landings: dict[int, ir.Symbol] = {}
    for at, move in settled.items():
        if (end := _destination(body, at, labels, reads)) is not None:
            if end not in landings:
                label = body[end]
                is_label = type(label) is ir.Label
                landings[end] = ir.Symbol(label.name) if is_label else code.label("stay", move.loc)  # type: ignore[union-attr]
            result[at] = ir.Instr("bra", (landings[end],), None, move.loc)
    for end, label_name in landings.items():
        if type(body[end]) is not ir.Label:
            result[end] = [ir.Label(label_name.name), result[end]]
    return clean_up(list(flatten(result))) if landings else body


def _is_flag_move(statement: Statement) -> bool:
    return is_a(statement, "mov") and statement.form.mnemonic == "mov.pred" and not statement.guard


def _destination(
    body: list[Statement], start: int, labels: dict[str, int], reads: Counter[Operand]
) -> int | None:
    """Return where control goes after the branch that a flag, set at `start`, decides."""
    move = body[start]
    assert type(move) is ir.Instr
    flag, truth, at = move.operands[0], move.operands[1] != ir.Imm(0), start + 1
    for _ in range(_LONGEST_PATH):
        each = body[at] if at < len(body) else None
        if reads[flag] != 1 or each is None or _is_loop_top(each):
            return None
        if type(each) is ir.Label:
            at += 1
        elif type(each) is ir.Instr and _is_flag_move(each) and each.operands[1] == flag:
            flag, at = each.operands[0], at + 1
        elif not is_a(each, "bra"):
            return None
        elif each.guard is None:
            at = labels[jump_target(each)]
        elif each.registers()[0] == (flag,):
            end = labels[jump_target(each)] if truth == (each.guard == flag) else at + 1
            # A loop has one way in and one jump back, and the loop passes rely on that.
            return None if end == len(body) or _is_loop_top(body[end]) else end
        else:
            return None
    return None


def _is_loop_top(statement: Statement) -> bool:
    return type(statement) is ir.Label and statement.name.startswith("$loop")

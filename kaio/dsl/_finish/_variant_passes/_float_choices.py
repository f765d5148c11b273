"""Gives a `min` or `max` of floats the GPU's own instruction where nothing could tell them apart.

Python's keeps its first operand if either is NaN, or if they are zeros of different signs. So the
GPU's serves if one operand is never NaN, and no zero's sign can matter to the kernel's results.
Many choices in a row get it too, and are made again in Python's way if one began with a NaN.
"""

import math
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._queries import has_any, instructions
from kaio.ir._cleanup import clean_up
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

_OPERATIONS = {"setp.gt.f32": "max", "setp.lt.f32": "min"}
_COPIES = "mov.f32", "selp.f32"
#: In instructions, with a margin for what ptxas can no longer move across it.
_COST_OF_A_BRANCH = 6


def with_native_choices(code: Builder, body: list[Statement]) -> list[Statement]:
    if not has_any(body, ("selp.f32",)):
        return body
    instrs = instructions(body)
    choices = {at: name for at in instrs if (name := _choice(at, instrs))}
    if not choices:
        return body
    signed, maybe_nan = _sign_matters(instrs), _may_be_nan(instrs, choices)
    result: StatementList = list(body)
    #: How many more reads than writes a register has. A test that others read must stay in place.
    surplus = Counter[Operand](reg for each in instrs.values() for reg in each.registers()[0])
    surplus.subtract(reg for each in instrs.values() for reg in each.registers()[1])
    free: dict[int, str] = {}
    for at, name in choices.items():
        target, second, first, predicate = instrs[at].operands
        if target in signed and not any(_literal(each) for each in (first, second)):
            continue
        if surplus[predicate] <= 0:
            free[at] = f"{name}.f32"
        if not _is_doubtful(first, maybe_nan):
            mnemonic = f"{name}.f32"
        elif not _is_doubtful(second, maybe_nan) and code.target.sm >= 80:
            mnemonic = f"{name}.NaN.f32"
        else:
            continue
        result[at] = ir.Instr(mnemonic, (target, first, second), None, instrs[at].loc)
    for run in _runs(instrs, free):
        _check_once(code, instrs, {at: free[at] for at in run}, maybe_nan, result)
    return clean_up(list(flatten(result)))


def _runs(instrs: dict[int, ir.Instr], choices: dict[int, str]) -> Iterator[list[int]]:
    """Yield the groups of choices that could all be made where the last of them is."""
    run, results, operands = list[int](), set[ir.Reg](), set[ir.Reg]()
    for at, each in instrs.items():
        reads, writes = each.registers()
        is_own = at in choices or at + 1 in choices
        is_straight = at - 1 in instrs and not each.guard and each.form.opcode != "bra"
        is_apart = operands.isdisjoint(writes) and results.isdisjoint(writes)
        if run and not (is_straight and is_apart and (is_own or results.isdisjoint(reads))):
            yield run
            run, results, operands = [], set(), set()
        if at in choices and set(reads).isdisjoint(writes):
            run.append(at)
            results.update(writes)
            operands.update(reads)
        elif at in choices and run:
            yield run
            run, results, operands = [], set(), set()
    yield run


def _check_once(
    code: Builder,
    instrs: dict[int, ir.Instr],
    run: dict[int, str],
    maybe_nan: set[Operand],
    result: StatementList,
) -> None:
    """Give a run of choices the GPU's instructions and one test for NaN, if that is shorter."""
    targets = {instrs[at].operands[0] for at in run}
    firsts = {instrs[at].operands[2]: None for at in run}
    doubtful = [each for each in firsts if each not in targets and _is_doubtful(each, maybe_nan)]
    pairs = list(zip(doubtful[::2], [*doubtful[1::2], *doubtful[-1:]], strict=False))
    if not pairs or sum(result[at] is instrs[at] for at in run) < len(pairs) + _COST_OF_A_BRANCH:
        return
    for at in run:
        result[at - 1], result[at] = [], []
    last = instrs[max(run)]
    with code.located_at(last.loc), code.writing_to(steps := StatementList()):
        for at, mnemonic in run.items():
            target, second, first, _ = instrs[at].operands
            code.emit(mnemonic, target, first, second)
        is_nan, done = code.register("pred"), code.label("chosen")
        code.emit("setp.nan.f32", is_nan, *pairs[0])
        for pair in pairs[1:]:
            code.emit("setp.nan.or.f32", is_nan, *pair, is_nan)
        code.emit("bra", done, guard=ir.Not(is_nan))
        code.body += (instrs[each] for at in run for each in (at - 1, at))
        code.place(done)
    result[max(run)] = steps


def _literal(operand: Operand) -> float | None:
    if type(operand) is not ir.Imm or operand.type is not ir.Type.f32:
        return None
    return float(struct.unpack("<f", operand.bits.to_bytes(4, "little"))[0])


def _is_doubtful(operand: Operand, maybe_nan: set[Operand]) -> bool:
    number = _literal(operand)
    return operand in maybe_nan if type(operand) is ir.Reg else number is None or math.isnan(number)


def _choice(at: int, instrs: dict[int, ir.Instr]) -> str | None:
    """Return "min" or "max" for a selection that comes right after the comparison of its sides."""
    instr, test = instrs[at], instrs.get(at - 1)
    if instr.form.mnemonic != "selp.f32" or not test or instr.guard or test.guard:
        return None
    _, second, first, predicate = instr.operands
    name = _OPERATIONS.get(test.form.mnemonic)
    if name and test.operands == (predicate, first, second):
        return "min" if name == "max" else "max"
    return name if test.operands == (predicate, second, first) else None


def _may_be_nan(instrs: dict[int, ir.Instr], choices: dict[int, str]) -> set[Operand]:
    """Only literals, converted integers, and copies or choices of those are known not to be."""
    passed_to: defaultdict[Operand, list[Operand]] = defaultdict(list)
    pending: list[Operand] = []
    for at, each in instrs.items():
        mnemonic, written = each.form.mnemonic, each.registers()[1]
        if mnemonic in _COPIES:
            for source in each.operands[2:3] if at in choices else each.operands[1:3]:
                if type(source) is ir.Reg and source.type is ir.Type.f32:
                    passed_to[source].append(written[0])
                elif type(source) is ir.Reg or _is_doubtful(source, set()):
                    pending += written
        elif not (mnemonic.startswith("cvt.rn.f32.") and mnemonic[-3] in "su"):
            pending += written
    return _reached(pending, passed_to)


def _sign_matters(instrs: dict[int, ir.Instr]) -> set[Operand]:
    """Return the registers in which the sign of a zero might change the kernel's results."""
    taken_from: defaultdict[Operand, list[Operand]] = defaultdict(list)
    pending: list[Operand] = []
    for each in instrs.values():
        form, (reads, writes) = each.form, each.registers()
        if form.mnemonic in _COPIES:
            taken_from[writes[0]] += reads
        elif form.mnemonic in ("mul.rn.f32", "fma.rn.f32") and each.operands[1] == each.operands[2]:
            pending += each.operands[3:]
        elif not (form.opcode == "setp" or form.mnemonic == "abs.f32"):
            pending += reads
    return _reached(pending, taken_from)


def _reached(pending: list[Operand], edges: dict[Operand, list[Operand]]) -> set[Operand]:
    found = set[Operand]()
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += edges.get(each, ())
    return found

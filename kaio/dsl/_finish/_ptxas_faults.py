"""Rewrites the instructions that ptxas is known to compile wrongly, as of CUDA 12.9 to 13.5.

ptxas turns an integer's negation, absolute value and inversion into marks on an operand, which some
of its analyses then overlook. It takes `range(-r, r + 1)` for one trip if the loop can be left
early, unrolls a loop down to `-n` as if the bound were `n`, folds `-abs(x) < -8` to a constant, and
takes `~x` for `x` where a branch has shown that `x` equals a constant. In `~x + 1` nothing becomes
a mark.

When it fuses `mul.hi.u32` with a 64-bit subtraction, it loses the carry if the low word is zero.

The simulator runs the PTX as written, so only a GPU shows any of this.
"""

import itertools
from collections.abc import Iterable, Iterator

import attrs

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._queries import (
    RegisterInputs,
    find_loops,
    instructions,
    is_a,
    register_inputs,
    sources,
)
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

_INTEGERS = "s32", "u32", "s64", "u64"
_WIDE_SUMS = "add.s64", "add.u64", "sub.s64", "sub.u64"
_EQUALITIES = "setp.eq.", "setp.ne."

Replacement = list[tuple[str, tuple[Operand, ...]]]
#: The position of each instruction to replace, and what takes its place.
Rewrites = Iterator[tuple[int, Replacement]]


def avoid_ptxas_faults(code: Builder, body: list[Statement]) -> list[Statement]:
    instrs = instructions(body)
    if not any(map(_is_suspect, instrs.values())):
        return body
    result: StatementList = list(body)
    for at, steps in itertools.chain(
        _signs(code, instrs, body), _inversions(code, instrs), _high_halves(code, instrs)
    ):
        result[at] = [attrs.evolve(instrs[at], form=form, operands=each) for form, each in steps]
    return list(flatten(result))


def _is_suspect(instr: ir.Instr) -> bool:
    """Whether one of the rewrites below could apply to it."""
    if instr.form.mnemonic.startswith(("sub", "mul.lo", "mad.lo", "xor")):
        return ir.Imm in map(type, instr.operands)
    return instr.form.mnemonic.startswith(("neg", "abs", "not", "mul.hi.u32"))


def _signs(code: Builder, instrs: dict[int, ir.Instr], body: list[Statement]) -> Rewrites:
    """Rewrite the negations and absolute values that a loop tests, and `-abs(x)`."""
    negations = {at: parts for at, each in instrs.items() if (parts := _as_negation(each))}
    sizes = [at for at, each in instrs.items() if each.form.mnemonic in ("abs.s32", "abs.s64")]
    if not negations and not sizes:
        return
    in_loops = (each for top, end in find_loops(body) for each in body[top:end])
    # The faulty analyses stop at a difference of two registers.
    steps = (e for e in instrs.values() if not is_a(e, "sub") or ir.Imm in map(type, e.operands))
    terms = _inputs(steps, "mov", "cvt", "add", "sub")
    bounds = _behind(terms, (each for each in in_loops if is_a(each, "setp")))
    negated = _behind(terms, (instrs[at] for at in negations))
    for at, (source, addend) in negations.items():
        if (target := instrs[at].operands[0]) in bounds:
            yield at, _negate(code, _width(instrs[at]), target, source, addend)
    for at in sizes:
        target, source = instrs[at].operands
        if target in bounds or target in negated:
            opposite = code.register(f"b{(width := _width(instrs[at]))}")
            larger = f"max.s{width}", (target, source, opposite)
            yield at, [*_negate(code, width, opposite, source, 0), larger]


def _inversions(code: Builder, instrs: dict[int, ir.Instr]) -> Rewrites:
    """Rewrite `~x` if `x` is tested for equality."""
    inversions = {at: each for at, each in instrs.items() if _is_inversion(each)}
    if not inversions:
        return
    copies = _inputs(instrs.values(), "mov", "cvt")
    tests = (each for each in instrs.values() if each.form.mnemonic.startswith(_EQUALITIES))
    tested = _behind(copies, tests)
    for at, each in inversions.items():
        if not tested.isdisjoint(_behind(copies, [each])):
            yield at, _negate(code, _width(each), each.operands[0], each.operands[1], -1)


def _high_halves(code: Builder, instrs: dict[int, ir.Instr]) -> Rewrites:
    """Rewrite each `mul.hi.u32` that goes into a 64-bit sum."""
    products = [at for at, each in instrs.items() if each.form.mnemonic == "mul.hi.u32"]
    if not products:
        return
    sums = (each for each in instrs.values() if each.form.mnemonic in _WIDE_SUMS)
    added = _behind(_inputs(instrs.values(), "mov", "cvt"), sums)
    for at in products:
        target, *factors = instrs[at].operands
        if type(target) is ir.Reg and target in added:
            whole, halves = code.register("b64"), ir.Vec((code.register("b32"), target))
            yield at, [("mul.wide.u32", (whole, *factors)), ("mov.b64", (halves, whole))]


def _inputs(instrs: Iterable[ir.Instr], *opcodes: str) -> RegisterInputs:
    return register_inputs(each for each in instrs if each.form.opcode in opcodes)


def _behind(inputs: RegisterInputs, readers: Iterable[ir.Instr]) -> set[Operand]:
    """Return the registers that some instructions read, directly or by way of `inputs`."""
    return sources(inputs, (reg for each in readers for reg in each.registers()[0]))


def _width(instr: ir.Instr) -> int:
    return int(instr.form.mnemonic[-2:])


def _signed(number: int, width: int) -> int:
    half = 1 << width - 1
    return (number + half) % (2 * half) - half


def _as_negation(instr: ir.Instr) -> tuple[Operand, int] | None:
    """Return `x` and `c` if an instruction gives `c - x`, in whichever way it is spelled."""
    name, _, type_ = instr.form.mnemonic.rpartition(".")
    if name not in ("neg", "sub", "mul.lo", "mad.lo") or type_ not in _INTEGERS:
        return None
    width, operands = _width(instr), instr.operands[1:]
    terms = (_signed(each.bits, width) if type(each) is ir.Imm else each for each in operands)
    match name, *terms:
        case ("neg", ir.Reg() as x) | ("mul.lo", ir.Reg() as x, -1):
            return x, 0
        case ("sub", int(c), ir.Reg() as x) | ("mad.lo", ir.Reg() as x, -1, int(c)):
            return x, c
    return None


def _is_inversion(instr: ir.Instr) -> bool:
    if instr.form.mnemonic in ("xor.b32", "xor.b64") and type(mask := instr.operands[2]) is ir.Imm:
        return _signed(mask.bits, _width(instr)) == -1
    return instr.form.mnemonic in ("not.b32", "not.b64")


def _negate(
    code: Builder, width: int, target: Operand, source: Operand, addend: int
) -> Replacement:
    """Compute `addend - source` with a `not` that only an `add` reads."""
    if addend == -1:  # ptxas would drop the addition of 0
        following = code.register(f"b{width}")
        step = f"add.s{width}", (following, source, ir.Imm(1))
        return [step, *_negate(code, width, target, following, 0)]
    flipped, rest = code.register(f"b{width}"), ir.Imm(_signed(addend + 1, width))
    return [(f"not.b{width}", (flipped, source)), (f"add.s{width}", (target, flipped, rest))]

"""Counts a loop in f64 as well, if its counter becomes one of Python's floats, as in `k * dt`.

A GPU adds an f64 at least as quickly as it converts to one, and some do so four times as quickly.
"""

from collections.abc import Sequence

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._loop_passes._counted import as_counted, constant_start
from kaio.dsl._finish._queries import find_loops, is_a
from kaio.ir._nodes import Statement

_LONGEST_LOOP = 400


def with_float_counters(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    result: StatementList = list(body)
    for top, end in find_loops(body):
        trip = body[top + 1 : end + 1] if end - top <= _LONGEST_LOOP else []
        if not any(is_a(each, "cvt") for each in trip) or not (loop := as_counted(trip)):
            continue
        # By steps of one it never wraps, and from a small start it never passes 2**53.
        start, step = constant_start(loop, body, top), 1 if loop.rises else -1
        is_small = loop.counter.type is ir.Type.b32 or (start and abs(start.bits) < 2**32)
        mnemonic = f"cvt.rn.f64.{loop.test.form.modifiers['T']}"
        moves = next(at for at in reversed(range(end)) if not is_a(body[at], "mov")) + 1
        conversions = {
            at: each
            for at, each in enumerate(body[top:moves], top)
            if is_a(each, "cvt") and not each.guard
            if (each.form.mnemonic, each.operands[1]) == (mnemonic, loop.counter)
        }
        moves_last = any(is_a(e, "mov") and e.operands[0] == loop.counter for e in body[moves:end])
        if not (conversions and moves_last and is_small and loop.step == ir.Imm(step)):
            continue
        counter, loc = code.register("f64"), loop.test.loc
        for at, each in conversions.items():
            result[at] = ir.Instr("mov.f64", (each.operands[0], counter), None, each.loc)
        result[top] = [ir.Instr(mnemonic, (counter, loop.counter), None, loc), body[top]]
        advance = ir.Instr("add.rn.f64", (counter, counter, ir.Imm.f64(step)), None, loc)
        result[moves] = [advance, body[moves]]
    return list(flatten(result))

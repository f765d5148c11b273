"""Puts a proxy fence before each `pipeline.release` and each barrier that needs one.

Neither waits for its warp's ordinary loads, so TMA could refill a tile that is still being read.
One therefore needs a fence if it can follow an ordinary access to a tile that TMA fills, which is
known only once the whole kernel has been traced.
"""

from collections.abc import Callable, Iterable, Sequence

from kaio import ir
from kaio.dsl._core._builder import KernelSetup, StatementList, flatten
from kaio.dsl._finish._queries import (
    instructions,
    is_a,
    jump_target,
    label_positions,
    variables_behind,
)
from kaio.ir._nodes import Statement
from kaio.ir._operands import registers
from kaio.ir.isa import Effect

_ACCESSES = Effect.READS | Effect.WRITES
_LEAVES = Effect.BRANCHES | Effect.EXITS
_BULK = ("cp.async.bulk", "cp.reduce.async.bulk")


def with_refill_fences(body: list[Statement], setup: KernelSetup) -> list[Statement]:
    instrs, rings = instructions(body), setup.rings
    copies = {at: i for at, i in instrs.items() if i.form.opcode.startswith(_BULK)}
    copies = {at: i for at, i in copies.items() if i.form.position("mbar", i.operands) is not None}
    if not copies:
        return body
    origins = variables_behind(instrs.values())

    def variables(instr: ir.Instr, role: str | None = None) -> set[str]:
        at = instr.form.position(role, instr.operands) if role else None
        operands = instr.operands if at is None else [instr.operands[at]]
        addresses = (reg for each in operands if type(each) is ir.Addr for reg in registers(each))
        return {name for reg in addresses for name in origins.get(reg, ())}

    touched = {
        at: variables(instr)
        for at, instr in instrs.items()
        if instr.form.effect & _ACCESSES and not instr.form.opcode.startswith(_BULK)
    }
    fenced: set[int] = set()
    for empty, full in rings.items():
        uses = [at for at, names in touched.items() if empty in names]
        releases = {at for at in uses if is_a(body[at], "mbarrier.arrive")}
        acquires = [at for at in uses if instrs[at].form.opcode.endswith("_wait")]
        acquired, stages = _reachable(body, acquires, lambda _: False), set[str]()
        for at, copy in copies.items():
            signals = variables(copy, "mbar")
            # A copy that signals an mbarrier of no pipeline may still fill this one's stages.
            if full in signals or (at in acquired and not signals <= {*rings.values()}):
                stages |= variables(copy, "dst")
        readers = [at for at, names in touched.items() if names & stages]
        for at in releases & _reachable(body, readers, _is_fence):
            # Every lane fences before the warp meets, and one of them then arrives.
            fenced.add(next(n for n in range(at, 0, -1) if is_a(body[n], "bar")))
    filled = {name for copy in copies.values() for name in variables(copy, "dst")} - setup.fenced
    readers = [at for at, names in touched.items() if names & filled]
    # The first barrier's fence serves the later ones too.
    reached = _reachable(body, readers, lambda each: _is_fence(each) or _is_barrier(each))
    fenced |= {at for at in reached if at in instrs and _is_barrier(instrs[at])}
    result: StatementList = list(body)
    for at in fenced:
        result[at] = [ir.Instr("fence.proxy.async.shared::cta", loc=instrs[at].loc), body[at]]
    return list(flatten(result))


def _is_barrier(instr: ir.Instr) -> bool:
    is_named = instr.form.opcode in ("bar", "barrier", "barrier.cluster.arrive")
    return is_named and instr.form.scope != "warp"


def _is_fence(instr: ir.Instr) -> bool:
    modifiers = instr.form.modifiers
    return modifiers.get("proxy") == "async" and modifiers.get("space") != "global"


def _reachable(
    body: Sequence[Statement], starts: Iterable[int], stops: Callable[[ir.Instr], bool]
) -> set[int]:
    """Return the positions that a thread can get to from these, with no stop on its way."""
    labels, seen, pending = label_positions(body), set[int](), list(starts)
    while pending:
        at = pending.pop()
        if at in seen or at == len(body):
            continue
        seen.add(at)
        each = body[at]
        if is_a(each, "bra"):
            pending.append(labels[jump_target(each)])
        ends = type(each) is ir.Instr and (each.form.effect & _LEAVES or stops(each))
        if not ends or (type(each) is ir.Instr and each.guard):
            pending.append(at + 1)
    return seen

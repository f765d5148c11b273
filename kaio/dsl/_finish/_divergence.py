"""Divergence analysis: finds the collectives that only some threads of a warp or block may reach.

Such a collective would quietly give garbage, so it gets a run-time check even outside checked
mode. All other collectives get none.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, TripCounter
from kaio.dsl._finish._queries import instructions, is_a, jump_target, label_positions
from kaio.dsl._intrinsics._collectives import CollectiveCheck
from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa import Effect

_THREAD_NUMBERS = ("%tid", "%lane", "%warpid")


def _walk(code: StatementList) -> Iterator[Any]:
    for item in code:
        if type(item) is list:
            yield from _walk(item)
        else:
            yield item


def _trip_number(code: Builder, loop: TripCounter) -> ir.Reg:
    """Return a register that counts a loop's trips, adding it to the loop on first use."""
    if loop.register is None:
        loop.register = reg = code.register("b32")
        loop.before.append(ir.Instr("mov.b32", (reg, ir.Imm(0))))
        loop.top.append(ir.Instr("add.u32", (reg, reg, ir.Imm(1))))
        code.mutable.add(reg.name)
    return loop.register


def check_divergent_collectives(code: Builder) -> None:
    body = list(_walk([code.prologue, code.body]))
    checks = {at: each for at, each in enumerate(body) if type(each) is CollectiveCheck}
    for team in {each.team for each in checks.values()}:
        parted = _divergent_positions(code, body, team)
        for check in (each for at, each in checks.items() if each.team == team and at in parted):
            check.clear()
            code.computed.clear()  # it holds results that come later in the same block
            with code.located_at(check.loc), code.writing_to(check, check.block):
                check.emit_check([_trip_number(code, loop) for loop in check.loops])


def _divergent_positions(code: Builder, body: Sequence[Any], team: str) -> set[int]:
    """Return the positions that only some threads of a team may reach."""
    labels = label_positions(body)
    instrs = instructions(body)
    readers: defaultdict[ir.Reg, list[int]] = defaultdict(list)
    for at, each in instrs.items():
        for reg in each.registers()[0]:
            readers[reg].append(at)
    # A jump to a fault's report has no label here. It leaves no thread behind, as the launch fails.
    jumps = {at: labels.get(jump_target(i)) for at, i in instrs.items() if is_a(i, "bra")}
    targets = {at: target for at, target in jumps.items() if target is not None}
    parted: set[int] = set()
    varying: set[int] = set()
    pending = [at for at, each in instrs.items() if _is_divergent(each)]
    while pending:
        at = pending.pop()
        if at in varying or at not in instrs or _is_uniform_in(code, team, instrs[at]):
            continue
        varying.add(at)
        pending += [n for reg in instrs[at].registers()[1] for n in readers.pop(reg, ())]
        if at in targets and instrs[at].guard and at not in parted:
            region = _skipped_by(at, body, targets)
            pending += [n for n in region if n not in parted and n not in targets]
            parted.update(region)
    return parted


def _is_divergent(instr: ir.Instr) -> bool:
    names = (each.name for each in instr.operands if type(each) is ir.Special)
    is_own = instr.form.opcode in ("atom", "elect") or instr.form.space == "local"
    # Only some lanes have one below them, so even a scan of equal values differs between threads.
    is_own |= instr.form.mnemonic.startswith("shfl.sync.up")
    return is_own or any(name.startswith(_THREAD_NUMBERS) for name in names)


def _is_uniform_in(code: Builder, team: str, instr: ir.Instr) -> bool:
    teams = [code.uniform[id(reg)][1] for reg in instr.registers()[1] if id(reg) in code.uniform]
    if instr.form.opcode == "bar" or "block" in teams or team in teams:
        return True
    return team == "warp" and (_is_broadcast(instr) or _is_warp_index_test(code, instr))


def _is_broadcast(instr: ir.Instr) -> bool:
    if not instr.form.mnemonic.startswith("shfl.sync.idx"):
        return instr.form.opcode.startswith(("vote", "redux"))
    # A shuffle from a lane that a partial warp lacks gives each thread its own value.
    lane, last = instr.operands[2:4]
    return type(lane) is ir.Imm and (
        lane.bits == 0 or (type(last) is ir.Imm and lane.bits <= last.bits)
    )


def _is_warp_index_test(code: Builder, instr: ir.Instr) -> bool:
    """Whether this is `thread_idx.x // 32` or `thread_idx.x < 32`, or their like."""
    thread, (width, *_) = code.special_registers.get("tid.x"), code.options.block or (WARP_SIZE,)
    if thread is None or width % WARP_SIZE or instr.operands[1:2] != (thread,):
        return False
    bound = instr.operands[-1]
    if type(bound) is not ir.Imm:
        return False
    if instr.form.opcode == "shr":
        return 1 << bound.bits >= WARP_SIZE
    return instr.form.mnemonic.startswith(("setp.lt", "setp.ge")) and bound.bits % WARP_SIZE == 0


def _skipped_by(jump: int, body: Sequence[Any], targets: dict[int, int]) -> range:
    """Return the code from a branch to where all the threads that it parted meet again."""
    start, end = sorted((jump, targets[jump]))
    unseen = list(range(start, end + 1))
    while unseen:
        at = unseen.pop()
        target = targets.get(at, at)
        if type(body[at]) is ir.Instr and body[at].form.effect is Effect.EXITS:
            target = len(body) - 1 if body[at].form.opcode == "ret" else at
        unseen += [*range(target, start), *range(end + 1, target + 1)]
        start, end = min(start, target), max(end, target)
    return range(start, end + 1)

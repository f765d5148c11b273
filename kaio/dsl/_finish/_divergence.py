"""Divergence analysis: finds the collectives that only some threads of a warp or block may reach.

Such a collective would quietly give garbage, so it gets a run-time check even outside checked
mode. All other collectives get none. An operation on fragments is refused instead.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, TripCounter
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._finish._queries import instructions, is_a, jump_target, label_positions
from kaio.dsl._intrinsics._collectives import CollectiveCheck, TeamCheck
from kaio.dsl._tensor_cores._warpgroups import WARP_INDEX, WARPGROUP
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
        parted = divergence(code, body, team).parted
        for check in (each for at, each in checks.items() if each.team == team and at in parted):
            check.clear()
            code.computed.clear()  # it holds results that come later in the same block
            with code.located_at(check.loc), code.writing_to(check, check.block):
                check.emit_check([_trip_number(code, loop) for loop in check.loops])


def refuse_divergent_teams(code: Builder) -> None:
    body = list(_walk([code.prologue, code.body]))
    checks = {at: each for at, each in enumerate(body) if type(each) is TeamCheck}
    found = {team: divergence(code, body, team) for team in {e.team for e in checks.values()}}
    for at, check in checks.items():
        team, (parted, varying) = check.team, found[check.team]
        source = next((varying[reg] for reg in check.scalars if reg in varying), None)
        if at in parted:
            text = (
                f"the whole {team} must do this together, but its threads may part at "
                f"{_line(parted[at])}\nMove it out of that branch, or choose with np.where or "
                f"mask=. If all threads do agree, test kaio.{team}.uniform(...)."
            )
        elif source:
            text = (
                f"the whole {team} must pass the same numbers here, but one from {_line(source)} "
                f"may differ between threads\nMake a fragment of it with kaio.{team}"
                f".from_threads(...). If all threads do agree, pass kaio.{team}.uniform(...)."
            )
        else:
            continue
        refusal = Refusal(text)
        refusal.loc = check.loc
        raise refusal


def _line(instr: ir.Instr) -> str:
    return f"line {instr.loc.line} (`{instr.loc.text}`)" if instr.loc else "the thread's index"


class Divergence(NamedTuple):
    #: The positions that only some threads of a team may reach, each with the branch to blame.
    parted: dict[int, ir.Instr]
    #: The registers that may differ between its threads, each with an instruction that sets it.
    varying: dict[ir.Reg, ir.Instr]


def divergence(code: Builder, body: Sequence[Any], team: str) -> Divergence:
    labels = label_positions(body)
    instrs = instructions(body)
    readers: defaultdict[ir.Reg, list[int]] = defaultdict(list)
    for at, each in instrs.items():
        for reg in each.registers()[0]:
            readers[reg].append(at)
    # A jump to a fault's report has no label here. It leaves no thread behind, as the launch fails.
    jumps = {at: labels.get(jump_target(i)) for at, i in instrs.items() if is_a(i, "bra")}
    targets = {at: target for at, target in jumps.items() if target is not None}
    parted: dict[int, ir.Instr] = {}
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
            parted |= {n: instrs[at] for n in region if n not in parted}
    written = ((reg, instrs[at]) for at in varying for reg in instrs[at].registers()[1])
    return Divergence(parted, dict(written))


def _is_divergent(instr: ir.Instr) -> bool:
    names = (each.name for each in instr.operands if type(each) is ir.Special)
    is_own = instr.form.opcode in ("atom", "elect") or instr.form.space == "local"
    # Only some lanes have one below them, so even a scan of equal values differs between threads.
    is_own |= instr.form.mnemonic.startswith("shfl.sync.up")
    return is_own or any(name.startswith(_THREAD_NUMBERS) for name in names)


def _is_uniform_in(code: Builder, team: str, instr: ir.Instr) -> bool:
    teams = [code.uniform[id(reg)][1] for reg in instr.registers()[1] if id(reg) in code.uniform]
    threads = _threads(code, team)
    if instr.form.opcode == "bar" or any(_threads(code, each) >= threads for each in teams):
        return True
    return (threads <= WARP_SIZE and _is_broadcast(instr)) or _is_team_index(code, instr, threads)


def _threads(code: Builder, team: str) -> int:
    block = math.prod(code.options.block or code.target.max_block)
    return min(block, {"warp": WARP_SIZE, "warpgroup": WARPGROUP}.get(team, block))


def _is_broadcast(instr: ir.Instr) -> bool:
    if not instr.form.mnemonic.startswith("shfl.sync.idx"):
        return instr.form.opcode.startswith(("vote", "redux"))
    # A shuffle from a lane that a partial warp lacks gives each thread its own value.
    lane, last = instr.operands[2:4]
    return type(lane) is ir.Imm and (
        lane.bits == 0 or (type(last) is ir.Imm and lane.bits <= last.bits)
    )


def _is_team_index(code: Builder, instr: ir.Instr, threads: int) -> bool:
    """Whether this is `thread_idx.x // threads` or `thread_idx.x < threads`, or their like."""
    source, bound = instr.operands[1:2], instr.operands[-1] if instr.operands else None
    width = code.options.block[0] if code.options.block else WARP_SIZE
    if source == (WARP_INDEX,):
        threads //= WARP_SIZE
    elif source != (code.special_registers.get("tid.x"),) or width % threads:
        return False
    if type(bound) is not ir.Imm or threads < 1:
        return False
    if instr.form.opcode == "shr":
        return (1 << bound.bits) % threads == 0
    return instr.form.mnemonic.startswith(("setp.lt", "setp.ge")) and bound.bits % threads == 0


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

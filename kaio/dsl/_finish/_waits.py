"""Prevents deadlock when a thread reports a fault and exits while others wait for it.

A loop that may be waiting for another thread reads the log on each trip, and exits once there is
a fault. Barriers of a warp, block or cluster count a thread that has exited as arrived. For waits
that do neither, a watchdog ends the launch with a trap.

None of this runs in a launch whose first fault traps, and a kernel that can't fail has none of it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from kaio import ir
from kaio._types._dtypes import boolean, i32, u32, u64
from kaio._types._signature import Log
from kaio.dsl._core._builder import Builder, StatementList, builder, flatten
from kaio.dsl._core._value import Value, compute, emit_into, fresh
from kaio.dsl._finish._queries import (
    can_wait_for_exited_warp,
    instructions,
    is_a,
    jump_target,
    label_positions,
)
from kaio.dsl._intrinsics._collectives import only_if
from kaio.dsl._scalar._reductions import MAX_THREADS
from kaio.dsl._scalar._reports import FAULT_SITE, hidden_pointer
from kaio.ir._nodes import Statement
from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa import Effect

#: How long a block has to end by itself, once it has lost a warp to a fault.
_WATCHDOG_NANOSECONDS = 2 * 10**9
_POLLS = Effect.READS | Effect.SYNCHRONIZES


class _Watch(NamedTuple):
    log: Value
    #: True in a launch where a fault makes a thread exit, not trap.
    is_needed: Value


def with_waits_ended_by_faults(code: Builder, body: list[Statement]) -> list[Statement]:
    if not any(is_a(each, "exit") for each in body):  # the kernel's checks were dead code
        return body
    after = [at for at, each in enumerate(body) if id(each) in code.fault_exits]
    back_edges = _back_edges_of_waits(code, body)
    needs_watchdog = any(map(can_wait_for_exited_warp, body))
    if not (after or back_edges or needs_watchdog):
        return body
    start: StatementList = []
    code.computed.clear()  # the body's results come later than this, or were dead code
    with code.located_at(None), code.writing_to(start, code.entry):
        hidden_pointer("log")
        param = ir.Addr(ir.Symbol(code.hidden_params["log"].name))
        log = emit_into(fresh(u64), "ld.param.u64", param)
        watch = _Watch(log, (log != 0) & (log & Log.TRAPS == 0))
        result: StatementList = list(body)
        for at in (*after, *back_edges):
            instr, lines = body[at], StatementList()
            assert type(instr) is ir.Instr
            with code.located_at(instr.loc), code.writing_to(lines):
                _exit_if_faulted(watch, instr.guard)
            result[at] = [lines, instr] if at in back_edges else [instr, lines]
        if needs_watchdog:
            result = _with_watchdog(watch, list(flatten(result)))
    return list(flatten([start, result]))


def _back_edges_of_waits(code: Builder, body: Sequence[Statement]) -> list[int]:
    """Return where the loops jump back whose end may depend on another thread.

    That is any that uses what an atomic finds, and a `while` that synchronises in any way.
    """
    labels = label_positions(body)
    instrs = instructions(body)
    used = {reg for each in instrs.values() for reg in each.registers()[0]}
    found, waits = [], set[int]()
    for end, jump in instrs.items():
        if not is_a(jump, "bra") or (top := labels[jump_target(jump)]) > end:
            continue
        construct, loc = code.constructs.get(jump_target(jump), ("", None))
        inside = {at: instrs[at] for at in range(top, end) if at in instrs}
        if construct == "wait":  # the spin loop of an mbarrier or of the grid barrier
            waits.update(inside)
            found.append(end)
        elif construct == "loop":
            is_while = loc is not None and loc.text.startswith("while")
            synchronises = any(Effect.SYNCHRONIZES in each.form.effect for each in inside.values())
            own = (each for at, each in inside.items() if at not in waits)
            polls = (each for each in own if _POLLS in each.form.effect)
            if (is_while and synchronises) or any(used & {*p.registers()[1]} for p in polls):
                found.append(end)
    return found


def _exit_if_faulted(watch: _Watch, guard: ir.Reg | ir.Not | None) -> None:
    code, looks = builder(), watch.is_needed
    if guard is not None:
        holds = Value(boolean, guard.reg if isinstance(guard, ir.Not) else guard, code.block)
        looks &= ~holds if isinstance(guard, ir.Not) else holds
    with only_if(looks):
        slot = ir.Addr(watch.log.register, Log.FAULT_SITE)
        code.emit("ld.relaxed.gpu.global.u32", FAULT_SITE, slot)
        code.emit("exit", guard=emit_into(fresh(boolean), "setp.ne.u32", FAULT_SITE, 0).register)


def _with_watchdog(watch: _Watch, body: list[Statement]) -> StatementList:
    """Make threads count themselves as they exit, for each warp and for the block.

    If a warp's last thread leaves for a fault, it stays until the rest of the block has left, and
    traps if that takes too long. Only the last may stay, since its warp could be waiting for it.
    """
    code, departure = builder(), builder().label("leave")
    name, total_at = code.name("kaio_threads_gone"), 4 * (MAX_THREADS // WARP_SIZE)
    code.variables.append(ir.Variable(name, "shared", "b32", total_at // 4 + 1, 4))

    def read(special: str) -> Value:
        return emit_into(fresh(i32), "mov.u32", ir.Special(special))

    def counters() -> tuple[ir.Addr, ir.Addr, Value, Value]:
        """Return the counts of this warp and of the block, and what each comes to."""
        x, y, z = (read(f"%tid.{axis}") for axis in "xyz")
        wide, high, deep = (read(f"%ntid.{axis}") for axis in "xyz")
        base = emit_into(fresh(i32), "mov.u32", ir.Symbol(name))
        warp, threads = ((z * high + y) * wide + x) >> 5, wide * high * deep
        lanes = compute(i32, "min.s32", threads - warp * WARP_SIZE, WARP_SIZE)
        own = compute(i32, "mad.lo.s32", warp, 4, base)
        return ir.Addr(own.register), ir.Addr(base.register, total_at), lanes, threads

    code.emit("mov.b32", FAULT_SITE, ir.Imm(0))
    with only_if(watch.is_needed):
        for counter in counters()[:2]:
            code.emit("st.shared.u32", counter, emit_into(fresh(u32), "mov.b32", 0).register)
        code.emit("bar.sync", ir.Imm(0))

    ending: StatementList = []
    with code.writing_to(ending):
        code.place(departure)
        code.emit("exit", guard=ir.Not(watch.is_needed.register))
        own, total, lanes, threads = counters()
        code.emit("red.relaxed.cta.shared.add.u32", total, ir.Imm(1))
        before = emit_into(fresh(i32), "atom.relaxed.cta.shared.add.u32", own, 1)
        is_clean = emit_into(fresh(boolean), "setp.eq.u32", FAULT_SITE, 0)
        code.emit("exit", guard=(is_clean | (before + 1 != lanes)).register)
        clock, again = ir.Special("%globaltimer"), code.label("watchdog")
        deadline = emit_into(fresh(u64), "mov.u64", clock) + _WATCHDOG_NANOSECONDS
        code.place(again)
        gone = emit_into(fresh(i32), "ld.relaxed.cta.shared.u32", total)
        code.emit("exit", guard=(gone == threads).register)
        code.emit("bra", again, guard=(emit_into(fresh(u64), "mov.u64", clock) < deadline).register)
        code.emit("trap")
    redirected: StatementList = [
        attrs.evolve(each, form="bra", operands=(departure,))
        if is_a(each, "exit") or is_a(each, "ret")
        else each
        for each in body
    ]
    return [redirected, ending]

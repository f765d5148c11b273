"""Warp specialisation: the numbers, leaders, barriers and registers of warps and warpgroups."""

from typing import cast

from kaio import ir
from kaio._types._dtypes import boolean, i32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, emit_into, fresh
from kaio.dsl._intrinsics._collectives import ALL_LANES, lane, thread_rank
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._promote import typed
from kaio.dsl._tensor_cores._requirements import (
    declared_threads,
    flag,
    require_target,
    whole_number,
)
from kaio.ir._targets import WARP_SIZE

WARPS_PER_GROUP = 4
WARPGROUP = WARPS_PER_GROUP * WARP_SIZE
WARP_INDEX = ir.Reg("%warp_index", "b32")
_REGISTERS_PER_MULTIPROCESSOR = 1 << 16
_LEAST_REGISTERS, _MOST_REGISTERS, _REGISTER_UNIT = 24, 256, 8
#: Of a block's 16 barriers, 0 is its own, and up to 8 warpgroups and 4 pairs take the next.
_FIRST_BARRIER, _FIRST_PAIR_BARRIER = 1, 9


def warp_index() -> int:
    """Return the number of this thread's warp in its block.

    Returns:
        An `i32`, which ptxas knows to be the same in all lanes.
    """

    def read() -> Value:
        code, own = builder(), thread_rank() // WARP_SIZE
        # After a shuffle ptxas knows that the lanes agree, and keeps it in a uniform register.
        agreed = Value(i32, WARP_INDEX, code.entry)
        emit_into(agreed, "shfl.sync.idx.b32", own.register, 0, WARP_SIZE - 1, ALL_LANES)
        return integers.bounded(agreed, 0, max(own.hi, 1))

    return cast(int, builder().once("warp index", read))


def warp_elect() -> bool:
    """Choose one thread of the warp. All its threads call this.

    Returns:
        True in that thread, which is the same one each time.
    """
    if builder().target.sm < 90:
        return cast(bool, lane() == 0)
    chosen = fresh(boolean)
    builder().emit("elect.sync", ir.Pair(ir.Sink(), chosen.register), ir.Imm(ALL_LANES))
    return cast(bool, chosen)


def index() -> int:
    """Return the number of this thread's warpgroup in its block.

    Returns:
        An `i32`. Each 128 consecutive threads make a warpgroup.
    """
    return warp_index() // WARPS_PER_GROUP


def elect() -> bool:
    """Choose one thread of the warpgroup. Whole warps call this.

    Returns:
        True in that thread, which is the same one each time.
    """
    return warp_elect() & (warp_index() % WARPS_PER_GROUP == 0)


def barrier(*, pair: bool = False) -> None:
    """Wait for the 128 threads of this warpgroup, and see what they have stored.

    Args:
        pair: Wait for the 256 threads of two warpgroups: 0 and 1, or 2 and 3, and so on. Both make
            the call, and the rest of the block goes on.

    Raises:
        CompileError: Unless the kernel declares a block of that many threads or more, in whole
            warps.
    """
    is_pair = flag(pair, "pair")
    threads = 2 * WARPGROUP if is_pair else WARPGROUP
    declared_threads("kaio.warpgroup.barrier", threads)
    number = index() // 2 + _FIRST_PAIR_BARRIER if is_pair else index() + _FIRST_BARRIER
    builder().emit("bar.sync", typed(number).operand, ir.Imm(threads))


def set_registers(count: int) -> None:
    """Change how many registers each thread of this warpgroup has.

    Make it the first statement of a role's branch. It waits until other warpgroups have freed the
    registers, so the counts must add up to no more than the block started with.

    Args:
        count: A constant from 24 to 256, and a multiple of 8.

    Raises:
        CompileError: If the target is not sm_90a, the declared block is not whole warpgroups, or
            `count` is not such a number.
    """
    require_target("kaio.warpgroup.set_registers", "sm_90a")
    code, threads = builder(), declared_threads("kaio.warpgroup.set_registers", WARPGROUP)
    if threads % WARPGROUP:
        raise Refusal(
            f"registers are shared out among whole warpgroups, which {threads} threads are not"
        )
    count = whole_number(count, "the number of registers", _LEAST_REGISTERS, _MOST_REGISTERS)
    if count % _REGISTER_UNIT:
        raise Refusal(f"registers come in multiples of {_REGISTER_UNIT}, which {count} is not")
    share = _REGISTERS_PER_MULTIPROCESSOR // (threads * (code.options.min_blocks or 1))
    code.entry_registers = min(share, code.target.max_registers) // _REGISTER_UNIT * _REGISTER_UNIT
    earlier = code.register_counts
    now = next((n for block, n in reversed(earlier) if block.active), code.entry_registers)
    earlier.append((code.block, count))
    code.emit(f"setmaxnreg.{'dec' if count < now else 'inc'}.sync.aligned.u32", ir.Imm(count))

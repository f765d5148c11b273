"""Applies a function to a fragment's elements, and makes its effects happen once for each.

Several threads hold each element of a fragment that has one row or one column. A function that
only computes runs in all of them. One that writes runs in the first, which passes on its result.
"""

from collections.abc import Callable, Sequence
from typing import Any

from kaio import ir
from kaio.dsl._core._builder import builder, flatten
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, constant, is_number
from kaio.dsl._flow._carry import Checkpoint
from kaio.dsl._flow._frame import current_frame
from kaio.dsl._flow._merge import merged_type
from kaio.dsl._intrinsics import _lanes
from kaio.dsl._intrinsics._collectives import lane, only_if
from kaio.dsl._memory._allocate import shared
from kaio.dsl._python._calls import call
from kaio.dsl._python._library import either
from kaio.dsl._scalar._promote import describe, number, typed
from kaio.dsl._tensor_cores import _warpgroups as warpgroups
from kaio.dsl._tensor_cores._layout import LANES_PER_GROUP, Columns, Rows
from kaio.dsl._tensor_cores._requirements import declared_threads
from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa import Effect


def mapped(
    function: Callable[..., Any], arguments: Sequence[Sequence[Any]], rows: Rows, columns: Columns
) -> list[Value]:
    """Return the result for each of this thread's elements, or none if there are only effects."""
    code, is_replicated = builder(), 1 in (rows.size, columns.size)
    before = Checkpoint(current_frame()) if is_replicated else None
    start = len(code.body)

    def emitted() -> list[ir.Instr]:
        return [each for each in flatten(code.body[start:]) if type(each) is ir.Instr]

    def run() -> tuple[Value, ...]:
        results = [call(function, *each) for each in arguments]
        if all(each is None for each in results) and not all(i.form.removable for i in emitted()):
            return ()
        return tuple(of_one_type(results))

    results = run()
    if before is None or not _writes(emitted()):
        return list(results)
    before.roll_back()
    # The bits of a lane's number that are the same in all holders of an element.
    kept = (LANES_PER_GROUP - 1) * (columns.size > 1)
    kept |= (WARP_SIZE - LANES_PER_GROUP) * (rows.size > 1)
    first, spans_warps = lane() & kept, rows.size == 1 and rows.warps > 1
    is_first = lane() == first
    if spans_warps:
        is_first &= warpgroups.warp_index() % rows.warps == 0
    results = either(is_first, run, tuple(constant(0, each.dtype) for each in results))
    if spans_warps and results:
        return _through_shared_memory(results, is_first, columns)
    return [_lanes.move("idx", each, first, WARP_SIZE - 1)[0] for each in results]


def _writes(instrs: list[ir.Instr]) -> bool:
    writes = [each for each in instrs if Effect.WRITES in each.form.effect]
    if all(each.form.scope == "thread" for each in instrs):
        return bool(writes)
    # Reductions over a block or cluster write too, but only to memory that nothing declared.
    code = builder()
    declared = {array.variable for array in code.declared}
    roots = [code.accesses[id(each)][1] for each in writes if id(each) in code.accesses]
    if any(each.form.space == "global" for each in writes) or any(
        not each or each & declared for each in roots
    ):
        raise Refusal(
            "this function writes memory, so it runs in only one of the threads that hold each "
            "element, but it also has an operation that all threads must join\n"
            "Split it into two calls of map."
        )
    return False


def _through_shared_memory(
    results: Sequence[Value], is_first: Value, columns: Columns
) -> list[Value]:
    """Give all warps of a warpgroup the row that its first has."""
    groups = -(-declared_threads("a warpgroup's fragment") // warpgroups.WARPGROUP)
    row = shared(results[0].dtype, (groups, columns.size))[warpgroups.index()]
    places = [columns.first() + offset for offset in columns.offsets()]
    with only_if(is_first):
        for place, result in zip(places, results, strict=True):
            row[place] = result
    warpgroups.barrier()
    received = [row[place] for place in places]
    warpgroups.barrier()  # a loop may write the row again
    return received


def of_one_type(results: Sequence[Any]) -> list[Value]:
    for each in results:
        if not is_number(usable(each)):
            raise Refusal(f"the function must return a number, not {describe(each)}")
    promoted = merged_type([number(each) for each in results])
    if promoted is None:
        raise Refusal("the function returns floats for some elements, and integers for others")
    is_python_float = promoted.weak and promoted.dtype.is_float
    dtype = builder().options.default_float if is_python_float else promoted.dtype
    return [typed(each, dtype) for each in results]

"""`kaio.cp_async`: threads fill a tile together, and go on with other work until they wait."""

from typing import Any

from kaio import ir
from kaio._types._dtypes import i32
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import constant
from kaio.dsl._flow._ranges import range as run_time_range
from kaio.dsl._intrinsics._collectives import only_if
from kaio.dsl._memory import _access
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._operators import extremum
from kaio.dsl._scalar._promote import describe
from kaio.dsl._tensor_cores._cooperative_copies import CooperativeCopy, Piece, checked_copy
from kaio.dsl._tensor_cores._mbarrier import MBarrier, one_mbarrier
from kaio.dsl._tensor_cores._requirements import require_target, whole_number
from kaio.dsl._tensor_cores._tile import matrix_tile
from kaio.ir._operands import Operand

#: The least that an asynchronous copy moves.
_LEAST_BYTES = 4


def _require_cp_async() -> None:
    require_target("kaio.cp_async", 80)


def load(target: Any, array: Any, at: Any, *, threads: int | None = None) -> None:
    """Start to fill a matrix in shared memory from an array, with zeros past the array's end.

    Before reading it, call `commit`, `wait` and a barrier; or `arrive`, and wait at the mbarrier.

    Args:
        target: A tile, or a shared array with two axes of constant sizes.
        array: A global array of the same type, with any strides.
        at: The index of the copy's first element, with an integer for each axis of the array. The
            copy spans the last two axes.
        threads: If given, the copy is shared by one run of so many threads, which starts at a
            multiple of that. Otherwise every thread of the block makes the call.

    Raises:
        CompileError: If the target GPU is older than sm_80, the types differ, the tile has stages
            or is transposed, or the kernel declares no `block=`.
    """
    _require_cp_async()
    if type(usable(target)) is not ArrayValue:
        target = matrix_tile(target, "the shared end of a copy")
    copy = checked_copy(target, array, at, threads, whole=False)
    if array.space != "global":
        raise Refusal(f"the source of this copy must be global, and is {describe(array)}")
    start_copy(copy)


def start_copy(copy: CooperativeCopy) -> None:
    """Emit a copy into shared memory. Before sm_80 it is made of ordinary loads and stores."""
    is_inside = copy.lies_inside()
    with only_if(is_inside):
        for piece in copy.own_pieces():
            _copy(piece, copy.length, clips=False)
    with only_if(~is_inside):
        _copy_at_an_edge(copy)


@device_function
def _copy_at_an_edge(copy: Any) -> None:
    """Copy with bounds checks. It is a loop so that ptxas branches around it, not predicates it."""
    for number in run_time_range(copy.rank, copy.count, copy.team, unroll=False):
        for piece in copy.pieces_from(number):
            _copy(piece, copy.length, clips=True)


def _copy(piece: Piece, count: int, clips: bool) -> None:
    target, source, down = piece
    dtype, at = source.array.dtype, (down, 0)
    nbytes = count * dtype.itemsize
    if nbytes < _LEAST_BYTES or builder().target.sm < 80:
        first = source.pointer(at)._replace(guard=target.guard)
        first = source.guarded(at, also=target.guard) if clips else first
        return _access.store(target, _access.load(first, dtype, count, nbytes), nbytes)
    operands: list[Operand] = [target.operand(), source.pointer(at).operand(), ir.Imm(nbytes)]
    if clips:
        present = extremum("min", source.bounds.left[1], count) * dtype.itemsize
        operands.append(integers.select(source.bounds.has(at), present, constant(0, i32)).operand)
    target.emit(f"cp.async.{'cg' if nbytes == VECTOR_BYTES else 'ca'}.shared.global", *operands)


def copy_vector(source: _access.Pointer, target: _access.Pointer) -> None:
    """Start to copy 16 aligned bytes, where the target's guard holds."""
    target.emit(
        "cp.async.cg.shared.global", target.operand(), source.operand(), ir.Imm(VECTOR_BYTES)
    )


def commit() -> None:
    """Make a group of the copies that this thread has started since its last. It may be empty.

    Raises:
        CompileError: If the target is older than sm_80.
    """
    _require_cp_async()
    builder().emit("cp.async.commit_group")


def wait(pending: int = 0) -> None:
    """Wait for this thread's groups of copies. Seeing other threads' copies takes a barrier too.

    Args:
        pending: How many of the latest groups may still be running: a constant.

    Raises:
        CompileError: If the target is older than sm_80.
    """
    _require_cp_async()
    builder().emit("cp.async.wait_group", ir.Imm(whole_number(pending, "pending")))


def arrive(barrier: MBarrier) -> None:
    """Count as one arrival at an mbarrier, once this thread's copies so far have landed.

    Args:
        barrier: One mbarrier.

    Raises:
        CompileError: If the target is older than sm_80, or `barrier` is not one mbarrier.
    """
    _require_cp_async()
    place = ir.Addr(one_mbarrier(barrier).base.register)
    # The copies hold the phase open, and the thread's own arrival publishes its plain stores.
    builder().emit("cp.async.mbarrier.arrive.shared.b64", place)
    barrier.arrive()

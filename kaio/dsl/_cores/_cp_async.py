"""`kaio.cp_async`: threads fill a tile together, and go on with other work until they wait."""

from typing import Any

from kaio import ir
from kaio._dtypes import i32
from kaio._signature import VECTOR_BYTES
from kaio.dsl import _access
from kaio.dsl import _integers as integers
from kaio.dsl._builder import builder
from kaio.dsl._cores._demands import require_target, whole_number
from kaio.dsl._cores._mbarrier import one_mbarrier
from kaio.dsl._cores._team_copies import shares
from kaio.dsl._cores._window import Window
from kaio.dsl._promote import describe
from kaio.dsl._refusal import Refusal
from kaio.dsl._scalars import extremum
from kaio.dsl._value import constant

#: The least that an asynchronous copy moves.
_LEAST_BYTES = 4


def _require_cp_async() -> None:
    require_target("kaio.cp_async", 80)


def load(target: Any, array: Any, at: Any, *, threads: int | None = None) -> None:
    """Start to fill a tile or shared matrix from an array, from `at` on, with zeros past its end.

    Every thread of the block calls it, or every thread of one run of `threads`.
    """
    _require_cp_async()
    for shared, source, down, count in shares(target, array, at, threads, whole=False):
        _copy(shared, source, down, count)


def _copy(target: _access.Pointer, source: Window, down: int, count: int) -> None:
    dtype = source.matrix.dtype
    if source.matrix.space != "global":
        raise Refusal(f"the source of this copy must be global, and is {describe(source.matrix)}")
    nbytes = count * dtype.itemsize
    if nbytes < _LEAST_BYTES:
        return _access.store(target, _access.load(source.guarded(down, 0), dtype))
    present = extremum("min", extremum("max", source.left[1], 0), count) * dtype.itemsize
    present = integers.select(source.left[0] > down, present, constant(0, i32))
    ends = target.operand(), source.pointer(down, 0).operand()
    cache = "cg" if nbytes == VECTOR_BYTES else "ca"
    target.emit(f"cp.async.{cache}.shared.global", *ends, ir.Imm(nbytes), present.operand)


def commit() -> None:
    """Make a group of the copies that this thread has started since its last, if any."""
    _require_cp_async()
    builder().emit("cp.async.commit_group")


def wait(pending: int = 0) -> None:
    """Wait for this thread's groups, all but the `pending` latest. Others' need a barrier too."""
    _require_cp_async()
    builder().emit("cp.async.wait_group", ir.Imm(whole_number(pending, "pending")))


def arrive(barrier: Any) -> None:
    """Count as one arrival at an mbarrier, once this thread's copies so far have landed."""
    _require_cp_async()
    place = ir.Addr(one_mbarrier(barrier).base.register)
    # The copies hold the phase open, and the thread's own arrival publishes its plain stores.
    builder().emit("cp.async.mbarrier.arrive.shared.b64", place)
    barrier.arrive()

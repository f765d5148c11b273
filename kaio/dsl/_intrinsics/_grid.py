"""`kaio.grid`: the barrier that all threads of a launch share."""

from kaio import ir
from kaio._types._dtypes import u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import constant, emit_into, fresh
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._intrinsics._threads import block_index, grid_size
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._reports import hidden_pointer

#: The blocks' arrivals add up to this, which flips the word's top bit and leaves the others zero.
_PHASE = 1 << 31


def barrier() -> None:
    """Wait for every thread of the grid, and see all that they have stored.

    Every thread must reach it. It makes the launch cooperative, so the grid must fit on the device
    at once.

    Raises:
        InvalidConfigError: At launch, if the grid doesn't fit on the device at once.
        KernelError: At run time, if only some threads of a block make the call.
    """
    collectives.require_whole_block("kaio.grid.barrier", is_barrier=True)
    with collectives.only_if(collectives.thread_rank() == 0):
        _arrive_and_wait()
    # If the block's first thread has left for a fault, the others must not run on ahead.
    release = builder().emit("bar.sync", ir.Imm(0))
    builder().fault_exits[id(release)] = release


def _arrive_and_wait() -> None:
    """Arrive for this block, and spin until all blocks have. One thread runs this."""
    code, word = builder(), ir.Addr(hidden_pointer("grid").register)
    others = u32(grid_size(0)) * u32(grid_size(1)) * u32(grid_size(2)) - 1
    is_first = block_index(0) | block_index(1) | block_index(2) == 0
    share = integers.select(is_first, _PHASE - others, constant(1, u32))
    before = emit_into(fresh(u32), "atom.release.gpu.global.add.u32", word, share)
    poll = code.label("wait")
    code.place(poll)
    now = emit_into(fresh(u32), "ld.acquire.gpu.global.u32", word)
    code.emit("bra", poll, guard=(now ^ before < _PHASE).register)

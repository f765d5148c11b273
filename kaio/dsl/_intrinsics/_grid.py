"""`kaio.grid`: the barrier that all threads of a launch share, and overlap with other launches."""

from kaio import ir
from kaio._types._dtypes import u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import constant, emit_into, fresh
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._intrinsics._threads import block_index, grid_size
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._reports import hidden_pointer
from kaio.ir._queries import LAUNCH_DEPENDENTS, WAIT_FOR_DEPENDENCIES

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


def wait_for_dependencies() -> None:
    """In a dependent launch, wait until the earlier kernels have ended, and see what they stored.

    Without this call, kaio waits at the kernel's start. With it, the code before the call may run
    beside those kernels. That code must not read what they write, or write what they use. It does
    nothing in an ordinary launch, or before sm_90.

    Raises:
        CompileError: If it is in a run-time loop, out of which loads may be moved.
    """
    if builder().loops:
        raise Refusal(
            "kaio.grid.wait_for_dependencies() can't be in a run-time loop\n"
            "Call it before the loop."
        )
    _control(WAIT_FOR_DEPENDENCIES)


def launch_dependents() -> None:
    """Let the next kernel start early, if its launch is dependent.

    That kernel may start once every block of this one has made the call or has ended. Without this
    call, kaio signals right after the wait. It orders no memory, and does nothing before sm_90.
    """
    _control(LAUNCH_DEPENDENTS)


def _control(mnemonic: str) -> None:
    code = builder()
    # A derived backward makes its accesses in another order, so it keeps the default.
    if code.target.sm >= 90 and not code.options.gradient:
        code.emit(mnemonic)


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

"""Cases in which whole blocks work on shared memory, and the pieces of PTX that they share."""

import numpy as np

from tests.hardware.case import HEADER, Case

SHARED_BYTES = 32 << 10
COMPLETE_TX = "mbarrier::complete_tx::bytes"
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"


def case_of(name, body, *arrays, grid=1, block=128, cluster=None, **options):
    """The body has the arrays in %a0, %a1, ..., the last also in %out, and its index in the block
    and the grid in %t and %i. %s is shared memory, and %bar an mbarrier that counts one arrival,
    with room for more behind it. %first is true in a block's first thread.
    """
    params = ", ".join(f".param .u64 a{n}" for n in range(len(arrays)))
    loads = " ".join(f"ld.param.u64 %a{n}, [a{n}];" for n in range(len(arrays)))
    ptx = f"""{HEADER}
    .entry k({params}) {{
    .reg .pred %p<4>, %first; .reg .b16 %h<9>; .reg .b32 %r<140>, %t, %b, %i, %s, %bar;
    .reg .b64 %d<9>, %a<5>, %out; .reg .b128 %q<3>;
    .shared .align 1024 .b8 smem[{SHARED_BYTES}]; .shared .align 8 .b64 bars[4];
    mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mad.lo.u32 %i, %b, {block}, %t;
    mov.u32 %s, smem; mov.u32 %bar, bars; setp.eq.u32 %first, %t, 0;
    {loads} mov.u64 %out, %a{len(arrays) - 1};
    @%first mbarrier.init.shared.b64 [%bar], 1; fence.proxy.async;
    {CLUSTER_SYNC if cluster else "bar.sync 0;"}
    {body}
    {CLUSTER_SYNC if cluster else ""} }}"""
    return Case(name, ptx, arrays, grid, block, cluster and {"cluster": cluster}, **options)


def _each_word(array, nbytes, move):
    """Each block has its own `nbytes` of the array."""
    return f"""{{ .reg .b32 %at, %x, %there; .reg .b64 %here; .reg .pred %done; shl.b32 %at, %t, 2;
    next: setp.ge.u32 %done, %at, {nbytes}; @%done bra end;
    mad.lo.u32 %x, %b, {nbytes}, %at; mad.wide.u32 %here, %x, 1, {array}; add.u32 %there, %s, %at;
    {move} mov.u32 %x, %ntid.x; mad.lo.u32 %at, %x, 4, %at; bra next; end: }}"""


def fill(nbytes, array="%a0"):
    move = "ld.global.b32 %x, [%here]; st.shared.b32 [%there], %x;"
    return f"{_each_word(array, nbytes, move)} fence.proxy.async; bar.sync 0;"


def dump(nbytes):
    move = "ld.shared.b32 %x, [%there]; st.global.b32 [%here], %x;"
    return f"bar.sync 0; {_each_word('%out', nbytes, move)}"


def wait(parity=0, barrier="%bar"):
    test = f"mbarrier.try_wait.parity.acquire.cluster.shared.b64 %ok, [{barrier}], {parity};"
    return f"{{ .reg .pred %ok; again: {test} @!%ok bra again; }}"


def expect(nbytes):
    return f"@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {nbytes};"


def report(*registers):
    """Store 32-bit registers in the thread's own row of the last array."""
    stores = [f"st.global.b32 [%row+{4 * n}], {name};" for n, name in enumerate(registers)]
    row = f".reg .b64 %row; mad.wide.u32 %row, %i, {4 * len(registers)}, %out;"
    return f"{{ {row} {' '.join(stores)} }}"


def names(first, count):
    return [f"%r{n}" for n in range(first, first + count)]


def vector(registers):
    return f"{{{', '.join(registers)}}}"


def zeros(*shape):
    return np.zeros(shape, np.uint32)


def counting(nbytes):
    """Return words whose halves all differ, and which compress well."""
    return np.arange(1, 1 + nbytes // 2, dtype=np.uint16).view(np.uint32)

"""A warp-specialised matrix product in PTX, into which mistakes are put by replacing text.

One warpgroup loads a ring of stages, and two multiply. In a cluster, each block has its own A and
multicasts half of B. A block computes two tiles, which leave through shared memory.
"""

import numpy as np

from tests.hardware.blocks import CLUSTER_SYNC, COMPLETE_TX, names, vector, wait
from tests.hardware.case import HEADER, Case

STAGES, TILES, ROWS, DEPTH = 2, 2, 128, 64
A_BYTES = 2 * ROWS * DEPTH
LOAD = f"cp.async.bulk.shared::cluster.global.{COMPLETE_TX}"
WAIT_FULL, WAIT_EMPTY = wait("%phase", "%full"), wait("%lap", "%empty")


def _stage(step):
    return f"""rem.u32 %slot, {step}, {STAGES}; div.u32 %phase, {step}, {STAGES};
    and.b32 %phase, %phase, 1; mov.u32 %full, full; mad.lo.u32 %full, %slot, 8, %full;
    mov.u32 %empty, empty; mad.lo.u32 %empty, %slot, 8, %empty;"""


def source(columns, steps, cluster):
    b_bytes, sums = 2 * columns * DEPTH, names(0, columns // 2)
    stage_bytes, part, out_bytes = A_BYTES + b_bytes, b_bytes // cluster, 64 * columns * 4
    multicast = (".multicast::cluster", f", {(1 << cluster) - 1}") if cluster > 1 else ("", "")
    mma = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {vector(sums)}, %da, %db"
    products = "\n".join(
        f"{mma}, {'1' if k else '%keep'}, 1, 1, 0, 0; add.u64 %da, %da, 2; add.u64 %db, %db, 2;"
        for k in range(4)
    )
    stores = "\n".join(f"st.shared.b32 [%x+{512 * at}], {name};" for at, name in enumerate(sums))
    initialise = "\n".join(
        f"@%leads mbarrier.init.shared.b64 [full+{8 * slot}], 1;"
        f"@%leads mbarrier.init.shared.b64 [empty+{8 * slot}], {2 * cluster};"
        for slot in range(STAGES)
    )
    release = " ".join(
        f"mapa.shared::cluster.u32 %x, %held, {rank};"
        "@%leads mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%x];"
        for rank in range(cluster)
    )
    return f"""{HEADER}
    .extern .shared .align 1024 .b8 tiles[];
    .entry k(.param .u64 a, .param .u64 b, .param .u64 c) .reqntid 384 .maxnreg 168 {{
    .reg .pred %p, %leads, %keep; .reg .b64 %a, %b, %c, %from, %da, %db;
    .reg .b32 %r<128>, %t, %block, %rank, %group, %n, %k, %slot, %phase, %lap, %full, %empty;
    .reg .b32 %held, %at, %out, %x;
    .shared .align 8 .b64 full[{STAGES}]; .shared .align 8 .b64 empty[{STAGES}];
    ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u64 %c, [c];
    mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %rank, %cluster_ctarank; mov.u32 %n, 0;
    setp.eq.u32 %leads, %t, 0;
    {initialise}
    fence.mbarrier_init.release.cluster; {CLUSTER_SYNC}
    shr.u32 %group, %t, 7; and.b32 %t, %t, 127; setp.eq.u32 %leads, %t, 0;
    setp.ne.u32 %p, %group, 0; @%p bra consumer;

    setmaxnreg.dec.sync.aligned.u32 40;
    @!%leads bra end;
    produce: {_stage("%n")} xor.b32 %lap, %phase, 1;
    {WAIT_EMPTY}
    mbarrier.arrive.expect_tx.shared.b64 _, [%full], {stage_bytes};
    mov.u32 %at, tiles; mad.lo.u32 %at, %slot, {stage_bytes}, %at;
    mad.lo.u32 %x, %block, {TILES * steps}, %n; mad.wide.u32 %from, %x, {A_BYTES}, %a;
    {LOAD} [%at], [%from], {A_BYTES}, [%full];
    mad.lo.u32 %x, %n, {cluster}, %rank; mad.wide.u32 %from, %x, {part}, %b;
    mad.lo.u32 %at, %rank, {part}, %at;
    {LOAD}{multicast[0]} [%at+{A_BYTES}], [%from], {part}, [%full]{multicast[1]};
    add.u32 %n, %n, 1; setp.lt.u32 %p, %n, {TILES * steps}; @%p bra produce;
    bra end;

    consumer: setmaxnreg.inc.sync.aligned.u32 232;
    sub.u32 %group, %group, 1;
    mov.u32 %out, tiles+{STAGES * stage_bytes}; mad.lo.u32 %out, %group, {out_bytes}, %out;
    mad.lo.u32 %x, %block, {2 * TILES}, %group; mad.wide.u32 %c, %x, {out_bytes}, %c;
    tile: mov.u32 %k, 0;
    consume: {_stage("%n")}
    {WAIT_FULL}
    mov.u32 %at, tiles; mad.lo.u32 %at, %slot, {stage_bytes}, %at; setp.ne.u32 %keep, %k, 0;
    mad.lo.u32 %x, %group, {A_BYTES // 2}, %at; bfe.u32 %x, %x, 4, 14; cvt.u64.u32 %da, %x;
    add.u32 %x, %at, {A_BYTES}; bfe.u32 %x, %x, 4, 14; cvt.u64.u32 %db, %x;
    or.b64 %da, %da, 0x4000004000010000; or.b64 %db, %db, 0x4000004000010000;
    wgmma.fence.sync.aligned;
    {products}
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 1;
    @!%keep bra next;
    {release}
    next: mov.u32 %held, %empty; add.u32 %n, %n, 1; add.u32 %k, %k, 1;
    setp.lt.u32 %p, %k, {steps}; @%p bra consume;
    wgmma.wait_group.sync.aligned 0;
    {release}

    cp.async.bulk.wait_group.read 0;
    add.u32 %k, %group, 1; bar.sync %k, 128; mad.lo.u32 %x, %t, 4, %out;
    {stores}
    fence.proxy.async.shared::cta; bar.sync %k, 128;
    @%leads cp.async.bulk.global.shared::cta.bulk_group [%c], [%out], {out_bytes};
    cp.async.bulk.commit_group; add.u64 %c, %c, {2 * out_bytes};
    setp.lt.u32 %p, %n, {TILES * steps}; @%p bra tile;
    cp.async.bulk.wait_group 0;
    end: {CLUSTER_SYNC if cluster > 1 else ""} ret; }}"""


def _swizzled(tiles):
    chunks = tiles.reshape(-1, 8, 8, 8)
    row = np.arange(8)[:, None]
    return np.ascontiguousarray(chunks[:, row, np.arange(8) ^ row], np.float16)


def multiply(device, changes=(), *, columns=8, steps=3, cluster=1, blocks=None, most=4):
    """Run it with (old, new) texts replaced, on integers up to `most`, and check the result."""
    ptx, blocks, random = (
        source(columns, steps, cluster),
        blocks or cluster,
        np.random.default_rng(0),
    )
    for old, new in changes:
        assert old in ptx, old
        ptx = ptx.replace(old, new)
    a = random.integers(1, most + 1, (blocks, TILES, steps, ROWS, DEPTH))
    b = random.integers(1, most + 1, (TILES, steps, columns, DEPTH))
    c = np.zeros((blocks, TILES, ROWS // 64, columns // 2, 128), np.float32)
    options = {"shared_bytes": STAGES * (A_BYTES + 2 * columns * DEPTH) + 4 * ROWS * columns}
    options["cluster"] = cluster
    case = Case("pipeline", ptx, (_swizzled(a), _swizzled(b), c), blocks, 384, options)
    (result,) = case.run(device).values()

    product = (a.astype(float) @ b.swapaxes(-1, -2)).sum(axis=2).reshape(*c.shape[:3], 64, columns)
    i, t = np.arange(columns // 2)[:, None], np.arange(128)
    rows = t // 32 * 16 + t % 32 // 4 + i // 2 % 2 * 8
    np.testing.assert_array_equal(result, product[..., rows, i // 4 * 8 + t % 4 * 2 + i % 2])

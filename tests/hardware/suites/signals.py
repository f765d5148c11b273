"""mbarriers, clusters, and queries of addresses and of the launch."""

from tests.hardware.blocks import (
    CLUSTER_SYNC,
    COMPLETE_TX,
    case_of,
    counting,
    dump,
    expect,
    fill,
    names,
    report,
    wait,
    zeros,
)

_NEXT_RANK = """mov.u32 %r0, %cluster_ctarank; add.u32 %r0, %r0, 1; and.b32 %r0, %r0, 3;
    mad.lo.u32 %r1, %t, 16, %s; mapa.shared::cluster.u32 %r1, %r1, %r0;
    mapa.shared::cluster.u32 %r2, %bar, %r0;"""
_STEPS = {
    "counts": ("arrive %d0, B", "arrive.noComplete %d0, B, 2", "arrive %d0, B, 2", "arrive %d0, B"),
    "drops": ("arrive_drop %d0, B, 2", "arrive %d0, B, 3", "arrive %d0, B, 2", "arrive %d0, B"),
    "bytes": (
        *("arrive.expect_tx %d0, B, 48", "arrive %d0, B, 4", "complete_tx B, 16"),
        *("complete_tx B, 32", "complete_tx B, 8", "arrive %d0, B, 5", "expect_tx B, 8"),
    ),
}


def _phases(name, steps):
    """One thread takes steps on a barrier of five, and tests it in three ways after each."""
    lines, results = ["mbarrier.init.shared.b64 [%bar+8], 5;"], iter(names(1, 3 * len(steps) + 1))
    for step in steps:
        lines.append(f"mbarrier.{step.replace(' ', '.shared.b64 ', 1).replace('B', '[%bar+8]')};")
        for parity, operand in ((".parity", 0), (".parity", 1), ("", "%d0")):
            lines.append(f"mbarrier.test_wait{parity}.shared.b64 %p0, [%bar+8], {operand};")
            lines.append(f"selp.u32 {next(results)}, 1, 0, %p0;")
    lines.append("mbarrier.arrive.noComplete.shared.b64 %d0, [%bar+8], 1;")
    lines.append(f"mbarrier.pending_count.b64 {next(results)}, %d0;")
    count = 3 * len(steps) + 1
    return case_of(name, "\n".join(lines) + report(*names(1, count)), zeros(count), block=1)


def _queries(name, lines, **config):
    """Each line sets %r0, or %p0."""
    body = []
    for line, result in zip(lines, names(1, len(lines)), strict=True):
        body.append(
            f"{line}; {'selp.u32 %r0, 1, 0, %p0;' * ('%p0' in line)} mov.u32 {result}, %r0;"
        )
    threads = config.get("grid", 1) * config["block"]
    body.append(report(*names(1, len(lines))))
    return case_of(name, "\n".join(body), zeros(threads, len(lines)), **config)


def cases(wide):
    for name, steps in _STEPS.items():
        yield _phases(name, steps)
    config = {"grid": 8, "block": 32, "cluster": 4}
    for name, action in {
        "load": "ld.shared::cluster.b32 %r3, [%r1]; " + CLUSTER_SYNC + "st.shared.b32 [%r4], %r3;",
        "store": "st.shared::cluster.v2.b32 [%r1], {%i, %r0};",
        "generic": "cvt.u64.u32 %d0, %r4; cvta.shared.u64 %d0, %d0; mapa.u64 %d0, %d0, %r0; "
        "red.add.u32 [%d0+4], %i;",
        "atomic": "atom.shared::cluster.max.u32 %r3, [%r1], %i; st.shared.b32 [%r4+8], %r3;",
        "st.async": f"{expect(512)} st.async.shared::cluster.{COMPLETE_TX}.v4.b32 [%r1], "
        f"{{%i, %t, %b, %r0}}, [%r2]; {wait()}",
        "red.async": f"{expect(128)} red.async.relaxed.cluster.shared::cluster.{COMPLETE_TX}"
        f".add.u32 [%r1], %i, [%r2]; {wait()}",
        "arrive": f"st.shared::cluster.b32 [%r1], %i; bar.sync 0; "
        f"@%first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2]; {wait()} "
        "ld.shared.b32 %r3, [%r4]; st.shared.b32 [%r4+4], %r3;",
    }.items():
        start = f"{fill(512)} {_NEXT_RANK} mad.lo.u32 %r4, %t, 16, %s; {CLUSTER_SYNC}"
        body = f"{start} {action} {CLUSTER_SYNC} {dump(512)}"
        yield case_of(f"remote {name}", body, counting(8 * 512), zeros(8, 128), **config)

    pointers = {
        "global": "mov.u64 %d0, %out",
        "shared": "cvta.shared.u64 %d0, smem",
        "remote": "cvta.shared.u64 %d0, smem; mapa.u64 %d0, %d0, 1",
        "local": "{ .local .b32 own; cvta.local.u64 %d0, own; }  mov.u64 %d0, %d0",
        "param": "cvta.param.u64 %d0, a0",
    }
    spaces = "global", "shared", "shared::cluster", "local"
    lines = [f"{at}; isspacep.{space} %p0, %d0" for at in pointers.values() for space in spaces]
    lines += [
        "getctarank.shared::cluster.u32 %r0, %s",
        f"{pointers['remote']}; getctarank.u64 %r0, %d0",
    ]
    yield _queries("spaces", lines, grid=4, block=1, cluster=2)
    specials = "tid.w ntid.w ctaid.w nctaid.w cluster_nctarank cluster_ctarank clusterid.x"
    lines = [f"mov.u32 %r0, %{name}" for name in specials.split()]
    lines.append("mov.pred %p0, %is_explicit_cluster")
    yield _queries("specials in a cluster", lines, grid=4, block=1, cluster=2)
    specials = "begin end cap 0 1"
    lines += [f"mov.u32 %r0, %reserved_smem_offset_{name}" for name in specials.split()]
    lines += [f"mov.u32 %r0, %{name}_smem_size" for name in ("total", "aggr")]
    yield _queries("specials", lines, grid=2, block=1)
    masks = "shr.u32 %r0, %t, 3; shl.b32 %r0, %r0, 3; shl.b32 %r0, 0xff, %r0"
    lines = ["elect.sync _|%p0, -1", "elect.sync %r0|%p1, -1", f"{masks}; elect.sync %r0|%p1, %r0"]
    yield _queries("elect", lines, block=32)

"""Asynchronous copies and reductions of plain ranges of memory."""

from kaio.ir import Type
from tests.hardware.blocks import (
    CLUSTER_SYNC,
    COMPLETE_TX,
    case_of,
    counting,
    dump,
    expect,
    fill,
    wait,
    zeros,
)
from tests.hardware.case import Random
from tests.hardware.operands import operands

_REDUCTIONS = {
    "and or xor": "b32 b64",
    "add": "u32 s32 u64 f32 f64 noftz.f16 noftz.bf16",
    "inc dec": "u32",
    "min max": "u32 s32 u64 s64 f16 bf16",
}
_FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def reduction_operands(name, element, nbytes=512):
    random, size = Random(name), Type(element).bits // 8
    return [operands(random, element, nbytes // size, 2).astype(f"u{size}") for _ in "ab"]


def _small_copies():
    for nbytes in (4, 8, 16):
        places = f"mad.lo.u32 %r0, %t, {nbytes}, %s; mad.wide.u32 %d0, %t, {nbytes}, %a1;"
        places += f"rem.u32 %r1, %t, {nbytes + 1}; setp.lt.u32 %p0, %r1, 3;"
        for extent in ("", ", %r1", ", %p0"):
            copy = f"cp.async.ca.shared.global [%r0], [%d0], {nbytes}{extent};"
            body = f"{fill(512)} {places} {copy} cp.async.wait_all; {dump(512)}"
            yield case_of(copy, body, ~zeros(128), counting(512), zeros(128), block=32)
    tracked = f"""@%first mbarrier.init.shared.b64 [%bar+8], 64; bar.sync 0; {places}
    cp.async.cg.shared.global [%r0], [%d0], 16;
    cp.async.mbarrier.arrive.shared.b64 [%bar+8]; mbarrier.arrive.shared.b64 _, [%bar+8];
    cp.async.mbarrier.arrive.noinc.shared.b64 [%bar+8]; {wait(0, "%bar+8")} {dump(512)}"""
    yield case_of("tracked by an mbarrier", tracked, zeros(1), counting(512), zeros(128), block=32)


def _in_clusters():
    data, results = counting(4 * 512), zeros(4, 128)
    config = {"grid": 4, "cluster": 2}
    load = f"cp.async.bulk.shared::cluster.global.{COMPLETE_TX}"
    body = f"""{expect(512)} mov.u32 %r0, %cluster_ctarank; mad.lo.u32 %r0, %r0, 256, %s;
    mad.wide.u32 %d0, %b, 512, %a0; mov.b16 %h0, 3;
    @%first {load}.multicast::cluster [%r0], [%d0], 256, [%bar], %h0; {wait()} {dump(512)}"""
    yield case_of("multicast", body, data, results, **config)
    for how in ("", "add.u64", "xor.b32", "inc.u32", "min.s32"):
        opcode = "cp.reduce.async.bulk" if how else "cp.async.bulk"
        mnemonic = f"{opcode}.shared::cluster.shared::cta.{COMPLETE_TX}.{how}".rstrip(".")
        body = f"""{fill(512)} {expect(256)} {CLUSTER_SYNC}
        mov.u32 %r0, %cluster_ctarank; xor.b32 %r0, %r0, 1;
        mapa.shared::cluster.u32 %r1, %s, %r0; mapa.shared::cluster.u32 %r2, %bar, %r0;
        @%first {mnemonic} [%r1+256], [%s], 256, [%r2]; {wait()} {dump(512)}"""
        yield case_of(mnemonic, body, data, results, **config)


def cases(wide):
    yield from _small_copies()
    yield from _in_clusters()
    there_and_back = f"""{expect(512)}
    @%first cp.async.bulk.shared::cta.global.{COMPLETE_TX} [%s+16], [%a0+32], 512, [%bar]; {wait()}
    @%first cp.async.bulk.global.shared::cta.bulk_group [%out+48], [%s+32], 400; {_FINISH}"""
    yield case_of("there and back", there_and_back, counting(1024), zeros(128))
    for ops, types in _REDUCTIONS.items():
        for how in (f"{op}.{type_}" for op in ops.split() for type_ in types.split()):
            reduce = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{how}"
            nbytes = 8192 if wide else 512
            body = f"{fill(nbytes)} @%first {reduce} [%out], [%s], {nbytes}; {_FINISH}"
            yield case_of(reduce, body, *reduction_operands(how, how.split(".")[-1], nbytes))

"""Atomics on vectors and on 128 bits."""

from tests.hardware.blocks import case_of, counting, names, report, vector, zeros
from tests.hardware.suites.copies import reduction_operands

_PLACES = "mad.wide.u32 %d0, %t, 16, %a0; mad.wide.u32 %d1, %t, 16, %a1;"


def cases(wide):
    held, threads = vector(names(1, 4)), 512 if wide else 32
    for how in (
        "add.v4.f32",
        *(f"{op}.noftz.v4.{half}x2" for op in ("add", "min", "max") for half in ("f16", "bf16")),
    ):
        body = f"{_PLACES} ld.global.v4.b32 {held}, [%d0]; atom.global.{how} {held}, [%d1], {held};"
        arrays = reduction_operands(how, how.split(".")[-1].removesuffix("x2"), 16 * threads)
        results = zeros(threads, 4)
        yield case_of(
            how, body + report(*names(1, 4)), *arrays, results, block=threads, outputs=(1, 2)
        )
    other = counting(512)
    other[::12] = 0
    for name, atomic in (("exch", "%q2, [%d1], %q1"), ("cas", "%q2, [%d1], %q0, %q1")):
        body = f"""{_PLACES} ld.global.b128 %q0, [%d0]; cvt.u64.u32 %d2, %t;
        mov.b128 %q1, {{%d2, 77}}; atom.global.{name}.b128 {atomic}; mov.b128 {{%d2, %d3}}, %q2;
        mov.b64 {{%r1, %r2}}, %d2; mov.b64 {{%r3, %r4}}, %d3; {report(*names(1, 4))}"""
        yield case_of(name, body, counting(512), other, zeros(32, 4), block=32, outputs=(1, 2))

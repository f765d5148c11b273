"""Loads, stores and transposes of matrix fragments."""

import itertools

from tests.hardware.blocks import case_of, counting, dump, fill, names, report, vector, zeros

#: Rows in a scrambled order, for two warps.
_ROW = "mul.lo.u32 %r0, %t, 37; and.b32 %r0, %r0, 63; mad.lo.u32 %r0, %r0, 16, %s;"


def cases(wide):
    data = counting(1024)
    for count, trans in itertools.product((1, 2, 4), ("", ".trans")):
        form, held = f"sync.aligned.m8n8.x{count}{trans}.shared.b16", names(1, count)
        body = f"{fill(1024)} {_ROW} ldmatrix.{form} {vector(held)}, [%r0]; {report(*held)}"
        yield case_of(f"ldmatrix.{form}", body, data, zeros(64, count), block=64)
        values = [
            f"mad.lo.u32 {r}, %t, 0x10001, {0x4000_2000 + 0x100_0100 * n};"
            for n, r in enumerate(held)
        ]
        store = f"{' '.join(values)} stmatrix.{form} [%r0], {vector(held)};"
        body = f"{fill(1024)} {_ROW} {store} {dump(1024)}"
        yield case_of(f"stmatrix.{form}", body, data, zeros(256), block=64)
    move = "mad.lo.u32 %r0, %t, 0x20002, 0x10000; movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r0;"
    yield case_of("movmatrix", move + report("%r1"), zeros(64), block=64)

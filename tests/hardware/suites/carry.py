"""The carry flag along chains, across branches and under guards."""

import numpy as np

from tests.hardware.case import Random
from tests.hardware.operands import operands
from tests.hardware.snippets import case_of

_CHAINS = [
    "add.cc.T %t0, %a, %b; addc.cc.T %t1, %c, %d; addc.T %r, %t0, %t1;",
    "sub.cc.T %t0, %a, %b; subc.cc.T %t1, %c, %d; subc.T %r, %t0, %t1;",
    "sub.cc.T %t0, %a, 0; subc.cc.T %t1, %c, 0; subc.T %r, %t1, 0;",
    "sub.cc.T %t0, 0, %a; subc.cc.T %t1, 0, %b; subc.T %r, 0, 0;",
    "add.cc.T %t0, %a, %b; subc.cc.T %t1, %c, %d; addc.T %r, %t1, 0;",
    "mad.lo.cc.T %t0, %a, %b, %c; madc.hi.cc.T %t1, %a, %b, %d; madc.lo.T %r, %c, %d, %t1;",
    "add.cc.T %t0, %a, %b; add.T %t1, %c, %d; addc.T %t2, %t1, 0; addc.T %r, %t2, 0;",
    "add.cc.T %t0, %a, %b; setp.lt.T %p, %c, %d; @%p add.cc.T %t1, %c, %d; addc.T %r, 0, 0;",
    "add.cc.T %t0, %a, %b; mov.T %r, 7; setp.lt.T %p, %c, %d; @%p addc.T %r, 0, 0;",
    "add.cc.T %t0, %a, %b; setp.lt.T %p, %c, %d; @%p bra on; sub.cc.T %t1, %a, %c;"
    " on: addc.T %r, 0, 0;",
    "add.cc.T %r, %a, %b; and.B %t0, %c, 7; again: addc.cc.T %r, %r, %d;"
    " setp.ne.T %p, %t0, 0; sub.T %t0, %t0, 1; @%p bra again;",
]


def cases(wide):
    for bits in (32, 64):
        random, count = Random(f"carry {bits}"), 1024 if wide else 128
        sources = np.stack([operands(random, f"u{bits}", count, 2) for _ in "abcd"])
        chains = [c.replace(".T", f".u{bits}").replace(".B", f".b{bits}") for c in _CHAINS]
        yield case_of(f"{bits} bits", chains, sources.astype(f"u{bits // 8}"))

"""The floating-point arithmetic of atomics, which memory and multiprocessors each do their way."""

import numpy as np

from kaio.ir import Type
from tests.hardware.case import Random
from tests.hardware.operands import operands
from tests.hardware.snippets import case_of


def _snippets(name, bits):
    add = f"add.noftz.{name}" if "16" in name else f"add.{name}"
    for space, at in (("global", "[%to]"), ("shared", "[%own]")):
        before, after = f"st.{space}.b{bits} {at}, %a;", f"ld.volatile.{space}.b{bits} %r, {at};"
        yield f"{before} red.{space}.{add} {at}, %b; {after}"
        yield f"{before} atom.{space}.{add} %t0, {at}, %b; {after} xor.b{bits} %r, %r, %t0;"


def cases(wide):
    for name in ("f16", "bf16", "f16x2", "bf16x2", "f32", "f64"):
        random, bits = Random(f"atomic sums {name}"), Type(name).bits
        sources = np.stack([operands(random, name, 1024 if wide else 256, 2) for _ in "abcd"])
        yield case_of(name, list(_snippets(name, bits)), sources.astype(f"u{bits // 8}"))

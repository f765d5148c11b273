"""Products and sums without a rounding modifier, which ptxas may fuse."""

from kaio.ir import Type
from tests.hardware.case import Random
from tests.hardware.operands import floats
from tests.hardware.snippets import case_of

_PRODUCT = "mul.T %t0, %a, %b; "
_AFTER_PRODUCT = [
    "add.T %r, %t0, %c;",
    "sub.T %r, %t0, %c;",
    "sub.T %r, %c, %t0;",
    "add.rn.T %r, %t0, %c;",
    "add.T %r, %t0, %t0;",
    "mov.B %a, %d; add.T %r, %t0, %c;",
    "mov.B %t1, %t0; add.T %r, %t1, %c;",
    "neg.T %t1, %t0; add.T %r, %t1, %c;",
    "abs.T %t1, %t0; add.T %r, %t1, %c;",
    "add.T %t0, %t0, %c; add.T %r, %t0, %d;",
    "mul.T %t1, %c, %d; add.T %r, %t1, %t0;",
    "mul.T %t1, %c, %d; sub.T %r, %t0, %t1;",
    "add.T %t1, %t0, %c; add.T %r, %t0, %t1;",
    "add.T %t1, %t0, %c; mul.T %r, %t0, %t1;",
    "bar.sync 0; add.T %r, %t0, %c;",
    "mov.B %r, %d; setp.lt.u32 %p, %i, 40; @%p add.T %r, %t0, %c;",
    "setp.lt.u32 %p, %i, 40; @%p mov.B %t0, %d; add.T %r, %t0, %c;",
    "setp.gt.u32 %p, %i, 2000; @%p ret; add.T %r, %t0, %c;",
    "setp.lt.u32 %p, %i, 40; @%p st.volatile.shared.B [%own], %d; add.T %r, %t0, %c;",
    "setp.lt.u32 %p, %i, 40; @%p mov.B %c, %d; add.T %r, %t0, %c;",
    "membar.cta; add.T %r, %t0, %c;",
    "unused: add.T %r, %t0, %c;",
    "bra on; on: add.T %r, %t0, %c;",
    "mov.B %r, %d; setp.lt.u32 %p, %i, 40; @%p bra on; add.T %r, %t0, %c; on:",
    "add.T %r, %t0, %c; st.volatile.shared.B [%own], %t0;",
    "add.T %r, %t0, %c; mul.T %t1, %t0, %d; mul.T %t2, %t1, %d;",
    "fma.rn.T %r, %c, %d, %t0;",
    "add.T %t1, %t0, %c; add.T %t2, %t0, %d; xor.B %r, %t1, %t2;",
    "add.T %t1, %t0, %c; mul.T %t2, %a, %b; xor.B %r, %t1, %t2;",
    "mul.T %t1, %c, %d; add.T %t2, %t1, %t0; xor.B %r, %t2, %t1;",
    "mul.T %t1, %c, %d; add.T %t2, %t1, %t0; add.T %t3, %t0, %a; xor.B %r, %t2, %t3;",
    "mul.T %t1, %c, %d; add.T %t2, %t1, %t0; add.T %t3, %t1, %a; xor.B %r, %t2, %t3;",
    "setp.lt.u32 %p, %i, 40; @%p add.T %t0, %t0, %c; mov.B %r, %t0;",
    "mov.B %r, %c; { .reg .b32 %n; and.b32 %n, %i, 3;"
    " again: add.T %r, %t0, %r; sub.s32 %n, %n, 1; setp.gt.s32 %p, %n, 0; @%p bra again; }",
    "mov.B %r, %c; { .reg .b32 %n; and.b32 %n, %i, 3; again: mul.T %t0, %r, %b;"
    " add.T %r, %t0, %a; sub.s32 %n, %n, 1; setp.gt.s32 %p, %n, 0; @%p bra again; }",
]
_F32_ONLY = [
    "mul.rn.T %t0, %a, %b; add.T %r, %t0, %c;",
    "mul.ftz.T %t0, %a, %b; add.T %r, %t0, %c;",
    "mul.ftz.T %t0, %a, %b; add.ftz.T %r, %t0, %c;",
    "mul.sat.T %t0, %a, %b; add.T %r, %t0, %c;",
    "mul.T %t0, %a, %b; add.sat.T %r, %t0, %c;",
    "mul.T %t0, %a, 0f3FA12345; sub.T %r, 0f3F812345, %t0;",
    "mul.T %t0, %a, %b; sub.T %r, %t0, 0f3F812345;",
    "mul.T %t0, 0f3FA12345, 0f3F812345; add.T %r, %t0, %c;",
    "mov.T %t1, 0f3FA12345; mul.T %t0, %t1, %t1; add.T %r, %t0, %c;",
    "mul.T %t0, %a, %b; add.rz.T %r, %t0, %c;",
    "mul.T %t0, %a, %b; div.rn.T %t1, %c, %d; add.T %r, %t0, %t1;",
    "mul.T %t0, %a, %b; div.u32 %t1, %c, %d; add.T %t2, %t0, %c; xor.B %r, %t1, %t2;",
    "mul.T %t0, %a, %b; div.s32 %t1, %c, %d; add.T %t2, %t0, %c; xor.B %r, %t1, %t2;",
    "mul.T %t0, %a, %b; rem.s32 %t1, %c, 77; add.T %t2, %t0, %c; xor.B %r, %t1, %t2;",
    "mul.T %t0, %a, %b; div.s32 %t1, %c, 8; add.T %t2, %t0, %c; xor.B %r, %t1, %t2;",
    "mul.ftz.T %t0, %a, %b; neg.T %t1, %t0; add.ftz.T %r, %t1, %c;",
    "mul.ftz.T %t0, %a, %b; neg.ftz.T %t1, %t0; add.ftz.T %r, %t1, %c;",
    "mul.T %t0, %a, %b; neg.ftz.T %t1, %t0; add.T %r, %t1, %c;",
    "mul.T %t0, %a, %b; rcp.rn.T %t1, %c; add.T %r, %t0, %t1;",
    "mul.T %t0, %a, %b; abs.T %t1, %c; sqrt.rn.T %t1, %t1; add.T %r, %t0, %t1;",
    "mul.T %t0, %a, %b; shfl.sync.bfly.b32 %t1, %c, 1, 31, -1; add.T %r, %t0, %t1;",
    "mul.T %t0, %a, %b; shfl.sync.bfly.b32 %t1, %t0, 1, 31, -1; add.T %r, %t0, %t1;",
]


def _expression(random):
    """Return random arithmetic in which every value is used, and many twice."""
    values, lines, unused = ["%a", "%b", "%c", "%d"], [], set()
    for n in range(8):
        opcode = random.choice(["mul", "mul", "add", "add", "sub"], 1)[0]
        first = int(random.integers(0, len(values), 1)[0])
        second = (first + int(random.integers(1, len(values), 1)[0])) % len(values)
        lines.append(f"{opcode}.T %t{n}, {values[first]}, {values[second]};")
        unused = unused - {values[first], values[second]} | {f"%t{n}"}
        values.append(f"%t{n}")
    lines.append("mov.B %r, 0;")
    return " ".join(lines + [f"xor.B %r, %r, {name};" for name in sorted(unused)])


def cases(wide):
    for name in ("f32", "f64", "f16", "bf16", "f16x2", "bf16x2"):
        random, element = Random(f"contraction {name}"), name.removesuffix("x2")
        bits = Type(name).bits
        sources = floats(random, element, (4, 64), -1, 0)
        if element != name:
            sources |= floats(random, element, (4, 64), -1, 0) << 16
        snippets = [_PRODUCT + rest for rest in _AFTER_PRODUCT] + _F32_ONLY * (name == "f32")
        snippets += [_expression(random) for _ in range(200 if wide else 8)]
        snippets = [s.replace(".T", f".{name}").replace(".B", f".b{bits}") for s in snippets]
        for at in range(0, len(snippets), 40):
            yield case_of(f"{name} {at}", snippets[at : at + 40], sources.astype(f"u{bits // 8}"))

"""Every dense mma.sync. Each warp has its own range of magnitudes, and some have edge cases."""

import numpy as np

from kaio.ir.isa import _mma
from tests.hardware.case import HEADER, Case, Random
from tests.hardware.operands import FORMATS, edges, floats, operands
from tests.ir.forms import forms_of

#: The exponents of the factors and of the accumulators, in units of the format's own range.
_MAGNITUDES = [
    ((-0.02, 0.02), (0, 0.05)),
    ((-0.3, 0.3), (-0.5, 0.5)),
    ((-1, -0.4), (-1, -0.9)),
    ((-0.6, -0.45), (-1, -0.95)),
    ((0.4, 0.5), (0.9, 1)),
    ((-1, 0.5), (-1, 1)),
]


def _float_warp(random, name, warp, shape, is_sum):
    bias = 2 ** (FORMATS[name][0] - 1) - 1
    lowest, highest = _MAGNITUDES[warp % len(_MAGNITUDES)][is_sum]
    values = floats(random, name, shape, int(lowest * bias) - 1, int(highest * bias) + 1)
    if warp % 4 == 1:
        values = np.where(random.bits(shape, 5) == 0, random.choice(edges(name), shape), values)
    if warp % 5 == 3:
        zeros = random.choice(edges(name)[:2], shape)
        values = np.where(random.bits(shape, 1 if warp % 2 else 5) != 0, zeros, values)
    return values


def _fragment(random, form, matrix, spec, warps):
    """Return the bytes of each thread's registers."""
    name = {"tf32": "f32"}.get(form.modifiers[matrix], form.modifiers[matrix])
    if name not in FORMATS:
        count = 32 * warps * spec.count
        words = operands(random, "s32", count, 2) if matrix == "C" else random.bits(count)
        return words.astype(np.uint32).view(np.uint8)
    size = (1 + sum(FORMATS[name])) // 8
    shape = 32, spec.count * spec.type.bits // 8 // size
    each = [_float_warp(random, name, warp, shape, matrix == "C") for warp in range(warps)]
    return np.concatenate(each).astype(f"u{size}").ravel().view(np.uint8)


def _kernel(form):
    loads, vectors, stores = [], [], []
    for matrix, spec in zip("DABC", form.operands, strict=True):
        bits, names = spec.type.bits, [f"%{matrix}{n}" for n in range(spec.count)]
        loads.append(f".reg .b{bits} {', '.join(names)}; ld.param.u64 %at, [{matrix}];")
        loads.append(f"mad.wide.u32 %at, %i, {spec.count * bits // 8}, %at;")
        if spec.writes:
            loads.append("mov.b64 %to, %at;")
            stores = [f"st.b{bits} [%to+{n * bits // 8}], {x};" for n, x in enumerate(names)]
        else:
            loads += [f"ld.b{bits} {x}, [%at+{n * bits // 8}];" for n, x in enumerate(names)]
        vectors.append(f"{{{', '.join(names)}}}")
    return "\n".join(
        [
            HEADER,
            ".entry k(.param .u64 A, .param .u64 B, .param .u64 C, .param .u64 D) {",
            ".reg .b32 %i, %block; .reg .b64 %at, %to;",
            "mov.u32 %i, %tid.x; mov.u32 %block, %ctaid.x; mad.lo.u32 %i, %block, 32, %i;",
            *loads,
            f"{form.mnemonic} {', '.join(vectors)};",
            *stores,
            "}",
        ]
    )


def cases(wide):
    for form in (form for row in _mma.ROWS for form in forms_of(row)):
        random, (result, *specs) = Random(form.mnemonic), form.operands
        warps = 120 if wide else 1 if form.modifiers["D"] == "s32" else len(_MAGNITUDES)
        sources = [_fragment(random, form, *pair, warps) for pair in zip("ABC", specs, strict=True)]
        size = int(form.modifiers["D"][1:]) // 8
        results = np.zeros(32 * warps * result.count * result.type.bits // 8 // size, f"u{size}")
        yield Case(form.mnemonic, _kernel(form), [*sources, results], warps)

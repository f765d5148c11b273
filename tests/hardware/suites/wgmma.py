"""A warpgroup's multiplications: every type, and descriptors with every layout."""

import itertools

import numpy as np

from tests.hardware.blocks import SHARED_BYTES, case_of, fill, names, report, vector, zeros
from tests.hardware.case import Random
from tests.hardware.operands import FORMATS

_DEPTHS = {"f16": 16, "bf16": 16, "tf32": 8, "e4m3": 32, "e5m2": 32, "s8": 32, "u8": 32, "b1": 256}
_KINDS = [
    *("f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32"),
    *("f32.e4m3.e4m3", "f32.e5m2.e4m3", "f16.e4m3.e5m2"),
    *("s32.s8.s8", "s32.u8.s8.satfinite", "s32.b1.b1.and.popc"),
]


def _words(random, element, count):
    """Floats are between 1/8 and 4 in size."""
    if element not in FORMATS:
        return random.bits(count, 32).astype(np.uint32)
    exponent, fraction = FORMATS["f32" if element == "tf32" else element]
    size = (1 + exponent + fraction) // 8
    count *= 4 // size
    exponents = random.integers(-3, 2, count) + (1 << exponent - 1) - 1
    heads = (random.integers(0, 2, count) << exponent | exponents).astype(np.uint64)
    return (heads << fraction | random.bits(count, fraction)).astype(f"u{size}").view(np.uint32)


def _descriptor(random, register, half, swizzle, phase):
    """A has the first half of shared memory, and B the second."""
    start = half * SHARED_BYTES // 2 + int(random.choice([0, 32, 1024, 1024 + 96], ()))
    leading, stride = random.choice([128, 256, 512, 1024], 2).tolist()
    fields = leading >> 4 << 16 | stride >> 4 << 32 | phase << 49 | swizzle << 62
    return f"""add.u32 %r0, %s, {start + 128 * phase}; bfe.u32 %r0, %r0, 4, 14;
    cvt.u64.u32 {register}, %r0; or.b64 {register}, {register}, {fields:#x};"""


def _case(wide, kind, n, swizzle=1, held=False, trans=(0, 0), scales=(1, 1, 1), phase=0):
    name = f"{kind} n{n} swizzle {swizzle}+{phase} held {held} trans {trans} scales {scales}"
    random, (d, a, b, *_) = Random(name), kind.split(".")
    shared = np.concatenate([_words(random, element, SHARED_BYTES // 8) for element in (a, b)])
    sums, factors = names(10, n // (4 if d == "f16" else 2)), names(4, 4)
    own = np.stack([_words(random, d if r in sums else a, 128) for r in factors + sums])
    loads = [f"ld.global.b32 {r}, [%d0+{512 * at}];" for at, r in enumerate(factors + sums)]
    operands = [vector(sums), vector(factors) if held else "%d1", "%d2", "%p0"]
    operands += map(str, scales[1:] * (d != "s32") + trans[held:] * (_DEPTHS[a] == 16))
    # The tests keep a checksum of each thread's sums.
    folds = [] if wide else [f"mad.lo.u32 %r10, %r10, 31, {each};" for each in sums[1:]]
    results = sums if wide else sums[:1]
    body = f"""{fill(SHARED_BYTES)} mad.wide.u32 %d0, %t, 4, %a1; {" ".join(loads)}
    {_descriptor(random, "%d1", 0, swizzle, phase)} {_descriptor(random, "%d2", 1, swizzle, phase)}
    setp.ne.u32 %p0, {scales[0]}, 0; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n{n}k{_DEPTHS[a]}.{kind} {", ".join(operands)};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    {" ".join(folds)} {report(*results)}"""
    return case_of(name, body, shared, own, zeros(128, len(results)))


def cases(wide):
    for kind, held in itertools.product(_KINDS, (False, True)):
        yield _case(wide, kind, 24, held=held)
    for swizzle, trans in itertools.product(range(4), ((0, 0), (1, 1))):
        yield _case(wide, _KINDS[0], 96, swizzle, trans=trans)
        yield _case(wide, _KINDS[2], 16, swizzle, trans=trans, phase=3)
    for swizzle, kind in itertools.product((0, 2, 3), (_KINDS[3], _KINDS[7])):
        yield _case(wide, kind, 16, swizzle)
    for scales in ((0, 1, 1), (1, -1, 1), (1, 1, -1), (0, -1, -1)):
        yield _case(wide, _KINDS[0], 8, held=scales[1] < 0, trans=(0, 1), scales=scales)

"""Copies of boxes of tensors, with maps that the kernel makes, whose bytes are results too."""

import math

import numpy as np

from tests.hardware.blocks import COMPLETE_TX, case_of, counting, dump, expect, fill, wait, zeros
from tests.hardware.suites.copies import reduction_operands

_TYPES = "u8 u16 u32 s32 u64 s64 f16 f32 f32.ftz f64 bf16 tf32 tf32.ftz"
_SIZES = dict(zip(_TYPES.split(), (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4), strict=True))
_BOX_BYTES = 2048
_FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def _strides(element, shape):
    row = -(-shape[0] * _SIZES[element] // 16) * 16
    return [row * math.prod(shape[1:axis]) for axis in range(1, len(shape) + 1)]


def _make_map(element, shape, box, steps, swizzle, nan):
    """Put a map of the tensor %a1 in %a2, and its fields but the address in %a3."""
    fields = [
        "global_address.shared::cta.b1024.b64 [%r0], %a1",
        *(
            f"{name}.shared::cta.b1024.b32 [%r0], {value}"
            for name, value in (
                ("rank", len(shape) - 1),
                ("elemtype", _TYPES.split().index(element)),
                ("interleave_layout", 0),
                ("swizzle_mode", swizzle),
                ("fill_mode", int(nan)),
            )
        ),
    ]
    for name, values in (
        ("global_dim.b32", shape),
        ("box_dim.b32", box),
        ("element_stride.b32", steps or [1] * len(shape)),
        ("global_stride.b64", _strides(element, shape)[:-1]),
    ):
        name = name.replace(".", ".shared::cta.b1024.")
        fields += [f"{name} [%r0], {axis}, {value}" for axis, value in enumerate(values)]
    return f"""add.u32 %r0, %s, 8192; mad.lo.u32 %r1, %t, 4, %r0; st.shared.b32 [%r1], 0;
    bar.sync 0; {" ".join(f"@%first tensormap.replace.tile.{field};" for field in fields)}
    bar.sync 0;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [%a2], [%r0], 128;
    fence.proxy.tensormap::generic.acquire.gpu [%a2], 128; bar.sync 0;
    ld.shared.b32 %r2, [%r1]; mad.wide.u32 %d0, %t, 4, %a3; setp.gt.u32 %p0, %t, 1;
    @%p0 st.global.b32 [%d0], %r2;"""


def _case(action, element, shape, box, corner, steps=(), swizzle=0, nan=False):
    name = f"{action} {element} {shape} box {box} at {corner} by {steps} swizzle {swizzle} {nan}"
    nbytes, rank = _strides(element, shape)[-1], len(shape)
    shared, tensor = ~counting(_BOX_BYTES), counting(nbytes)
    if action not in ("load", "store") or "tf32" in element:
        plain = element.removesuffix(".ftz").replace("tf32", "f32")
        shared = reduction_operands(name, plain, _BOX_BYTES)[0]
        tensor = reduction_operands(name, plain, nbytes)[1]
    place = f"[%a2, {{{', '.join(map(str, corner))}}}]"
    if action == "load":
        counts = [-(-size // step) for size, step in zip(box, steps or [1] * rank, strict=True)]
        load = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.{COMPLETE_TX}"
        copy = (
            f"{expect(math.prod(counts) * _SIZES[element])} @%first {load} [%s], {place}, [%bar];"
        )
        copy += wait() + dump(_BOX_BYTES)
    else:
        opcode, op = ("cp", "") if action == "store" else ("cp.reduce", f".{action}")
        store = f"{opcode}.async.bulk.tensor.{rank}d.global.shared::cta{op}.bulk_group"
        copy = f"@%first {store} {place}, [%s]; {_FINISH}"
    body = fill(_BOX_BYTES) + _make_map(element, shape, box, steps, swizzle, nan) + copy
    arrays = shared, tensor, zeros(32), zeros(32), np.zeros(_BOX_BYTES // 2, np.uint16)
    return case_of(name, body, *arrays, block=32, outputs=(3, 4 if action == "load" else 1))


def cases(wide):
    for action in ("load", "store"):
        yield _case(action, "u32", (100,), (64,), (48,))
        yield _case(action, "u8", (37, 9), (32, 5), (16, 6))
        yield _case(action, "u16", (24, 7, 5), (16, 4, 3), (16, 2, 3), steps=(1, 2, 2))
        yield _case(action, "f64", (5, 3, 4, 3), (4, 2, 3, 2), (2, 2, 1, 0))
        yield _case(action, "f32", (6, 3, 2, 3, 4), (4, 2, 2, 2, 3), (4, 0, 1, 1, 2))
        for swizzle in (1, 2, 3):
            yield _case(action, "bf16", (72, 20), (8 << swizzle, 16), (24, 7), swizzle=swizzle)
        yield _case(action, "bf16", (72, 20), (16, 12), (24, 7), swizzle=3)
    for element in _TYPES.split():
        yield _case("load", element, (21, 6), (16, 4), (-16, -1), nan="f" in element)
        yield _case("load", element, (21, 6), (16, 4), (16, 3), nan="f" in element)
    for element in ("u32", "s32", "u64", "f16", "bf16", "f32", "f32.ftz", "f64", "tf32"):
        yield _case("add", element, (40, 8), (32, 8), (16, 0))
    for action, element in (
        *(("min", "s32"), ("max", "u64"), ("min", "f16"), ("max", "bf16")),
        *(("inc", "u32"), ("dec", "u32"), ("and", "u32"), ("or", "u64"), ("xor", "u32")),
    ):
        yield _case(action, element, (40, 8), (32, 8), (16, 0))

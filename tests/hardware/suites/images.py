"""Copies with the tensor maps that only a driver can make: im2col, and interleaved."""

import math
from typing import NamedTuple

import numpy as np

from kaio.sim._semantics._async_copies import _tensor_map
from tests.hardware.blocks import (
    COMPLETE_TX,
    case_of,
    counting,
    dump,
    expect,
    fill,
    vector,
    wait,
    zeros,
)

_BOX_BYTES = 4096


class Map(NamedTuple):
    """A tensor of u16. The box of an im2col map is its channels and its pixels."""

    shape: tuple
    box: tuple
    steps: tuple = (1,) * 5
    lower: tuple = ()
    upper: tuple = ()
    interleave: int = 0
    swizzle: int = 0

    @property
    def strides(self):
        first = 16 * self.interleave or 2
        return [first * math.prod(self.shape[:axis]) for axis in range(1, len(self.shape) + 1)]

    def box_bytes(self):
        if self.lower:
            return 2 * math.prod(self.box)
        counts = [-(-size // step) for size, step in zip(self.box, self.steps, strict=False)]
        return 16 * self.interleave * math.prod(counts) // counts[-2]

    def words(self):
        """Return it with the address 0. test_tensor_maps.py holds this to the driver."""
        rank = len(self.shape)
        fields = {
            "rank": [rank - 1],
            "elemtype": [1],
            "interleave_layout": [self.interleave],
            "swizzle_mode": [self.swizzle],
            "global_dim": self.shape,
            "global_stride": self.strides[:-1],
            "element_stride": self.steps[:rank],
            "box_dim": self.box[:1] if self.lower else self.box,
        }
        if self.lower:
            bits = _tensor_map.CORNER_BITS[rank]
            corners = [
                sum(each % (1 << bits) << bits * axis for axis, each in enumerate(corner))
                for corner in (self.lower, self.upper)
            ]
            fields |= {"im2col": [1], "corners": corners, "pixels": self.box[1:]}
        data = bytes(_tensor_map.NBYTES)
        for name, values in fields.items():
            for axis, value in enumerate(values):
                data = _tensor_map.replace(data, name, axis, value)
        return np.frombuffer(data, np.uint32).copy()


_LINES = Map((16, 9, 4), (8, 20), lower=(-1,), upper=(-2,))
_IMAGES = Map((16, 5, 4, 3), (16, 40), lower=(-1, -2), upper=(-1, 0))
_VOLUMES = Map((8, 4, 3, 3, 3), (8, 50), lower=(-1, 0, 1), upper=(0, -1, 1))
#: Each has a map, a start, and for a load the offsets of im2col.
COPIES = [
    (_LINES, (8, 2, 1), (1,)),
    (_LINES._replace(steps=(1, 2, 1)), (0, -1, 2), (0,)),
    (_LINES._replace(steps=(1, 3, 2)), (0, 0, 0), (2,)),
    (_IMAGES, (0, 1, 0, 0), (1, 2)),
    (_IMAGES._replace(steps=(1, 2, 3, 1), swizzle=1), (8, 0, -1, 0), (1, 1)),
    (_VOLUMES, (0, 1, 1, 2, 0), (1, 0, 1)),
    (_LINES._replace(lower=(0,), upper=(0,)), (8, 2, 1), None),
    (_IMAGES._replace(lower=(1, 0), upper=(-1, -1), steps=(1, 2, 1, 1)), (0, 1, 1, 1), None),
    *(
        (tensor, start, offsets)
        for offsets in ((), None)
        for tensor, start in (
            (Map((5, 4, 3), (8, 2, 2), interleave=1), (1, 1, 1)),
            (Map((16, 4, 3, 2), (16, 2, 2, 1), interleave=2, swizzle=1), (3, 1, 1, 1)),
            (Map((16, 4, 3, 2), (8, 3, 2, 2), (2, 2, 1, 1), interleave=1), (3, 1, 1, 0)),
            (Map((6, 3, 3, 2, 2), (8, 2, 2, 2, 2), interleave=1), (1, 2, 0, 1, 0)),
        )
    ),
]


def cases(wide):
    for tensor, start, offsets in COPIES:
        place, opcode = f"[%a2, {vector(map(str, start))}]", f"cp.async.bulk.tensor.{len(start)}d"
        if offsets is None:
            mode = ".im2col_no_offs" * bool(tensor.lower)
            copy = f"""@%first {opcode}.global.shared::cta{mode}.bulk_group {place}, [%s];
            cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
        else:
            held = [f"%h{n}" for n in range(len(offsets))]
            mode, last = (".im2col", f", {vector(held)}") if held else ("", "")
            copy = f"""{" ".join(map("mov.b16 {}, {};".format, held, offsets))}
            {expect(tensor.box_bytes())}
            @%first {opcode}.shared::cluster.global{mode}.{COMPLETE_TX} [%s], {place}, [%bar]{last};
            {wait()} {dump(_BOX_BYTES)}"""
        body = f"""{fill(_BOX_BYTES)}
        @%first tensormap.replace.tile.global_address.global.b1024.b64 [%a2], %a1;
        fence.proxy.tensormap::generic.release.gpu;
        fence.proxy.tensormap::generic.acquire.gpu [%a2], 128; {copy}"""
        data = ~counting(_BOX_BYTES), counting(tensor.strides[-1]), tensor.words()
        outputs = (1 if offsets is None else 3,)
        name = f"{tensor} at {start} + {offsets}"
        yield case_of(name, body, *data, zeros(_BOX_BYTES // 4), block=32, outputs=outputs)

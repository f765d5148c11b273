"""Copies between views with any strides, by a kernel with a thread for each element."""

import functools
import math
import struct
from collections.abc import Callable

from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._backends._backend import LaunchShape
from kaio.runtime._queue._device_state import DeviceState

_THREADS = 256

_KERNEL = """\
.version 6.0
.target sm_70
.address_size 64

.visible .entry copy_strided({params})
{{
    .reg .pred %done;
    .reg .b32 %block, %thread;
    .reg .b64 %rest, %index, %size, %stride, %target, %source, %value;

    mov.u32 %block, %ctaid.x;
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %rest, %thread;
    mad.wide.u32 %rest, %block, {threads}, %rest;
    ld.param.u64 %size, [count];
    setp.ge.u64 %done, %rest, %size;
    @%done ret;
    ld.param.u64 %target, [target];
    ld.param.u64 %source, [source];
{axes}
    ld.global.u{bits} %value, [%source];
    st.global.u{bits} [%target], %value;
    ret;
}}
"""

_AXIS = """\
    ld.param.u64 %size, [size{axis}];
    rem.u64 %index, %rest, %size;
    div.u64 %rest, %rest, %size;
    ld.param.u64 %stride, [target_stride{axis}];
    mad.lo.s64 %target, %index, %stride, %target;
    ld.param.u64 %stride, [source_stride{axis}];
    mad.lo.s64 %source, %index, %stride, %source;
"""


@functools.cache
def _ptx(bits: int, ndim: int) -> str:
    names = ["count", "target", "source"]
    for axis in range(ndim):
        names += [f"size{axis}", f"target_stride{axis}", f"source_stride{axis}"]
    return _KERNEL.format(
        params=", ".join(f".param .u64 {name}" for name in names),
        axes="".join(_AXIS.format(axis=axis) for axis in reversed(range(ndim))),
        threads=_THREADS,
        bits=bits,
    )


def strided_copy(
    device: DeviceState, target: ArrayDescriptor, source: ArrayDescriptor
) -> Callable[[int], None]:
    """Return a function that queues a copy on a stream.

    The arrays must have one dtype and shape, and be neither empty nor overlapping.
    """
    itemsize, count = target.dtype.itemsize, math.prod(target.shape)
    words = [count, target.address, source.address]
    for size, into, out_of in zip(target.shape, target.strides, source.strides, strict=True):
        words += [size, into * itemsize, out_of * itemsize]
    params = struct.pack(f"<{len(words)}q", *words)
    image = device._cached_image(_ptx(8 * itemsize, len(target.shape)))
    entry = image.entry("copy_strided", tuple(range(0, len(params), 8)), len(params))
    start = entry.prepare(LaunchShape((_THREADS, 1, 1), is_copy=True))
    return lambda stream: start((-(-count // _THREADS), 1, 1), stream, params)

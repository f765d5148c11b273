"""Host code that type checkers must accept. It is never run."""

from typing import assert_type

import numpy as np

import kaio
from kaio import Array, Const, bf16, f32, f64


class OtherStream:
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, 1


@kaio.kernel(block=128, default_float=f64)
def scale(x: Array[f32], factor: Const[int]) -> None:
    x[kaio.global_idx.x] *= factor


device = assert_type(kaio.Device(kaio.Device("sim"), checks=False), kaio.Device)
stream = device.create_stream()
x = assert_type(device.alloc_from([[1.0, 2.0]], f32), kaio.Buffer)
for each in device.alloc_zeros(4, np.float32), device.alloc_empty(x.shape, x.dtype):
    each.view("uint32").to_host(bf16)
assert_type(x[np.int64(0), ::-1][None, ...][0], kaio.Buffer)
x.copy_from(np.zeros(x.shape), stream=OtherStream())
x.copy_to(device.alloc_pinned((1, 2), f32), stream=stream, wait=False)
stream.wait(stream.record())
stream.wait(OtherStream())
with device.capture() as graph:
    scale.configure(1, stream=stream, device=device)(x, factor=2)
graph.replay(stream)
assert_type(scale.specialize(factor=2).ptx(), str)
device.load_ptx("", opt_level=1).get_global("limit", f32)

tuned = kaio.autotune([{"factor": 2, "block": (8, 8)}], key=lambda c: len(c.x))(scale)
kaio.autotune({"factor": range(3), "block": [32, 64]})
launcher = assert_type(tuned.over(lambda c: len(c.x)), kaio.TunedLauncher)
tuned.using(tuned.configs[0]).configure(1, stream=OtherStream())(x)
assert_type(kaio.benchmark(launcher, x, stream=stream), kaio.Timing)
timings: dict[str, kaio.Timing] = kaio.benchmark({"a": launcher, "b": scale[1, 128]}, x)

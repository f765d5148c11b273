"""A user's program for the type checkers. Lines that end in `# mistake` must be their only errors.

`test_checkers.py` also runs the kernel, so the indexing here is all valid in the language.
"""

from typing import Any, assert_type

import numpy as np

import kaio
from kaio import Array, Array2D, Array3D, Array4D, Const, f32, i32, ops

NumPyArray = np.ndarray[Any, Any]


@kaio.kernel(block=1)
def indexing(
    a: Array[f32], m: Array2D[f32], c: Array3D[i32], h: Array4D[f32], raw: Array, n: Const[int]
) -> None:
    i = kaio.global_idx.x
    rows, columns = m.shape
    assert_type(a[i], float)
    assert_type(a[1:n:2], Array[float])
    assert_type(a[...], Array[float])
    assert_type(m[i, -1], float)
    assert_type(m[:, i], Array[float])
    assert_type(m.T[1:, ::-1], Array2D[float])
    assert_type(c[0], Array2D[int])
    assert_type(h[0][1, 0, 1], float)
    assert_type(a.load(0, 2), tuple[float, ...])
    a.store(0, a.load(0, 2, fill=0.0), partial=True)
    a[i] = a[None][0, 0] + a[None, :][0, 1] + a[:, None][1, 0] + a[..., None][0, 0] + a[..., 0]
    a[i] += m[None][0, 0, 0] + m[..., 0][1] + m[i, None, :][0, 0] + m[...][0, 0] + raw[i, 0]
    a[i] += c[..., 0][0, 0] + c[:, None, 0][0, 0, 0] + h[None, ..., 1][0, 0, 0, 0] + a[np.int8(1)]
    a[i] += m.reshape(-1)[0] + a.reshape((2, 2))[0, 0] + m.reshape(4, 1)[0][0] + sum(a[1:n])
    a[i] += rows * columns * len(a) * a.size * a.ndim * a.itemsize * a.dtype.itemsize * a.dtype(2)
    a[:] = 0
    a[...] = 1.5
    a[1:3] = (1.0, 2.0)
    a[:] = range(4)
    a[None] = np.arange(4.0)
    m[i] = a[0], a[1]
    m[:, 0] = [1, 2]
    m[...] = [[1, 2], [3, 4]]
    c[..., 0] = 7
    h[0, :, None] = 0
    raw[i] = 1, 2
    x, y = m[i]
    for row in m:
        for value in reversed(row):
            x += value
    shared = kaio.shared(a.dtype, 2)
    shared[:] = x, y
    kaio.barrier()
    a.store(0, [ops.gelu(value) for value in (shared[0], shared[1])])
    assert_type(ops.silu_gate(a[0], a[1]), float)


def mistakes(a: Array[f32], counts: Array2D[i32], x: NumPyArray) -> None:
    a[0] = "text"  # mistake
    a[1.5]  # mistake
    counts[0, 0] = 0.5  # mistake
    ops.softmax([1.0, 2.0])  # mistake
    ops.softmax(x).to_host()  # mistake


def results(x: np.ndarray[tuple[int, int], np.dtype[np.int8]], b: kaio.Buffer) -> None:
    assert_type(ops.sum(x, 0), NumPyArray)
    assert_type(ops.scaled_matmul(x, x, 1.0, x), NumPyArray)
    assert_type(ops.matmul(b, b, out=b), kaio.Buffer)
    assert_type(ops.matmul(x, b), kaio.Buffer)
    assert_type(ops.attention(b, b, b), kaio.Buffer)
    assert_type(ops.layer_norm(ops.rms_norm(ops.softmax(b)), x), kaio.Buffer)
    assert_type(ops.cumsum(ops.max(ops.gelu(b))), kaio.Buffer)
    weight = assert_type(ops.quantize(b, 4), ops.QuantizedWeight)
    assert_type(ops.quantized_matmul(b, weight), kaio.Buffer)
    assert_type(ops.quantized_qkv(b, weight, weight, weight)[2], kaio.Buffer)


def handles(kernel: kaio.Kernel, tuned: kaio.TunedKernel, device: kaio.Device) -> None:
    launcher: kaio.Launcher = kernel.over(4)
    special: kaio.Specialization = kernel.specialize(n=2)
    tuned_launcher: kaio.TunedLauncher = tuned.over(4)
    module: kaio.Module = device.load_ptx(special.ptx())
    function: kaio.Function = module.function("indexing")
    doubled: kaio.Elementwise = kaio.elementwise(lambda x: 2 * x)
    profile = assert_type(kaio.profile(launcher), kaio.Profile)
    assert_type(profile["a["], kaio.Counts)
    assert_type(kaio.stats(special).registers, int | None)
    assert_type(kaio.report(profile), kaio.Report)


def queues(stream: kaio.Stream, event: kaio.Event, graph: kaio.Graph) -> None:
    stream.synchronize()

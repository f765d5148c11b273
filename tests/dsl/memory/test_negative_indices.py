"""A run-time negative index counts from the end, and costs nothing where there can be none."""

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, f32, i32, u32

pytestmark = pytest.mark.sim

DEVICES = [{}, {"gpu_code": True}]


def _unguarded(a, i, n):
    return a[i - 2] + a[-i] * 10 + a[i % -3] * 100 + a[min(i, n) - 1] * 1000


def _nearly_guarded(a, i, n):
    total = 0
    if i > 0:
        total += a[i - 2]
    if i >= 0 or n > 0:
        total += a[i - 1] * 10
    if not (i > 0 and n > 9):
        total += a[i - 1] * 100
    if i <= n:
        total += a[n - 1 - i] * 1000
    return total


def _after_a_short_branch(a, i, n):
    j = i - 1 if i > 0 else i - 2
    return a[j] + a[i - 1] * 10


def _in_loops(a, i, n):
    total, j = 0, i
    for k in range(i - 3, n - 2):
        total = total * 3 + a[k] + a[j]
        j -= 1
    for k in range(n - 1, -n, -1):
        total += a[k] * k
    return total


@pytest.mark.parametrize("options", DEVICES, ids=str)
@pytest.mark.parametrize("read", [_unguarded, _nearly_guarded, _after_a_short_branch, _in_loops])
@pytest.mark.parametrize("space", ["global", "shared", "local"])
def test_it_counts_from_the_end(options, read, space):
    @kaio.kernel
    def kernel(rows, out, n):
        i, a = kaio.thread_idx.x, rows[1]
        if space != "global":
            a = kaio.shared(i32, (4, 5))[i] if space == "shared" else kaio.local(i32, 5)
            for k in range(5):
                a[k - 5] = rows[1, k]
        out[i - 4] = read(a, i, n)

    rows, out = np.arange(15, dtype=np.int32).reshape(3, 5), np.zeros(4, np.int64)
    kernel.configure(1, 4, device=kaio.Device("sim", **options))(rows, out, 3)
    assert out.tolist() == [read(rows[1].tolist(), i, 3) for i in range(4)]


def test_atomics_and_tiles_take_one():
    @kaio.kernel(block=4)
    def kernel(x):
        t, tile = kaio.thread_idx.x, kaio.tile(i32, (2, 8, 8))
        tile[t % 2 - 2, t - 4, -1 - t] = t
        kaio.barrier()
        kaio.atomic.add(x, t - 4, tile[t % 2, t + 4, 7 - t])

    x = np.zeros(5, np.int32)
    kernel.configure(1, 4, device=kaio.Device("sim", gpu_code=True))(x)
    assert x.tolist() == [0, 0, 1, 2, 3]


def _stencil(a, i, n):
    return a[i - 1] + a[i + 1] if 0 < i < n - 1 else a[0]


def _guard_that_loads(a, i, n):
    if i > 1 and a[i - 1] > 0:
        return a[i - 2]
    return a[len(a) - 1]


def _early_exit(a, i, n):
    if i == 0 or i >= n:
        return a[i]
    return a[n - 1 - i] + a[i - 1]


def _flattened(a, i, n):
    return a[i * len(a) + i] + a[(i - 1) % len(a)] + a[u32(n)]


def _clamped(a, i, n):
    return a[min(max(i - 2, 0), len(a) - 1)]


def _counting(a, i, n):
    total, count, j = f32(0), 0, i
    for k in range(1, n):
        total += a[k - 1] + a[n - k] + a[count]
        count += 2
    while j < n:
        total += a[j]
        j += kaio.global_dim.x
    return total


def _wraps(read):
    @kaio.kernel
    def kernel(rows: Array2D[f32], out: Array[f32], n: i32):
        out[0] = read(rows[1], kaio.global_idx.x, n)

    # Counting from the end chooses between the row's length and zero.
    return sum("selp" in line and "size1, 0" in line for line in kernel.ptx().splitlines())


@pytest.mark.parametrize(
    "read", [_stencil, _guard_that_loads, _early_exit, _flattened, _clamped, _counting]
)
def test_it_is_free_where_the_sign_is_known(read):
    assert _wraps(read) == 0


def test_it_is_paid_for_elsewhere():
    assert _wraps(lambda a, i, n: a[i - 1] + a[n]) == 2

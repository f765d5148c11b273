"""Sums and extremes over a cluster."""

import numpy as np
import pytest

import kaio
from kaio import f16, f32, f64


@pytest.mark.parametrize(("block", "cluster"), [(96, 3), (2, 8), (32, 1), ((10, 4), (2, 2))])
def test_rounds_in_a_loop_and_a_branch(hopper, block, cluster):
    @kaio.kernel(block=block, cluster=cluster)
    def totals(x, out):
        thread = kaio.thread_idx.y * kaio.block_dim.x + kaio.thread_idx.x
        for turn in range(len(x)):
            at = turn, kaio.cluster.rank(), thread
            value = x[at]
            if turn % 2:
                out[at] = kaio.cluster.max(value) - kaio.cluster.min(f32(value))
            else:
                wide, count = kaio.cluster.sum((f64(value), value > 0))
                out[at] = wide + count + kaio.cluster.sum(value)

    shape = 7, np.prod(cluster), np.prod(block)
    x = np.random.default_rng(0).integers(-999, 999, shape).astype(np.int32)
    out = np.zeros(shape)
    totals[cluster, block](x, out)
    expected = [np.ptp(v) if n % 2 else 2 * v.sum() + (v > 0).sum() for n, v in enumerate(x)]
    assert (out == np.array(expected)[:, None, None]).all()


def test_sums_of_i32_and_of_pythons_integers_pass_32_bits(hopper):
    @kaio.kernel(block=1024, cluster=4)
    def totals(x, out):
        out[kaio.global_idx.x] = kaio.cluster.sum((x[kaio.global_idx.x], 2**20 + 1))

    x = np.random.default_rng(0).integers(-(2**31), 2**30, 4096, np.int32)
    out = np.zeros((4096, 2), np.int64)
    totals[4, 1024](x, out)
    assert (out == [x.sum(), 4096 * (2**20 + 1)]).all()


def test_halves_are_rounded_once_and_nan_wins(hopper):
    @kaio.kernel(block=32, cluster=2)
    def totals(x, out):
        own = x[:, kaio.global_idx.x]
        results = kaio.cluster.sum(own[0]), kaio.cluster.max(own[1]), kaio.cluster.min(own[1])
        assert all(each.dtype is f16 for each in results)
        out[kaio.global_idx.x] = results

    x, out = np.zeros((2, 64), np.float16), np.zeros((64, 3), np.float16)
    x[0, [0, 1, 63]], x[1, 40] = (2048, 1, 1), np.nan
    totals[2, 32](x, out)
    np.testing.assert_array_equal(out, [[2050, np.nan, np.nan]] * 64)


@pytest.mark.sim
@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"block": 32}, 1, "must know the cluster's size"),
        ({"cluster": 2}, 1, "must know the block's size"),
        ({"block": 32, "cluster": 2}, (), "takes one number from each thread"),
    ],
)
def test_what_is_refused(options, value, message):
    @kaio.kernel(**options)
    def total(out):
        out[0] = kaio.cluster.sum(value)

    with pytest.raises(kaio.CompileError, match=message):
        total[2, 32](np.zeros(1, np.int32))

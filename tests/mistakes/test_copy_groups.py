"""A copy that an mbarrier tracks can be waited for by its group too."""

import numpy as np
import pytest

import kaio
from kaio import Const, f32

X = np.arange(64, dtype=np.float32).reshape(2, 32)


@kaio.kernel(block=32)
def reverse(x, y, pending: Const[tuple]):
    rows, landed = kaio.shared(f32, (2, 1, 32)), kaio.mbarrier(32, count=2)
    for n in range(2):
        kaio.cp_async.load(rows[n], x, (n, 0))
        kaio.cp_async.commit()
        kaio.cp_async.arrive(landed[n])
    for n in range(2):
        kaio.cp_async.wait(pending[n])
        kaio.barrier()
        y[n, kaio.thread_idx.x] = rows[n, 0, 31 - kaio.thread_idx.x]


def test_each_wait_covers_its_group(device):
    reverse[1, 32](X, y := np.zeros_like(X), (1, 0))
    np.testing.assert_array_equal(y, X[:, ::-1])


@pytest.mark.sim
def test_it_covers_no_later_one():
    with pytest.raises(kaio.RaceError, match=r"read of rows\[1, 0, 31\] before"):
        reverse[1, 32](X, np.zeros_like(X), (1, 1))

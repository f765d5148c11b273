"""What a wait for a `cp.async` covers: its source too, and copies that an mbarrier tracks."""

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


@kaio.kernel(block=32)
def overwrite(x, y, order: Const[str]):
    row, landed, i = kaio.shared(f32, (1, 32)), kaio.mbarrier(32), kaio.thread_idx.x
    kaio.cp_async.load(row, x, (0, 0))
    kaio.cp_async.commit()
    for step in order.split():
        if step == "store":
            x[0, 31 - i] = -1
        else:
            {
                "wait": kaio.cp_async.wait,
                "barrier": kaio.barrier,
                "arrive": lambda: kaio.cp_async.arrive(landed),
                "landed": lambda: landed.wait(0),
            }[step]()
    y[0, i] = row[0, i]


@pytest.mark.parametrize(
    "order", ["wait barrier store", "arrive landed store", "arrive wait barrier store"]
)
def test_the_source_may_change_after_the_wait(device, order):
    overwrite[1, 32](X.copy(), y := np.zeros_like(X), order)
    np.testing.assert_array_equal(y[0], X[0])


@pytest.mark.sim
@pytest.mark.parametrize(
    "order",
    [
        "barrier store wait barrier",
        "barrier wait store barrier",
        "barrier store arrive landed",
        "arrive barrier store landed",
    ],
)
def test_a_source_that_changes_sooner_is_reported(order):
    with pytest.raises(kaio.RaceError, match=r"(?s) x\[0, \d+\].*cp_async\.load\(row"):
        overwrite[1, 32](X.copy(), np.zeros_like(X), order)

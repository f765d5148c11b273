"""Configurations, keys and launches that make no sense are refused."""

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, InvalidConfigError
from tests.tuning.tuned import CONFIGS, add, pair, tuned_add


def differing(n):
    return kaio.kernel(lambda x, y, z=n: None)


READ_ONLY = np.broadcast_to(np.int32(0), 100)
DECLARED = kaio.kernel(block=32)(add.__wrapped__)
REFUSALS = {
    "one configuration or more": lambda: kaio.autotune(add),
    "configuration or more": lambda: kaio.autotune({"PER": []}),
    "needs a list of the values": lambda: kaio.autotune({"block": (8, 8)}),
    "a configuration is a dict": lambda: kaio.autotune([32, 64]),
    "block must be an int": lambda: kaio.autotune([{"block": 32.0}]),
    "key is a list": lambda: kaio.autotune(CONFIGS, key="y"),
    "takes a kernel": lambda: kaio.autotune(CONFIGS)(3),
    "above @kaio.kernel": lambda: kaio.autotune(CONFIGS)(add.__wrapped__)[1](*pair()),
    "which is no kernel": lambda: kaio.autotune(CONFIGS)(lambda **_: None)[1](*pair()),
    "same parameters and defaults": lambda: kaio.autotune({"n": [1, 2]})(differing)[1, 1](1, 2),
    "'PRE', which is no parameter": lambda: kaio.autotune([{"PRE": 1}])(add)[1, 1](*pair()),
    "lacks 'PER'": lambda: kaio.autotune([{"PER": 1}, {}])(add)[1, 1](*pair()),
    "key names 'n'": lambda: tuned_add(key=["n"])[1](*pair()),
    "something hashable": lambda: tuned_add(key=lambda c: [1])[1](*pair()),
    "configurations set PER": lambda: tuned_add()[1](*pair(), PER=1),
    "missing 1 required": lambda: tuned_add()[1](pair()[0]),
    "must be an array": lambda: tuned_add()[1](1, 2),
    "'y' is read-only": lambda: tuned_add()[1](pair()[0], READ_ONLY),
    "needs a grid": lambda: tuned_add()(*pair()),
    r"configure\(grid=\(x, y\)\)": lambda: tuned_add()[4, 32](*pair()),
    "has no block": lambda: kaio.autotune({"PER": [1, 2]})(add)[1](*pair()),
    "declares the block": lambda: kaio.autotune(CONFIGS)(DECLARED)[1](*pair()),
    "^the grid must be an int.*cdiv": lambda: tuned_add()[lambda c: 100 / c.block](*pair()),
}


@pytest.mark.sim
@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises((ArgumentError, InvalidConfigError), match=message):
        REFUSALS[message]()

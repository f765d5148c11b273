"""A launch leaves no reference cycle that keeps its stream or its arrays alive."""

import gc
import weakref

import numpy as np
import pytest

from kaio import i32
from tests.runtime.support import add


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("launches", [0, 1, 4])
def test_a_stream_lives_exactly_as_long_as_its_launcher(either, no_collector, launches):
    x, y = either.alloc_from([1], i32), either.alloc_zeros(1, i32)
    stream = either.create_stream()
    launcher, alive = add.configure(1, 1, stream=stream), weakref.ref(stream)
    del stream
    for _ in range(launches):
        launcher(x, y)
    assert alive() is not None
    del launcher
    assert alive() is None
    assert y.to_host().tolist() == [launches]


def test_host_arrays_are_dropped_after_the_launch(either, no_collector):
    for _ in range(2):  # the first launch also compiles
        x, y = np.ones(1, np.int32), np.zeros(1, np.int32)
        add[1, 1](x, y)
    alive = weakref.ref(x), weakref.ref(y)
    del x, y
    assert [each() for each in alive] == [None, None]

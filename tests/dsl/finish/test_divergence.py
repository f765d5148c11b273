"""A collective that some threads miss is reported by a GPU's code too, and the rest pay nothing."""

import numpy as np
import pytest

import kaio
from kaio import Array, f32

COLLECTIVES = [kaio.warp.sum, kaio.warp.any, kaio.block.sum, kaio.block.count]


def after_a_return(x, collective):
    if kaio.global_idx.x >= len(x):
        return
    x[kaio.global_idx.x] = collective(x[0])


def in_a_branch(x, collective):
    is_inside = False
    if kaio.global_idx.x < len(x):
        is_inside = True
        x[kaio.global_idx.x] = 1
    if is_inside:
        x[kaio.global_idx.x] = collective(f32(1))


def in_a_strided_loop(x, collective):
    for i in range(kaio.global_idx.x, len(x), 32):
        x[i] = collective(x[i])


def in_different_trips(x, collective):
    for group in kaio.range(2):
        if kaio.thread_idx.x % 2 == group:
            x[kaio.thread_idx.x % 60] = collective(f32(1))


def after_a_shuffle(x, collective):
    if kaio.warp.shuffle_xor(kaio.thread_idx.x, 1) < 10:
        x[kaio.thread_idx.x] = collective(f32(1))


def with_a_neutral_value(x, collective):
    if kaio.block_idx.x >= len(x):
        return
    for start in range(0, len(x), 64):
        i = start + kaio.thread_idx.x
        total = collective(x[i] if i < len(x) else 0.0)
        if i < len(x):
            x[i] = total


def _kernel(body, collective):
    def kernel(x: Array[f32]):
        body(x, collective)

    return kaio.kernel(block=64)(kernel)


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize(
    "body", [after_a_return, in_a_branch, in_a_strided_loop, in_different_trips, after_a_shuffle]
)
def test_missing_threads_are_reported(body, collective, device):
    launcher = _kernel(body, collective).configure(
        1, device=kaio.Device(device, checks=False, gpu_code=True)
    )
    with pytest.raises(kaio.KernelError, match="needs all"):
        launcher(np.ones(61, np.float32))


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_call_that_all_threads_make_has_no_check(collective):
    assert "kaio_log" not in _kernel(with_a_neutral_value, collective).ptx()


@pytest.mark.parametrize(
    "is_first", [lambda t: kaio.warp.index() == 0, lambda t: t // 32 == 0, lambda t: t < 32]
)
def test_whole_warps_may_skip_a_warps_call_unchecked(is_first):
    def first_warp(x, collective):
        if is_first(kaio.thread_idx.x):
            x[kaio.thread_idx.x] = collective(x[0])

    assert "kaio_log" not in _kernel(first_warp, kaio.warp.sum).ptx()
    assert "kaio_log" in _kernel(first_warp, kaio.block.sum).ptx()


def test_a_loop_that_a_reduction_ends_is_unchecked():
    def converge(x, collective):
        v = x[kaio.thread_idx.x]
        while collective(v) > 1:
            v /= 2
        x[kaio.thread_idx.x] = v

    for collective in (kaio.warp.sum, kaio.block.max):
        assert "kaio_log" not in _kernel(converge, collective).ptx()

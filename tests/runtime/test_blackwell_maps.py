"""Drivers mark some small tensors as large in Blackwell's tensor maps, and kaio undoes that."""

import ctypes

import pytest

import kaio
from kaio.runtime._backends._backend import Tensor

ALL_SET = 2**1024 - 1


@pytest.fixture
def encoded(driver, monkeypatch):
    """Return the bits of a map, of which the driver has set every one."""
    from tests.runtime.fake_driver import Calls

    encode = Calls.cuTensorMapEncodeTiled

    def with_all_bits_set(*arguments):
        made = encode(*arguments)
        ctypes.memset(made.getPtr(), 0xFF, 128)
        return made

    def encoded(sm, element, shape, strides):
        major, minor = divmod(sm, 10)
        driver.attributes.update(COMPUTE_CAPABILITY_MAJOR=major, COMPUTE_CAPABILITY_MINOR=minor)
        tensor = Tensor(4096, shape, strides, (16, *[1] * len(strides)), element, 128)
        return int.from_bytes(kaio.Device()._backend.tensor_map(tensor), "little")

    monkeypatch.setattr(Calls, "cuTensorMapEncodeTiled", with_all_bits_set)
    return encoded


@pytest.mark.parametrize("sm", [90, 100, 103, 120])
def test_only_blackwell_has_the_bit(encoded, sm):
    assert encoded(sm, "bf16", (64, 8), (256,)) == ALL_SET - (sm > 90) * 2**85


@pytest.mark.parametrize(
    ("element", "shape", "strides", "is_small"),
    [
        pytest.param("tf32", (256, 128), (1024,), False, id="exactly 128 KiB"),
        pytest.param("tf32", (255, 128), (1024,), True, id="an element less"),
        pytest.param("u8", (16, 2), (1 << 17,), False, id="few elements far apart"),
        pytest.param("f16", (64, 64, 4096), (128, 0), True, id="many that are broadcast"),
    ],
)
def test_what_counts_is_the_memory_that_a_tensor_spans(encoded, element, shape, strides, is_small):
    assert encoded(100, element, shape, strides) == ALL_SET - is_small * 2**85

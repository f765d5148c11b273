"""The quick way to a tensor core's sums gives the bits of the general way."""

import numpy as np
import pytest

from kaio.sim._numerics import _tensor_core
from kaio.sim._numerics._formats import format_of


def numbers(random, shape, element, spread):
    """A tenth are zeros. With no spread, the rest are just below 2, to make the largest sums."""
    format_ = format_of("f16" if element == "tf32" else element)
    x = random.uniform(-2, 2, shape) * 2.0 ** random.integers(-spread, spread + 1, shape)
    x = np.where(random.random(shape) < 0.1, 0, x) if spread else np.full(shape, 2 - 2.0**-30)
    return format_.round(x, "rz")


@pytest.mark.parametrize("shape", [(40, 16, 8), (3, 64, 24)])
@pytest.mark.parametrize(
    ("element", "depth", "spread"),
    [
        *(("f16", 16, spread) for spread in (0, 2, 24)),
        *(("bf16", 16, spread) for spread in (0, 8, 30)),
        ("tf32", 8, 6),
        ("e4m3", 32, 0),
        ("e4m3", 32, 10),
        ("e5m2", 32, 17),
    ],
)
def test_both_ways_agree(element, depth, spread, shape, monkeypatch):
    random, (count, m, n) = np.random.default_rng(spread), shape
    a, b = (numbers(random, s, element, spread) for s in ((count, m, depth), (count, depth, n)))
    c = numbers(random, shape, "f32", 2 * spread)
    a[0, 0] = c[0, :2] = 0
    assert _tensor_core._is_moderate(a, 1) and _tensor_core._is_moderate(b, 1)
    assert _tensor_core._is_moderate(c, 2)
    quick = _tensor_core.multiply_add(a, b, c, element, element)
    monkeypatch.setattr(_tensor_core, "_is_moderate", lambda *_: False)
    with np.errstate(all="ignore"):
        assert quick.tobytes() == _tensor_core.multiply_add(a, b, c, element, element).tobytes()

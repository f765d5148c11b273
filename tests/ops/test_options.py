"""Flags, numbers and axes may be NumPy's, and anything else is refused by name."""

import ml_dtypes
import numpy as np
import pytest

import kaio
from kaio import ops

X = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
OPTIONS = {
    "keepdims": (lambda value: ops.sum(X, 3, keepdims=value), True),
    "axis": (lambda value: ops.max(X, value), 2),
    "tf32": (lambda value: ops.matmul(X, X, tf32=value), False),
    "causal": (lambda value: ops.attention(X, X, X, value), True),
    "scale": (lambda value: ops.attention(X, X, X, True, value), 0.5),
    "eps": (lambda value: ops.rms_norm(X, eps=value), 0.5),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_numpys_scalars_and_arrays_with_no_axes_count_as_pythons(name):
    call, value = OPTIONS[name]
    narrow = [ml_dtypes.bfloat16(value)] if type(value) is float else []
    for like in np.array(value), np.array(value)[()], *narrow:
        np.testing.assert_array_equal(call(like), call(value), strict=True)


@pytest.mark.parametrize("name", OPTIONS)
def test_other_types_are_refused(name):
    for value in "no", X, 1j:
        with pytest.raises(kaio.ArgumentError, match=name):
            OPTIONS[name][0](value)


def test_a_number_too_large_for_a_float_and_an_array_for_a_name():
    with pytest.raises(kaio.ArgumentError, match="rms_norm: argument 'eps' is too large"):
        ops.rms_norm(X, eps=10**400)
    with pytest.raises(kaio.ArgumentError, match="approximate must be"):
        ops.gelu(X, approximate=X)

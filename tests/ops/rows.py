"""The ops over rows in f64, and a check of them on arrays in chosen layouts."""

import numpy as np

from kaio import bf16, f16, f32, f64
from kaio.ops import layer_norm, rms_norm, softmax
from tests.ops.products import DENSE, UNTOUCHED, Placed, new_out, rounded, to_f64

OPS = softmax, layer_norm, rms_norm
#: Half a unit in the last place for the halves, since they are rounded once, and a few for others.
RELATIVE = {bf16: 1.01 * 2**-8, f16: 1.01 * 2**-11, f32: 3e-6, f64: 1e-14}


def reference(op, x, weight=None, bias=None, eps=None):
    with np.errstate(all="ignore"):
        if op is softmax:
            powers = np.exp(x - x.max(-1, keepdims=True))
            return powers / powers.sum(-1, keepdims=True)
        for _ in range(2 * (op is layer_norm)):
            x = x - x.mean(-1, keepdims=True)
        eps = {layer_norm: 1e-5, rms_norm: 1e-6}[op] if eps is None else eps
        y = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
        return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def assert_close(op, dtype, actual, expected, note=""):
    # A norm's terms can cancel, which leaves the working type's error of their size.
    absolute = {softmax: 1e-37}.get(op, 1e-14 if dtype is f64 else 3e-6) + 2**-25 * (dtype is f16)
    np.testing.assert_allclose(
        to_f64(actual), expected, RELATIVE[dtype], absolute, err_msg=str(note), strict=True
    )


def normal(shape, dtype, seed=0):
    """Each row has its own mean and spread, so that a mix-up of rows shows."""
    rng = np.random.default_rng(seed)
    each_row = rng.uniform(0.5, 2, (2, *shape[:-1], 1))
    return rounded(rng.standard_normal(shape) * each_row[0] + each_row[1], dtype)


def check_rows(device, op, dtype, x, layouts=(DENSE,) * 3, parameters=None, in_place=False):
    """`x` is values or a shape. `layouts` are for it, the result and the parameters."""
    x = normal(x, dtype) if isinstance(x, tuple) else rounded(x, dtype)
    types = (parameters or (dtype, dtype))[: {softmax: 0, rms_norm: 1, layer_norm: 2}[op]]
    values = [kind and normal(x.shape[-1:], kind, n + 1) for n, kind in enumerate(types)]
    placed = [
        kind and Placed(device, each, kind, layouts[2]).buffer
        for each, kind in zip(values, types, strict=True)
    ]
    source = Placed(device, x, dtype, layouts[0], UNTOUCHED if in_place else np.nan)
    out = source if in_place else new_out(device, x.shape, dtype, layouts[1])
    assert op(source.buffer, *placed, out=out.buffer) is out.buffer
    note, result = (op.__name__, dtype, x.shape, layouts), out.values()
    assert_close(op, dtype, result, reference(op, x, *values), note)
    out.assert_holds(result, note)

"""Weights that kaio 0.1.0 (commit d0b72a8) pickled must open in every later version.

The files in stored_weights/ stand for users' data, so never write them again with newer code. Each
is that version's `pack_weight(*contents(bits, has_zeros), bits=bits)`, saved by `pickle.dump`, or
made from tensors and saved by `torch.save`.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

from kaio import f16, f32
from kaio.ops import QuantizedWeight, dequantize, quantized_matmul
from tests.ops.products import assert_same, integers, rounded

FOLDER = Path(__file__).with_name("stored_weights")
ROWS, COLUMNS = 200, 3  # a whole group and a short one


def contents(bits, has_zeros):
    """Return a weight's integers, scales and zeros. Powers of two as scales keep products exact."""
    levels = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) * 37 % 257 % 2**bits
    scales = np.array([[1 / 4, 1 / 8, 1 / 16], [1 / 32, 1 / 4, 1 / 8]], np.float16)
    if has_zeros:
        return levels, scales, np.array([[0, 5, 9], [2**bits - 1, 7, 3]])
    return levels - 2 ** (bits - 1), scales, None


def check(weight, bits, has_zeros, as_array=np.asarray):
    levels, scales, zeros = contents(bits, has_zeros)
    group = np.arange(ROWS) // 128
    matrix = scales[group].astype(float) * (levels - (zeros[group] if has_zeros else 0))
    assert type(weight) is QuantizedWeight
    assert (weight.bits, weight.rows, weight.zeros is not None) == (bits, ROWS, has_zeros)
    assert_same(np.asarray(dequantize(weight, f32)), matrix)
    x = integers((2, ROWS))
    product = quantized_matmul(as_array(x.astype(np.float16)), weight)
    assert_same(np.asarray(product), rounded(x @ matrix, f16))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_pickle_of_numpy_arrays(bits, has_zeros):
    file = FOLDER / f"{bits}_bits{'_zeros' * has_zeros}.pkl"
    check(pickle.loads(file.read_bytes()), bits, has_zeros)


def test_a_torch_checkpoint():
    torch = pytest.importorskip("torch")
    with torch.serialization.safe_globals([QuantizedWeight]):
        weight = torch.load(FOLDER / "4_bits_zeros.pt", weights_only=True)
    check(weight, 4, True, torch.from_numpy)

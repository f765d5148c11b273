"""Softmax of each row of a matrix, with fragments. A block holds a whole row as one value."""

import math

import numpy as np

import kaio
from kaio import Array2D, Const, block, f32


@kaio.kernel(block=128)
def softmax(x: Array2D, y: Array2D, width: Const[int]):
    at = kaio.block_idx.x, 0
    row = block.load(x, at, (width,), fill=-math.inf).astype(f32)
    weights = np.exp(row - row.max())
    (weights / weights.sum()).store(y, at)


def main(rows=50, columns=781):
    x = np.random.default_rng(0).normal(100, 5, (rows, columns)).astype(np.float32)
    y = np.empty_like(x)
    softmax[rows, 128](x, y, columns)

    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)
    print(f"the softmax of {rows} rows of {columns} matches NumPy")


if __name__ == "__main__":
    main()

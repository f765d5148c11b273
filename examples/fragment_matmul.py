"""A matrix product on the tensor cores, with fragments. kaio adds the pipeline and the waits."""

import numpy as np

import kaio
from kaio import Array2D, block, f16, f32

ROWS, COLUMNS, DEPTH = 128, 128, 64


@kaio.kernel(block=256)
def matmul(a: Array2D[f16], b: Array2D[f16], c: Array2D[f16]):
    i, j = ROWS * kaio.block_idx.y, COLUMNS * kaio.block_idx.x
    sums = block.zeros((ROWS, COLUMNS), f32)
    for k in range(0, a.shape[1], DEPTH):
        sums += block.load(a, (i, k), (ROWS, DEPTH)) @ block.load(b, (k, j), (DEPTH, COLUMNS))
    sums.store(c, (i, j))


def main(m=200, n=136, k=328):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype(np.float16) for shape in ((m, k), (k, n)))
    c = np.empty((m, n), np.float16)
    matmul[(kaio.cdiv(n, COLUMNS), kaio.cdiv(m, ROWS)), 256](a, b, c)

    np.testing.assert_allclose(c, a.astype(np.float64) @ b, rtol=1e-3, atol=1e-3)
    print(f"the product of {m} by {k} and {k} by {n} matches NumPy")


if __name__ == "__main__":
    main()

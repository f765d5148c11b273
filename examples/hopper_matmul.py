"""A bf16 matrix product on Hopper's tensor cores, as docs/tutorials/matmul.md builds it."""

import numpy as np

import kaio
from kaio import Array2D, bf16, cdiv, f32, i32

ROWS, COLUMNS, DEPTH = 128, 256, 64  # a block's tile of the result, and its step along K
STAGES = 4
CONSUMERS = 2  # warpgroups, each of which multiplies 64 of the rows
CLUSTER = 2  # blocks, one below the other, that share their tiles of b
BAND = 8  # rows of clusters' tiles that are worked on together
PIECE = 64  # columns of the result that leave at a time


def count_tiles(out):
    """Return how many of a cluster's tiles go down the result, and how many across."""
    return cdiv(out.shape[0], CLUSTER * ROWS), cdiv(out.shape[1], COLUMNS)


def corner(number, down, across):
    """Return this block's first row and column. Going down narrow bands keeps the inputs in L2."""
    band, rest = divmod(number, BAND * across)
    column, row = divmod(rest, min(BAND, down - band * BAND))
    return ((band * BAND + row) * CLUSTER + kaio.cluster.rank()) * ROWS, column * COLUMNS


def write(result, buffers, out, row, column):
    """Send a warpgroup's result out in pieces, filling one buffer while the other is copied."""
    is_leader = kaio.warpgroup.elect()
    for left in range(0, COLUMNS, PIECE):
        buffer = buffers[left // PIECE % 2]
        if is_leader:
            kaio.tma.wait_stores(1)  # the copy before last has read this buffer
        kaio.warpgroup.barrier()
        result[:, left : left + PIECE].astype(bf16).store(buffer)
        kaio.tma.fence()  # TMA will see what this thread stored
        kaio.warpgroup.barrier()
        if is_leader:
            kaio.tma.store(out, (row, column + left), buffer)


@kaio.kernel(block=128 * (CONSUMERS + 1), cluster=CLUSTER)
def hopper_matmul(a: Array2D[bf16], b: Array2D[bf16], out: Array2D[bf16]):
    a_tiles = kaio.tile(bf16, (STAGES, ROWS, DEPTH))
    b_tiles = kaio.tile(bf16, (STAGES, DEPTH, COLUMNS))
    buffers = kaio.tile(bf16, (CONSUMERS, 2, 64, PIECE))
    ring = kaio.pipeline(STAGES, consumers=4 * CONSUMERS, multicast=True)
    steps, role = i32(cdiv(a.shape[1], DEPTH)), kaio.warpgroup.index()
    down, across = map(i32, count_tiles(out))
    own_tiles = range(kaio.block_idx.x // CLUSTER, down * across, kaio.grid_dim.x // CLUSTER)

    if role == CONSUMERS:  # the producer
        kaio.warpgroup.set_registers(40)
        if kaio.warpgroup.elect():
            for number in own_tiles:
                row, column = corner(number, down, across)
                for step in kaio.range(steps, unroll=False):
                    stage = ring.acquire(a_tiles[0].nbytes + b_tiles[0].nbytes)
                    k, full = step * DEPTH, ring.full[stage]
                    kaio.tma.load(a_tiles[stage], a, (row, k), full)
                    kaio.tma.load(b_tiles[stage], b, (k, column), full, multicast=True)
            ring.drain()  # the other block still signals this one
    else:
        kaio.warpgroup.set_registers(232)
        sums, top = kaio.wgmma.accumulator(f32, (64, COLUMNS)), 64 * role
        for number in own_tiles:
            row, column = corner(number, down, across)
            for step in kaio.range(steps, unroll=False):
                stage = ring.wait()
                sums.multiply(a_tiles[stage, top : top + 64], b_tiles[stage], add=step > 0)
                kaio.wgmma.wait(1)  # for the step before, whose stage is then free
                if step > 0:
                    ring.release()
            kaio.wgmma.wait()
            ring.release()
            write(sums.read(), buffers[role], out, row + top, column)
        if kaio.warpgroup.elect():
            kaio.tma.wait_stores()  # shared memory must outlive the copies


def matmul(a, b, out):
    """Set `out` to `a @ b`. Each row must be contiguous, and a multiple of 16 bytes long."""
    (m, k), n = a.shape, b.shape[1]
    if (tuple(b.shape), tuple(out.shape)) != ((k, n), (m, n)):
        raise ValueError(f"{a.shape} @ {b.shape} does not give {out.shape}")
    down, across = count_tiles(out)
    clusters = min(down * across, kaio.Device().info().multiprocessors // CLUSTER)
    hopper_matmul.configure(clusters * CLUSTER)(a, b, out)


def main(m=300, n=264, k=328):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(bf16) for shape in [(m, k), (k, n)])
    out = np.full((m, n), np.nan, bf16)
    matmul(a, b, out)

    expected = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=2**-8, atol=1e-3)
    print(f"the product of {m} x {k} and {k} x {n} matches NumPy")


if __name__ == "__main__":
    main()

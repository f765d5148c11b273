"""LayerNorm's gradients. Each block sums over its own rows, and a second kernel adds those sums."""

import torch
import triton
import triton.language as tl


@triton.jit
def backward(
    x, dy, weight, mean, rstd, dx, shares, m, n, WIDTH: tl.constexpr, STAGES: tl.constexpr
):
    first, blocks, columns = tl.program_id(0), tl.num_programs(0), tl.arange(0, WIDTH)
    inside, per_column = columns < n, 1 / n
    weights = tl.load(weight + columns, inside, 0).to(tl.float32)
    dweight, dbias = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)
    for row in tl.range(first, m, blocks, num_stages=STAGES):
        at, scale = row * n + columns, tl.load(rstd + row)
        normal = (tl.load(x + at, inside, 0).to(tl.float32) - tl.load(mean + row)) * scale
        slopes = tl.load(dy + at, inside, 0).to(tl.float32)
        scaled = slopes * weights
        along, level = tl.sum(scaled * normal) * per_column, tl.sum(scaled) * per_column
        tl.store(dx + at, (scaled - normal * along - level) * scale, inside)
        dweight += slopes * normal
        dbias += slopes
    tl.store(shares + first * n + columns, dweight, inside)
    tl.store(shares + (blocks + first) * n + columns, dbias, inside)


@triton.jit
def add_shares(shares, totals, blocks, n):
    which, columns = tl.program_id(1), 32 * tl.program_id(0) + tl.arange(0, 32)
    sums = tl.zeros((128, 32), tl.float32)
    for top in range(0, blocks, 128):
        rows = top + tl.arange(0, 128)[:, None]
        inside = (rows < blocks) & (columns < n)
        sums += tl.load(shares + (which * blocks + rows) * n + columns, inside, 0)
    tl.store(totals + which * n + columns, tl.sum(sums, 0), columns < n)


def prepare(x, dy, weight, mean, rstd, dx, totals, *, blocks, threads, stages):
    m, n = x.shape
    shares, width = torch.empty(2, blocks, n, device=x.device), triton.next_power_of_2(n)
    arrays = x, dy, weight, mean, rstd, dx, shares

    def launch():
        backward[blocks,](*arrays, m, n, width, stages, num_warps=threads // 32)
        add_shares[triton.cdiv(n, 32), 2](shares, totals, blocks, n, num_warps=8)

    return launch

"""LayerNorm's gradients. Each block sums over its own rows, and a second kernel adds those sums."""

import torch

import kaio
from kaio import Const, block, f32, fast


def backward(x, dy, weight, mean, rstd, dx, shares, width: Const[int], stages: Const[int]):
    first, per_column = kaio.block_idx.x, fast.rcp(f32(x.shape[1]))
    weights = block.load(weight, (0,), (width,)).astype(f32)
    dweight, dbias = block.zeros((width,), f32), block.zeros((width,), f32)
    for row in kaio.range(first, len(x), kaio.grid_dim.x, stages=stages):
        normal = (block.load(x, (row, 0), (width,)).astype(f32) - mean[row]) * rstd[row]
        slopes = block.load(dy, (row, 0), (width,)).astype(f32)
        scaled = slopes * weights
        along, level = (scaled * normal).sum() * per_column, scaled.sum() * per_column
        ((scaled - normal * along - level) * rstd[row]).astype(dx.dtype).store(dx, (row, 0))
        dweight += slopes * normal
        dbias += slopes
    dweight.store(shares, (0, first, 0))
    dbias.store(shares, (1, first, 0))


def add_shares(shares, totals):
    which, left = kaio.block_idx.y, 32 * kaio.block_idx.x
    sums = block.zeros((128, 32), f32)
    for top in range(0, shares.shape[1], 128):
        sums += block.load(shares, (which, top, left), (128, 32))
    sums.sum(0).store(totals, (which, left))


def prepare(x, dy, weight, mean, rstd, dx, totals, *, blocks, threads, stages):
    width = x.shape[1]
    shares = torch.empty(2, blocks, width, device=x.device)
    first = kaio.kernel(block=threads)(backward)[blocks, threads]
    second = kaio.kernel(block=256)(add_shares)[(-(-width // 32), 2), 256]

    def launch():
        first(x, dy, weight, mean, rstd, dx, shares, width, stages)
        second(shares, totals)

    return launch

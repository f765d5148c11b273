"""Matmul's helper kernels: repacking an operand, and adding up the parts of a split K."""

import functools
from typing import Any

import kaio
from kaio import i64
from kaio.ops._matmul._work import Form, finish_element

THREADS = 256
#: The side of the square that a block transposes.
SIDE = 32


def _indices(number: Any, shape: Any) -> tuple[Any, ...]:
    """Return the index of an element from its number in C order."""
    indices: list[Any] = []
    for size in shape[:0:-1]:
        number, index = divmod(number, size)
        indices.insert(0, index)
    return (number, *indices) if shape else ()


@kaio.kernel(block=THREADS, any_size=True)
def repack(source: Any, target: Any) -> None:
    """Copy to an array whose rows are padded to 16 bytes. Each thread writes 16 bytes."""
    count = 16 // target.itemsize
    number, runs = kaio.global_idx.x, target.shape[-1] // count
    if number < target.size // count:
        *outer, run = _indices(number, (*target.shape[:-1], runs))
        row, start = source[tuple(outer)], run * count
        last = len(row) - 1
        if start + count <= len(row):
            values = [row[start + n] for n in range(count)]
        else:
            values = [row[min(start + n, last)] for n in range(count)]
        target.store((*outer, start), values)


@kaio.kernel(block=THREADS, any_size=True)
def transpose(source: Any, target: Any) -> None:
    """Copy the transposes of matrices, reading and writing along their rows."""
    blocks = *source.shape[:-2], *(kaio.cdiv(size, SIDE) for size in source.shape[-2:])
    *batch, top, left = _indices(i64(kaio.block_idx.x), blocks)
    square = kaio.block.load(source, (*batch, top * SIDE, left * SIDE), (SIDE, SIDE))
    square.T.store(target, (*batch, left * SIDE, top * SIDE))


@functools.lru_cache(256)
def add_parts(form: Form) -> Any:
    @kaio.kernel(block=THREADS, any_size=True)
    def matmul_add_parts(parts: Any, out: Any, extras: Any) -> None:
        """Add up the sums of the parts of K, always in one order, and apply the epilogue."""
        if kaio.global_idx.x < out.size:
            *batch, row, column = at = _indices(kaio.global_idx.x, out.shape)
            total = sum(parts[(slice(None), *at)])
            out[at] = finish_element(form, total, extras, batch, row, column)

    return matmul_add_parts

"""Chooses a kernel and its configuration from the sizes of a product, with no trial runs."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from kaio import cdiv, f32, f64
from kaio.ops._matmul import _ampere, _hopper, _plain
from kaio.ops._matmul._shapes import Product
from kaio.ops._matmul._work import Form

Path = Literal["hopper", "ampere", "plain"]

#: With at most so many rows or columns, the work is to stream the other operand.
_NARROW = 32
#: The copy engine counts in 32 bits, and in five axes.
_TMA_SIZE, _TMA_AXES = 2**31 - 1024, 5


class Choice(NamedTuple):
    kernel: Callable[[Form], Any]
    grid: int | tuple[int, int]
    #: K is cut into this many, whose sums are added up afterwards.
    parts: int = 1


def path_for(info: Any, product: Product, tf32: bool) -> Path:
    dtype = product.a.dtype
    if info.target.sm < 80 or dtype is f64 or (dtype is f32 and not tf32) or 0 in product.sizes:
        return "plain"
    suits_tma = (
        max(*product.sizes, *product.a.shape) < _TMA_SIZE and len(product.a.shape) <= _TMA_AXES
    )
    return "hopper" if info.target == "sm_90a" and suits_tma else "ampere"


def orient(path: Path, product: Product) -> Product:
    """Choose between a product and its transpose."""
    m, n, _ = product.sizes
    if min(m, n) <= _NARROW < max(m, n):
        # An instruction of the tensor cores can have few columns, but not few rows.
        return product.T if (m < n) == (path != "plain") else product
    turned = product.T
    return turned if turned.out.has_dense_rows and not product.out.has_dense_rows else product


def _tiles(product: Product, rows: int, columns: int) -> int:
    m, n, _ = product.sizes
    return math.prod((*product.out.shape[:-2], cdiv(m, rows), cdiv(n, columns)))


def _parts(steps: int, wanted: int, least_steps: int) -> int:
    """Return a number of parts, none of which is empty."""
    most = min(wanted, steps // least_steps)
    return cdiv(steps, cdiv(steps, most)) if most > 1 else 1


def hopper_choice(info: Any, product: Product, config: _hopper.Config, parts: int = 1) -> Choice:
    down, across = config.cluster
    tiles = _tiles(product, config.rows * down, config.columns * across) * parts
    waves = cdiv(tiles, info.multiprocessors // (down * across))
    return Choice(
        functools.partial(_hopper.kernel, config), (cdiv(tiles, waves) * down, across), parts
    )


def tiled_choice(module: Any, product: Product, config: Any, parts: int = 1) -> Choice:
    grid = _tiles(product, config.rows, config.columns) * parts
    return Choice(functools.partial(module.kernel, config), grid, parts)


def choose(info: Any, path: Path, product: Product, form: Form) -> Choice:
    out = product.out
    if path == "plain":
        return tiled_choice(_plain, product, _plain.Config(64, 64, 16, (4, 4)))
    if path == "ampere":
        return tiled_choice(
            _ampere, product, _ampere.Config(128, 128, 128, 3, (2, 2), not out.has_dense_rows)
        )
    whole = out.has_aligned_rows and out.shape[-1] * out.dtype.itemsize % 16 == 0
    output: Any = "tma" if whole else "threads" if out.has_dense_rows else "direct"
    return hopper_choice(info, product, _hopper.Config(128, 128, 4, output=output))

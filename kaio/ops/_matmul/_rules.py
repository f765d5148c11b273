"""Chooses a kernel and its configuration from the sizes of a product, with no trial runs."""

import math
from typing import Any, Literal, NamedTuple

import kaio
from kaio import Array, cdiv, f32, f64
from kaio._operators._views import VECTOR_BYTES, View
from kaio.ops._axes import power_of_two
from kaio.ops._matmul import _ampere, _hopper, _plain
from kaio.ops._matmul._shapes import Product
from kaio.ops._matmul._work import Form

Path = Literal["hopper", "ampere", "plain"]

#: With at most this many rows or columns, a product is limited by reading the other operand.
_NARROW = 32
#: TMA takes 32-bit coordinates, and at most five axes.
_TMA_SIZE, _TMA_AXES = 2**31 - 1024, 5
#: The shortest part that K is split into, in bytes.
_MIN_PART_BYTES = 512

#: For each tile on Hopper, the nanoseconds of one step along K, as measured on an H200.
_STEP_TIMES = {(128, 256): 660, (128, 192): 500, (128, 128): 340, (64, 128): 200, (64, 64): 140}
#: The same, for fp8 sums that are promoted to f32 after each step.
_PROMOTED_STEP_TIMES = {
    (128, 256): 880,
    (128, 192): 550,
    (128, 128): 410,
    (64, 128): 330,
    (64, 64): 230,
}
#: Nanoseconds per thousand results of a block: to store them, and for one epilogue instruction.
_WRITE_TIME, _INSTRUCTION_TIME = 40, 4.2
#: Nanoseconds for the launch that adds up the parts of K, and for each byte of those parts.
_ADDING_TIME, _PART_BYTE_TIME = 3500, 1 / 1500
_MAX_STAGES = 8
_LONG_EPILOGUE = 28
#: Memory bandwidth in bytes per nanosecond: of one block, and of the whole GPU.
_BLOCK_RATE, _MEMORY_RATE = 60, 4000


class Choice(NamedTuple):
    config: Any
    grid: int
    #: The parts that K is split into. Another kernel adds up their sums.
    parts: int = 1

    def kernel(self, form: Form) -> Any:
        module = {m.Config: m for m in (_hopper, _ampere, _plain)}[type(self.config)]
        return module.kernel(self.config, form)


def path_for(info: Any, product: Product, tf32: bool) -> Path:
    dtype, shape = product.a.dtype, product.a.shape
    if info.target.sm < 80 or dtype is f64 or (dtype is f32 and not tf32) or 0 in product.sizes:
        return "plain"
    suits_tma = max(*product.sizes, *shape) < _TMA_SIZE and len(shape) <= _TMA_AXES
    return "hopper" if info.target == "sm_90a" and suits_tma else "ampere"


def orient(path: Path, product: Product) -> Product:
    """Choose between a product and its transpose."""
    m, n, _ = product.sizes
    if min(m, n) <= _NARROW < max(m, n):
        # A tensor-core instruction can have few columns but not few rows, so the narrow side
        # becomes N. The plain kernel prefers few rows.
        return product.T if (m < n) == (path != "plain") else product
    return product.T if product.out.T.has_dense_rows and not product.out.has_dense_rows else product


def choose(info: Any, path: Path, product: Product, form: Form) -> Choice:
    return {"hopper": _for_hopper, "ampere": _for_ampere, "plain": _for_plain}[path](
        info, product, form
    )


def choose_for_groups(info: Any, path: Path, product: Product, form: Form) -> Choice:
    """Choose for a batch of products of the groups' mean size. K is never split."""
    m, groups = product.sizes[0], product.out.shape[0]
    if path != "hopper":
        config = choose(info, path, product, form).config
        if path == "ampere":
            is_short = form.grouped == "rows" and m <= _NARROW
            config = _ampere.Config(32, 128, 128, 4, (1, 4), 2) if is_short else config
            config = config._replace(direct=not product.out.has_dense_rows)
        return with_grid(info, product, config)
    cost, options = _epilogue_cost(form, product), []
    for tile in _STEP_TIMES:
        typical = product
        if form.grouped == "rows":  # a group's last tile is half empty, on average
            rows = groups * max(m + tile[0] // 2, tile[0])
            a, out = (x._replace(shape=(1, rows, x.shape[-1])) for x in (product.a, product.out))
            typical = product._replace(a=a, out=out)
        options.append(_estimate_on_hopper(info, typical, tile, 1, cost, False))
    config = min(options, key=lambda option: option[0])[1].config
    if form.grouped == "rows":
        # Pairs of blocks were measured to gain only with wide tiles.
        is_paired = config.columns > 128 and m > config.rows and info.multiprocessors > 1
        config = config._replace(cluster=1 + is_paired, streams=(False, 2 * m <= config.rows))
    return with_grid(info, product, config)


def _tiles(product: Product, rows: int, columns: int) -> int:
    m, n, _ = product.sizes
    return math.prod((*product.out.shape[:-2], cdiv(m, rows), cdiv(n, columns)))


def _parts(product: Product, depth: int, wanted: int) -> int:
    """Return up to `wanted` parts of K, of which none is empty or too short to be worth it."""
    k = product.sizes[2]
    most = min(wanted, k * product.a.dtype.itemsize // _MIN_PART_BYTES)
    return cdiv(cdiv(k, depth), cdiv(cdiv(k, depth), most)) if most > 1 else 1


def with_grid(info: Any, product: Product, config: Any, parts: int = 1) -> Choice:
    cluster = getattr(config, "cluster", 1)
    tiles = _tiles(product, config.rows * cluster, config.columns) * parts
    if type(config) is _hopper.Config:  # the fewest blocks that keep the tiles per block minimal
        tiles = cdiv(tiles, cdiv(tiles, max(info.multiprocessors // cluster, 1)))
    return Choice(config, tiles * cluster, parts)


def _narrow_columns(product: Product, form: Form) -> int:
    least = 8 if form.k_last[1] else 16
    return max(power_of_two(product.sizes[1]), least)


def _for_plain(info: Any, product: Product, form: Form) -> Choice:
    dtype, processors = product.a.dtype, info.multiprocessors
    is_asynchronous = info.target.sm >= 80 and dtype.itemsize >= 4
    if product.sizes[0] <= _NARROW:
        config = _plain.Config(16, 128, 16, (4, 4), 4)
    elif dtype is f64 or _tiles(product, 128, 128) < processors:
        config = _plain.Config(64, 64, 16, (4, 4), 2)
    elif not is_asynchronous:  # synchronous copies need registers, and more blocks to hide them
        config = _plain.Config(64, 128, 16, (8, 8), 3)
    elif info.max_shared > 160 << 10 and _tiles(product, 128, 256) >= 0.9 * processors:
        config = _plain.Config(128, 256, 32, (8, 16), 1, unrolled=8)
    else:
        config = _plain.Config(128, 128, 16, (8, 8), 2)
    if not is_asynchronous:
        config = config._replace(depth=8, stages=2, is_asynchronous=False, unrolled=8)
    wanted = processors * config.min_blocks // _tiles(product, config.rows, config.columns)
    return with_grid(info, product, config, _parts(product, config.depth, wanted))


def _for_ampere(info: Any, product: Product, form: Form) -> Choice:
    processors = info.multiprocessors
    if product.sizes[1] <= _NARROW:
        config = _ampere.Config(64, max(_narrow_columns(product, form), 16), 128, 4, (4, 1), 2)
    elif _tiles(product, 128, 128) < processors:
        config = _ampere.Config(64, 64, 128, 3, (2, 2), 2)
    elif form.promotes:  # promotion doubles the accumulator's registers
        config = _ampere.Config(128, 128, 128, 3, (2, 4), 1)
    elif info.max_shared >= 144 << 10 and _tiles(product, 128, 256) >= 3 * processors:
        config = _ampere.Config(128, 256, 128, 3, (2, 4), 1)
    else:  # two blocks fit in a multiprocessor's shared memory
        config = _ampere.Config(128, 128, 128 if info.max_shared > 192 << 10 else 64, 3, (2, 2), 2)
    wanted = processors * config.min_blocks // _tiles(product, config.rows, config.columns)
    parts = _parts(product, config.row_bytes // product.a.dtype.itemsize, wanted)
    config = config._replace(direct=parts == 1 and not product.out.has_dense_rows)
    return with_grid(info, product, config, parts)


def _for_hopper(info: Any, product: Product, form: Form) -> Choice:
    processors, depth = info.multiprocessors, _hopper.ROW_BYTES // product.a.dtype.itemsize
    if product.sizes[1] <= _NARROW:
        columns = _narrow_columns(product, form)
        rows = 128 if 4 * _tiles(product, 128, columns) >= 3 * processors else 64
        tiles = _tiles(product, rows, columns)
        parts = _parts(product, depth, processors // tiles)
        nbytes = tiles * rows * product.sizes[2] * product.a.dtype.itemsize
        whole, split = (nbytes / min(tiles * n * _BLOCK_RATE, _MEMORY_RATE) for n in (1, parts))
        parts = parts if split + _ADDING_TIME < whole else 1
        config = _hopper.Config(
            rows, columns, 5 if rows == 128 else 12, consumers=1, output="direct"
        )
        return with_grid(info, product, config._replace(streams=_read_once(product, config)), parts)
    cost = _epilogue_cost(form, product)
    options = [
        _estimate_on_hopper(info, product, tile, parts, cost, form.promotes)
        for tile in _STEP_TIMES
        for parts in {1, _parts(product, depth, processors // _tiles(product, *tile))}
    ]
    return min(options, key=lambda option: option[0])[1]


def _estimate_on_hopper(
    info: Any, product: Product, tile: tuple[int, int], parts: int, cost: int, promotes: bool
) -> tuple[float, Choice]:
    """Return the estimated nanoseconds with this tile and number of parts, and the `Choice`."""
    (rows, columns), (m, _, k), out = tile, product.sizes, product.out
    if parts > 1:
        out, cost = View.dense(0, f32, (parts, *out.shape)), 0
    waves = cdiv(_tiles(product, rows, columns) * parts, info.multiprocessors)
    steps = cdiv(cdiv(k * product.a.dtype.itemsize, _hopper.ROW_BYTES), parts)
    config = _hopper.Config(rows, columns, 0, rows // 64, output=_output(out))
    # Promotion needs both consumers multiplying at once to hide it, so they can't alternate. It
    # also takes the registers that deferring a wide tile would need.
    if waves > 1 and columns <= 128 and not promotes:
        config = config._replace(consumers=2, alternates=True)
    has_room = out.dtype.itemsize == 2 and (columns <= 128 if promotes else columns > 128)
    if cost > _LONG_EPILOGUE:
        config = config._replace(loops=True)
    elif waves > 1 and has_room and steps >= columns // 64:
        config = config._replace(defers=True)
    elif config.output == "threads":  # storing by threads is long code too
        config = config._replace(loops=True)
    paired = cdiv(2 * _tiles(product, 2 * rows, columns) * parts, info.multiprocessors & -2 or 1)
    if rows == 128 and m > rows and paired == waves:
        config = config._replace(cluster=2)
    buffers = config.consumers * _hopper.BUFFERS * _hopper.BUFFER_ROWS * _hopper.ROW_BYTES
    stages = (info.max_shared - buffers - 1024) // ((rows + columns) * _hopper.ROW_BYTES)
    config = config._replace(stages=min(stages, _MAX_STAGES), streams=_read_once(product, config))

    thousands = rows * columns / 1000
    multiplying = steps * (_PROMOTED_STEP_TIMES if promotes else _STEP_TIMES)[tile]
    computing = thousands * cost * _INSTRUCTION_TIME
    writing = thousands * _WRITE_TIME * (1 if config.output == "tma" else 3)
    if config.alternates:  # the epilogue overlaps, but its power draw still costs time
        each = max(multiplying + computing / 2, (multiplying + computing + 2 * writing) / 2)
    else:
        each = multiplying + computing + (writing / 4 if config.defers else writing)
    time = waves * each + (writing if config.alternates or config.defers else 0)
    if parts > 1:
        time += _ADDING_TIME + 4 * math.prod(out.shape) * _PART_BYTE_TIME
    return time, with_grid(info, product, config, parts)


def _output(out: View) -> Literal["tma", "threads", "direct"]:
    ends_evenly = out.shape[-1] * out.dtype.itemsize % VECTOR_BYTES == 0
    if out.has_aligned_rows and ends_evenly and len(out.shape) <= _TMA_AXES:
        return "tma"
    return "threads" if out.has_dense_rows else "direct"


def _read_once(product: Product, config: _hopper.Config) -> tuple[bool, bool]:
    """Return, for a and for b, whether only one block reads each of its tiles."""
    m, n, _ = product.sizes
    a, b = (all(s or n == 1 for n, s in each.axes()[:-2]) for each in product[:2])
    return a and n <= config.columns < m, b and m <= config.rows < n


def _epilogue_cost(form: Form, product: Product) -> int:
    """Return about how many instructions the epilogue takes for each result."""
    if (epilogue := form.epilogue) is None:
        return 0

    @kaio.kernel
    def probe(totals: Array[f32], operands: Any) -> None:
        totals[0] = epilogue(totals[0], *operands)

    operands = tuple(each.dtype if type(each) is View else f32 for each in product.extras)
    try:
        return len(probe.specialize(operands=operands).ir().kernels[0].instructions())
    except kaio.KaioError:  # an operand may not be an f32; the real compile reports any mistake
        return 0

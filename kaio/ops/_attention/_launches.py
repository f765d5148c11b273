"""Chooses attention's kernel and its configuration, and whether to split the keys."""

import math
from typing import Any

import kaio
from kaio import cdiv, f32, f64
from kaio._operators._plan import Plan
from kaio._operators._views import VECTOR_BYTES, View
from kaio.ops._attention import _ampere, _hopper, _plain
from kaio.ops._attention._arguments import Options, prepared
from kaio.ops._attention._combine import attention_combine
from kaio.ops._attention._form import Extras, Form
from kaio.ops._attention._pages import LEAST_PIECE
from kaio.ops._attention._sequences import tile_slots
from kaio.ops._attention._sparsity import Tiling, key_capacity, with_steps

#: With at most this many queries, the heads that share keys are stacked in one tile.
_FEW_QUERIES = 64
#: The fewest keys in a part. With fewer, combining the parts would cost more than splitting saves.
_MIN_PART_KEYS = 256
#: Up to this many keys, a tile's start and end take much of its time.
_FEW_KEYS = 1024
_KERNELS = {module.Config: module.kernel for module in (_hopper, _ampere, _plain)}


def add_launches(
    plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View, ...], *options: Any
) -> None:
    """`outputs` has the result, and perhaps the log-sum-exp."""
    whole, lse = outputs[0], outputs[1] if outputs[1:] else None
    (unstacked, k, v, scale), form, extras = prepared(plan, arguments, Options(*options))
    q, out, logs = unstacked, whole, lse and lse.with_new_axis(0)
    queries, group = q.shape[2], q.shape[1] // k.shape[1]
    stacked = [_stacked(each, group) for each in (q, out, logs) if each]
    if group > 1 and queries <= _FEW_QUERIES and all(stacked) and extras.starts is None:
        q, out, logs = stacked[0], stacked[1], logs and stacked[2]
        form = form._replace(stacked=True)
    q, k, v, out = (each.tidied() for each in (q, k, v, out))

    config = choose(plan.info, q, k, v, out, form, extras)
    if extras.blocks is not None:
        tiling = Tiling(_FEW_QUERIES if form.stacked else config.rows, config.keys)
        extras = with_steps(plan, form, unstacked, k, extras, tiling, q.shape[1])
    keys = key_capacity(k, extras)
    tiles = math.prod((*q.shape[:2], tile_slots(extras, q.shape[2], config.rows)))
    room = plan.info.multiprocessors * (config.residents if type(config) is _hopper.Config else 2)
    blocks = cdiv(keys, config.keys)
    wanted = min(room // tiles, keys // _MIN_PART_KEYS)
    parts = cdiv(blocks, cdiv(blocks, wanted)) if wanted > 1 and v.shape[3] else 1
    grid = tiles * parts
    if type(config) is _hopper.Config:
        config = config._replace(stages_result=config.stages_result and parts == 1)
        items = (
            math.prod((*q.shape[:2], cdiv(q.shape[2], 2 * config.rows))) if config.pairs else grid
        )
        grid = cdiv(items, cdiv(items, room))
        if items > room and (extras.steps is not None or extras.has_device_lengths):
            # Tiles differ in cost, so no block should get the same tile of every head.
            each = items // math.prod(q.shape[:2])
            grid = next(n for n in range(room, 0, -1) if math.gcd(n, each) == 1)
    kernel = _KERNELS[type(config)](config, form._replace(split=parts > 1))
    numbers = scale, queries, extras._replace(blocks=None).as_argument()
    if parts == 1:
        return plan.launch(kernel, grid, q, k, v, out, logs, *numbers)

    dtype = f64 if q.dtype is f64 else f32
    sums, logs = (plan.temporary(dtype, (parts, *out.shape[:3], n)) for n in (out.shape[3], 3))
    # An early start pays among the kernels of a decoding step, and slows a call on its own.
    settings = {} if extras.has_device_lengths else {"dependent": False}
    plan.launch(kernel, grid, q, k, v, sums, logs, *numbers, **settings)
    sums, logs = (
        View.dense(x.slot, dtype, (parts, *whole.shape[:3], x.shape[4])) for x in (sums, logs)
    )
    rows = math.prod(whole.shape[:3]), cdiv(whole.shape[3], kaio.warp.size)
    plan.launch(attention_combine, rows, sums, logs, whole, lse)


def _stacked(view: View, group: int) -> Any:
    """Stack each group of heads into the rows of one, or return None if the strides don't allow."""
    batch, (heads, head_step), (rows, row_step), columns = view.axes()
    if rows > 1 and head_step != rows * row_step:
        return None
    stacked = group * rows, row_step if rows > 1 else head_step
    return view.with_axes([batch, (heads // group, head_step * group), stacked, columns])


def choose(info: Any, q: View, k: View, v: View, out: View, form: Form, extras: Extras) -> Any:
    if info.target.sm < 80 or q.dtype.itemsize != 2 or 0 in k.shape + v.shape:
        return _plain.Config(cdiv(v.shape[3], _plain.COLUMNS) * _plain.COLUMNS)
    suits_tma = form.page_size % LEAST_PIECE == 0 and all(x.has_aligned_rows for x in (q, k, v))
    if info.target != "sm_90a" or not suits_tma:
        return _for_ampere(info, q, k, v, form, extras)
    ends_evenly = out.shape[3] * out.dtype.itemsize % VECTOR_BYTES == 0
    # TMA clips a store at the array's end, and not at a sequence's.
    stages_result = out.has_aligned_rows and ends_evenly and extras.starts is None
    return _for_hopper(info, q, k, v, form, extras)._replace(stages_result=stages_result)


def _is_plain(form: Form, extras: Extras) -> bool:
    return bool(extras == Extras() and form.score is form.mask is None)


def _for_ampere(info: Any, q: View, k: View, v: View, form: Form, extras: Extras) -> Any:
    dims = cdiv(q.shape[3], 32) * 32, cdiv(v.shape[3], 32) * 32
    if max(dims) > 128:
        return _ampere.Config(64, 64 if dims[1] <= 128 else 32, dims)
    if max(dims) <= 64 and q.shape[2] > 64:
        return _ampere.Config(128, 64, dims)
    # Long steps leave no registers for options, and need room for two blocks of 80 KiB.
    is_plain = _is_plain(form, extras)
    has_room = info.max_shared > 160 * 1024
    is_long = is_plain and has_room and min(q.shape[2], k.shape[2]) > _FEW_KEYS
    return _ampere.Config(64, 128 if is_long else 64, dims, holds_queries=is_plain)


def _for_hopper(info: Any, q: View, k: View, v: View, form: Form, extras: Extras) -> Any:
    dims = cdiv(q.shape[3], 64) * 64, cdiv(v.shape[3], 64) * 64
    widest, heads, rows, keys = max(dims), q.shape[0] * q.shape[1], q.shape[2], k.shape[2]
    is_short = widest == 64 and keys <= _FEW_KEYS and not (form.causal or form.page_size)
    if is_short and rows > _FEW_QUERIES and heads * cdiv(rows, 64) > info.multiprocessors:
        # Two small blocks hide each other's starts and ends, and waste few rows and keys.
        step = next(n for n in (96, 112, 128) if cdiv(keys, n) == cdiv(keys, 128))
        return _hopper.Config(1, step, dims, residents=2)
    consumers = 3 if widest == 64 else 2
    while consumers > 1 and (
        heads * cdiv(rows, 64 * consumers) < 0.7 * info.multiprocessors
        or rows <= 64 * (consumers - 1)
    ):
        consumers -= 1
    config = _hopper.Config(consumers, 128 if widest <= 128 else 64, dims)
    is_uneven = (form.causal and extras.left is None) or extras.blocks is not None
    is_large = rows > config.rows and heads * cdiv(rows, config.rows) > info.multiprocessors
    return config._replace(
        stages=3 if consumers == 1 and widest <= 128 else 2,
        # Turns need both consumers to start at the same key block, which options may not give.
        takes_turns=consumers == 2 and _is_plain(form, extras),
        pairs=is_uneven and is_large and extras.starts is None,
    )

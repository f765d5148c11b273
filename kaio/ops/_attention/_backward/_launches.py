"""Chooses the kernels of attention's backward, and their configurations."""

from typing import Any

from kaio import cdiv, f32, i32
from kaio._operators._plan import Plan
from kaio._operators._views import VECTOR_BYTES, View
from kaio.ops._attention._arguments import Options, prepared
from kaio.ops._attention._backward import _bias, _hopper, _portable, _statistics
from kaio.ops._attention._form import Extras, Form
from kaio.ops._attention._sequences import tile_slots
from kaio.ops._attention._sparsity import Tiling, with_steps
from kaio.ops._axes import power_of_two
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._reduce import add_sum_of_parts

#: How many steps a task should start after the one whose turn comes before its own. With fewer it
#: waits for its turns, and with more the sums leave L2 between them.
_LAG = 4
#: With fewer tiles of keys for each multiprocessor, the query heads of a group are shared out.
_MIN_WAVES = 1.9
Views = tuple[View, ...]


def add_launches(
    plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View, ...], *options: Any
) -> None:
    (out, lse, grad, grad_lse), (dq, *whole) = arguments[-4:], outputs[:3]
    own, learned = Options(*options[:-1]), dict(zip(options[-1], outputs[3:], strict=True))
    (q, k, v, scale), form, extras = prepared(plan, arguments, own)
    q, k, v, out, grad = (each.tidied() for each in (q, k, v, out, grad))
    unit = VECTOR_BYTES // lse.dtype.itemsize
    statistics = plan.temporary(lse.dtype, (*q.shape[:2], 2, cdiv(q.shape[2], unit) * unit))
    statistics = statistics.sliced(3, 0, q.shape[2])
    if grid := _tiles(q, _statistics.ROWS):
        given = out, lse, grad, grad_lse, statistics, extras.sinks, learned.get("sinks")
        plan.launch(_statistics.kernel(_padded(v)), grid, *given)
    inputs, extras = (q, k, v, grad, statistics), extras._replace(sinks=None)
    if "bias" in learned:
        bias = own.extras(arguments).bias
        _bias.add_launches(plan, form, bias, inputs, learned["bias"], scale, extras)

    config = choose(plan.info, q, k, v, extras, own.deterministic)
    is_hoppers = type(config) is _hopper.Config
    shares = _shares(plan.info, q, k, _hopper.KEYS if is_hoppers else config.own)
    dk, dv = (
        plan.temporary(x.dtype, (x.shape[0], x.shape[1] * shares, *x.shape[2:]))
        if shares > 1
        else x
        for x in whole
    )
    add = _add_hopper if is_hoppers else _add_portable
    add(plan, config, form, inputs, (dq, dk, dv), scale, extras)
    for parts, total in zip((dk, dv), whole, strict=True) if shares > 1 else ():
        batch, (heads, step), *matrix = parts.axes()
        axes = [(shares, step), batch, (heads // shares, step * shares), *matrix]
        if 0 not in total.shape:
            add_sum_of_parts(plan, parts.with_axes(axes), total)


def choose(info: Any, q: View, k: View, v: View, extras: Extras, deterministic: bool) -> Any:
    dims = _padded(k), _padded(v)
    if info.target.sm < 80 or q.dtype.itemsize != 2:
        rows = min(32, 2**13 // (power_of_two(max(dims)) * max(q.dtype.itemsize, 4)))
        return _portable.Config(rows, rows, dims)
    suits_tma = all(0 not in x.shape and x.shape[3] % (VECTOR_BYTES // 2) == 0 for x in (q, k, v))
    if info.target != "sm_90a":
        return _portable.Config(64, min(64, 4096 // power_of_two(max(dims))), dims)
    # TMA would bring what lies past a sequence's end into the products.
    if max(dims) <= 128 and suits_tma and not extras.has_device_lengths:
        return _hopper.Config(64 if max(dims) <= 64 else 128, deterministic)
    return _portable.Config(128, 64 if max(dims) <= 128 else 32, dims, threads=256)


def _shares(info: Any, q: View, k: View, keys: int) -> int:
    """Return how many blocks share out each group of query heads."""
    if 0 in q.shape + k.shape:
        return 1
    group, wanted = q.shape[1] // k.shape[1], _MIN_WAVES * info.multiprocessors / _tiles(k, keys)
    return next((n for n in range(1, group) if group % n == 0 and n >= wanted), group)


def _tiles(view: View, rows: int) -> int:
    return view.shape[0] * view.shape[1] * cdiv(view.shape[2], rows)


def _padded(view: View) -> int:
    return 16 if view.shape[3] <= 16 else cdiv(view.shape[3], 32) * 32


def _copy(elements: Any, numbers: Any) -> Any:
    return elements


def _with_aligned_rows(plan: Plan, view: View) -> View:
    """Copy an array that TMA can't read, such as the broadcast gradient of a sum."""
    if view.has_aligned_rows:
        return view
    add_elementwise(plan, Work(_copy), [view], [copy := plan.temporary(view.dtype, view.shape)])
    return copy


def _band(config: _hopper.Config, form: Form, dq: View, dk: View, processors: int) -> int:
    """Return how many heads of `dk` take their tiles in turn.

    Some task ends every `steps / processors` steps, and a head's next tile is a band of tasks
    later. A head that had only a few blocks at a time would get little from L2.
    """
    matrices = dk.shape[0] * dk.shape[1]
    steps = _tiles(dq, config.rows) / matrices / (1 + form.causal)
    lag = _LAG if config.ordered else _LAG / 2
    wanted = max(min(lag * processors / steps, processors / 4), 1)
    return matrices // max(round(matrices / wanted), 1)


def _add_hopper(
    plan: Plan, config: Any, form: Form, inputs: Views, outputs: Views, scale: Any, extras: Extras
) -> None:
    (dq, dk, dv), processors = outputs, plan.info.multiprocessors
    inputs, slots = tuple(_with_aligned_rows(plan, x) for x in inputs), _tiles(dq, config.rows)
    if is_listed := extras.has_window or extras.blocks is not None:
        tiling = Tiling(_hopper.KEYS, config.rows, of_keys=True, with_turns=True)
        extras = with_steps(plan, form, inputs[0], inputs[1], extras, tiling, dk.shape[1])
    # With lists, some queries may be in no step.
    sums = plan.temporary(f32, (slots, *_hopper.PART), zeroed=is_listed or not config.ordered)
    counters = plan.temporary(i32, (1 + slots * config.ordered,), zeroed=True)
    grid = min(_tiles(dk, _hopper.KEYS), processors)
    numbers = scale, _band(config, form, dq, dk, processors), extras.as_argument()
    plan.launch(_hopper.kernel(config, form), grid, *inputs, sums, dk, dv, counters, *numbers)
    plan.launch(_hopper.finishing_kernel(config), slots, sums, dq, scale)


def _add_portable(
    plan: Plan, config: Any, form: Form, inputs: Views, outputs: Views, scale: Any, extras: Extras
) -> None:
    def add(kernel: Any, like: View, of_keys: bool, passes: list[Any]) -> None:
        own = extras
        if extras.blocks is not None:
            tiling = Tiling(config.own, config.step, of_keys)
            own = with_steps(plan, form, inputs[0], inputs[1], extras, tiling, like.shape[1])
        grid = like.shape[0] * like.shape[1] * tile_slots(extras, like.shape[2], config.own)
        for each in passes if grid else ():
            plan.launch(kernel(config, form), grid, *inputs, *each, scale, own.as_argument())

    dq, dk, dv = outputs
    add(_portable.queries_kernel, dq, False, [(dq,)])
    both_fit = config.own * sum(config.dims) // config.threads <= 128
    add(_portable.keys_kernel, dk, True, [(dk, dv)] if both_fit else [(dk, None), (None, dv)])

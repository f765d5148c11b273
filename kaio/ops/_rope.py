"""`kaio.ops.rope`."""

# mypy: disable-error-code="no-any-return"

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import kaio
from kaio import i64
from kaio._operators._backward import Backward
from kaio._operators._options import as_flag
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Splitting
from kaio._operators._views import Number, Result, View, broadcast_shape
from kaio.ops._axes import divisors, unravel
from kaio.ops._checks import check_floats, check_indices, check_integers
from kaio.ops._rows._shares import run_width, working_type
from kaio.ops._typing import AnyArray, ArrayT

_THREADS = 128
_TABLES = "cos", "sin"
_CACHE = "cache[0]", "cache[1]"
#: With a cache, the position of a token that is only padding.
_PADDING = -1


def rope(
    q: AnyArray[ArrayT],
    k: AnyArray[ArrayT],
    cos: Any,
    sin: Any,
    *,
    v: AnyArray[ArrayT] | None = None,
    positions: Any = None,
    interleaved: bool = False,
    cache: tuple[AnyArray[ArrayT], AnyArray[ArrayT]] | None = None,
    pages: Any = None,
    out: tuple[AnyArray[ArrayT], ...] | None = None,
) -> tuple[ArrayT, ...]:
    """Apply rotary position embeddings to queries and keys, in one launch.

    Each pair `x, y` of a head's elements becomes `x * cos - y * sin, y * cos + x * sin`. It
    computes in `f32`, or in `f64` for `f64`, and rounds once.

    Args:
        q: The queries, `[batch, heads, tokens, dim]`, of `f16`, `bf16`, `f32` or `f64`.
        k: The keys, like `q` but with any number of heads.
        cos: The cosines, `[positions, pairs]`, of any of those dtypes. Only the first `2 * pairs`
            elements of a head are turned, and the rest are copied. It gets no gradient. With
            the shape `[positions, 2, pairs]`, the new `x` and the new `y` each have their own.
        sin: The sines, with the shape of `cos`.
        v: Values like `k`, which are copied as a third result, so that `out` can fill a cache.
        positions: Each token's row of `cos` and `sin`, as integers that broadcast to
            `[batch, tokens]`, or `None` to count from 0. A position with no row gives NaN.
            With a cache, -1 marks padding, which is not stored and whose query becomes zeros.
        interleaved: Whether pair `i` is the elements `2 * i` and `2 * i + 1`. Otherwise it is `i`
            and `pairs + i`.
        cache: The arrays of keys and of values, each `[batch, heads, length, dim]`. The turned `k`
            and `v` are stored there, at the tokens' positions. There is then no gradient.
        pages: A page table of integers, `[batch, most pages]`. The arrays of `cache` are then
            `[page, heads, size, dim]`, and position `p` is row `p % size` of the page
            `pages[batch, p // size]`.
        out: A tuple of arrays for the results, or with a cache for the first alone. They must not
            overlap the inputs.

    Returns:
        A tuple of the turned `q` and `k`, and then `v` if it was given. With a cache, it has the
        turned `q` and the cache's two arrays. Those are the ones given, except in JAX.

    Raises:
        ArgumentError: If a shape or dtype is not as above, `positions` is a NumPy array with a
            position that has no row, or `out` doesn't match the results, or it or the cache
            overlaps an input.
        KernelError: On the simulator and in checked mode, if a position is outside the cache or the
            tables, or a page that is needed doesn't exist. Otherwise such a token is not stored,
            and its query becomes NaN.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> x = np.array([[[[1.0, 2.0, 3.0], [1.0, 2.0, 3.0]]]])
        >>> cos, sin = np.array([[1.0], [0.0]]), np.array([[0.0], [1.0]])
        >>> q, k = kaio.ops.rope(x, x, cos, sin)
        >>> q.tolist()
        [[[[1.0, 2.0, 3.0], [-2.0, 1.0, 3.0]]]]
    """
    interleaved = as_flag("rope", "interleaved", interleaved)
    if positions is not None and len(getattr(cos, "shape", ())):
        used = positions[positions != _PADDING] if _is_padded(positions, cache) else positions
        check_indices("rope", "positions", used, cos.shape[0])
    if cache is not None:
        if not isinstance(cache, tuple | list) or len(cache) != 2 or v is None:
            raise kaio.ArgumentError(
                "rope: argument 'cache' must be a pair of arrays, for the keys and the values, and "
                "needs v=..."
            )
        given = {"q": q, "k": k, "v": v, "cos": cos, "sin": sin, "positions": positions}
        given |= {_CACHE[0]: cache[0], _CACHE[1]: cache[1], "pages": pages}
        made = ROPE_INTO_CACHE(given, out, interleaved)
        return made if type(made) is tuple else (made, *cache)
    if pages is not None:
        raise kaio.ArgumentError("rope: argument 'pages' needs cache=(keys, values)")
    arrays = {"q": q, "k": k} if v is None else {"q": q, "k": k, "v": v}
    return _rotate(arrays, cos, sin, positions, out, interleaved, False)


def _is_padded(positions: Any, cache: Any) -> bool:
    return cache is not None and isinstance(positions, np.ndarray)


def _rotate(arrays: dict[str, Any], cos: Any, sin: Any, positions: Any, *rest: Any) -> Any:
    op = ROPE_WITH_VALUES if "v" in arrays else ROPE
    return op(arrays | {"cos": cos, "sin": sin, "positions": positions}, *rest)


def _results(arguments: tuple[Any, ...], interleaved: bool, is_inverse: bool) -> list[Result]:
    *arrays, cos, sin, positions = arguments
    q, k, *values = arrays
    for name, each in (("q", q), ("cos", cos), ("sin", sin)):
        check_floats(name, each)
    if len(q.shape) != 4:
        raise kaio.ArgumentError(
            f"argument 'q' must have the axes [batch, heads, tokens, dim], but has {q.shape}"
        )
    batch, _, tokens, dim = q.shape
    if k.dtype is not q.dtype or (*k.shape[:1], *k.shape[2:]) != (batch, tokens, dim):
        raise kaio.ArgumentError(
            f"argument 'k' must be of {q.dtype} with the shape ({batch}, heads, {tokens}, {dim}), "
            f"to match 'q', but is of {k.dtype} with {k.shape}"
        )
    for v in values:
        if v.dtype is not k.dtype or v.shape != k.shape:
            raise kaio.ArgumentError(
                f"argument 'v' must be of {k.dtype} with the shape {k.shape}, as 'k' is, but is of "
                f"{v.dtype} with {v.shape}"
            )
    is_table = len(cos.shape) == 2 or cos.shape[1:-1] == (2,)
    if not is_table or sin.shape != cos.shape or 2 * cos.shape[-1] > dim:
        raise kaio.ArgumentError(
            f"arguments 'cos' and 'sin' must have one shape [positions, pairs] or [positions, 2, "
            f"pairs], with at most {dim // 2} pairs, but have {cos.shape} and {sin.shape}"
        )
    _check_positions(positions, batch, tokens, cos.shape[0])
    return [Result(each.dtype, each.shape) for each in arrays]


def _check_positions(positions: Any, batch: int, tokens: int, rows: int) -> None:
    if type(positions) is Number:
        raise kaio.ArgumentError(
            "argument 'positions' must be an array or None: to start at a position, pass "
            "cos[start:] and sin[start:]"
        )
    if positions is None:
        if rows < tokens:
            raise kaio.ArgumentError(f"'cos' and 'sin' have {rows} rows, for {tokens} tokens")
        return
    check_integers("positions", positions)
    if broadcast_shape(positions.shape, (batch, tokens)) != (batch, tokens):
        raise kaio.ArgumentError(
            f"argument 'positions' has the shape {positions.shape}, which doesn't broadcast to "
            f"[batch, tokens], {(batch, tokens)}"
        )


def _results_with_cache(arguments: tuple[Any, ...], interleaved: bool) -> list[Result]:
    *usual, keys, values, pages = arguments
    results, k, positions = _results(tuple(usual), interleaved, False), usual[1], usual[-1]
    batch, heads, tokens, dim = k.shape
    if pages is not None:
        if type(pages) is Number or len(pages.shape) != 2 or pages.shape[0] != batch:
            raise kaio.ArgumentError(
                f"argument 'pages' must be an array of the shape ({batch}, most pages)"
                + ("" if type(pages) is Number else f", but has {pages.shape}")
            )
        check_integers("pages", pages)
    fits = len(keys.shape) == 4 and keys.shape[1::2] == (heads, dim)
    if keys.dtype is not k.dtype or not fits or (pages is None and keys.shape[0] != batch):
        first, third = (batch, "length") if pages is None else ("page", "size")
        raise kaio.ArgumentError(
            f"argument 'cache[0]' must be of {k.dtype} with the shape ({first}, {heads}, {third}, "
            f"{dim}), to match 'k', but is of {keys.dtype} with {keys.shape}"
        )
    if values.dtype is not keys.dtype or values.shape != keys.shape:
        raise kaio.ArgumentError(
            f"argument 'cache[1]' must be of {keys.dtype} with the shape {keys.shape}, as "
            f"'cache[0]' is, but is of {values.dtype} with {values.shape}"
        )
    room = keys.shape[2] * (1 if pages is None else pages.shape[1])
    if positions is None and room < tokens:
        raise kaio.ArgumentError(f"the cache has {room} positions, for {tokens} tokens")
    return results[:1]


def _place_in_cache(keys: Any, pages: Any, size: int, cos: Any, batch: Any, position: Any) -> Any:
    """Return a token's page and row. The page is -1 if it has none."""
    room = min(len(cos), keys.shape[2] if pages is None else pages.shape[1] * size)
    if not 0 <= position < room:
        if kaio.is_checked():
            assert position == _PADDING, (
                f"the position {position} is outside the tables or the cache, which end at {room}"
            )
        return i64(-1), i64(0)
    if pages is None:
        return i64(batch), position
    number, row = divmod(position, max(size, 1))
    page = i64(pages[batch, number])
    if kaio.is_checked():
        assert 0 <= page < len(keys), (
            f"pages[{batch}, {number}] is {page}, and there are {len(keys)} pages"
        )
    return page if 0 <= page < len(keys) else i64(-1), row


@functools.cache
def _kernel(width: int, interleaved: bool, is_inverse: bool, page_size: int | None = None) -> Any:
    """With a `page_size`, the last two targets are a cache. It is 0 for one that has no pages."""

    @kaio.kernel(block=_THREADS, any_size=True)
    def rotate(
        sources: Any,
        targets: Any,
        cos: Any,
        sin: Any,
        positions: Any,
        pages: Any,
        inner: Any,
        count: i64,
    ) -> None:
        """A thread takes two runs of `width` elements of one head. A token's heads are together."""
        if kaio.global_idx.x >= count:
            return
        batch, token, head, unit = map(i64, unravel(kaio.global_idx.x, inner))
        dtype, pairs, dim = working_type(sources[0].dtype), cos.shape[-1], sources[0].shape[3]
        heads, key_heads = sources[0].shape[1], sources[1].shape[1]
        pair, turns = unit * width, head < heads + key_heads
        first, second = 2 * pair, 2 * pair + width
        page, row = batch, token
        if page_size is not None:
            position = token if positions is None else i64(positions[batch, token])
            page, row = _place_in_cache(targets[1], pages, page_size, cos, batch, position)
            if page < 0:
                if head < heads:
                    filler = [dtype(0 if position == _PADDING else math.nan)] * width
                    targets[0][batch, head, token].store(first, filler)
                    if second < dim:
                        targets[0][batch, head, token].store(second, filler)
                return
        if head < heads:
            source, target = sources[0][batch, head, token], targets[0][batch, head, token]
        elif len(sources) == 2 or turns:
            head -= heads
            source, target = sources[1][batch, head, token], targets[1][page, head, row]
        else:
            head -= heads + key_heads
            source, target = sources[2][batch, head, token], targets[2][page, head, row]
        if not (turns and pair < pairs):
            target.store(first, source.load(first, width))
            if second < dim:
                target.store(second, source.load(second, width))
            return
        if not interleaved:
            first, second = pair, pairs // width * width + pair
        values = [dtype(x) for x in (*source.load(first, width), *source.load(second, width))]
        if page_size is None:
            position = token if positions is None else i64(positions[batch, token])
        rows = [(position,)] if cos.ndim == 2 else [(position, 0), (position, 1)]
        cs = ss = ((dtype(math.nan),) * width,) * len(rows)
        if positions is None or 0 <= position < len(cos):
            cs, ss = (
                tuple([tuple(map(dtype, table.load((*at, pair), width))) for at in rows])
                for table in (cos, sin)
            )
        for n in kaio.unroll(range(width)):
            i, j = (2 * n, 2 * n + 1) if interleaved else (n, width + n)
            x, y = values[i], values[j]
            s, t = (-ss[-1][n], -ss[0][n]) if is_inverse else (ss[0][n], ss[-1][n])
            values[i], values[j] = x * cs[0][n] - y * s, y * cs[-1][n] + x * t
        target.store(first, values[:width])
        target.store(second, values[width:])

    return rotate


def _plan(
    plan: Plan,
    arguments: tuple[Any, ...],
    outputs: tuple[View, ...],
    *options: Any,
    pages: View | None = None,
) -> None:
    *arrays, cos, sin, positions = arguments
    sources, targets = (tuple(each.tidied() for each in group) for group in (arrays, outputs))
    (batch, _, tokens, dim), heads = sources[0].shape, sum(each.shape[1] for each in sources)
    width = run_width(sources[0], [*sources, *targets])
    width = 1 if cos.shape[-1] % width else width
    shape = batch, tokens, heads, kaio.cdiv(dim, 2 * width)
    tables = cos.tidied(), sin.tidied(), positions and positions.broadcast_to((batch, tokens))
    grid, walk = kaio.cdiv(math.prod(shape), _THREADS), (divisors(shape), math.prod(shape))
    plan.launch(_kernel(width, *options), grid, sources, targets, *tables, pages, *walk)


def _plan_with_cache(
    plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View, ...], interleaved: bool
) -> None:
    *usual, keys, values, pages = arguments
    if not all(0 in each.shape for each in usual[:2]):
        options = interleaved, False, 0 if pages is None else keys.shape[2]
        _plan(plan, tuple(usual), (*outputs, keys, values), *options, pages=pages)


def _backward(
    dq: Any,
    dk: Any,
    interleaved: bool,
    inverse: bool,
    cos: Any,
    sin: Any,
    positions: Any,
    wanted: Any,
) -> dict[str, Any]:
    """Turn the gradients the other way. That is `rope` again, so it has a backward of its own."""
    for name in sorted(wanted.intersection(_TABLES)):
        raise kaio.ArgumentError(
            f"rope has no gradient for {name!r}: pass {name}.detach(), or in JAX "
            f"jax.lax.stop_gradient({name})"
        )
    dq, dk = _rotate({"q": dq, "k": dk}, cos, sin, positions, None, interleaved, not inverse)
    return {"q": dq, "k": dk}


def _backward_with_values(
    dq: Any,
    dk: Any,
    dv: Any,
    interleaved: bool,
    inverse: bool,
    cos: Any,
    sin: Any,
    positions: Any,
    wanted: Any,
) -> dict[str, Any]:
    return _backward(dq, dk, interleaved, inverse, cos, sin, positions, wanted) | {"v": dv}


class _RopeSplitting(Splitting):
    def words(self, name: str, ranks: Mapping[str, int], options: Sequence[Any]) -> list[str]:
        """Without `positions`, a piece of the tokens would not know where it starts."""
        words = super().words(name, ranks, options)
        return [word if word != "token" or "positions" in ranks else "_" for word in words]


_SPLITTING = _RopeSplitting(
    {"cos": "_ _", "sin": "_ _", "positions": "batch token", "*": "batch head token _"}
)


def _op(inputs: str, function: Any) -> PlannedOperator:
    outputs, arrays = [f"out[{n}]" for n in range(len(inputs))], (*inputs, *_TABLES)
    backward = Backward("rope", function, outputs, options=2, takes_wanted=True)
    return PlannedOperator(
        "rope", _results, _plan, arrays, (*arrays, "positions"), backward, splitting=_SPLITTING
    )


ROPE, ROPE_WITH_VALUES = _op("qk", _backward), _op("qkv", _backward_with_values)
ROPE_INTO_CACHE = PlannedOperator(
    "rope with a cache",
    _results_with_cache,
    _plan_with_cache,
    (*"qkv", *_TABLES, *_CACHE),
    (*"qkv", *_TABLES, *_CACHE, "positions", "pages"),
    updates=_CACHE,
)

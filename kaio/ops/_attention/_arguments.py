"""Checks the arguments of attention, and prepares them for the plans of both passes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import kaio
from kaio import bf16, boolean, f16, f32, f64, u8
from kaio._operators._functions import first_like
from kaio._operators._options import as_float, plain
from kaio._operators._plan import Plan
from kaio._operators._views import Number, View, broadcast_shape
from kaio.ops._attention._form import Extras, Form, default_scale, has_mask
from kaio.ops._attention._sparsity import key_capacity, table_shape, with_table
from kaio.ops._checks import check_floats, check_function, check_integers
from kaio.runtime._queue._libraries import is_tensor

_MAX_HEAD_DIM, _MAX_LENGTH = 256, 2**30
#: A scale or a soft cap within this factor of 1 keeps the scores' order when it is applied.
MODERATE = 2.0**60
LENGTHS = "starts", "key_starts", "key_lengths", "pages"
ARRAYS = "q", "k", "v", "bias", "sinks", "mask", "blocks", *LENGTHS


class Options(NamedTuple):
    """What a call is planned for, besides its arrays."""

    causal: bool = False
    keeps_order: bool = True
    deterministic: bool = True
    #: The names of the arguments that follow `q`, `k`, `v` and `scale`.
    names: tuple[str, ...] = ()
    score: Callable[..., Any] | None = None
    mask: Callable[..., Any] | None = None

    def extras(self, arguments: tuple[Any, ...]) -> Extras:
        return Extras.named(self.names, arguments[4 : 4 + len(self.names)])


def _refuse(problem: str) -> NoReturn:
    raise kaio.ArgumentError(problem)


def optional_arguments(op: str, q: Any, given: dict[str, Any]) -> tuple[dict[str, Any], Any, Any]:
    """Return the options that are run-time values by name, and the two functions."""
    found = {name: x for name, x in given.items() if x is not None}
    score, operands = found.pop("score", None), found.pop("operands", ())
    mask = found.pop("mask") if callable(found.get("mask")) else None
    if score is not None and not callable(score):
        _refuse(f"{op}: score must be a function, not {score!r}. An array to add is a bias")
    if not isinstance(operands, tuple | list):
        _refuse(f"{op}: operands must be a tuple, as in operands=(documents,)")
    if operands and score is None and mask is None:
        _refuse(f"{op}: operands are for a score or mask function, and none was given")
    if "window" in found:
        found |= _window(op, found.pop("window"))
    if "softcap" in found:
        found["softcap"] = cap = as_float(op, "softcap", found["softcap"])
        if not 1 / MODERATE < cap < MODERATE:
            _refuse(f"{op}: softcap must be positive and finite, or None, and is {cap}")
    found |= _dropout(op, q, found.pop("dropout", 0.0), found.pop("seed", None))
    found |= {f"operands[{n}]": each for n, each in enumerate(operands)}
    return found, *[None if each is None else first_like(each) for each in (score, mask)]  # type: ignore[return-value]


def _is_integer(value: Any) -> bool:
    """torch's symbolic integers are no `int` once dynamo has traced the call."""
    return isinstance(value, int) or type(value).__name__ == "SymInt"


def _window(op: str, window: Any) -> dict[str, int]:
    is_pair = isinstance(window, tuple | list) and len(window) == 2
    sides = [plain(each) for each in window] if is_pair else [-1]
    if not all(x is None or (_is_integer(x) and x >= 0) for x in sides):
        _refuse(
            f"{op}: window must be (left, right), each a count of keys or None for no limit, and "
            f"is {window!r}"
        )
    named = zip(("left", "right"), sides, strict=True)
    return {name: min(x, _MAX_LENGTH) for name, x in named if x is not None}


def _dropout(op: str, q: Any, rate: Any, seed: Any) -> dict[str, Any]:
    if not 0 <= (rate := as_float(op, "dropout", rate)) <= 1:
        _refuse(f"{op}: dropout must be from 0 to 1, and is {rate}")
    if rate == 0:
        return {}
    if seed is None and is_tensor(q):
        import torch

        # torch's generator follows its graphs and its checkpoints.
        seed = torch.randint(2**62, (1,), device=q.device)
    elif seed is None:
        _refuse(f"{op}: dropout needs a seed, which only torch's tensors can do without")
    elif _is_integer(number := plain(seed)):
        seed = number if -(2**63) <= number < 2**63 else (number + 2**63) % 2**64 - 2**63
    return {"dropout": rate, "seed": seed}


def check_shapes(q: View, k: View, v: View, extras: Extras) -> None:
    if not q.dtype is k.dtype is v.dtype or q.dtype not in (f16, bf16, f32, f64):
        _refuse(
            "arguments 'q', 'k' and 'v' must all be of f16, bf16, f32 or f64, and are of "
            f"{q.dtype}, {k.dtype} and {v.dtype}"
        )
    if problem := _mismatch(q.shape, k.shape, v.shape, extras.pages is not None):
        _refuse(
            f"arguments 'q', 'k' and 'v' have the shapes {q.shape}, {k.shape} and {v.shape}, but "
            f"{problem}"
        )


def _mismatch(q: Any, k: Any, v: Any, is_paged: bool) -> str | None:
    if not len(q) == len(k) == len(v) == 4:
        return "each must be [batch, heads, length, dim]"
    if k[:3] != v[:3]:
        return "'k' and 'v' may differ only in their last size"
    if q[3] != k[3] or not (is_paged or q[0] == k[0]):
        return (
            f"'q' and 'k' must agree in their {'last size' if is_paged else 'first and last sizes'}"
        )
    if q[1] % k[1] if k[1] else q[1]:
        return "the heads of 'q' must be a multiple of those of 'k'"
    if max(q[3], v[3]) > _MAX_HEAD_DIM:
        return f"a head can have at most {_MAX_HEAD_DIM} elements"
    return f"a length can be at most {_MAX_LENGTH}" if max(q[2], k[2]) > _MAX_LENGTH else None


def _require_shape(name: str, array: View, shape: tuple[Any, ...], what: str) -> None:
    """A size of None may be any."""
    pairs = zip(array.shape, shape, strict=False)
    if len(array.shape) != len(shape) or any(n is not None and own != n for own, n in pairs):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        _refuse(f"argument {name!r} must have {what}, [{wanted}], and has the shape {array.shape}")


def _check_lengths(q: View, k: View, extras: Extras) -> None:
    for name in LENGTHS:
        if (array := getattr(extras, name)) is not None:
            check_integers(name, array)
    starts, key_starts, key_lengths, pages = (getattr(extras, name) for name in LENGTHS)
    if pages is not None and (key_lengths is None or key_starts is not None):
        _refuse("pages goes with key_lengths, which it needs, and not with key_starts")
    if key_starts is not None and starts is None:
        _refuse("key_starts needs starts, which says where the same sequences' queries are")
    sequences = q.shape[0]
    if starts is not None:
        if len(starts.shape) != 1 or starts.shape[0] == 0 or q.shape[0] != 1:
            _refuse(
                "packed sequences take a batch of 1, and a vector of starts with one entry more "
                f"than there are sequences, but 'q' has the shape {q.shape} and 'starts' "
                f"{starts.shape}"
            )
        sequences = starts.shape[0] - 1
        if key_starts is not None:
            _require_shape("key_starts", key_starts, starts.shape, "the shape of 'starts'")
        elif pages is None and q.shape[2] != k.shape[2]:
            _refuse(f"there are {q.shape[2]} queries and {k.shape[2]} keys, so give key_starts too")
    if key_lengths is not None:
        _require_shape("key_lengths", key_lengths, (sequences,), "an entry for each sequence")
    if pages is not None:
        _require_shape("pages", pages, (sequences, None), "a row for each sequence")
        if key_capacity(k, extras) > _MAX_LENGTH:
            _refuse(f"a sequence's pages can hold at most {_MAX_LENGTH} keys")


def check_extras(q: View, k: View, extras: Extras, options: Options) -> None:
    _check_lengths(q, k, extras)
    scores = *q.shape[:3], key_capacity(k, extras)
    for name, array in ("bias", extras.bias), ("mask", extras.mask):
        if array is not None and broadcast_shape(array.shape, scores) != scores:
            _refuse(
                f"argument {name!r} has the shape {array.shape}, which doesn't broadcast to that "
                f"of the scores, {scores}"
            )
    for name, array in ("bias", extras.bias), ("sinks", extras.sinks):
        if array is not None:
            check_floats(name, array)
    if extras.sinks is not None:
        _require_shape("sinks", extras.sinks, q.shape[1:2], "an entry for each head")
    if extras.mask is not None and extras.mask.dtype is not boolean:
        _refuse(
            f"argument 'mask' must be of booleans, True where a key is seen, and is of "
            f"{extras.mask.dtype}. Numbers to add to the scores are a bias"
        )
    if type(seed := extras.seed) is View:
        check_integers("seed", seed)
        if math.prod(seed.shape) != 1:
            _refuse(f"argument 'seed' must have one element, and has the shape {seed.shape}")
    elif type(seed) is Number and not hasattr(seed.type, "__index__"):
        _refuse(f"argument 'seed' must be an integer, not a {seed.type.__name__}")
    first = "the score", "its position"
    check_function("the score function", options.score, first, extras.operands)
    check_function("the mask function", options.mask, ["a position"], extras.operands)
    if extras.blocks is not None:
        if options.mask is None and extras.mask is None:
            _refuse("blocks goes with the mask that it was made from, and none was given")
        if extras.blocks.dtype is not u8:
            _refuse(f"argument 'blocks' is of {extras.blocks.dtype}: make it with attention_blocks")
        what = "the shape that attention_blocks gives for this call"
        _require_shape("blocks", extras.blocks, table_shape(q, k, extras), what)


def for_kernels(q: View, k: View, extras: Extras, options: Options) -> tuple[Form, Extras]:
    """Spell out what a call leaves implicit."""
    if extras.starts is not None and extras.key_starts is None and extras.pages is None:
        extras = extras._replace(key_starts=extras.starts)
    scores = *q.shape[:3], key_capacity(k, extras)
    extras = extras._replace(
        right=None if options.causal else extras.right,
        bias=extras.bias and extras.bias.broadcast_to(scores),
        mask=extras.mask and extras.mask.broadcast_to(scores),
        seed=extras.seed.with_axes([(1, 1)]) if type(extras.seed) is View else extras.seed,
    )
    # A single query sees every key, so it needs no causal mask.
    causal = options.causal and q.shape[2] > 1
    page_size = 0 if extras.pages is None else k.shape[2]
    return Form(
        causal, options.score, options.mask, options.keeps_order, page_size=page_size
    ), extras


def prepared(
    plan: Plan, arguments: tuple[Any, ...], options: Options
) -> tuple[tuple[Any, ...], Form, Extras]:
    """Return `q`, `k`, `v` and the scale, with the options as the kernels take them."""
    (q, k, v, scale), given = arguments[:4], options.extras(arguments)
    scale = default_scale(q) if scale is None else scale
    if 0 in (*q.shape[:3], k.shape[0], key_capacity(k, given)):  # there are no scores
        if given.pages is not None:
            k, v = (
                x.with_axes([(q.shape[0], 0), x.axes()[1], (0, 0), x.axes()[3]]) for x in (k, v)
            )
        return (q, k, v, scale), Form(False), Extras(sinks=given.sinks)
    form, extras = for_kernels(q, k, given, options)
    if has_mask(form, extras):
        extras = with_table(plan, form, q, k, extras, table_shape(q, k, given))
    return (q, k, v, scale), form, extras

"""`kaio.ops.attention_blocks`."""

from collections.abc import Callable, Sequence
from typing import Any

import kaio
from kaio import u8
from kaio._operators._arrays import without_gradient
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result, View
from kaio.ops._attention._arguments import (
    ARRAYS,
    Options,
    check_extras,
    check_shapes,
    for_kernels,
    optional_arguments,
)
from kaio.ops._attention._sparsity import add_table, table_shape
from kaio.ops._typing import AnyArray, ArrayT


def attention_blocks(
    q: AnyArray[ArrayT],
    k: AnyArray[ArrayT],
    mask: Callable[..., Any] | AnyArray[ArrayT],
    operands: Sequence[Any] = (),
    *,
    starts: AnyArray[ArrayT] | None = None,
    key_starts: AnyArray[ArrayT] | None = None,
    key_lengths: AnyArray[ArrayT] | None = None,
    pages: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Find which blocks of scores a mask shows, for the calls of `attention` that share it.

    Args:
        q: The queries of such a call. Only their shape matters.
        k: Its keys, likewise.
        mask: Its mask, a function or an array.
        operands: The function's operands.
        starts: As in that call.
        key_starts: As in that call.
        key_lengths: As in that call.
        pages: As in that call.

    Returns:
        An array of `u8` to pass as `blocks=`. It holds while all of those stay the same. For each
        batch, head, 64 queries and 64 keys it has 1 if all are seen, 2 if none is, and 3 if some
        are. A mask that is an array keeps its axes of size 1.

    Raises:
        ArgumentError: For arguments that `attention` would refuse.
        CompileError: If `mask` is not valid kernel code.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> q = k = np.zeros((1, 1, 128, 8), np.float32)
        >>> kaio.ops.attention_blocks(q, k, lambda at: at.key <= at.query)[0, 0].tolist()
        [[3, 2], [1, 3]]
    """
    if mask is None:
        raise kaio.ArgumentError("attention_blocks: mask must be a function or an array, not None")
    given = {"mask": mask, "operands": operands, "starts": starts, "key_starts": key_starts}
    given |= {"key_lengths": key_lengths, "pages": pages}
    more, _, function = optional_arguments("attention_blocks", q, given)
    arguments = {"q": q, "k": k, "v": k, "scale": None} | more
    arguments = {name: without_gradient(each) for name, each in arguments.items()}
    return _BLOCKS(arguments, None, tuple(more), function)  # type: ignore[no-any-return]


def _results(arguments: tuple[Any, ...], names: tuple[str, ...], mask: Any) -> list[Result]:
    (q, k, v), options = arguments[:3], Options(names=names, mask=mask)
    check_shapes(q, k, v, extras := options.extras(arguments))
    check_extras(q, k, extras, options)
    return [Result(u8, table_shape(q, k, extras))]


def _add_launches(
    plan: Plan, arguments: tuple[Any, ...], outputs: tuple[View], names: tuple[str, ...], mask: Any
) -> None:
    (q, k), options = arguments[:2], Options(names=names, mask=mask)
    form, extras = for_kernels(q, k, options.extras(arguments), options)
    add_table(plan, form, q, k, extras, outputs[0])


_BLOCKS = PlannedOperator("attention_blocks", _results, _add_launches, ARRAYS)

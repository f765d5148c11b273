"""Checks of the target, the block and the arguments, which the tensor-core functions share."""

import math
from typing import Any, Literal

from kaio._types._dtypes import i32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import DoesNotFit, NeedsConstant, Refusal, usable
from kaio.dsl._core._value import Value, trailing_zeros
from kaio.dsl._memory._addressing import as_index, position
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._scalar._reports import check
from kaio.ir._targets import WARP_SIZE

#: A number that is known now, or an i32.
Index = Value | int


def require_target(what: str, sm: int | str, otherwise: str = "") -> None:
    """Refuse other targets. `sm` is the oldest that has the feature, or the only one by name."""
    target = builder().target
    if target.sm < sm if isinstance(sm, int) else target != sm:
        needed = f"sm_{sm} or later" if isinstance(sm, int) else sm
        raise DoesNotFit(f"{what} needs {needed}, and the target is {target}\n{otherwise}".strip())


def require_no_backward(what: str) -> None:
    if builder().options.gradient:
        raise Refusal(
            f"no backward can be derived through {what}\n"
            "Multiply a team's fragments with @, or write the backward by hand."
        )


def declared_threads(what: str, team: int = 1) -> int:
    """Return the threads of the declared block, which must be whole warps and hold a `team`."""
    block = builder().options.block
    if block is None:
        raise Refusal(
            f"{what} must know the block's size\nDeclare it, as in @kaio.kernel(block=128)."
        )
    threads = math.prod(block)
    if team > 1 and (threads < team or threads % WARP_SIZE):
        raise Refusal(
            f"{what} needs a block of {team} threads or more in whole warps, not {threads}"
        )
    return threads


def declared_cluster(what: str) -> int:
    cluster = builder().options.cluster
    if cluster is None:
        raise Refusal(
            f"{what} must know the cluster's size\nDeclare it, as in @kaio.kernel(cluster=2)."
        )
    return math.prod(cluster)


def whole_number(item: Any, what: str, least: int = 0, most: int = i32.max) -> int:
    number = as_index(item, what)
    if isinstance(number, Value):
        raise NeedsConstant(
            f"{what} must be known at compile time\nUse a constant or a kaio.Const parameter."
        )
    if not least <= number <= most:
        limits = f"{least} or more" if most == i32.max else f"{least} to {most}"
        raise Refusal(f"{what} must be {limits}, not {number}")
    return number


def flag(item: Any, what: str) -> bool:
    if type(usable(item)) is not bool:
        raise Refusal(f"{what} must be True or False, not {describe(item)}")
    return bool(item)


def small_index(item: Any, what: str = "an index") -> Index:
    index = as_index(item, what)
    if isinstance(index, int):
        typed(index, i32)  # which refuses one that doesn't fit
        return index
    small = typed(index, i32)
    if index.lo < i32.min or index.hi > i32.max:
        check(small != index, "bounds", f"{what} must fit in 32 bits, and is ", index)
    return small


def index_within(name: str, axis: int, item: Any, extent: int, count: int = 1) -> Index:
    """Check an index for `count` items of an axis of constant size, and count it from the start."""
    index = as_index(item)
    if isinstance(index, Value):
        return small_index(position(name, axis, index, extent, count))
    if not 0 <= index + extent * (index < 0) <= extent - count:
        raise Refusal(
            f"index {index} is out of bounds for axis {axis} of {name}, with size {extent}"
        )
    return index % extent


def is_multiple(index: Index, of: int) -> bool:
    """Whether `index` is provably a multiple of `of`, a power of two. Code may rely on that."""
    if not isinstance(index, Value):
        return index % of == 0
    is_certain = index.zeros >= trailing_zeros(of)
    if is_certain and of > 1 and index.reg is not None:
        builder().multiples.add(index.reg)
    return is_certain


def require_not(wrong: Value, kind: Literal["fault", "bounds"], text: str, number: Value) -> None:
    """Refuse a constant for which `wrong` holds. A checked kernel tests a run-time one."""
    if wrong.const and number.is_constant:
        raise Refusal(f"{text}{number.const}")
    check(wrong, kind, text, number)


def start_index(at: Any, ndim: int, name: str) -> tuple[Any, ...]:
    """Return the index at which a part of an array starts."""
    if at is None:
        return (0,) * ndim
    if not isinstance(usable(at), tuple | list) or len(at) != ndim:
        raise Refusal(
            f"{name} has {ndim} axes, so a place in it is a tuple of {ndim}, not {describe(at)}"
        )
    return tuple(as_index(each) for each in at)

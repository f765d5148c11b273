"""Passes values between fragments and per-thread code."""

from typing import Any

from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, emit_into, fresh, register_type
from kaio.dsl._fragments._conversions import exchanged
from kaio.dsl._fragments._distributed import Distributed, unknown
from kaio.dsl._fragments._elementwise import of_one_type
from kaio.dsl._fragments._operation import demanded, fixed, surveying
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._emission import phase
from kaio.dsl._fragments._planning._layout import Layout, spread
from kaio.dsl._intrinsics._collectives import mark_uniform
from kaio.dsl._scalar._promote import describe
from kaio.dsl._scalar._reports import fail_if
from kaio.dsl._thread_arrays._array import check_size, grid_of
from kaio.dsl._thread_arrays._operands import as_array, elements

#: Moving a fragment to or from threads is worth this many bytes of access for each of its elements.
_WEIGHT = 1


def from_threads(threads: int, item: Any) -> Distributed:
    phase()
    own = elements(item)
    values = grid_of(of_one_type(list(own.flat), is_exact=True), (1, *own.shape))
    return fixed(Distributed.of(spread(threads, own.shape), values), _WEIGHT * threads * own.size)


def to_threads(data: Distributed) -> Any:
    phase()
    if data.shape[0] != data.threads:
        raise Refusal(
            f"to_threads needs an item of the first axis for each of the {data.threads} threads, "
            f"and this is {describe(data)}\nReshape it, or use .for_each."
        )
    check_size(rest := data.shape[1:])
    values = demanded(data, spread(data.threads, rest), _WEIGHT * data.threads).elements()
    if surveying():
        values = grid_of((unknown(data.dtype) for _ in values.flat), values.shape)
    return as_array(values.reshape(rest))


def uniform(threads: int, value: Value) -> Value:
    """Return a copy that counts as the same in the whole team. A checked kernel tests that."""
    if value.is_constant:
        return value
    name = teams.team_name(threads)
    if builder().options.checked and phase() and not surveying():
        layout = Layout.copied(threads, (1,))
        (first,) = exchanged(Distributed(value.dtype, layout, (value,)), layout).elements()
        text = (
            f"kaio.{name}.uniform was given ",
            value,
            " in this thread, but ",
            first,
            f" in the {name}'s first",
        )
        fail_if((value != first) & ((value == value) | (first == first)), "fault", *text)
    copy = emit_into(fresh(value.dtype), f"mov.{register_type(value.dtype)}", value)
    return mark_uniform(value.but(reg=copy.reg, block=copy.block, origin=None, wraps=False), name)

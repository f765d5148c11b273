"""Records how a result depends on its operands, where its instructions would not show that.

`exp` becomes bit manipulation, and a conversion may too. While gradients are wanted, such a result
is copied, and the copy's instruction is noted with the partial derivatives.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from kaio import ir
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, fresh
from kaio.ir._operands import Operand

#: The functions that `kaio.derivative` was given, by the function that each differentiates.
SUPPLIED: WeakKeyDictionary[Any, Callable[..., Any]] = WeakKeyDictionary()
#: It counts the calls of `kaio.derivative`, so that a later one has gradients derived again.
REGISTRY = SimpleNamespace(changes=0)


class Partials(NamedTuple):
    #: Each operand, with its partial derivative: an f32 or f64, or None for 1.
    terms: tuple[tuple[ir.Reg, Operand | None], ...]


class Shuffle(NamedTuple):
    operand: ir.Reg
    mode: str
    amount: Operand
    limit: Operand


class Opaque(NamedTuple):
    """No gradient can pass through this."""

    operands: tuple[ir.Reg, ...]
    what: str


Link = Partials | Shuffle | Opaque


def linked(result: Value, link: Link) -> Value:
    if result.is_constant:
        return result
    code, copy = builder(), fresh(result.dtype)
    instr = code.emit(f"mov.{copy.register.type}", copy.register, result.operand)
    code.links[id(instr)] = instr, link
    return result.but(reg=copy.reg, block=copy.block, origin=None, choice=None)


def with_partials(result: Value, terms: Sequence[tuple[Value, Value | None]]) -> Value:
    pairs = ((x.reg, None if by is None else by.operand) for x, by in terms if x.reg)
    return linked(result, Partials(tuple(pairs)))


@contextmanager
def recording(records: bool) -> Iterator[None]:
    code = builder()
    was, code.records_links = code.records_links, records
    try:
        yield
    finally:
        code.records_links = was

"""Finds the handler of each instruction form.

A handler names its opcodes, the slots of their table rows that it understands, and perhaps the
types in slot `T`. It never gets a form with any other slot or type. So a row that is added to the
table is refused until it has a handler, and is never run as something else.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from kaio.ir import Reg
from kaio.ir.isa import Form
from kaio.sim._state._actions import Action, Step
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Reader, Site, Writer
from kaio.sim._values import Value

Handler = Callable[[Site], Action]
Operation = Callable[..., Value]
Semantics = Callable[[Form], Operation]

INTEGERS = "b16 b32 b64 u16 u32 u64 s16 s32 s64"
FLOATS = "f16 f16x2 bf16 bf16x2 f32 f64"


class _Entry(NamedTuple):
    slots: set[str]
    types: list[str]
    handler: Handler


_ENTRIES: dict[str, list[_Entry]] = {}


def handles(opcodes: str, slots: str = "", types: str = "") -> Callable[[Handler], Handler]:
    """Register a function that decodes an instruction."""

    def register(handler: Handler) -> Handler:
        entry = _Entry({*slots.split(), *(["T"] if types else [])}, types.split(), handler)
        for opcode in opcodes.split():
            _ENTRIES.setdefault(opcode, []).append(entry)
        return handler

    return register


def computes(opcodes: str, slots: str = "", types: str = "") -> Callable[[Semantics], Semantics]:
    """Register a function that, given a form, returns its result as a function of its sources."""

    def register(semantics: Semantics) -> Semantics:
        function_of = cache(semantics)
        handles(opcodes, slots, types)(lambda site: apply(site, function_of(site.form)))
        return semantics

    return register


@cache
def handler_for(form: Form) -> Handler | None:
    for slots, types, handler in _ENTRIES.get(form.opcode, ()):
        if slots.issuperset(form.modifiers) and (not types or form.modifiers.get("T") in types):
            return handler
    return None


def decode(site: Site) -> Action:
    handler = handler_for(site.form)
    assert handler, "loading a program checks that every form has a handler"
    return handler(site)


def apply(site: Site, function: Operation) -> Step:
    """Return the step that sets the first operand to a function of the others."""
    sources = site.scalar_sources()
    result = site.operands[0]
    if type(result) is Reg and result.type.bits == site.specs[0].type.bits and len(sources) < 4:
        return partial(_STEPS[len(sources)], function, result.name, *sources)
    return partial(_any_step, function, site.results()[0], sources)


# The common cases have a function each, bound with `partial`, which is quicker to make than a
# closure. Both save time in long kernels that run once on a few threads.
def _unary(function: Operation, result: str, a: Reader, group: Group) -> None:
    group[result] = function(a(group))


def _binary(function: Operation, result: str, a: Reader, b: Reader, group: Group) -> None:
    group[result] = function(a(group), b(group))


def _ternary(
    function: Operation, result: str, a: Reader, b: Reader, c: Reader, group: Group
) -> None:
    group[result] = function(a(group), b(group), c(group))


def _any_step(function: Operation, write: Writer, sources: list[Reader], group: Group) -> None:
    write(group, function(*[source(group) for source in sources]))


_STEPS: dict[int, Callable[..., None]] = {1: _unary, 2: _binary, 3: _ternary}

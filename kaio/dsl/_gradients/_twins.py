"""Memory that holds the gradient of other memory, element by element."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import attrs

from kaio import ir
from kaio.dsl._gradients._dependence import Access, Dependence, Node, refusal
from kaio.dsl._gradients._writer import Guard, Writer
from kaio.ir._operands import Operand


class Twin(NamedTuple):
    #: The address and the bytes of the memory itself, and the twin's address.
    base: Operand
    nbytes: Operand
    own: Operand
    #: The gradient of a 16-bit float is an f32, so its twin is twice as large.
    scale: int
    #: It is "f16" or "bf16" if the twin has that type too, as one that nothing is added to can.
    narrow: str = ""


def declared_twins(
    out: Writer, dependence: Dependence, instrs: Iterable[ir.Instr], wanted: set[Node]
) -> dict[str, Twin]:
    """Declare a twin for each of the kernel's own variables that is wanted."""
    code, scales = out.code, dict[str, int]()
    variables = {each.name: each for each in code.variables if each.space != "global"}
    for instr in instrs:
        access = dependence.access(instr)
        for root in access.roots & wanted if access and instr.form.space != "global" else ():
            assert access
            if root not in variables:
                raise refusal(
                    instr, "a gradient can't pass through dynamic shared memory\nUse kaio.shared."
                )
            scales[root] = max(scales.get(root, 1), 1 + (access.is_float and access.itemsize == 2))
    twins = {}
    for root, scale in sorted(scales.items()):
        old = variables[root]
        new = attrs.evolve(old, name=code.name(f"{root}_gradient"), count=old.count * scale)
        code.variables.append(new)
        twins[root] = Twin(ir.Symbol(root), ir.Imm(old.nbytes), ir.Symbol(new.name), scale)
    return twins


def thread_rank(out: Writer) -> ir.Reg:
    x, y, z, wide, high = (
        out.make("b32", "mov.u32", ir.Special(f"%{name}"))
        for name in ("tid.x", "tid.y", "tid.z", "ntid.x", "ntid.y")
    )
    return out.make("b32", "mad.lo.s32", out.make("b32", "mad.lo.s32", z, high, y), wide, x)


@contextmanager
def own_words(out: Writer, variable: ir.Variable, threads: int) -> Iterator[tuple[ir.Addr, ir.Reg]]:
    """Loop over this thread's share of a variable. Give each word's address, and its number."""
    is_shared = variable.space == "shared"
    base, first = (
        out.make("b32", "mov.u32", ir.Symbol(variable.name)),
        thread_rank(out) if is_shared else 0,
    )
    number = out.copy(0, "b32")
    with out.counting(first, variable.nbytes // 4, threads if is_shared else 1) as word:
        yield ir.Addr(out.make("b32", "mad.lo.s32", word, 4, base)), number
        out.emit("add.s32", number, number, 1)


def clear(out: Writer, names: Iterable[str], threads: int) -> None:
    variables = [each for each in out.code.variables if each.name in set(names)]
    for variable in variables:
        with own_words(out, variable, threads) as (address, _):
            out.emit(f"st.{variable.space}.b32", address, out.copy(0, "b32"))
    if any(each.space == "shared" for each in variables):
        out.emit("bar.sync", 0)


def twin_addresses(
    out: Writer, twins: dict[str, Twin], access: Access, space: str, guard: Guard
) -> tuple[list[ir.Addr], Guard]:
    """Return where the gradient of each of an access's elements is, and whether it has any."""
    bits = 64 if space == "global" else 32
    type_, found, is_there = f"b{bits}", None, None

    def value(item: Operand) -> Operand:
        return out.make(type_, f"mov.u{bits}", item) if type(item) is ir.Symbol else item

    place = out.make(type_, f"add.s{bits}", value(access.address.base), access.address.offset)
    scales = {twins[root].scale for root in access.roots if root in twins}
    for twin in (twins[root] for root in sorted(access.roots) if root in twins):
        distance = out.make(type_, f"sub.s{bits}", place, value(twin.base))
        # ptxas keeps a 64-bit multiplication by 1.
        adding = (f"add.s{bits}", distance) if twin.scale == 1 else (f"mad.lo.s{bits}", distance, 2)
        own = out.make(type_, *adding, value(twin.own))
        if len(access.roots) > 1:  # the array was chosen at run time
            is_in = out.test("lt", distance, twin.nbytes, f"u{bits}")
            own = own if found is None else out.choose(is_in, own, found, type_)
            is_there = is_in if is_there is None else out.make("pred", "or.pred", is_in, is_there)
        found = own
    assert found is not None
    if is_there and guard:
        guard = out.make("pred", "and.pred", is_there, guard)
    step = access.itemsize * max(scales)
    return [ir.Addr(found, step * at) for at in range(len(access.values))], guard or is_there

"""Keeps an element in a register while a loop updates it, as in `c[i, j] += a[i, k] * b[k, j]`.

ptxas stores and reloads it in every trip, as it can't know that the other arrays lie elsewhere.
"""

from collections.abc import Iterator, Sequence

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._loop_passes._counted import CountedLoop, as_plain
from kaio.dsl._finish._queries import find_loops, is_a
from kaio.ir import isa
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand
from kaio.ir.isa import Effect

#: A narrower element would lose bits in each store.
_REGISTERS = {"f32": "f32", "f64": "f64", "s32": "b32", "u32": "b32", "s64": "b64", "u64": "b64"}
_PLAIN_MODIFIERS = {"space", "vec", "T"}


def with_elements_promoted(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    result: StatementList = list(body)
    for top, end in find_loops(body):
        loop = as_plain(body[top + 1 : end + 1])
        if loop is None or not (addresses := _accesses_to_promote(code, loop)):
            continue
        elements = _Elements(code)
        for at, each in enumerate(body[top:end], top):
            if isinstance(each, ir.Instr) and id(each) in addresses:
                result[at] = [*elements.moves(each, addresses[id(each)])]
        result[top] = [*elements.loads, body[top]]
        result[end] = [body[end], *elements.stores.values()]
    return list(flatten(result))


class _Elements:
    """The registers that stand for memory in one loop, and the accesses before and after it."""

    def __init__(self, code: Builder) -> None:
        self._code, self._held = code, dict[ir.Addr, ir.Reg]()
        self.loads: list[ir.Instr] = []
        self.stores: dict[ir.Addr, ir.Instr] = {}

    def moves(self, access: ir.Instr, first: ir.Addr) -> Iterator[ir.Instr]:
        type_, is_load = access.form.modifiers["T"], is_a(access, "ld")
        data = access.operands[not is_load]
        for lane, item in enumerate(data.items if type(data) is ir.Vec else [data]):
            address = ir.Addr(first.base, first.offset + lane * int(type_[1:]) // 8)
            if address not in self._held:
                reg = self._held[address] = self._code.register(_REGISTERS[type_])
                self.loads += [self._like(access, reg, address)] * is_load
            reg = self._held[address]
            if not is_load:
                self.stores[address] = self._like(access, address, reg)
            operands = (item, reg) if is_load else (reg, item)
            yield ir.Instr(f"mov.{reg.type}", operands, None, access.loc)

    def _like(self, access: ir.Instr, *operands: Operand) -> ir.Instr:
        mnemonic = f"{access.form.opcode}.global.{access.form.modifiers['T']}"
        single = ir.Instr(mnemonic, operands, None, access.loc)
        self._code.accesses[id(single)] = single, self._code.accesses[id(access)][1]
        return single


def _is_plain(form: isa.Form) -> bool:
    is_global = form.opcode in ("ld", "st") and form.space == "global"
    return (
        is_global
        and form.modifiers.keys() <= _PLAIN_MODIFIERS
        and form.modifiers["T"] in _REGISTERS
    )


def _accesses_to_promote(code: Builder, loop: CountedLoop) -> dict[int, ir.Addr]:
    """Return the addresses of the loop's accesses to writable global memory, by their ids.

    There are none unless every trip makes them all, at fixed offsets from one fixed address.
    """
    touching = (each for each in loop.instrs if each.form.effect & (Effect.READS | Effect.WRITES))
    # A load through the read-only cache is from an array that overlaps none that is written.
    accesses = [
        each
        for each in touching
        if each.form.space not in ("shared", "local", "param") and "nc" not in each.form.modifiers
    ]
    if not any(is_a(each, "st") for each in accesses):
        return {}
    if not all(_is_plain(each.form) and id(each) in code.accesses for each in accesses):
        return {}
    addresses = {id(e): o for e in accesses for o in e.operands if type(o) is ir.Addr}
    bases = {address.base for address in addresses.values()}
    types = {each.form.modifiers["T"] for each in accesses}
    changed = (reg for each in loop.instrs for reg in each.registers()[1])
    if len(bases) > 1 or len(types) > 1 or not bases.isdisjoint(changed):
        return {}
    return addresses if loop.conditional().isdisjoint(addresses) else {}

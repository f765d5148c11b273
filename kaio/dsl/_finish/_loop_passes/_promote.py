"""Keeps an element in a register while a loop updates it, as in `c[i, j] += a[i, k] * b[k, j]`.

ptxas stores and reloads it in every trip, as it can't know that the other arrays lie elsewhere.
"""

from collections.abc import Sequence

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._loop_passes._counted import CountedLoop, as_counted
from kaio.dsl._finish._queries import find_loops, is_a
from kaio.ir._nodes import Statement
from kaio.ir.isa import Effect

#: A narrower element would lose bits in each store.
_REGISTERS = {"f32": "f32", "f64": "f64", "s32": "b32", "u32": "b32", "s64": "b64", "u64": "b64"}
_ACCESSES = {f"{op}.global.{type_}" for op in ("ld", "st") for type_ in _REGISTERS}


def with_elements_promoted(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    result: StatementList = list(body)
    for top, end in find_loops(body):
        loop = as_counted(body[top + 1 : end + 1])
        accesses = _accesses_to_promote(code, loop) if loop else {}
        loads, stores, held = StatementList(), dict[ir.Addr, ir.Instr](), dict[ir.Addr, ir.Reg]()
        for at, each in enumerate(body[top:end] if accesses else (), top):
            if not isinstance(each, ir.Instr) or (address := accesses.get(id(each))) is None:
                continue
            is_load = is_a(each, "ld")
            if address not in held:
                held[address] = code.register(_REGISTERS[each.form.modifiers["T"]])
                loads += [code.with_operands(each, (held[address], address), None)] * is_load
            reg = held[address]
            if not is_load:
                stores[address] = code.with_operands(each, (address, reg), None)
            operands = (each.operands[0], reg) if is_load else (reg, each.operands[1])
            result[at] = ir.Instr(f"mov.{reg.type}", operands, None, each.loc)
        result[top], result[end] = [loads, body[top]], [body[end], *stores.values()]
    return list(flatten(result))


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
    if not all(each.form.mnemonic in _ACCESSES and id(each) in code.accesses for each in accesses):
        return {}
    addresses = {id(e): o for e in accesses for o in e.operands if type(o) is ir.Addr}
    bases = {address.base for address in addresses.values()}
    types = {each.form.modifiers["T"] for each in accesses}
    changed = (reg for each in loop.instrs for reg in each.registers()[1])
    if len(bases) > 1 or len(types) > 1 or not bases.isdisjoint(changed):
        return {}
    return addresses if loop.conditional().isdisjoint(addresses) else {}

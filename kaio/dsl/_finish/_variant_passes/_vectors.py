"""Merges the loads, or the stores, of neighbouring aligned elements into one vector access.

ptxas does not, as it knows nothing of an array's alignment.
"""

from collections.abc import Iterator, Sequence

from kaio import ir
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.ir._nodes import Statement
from kaio.ir.isa import Effect

_TYPES = "f32", "s32", "u32", "f64", "s64", "u64"
_BYTES = {f"{op}.global.{type_}": int(type_[1:]) // 8 for op in ("ld", "st") for type_ in _TYPES}
#: The narrowest vector has 8 bytes, so this many low bits of its address are clear.
_FEWEST_BITS = 3

#: The accesses of one kind to one base register, by their offsets, each with its position.
_Run = dict[int, tuple[int, ir.Instr]]


def with_vectors(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    if max(code.alignments.values(), default=0) < _FEWEST_BITS:
        return list(body)
    result: StatementList = list(body)
    for run in _runs(code, body):
        _, first = next(iter(run.values()))
        size, is_load = _BYTES[first.form.mnemonic], first.form.opcode == "ld"
        width = min(1 << code.alignments[id(first)], VECTOR_BYTES)
        while width > size:
            for start in [offset for offset in run if offset % width == 0]:
                offsets = range(start, start + width, size)
                if all(offset in run for offset in offsets):
                    positions, members = zip(*map(run.pop, offsets), strict=True)
                    for at in positions:
                        result[at] = []
                    result[min(positions) if is_load else max(positions)] = _merged(code, members)
            width //= 2
    return list(flatten(result))


def _runs(code: Builder, body: Sequence[Statement]) -> Iterator[_Run]:
    """Yield accesses that have no branch between them, and no other that they can't pass."""
    runs: dict[object, _Run] = {}
    kind = Effect.READS
    for at, each in enumerate(body):
        effect = each.form.effect if type(each) is ir.Instr and not each.guard else Effect.BRANCHES
        if effect is Effect.NONE:
            continue
        address = _aligned_address(code, each) if effect in (Effect.READS, Effect.WRITES) else None
        key = address and (each.form, address.base, code.alignments[id(each)])  # type: ignore[union-attr]
        # Loads may pass each other. A store may pass only those to the other elements of its run.
        passes = effect is kind is Effect.READS
        passes |= bool(address and key in runs and address.offset not in runs[key])
        if not passes:
            yield from runs.values()
            runs, kind = {}, effect
        if address and type(each) is ir.Instr:
            runs.setdefault(key, {}).setdefault(address.offset, (at, each))
    yield from runs.values()


def _aligned_address(code: Builder, statement: Statement) -> ir.Addr | None:
    if type(statement) is not ir.Instr or id(statement) not in code.alignments:
        return None
    size = _BYTES.get(statement.form.mnemonic, VECTOR_BYTES)
    address = next(each for each in statement.operands if type(each) is ir.Addr)
    return address if size < min(1 << code.alignments[id(statement)], VECTOR_BYTES) else None


def _merged(code: Builder, members: Sequence[ir.Instr]) -> ir.Instr:
    first, is_store = members[0], members[0].form.opcode == "st"
    items = ir.Vec([each.operands[is_store] for each in members])  # type: ignore[misc]
    mnemonic = first.form.mnemonic.replace("global", f"global.v{len(members)}")
    operands = (first.operands[0], items) if is_store else (items, first.operands[1])
    merged, arrays = ir.Instr(mnemonic, operands, None, first.loc), code.accesses[id(first)][1]
    code.accesses[id(merged)] = merged, arrays
    code.vectorised |= arrays
    return merged

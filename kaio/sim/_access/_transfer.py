"""Reads and writes memory that `Access` has located, and reports each access to the checks."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from kaio.ir._operands import Operand
from kaio.sim._checks._checker import Checks
from kaio.sim._checks._taint import TAINT
from kaio.sim._checks._unwritten import Taints
from kaio.sim._memory import Piece
from kaio.sim._ordering._stamps import Role
from kaio.sim._state._group import Group
from kaio.sim._state._wave import Wave
from kaio.sim._values import UNSIGNED, Array, DType, Value, pick, same_bits, spread


def _gather(piece: Piece, dtype: DType, count: int) -> list[Value]:
    elements, index = piece.elements(dtype)
    if index.ndim:
        return [elements[item:].take(index) for item in range(count)]
    return [elements[index + item] for item in range(count)]


def _some(values: Array | None, piece: Piece) -> Array | None:
    return None if values is None else pick(values, piece.positions)


def read(
    group: Group, pieces: list[Piece], role: Role, dtype: DType, agents: Array | None = None
) -> tuple[list[Value], Taints]:
    """Return the items of `dtype` that make up each lane's access, and their taints."""
    checks, count, taints = group.wave.find(Checks), role.nbytes // dtype.itemsize, None
    for piece in pieces:
        if checks and piece.space not in ("param", "const"):
            lanes = group.lanes_at(piece.positions)
            checks.races.read(lanes, piece, role, _some(agents, piece))
            if found := checks.unwritten.in_memory(lanes, piece, role, count):
                taints = taints or list(np.zeros((count, group.size), TAINT))
                for whole, part in zip(taints, found, strict=True):
                    whole[... if piece.positions is None else piece.positions] = part
    if len(pieces) == 1:
        return _gather(pieces[0], dtype, count), taints
    values = [np.empty(group.size, dtype) for _ in range(count)]
    for piece in pieces:
        for value, part in zip(values, _gather(piece, dtype, count), strict=True):
            value[piece.positions] = part
    return values, taints


def write(
    group: Group,
    pieces: list[Piece],
    role: Role,
    values: Sequence[Value],
    taints: Taints = None,
    agents: Array | None = None,
) -> None:
    wave, checks = group.wave, group.wave.find(Checks)
    for piece in pieces:
        own = [pick(value, piece.positions) for value in values]
        if checks:
            lanes = group.lanes_at(piece.positions)
            store, holds = partial(_scatter, wave, piece, own), partial(_holds, piece, own, lanes)
            found = taints and [pick(each, piece.positions) for each in taints]
            checks.races.write(lanes, piece, role, store, holds, _some(agents, piece))
            checks.unwritten.store(lanes, piece, role, found)
        else:
            _scatter(wave, piece, own)
        piece.storage.note_stores(piece.offsets, role.nbytes)


def _scatter(wave: Wave, piece: Piece, values: list[Value]) -> None:
    elements, index = piece.elements(values[0].dtype)
    for item, value in enumerate(values):
        items = elements[item:]
        before = items[index] if wave.watched else None
        # Of lanes that store to one address, the last wins.
        items[index] = value[-1] if value.ndim > index.ndim else value
        if before is None or not same_bits(before, items[index]):
            wave.note_change()


def _holds(piece: Piece, values: list[Value], lanes: Array, cell: int) -> Array:
    """Return, for each `cell` bytes of each lane's store, whether memory has that value."""
    held, stored = (
        np.stack([spread(item, len(lanes)) for item in items], axis=1).view(UNSIGNED[8 * cell])
        for items in (_gather(piece, values[0].dtype, len(values)), values)
    )
    holds: Array = (held == stored).ravel()
    return holds


def taints_of(group: Group, operands: Sequence[Operand]) -> Taints:
    checks = group.wave.find(Checks)
    if checks and checks.unwritten.taints:
        return checks.unwritten.of(operands, group.lane_array())
    return None


def taint_results(group: Group, results: Sequence[Operand], taints: Taints) -> None:
    """Record which of the registers that were just loaded hold unwritten memory."""
    if taints and (checks := group.wave.find(Checks)):
        checks.unwritten.assign(results, group.lane_array(), taints)

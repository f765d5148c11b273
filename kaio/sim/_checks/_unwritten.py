"""Follows bits that were read from unwritten memory, and reports them once they matter.

Compilers and libraries read such bits and drop them, so the read alone is no fault. They matter
when they decide a jump, form an address, take part in an atomic or reach global memory.
"""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kaio._errors import KernelError, UninitializedReadError
from kaio.ir import Addr, Instr, Reg
from kaio.ir._operands import registers
from kaio.ir.isa import Effect
from kaio.sim._checks import _taint
from kaio.sim._checks._taint import is_tainted
from kaio.sim._memory import WIDEST_ACCESS, Piece, Storage
from kaio.sim._ordering._stamps import Role
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Fault, Group
from kaio.sim._state._reports import error_for, location, name_element, quote
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, spread

#: The taints of the items that lanes move, or None if there are none.
Taints = list[Array] | None

#: These only carry data from one place to another, and their handlers pass the taints on.
_CARRIERS = {"st", "st.async", "multimem.st", "stmatrix"}
_CARRIERS |= {"shfl", "mma", "movmatrix", "wgmma.mma_async"}
_HALF_NAN = 0x7FFF
#: From one lane's read number to the next, which leaves room for the padding bit.
_STRIDE = 2
#: Reads are forgotten, if no taint names them, once they have this many lanes. The last few are
#: kept, since their taints may not have reached a register yet.
_SPARE_LANES, _RECENT_READS = 1 << 20, 64


class _Read(NamedTuple):
    """The lanes that found unwritten bytes in one item. Their numbers count up from `first`."""

    first: int
    instr: Instr
    lanes: Array
    #: None for a shuffle from lanes that take no part in it.
    piece: Piece | None = None
    nbytes: int = 0
    #: For each lane, whether none of its bytes were written.
    whole: Array = np.zeros(0, bool)


class _Stored(NamedTuple):
    """The taints in a storage, byte by byte."""

    reads: Array
    masks: Array


def _places(piece: Piece, lanes: Array, nbytes: int) -> Array:
    return spread(piece.offsets, len(lanes))[:, None] + np.arange(nbytes)


def _follows_written(piece: Piece) -> Array:
    """Return which lanes' offsets have a written byte shortly before them, as padding does."""
    assert piece.storage.written
    starts = piece.offsets & -WIDEST_ACCESS
    missing = piece.storage.written.missing(starts, WIDEST_ACCESS)
    assert missing is not None
    before = np.arange(WIDEST_ACCESS) < (piece.offsets - starts)[:, None]
    follows: Array = (before & ~missing).max(axis=1)
    return follows


class Unwritten:
    """The taints of a wave's registers, and of what it has stored in shared and local memory."""

    def __init__(self, wave: Wave, fields: dict[int, bool]) -> None:
        self._wave = wave
        self._fields = fields
        #: By register, for those that are tainted in any lane.
        self.taints: dict[str, Array] = {}
        self._stored: dict[Storage, _Stored] = {}
        self._reads: list[_Read] = []
        self._next_number = _STRIDE
        self._lanes_until_sweep = _SPARE_LANES
        #: An error that is held back until the round ends, in case a race turns out to be its
        #: cause.
        self.postponed: KernelError | None = None

    def in_memory(self, lanes: Array, piece: Piece, role: Role, items: int = 1) -> Taints:
        """Return the taints of each of the `items` that lanes read."""
        instr, nbytes = role.instr, role.nbytes
        written, stored = piece.storage.written, self._stored.get(piece.storage)
        missing = written.missing(piece.offsets, nbytes) if written else None
        if stored is None and missing is None:
            return None
        width, places = nbytes // items, _places(piece, lanes, nbytes)
        if stored is None:
            reads, masks = np.zeros(places.shape, np.int64), np.zeros(places.shape, np.uint8)
        else:
            reads, masks = stored.reads[places], stored.masks[places]
        found = []
        for item in (slice(start, start + width) for start in range(0, nbytes, width)):
            if missing is not None and missing[:, item].any():
                flags: Array = np.broadcast_to(missing, places.shape)[:, item]
                at = np.flatnonzero(flags.any(axis=1))
                part, whole = piece._replace(offsets=places[at, item.start]), flags[at].min(axis=1)
                numbers = self._number(
                    _Read(self._next_number, instr, lanes[at], part, width, whole)
                )
                if not self._wave.launch.traced:  # C++ copies padding too
                    sure = self._fields.get(id(instr))
                    if sure or (sure is not None and len(at) == len(lanes)):
                        whole = whole & ~_follows_written(part)
                    numbers |= _taint.PADDING * ~whole
                reads[at, item], masks[:, item][flags] = numbers[:, None], 0xFF
            found.append(_taint.from_bytes(reads[:, item], masks[:, item]))
        return found if any(map(is_tainted, found)) else None

    def of_absent_lanes(self, lanes: Array, shuffle: Instr) -> Array:
        """Return the taints of what lanes get from others that take no part in a shuffle."""
        numbers = self._number(_Read(self._next_number, shuffle, lanes))
        return _taint.with_bits(numbers, np.full(len(lanes), 0xFFFFFFFF))

    def _number(self, read: _Read) -> Array:
        self._reads.append(read)
        self._next_number += _STRIDE * len(read.lanes)
        self._lanes_until_sweep -= len(read.lanes)
        if self._lanes_until_sweep < 0:
            self._sweep()
        return np.arange(read.first, self._next_number, _STRIDE)

    def _sweep(self) -> None:
        held = [taints["read"] for taints in self.taints.values()]
        held += [stored.reads[stored.masks != 0] for stored in self._stored.values()]
        firsts = np.array([read.first for read in self._reads])
        kept = np.arange(len(firsts)) >= len(firsts) - _RECENT_READS
        for numbers in held:
            kept[firsts.searchsorted(numbers[numbers != 0], side="right") - 1] = True
        self._reads = list(itertools.compress(self._reads, kept))
        self._lanes_until_sweep = _SPARE_LANES + sum(len(read.lanes) for read in self._reads)

    def store(self, lanes: Array, piece: Piece, role: Role, items: Taints) -> None:
        width = role.nbytes // len(items or [None])
        if piece.space == "global":
            items = items and [_taint.without_padding(taints) for taints in items]
            return self.postpone(lanes, items, role.instr, "stored in global memory")
        storage = piece.storage
        if items and storage not in self._stored:
            size = storage.nbytes
            self._stored[storage] = _Stored(np.zeros(size, np.int64), np.zeros(size, np.uint8))
        if stored := self._stored.get(storage):
            places = _places(piece, lanes, role.nbytes)
            stored.masks[places] = (
                np.hstack([_taint.masks_of(t, width) for t in items]) if items else 0
            )
            if items:
                stored.reads[places] = np.stack([t["read"] for t in items], 1).repeat(width, 1)

    def update(self, lanes: Array, piece: Piece, role: Role, operand: Array) -> Taints:
        """Note an atomic that is about to be made, and return the taints of what it finds."""
        op, found = role.instr.form.modifiers.get("op"), self.in_memory(lanes, piece, role)
        if found is None:
            return None
        if op not in ("exch", "and", "or") or (piece.space == "global" and op != "exch"):
            # An atomic on one byte also reads its neighbour, which may be unwritten. So only a
            # value with no defined bit is an error.
            self.postpone(lanes, [_taint.only_whole(found[0], role.nbytes)], role.instr, "updated")
            return None
        self.store(lanes, piece, role, None if op == "exch" else found)
        if op != "exch":  # libraries set and clear their own bits of a fresh word
            kept = np.ascontiguousarray(operand if op == "and" else ~operand).view(np.uint8)
            masks = self._stored[piece.storage].masks
            np.bitwise_and.at(masks, _places(piece, lanes, role.nbytes).ravel(), kept)
        return found

    def of(self, operands: Sequence[object], lanes: Array) -> Taints:
        """Return the taints of some operands, or None if none is tainted in these lanes."""
        held = [self.taints.get(each.name) if type(each) is Reg else None for each in operands]
        if all(taints is None for taints in held):
            return None
        found = [_taint.clean(len(lanes)) if taints is None else taints[lanes] for taints in held]
        return found if any(map(is_tainted, found)) else None

    def assign(self, results: Sequence[object], lanes: Array, items: Taints) -> None:
        for at, result in enumerate(results):
            if type(result) is Reg:
                self._assign(result.name, lanes, items[at] if items else None)

    def forget(self, names: Sequence[str], lanes: Array) -> None:
        for name in self.taints.keys() & names:
            self._assign(name, lanes, None)

    def _assign(self, name: str, lanes: Array, taints: Array | None) -> None:
        if taints is not None and is_tainted(taints):
            if name not in self.taints:
                self.taints[name] = _taint.clean(self._wave.size)
            self.taints[name][lanes] = taints
        elif (held := self.taints.get(name)) is not None:
            held[lanes] = 0
            if not is_tainted(held):
                del self.taints[name]

    def taint_nans(
        self, results: Sequence[object], lanes: Array, values: Sequence[Array], sources: Taints
    ) -> None:
        """If an MMA has a tainted source, taint its NaN results: undefined bytes make NaNs."""
        read, items = max((taints["read"].max() for taints in sources or ()), default=0), []
        for value in values if read else ():
            if value.dtype.kind == "u":
                low, high = ((value >> shift & _HALF_NAN) == _HALF_NAN for shift in (0, 16))
            else:
                low = high = np.isnan(value)
            items.append(_taint.with_bits(read & ~_taint.PADDING, low * 0xFFFF + high * 0xFFFF0000))
        self.assign(results, lanes, items)

    def require(self, lanes: Array, items: Taints, instr: Instr, use: str) -> None:
        """Raise if any item is tainted. `use` says what is done with it."""
        for taints in filter(is_tainted, items or ()):
            raise self._error(lanes, taints["read"], instr, use)

    def postpone(self, lanes: Array, items: Taints, instr: Instr, use: str) -> None:
        """As `require`, but only keep the error for `Checks.raise_postponed`."""
        for taints in filter(is_tainted, items or ()):
            self.postponed = self.postponed or self._error(lanes, taints["read"], instr, use)

    def follow(self, instr: Instr, step: Step | None, group: Group) -> None:
        """Pass on the taints of an instruction's sources. Call this before it runs."""
        form, lanes = instr.form, group.lane_array()
        reads, writes = instr.registers()
        found, results = self.of(reads, lanes), None
        if found and step and form.effect is Effect.NONE:
            results = _taint.of_results(instr, step, group, dict(zip(reads, found, strict=True)))
        elif found:
            bases = [r for each in instr.operands if type(each) is Addr for r in registers(each)]
            self.require(lanes, self.of(bases, lanes), instr, "used in an address")
            if form.opcode not in _CARRIERS:
                self.require(lanes, found, instr, f"used in {form.mnemonic}")
        if form.opcode not in _CARRIERS:
            self.assign(writes, lanes, results)

    def _error(self, lanes: Array, numbers: Array, instr: Instr, use: str) -> KernelError:
        wave, at = self._wave, int((numbers != 0).argmax())
        read = self._reads[bisect.bisect_right(self._reads, numbers[at], key=lambda r: r.first) - 1]
        position = (numbers[at] - read.first) // _STRIDE
        text = "shuffle from a lane that has exited, does not exist or is outside the mask"
        if read.piece:
            element = name_element(wave, read.piece, int(read.piece.offsets[position]), read.nbytes)
            what = "nothing has written" if read.whole[position] else "is not wholly written"
            text = f"uninitialised read of {element}, which {what}"
        notes = [f"{location(instr)}: the value is {use} by {wave.name_thread(int(lanes[at]))}"]
        if location(instr) != location(read.instr):
            notes += quote(instr, wave)
        fault = Fault(UninitializedReadError, int(read.lanes[position]), text, notes)
        return error_for(fault, read.instr, wave)

"""Follows values that were read from unwritten memory, and reports them once they matter.

Compilers and libraries read such values and drop them, so the read alone is no fault. A value
matters when it decides a jump, forms an address, takes part in an atomic or reaches global memory.

Each lane's value has an *origin*: 0, or the number of the read that it depends on. The number is
negative if only some of its bytes do.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kaio._errors import KernelError, UninitializedReadError
from kaio.ir import Addr, Imm, Instr, Reg, Vec
from kaio.ir._operands import registers
from kaio.ir.isa import Effect
from kaio.sim._group import Fault, Group
from kaio.sim._memory import Piece, Storage
from kaio.sim._reports import error_for, location, name_element, quote
from kaio.sim._values import Array, Value, bits_of, spread
from kaio.sim._wave import Wave

#: Their handlers say where the data goes.
_CARRIERS: tuple[str, ...] = ("st", "st.async", "multimem.st", "stmatrix")
_CARRIERS += ("shfl", "mma", "movmatrix", "wgmma.mma_async")
#: These may pick out just the written bytes of a value, or put it beside unwritten ones.
_EXTRACTS = ("and", "shr", "bfe", "prmt", "cvt", "shf")
_COMBINES = ("bfi", "prmt", "shf")


class _Read(NamedTuple):
    instr: Instr
    piece: Piece
    nbytes: int
    lanes: Array
    offsets: Array


class Unwritten:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        #: By register, for those that have any origin in any lane.
        self.origins: dict[str, Array] = {}
        #: By byte, for shared and local memory in which such values have been stored.
        self._stored: dict[Storage, Array] = {}
        self._reads: list[_Read] = []
        self._first_numbers = [1]
        #: A fault that the launch can go on from, in case a race turns out to be its cause.
        self.postponed: KernelError | None = None

    def in_memory(
        self, lanes: Array, piece: Piece, instr: Instr, nbytes: int, items: int = 1
    ) -> list[Array] | None:
        """Return the origins of each of the `items` that lanes read, or None if there are none."""
        written, stored = piece.storage.written, self._stored.get(piece.storage)
        if stored is None and (written is None or written.missing(piece.offsets, nbytes) is None):
            return None
        width, found = nbytes // items, []
        for item in range(items):
            offsets = spread(piece.offsets, len(lanes)) + item * width
            origins = np.zeros(len(lanes), np.int64)
            if stored is not None:
                of_bytes = stored[offsets[:, None] + np.arange(width)]
                origins = np.abs(of_bytes).max(axis=1) * np.where((of_bytes > 0).all(axis=1), 1, -1)
            if written and (missing := written.missing(offsets, width)) is not None:
                at, first = missing.nonzero()[0], self._first_numbers[-1]
                self._reads.append(_Read(instr, piece, width, lanes[at], offsets[at]))
                self._first_numbers.append(first + len(at))
                origins[at] = (first + np.arange(len(at))) * np.where(missing[at] == width, 1, -1)
            found.append(origins)
        return found if any(origins.any() for origins in found) else None

    def store(
        self, lanes: Array, piece: Piece, instr: Instr, nbytes: int, items: list[Array] | None
    ) -> None:
        """Note a store of values that have these origins, or none."""
        if piece.space == "global":
            return self.postpone(lanes, items, instr, "stored in global memory")
        if items is not None and piece.storage not in self._stored:
            self._stored[piece.storage] = np.zeros(piece.storage.nbytes, np.int64)
        if (stored := self._stored.get(piece.storage)) is not None:
            places = spread(piece.offsets, len(lanes))[:, None] + np.arange(nbytes)
            stored[places] = np.stack(items, 1).repeat(nbytes // len(items), 1) if items else 0

    def of(self, operands: Sequence[object], lanes: Array) -> list[Array] | None:
        """Return the origins of some operands, or None if there are none."""
        held = [self.origins.get(each.name) if type(each) is Reg else None for each in operands]
        if all(origins is None for origins in held):
            return None
        found = [np.zeros_like(lanes) if origins is None else origins[lanes] for origins in held]
        return found if any(origins.any() for origins in found) else None

    def load(self, results: Sequence[object], lanes: Array, items: list[Array]) -> None:
        for result, origins in zip(results, items, strict=True):
            if type(result) is Reg:
                self.assign(result.name, lanes, origins)

    def assign(self, name: str, lanes: Array, origins: Value) -> None:
        held = self.origins.get(name)
        if held is None and np.any(origins):
            held = self.origins[name] = np.zeros(self._wave.size, np.int64)
        if held is not None:
            held[lanes] = origins
            if not held.any():
                del self.origins[name]

    def blame(self, name: str, lanes: Array, value: Array, sources: list[Array] | None) -> None:
        """Give a matrix's result an origin where it is NaN, which is all that junk can lead to."""
        origin = max((int(np.abs(origins).max()) for origins in sources or ()), default=0)
        if value.dtype.kind == "u":  # two halves
            low, high = ((value >> shift & 0x7FFF) == 0x7FFF for shift in (0, 16))
            self.assign(name, lanes, origin * ((low & high).astype(int) - (low ^ high)))
        else:
            self.assign(name, lanes, origin * np.isnan(value))

    def require(self, lanes: Array, items: list[Array] | None, instr: Instr, use: str) -> None:
        for origins in items or ():
            if origins.any():
                raise self._error(lanes, origins, instr, use)

    def postpone(self, lanes: Array, items: list[Array] | None, instr: Instr, use: str) -> None:
        for origins in items or ():
            if self.postponed is None and origins.any():
                self.postponed = self._error(lanes, origins, instr, use)

    def follow(self, instr: Instr, group: Group) -> None:
        """Pass on the origins of an instruction's sources. Call this before it runs."""
        form, lanes = instr.form, group.lane_array()
        reads, writes = instr.registers()
        found = self.of(reads, lanes)
        result: Value = 0
        if found and form.effect is Effect.NONE:
            result = self._combine(instr, group, dict(zip(reads, found, strict=True)))
        elif found:
            bases = [
                reg for each in instr.operands if type(each) is Addr for reg in registers(each)
            ]
            self.require(lanes, self.of(tuple(bases), lanes), instr, "used in an address")
            if form.opcode not in _CARRIERS:
                self.require(lanes, found, instr, f"used in {form.mnemonic}")
        if form.opcode not in _CARRIERS:
            for reg in writes:
                self.assign(reg.name, lanes, result)

    def _combine(self, instr: Instr, group: Group, origins: dict[Reg, Array]) -> Array:
        form, sources = instr.form, instr.operands[1:]
        opcode = form.modifiers.get("combine", form.opcode)

        def origin(operand: object) -> Value:
            return origins.get(operand, 0) if type(operand) is Reg else 0

        if opcode == "selp" and type(sources[2]) is Reg:
            chosen = np.where(group[sources[2].name], origin(sources[0]), origin(sources[1]))
            return np.where(origin(sources[2]), origin(sources[2]), chosen)
        each = np.stack(list(origins.values()))
        if opcode in _EXTRACTS or (opcode == "mov" and type(instr.operands[0]) is Vec):
            each = np.maximum(each, 0)
        packs = opcode in _COMBINES or type(sources[0]) is Vec or form.mnemonic.endswith("x2.f32")
        result: Array = np.abs(each).max(axis=0)
        if packs or opcode == "mov":
            result *= np.where((each > 0).all(axis=0), 1, -1)
        if opcode in ("and", "or"):
            for operand in sources[-1:] if "combine" in form.modifiers else sources:
                result *= ~(_decides(opcode, operand, group) & (origin(operand) == 0))
        return result

    def _error(self, lanes: Array, origins: Array, instr: Instr, use: str) -> KernelError:
        wave, at = self._wave, int((origins != 0).argmax())
        number = abs(int(origins[at]))
        which = bisect.bisect_right(self._first_numbers, number) - 1
        read, position = self._reads[which], number - self._first_numbers[which]
        element = name_element(wave, read.piece, int(read.offsets[position]), read.nbytes)
        what = "nothing has written" if origins[at] > 0 else "is not wholly written"
        notes = [f"{location(instr)}: the value is {use} by {wave.name_thread(int(lanes[at]))}"]
        if location(instr) != location(read.instr):
            notes += quote(instr, wave)
        text = f"uninitialised read of {element}, which {what}"
        fault = Fault(UninitializedReadError, int(read.lanes[position]), text, notes)
        return error_for(fault, read.instr, wave)


def _decides(opcode: str, operand: object, group: Group) -> Value:
    """Return where one operand of `and` or `or` gives the result, whatever the other is."""
    if type(operand) is Imm:
        return np.bool_(opcode == "and" and operand.bits == 0)
    (reg,) = registers(operand) or (None,)  # type: ignore[arg-type]
    if reg is None:
        return np.False_
    value = group[reg.name]
    value = value if value.dtype.kind == "b" else bits_of(value)
    return (value if (opcode == "and") == (type(operand) is Reg) else ~value) == 0

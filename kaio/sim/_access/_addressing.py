"""Finds the memory that each lane's address refers to, checking bounds and alignment.

Every load, store, atomic and copy goes through `Access.locate`.
"""

import copy

import numpy as np

from kaio._errors import KernelError, OutOfBoundsError
from kaio.ir import Addr, Imm, Reg, Symbol, Type
from kaio.ir.isa._specs import OperandSpec
from kaio.sim._access._counters import Counters
from kaio.sim._checks._overlap import EarlyAccesses
from kaio.sim._memory import RANK_SHIFT, SLOT_BITS, WINDOWS, Piece, Storage
from kaio.sim._ordering._stamps import SCOPES, MemScope, Role
from kaio.sim._state._group import Fault, Group, Subgroup
from kaio.sim._state._operands import Site, reader
from kaio.sim._state._special import LOCAL_START, SHARED_START, SHARED_WINDOW
from kaio.sim._values import UNSIGNED, Array, Value, spread, where

_SPACE_OF_WINDOW = {start: space for space, start in WINDOWS.items()}
_NO_OPERAND, _OWN_SHARED = Addr(Imm(0)), OperandSpec("address", space="shared")


def _role(site: Site, nbytes: int, writes: bool) -> Role:
    modifiers = site.form.modifiers
    order = modifiers.get("order")
    scope = MemScope.DEVICE if order or site.seeds_cas else MemScope.NONE
    if "within" in modifiers:
        scope = SCOPES[modifiers["within"]]
    acquires, releases = order in ("acquire", "acq_rel"), order in ("release", "acq_rel")
    return Role(site.instr, nbytes, writes, scope, acquires, releases)


def _add(base: Value, offset: int) -> Value:
    bits = 8 * base.itemsize
    return base + UNSIGNED[bits].type(offset % (1 << bits)) if offset else base


class Access:
    """The address operand of an instruction that moves `nbytes` for each lane."""

    def __init__(self, site: Site, position: int | None, nbytes: int, writes: bool = False) -> None:
        """With no `position`, it is an access to shared memory whose addresses the caller gives."""
        operand = _NO_OPERAND if position is None else site.operands[position]
        spec = _OWN_SHARED if position is None else site.specs[position]
        assert type(operand) is Addr
        base, layout = operand.base, site.layout
        self.role = _role(site, nbytes, writes)
        self._offset = operand.offset
        self._constants = layout.windows["const"]
        self._space = spec.space
        self._reaches_cluster = spec.cluster or spec.space is None
        if type(base) is Symbol:
            self._space = layout.symbols[base.name].space
        type_ = Type(f"u{base.type.bits}") if type(base) is Reg else Type.u64
        self._base = reader(base, type_, layout)
        if type_.bits < (64 if self._space in (None, "global") else 32):
            narrow = self._base
            self._base = lambda group: narrow(group).astype(np.uint64)

    def with_role(self, role: Role, space: str | None = None) -> "Access":
        """Return an access like this one in another role, and perhaps another state space."""
        other = copy.copy(self)
        other.role, other._space = role, space or self._space
        return other

    def address(self, group: Group) -> Value:
        return _add(self._base(group), self._offset)

    def locate(self, group: Group) -> list[Piece]:
        """Check each lane's address, and return where in memory the access falls."""
        return self.locate_at(group, self._base(group), self._offset)

    def locate_at(self, group: Group, base: Value, offset: int = 0) -> list[Piece]:
        """As `locate`, for unsigned addresses that are not the operand's own."""
        pieces = self._pieces(group, base, offset)
        if counters := group.wave.find(Counters):
            for piece in pieces:
                counters.access(group, piece, self.role)
        for piece in pieces:
            if piece.space == "global" and (early := group.wave.find(EarlyAccesses)):
                early.access(group, piece, self.role)
        return pieces

    def _pieces(self, group: Group, base: Value, offset: int) -> list[Piece]:
        if self._space not in (None, "global"):
            assert self._space
            return [self._check(group, None, self._space, 0, _add(base, offset))]
        # Nearly always, all lanes are in the same allocation as the first.
        first = (int(base[0] if base.ndim else base) + offset) % (1 << 64)
        start = first >> SLOT_BITS << SLOT_BITS
        offsets = _add(base, offset - start)
        if not base.ndim or not (highest := int(offsets.max())) >> SLOT_BITS:
            known = highest if base.ndim else None
            return [self._check(group, None, self._space_at(start), start, offsets, known)]
        return self._scattered(group, _add(base, offset))

    def _space_at(self, start: int) -> str:
        return self._space or _SPACE_OF_WINDOW.get(start, "global")

    def _scattered(self, group: Group, addresses: Array) -> list[Piece]:
        """Locate addresses that lie in several allocations or state spaces."""
        slots = addresses >> SLOT_BITS
        distinct, firsts = np.unique(slots, return_index=True)
        pieces = []
        for slot in distinct[firsts.argsort()].tolist():
            positions, start = (slots == slot).nonzero()[0], slot << SLOT_BITS
            some, offsets = Subgroup(group, positions), addresses[positions] - np.uint64(start)
            pieces.append(self._check(some, positions, self._space_at(start), start, offsets))
        return pieces

    def _check(
        self,
        group: Group,
        positions: Array | None,
        space: str,
        start: int,
        offsets: Value,
        highest: int | None = None,
    ) -> Piece:
        nbytes = self.role.nbytes
        storage, size, own_start = self._region(group, space, start)
        if space == "shared" and group.wave.cluster_blocks > 1:
            (offsets, own_start), highest = self._in_cluster(group, offsets), None
        elif space == "global" and nbytes == 2 and self.role.instr.form.opcode == "atom":
            size += size % 2  # a byte's atomic is a 16-bit one, even at the very end
        if offsets.ndim:
            highest = int(offsets.max()) if highest is None else highest
            all_bits = int(np.bitwise_or.reduce(offsets))
        else:
            highest = all_bits = int(offsets)
        if storage is None or highest + nbytes > size or all_bits % nbytes:
            raise self._fault(group, space, start, spread(offsets, group.size), size)
        if not offsets.ndim:
            offsets = np.int64(highest)
        else:
            offsets = offsets.view(np.int64) if offsets.itemsize == 8 else offsets.astype(np.int64)
        return Piece(
            positions, space, storage, offsets if own_start is None else offsets + own_start
        )

    def _in_cluster(self, group: Group, addresses: Value) -> tuple[Value, Value]:
        """Return each lane's offset in the block that it addresses, and where that one starts."""
        wave = group.wave
        ranks = (addresses >> RANK_SHIFT).astype(np.int64)
        own, start = group[SHARED_WINDOW].astype(np.int64) >> RANK_SHIFT, group[SHARED_START]
        valid = (ranks >= 0) & (ranks < wave.cluster_blocks)
        if self._reaches_cluster:
            start = start + (ranks - own) * wave.shared_stride
        elif (foreign := valid & (ranks != own) & (ranks != 0)).any():
            text = f"{self.role.instr.form.mnemonic} can't reach another block's shared memory"
            raise group.fault(OutOfBoundsError, int(foreign.argmax()), text)
        return where(valid, addresses & (1 << RANK_SHIFT) - 1, addresses), start

    def _region(self, group: Group, space: str, start: int) -> tuple[Storage | None, int, Value]:
        """Return the storage, how much of it a lane may use, and where each lane's part starts."""
        wave = group.wave
        if space == "shared":
            return wave.shared, wave.shared_bytes, group[SHARED_START]
        if space == "const":
            start = self._constants
        if self.role.writes and (space != "global" or start == self._constants != 0):
            self._refuse_writes(group, "const" if space == "global" else space)
        if space == "local":
            return wave.local, wave.launch.layout.local_bytes, group[LOCAL_START]
        storage = wave.launch.params if space == "param" else wave.launch.memory.find(start)
        return storage, storage.nbytes if storage else 0, None

    def _refuse_writes(self, group: Group, space: str) -> None:
        form = self.role.instr.form
        if space != "local" or form.opcode != "st":
            raise group.fault(KernelError, 0, f"{form.mnemonic} can't write to {space} memory")

    def _fault(self, group: Group, space: str, start: int, offsets: Array, size: int) -> Fault:
        nbytes, launch = self.role.nbytes, group.wave.launch
        outside = offsets > size - nbytes
        first = int((outside | (offsets % nbytes != 0)).argmax())
        if space == "global":
            address = start + int(offsets[first])
            place = launch.memory.describe(address)
        else:
            address = int(offsets[first].view(f"i{offsets.itemsize}"))
            place = f"offset {address} of the {size} bytes of {space} memory"
        mnemonic = self.role.instr.form.mnemonic
        access = f"{mnemonic} of {nbytes} byte{'s' * (nbytes > 1)} at {place}"
        kind, wrong = (
            (OutOfBoundsError, "out of bounds") if outside[first] else (KernelError, "misaligned")
        )
        element = launch.names.element(space, address, nbytes)
        notes = [f"The address is that of {element}."] if element else []
        return Fault(kind, int(group.lane_array()[first]), f"{access} is {wrong}", notes)

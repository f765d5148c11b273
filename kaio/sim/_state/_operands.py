"""Turns an instruction's operands into functions that read and write a group's registers."""

from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np

from kaio.ir import Imm, Instr, Not, Pair, Reg, Sink, Special, Symbol, Type, Vec
from kaio.ir._operands import Operand, registers
from kaio.ir.isa import SPECIAL_REGISTERS
from kaio.sim._state._group import Group
from kaio.sim._state._layout import Layout
from kaio.sim._state._special import CLOCKS, FIXED_PREFIX, SHARED_WINDOW
from kaio.sim._values import DTYPES, SIGNED, UNSIGNED, Value, bits_of

Reader = Callable[[Group], Value]
Writer = Callable[[Group, Value], None]


class Site:
    """An instruction that is being decoded, with helpers that give its readers and writers.

    Its operands are numbered from 0, as written.
    """

    __slots__ = ("dead", "form", "instr", "layout", "operands", "seeds_cas", "specs")

    def __init__(self, instr: Instr, layout: Layout, dead: Collection[str] = ()) -> None:
        self.instr = instr
        self.form = instr.form
        self.operands = instr.operands
        self.specs = instr.specs()
        self.layout = layout
        #: Those of its registers that nothing reads afterwards.
        self.dead = dead
        #: Whether it is a load that only gives a compare-and-swap its first expected value.
        self.seeds_cas = False

    def position(self, role: str) -> int | None:
        return self.form.position(role, self.operands)

    def at(self, role: str) -> int:
        """Return the position of an operand that the instruction is known to have."""
        position = self.position(role)
        assert position is not None
        return position

    def named(self, role: str) -> Reader | None:
        """Return a reader for the operand that has a role, if the instruction has it."""
        position = self.position(role)
        return None if position is None else self.source(position)

    def literal(self, role: str, default: int = 0) -> int:
        position = self.position(role)
        operand = Imm(default) if position is None else self.operands[position]
        assert type(operand) is Imm
        return operand.bits

    def items(self, position: int) -> tuple[Operand, ...]:
        operand = self.operands[position]
        return operand.items if type(operand) is Vec else (operand,)

    def source(self, position: int) -> Reader:
        return reader(self.operands[position], self.specs[position].type, self.layout)

    def scalar_sources(self) -> list[Reader]:
        """Return a reader for each operand but the first."""
        readers, specs, layout = [], self.specs, self.layout
        for position, operand in enumerate(self.operands[1:], 1):
            readers.append(reader(operand, specs[position].type, layout))
        return readers

    def sources(self, position: int, type_: Type | None = None) -> list[Reader]:
        """Return a reader for each item of a vector, or the one of a scalar."""
        type_ = type_ or self.specs[position].type
        return [reader(item, type_, self.layout) for item in self.items(position)]

    def results(self, type_: Type | None = None) -> list[Writer]:
        """Return a writer for each item of the destination, or for both halves of a pair."""
        operand, type_ = self.operands[0], type_ or self.specs[0].type
        if type(operand) is Pair:
            return [writer(operand.first, type_), writer(operand.second, Type.pred)]
        return [writer(item, type_) for item in self.items(0)]

    def result_is_used(self) -> bool:
        return any(reg.name not in self.dead for reg in registers(self.operands[0]))


def reader(operand: Operand, type_: Type, layout: Layout) -> Reader:
    if type(operand) is Reg:
        return _register(operand.name, operand.type, type_)
    if type(operand) is Imm:
        return _literal(operand.bits, operand.type, type_)
    if type(operand) is Symbol:
        space, address = layout.symbols[operand.name]
        read = _literal(address + operand.offset, Type.u64, type_)
        return _in_own_window(read) if space == "shared" else read
    if type(operand) is Not:
        return predicate(operand)
    assert type(operand) is Special
    if operand.name in CLOCKS:
        return _clock(CLOCKS[operand.name], type_)
    return _register(FIXED_PREFIX + operand.name, SPECIAL_REGISTERS[operand.name][0], type_)


def _clock(shift: int, type_: Type) -> Reader:
    def read(group: Group) -> Value:
        launch = group.wave.launch
        now = launch.clock.read(launch.changes, launch.polls)
        return np.uint64(now >> shift).astype(DTYPES[type_])

    return read


def _in_own_window(read: Reader) -> Reader:
    """Make a shared variable's address refer to the reading block, among those of its cluster."""

    def read_in_cluster(group: Group) -> Value:
        address = read(group)
        if group.wave.cluster_blocks == 1:
            return address
        return address + group[SHARED_WINDOW].astype(address.dtype)

    return read_in_cluster


def predicate(operand: Reg | Not) -> Reader:
    if isinstance(operand, Not):
        name = operand.reg.name
        return lambda group: ~group[name]
    return _register(operand.name, Type.pred, Type.pred)


@lru_cache(maxsize=8192)
def _register(name: str, held: Type, type_: Type) -> Reader:
    dtype = DTYPES[type_]
    if held.bits > type_.bits:
        narrow = UNSIGNED[type_.bits]
        return lambda group: bits_of(group[name]).astype(narrow).view(dtype)

    def read(group: Group) -> Value:
        value = group[name]
        return value if value.dtype is dtype else value.view(dtype)

    return read


@lru_cache(maxsize=8192)
def _literal(bits: int, written: Type, type_: Type) -> Reader:
    value: Value
    if type_ is Type.pred:
        value = np.bool_(bits != 0)
    elif written.kind == "float" and written.bits != type_.bits:
        value = UNSIGNED[written.bits].type(bits).view(DTYPES[written]).astype(DTYPES[type_])
    else:
        value = UNSIGNED[type_.bits].type(bits % (1 << type_.bits)).view(DTYPES[type_])
    return lambda _: value


def writer(operand: Operand, type_: Type) -> Writer:
    if type(operand) is Sink:
        return lambda group, value: None
    assert type(operand) is Reg
    name = operand.name
    if operand.type.bits == type_.bits:
        return lambda group, value: group.__setitem__(name, value)
    extension = SIGNED if type_.kind == "signed" else UNSIGNED
    narrow, wide = extension[type_.bits], extension[operand.type.bits]
    return lambda group, value: group.__setitem__(name, value.view(narrow).astype(wide))

"""Gets back the state at the start of any trip of a loop, in a fixed amount of local memory.

The trips are asked for from the last to the first. States wait on a stack. While it has room for
all that are left it is a plain tape, and otherwise each new state is halfway to the one wanted.
"""

import math
from collections.abc import Callable, Sequence

from kaio import ir
from kaio.dsl._gradients._twins import own_words
from kaio.dsl._gradients._writer import Writer

#: A loop's stack takes about this many bytes of each thread, with no fewer and no more slots.
_STACK_BYTES, _LEAST_SLOTS, _MOST_SLOTS = 2048, 8, 64


def _nbytes(reg: ir.Reg) -> int:
    return 8 if reg.type in ("b64", "f64") else 4


class Checkpoints:
    def __init__(
        self,
        out: Writer,
        regs: Sequence[ir.Reg],
        variables: Sequence[ir.Variable],
        threads: int,
        most_slots: int = _MOST_SLOTS,
    ) -> None:
        """The state is these registers, and this thread's share of these variables."""
        self._out, self._threads = out, threads
        self._trip = out.code.register("b32")
        self._regs: list[tuple[ir.Reg, int]] = []
        self._variables: list[tuple[ir.Variable, int]] = []
        size = 0
        for reg in sorted((self._trip, *regs), key=_nbytes, reverse=True):
            self._regs.append((reg, size))
            size += _nbytes(reg)
        for each in variables:
            self._variables.append((each, size))
            size += 4 * math.ceil(each.nbytes / 4 / (threads if each.space == "shared" else 1))
        self._size = size + -size % 8
        self._slots = min(max(_STACK_BYTES // self._size, _LEAST_SLOTS), most_slots)
        self._name = out.code.name("checkpoints")
        stack = ir.Variable(self._name, "local", "b32", self._slots * self._size // 4, 8)
        out.code.variables.append(stack)
        self._top = out.copy(0, "b32")
        out.assign(self._trip, 0)
        self._move(saves=True)

    def _move(self, saves: bool) -> None:
        """Copy the state to or from the top slot."""
        out = self._out
        start = out.make("b32", "mov.u32", ir.Symbol(self._name))
        slot = out.make("b32", "mad.lo.s32", self._top, self._size, start)
        for reg, offset in self._regs:
            place, type_ = ir.Addr(slot, offset), "b32" if reg.type == "pred" else reg.type
            if saves:
                value = out.choose(reg, 1, 0, "b32") if reg.type == "pred" else reg
                out.emit(f"st.local.{type_}", place, value)
            else:
                value = out.make(type_, f"ld.local.{type_}", place)
                out.assign(reg, out.test("ne", value, 0) if reg.type == "pred" else value)
        barriers = any(each.space == "shared" for each, _ in self._variables)
        if barriers:
            out.emit("bar.sync", 0)
        for variable, offset in self._variables:
            with own_words(out, variable, self._threads) as (place, number):
                saved = ir.Addr(out.make("b32", "mad.lo.s32", number, 4, slot), offset)
                ends = [(variable.space, place), ("local", saved)][:: 1 if saves else -1]
                word = out.make("b32", f"ld.{ends[0][0]}.b32", ends[0][1])
                out.emit(f"st.{ends[1][0]}.b32", ends[1][1], word)
        if barriers:
            out.emit("bar.sync", 0)

    def restore_first(self) -> None:
        """Bring back the state that this was made with, where no trips are asked for."""
        self._move(saves=False)

    def restore(self, wanted: ir.Reg, run_trip: Callable[[], None]) -> None:
        """Bring back the state of a trip, which must be the one before the last that was wanted."""
        out, trip, top = self._out, self._trip, self._top
        seek, found = out.label("seek"), out.label("found")
        self._move(saves=False)
        out.place(seek)
        out.emit("bra", found, guard=out.test("eq", trip, wanted))
        distance = out.make("b32", "sub.s32", wanted, trip)
        free = out.make("b32", "sub.s32", self._slots - 1, top)
        half = out.make("b32", "sub.s32", distance, out.make("b32", "shr.u32", distance, 1))
        steps = out.choose(out.test("eq", free, 1), distance, half, "b32")
        steps = out.choose(out.test("le", distance, free), 1, steps, "b32")
        with out.counting(0, steps):
            run_trip()
        out.emit("add.s32", trip, trip, steps)
        out.emit("add.s32", top, top, 1)
        self._move(saves=True)
        out.emit("bra", seek)
        out.place(found)
        out.emit("sub.s32", top, top, 1)

"""Operations on mbarriers, and the stores that signal them."""

from collections.abc import Callable

import numpy as np

from kaio._errors import BarrierError
from kaio.ir import Instr
from kaio.ir.isa import Form
from kaio.sim._access import _transfer
from kaio.sim._access._addressing import Access
from kaio.sim._checks._checker import Checks
from kaio.sim._memory import Piece
from kaio.sim._ordering._stamps import MemScope
from kaio.sim._semantics._data._atomic import TYPES, Update
from kaio.sim._semantics._registry import Operation, computes, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Reader, Site
from kaio.sim._sync._mbarrier_state import NBYTES, MBarrier
from kaio.sim._sync._mbarriers import MARK, MOST, MBarriers
from kaio.sim._values import DTYPES, Array, Value, spread

_SLOTS = "order within space"

#: Each barrier that a group names, with the positions of the lanes that do.
BarrierLanes = list[tuple[MBarrier, Array]]


def _in_shared(group: Group, pieces: list[Piece]) -> Piece:
    for piece in pieces:
        if piece.space != "shared":
            first = 0 if piece.positions is None else int(piece.positions[0])
            text = f"an mbarrier must be in shared memory, not {piece.space} memory"
            raise group.fault(BarrierError, first, text)
    return pieces[0]


class MBarrierOperand:
    """An instruction's mbarrier operand."""

    def __init__(self, site: Site) -> None:
        self.access = Access(site, site.at("mbar"), NBYTES)
        self._role = self.access.role._replace(scope=MemScope.CLUSTER)

    def find(self, group: Group, addresses: Value | None = None) -> BarrierLanes:
        access = self.access
        pieces = access.locate(group) if addresses is None else access.locate_at(group, addresses)
        piece = _in_shared(group, pieces)
        if checks := group.wave.find(Checks):
            checks.races.read(group.lane_array(), piece, self._role)
        return group.wave.part(MBarriers).find(group, piece)


def agents_of(group: Group, named: BarrierLanes) -> Array:
    """Return for each lane the actor of the copies that signal its mbarrier."""
    agents = np.empty(group.size, np.int64)
    for barrier, at in named:
        agents[at] = barrier.agent
    return agents


def credit(group: Group, named: BarrierLanes, nbytes: Array, instr: Instr) -> None:
    mbarriers = group.wave.part(MBarriers)
    for barrier, at in named:
        mbarriers.credit(barrier, group.lanes_at(at), int(nbytes[at].sum()), instr)


def _numbers(read: Reader | None, default: int) -> Callable[[Group], Array]:
    return lambda g: spread(read(g) if read else np.int64(default), g.size).astype(np.int64)


@handles("mbarrier.init", "space", "b64")
def _initialise(site: Site) -> Step:
    access, count = Access(site, 0, NBYTES, writes=True), _numbers(site.source(1), 0)

    def initialise(group: Group) -> None:
        pieces, counts = access.locate(group), count(group)
        if (wrong := (counts < 1) | (counts > MOST)).any():
            text = f"an mbarrier counts from 1 to {MOST} arrivals, not {counts[wrong.argmax()]}"
            raise group.fault(BarrierError, int(wrong.argmax()), text)
        offsets = spread(_in_shared(group, pieces).offsets, group.size)
        _transfer.write(group, pieces, access.role, [(counts | MARK << 32).view(np.uint64)])
        group.wave.part(MBarriers).initialise(offsets, counts)

    return initialise


@handles("mbarrier.inval", "space", "b64")
def _invalidate(site: Site) -> Step:
    operand = MBarrierOperand(site)

    def invalidate(group: Group) -> None:
        for barrier, _ in operand.find(group):
            group.wave.part(MBarriers).invalidate(barrier)

    return invalidate


@handles("mbarrier.expect_tx mbarrier.complete_tx", _SLOTS, "b64")
def _count_bytes(site: Site) -> Step:
    operand, amounts = MBarrierOperand(site), _numbers(site.named("bytes"), 0)
    sign = 1 if site.form.opcode == "mbarrier.expect_tx" else -1

    def count(group: Group) -> None:
        nbytes = amounts(group)
        for barrier, at in operand.find(group):
            total = sign * int(nbytes[at].sum())
            group.wave.part(MBarriers).expect(barrier, group.lanes_at(at), total, site.instr)

    return count


@handles("mbarrier.arrive mbarrier.arrive.expect_tx mbarrier.arrive.noComplete", _SLOTS, "b64")
@handles("mbarrier.arrive_drop mbarrier.arrive_drop.expect_tx", _SLOTS, "b64")
@handles("mbarrier.arrive_drop.noComplete", _SLOTS, "b64")
def _arrive(site: Site) -> Step:
    operand, (write,), opcode = MBarrierOperand(site), site.results(), site.form.opcode
    counts_of, amounts = _numbers(site.named("count"), 1), _numbers(site.named("bytes"), 0)

    def arrive(group: Group) -> None:
        counts, nbytes, states = counts_of(group), amounts(group), np.empty(group.size, np.uint64)
        mbarriers = group.wave.part(MBarriers)
        for barrier, at in operand.find(group):
            phase, lanes = barrier.phase, group.lanes_at(at)
            states[at] = mbarriers.arrive(barrier, lanes, counts[at], nbytes[at], site.instr)
            if barrier.phase != phase and opcode.endswith("noComplete"):
                raise group.fault(BarrierError, int(at[-1]), f"{opcode} completes a phase")
        write(group, states)

    return arrive


@computes("mbarrier.pending_count", types="b64")
def _pending_count(form: Form) -> Operation:
    return lambda state: (state & MOST).astype(np.uint32)


@handles("mbarrier.test_wait mbarrier.try_wait", f"parity {_SLOTS}", "b64")
def _test(site: Site) -> Step:
    """Neither instruction blocks. The loop around it polls, which lets other threads run."""
    operand, (write,), phase = MBarrierOperand(site), site.results(), site.source(2)
    shift = 0 if "parity" in site.form.modifiers else 32

    def test(group: Group) -> None:
        parities, passed = spread(phase(group) >> shift, group.size), np.empty(group.size, bool)
        mbarriers = group.wave.part(MBarriers)
        for barrier, at in operand.find(group):
            passed[at] = mbarriers.test(barrier, group.lanes_at(at), parities[at], site.instr)
        write(group, passed)

    return test


@handles("cp.async.mbarrier.arrive", "noinc space", "b64")
def _arrive_after_copies(site: Site) -> Step:
    operand, counts = MBarrierOperand(site), "noinc" in site.form.modifiers

    def arrive(group: Group) -> None:
        mbarriers, named = group.wave.part(MBarriers), operand.find(group)
        if checks := group.wave.find(Checks):
            checks.asynchrony.hand_over_copies(group.lane_array(), agents_of(group, named))
        for barrier, at in named:
            lanes = group.lanes_at(at)
            mbarriers.credit(barrier, lanes, 0, site.instr)
            if counts:
                mbarriers.arrive(barrier, lanes, np.ones_like(at), np.zeros_like(at), site.instr)

    return arrive


@handles("st.async red.async", f"weak completion vec op {_SLOTS}", TYPES)
def _store_and_signal(site: Site) -> Step:
    modifiers, operand = site.form.modifiers, MBarrierOperand(site)
    sources, operands = site.sources(1), site.items(1)
    access = Access(site, 0, len(sources) * DTYPES[modifiers["T"]].itemsize, writes=True)
    update = Update(modifiers["op"], modifiers["T"]) if "op" in modifiers else None
    role = access.role._replace(scope=MemScope.CLUSTER if update else MemScope.NONE)

    def store(group: Group) -> None:
        named, values = operand.find(group), [spread(read(group), group.size) for read in sources]
        pieces, agents = access.locate(group), agents_of(group, named)
        if update:
            update.apply(group, pieces, role, values, agents=agents)
        else:
            taints = _transfer.taints_of(group, operands)
            _transfer.write(group, pieces, role, values, taints, agents)
        credit(group, named, np.full(group.size, role.nbytes), site.instr)

    return store

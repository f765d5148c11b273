"""`cp.async` and TMA's bulk copies. Data moves at once, and the checks enforce the waits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kaio._errors import KernelError
from kaio.sim._access import _transfer
from kaio.sim._access._addressing import Access
from kaio.sim._checks._checker import Checks
from kaio.sim._checks._taint import clean
from kaio.sim._checks._unwritten import Taints
from kaio.sim._memory import RANK_SHIFT, WIDEST_ACCESS
from kaio.sim._ordering._stamps import Kind, MemScope
from kaio.sim._semantics._data._atomic import TYPES, Update
from kaio.sim._semantics._registry import handles
from kaio.sim._semantics._threads._mbarrier import BarrierLanes, MBarrierOperand, agents_of, credit
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._state._operands import Site
from kaio.sim._sync._mbarriers import MBarriers
from kaio.sim._values import UNSIGNED, Array, spread

BULK_SLOTS = "dst src completion multicast hint op noftz"


class Units(NamedTuple):
    """A copy, cut into units of `nbytes` each. Each array has an item per unit."""

    #: The position in the group of the lane that began the copy.
    positions: Array
    sources: Array
    targets: Array
    nbytes: int
    #: Which units have a source, if not all. The others get the bits `filler`.
    present: Array | None = None
    filler: int = 0
    #: A conversion that the copy applies to the data.
    convert: Callable[[Array], Array] | None = None


def units_of(lengths: Array) -> tuple[Array, Array]:
    """Given how many units each lane has, return each unit's lane and its number there."""
    positions = np.arange(len(lengths)).repeat(lengths)
    numbers = np.arange(len(positions)) - (lengths.cumsum() - lengths)[positions]
    return positions, numbers.astype(np.uint64)


def _fetch(group: Group, access: Access, run: Units, agents: Array | None) -> tuple[Array, Taints]:
    """Read the sources of a copy's units, and return their data and taints."""
    dtype, role = UNSIGNED[8 * run.nbytes], access.role._replace(nbytes=run.nbytes)
    at = np.arange(len(run.positions)) if run.present is None else run.present.nonzero()[0]
    filler = np.frombuffer(run.filler.to_bytes(WIDEST_ACCESS, "little"), dtype)[0]
    data, taints = np.full(len(run.positions), filler), None
    if len(at):
        units = Subgroup(group, run.positions[at])
        pieces = access.with_role(role).locate_at(units, run.sources[at])
        own = None if agents is None else agents[units.positions]
        (values,), found = _transfer.read(units, pieces, role, dtype, own)
        data[at] = run.convert(values) if run.convert else values
        # A bulk copy's read is already recorded as its agent's. A `cp.async` may read its source at
        # any time until it is waited for.
        if (checks := group.wave.find(Checks)) and not role.proxied:
            for piece in pieces:
                if checks.races.may_change(piece):
                    checks.asynchrony.begin_copy(units.lanes_at(piece.positions), piece, role)
        if found:
            taints = [clean(len(data))]
            taints[0][at] = found[0]
    return data, taints


@handles("cp.async", "cache dst src hint prefetch")
def _small_copy(site: Site) -> Step:
    nbytes, extent, ignored = site.literal("size"), site.named("src_size"), site.named("ignore_src")
    target, source = Access(site, 0, nbytes, writes=True), Access(site, 1, nbytes)

    def copy(group: Group) -> None:
        checks, lanes, size = group.wave.find(Checks), group.lane_array(), group.size
        wanted = spread(extent(group) if extent else np.int64(nbytes), size).astype(np.int64)
        wanted = wanted * ~ignored(group) if ignored else wanted
        addresses = spread(source.address(group), size).astype(np.uint64)
        if (wrong := (wanted > nbytes) | ((addresses % nbytes != 0) & (wanted > 0))).any():
            at = int(wrong.argmax())
            text = f"can't take {wanted[at]} from" if wanted[at] > nbytes else "is misaligned in"
            raise group.fault(KernelError, at, f"cp.async of {nbytes} bytes {text} its source")
        # The source is read in the widest units that leave out what is to be zeros.
        bits = int(np.bitwise_or.reduce(wanted)) | nbytes
        unit = bits & -bits
        positions, numbers = units_of(np.full(size, nbytes // unit))
        starts = numbers * np.uint64(unit)
        run = Units(
            positions, addresses[positions] + starts, starts, unit, starts < wanted[positions]
        )
        data, taints = _fetch(group, source, run, None)
        values = list(data.reshape(size, -1).T)
        taints = taints and list(taints[0].reshape(size, -1).T)
        pieces = target.locate(group)
        agents = checks.asynchrony.agents(lanes, Kind.COPY) if checks else None
        _transfer.write(group, pieces, target.role, values, taints, agents)
        if checks:
            checks.asynchrony.begin_copy(lanes, pieces[0], target.role)

    return copy


@handles("cp.async.commit_group cp.async.wait_group cp.async.wait_all")
def _small_groups(site: Site) -> Step:
    opcode, newest = site.form.opcode, site.literal("pending")

    def run(group: Group) -> None:
        if checks := group.wave.find(Checks):
            if opcode != "cp.async.wait_group":
                checks.asynchrony.commit(group.lane_array(), Kind.COPY)
            if opcode != "cp.async.commit_group":
                checks.asynchrony.wait_for_copies(group.lane_array(), newest)

    return run


@handles("cp.async.bulk.commit_group cp.async.bulk.wait_group", "read")
def _bulk_groups(site: Site) -> Step:
    commits, newest = "commit" in site.form.opcode, site.literal("pending")
    ends = [Kind.BULK_SOURCE] + [Kind.BULK_TARGET] * ("read" not in site.form.modifiers)

    def run(group: Group) -> None:
        if checks := group.wave.find(Checks):
            for kind in ends:
                if commits:
                    checks.asynchrony.commit(group.lane_array(), kind)
                else:
                    checks.asynchrony.wait(group.lane_array(), kind, newest)

    return run


class BulkCopy:
    """What plain and tensor copies share: multicast, reduction, and the ways of completing."""

    def __init__(self, site: Site) -> None:
        self.source, self.target = self._end(site, "src"), self._end(site, "dst")
        self._mbarrier = None if site.position("mbar") is None else MBarrierOperand(site)
        self._blocks = site.named("blocks")

    @staticmethod
    def _end(site: Site, name: str) -> Access:
        position = site.position(name)
        access = Access(site, site.at("map") if position is None else position, WIDEST_ACCESS)
        role = access.role._replace(writes=name == "dst", proxied=True)
        return access.with_role(role, "global" if position is None else None)

    def move(self, group: Group, run: Units, update: Update | None = None) -> None:
        """Make a copy, or with `update` a reduction."""
        checks, lanes = group.wave.find(Checks), group.lane_array()
        if self._mbarrier is None:
            ends = [Kind.BULK_SOURCE, Kind.BULK_TARGET]
            agents = [checks.asynchrony.agents(lanes, kind) if checks else None for kind in ends]
            self._deliver(group, run, agents[0], agents[1], update)
            if checks:
                for kind in ends:
                    checks.asynchrony.begin(lanes, kind)
            return
        barriers = spread(self._mbarrier.access.address(group), group.size)
        for senders, rank in self._receivers(group):
            some, units = Subgroup(group, senders), np.isin(run.positions, senders)
            part = run._replace(
                positions=senders.searchsorted(run.positions[units]),
                sources=run.sources[units],
                targets=_in_block(run.targets[units], rank),
                present=None if run.present is None else run.present[units],
            )
            named = self._mbarrier.find(some, _in_block(barriers[senders], rank))
            agent = agents_of(some, named)
            nbytes = np.bincount(part.positions, minlength=some.size) * run.nbytes
            _check_own_phases(some, named, nbytes)
            self._deliver(some, part, agent, agent, update)
            credit(some, named, nbytes, self.target.role.instr)

    def _receivers(self, group: Group) -> list[tuple[Array, int | None]]:
        """Return the lanes that send to each block, or all lanes if addresses tell the block."""
        if self._blocks is None:
            return [(np.arange(group.size), None)]
        masks, size = spread(self._blocks(group), group.size).astype(int), group.wave.cluster_blocks
        if (beyond := masks >> size).any():
            text = f"the multicast mask names a block that is not among the cluster's {size}"
            raise group.fault(KernelError, int(beyond.argmax()), text)
        senders = [(masks >> rank & 1).nonzero()[0] for rank in range(size)]
        return [(some, rank) for rank, some in enumerate(senders) if len(some)]

    def _deliver(
        self,
        group: Group,
        run: Units,
        readers: Array | None,
        agents: Array | None,
        update: Update | None,
    ) -> None:
        """Read the source in the name of `readers`, and write the target in that of `agents`."""
        data, taints = _fetch(group, self.source, run, readers)
        if not len(data):
            return
        units, role = Subgroup(group, run.positions), self.target.role._replace(nbytes=run.nbytes)
        pieces = self.target.with_role(role).locate_at(units, run.targets)
        agents = None if agents is None else agents[run.positions]
        if update is None:
            return _transfer.write(units, pieces, role, [data], taints, agents)
        if checks := group.wave.find(Checks):
            checks.unwritten.postpone(units.lane_array(), taints, role.instr, "reduced into memory")
        items = data.view(update.dtype).reshape(len(data), -1).T
        update.apply(units, pieces, role._replace(scope=MemScope.DEVICE), list(items), None, agents)


def _check_own_phases(group: Group, named: BarrierLanes, nbytes: Array) -> None:
    """Check byte counts before the data moves, so that a wrong one is not reported as a race.

    Copies from other blocks are left out: for them, a stage reused too early is the likelier cause.
    """
    wave = group.wave
    for barrier, at in named:
        lanes = group.lanes_at(at)
        own = lanes // wave.block_threads == barrier.block
        if not barrier.counted.expected and own.any() and nbytes[at].any():
            wave.part(MBarriers).check_phase(barrier, lanes[own], int(nbytes[at].sum()))


def _in_block(addresses: Array, rank: int | None) -> Array:
    return addresses if rank is None else addresses & (1 << RANK_SHIFT) - 1 | rank << RANK_SHIFT


@handles("cp.async.bulk multimem.cp.async.bulk", BULK_SLOTS)
@handles("cp.reduce.async.bulk multimem.cp.reduce.async.bulk", BULK_SLOTS, TYPES)
def _bulk_copy(site: Site) -> Step:
    modifiers, bulk, size = site.form.modifiers, BulkCopy(site), site.source(site.at("size"))
    update = Update(modifiers["op"], modifiers["T"], flushes=False) if "op" in modifiers else None

    def copy(group: Group) -> None:
        nbytes = spread(size(group), group.size).astype(np.int64)
        if (wrong := (nbytes % WIDEST_ACCESS != 0) | (nbytes > 1 << RANK_SHIFT)).any():
            at = int(wrong.argmax())
            text = f"a bulk copy takes a multiple of 16 bytes of shared memory, not {nbytes[at]}"
            raise group.fault(KernelError, at, text)
        positions, numbers = units_of(nbytes // WIDEST_ACCESS)
        sources, targets = (
            spread(end.address(group), group.size)[positions] + numbers * np.uint64(WIDEST_ACCESS)
            for end in (bulk.source, bulk.target)
        )
        bulk.move(group, Units(positions, sources, targets, WIDEST_ACCESS), update)

    return copy

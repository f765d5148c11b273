"""Barriers in shared memory at which some threads and copies arrive, and others wait."""

from typing import Any, Literal, SupportsIndex, cast

import attrs

from kaio import ir
from kaio._types._dtypes import boolean, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value, emit_into, fresh
from kaio.dsl._flow._state import current
from kaio.dsl._intrinsics._ordering import choice
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._memory._allocate import assigned_name, declare
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._tensor_cores._cluster import in_block
from kaio.dsl._tensor_cores._requirements import (
    index_within,
    require_not,
    require_target,
    small_index,
    whole_number,
)
from kaio.dsl._tensor_cores._setup import MBARRIER_BYTES, setup

#: The most arrivals of a phase, and the most bytes.
MOST_PENDING = 2**20 - 1


@attrs.frozen(eq=False, repr=False)
class MBarrier(TracedObject):
    """A barrier in shared memory, or an array of them, made by `kaio.mbarrier`.

    Threads and copies arrive at it, and other threads wait for the end of a *phase*. `barriers[i]`
    is one of an array, and the index may be a run-time value.
    """

    varying = ("base",)
    public = ("arrive", "wait")

    name: str = attrs.field(eq=False)
    base: Value = attrs.field()
    count: int | None = attrs.field(eq=True)
    #: An arrival publishes its thread's stores to the whole cluster.
    is_cluster_wide: bool = attrs.field(eq=True)

    def describe_in_kernel(self) -> str:
        return "an mbarrier" if self.count is None else f"an array of {self.count} mbarriers"

    def __len__(self) -> int:
        if self.count is None:
            raise Refusal(f"{self.name} is one mbarrier, and not an array of them")
        return self.count

    def __getitem__(self, key: Any) -> "MBarrier":
        index = index_within(self.name, 0, key, len(self))
        return attrs.evolve(self, base=self.base + index * MBARRIER_BYTES, count=None)

    def arrive(self, nbytes: int | None = None, *, block: int | None = None) -> None:
        """Count as one arrival.

        Args:
            nbytes: If given, the phase also waits until so many bytes of `tma.load` have landed. It
                needs sm_90.
            block: If given, the rank of the block of the cluster in which to arrive. It needs
                `scope="cluster"`.

        Raises:
            CompileError: If this is an array of mbarriers, or an argument lacks what it needs.
        """
        address = one_mbarrier(self).base
        if block is not None and not self.is_cluster_wide:
            raise Refusal(f'{self.name} is for its own block alone\nMake it with scope="cluster".')
        space = "shared" if block is None else "shared::cluster"
        place = ir.Addr((address if block is None else in_block(address, block)).register)
        ending = f"{'.release.cluster' * self.is_cluster_wide}.{space}.b64"
        if nbytes is None:
            builder().emit(f"mbarrier.arrive{ending}", ir.Sink(), place)
        else:
            require_target("an arrival with nbytes", 90)
            amount = _byte_count(nbytes).operand
            builder().emit(f"mbarrier.arrive.expect_tx{ending}", ir.Sink(), place, amount)

    def wait(self, phase: SupportsIndex) -> None:
        """Wait for the end of a phase.

        Args:
            phase: Its number, counted from 0. It must be the current phase or the one before.

        Raises:
            CompileError: If this is an array of mbarriers.
        """
        code, place = builder(), ir.Addr(one_mbarrier(self).base.register)
        parity = typed(typed(as_index(phase, "a phase")) & 1, u32).operand
        test = "try_wait" if code.target.sm >= 90 else "test_wait"
        mnemonic = f"mbarrier.{test}.parity{'.acquire.cluster' * self.is_cluster_wide}.shared.b64"
        again = code.label("wait")
        code.place(again)
        over = emit_into(fresh(boolean), mnemonic, place, parity)
        code.emit("bra", again, guard=ir.Not(over.register))


def _byte_count(nbytes: Any) -> Value:
    amount = typed(small_index(nbytes, "nbytes"))
    unfit = (amount < 0) | (amount > MOST_PENDING)
    require_not(unfit, "fault", f"nbytes must be 0 to {MOST_PENDING}, not ", amount)
    return amount


def one_mbarrier(item: Any) -> MBarrier:
    if type(usable(item)) is not MBarrier:
        raise Refusal(f"this needs an mbarrier, not {describe(item)}")
    if item.count is not None:
        raise Refusal(
            f"this needs one mbarrier, and {item.name} has {item.count}\n"
            f"Choose one, as in {item.name}[stage]."
        )
    return cast(MBarrier, item)


def require_static() -> None:
    current().require_static("making an mbarrier", "Make it at the top of the kernel.")


def declare_mbarriers(
    name: str, count: int | None, arrivals: int, is_cluster_wide: bool
) -> MBarrier:
    require_target("an mbarrier", 80)
    variable, base = declare("mbarrier", name, MBARRIER_BYTES, () if count is None else (count,))
    setup().mbarriers.append((variable, count or 1, arrivals, builder().loc()))
    setup().is_cluster_wide |= is_cluster_wide
    return MBarrier(name, base, count, is_cluster_wide)


def mbarrier(
    arrivals: int = 1, *, count: int | None = None, scope: Literal["block", "cluster"] = "block"
) -> MBarrier:
    """Declare an mbarrier that is ready for use, or an array of them.

    Args:
        arrivals: The constant number of arrivals that end each phase, along with the bytes that
            they announce.
        count: If given, the constant length of the array, up to 1,024.
        scope: `"cluster"` lets other blocks arrive, and needs sm_90.

    Returns:
        The mbarrier, or the array.

    Raises:
        CompileError: If the target is older than sm_80, or the call is inside a run-time branch or
            loop.
    """
    is_cluster_wide = choice("scope", scope, ("block", "cluster")) == "cluster"
    if is_cluster_wide:
        require_target("an mbarrier for a cluster", 90)
    length = None if count is None else whole_number(count, "count", 1, 1024)
    expected = whole_number(arrivals, "arrivals", 1, MOST_PENDING)
    name = assigned_name("mbarrier") or "the mbarrier"
    require_static()
    return declare_mbarriers(name, length, expected, is_cluster_wide)

"""What the checks need to know about a kernel's code, such as which idioms it uses."""

from collections import defaultdict
from collections.abc import Sequence

from kaio.ir import Addr, Instr, Reg, Vec
from kaio.ir._flow import BasicBlock
from kaio.ir._operands import registers
from kaio.sim._analysis._flow import Flow, names_in
from kaio.sim._analysis._graphs import reachable

#: For each basic block, the registers of any `wgmma` that it uses in other instructions.
Touches = dict[BasicBlock, dict[str, Instr]]
_RENAMES = ("mov", "cvt")


class KernelFacts:
    """What is known of a kernel from its code alone."""

    def __init__(self, flow: Flow) -> None:
        #: Whether a thread can be ordered after some warps of its block, and not after others.
        self.orders_some_warps = any(map(_orders_some_warps, flow.instrs))
        #: Whether it has a bulk copy into shared memory.
        self.refills = any(map(_refills_shared, flow.instrs))
        self.cas_seeds = _cas_seeds(flow.instrs)
        self.fields = _field_loads(flow.blocks)
        self.touches = _wgmma_touches(flow.blocks)
        self.carriers = _accumulator_carriers(flow.instrs) if self.touches else set()


def _cas_seeds(instrs: Sequence[Instr]) -> set[int]:
    """Return the ids of the loads that give a compare-and-swap its first expected value.

    A loop around `atomicCAS` starts with a plain load. That is no race to report, because a stale
    value only costs the loop one more iteration.
    """
    expected: list[object] = [
        instr.operands[position]
        for instr in instrs
        if instr.form.opcode == "atom"
        and (position := instr.form.position("expected", instr.operands)) is not None
    ]
    sources, loads = defaultdict[object, list[object]](list), []
    for instr in instrs if expected else ():
        opcode, space = instr.form.opcode, instr.form.space
        sets_register = opcode in ("ld", *_RENAMES) and type(instr.operands[0]) is Reg
        if sets_register and opcode == "ld" and space != "local":
            loads.append(instr)
        elif sets_register or (opcode, space) == ("st", "local"):  # a call's argument
            sources[instr.operands[0]].append(instr.operands[1])
    seeds = reachable(expected, lambda operand: sources[operand])
    return {id(load) for load in loads if load.operands[0] in seeds}


def _field_loads(blocks: Sequence[BasicBlock]) -> dict[int, bool]:
    """Find the loads that may read a C++ struct, padding included, and return their ids.

    Those are vector loads, and loads that share their base address with others. An id maps to True
    if the loads are not all of one width, which makes a struct certain.
    """
    found: dict[int, bool] = {}
    for block in blocks:
        by_base: dict[object, list[Instr]] = {}
        for instr in block.body:
            if instr.form.opcode == "ld" and type(address := instr.operands[1]) is Addr:
                by_base.setdefault(address.base, []).append(instr)
        for loads in by_base.values():
            if len(loads) > 1 or type(loads[0].operands[0]) is Vec:
                widths = {load.specs()[0].type.bits for load in loads}
                found |= dict.fromkeys(map(id, loads), len(widths) > 1)
    return found


def _orders_some_warps(instr: Instr) -> bool:
    form = instr.form
    if form.opcode in ("bar", "barrier"):
        return form.position("threads", instr.operands) is not None
    return form.opcode.startswith("mbarrier.arrive")


def _refills_shared(instr: Instr) -> bool:
    return ".bulk" in instr.form.opcode and instr.form.modifiers.get("dst", "").startswith("shared")


def registers_of(wgmma: Instr) -> tuple[list[str], list[str]]:
    """Return the names of its accumulators, and of the registers that hold A."""
    sums, factors = (
        [] if at is None else [reg.name for reg in registers(wgmma.operands[at])]
        for at in (0, wgmma.form.position("a", wgmma.operands))
    )
    return sums, factors


def _wgmma_touches(blocks: Sequence[BasicBlock]) -> Touches:
    sums, factors = set[str](), set[str]()
    for block in blocks:
        if block.last and block.last.form.opcode == "wgmma.mma_async":
            own = registers_of(block.last)
            sums.update(own[0])
            factors.update(own[1])
    touches: Touches = {}
    for block in blocks if sums else ():
        for instr in block.instructions():
            opcode, (reads, writes) = instr.form.opcode, names_in(instr)
            renames = opcode == "mov" and all(type(each) is Reg for each in instr.operands)
            if opcode != "wgmma.mma_async" and instr.guard is None and not renames:
                for name in [*sums.intersection(reads + writes), *factors.intersection(writes)]:
                    touches.setdefault(block, {})[name] = instr
    return touches


def _accumulator_carriers(instrs: Sequence[Instr]) -> set[str]:
    """Return the accumulators of `wgmma`s, and the registers that reach one by moves alone."""
    sources, sums = defaultdict[str, list[str]](list), []
    for instr in instrs:
        reads, writes = names_in(instr)
        if instr.form.opcode == "wgmma.mma_async":
            sums += writes
        elif instr.form.opcode == "mov":
            for name in writes:
                sources[name] += reads
    return reachable(sums, lambda name: sources[name])

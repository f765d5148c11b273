"""What the checks need to know of a kernel's code before it runs."""

from collections.abc import Iterable, Sequence

from kaio.ir import Addr, Instr, Reg, Vec

_RENAMES = ("mov", "cvt")


def guessing_loads(instrs: Sequence[Instr]) -> set[int]:
    """Return the ids of the loads that give a compare-and-swap the value to expect.

    A loop round `atomicCAS` starts with a plain load. A stale value only costs it another turn.
    """
    pending = [
        instr.operands[position]
        for instr in instrs
        if instr.form.opcode == "atom"
        and (position := instr.form.position("expected", instr.operands)) is not None
    ]
    writers: dict[object, list[Instr]] = {}
    for instr in instrs if pending else ():
        opcode, space = instr.form.opcode, instr.form.space
        sets_register = opcode in ("ld", *_RENAMES) and type(instr.operands[0]) is Reg
        if sets_register or (opcode, space) == ("st", "local"):  # which passes an argument
            writers.setdefault(instr.operands[0], []).append(instr)
    loads = set()
    while pending:
        for instr in writers.pop(pending.pop(), ()):
            if instr.form.opcode == "ld" and instr.form.space != "local":
                loads.add(id(instr))
            else:
                pending.append(instr.operands[1])
    return loads


def field_loads(blocks: Iterable[Iterable[Instr]]) -> dict[int, bool]:
    """Return the ids of the loads that may take part of a struct: others use their address too.

    It is sure, and the id maps to True, if those loads are not all of one width.
    """
    found: dict[int, bool] = {}
    for block in blocks:
        by_base: dict[object, list[Instr]] = {}
        for instr in block:
            if instr.form.opcode == "ld" and type(address := instr.operands[1]) is Addr:
                by_base.setdefault(address.base, []).append(instr)
        for loads in by_base.values():
            if len(loads) > 1 or type(loads[0].operands[0]) is Vec:
                widths = {load.specs()[0].type.bits for load in loads}
                found |= dict.fromkeys(map(id, loads), len(widths) > 1)
    return found


def orders_some_warps(instrs: Sequence[Instr]) -> bool:
    """Whether a thread can be ordered after some warps of its block, and not after others."""
    return any(
        instr.form.opcode.startswith("mbarrier.arrive")
        or (
            instr.form.opcode in ("bar", "barrier")
            and instr.form.position("threads", instr.operands) is not None
        )
        for instr in instrs
    )


def refills_shared(instrs: Sequence[Instr]) -> bool:
    """Whether it has a bulk copy into shared memory."""
    return any(
        ".bulk" in instr.form.opcode and instr.form.modifiers.get("dst", "").startswith("shared")
        for instr in instrs
    )

"""Makes a finished kernel safe to start while earlier kernels still run.

It works on the finished code, so that no other pass can move an access above the wait.
"""

from collections.abc import Iterator, Sequence

import attrs

from kaio import ir
from kaio.ir._flow import always_leaves, jump_target
from kaio.ir._nodes import Statement
from kaio.ir._queries import LAUNCH_DEPENDENTS, WAIT_FOR_DEPENDENCIES
from kaio.ir.isa import Effect

#: Set-up that touches nothing in global memory. A tensor map is a parameter.
_HARMLESS = (
    "ld.param",
    "mbarrier.init",
    "fence.mbarrier_init",
    "prefetch.tensormap",
    "shfl.sync",
    "bar.sync",
    "barrier.cluster",
    LAUNCH_DEPENDENTS,
)


def prepared_for_overlap(module: ir.PtxModule, is_dependent: bool) -> ir.PtxModule:
    """Complete the waits and signals of a dependent kernel, or of one with a wait of its own."""
    (kernel,) = module.kernels
    used = {each.form.mnemonic for each in kernel.body if type(each) is ir.Instr}
    body = list(kernel.body)
    if WAIT_FOR_DEPENDENCIES in used:
        body = list(_with_waits_at_exits(body))
    elif is_dependent:
        body.insert(_end_of_set_up(body), ir.Instr(WAIT_FOR_DEPENDENCIES))
    else:
        return module
    if LAUNCH_DEPENDENTS not in used:
        body = list(_with_signals(body))
    return attrs.evolve(module, kernels=[attrs.evolve(kernel, body=map(_coherent, body))])


def _end_of_set_up(body: Sequence[Statement]) -> int:
    """Return the last position that every thread passes once, having done nothing harmful."""
    ahead, found = set[str](), 0
    positions = {each.name: at for at, each in enumerate(body) if type(each) is ir.Label}
    jumps = [(at, label) for at, each in enumerate(body) if (label := jump_target(each))]
    loops = {label for at, label in jumps if positions[label] < at}
    for at, each in enumerate(body):
        found = found if ahead else at
        if type(each) is ir.Label and each.name not in loops:
            ahead.discard(each.name)
        elif label := jump_target(each):
            ahead.add(label)
        elif type(each) is not ir.Instr or not _is_harmless(each):
            break
    return found


def _is_harmless(instr: ir.Instr) -> bool:
    return instr.form.effect is Effect.NONE or instr.form.mnemonic.startswith(_HARMLESS)


def _with_waits_at_exits(body: Sequence[Statement]) -> Iterator[Statement]:
    """A kernel waits only for the one before it, so that one must not end before its own has."""
    for each in body:
        if type(each) is ir.Instr and each.form.opcode in ("ret", "exit"):
            yield ir.Instr(WAIT_FOR_DEPENDENCIES, (), each.guard)
        yield each
    if not always_leaves(body[-1]):
        yield ir.Instr(WAIT_FOR_DEPENDENCIES)


def _with_signals(body: Sequence[Statement]) -> Iterator[Statement]:
    """Signal after each wait. Any earlier, and a whole chain of kernels could fill the GPU."""
    for each in body:
        yield each
        if type(each) is ir.Instr and each.form.mnemonic == WAIT_FOR_DEPENDENCIES:
            yield ir.Instr(LAUNCH_DEPENDENTS, (), each.guard, each.loc)


def _coherent(statement: Statement) -> Statement:
    """ptxas takes what a read-only load reads to be constant, and may move it above the wait."""
    if type(statement) is not ir.Instr or "nc" not in statement.form.modifiers:
        return statement
    return attrs.evolve(statement, form=statement.form.mnemonic.replace(".nc", ""))

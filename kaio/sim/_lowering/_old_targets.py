"""Makes code for targets before sm_20 compute as it did on those GPUs."""

from attrs import evolve

from kaio._errors import ValidationError
from kaio.ir import Instr, Kernel, PtxModule, isa
from kaio.ir._nodes import Statement

_FIRST_WITH_SUBNORMALS = 20


def _flushing(statement: Statement) -> Statement:
    if type(statement) is not Instr or "f32" not in statement.form.modifiers.values():
        return statement
    try:
        return evolve(statement, form=isa.form(f"{statement.form.mnemonic}.ftz"))
    except ValidationError:  # it has .ftz already, or only moves bits
        return statement


def with_old_semantics(kernel: Kernel, module: PtxModule) -> Kernel:
    """Add `.ftz` to f32 arithmetic if the module's target had no subnormal numbers."""
    if module.old_sm is None or module.old_sm >= _FIRST_WITH_SUBNORMALS:
        return kernel
    return evolve(kernel, body=[_flushing(statement) for statement in kernel.body])

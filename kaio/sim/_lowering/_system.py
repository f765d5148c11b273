"""Instructions that only linked code has: faults, and the functions that a driver supplies."""

from kaio._errors import PtxLoadError
from kaio.ir import Call, Symbol
from kaio.ir._queries import Index, routines, shape, symbols_used
from kaio.ir.isa import Effect, Form, Row


def _form(mnemonic: str, opcode: str, operands: str, message: str = "") -> Form:
    return Form(mnemonic, Row(opcode, operands, effect=Effect.SYNCHRONIZES, feature=message), {})


#: Instructions that fail. The message is the row's `feature`, formatted with the operands.
BAD_INDEX = _form("brx.idx", "fault", "u32 u32", "brx.idx has the index {} and only {} labels")
BAD_CALLEE = _form(
    "call", "fault", "u64", "a call through {:#x}, which is no function of this type in the module"
)
STACK_OVERFLOW = _form(
    "call",
    "fault",
    "u64",
    "stack overflow: recursion and alloca need more than the {} bytes that each thread has",
)
BAD_RESTORE = _form(
    "stackrestore", "fault", "u64", "stackrestore of {:#x}, which is not in this function's stack"
)

SYSTEM_CALLS = {
    name: _form(name, name, operands)
    for name, operands in {
        "vprintf": ">b32 b64 b64",
        "malloc": ">b64 b64",
        "free": "b64",
        "__assertfail": "b64 b64 b32 b64 b64",
    }.items()
}


def require_system_calls(index: Index) -> None:
    """Refuse a module that uses a function of the driver's which the simulator lacks."""
    extern = {name: each for name, each in index.functions.items() if each.linkage == "extern"}
    if not extern:
        return
    used = {each.symbol.name for v in index.module.variables for each in v.relocations}
    for routine in routines(index.module):
        used |= symbols_used(routine)
        for call in (statement for statement in routine.body if type(statement) is Call):
            if type(call.callee) is Symbol or type(call.candidates) is tuple:
                used.update(callee.name for callee in index.callees(call))
    for name in sorted(used & extern.keys()):
        function, form = extern[name], SYSTEM_CALLS.get(name)
        if form is None:
            raise PtxLoadError(f"{function.loc}: the simulator does not support calls of {name}")
        params, results = (
            tuple(spec.type.bits for spec in form.operands if spec.writes == writes)
            for writes in (False, True)
        )
        if shape(function) != (params, results):
            raise PtxLoadError(
                f"{function.loc}: {name} must be declared with parameters of {list(params)} bits "
                f"and results of {list(results)}"
            )

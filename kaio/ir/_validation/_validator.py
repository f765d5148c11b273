"""The validator. It reports every violation of these invariants at once:

- names are legal and declared once, and each register has one type;
- operands fit their instruction, and the labels and variables that they name exist;
- calls fit the functions that they name;
- every register that is read is written somewhere, unless it was declared in parsed text;
- the target, and the declared PTX version if there is one, have every feature used;
- parameters, memory, block shapes and register caps are within the target's limits.
"""

from collections import ChainMap
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache

from kaio._errors import ValidationError
from kaio.ir import isa
from kaio.ir._names import is_identifier
from kaio.ir._nodes import Call, Instr, Kernel, Label, Loc, ModuleData, Pragma, Routine, Switch
from kaio.ir._operands import CARRY, Reg
from kaio.ir._queries import (
    BODY_PRAGMAS,
    Index,
    directives_used,
    pragma_name,
    routines,
    symbols_used,
)
from kaio.ir._targets import OLD_TARGETS, dotted
from kaio.ir._types import Type
from kaio.ir._validation._calls import CallChecker, function_problems, undefined
from kaio.ir._validation._declarations import (
    Problem,
    kernel_problems,
    memory_problems,
    name_problems,
    own_variable_problems,
    variable_problems,
)
from kaio.ir._validation._operands import is_plain, operand_problems

_Action = Instr | Call | Switch


def validate(module: ModuleData) -> None:
    index = Index(module)
    messages = [_show(loc, text, "module") for loc, text in _module_problems(index)]
    outer: dict[str, str] = {variable.name: variable.space for variable in module.variables}
    outer |= {routine.name: "function" for routine in routines(module)}
    for routine in routines(module):
        where = f"{type(routine).__name__.lower()} {routine.name}"
        for loc, text in _routine_problems(index, routine, outer):
            messages.append(_show(loc or routine.loc, text, where))
    if messages:
        # An unrolled loop has the same problem many times, so duplicates are dropped.
        raise ValidationError(*dict.fromkeys(messages))


def _show(loc: Loc | None, text: str, fallback: str) -> str:
    lines = [f"{loc or fallback}: {text}"]
    if loc and loc.text:
        lines.append(f"    {loc.text}")
    while loc and (loc := loc.caller):
        lines.append(f"  called from {loc}")
    return "\n".join(lines)


def _module_problems(index: Index) -> Iterator[Problem]:
    module = index.module
    declared, old_sm = module.declared_version, module.old_sm
    first = OLD_TARGETS[old_sm] if old_sm else module.target.first_ptx
    if declared and declared < first:
        target = f"sm_{old_sm}" if old_sm else module.target
        yield None, f"{target} requires .version {dotted(first)}, and this is {dotted(declared)}"
    yield from name_problems((*module.variables, *routines(module)))
    yield from variable_problems(index)
    for variable in module.variables:
        for each in variable.relocations:
            if problem := undefined(index, each.symbol.name):
                yield variable.loc, problem
    for loc, feature, needs in directives_used(module):
        if problem := _lack(module, feature, needs):
            yield loc, problem
    yield from _pragma_problems(module.pragmas)


def _pragma_problems(texts: Iterable[str], in_body: bool = False) -> Iterator[Problem]:
    for text in texts:
        if not in_body and pragma_name(text) in BODY_PRAGMAS:
            yield None, f"the pragma {pragma_name(text)} belongs in a body"
        if not all(" " <= char <= "~" and char not in '"\\' for char in text):
            yield None, f"the pragma {text!r} is not plain ASCII text"


def _routine_problems(index: Index, routine: Routine, outer: dict[str, str]) -> Iterator[Problem]:
    labels = [statement for statement in routine.body if type(statement) is Label]
    params = (*routine.params, *getattr(routine, "results", ()), *routine.call_params)
    yield from name_problems((*params, *routine.variables, *labels))
    yield from own_variable_problems(routine)
    yield from memory_problems(index, routine)
    if isinstance(routine, Kernel):
        yield from ((None, problem) for problem in kernel_problems(index, routine))
        yield from _pragma_problems(routine.pragmas)
    else:
        yield from ((None, problem) for problem in function_problems(index, routine))
    own: dict[str, str] = {variable.name: variable.space for variable in routine.variables}
    own |= {param.name: "param" for param in params if type(param) is not Reg}
    own |= {label.name: "label" for label in labels}
    # Copying the module's names for each of many kernels would take quadratic time.
    symbols = outer | own if len(outer) < 100 else ChainMap(own, outer)
    calls = CallChecker(index, routine, symbols)
    module = index.module
    supported = _supported_forms(module.target, module.old_sm, module.declared_version)
    actions: list[_Action] = []
    for statement in routine.body:
        if type(statement) is Instr:
            if statement.form in supported and is_plain(statement):
                actions.append(statement)
                continue
            problems = [*operand_problems(statement, symbols), *calls.instruction(statement)]
            problems += _features(module, statement, supported)
        elif type(statement) is Call:
            problems = [*calls.call(statement)]
        elif type(statement) is Switch:
            problems = [*calls.switch(statement)]
        else:
            if type(statement) is Pragma:
                yield from _pragma_problems([statement.text], in_body=True)
            elif type(statement) is not Label:
                yield None, f"{statement!r} is not an instruction, a label or a pragma"
            continue
        actions.append(statement)
        for problem in problems:
            yield statement.loc, problem
    yield from _registers(routine, actions, own, outer)


def _lack(module: ModuleData, feature: str, needs: isa.Needs) -> str | None:
    """Say why the module's target or PTX version lacks a feature, if it does."""
    target, old_sm, declared = module.target, module.old_sm, module.declared_version
    if not needs.met_by(target) or (old_sm and old_sm < needs.sm):
        return f"{feature} requires {needs}, target is {f'sm_{old_sm}' if old_sm else target}"
    if not old_sm and needs.removed_in(target, declared or target.first_ptx):
        return f"{feature} needs .sync on sm_70+, from .version 6.4"
    first = needs.first_ptx(target)
    if declared and declared < first and (old_sm or declared >= target.first_ptx):
        return f"{feature} requires .version {dotted(first)}, and this is {dotted(declared)}"
    return None


@lru_cache(64)
def _supported_forms(*target_and_version: object) -> set[isa.Form]:
    """Return the set of the forms that have passed so far, which grows with each module."""
    return set()


def _features(module: ModuleData, instr: Instr, supported: set[isa.Form]) -> Iterator[str]:
    """Check an instruction's features. `supported` caches the forms that have passed."""
    used = [] if instr.form in supported else list(instr.form.needs)
    used += instr.form.operand_needs(instr.operands)
    for feature, needs in used:
        if problem := _lack(module, feature, needs):
            yield problem
            return
    supported.add(instr.form)


def _registers(
    routine: Routine, actions: list[_Action], own: Container[str], outer: Container[str]
) -> Iterator[Problem]:
    formals = (*routine.params, *getattr(routine, "results", ()))
    types: dict[str, Type] = {each.name: each.type for each in formals if type(each) is Reg}
    first_read: dict[str, _Action] = {}
    written = {param.name for param in routine.params}
    for action in actions:
        reads, writes = action.registers()
        for reg in reads:
            first_read.setdefault(reg.name, action)
        for reg in writes:
            written.add(reg.name)
        for reg in reads + writes:
            known = types.get(reg.name)
            if known is None:
                types[reg.name] = reg.type
                if (not is_identifier(reg.name) or reg.name in own) and reg is not CARRY:
                    yield action.loc, f"{reg.name!r} can't be the name of a register"
                if reg.type.kind == "packed":
                    yield (
                        action.loc,
                        f"register {reg.name} must hold {reg.type} as b{reg.type.bits}",
                    )
            elif known is not reg.type:
                yield action.loc, f"register {reg.name} is used as both {known} and {reg.type}"
    if hiding := {name for name in types if name in outer}:
        called = {action.callee.name for action in actions if type(action) is Call}
        for name in sorted(hiding & (symbols_used(routine) | called)):
            yield None, f"{name!r} can't be the name of a register"
    for name, action in first_read.items():
        # Parsed text is exempt: compilers read an unwritten register to mean an undefined value.
        if name not in written and not (action.loc and action.loc.ptx_line):
            reader = action.form.mnemonic if type(action) is Instr else "this"
            yield action.loc, f"{reader} reads {name}, which is never written"

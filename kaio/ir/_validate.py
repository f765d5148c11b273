"""The validator. It reports every violation of these invariants at once:

- names are legal and declared once, and each register has one type;
- operands fit their instruction, and the labels and variables that they name exist;
- every register that is read is written somewhere;
- the target, and the declared PTX version if there is one, have every feature used;
- parameters, memory, block shapes and register caps are within the target's limits.
"""

import math
from collections.abc import Iterable, Iterator

from kaio._errors import ValidationError
from kaio.ir import isa
from kaio.ir._names import is_identifier
from kaio.ir._nodes import Instr, Kernel, Label, Loc, Param, Pragma, PtxModule, Variable, place
from kaio.ir._operands import CARRY
from kaio.ir._queries import static_variables
from kaio.ir._targets import Target, Version
from kaio.ir._types import Type
from kaio.ir._validate_operands import operand_problems

_Problem = tuple[Loc | None, str]


def validate(module: PtxModule) -> None:
    messages = [_show(loc, text, "module") for loc, text in _module_problems(module)]
    for kernel in module.kernels:
        for loc, text in _kernel_problems(module, kernel):
            messages.append(_show(loc or kernel.loc, text, f"kernel {kernel.name}"))
    if messages:
        # An unrolled loop repeats its problems word for word.
        raise ValidationError(*dict.fromkeys(messages))


def _show(loc: Loc | None, text: str, fallback: str) -> str:
    lines = [f"{loc or fallback}: {text}"]
    if loc and loc.text:
        lines.append(f"    {loc.text}")
    while loc and (loc := loc.caller):
        lines.append(f"  called from {loc}")
    return "\n".join(lines)


def _dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _module_problems(module: PtxModule) -> Iterator[_Problem]:
    target, declared = module.target, module.declared_version
    if declared and declared < target.first_ptx:
        needed = _dotted(target.first_ptx)
        yield None, f"{target} requires .version {needed}, and this is {_dotted(declared)}"
    yield from _declarations((*module.variables, *module.kernels))
    for variable in module.variables:
        if variable.space == "local":
            yield variable.loc, f"local variable {variable.name} must be declared in a kernel"
    constants = [variable for variable in module.variables if variable.space == "const"]
    yield from _size("constant memory", constants, target.max_constant, target)


def _declarations(items: Iterable[Variable | Param | Kernel | Label]) -> Iterator[_Problem]:
    seen = set()
    for item in items:
        loc = getattr(item, "loc", None)
        if not is_identifier(item.name):
            yield loc, f"{item.name!r} is not a legal PTX name"
        if item.name in seen:
            yield loc, f"{item.name} is defined twice"
        seen.add(item.name)
        if isinstance(item, Variable | Param):
            yield from ((loc, f"{item.name} {problem}") for problem in _storage(item))


def _storage(item: Variable | Param) -> Iterator[str]:
    if item.type.kind in ("pred", "packed"):
        yield f"can't have the type {item.type}: memory holds it as plain bits"
    if item.align is not None and (item.align < 1 or item.align & item.align - 1):
        yield f"has the alignment {item.align}, which is not a power of two"
    extern = isinstance(item, Variable) and item.extern
    if item.count is not None and item.count < 1 and not extern:
        yield f"has {item.count} elements, and needs at least one"
    if isinstance(item, Variable):
        if extern and item.space != "shared":
            yield "is extern, which only shared memory can be"
        if item.initial is not None and item.space not in ("global", "const"):
            yield f"is in {item.space} memory, which can't be initialised"
        if len(item.initial or b"") > item.nbytes:
            yield f"has more initial data than its {item.nbytes} bytes"


def _size(what: str, variables: list[Variable], limit: int, target: Target) -> Iterator[_Problem]:
    size = place(variables)[1]
    if size > limit:
        yield variables[-1].loc, f"{what} takes {size} bytes, and {target} allows {limit}"


def _kernel_problems(module: PtxModule, kernel: Kernel) -> Iterator[_Problem]:
    labels = [statement for statement in kernel.body if type(statement) is Label]
    yield from _declarations((*kernel.params, *kernel.variables, *labels))
    yield from _resources(module, kernel)
    symbols: dict[str, str] = {v.name: v.space for v in (*module.variables, *kernel.variables)}
    symbols |= {param.name: "param" for param in kernel.params}
    symbols |= {label.name: "label" for label in labels}
    supported: set[isa.Form] = set()
    for statement in kernel.body:
        if type(statement) is Instr:
            problems = [*operand_problems(statement, symbols)]
            problems += _features(module, statement, supported)
            yield from ((statement.loc, problem) for problem in problems)
        elif type(statement) is Pragma:
            if not all(" " <= char <= "~" and char not in '"\\' for char in statement.text):
                yield None, f"the pragma {statement.text!r} is not plain ASCII text"
        elif type(statement) is not Label:
            yield None, f"{statement!r} is not an instruction, a label or a pragma"
    yield from _registers(kernel, symbols.keys())


def _features(module: PtxModule, instr: Instr, supported: set[isa.Form]) -> Iterator[str]:
    used = [] if instr.form in supported else list(instr.form.needs)
    used += instr.form.operand_needs(instr.operands)
    declared = module.declared_version
    for feature, needs in used:
        if not needs.met_by(module.target):
            yield f"{feature} requires {needs}, target is {module.target}"
            return
        if needs.removed_in(module.target, declared or module.target.first_ptx):
            yield f"{feature} needs .sync on sm_70+, from .version 6.4"
            return
        if declared and module.target.first_ptx <= declared < needs.ptx:
            needed = _dotted(needs.ptx)
            yield f"{feature} requires .version {needed}, and this is {_dotted(declared)}"
            return
    supported.add(instr.form)


def _registers(kernel: Kernel, other_names: Iterable[str]) -> Iterator[_Problem]:
    types: dict[str, Type] = {}
    first_read: dict[str, Instr] = {}
    written = set()
    taken = set(other_names)
    for instr in kernel.instructions():
        reads, writes = instr.registers()
        for reg in reads:
            first_read.setdefault(reg.name, instr)
        for reg in writes:
            written.add(reg.name)
        for reg in reads + writes:
            known = types.get(reg.name)
            if known is None:
                types[reg.name] = reg.type
                if (not is_identifier(reg.name) or reg.name in taken) and reg is not CARRY:
                    yield instr.loc, f"{reg.name!r} can't be the name of a register"
                if reg.type.kind == "packed":
                    yield instr.loc, f"register {reg.name} must hold {reg.type} as b{reg.type.bits}"
            elif known is not reg.type:
                yield instr.loc, f"register {reg.name} is used as both {known} and {reg.type}"
    for name, instr in first_read.items():
        if name not in written:
            yield instr.loc, f"{instr.form.mnemonic} reads {name}, which is never written"


def _resources(module: PtxModule, kernel: Kernel) -> Iterator[_Problem]:
    target = module.target
    size = place(kernel.params)[1]
    if size > target.max_parameter_bytes:
        yield (
            None,
            f"parameters take {size} bytes, and {target} allows {target.max_parameter_bytes}",
        )
    shared = static_variables(module, kernel, "shared")
    yield from _size("static shared memory", shared, target.max_static_shared, target)
    local = static_variables(module, kernel, "local")
    yield from _size("local memory", local, target.max_local, target)
    for variable in kernel.variables:
        if variable.extern or variable.space not in ("shared", "local"):
            yield variable.loc, f"{variable.name} must be declared in the module, not in a kernel"
    if kernel.required_block and kernel.max_block:
        yield None, "a kernel can't have both a required and a maximum block shape"
    block = kernel.required_block or kernel.max_block
    if block and (
        math.prod(block) > target.max_threads
        or not all(1 <= n <= most for n, most in zip(block, target.max_block, strict=False))
    ):
        limits = f"{target.max_threads} threads, in at most {target.max_block}"
        yield None, f"the block shape {block} is outside the limits of {target}: {limits}"
    if (
        kernel.required_cluster or kernel.explicit_cluster or kernel.max_cluster_rank
    ) and target.sm < 90:
        yield None, f"a cluster requires sm_90+, target is {target}"
    if kernel.required_cluster and kernel.max_cluster_rank:
        yield None, "a kernel can't have both a required cluster shape and a maximum size"
    if min(kernel.required_cluster or (1,)) < 1:
        yield None, f"the cluster shape {kernel.required_cluster} has no blocks"
    if kernel.max_registers is not None and not 1 <= kernel.max_registers <= target.max_registers:
        yield None, f"the register cap must be 1 to {target.max_registers}"
    if kernel.min_blocks is not None and kernel.min_blocks < 1:
        yield None, "the minimum number of blocks per SM must be at least 1"

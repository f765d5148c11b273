"""Whether names, variables, parameters and a kernel's resources are legal."""

import math
from collections.abc import Iterable, Iterator

from kaio.ir._names import is_identifier
from kaio.ir._nodes import Function, Kernel, Label, Loc, Param, Routine, Variable, place
from kaio.ir._operands import Reg
from kaio.ir._queries import Index, most_bytes
from kaio.ir._targets import Target
from kaio.ir._types import Type

Problem = tuple[Loc | None, str]
_ADDRESS_HOLDERS = (Type.u32, Type.u64)
_PARAMETER_BYTES_BEFORE_8_1 = 4352


def name_problems(items: Iterable[Variable | Param | Reg | Routine | Label]) -> Iterator[Problem]:
    """Check the names of one scope, and the storage of its variables and parameters."""
    seen = set()
    for item in items:
        loc = getattr(item, "loc", None)
        if not is_identifier(item.name):
            yield loc, f"{item.name!r} is not a legal PTX name"
        if item.name in seen:
            yield loc, f"{item.name} is defined twice"
        seen.add(item.name)
        if isinstance(item, Variable | Param):
            yield from ((loc, f"{item.name} {problem}") for problem in storage_problems(item))


def storage_problems(item: Variable | Param) -> Iterator[str]:
    if item.type.kind in ("pred", "packed"):
        yield f"can't have the type {item.type}: memory holds it as plain bits"
    for align in (item.align, getattr(item, "pointee_align", None)):
        if align is not None and (not 0 < align < 2**32 or align & align - 1):
            yield f"has the alignment {align}, which is not a power of two below 2**32"
    if isinstance(item, Param):
        if item.type is Type.f16x2 and item.count is None:
            yield "can't have the type f16x2: a parameter holds it as plain bits"
        if (item.count or 0) < 0:
            yield f"has {item.count} elements"
        return
    if item.count < 1 and not item.extern:
        yield f"has {item.count} elements, and needs at least one"
    if item.extern and item.space != "shared":
        yield "is extern, which only shared memory can be"
    if item.linkage == "extern" or (item.linkage == "common" and item.space != "global"):
        yield f"is in {item.space} memory, which can't have {item.linkage} linkage"
    if item.managed and item.space != "global":
        yield "is managed, which only global memory can be"
    if item.initial is not None:
        if item.space not in ("global", "const"):
            yield f"is in {item.space} memory, which can't be initialised"
        if item.type in (Type.f16, Type.f16x2):
            yield f"has the type {item.type}, which can't be initialised: use plain bits"
        if len(item.initial) > item.nbytes:
            yield f"has more initial data than its {item.nbytes} bytes"
        if item.type is Type.b128 and any(any(item.initial[at::16]) for at in range(8, 16)):
            yield "has an initial value that does not fit in 64 bits"


def variable_problems(index: Index) -> Iterator[Problem]:
    """Check the rules that apply only to variables outside any kernel or function."""
    module = index.module
    code = {*index.functions, *(kernel.name for kernel in module.kernels)}
    earlier: set[str] = set()
    for variable in module.variables:
        if variable.space == "local" and (module.declared_version or (3, 0)) >= (3, 0):
            yield variable.loc, f"local variable {variable.name} must be declared in a kernel"
        for problem in _relocation_problems(variable, earlier, code):
            yield variable.loc, f"{variable.name} {problem}"
        if variable.space in ("global", "const"):
            earlier.add(variable.name)
    constants = [variable for variable in module.variables if variable.space == "const"]
    yield from _size("constant memory", constants, module.target.max_constant, module.target)


def _relocation_problems(variable: Variable, earlier: set[str], code: set[str]) -> Iterator[str]:
    for each in variable.relocations:
        name = each.symbol.name
        if not 0 <= each.index * variable.type.bits < 8 * len(variable.initial or b""):
            yield f"has an address at element {each.index}, outside its initial data"
        if variable.type not in _ADDRESS_HOLDERS and (variable.type != "u8" or each.byte is None):
            yield f"can't hold the address of {name} in the type {variable.type}"
        if each.byte not in (None, *range(8)):
            yield f"takes byte {each.byte} of an address, which has 8"
        if name in code:
            if each.generic or each.symbol.offset:
                yield f"can hold only the plain address of the function {name}"
        elif name not in earlier:
            yield f"names {name}, which is not an earlier global or const variable"


def _size(what: str, variables: list[Variable], limit: int, target: Target) -> Iterator[Problem]:
    size = place(variables)[1]
    if size > limit:
        yield variables[-1].loc, f"{what} takes {size} bytes, and {target} allows {limit}"


def own_variable_problems(routine: Routine) -> Iterator[Problem]:
    for variable in routine.variables:
        if variable.extern or variable.space not in ("shared", "local"):
            yield variable.loc, f"{variable.name} must be declared in the module, not in a kernel"
    for param in routine.call_params:
        if param.count == 0 or param.points_to:
            yield None, f"{param.name} must have a size, and can't be marked as a pointer"
        if param.hidden:
            yield None, f"{param.name} is hidden, which only a kernel's parameter can be"


def signature_problems(function: Function) -> Iterator[str]:
    """Check the parameters and results of a function or a prototype."""
    for item in (*function.params, *function.results):
        if isinstance(item, Param):
            if item.points_to:
                yield f"{item.name} is marked as a pointer, which only a kernel's parameter can be"
            if item.hidden:
                yield f"{item.name} is hidden, which only a kernel's parameter can be"
            if item.count == 0 and not (function.params and item is function.params[-1]):
                yield f"{item.name} has no size, which only the last parameter may lack"
    if len(function.results) > 1 and any(type(item) is Param for item in function.results):
        yield "a function with several results must return them in registers"
    if function.results and function.noreturn:
        yield "a function with a result can't be .noreturn"


def memory_problems(index: Index, routine: Routine) -> Iterator[Problem]:
    target = index.module.target
    if isinstance(routine, Kernel):
        # Following each kernel's calls is slow, and needless if all that it could reach fits.
        own = [variable for variable in routine.variables if variable.space == "shared"]
        if most_bytes(own) + index.most_common_shared > target.max_static_shared:
            shared = index.static_variables(routine, "shared")
            yield from _size("static shared memory", shared, target.max_static_shared, target)
    local = [variable for variable in routine.variables if variable.space == "local"]
    yield from _size("local memory", local, target.max_local, target)


def kernel_problems(index: Index, kernel: Kernel) -> Iterator[str]:
    """Check a kernel's parameters and directives."""
    module, target = index.module, index.module.target
    size, limit = place(kernel.params)[1], target.max_parameter_bytes
    if size > limit:
        yield f"parameters take {size} bytes, and {target} allows {limit}"
    elif size > _PARAMETER_BYTES_BEFORE_8_1 and (
        module.old_sm or (module.declared_version or (8, 1)) < (8, 1)
    ):
        yield f"parameters that take {size} bytes require .version 8.1 and sm_70+"
    for param in kernel.params:
        if param.count == 0:
            yield f"{param.name} has 0 elements, and needs at least one"
    if kernel.linkage in ("common", "extern"):
        yield f"a kernel can't have {kernel.linkage} linkage"
    if kernel.required_block and kernel.max_block:
        yield "a kernel can't have both a required and a maximum block shape"
    block = kernel.required_block or kernel.max_block
    if block and (
        math.prod(block) > target.max_threads
        or not all(1 <= n <= most for n, most in zip(block, target.max_block, strict=False))
    ):
        limits = f"{target.max_threads} threads, in at most {target.max_block}"
        yield f"the block shape {block} is outside the limits of {target}: {limits}"
    if kernel.required_cluster and kernel.max_cluster_rank:
        yield "a kernel can't have both a required cluster shape and a maximum size"
    if min(kernel.required_cluster or (1,)) < 1:
        yield f"the cluster shape {kernel.required_cluster} has no blocks"
    if kernel.blocks_are_clusters and not (kernel.required_block and kernel.required_cluster):
        yield ".blocksareclusters needs a required block shape and a required cluster shape"
    if kernel.max_registers is not None and not 1 <= kernel.max_registers <= target.max_registers:
        yield f"the register cap must be 1 to {target.max_registers}"
    if kernel.min_blocks is not None and kernel.min_blocks < 1:
        yield "the minimum number of blocks per SM must be at least 1"

"""Facts derived from a module: its PTX version, who calls whom, and the memory a kernel uses."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from kaio.ir import isa
from kaio.ir._nodes import (
    Call,
    Function,
    Kernel,
    Loc,
    ModuleData,
    Pragma,
    Routine,
    Space,
    Variable,
    alignment,
    place,
)
from kaio.ir._operands import Addr, Symbol
from kaio.ir._targets import Version
from kaio.ir._types import Type

_LARGE_PARAMETERS = 4096
#: The pragmas that can only be statements.
BODY_PRAGMAS = {
    "used_bytes_mask": isa.Needs(50, (8, 3)),
    "enable_smem_spilling": isa.Needs(ptx=(8, 7)),
}

#: The two instructions of programmatic dependent launch.
WAIT_FOR_DEPENDENCIES, LAUNCH_DEPENDENTS = "griddepcontrol.wait", "griddepcontrol.launch_dependents"


def lowest_version(module: ModuleData) -> Version:
    """Return the lowest `.version` that has all it uses, so that the oldest drivers load it."""
    versions = {module.target.first_ptx, *(needs.ptx for _, _, needs in directives_used(module))}
    if any(place(kernel.params)[1] > _LARGE_PARAMETERS for kernel in module.kernels):
        versions.add((8, 1))
    for routine in routines(module):
        for instr in routine.instructions():
            versions.add(instr.form.first_ptx)
            for _, needs in instr.form.operand_needs(instr.operands):
                versions.add(needs.ptx)
    return max(versions)


def routines(module: ModuleData) -> tuple[Routine, ...]:
    """Return a module's functions, and then its kernels."""
    return (*module.functions, *module.kernels)


def directives_used(module: ModuleData) -> Iterator[tuple[Loc | None, str, isa.Needs]]:
    """Yield each use of a directive that is newer than PTX 6.0, with what it needs."""
    wide = "the type b128", isa.Needs(70, (8, 3))
    for variable in module.variables:
        if variable.type is Type.b128:
            yield variable.loc, *wide
        if any(each.byte is not None for each in variable.relocations):
            yield variable.loc, "a byte of an address as an initial value", isa.Needs(ptx=(7, 1))
    for routine in routines(module):
        declared = (*routine.params, *routine.call_params, *routine.variables)
        if any(item.type is Type.b128 for item in declared):
            yield routine.loc, *wide
        if isinstance(routine, Function):
            yield from _function_directives(routine)
        else:
            if routine.required_cluster or routine.explicit_cluster or routine.max_cluster_rank:
                yield routine.loc, "a cluster", isa.Needs(90, (7, 8))
            if any(param.hidden for param in routine.params):
                yield routine.loc, "a .hidden parameter", isa.Needs(ptx=(8, 8))
            if routine.blocks_are_clusters:
                yield routine.loc, ".blocksareclusters", isa.Needs(90, (9, 0))
        for statement in routine.body:
            if type(statement) is Call and isinstance(statement.candidates, Function):
                yield from _function_directives(statement.candidates)
            elif (
                type(statement) is Pragma and (name := pragma_name(statement.text)) in BODY_PRAGMAS
            ):
                yield routine.loc, f"the pragma {name}", BODY_PRAGMAS[name]


def pragma_name(text: str) -> str:
    return text.partition(" ")[0]


def _function_directives(function: Function) -> Iterator[tuple[Loc | None, str, isa.Needs]]:
    if function.alias_of:
        yield function.loc, ".alias", isa.Needs(30, (6, 3))
    if function.noreturn:
        yield function.loc, ".noreturn", isa.Needs(30, (6, 4))
    if function.preserved_registers is not None or function.preserved_control is not None:
        yield function.loc, ".abi_preserve", isa.Needs(80, (9, 0))


def symbols_used(routine: Routine) -> set[str]:
    """Return the names of the labels, parameters, variables and functions in its instructions."""
    names = set()
    for instr in routine.instructions():
        for operand in instr.operands:
            base = operand.base if type(operand) is Addr else operand
            if type(base) is Symbol:
                names.add(base.name)
    return names


def outer_symbols(routine: Routine) -> set[str]:
    """As `symbols_used`, less the routine's own parameters and variables."""
    results = routine.results if isinstance(routine, Function) else ()
    own = (*routine.params, *results, *routine.call_params, *routine.variables)
    return symbols_used(routine) - {item.name for item in own}


def shape(function: Function) -> tuple[tuple[int, ...], ...]:
    """Return what a function and a prototype must share: each scalar's bits, and 0 for arrays."""
    return tuple(
        tuple(item.type.bits * (getattr(item, "count", None) is None) for item in items)
        for items in (function.params, function.results)
    )


class Index:
    """Looks up a module's names, and follows its calls."""

    def __init__(self, module: ModuleData) -> None:
        self.module = module
        self.functions = {function.name: function for function in module.functions}
        self.variables = {variable.name: variable for variable in module.variables}
        self.names = {*self.functions, *self.variables, *(each.name for each in module.kernels)}
        self._order = {name: position for position, name in enumerate(self.variables)}
        self._callees: dict[int | str, list[Function]] = {}
        self._uses: dict[int, _Uses] = {}
        self._originals: dict[str, Function | None] = {}

    def original(self, name: str) -> Function | None:
        """Return the function that has this name, or that it is an alias of, if there is one."""
        function, aliases = self.functions.get(name), []
        while function and function.alias_of and function.name not in self._originals:
            self._originals[function.name] = None  # so that a cycle of aliases ends
            aliases.append(function.name)
            function = self.functions.get(function.alias_of)
        if function and function.alias_of:
            function = self._originals[function.name]
        self._originals |= dict.fromkeys(aliases, function)
        return function

    def _functions(self, names: Iterable[str]) -> list[Function]:
        return list({each.name: each for each in map(self.original, names) if each}.values())

    @cached_property
    def _address_taken(self) -> dict[object, list[Function]]:
        """The functions whose address is taken, and so may be called indirectly, by `shape`."""
        names = {each.symbol.name for v in self.module.variables for each in v.relocations}
        names.update(*map(outer_symbols, routines(self.module)))
        by_shape: dict[object, list[Function]] = {}
        for function in self._functions(sorted(names)):
            by_shape.setdefault(shape(function), []).append(function)
        return by_shape

    def callees(self, call: Call) -> list[Function]:
        """Return the functions that a call may reach. Calls with the same targets share a list."""
        if isinstance(call.candidates, Function):
            return self._address_taken.setdefault(shape(call.candidates), [])
        key = id(call.candidates) if call.candidates else call.callee.name
        if key not in self._callees:
            self._callees[key] = self._functions(call.candidates or (call.callee.name,))
        return self._callees[key]

    def _uses_of(self, routine: Routine) -> "_Uses":
        if id(routine) not in self._uses:
            lists = (self.callees(each) for each in routine.body if type(each) is Call)
            names = outer_symbols(routine) if self.variables else ()
            variables = [name for name in names if name in self.variables]
            self._uses[id(routine)] = _Uses(routine, {id(each): each for each in lists}, variables)
        return self._uses[id(routine)]

    def reachable(self, kernel: Kernel) -> list[Routine]:
        """Return a kernel and all the functions that it may run."""
        found: list[Routine] = [kernel]
        seen: set[str | int] = set()
        for routine in found if self.functions else ():
            for key, callees in self._uses_of(routine).callees.items():
                if key not in seen:
                    found += (callee for callee in callees if callee.name not in seen)
                    seen.update((key, *(callee.name for callee in callees)))
        return found

    def static_variables(self, kernel: Kernel, space: Space) -> list[Variable]:
        """Return the variables of a fixed size that take room in `space` when a kernel runs."""
        reached = self.reachable(kernel)
        variables = [variable for routine in reached for variable in routine.variables]
        if space in self._spaces:
            used = {name for each in reached for name in self._uses_of(each).variables}
            names = sorted(used, key=self._order.__getitem__)
            variables[:0] = (self.variables[name] for name in names)
        return [each for each in variables if each.space == space and not each.extern]

    @cached_property
    def _spaces(self) -> set[str]:
        return {variable.space for variable in self.module.variables}

    @cached_property
    def most_common_shared(self) -> int:
        """An upper bound on the static shared memory that a kernel can use besides its own."""
        owners = (self.module.variables, *(each.variables for each in self.module.functions))
        return most_bytes(v for each in owners for v in each if v.space == "shared")


class _Uses(NamedTuple):
    """What one kernel or function refers to."""

    #: Holding the routine keeps Python from reusing its id, which is the cache's key.
    routine: Routine
    #: Each list that `Index.callees` gave, by its id.
    callees: dict[int, list[Function]]
    #: The module's variables that it names.
    variables: list[str]


def most_bytes(variables: Iterable[Variable]) -> int:
    """Return an upper bound on the room that variables take, in any order and at any offset."""
    return sum(max(each.nbytes + alignment(each) - 1, 0) for each in variables)


def static_variables(module: ModuleData, kernel: Kernel, space: Space) -> list[Variable]:
    return Index(module).static_variables(kernel, space)

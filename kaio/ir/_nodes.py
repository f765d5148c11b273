"""Statements, kernels and modules."""

from typing import Literal, NamedTuple

from attrs import field, frozen

from kaio.ir import isa
from kaio.ir._operands import CARRY, Imm, Not, Operand, Reg, Sink, Symbol, registers
from kaio.ir._targets import Target, Version
from kaio.ir._types import Type

Space = Literal["global", "const", "shared", "local"]
#: Who else may see a name. "extern" is a function that is defined elsewhere.
Linkage = Literal["internal", "visible", "weak", "common", "extern"]
_Registers = tuple[tuple[Reg, ...], tuple[Reg, ...]]


class Loc(NamedTuple):
    """Where a statement came from. It never takes part in equality."""

    file: str
    line: int
    #: The source line itself, where it is known.
    text: str = ""
    #: The call that this code was inlined into.
    caller: "Loc | None" = None
    #: For parsed PTX, the line of the PTX text.
    ptx_line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def _form(mnemonic: isa.Form | str) -> isa.Form:
    return isa.form(mnemonic) if isinstance(mnemonic, str) else mnemonic


@frozen
class Instr:
    """An instruction. `form` may be given as a mnemonic, such as "add.rn.f32"."""

    form: isa.Form = field(converter=_form)
    operands: tuple[Operand, ...] = field(default=(), converter=tuple[Operand, ...])
    guard: Reg | Not | None = None
    loc: Loc | None = field(default=None, eq=False, repr=False)
    _registers: "_Registers | None" = field(default=None, init=False, eq=False, repr=False)

    @classmethod
    def of(
        cls,
        mnemonic: str,
        *operands: Operand | int,
        guard: Reg | Not | None = None,
        loc: Loc | None = None,
    ) -> "Instr":
        """Build an instruction as it is written, with plain integers for literals."""
        return cls(mnemonic, [Imm(o) if isinstance(o, int) else o for o in operands], guard, loc)

    def specs(self) -> tuple[isa.OperandSpec, ...]:
        """The form's operand specs, less the optional ones if those were left out."""
        return self.form.specs(self.operands)

    def registers(self) -> _Registers:
        """Return the registers that it reads and those that it writes."""
        if self._registers is not None:
            return self._registers
        reads = () if self.guard is None else registers(self.guard)
        if self.form.reads_carry:
            reads += (CARRY,)
        writes: tuple[Reg, ...] = (CARRY,) if self.form.writes_carry else ()
        for spec, operand in zip(self.specs(), self.operands, strict=False):
            named = (operand,) if type(operand) is Reg else registers(operand)
            if spec.reads:
                reads += named
            if spec.writes:
                writes += named
        object.__setattr__(self, "_registers", (reads, writes))
        return reads, writes


@frozen
class Label:
    name: str
    loc: Loc | None = field(default=None, eq=False, repr=False)


@frozen
class Pragma:
    """`.pragma "text"`, such as "nounroll" at the top of a loop."""

    text: str


Argument = Reg | Imm | Symbol
Result = Reg | Sink | Symbol


@frozen
class Call:
    """`call`. A Symbol among its arguments or results is one of the caller's `call_params`."""

    #: A function, or a register that holds the address of one.
    callee: Symbol | Reg
    arguments: tuple[Argument, ...] = field(default=(), converter=tuple[Argument, ...])
    results: tuple[Result, ...] = field(default=(), converter=tuple[Result, ...])
    #: For a call through a register: a prototype, or the names of all that it can call.
    candidates: "Function | tuple[str, ...] | None" = None
    uniform: bool = False
    guard: Reg | Not | None = None
    loc: Loc | None = field(default=None, eq=False, repr=False)

    def registers(self) -> _Registers:
        reads = (*([self.guard] if self.guard else ()), self.callee, *self.arguments)
        return (
            tuple(reg for operand in reads for reg in registers(operand)),
            tuple(result for result in self.results if type(result) is Reg),
        )


@frozen
class Switch:
    """`brx.idx` with its `.branchtargets`: a jump to `labels[index]`."""

    index: Reg | Imm
    labels: tuple[str, ...]
    uniform: bool = False
    guard: Reg | Not | None = None
    loc: Loc | None = field(default=None, eq=False, repr=False)

    def registers(self) -> _Registers:
        return (*(registers(self.guard) if self.guard else ()), *registers(self.index)), ()


Statement = Instr | Label | Pragma | Call | Switch


@frozen
class Param:
    """A parameter. With a `count` it is an array, which is how structures are passed.

    The last parameter of a function may have the count 0, and then takes an array of any size.
    """

    name: str
    type: Type = field(converter=Type)
    count: int | None = None
    align: int | None = None
    #: `.ptr`: the memory that a kernel's parameter points into, and how it is aligned there.
    points_to: Space | Literal["generic"] | None = None
    pointee_align: int | None = None
    #: `.hidden`: a kernel's parameter that has its room, but for which a launch passes nothing.
    hidden: bool = False

    @property
    def nbytes(self) -> int:
        return self.type.bits // 8 * (1 if self.count is None else self.count)


@frozen
class Relocation:
    """An element of a variable that starts out as the address of a variable or function."""

    index: int
    symbol: Symbol
    #: Whether the address is generic, rather than in the symbol's own state space.
    generic: bool = False
    #: The one byte of the address that the element takes, counted from the lowest.
    byte: int | None = None


@frozen
class Variable:
    """`count` elements of memory. An `extern` shared variable is the dynamic shared memory."""

    name: str
    space: Space
    type: Type = field(converter=Type)
    count: int = 1
    align: int | None = None
    #: The first bytes of a global or const variable. The rest are zero.
    initial: bytes | None = field(default=None, repr=False)
    extern: bool = False
    loc: Loc | None = field(default=None, eq=False, repr=False)
    #: The elements of `initial` that are replaced by addresses.
    relocations: tuple[Relocation, ...] = field(default=(), repr=False)
    #: Only a module's global and const variables have one.
    linkage: Linkage = "visible"
    managed: bool = False

    @property
    def nbytes(self) -> int:
        return self.type.bits // 8 * self.count


def alignment(item: Param | Variable) -> int:
    return item.align or max(item.type.bits // 8, 1)


def place(items: "tuple[Param, ...] | list[Variable]") -> tuple[dict[str, int], int]:
    """Lay items out in order, each aligned. Return their offsets by name, and the total size."""
    offsets, end = {}, 0
    for item in items:
        offsets[item.name] = end + -end % alignment(item)
        end = offsets[item.name] + item.nbytes
    return offsets, end


@frozen
class Kernel:
    """An entry point. `variables` are its own shared and local memory."""

    name: str
    params: tuple[Param, ...] = field(default=(), converter=tuple[Param, ...])
    body: tuple[Statement, ...] = field(default=(), converter=tuple[Statement, ...])
    variables: tuple[Variable, ...] = field(default=(), converter=tuple[Variable, ...])
    #: `.reqntid`: the only block shape that it may be launched with.
    required_block: tuple[int, int, int] | None = None
    #: `.maxntid`: a block shape whose thread count is the most it may be launched with.
    max_block: tuple[int, int, int] | None = None
    #: `.minnctapersm`.
    min_blocks: int | None = None
    #: `.maxnreg`.
    max_registers: int | None = None
    #: What a launcher needs to know beyond the PTX, for a kernel that was traced from Python.
    interface: object = field(default=None, eq=False, repr=False)
    loc: Loc | None = field(default=None, eq=False, repr=False)
    #: `.reqnctapercluster`: the only cluster shape that it may be launched with.
    required_cluster: tuple[int, int, int] | None = None
    #: `.explicitcluster`: it can't be launched without a cluster shape.
    explicit_cluster: bool = False
    #: `.maxclusterrank`: the most blocks in its cluster.
    max_cluster_rank: int | None = None
    #: `.blocksareclusters`: its grid counts clusters.
    blocks_are_clusters: bool = False
    #: The `.param` variables through which it passes arguments and takes results.
    call_params: tuple[Param, ...] = field(default=(), converter=tuple[Param, ...])
    pragmas: tuple[str, ...] = ()
    linkage: Linkage = "visible"

    def instructions(self) -> list[Instr]:
        return [statement for statement in self.body if type(statement) is Instr]

    def passed_params(self) -> list[Param]:
        """Return the parameters that a launch gives values for."""
        return [param for param in self.params if not param.hidden]


Formal = Param | Reg


@frozen
class Function:
    """`.func`. One that is extern or an alias has no body. Named `_`, it is a prototype."""

    name: str
    params: tuple[Formal, ...] = field(default=(), converter=tuple[Formal, ...])
    body: tuple[Statement, ...] = field(default=(), converter=tuple[Statement, ...])
    variables: tuple[Variable, ...] = field(default=(), converter=tuple[Variable, ...])
    results: tuple[Formal, ...] = field(default=(), converter=tuple[Formal, ...])
    call_params: tuple[Param, ...] = field(default=(), converter=tuple[Param, ...])
    linkage: Linkage = "internal"
    #: `.alias`: the function that this is another name for.
    alias_of: str | None = None
    noreturn: bool = False
    #: `.abi_preserve` and `.abi_preserve_control`.
    preserved_registers: int | None = None
    preserved_control: int | None = None
    loc: Loc | None = field(default=None, eq=False, repr=False)

    @property
    def is_defined(self) -> bool:
        return self.linkage != "extern" and self.alias_of is None

    def instructions(self) -> list[Instr]:
        return [statement for statement in self.body if type(statement) is Instr]


Routine = Kernel | Function


class DebugInfo(NamedTuple):
    """What `.target debug` needs: the numbered source files, and each DWARF section's lines."""

    files: tuple[tuple[int, str], ...]
    sections: tuple[tuple[str, tuple[str, ...]], ...]


@frozen
class ModuleData:
    """The fields of `PtxModule`, for the queries and the validator that it is built on."""

    target: Target = field(converter=Target)
    kernels: tuple[Kernel, ...] = field(default=(), converter=tuple[Kernel, ...])
    variables: tuple[Variable, ...] = field(default=(), converter=tuple[Variable, ...])
    #: The `.version` that parsed text declared, which validation holds it to.
    declared_version: Version | None = field(default=None, eq=False)
    functions: tuple[Function, ...] = field(default=(), converter=tuple[Function, ...])
    pragmas: tuple[str, ...] = ()
    debug: DebugInfo | None = field(default=None, repr=False)
    #: The SM that parsed text declared, if it is before sm_70. `target` is then sm_70.
    declared_sm: int | None = field(default=None, eq=False)

    @property
    def old_sm(self) -> int | None:
        """The SM before sm_70 that it was written for, unless it has been retargeted since."""
        return self.declared_sm if self.declared_version else None

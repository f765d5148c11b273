"""Statements, kernels and modules."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from attrs import field, frozen

from kaio.ir import isa
from kaio.ir._operands import CARRY, Imm, Not, Operand, Reg, Sink, Symbol, registers
from kaio.ir._targets import Target, Version
from kaio.ir._types import Type

Space = Literal["global", "const", "shared", "local"]
#: Which other modules may see a name. "extern" is a function that is defined elsewhere.
Linkage = Literal["internal", "visible", "weak", "common", "extern"]
_Registers = tuple[tuple[Reg, ...], tuple[Reg, ...]]


class Loc(NamedTuple):
    """Where a statement came from. Comparisons of statements ignore it.

    Attributes:
        file: The path of the source file.
        line: The line in that file, counted from 1.
        text: The source line itself, or "" if it is not known.
        caller: The call that this code was inlined into, if any.
        ptx_line: For parsed PTX, the line of the PTX text.
    """

    file: str
    line: int
    text: str = ""
    caller: "Loc | None" = None
    ptx_line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@frozen(init=False)
class Instr:
    """An instruction.

    Attributes:
        form: What it does, as an `isa.Form`. It may be given as a mnemonic, such as "add.rn.f32". A
            mnemonic that kaio does not know is a `ValidationError`.
        operands: Its operands, in the order that PTX writes them.
        guard: The predicate of `@p` or `@!p`, if it has one.
        loc: Where it came from.
    """

    form: isa.Form
    operands: tuple[Operand, ...] = ()
    guard: Reg | Not | None = None
    loc: Loc | None = field(default=None, eq=False, repr=False)
    _registers: "_Registers | None" = field(default=None, init=False, eq=False, repr=False)

    # A compilation makes each instruction several times, and attrs' own takes twice as long.
    def __init__(
        self,
        form: isa.Form | str,
        operands: Iterable[Operand] = (),
        guard: Reg | Not | None = None,
        loc: Loc | None = None,
    ) -> None:
        _set_form(self, isa.form(form) if isinstance(form, str) else form)
        _set_operands(self, tuple(operands))
        _set_guard(self, guard)
        _set_loc(self, loc)
        _set_registers(self, None)

    @classmethod
    def of(
        cls,
        mnemonic: str,
        *operands: Operand | int,
        guard: Reg | Not | None = None,
        loc: Loc | None = None,
    ) -> "Instr":
        """Build an instruction as it is written, with plain integers for literals.

        Args:
            mnemonic: The opcode with its modifiers, such as "mad.wide.u32".
            *operands: The operands. An `int` becomes an `Imm`.
            guard: The predicate that decides whether it runs.
            loc: Where it came from.

        Returns:
            The instruction. Its operands are not checked until the module is validated.

        Raises:
            ValidationError: If kaio does not know the mnemonic.
        """
        return cls(mnemonic, [Imm(o) if isinstance(o, int) else o for o in operands], guard, loc)

    def specs(self) -> tuple[isa.OperandSpec, ...]:
        """Say what each operand position takes.

        Returns:
            The specs of the form's signature that fits the operands best, so without those of
            optional operands that were left out.
        """
        return self.form.specs(self.operands)

    def registers(self) -> _Registers:
        """List the registers that the instruction uses.

        Returns:
            Those that it reads, and those that it writes. The guard is among the reads, and the
            carry flag counts as a register.
        """
        if self._registers is not None:
            return self._registers
        form, operands = self.form, self.operands
        reads = () if self.guard is None else registers(self.guard)
        if form.reads_carry:
            reads += (CARRY,)
        writes: tuple[Reg, ...] = (CARRY,) if form.writes_carry else ()
        for spec, operand in zip(form.specs(operands), operands):  # noqa: B905 (that is slower)
            if type(operand) is not Imm:
                named = (operand,) if type(operand) is Reg else registers(operand)
                if spec.reads:
                    reads += named
                if spec.writes:
                    writes += named
        _set_registers(self, both := (reads, writes))
        return both


_set_form, _set_operands, _set_guard, _set_loc, _set_registers = (
    vars(Instr)[name].__set__ for name in ("form", "operands", "guard", "loc", "_registers")
)


@frozen
class Label:
    """A place in a body that `bra` and `brx.idx` can jump to.

    Attributes:
        name: Its name, which must be unique in the kernel or function.
        loc: Where it came from.
    """

    name: str
    loc: Loc | None = field(default=None, eq=False, repr=False)


@frozen
class Pragma:
    """A `.pragma` statement.

    Attributes:
        text: What stands between the quotes, such as "nounroll" at the top of a loop.
    """

    text: str


Argument = Reg | Imm | Symbol
Result = Reg | Sink | Symbol


@frozen
class Call:
    """A `call` statement.

    Attributes:
        callee: The function's `Symbol`, or a register that holds a function's address.
        arguments: Registers, literals, or `Symbol`s that name the caller's `call_params`.
        results: Registers, `Sink`s, or `Symbol`s that name the caller's `call_params`.
        candidates: For a call through a register, the names of all the functions that it can call,
            or a prototype: a `Function` named `_`.
        uniform: Whether it is `call.uni`, which promises that the warp does not diverge.
        guard: The predicate of `@p` or `@!p`, if it has one.
        loc: Where it came from.
    """

    callee: Symbol | Reg
    arguments: tuple[Argument, ...] = field(default=(), converter=tuple[Argument, ...])
    results: tuple[Result, ...] = field(default=(), converter=tuple[Result, ...])
    candidates: "Function | tuple[str, ...] | None" = None
    uniform: bool = False
    guard: Reg | Not | None = None
    loc: Loc | None = field(default=None, eq=False, repr=False)

    def registers(self) -> _Registers:
        """List the registers that the call uses.

        Returns:
            Those that it reads, the guard included, and those that it writes.
        """
        reads = (*([self.guard] if self.guard else ()), self.callee, *self.arguments)
        return (
            tuple(reg for operand in reads for reg in registers(operand)),
            tuple(result for result in self.results if type(result) is Reg),
        )


@frozen
class Switch:
    """`brx.idx` with its `.branchtargets`: a jump to `labels[index]`.

    Attributes:
        index: A 32-bit integer register, or a literal.
        labels: The names of the labels to choose from.
        uniform: Whether it is `brx.idx.uni`, which promises that the warp does not diverge.
        guard: The predicate of `@p` or `@!p`, if it has one.
        loc: Where it came from.
    """

    index: Reg | Imm
    labels: tuple[str, ...]
    uniform: bool = False
    guard: Reg | Not | None = None
    loc: Loc | None = field(default=None, eq=False, repr=False)

    def registers(self) -> _Registers:
        """List the registers that the jump uses.

        Returns:
            Those that it reads, the guard included, and an empty tuple, since it writes none.
        """
        return (*(registers(self.guard) if self.guard else ()), *registers(self.index)), ()


Statement = Instr | Label | Pragma | Call | Switch


@frozen
class Param:
    """A `.param` variable: a parameter, a function's result, or one of a body's `call_params`.

    Attributes:
        name: Its name, by which a `Symbol` refers to it.
        type: The `Type` of its elements, which may be given by name.
        count: Its length if it is an array, which is how structures are passed. A function's last
            parameter may have the count 0, and then takes an array of any size.
        align: Its alignment in bytes. None is the size of an element.
        points_to: For a kernel's parameter with `.ptr`, the state space that it points into, or
            "generic".
        pointee_align: The alignment that `.ptr` promises for the address.
        hidden: Whether it is a kernel's `.hidden .param`, which takes room among the parameters but
            gets no argument from a launch.
    """

    name: str
    type: Type = field(converter=Type)
    count: int | None = None
    align: int | None = None
    points_to: Space | Literal["generic"] | None = None
    pointee_align: int | None = None
    hidden: bool = False

    @property
    def nbytes(self) -> int:
        """Its size in bytes."""
        return self.type.bits // 8 * (1 if self.count is None else self.count)


@frozen
class Relocation:
    """An element of a variable whose initial value is the address of a variable or function.

    Attributes:
        index: Which element it is.
        symbol: The variable or function, with an offset in bytes.
        generic: Whether the address is generic, and not one in the symbol's own state space.
        byte: If the element takes only one byte of the address, which one, counted from the lowest.
    """

    index: int
    symbol: Symbol
    generic: bool = False
    byte: int | None = None


@frozen
class Variable:
    """An array in global, const, shared or local memory.

    Attributes:
        name: Its name, by which a `Symbol` refers to it.
        space: Its state space: "global", "const", "shared" or "local".
        type: The `Type` of its elements, which may be given by name.
        count: The number of elements.
        align: Its alignment in bytes. None is the size of an element.
        initial: The first bytes of a global or const variable. The rest are zero.
        extern: Whether it is the dynamic shared memory, whose size the launch gives.
        loc: Where it came from.
        relocations: The elements of `initial` that are replaced by addresses.
        linkage: "internal", "visible", "weak" or "common". It matters only for a module's global
            and const variables.
        managed: Whether it has `.attribute(.managed)`, which only global memory can.
    """

    name: str
    space: Space
    type: Type = field(converter=Type)
    count: int = 1
    align: int | None = None
    initial: bytes | None = field(default=None, repr=False)
    extern: bool = False
    loc: Loc | None = field(default=None, eq=False, repr=False)
    relocations: tuple[Relocation, ...] = field(default=(), repr=False)
    linkage: Linkage = "visible"
    managed: bool = False

    @property
    def nbytes(self) -> int:
        """Its size in bytes."""
        return self.type.bits // 8 * self.count


def alignment(item: Param | Variable) -> int:
    """Return an item's alignment in bytes, which is an element's size unless it gives one."""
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
    """An entry point: `.entry`.

    Attributes:
        name: The name by which it is launched.
        params: Its parameters.
        body: Its statements: `Instr`, `Label`, `Pragma`, `Call` and `Switch`.
        variables: Its own shared and local memory.
        required_block: `.reqntid`, the only block shape that it may be launched with.
        max_block: `.maxntid`, a block shape with as many threads as a launch may have.
        min_blocks: `.minnctapersm`, how many blocks ptxas should make fit on one SM.
        max_registers: `.maxnreg`, the most registers that a thread may use.
        interface: For a kernel traced from Python, how a launch's arguments become its parameters.
            Equality ignores it.
        loc: Where it came from.
        required_cluster: `.reqnctapercluster`, the only cluster shape that it may be launched with.
        explicit_cluster: `.explicitcluster`, which forbids a launch with no cluster shape.
        max_cluster_rank: `.maxclusterrank`, the most blocks that a cluster may have.
        blocks_are_clusters: `.blocksareclusters`, with which a launch's grid counts clusters.
        call_params: The `.param` variables through which it passes arguments to functions and takes
            their results.
        pragmas: The text of each `.pragma` between its parameters and its body.
        linkage: "internal", "visible" or "weak".
    """

    name: str
    params: tuple[Param, ...] = field(default=(), converter=tuple[Param, ...])
    body: tuple[Statement, ...] = field(default=(), converter=tuple[Statement, ...])
    variables: tuple[Variable, ...] = field(default=(), converter=tuple[Variable, ...])
    required_block: tuple[int, int, int] | None = None
    max_block: tuple[int, int, int] | None = None
    min_blocks: int | None = None
    max_registers: int | None = None
    interface: object = field(default=None, eq=False, repr=False)
    loc: Loc | None = field(default=None, eq=False, repr=False)
    required_cluster: tuple[int, int, int] | None = None
    explicit_cluster: bool = False
    max_cluster_rank: int | None = None
    blocks_are_clusters: bool = False
    call_params: tuple[Param, ...] = field(default=(), converter=tuple[Param, ...])
    pragmas: tuple[str, ...] = ()
    linkage: Linkage = "visible"

    def instructions(self) -> list[Instr]:
        """List the instructions of the body.

        Returns:
            Each `Instr` in order. Labels, pragmas, calls and switches are left out.
        """
        return [statement for statement in self.body if type(statement) is Instr]

    def passed_params(self) -> list[Param]:
        """List the parameters that a launch gives values for.

        Returns:
            All that are not `hidden`, in order.
        """
        return [param for param in self.params if not param.hidden]


Formal = Param | Reg


@frozen
class Function:
    """A device function, `.func`, or the prototype of an indirect call.

    Attributes:
        name: Its name. A prototype's is `_`.
        params: Its parameters, each a `Param` or a `Reg`.
        body: Its statements. An extern function, an alias and a prototype have none.
        variables: Its own shared and local memory.
        results: Its results, each a `Param` or a `Reg`. If there are several, all must be
            registers.
        call_params: The `.param` variables through which it passes arguments to functions and takes
            their results.
        linkage: "internal", "visible", "weak", or "extern" for one that the driver supplies.
        alias_of: `.alias`, the function that this is another name for.
        noreturn: `.noreturn`, which promises that it never returns.
        preserved_registers: The number in `.abi_preserve`.
        preserved_control: The number in `.abi_preserve_control`.
        loc: Where it came from.
    """

    name: str
    params: tuple[Formal, ...] = field(default=(), converter=tuple[Formal, ...])
    body: tuple[Statement, ...] = field(default=(), converter=tuple[Statement, ...])
    variables: tuple[Variable, ...] = field(default=(), converter=tuple[Variable, ...])
    results: tuple[Formal, ...] = field(default=(), converter=tuple[Formal, ...])
    call_params: tuple[Param, ...] = field(default=(), converter=tuple[Param, ...])
    linkage: Linkage = "internal"
    alias_of: str | None = None
    noreturn: bool = False
    preserved_registers: int | None = None
    preserved_control: int | None = None
    loc: Loc | None = field(default=None, eq=False, repr=False)

    @property
    def is_defined(self) -> bool:
        """Whether it has a body of its own, and so is neither extern nor an alias."""
        return self.linkage != "extern" and self.alias_of is None

    def instructions(self) -> list[Instr]:
        """List the instructions of the body.

        Returns:
            Each `Instr` in order. Labels, pragmas, calls and switches are left out.
        """
        return [statement for statement in self.body if type(statement) is Instr]


Routine = Kernel | Function


class DebugInfo(NamedTuple):
    """What `.target debug` needs: the numbered source files, and each DWARF section's lines."""

    files: tuple[tuple[int, str], ...]
    sections: tuple[tuple[str, tuple[str, ...]], ...]


@frozen
class ModuleData:
    """The fields of `PtxModule`, which describes them. The queries and the validator take this."""

    target: Target = field(converter=Target)
    kernels: tuple[Kernel, ...] = field(default=(), converter=tuple[Kernel, ...])
    variables: tuple[Variable, ...] = field(default=(), converter=tuple[Variable, ...])
    declared_version: Version | None = field(default=None, eq=False)
    functions: tuple[Function, ...] = field(default=(), converter=tuple[Function, ...])
    pragmas: tuple[str, ...] = ()
    debug: DebugInfo | None = field(default=None, repr=False)
    declared_sm: int | None = field(default=None, eq=False)

    @property
    def old_sm(self) -> int | None:
        """The SM before sm_70 that parsed text declared. None if it has been retargeted."""
        return self.declared_sm if self.declared_version else None

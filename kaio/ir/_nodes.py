"""Statements, kernels and modules."""

from typing import Literal, NamedTuple

from attrs import field, frozen

from kaio.ir import isa
from kaio.ir._operands import CARRY, Imm, Not, Operand, Reg, registers
from kaio.ir._targets import Target, Version
from kaio.ir._types import Type

Space = Literal["global", "const", "shared", "local"]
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


Statement = Instr | Label | Pragma


@frozen
class Param:
    """A kernel parameter. With a `count` it is an array, which is how structures are passed."""

    name: str
    type: Type = field(converter=Type)
    count: int | None = None
    align: int | None = None

    @property
    def nbytes(self) -> int:
        return self.type.bits // 8 * (self.count or 1)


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

    @property
    def nbytes(self) -> int:
        return self.type.bits // 8 * self.count


def place(items: "tuple[Param, ...] | list[Variable]") -> tuple[dict[str, int], int]:
    """Lay items out in order, each aligned. Return their offsets by name, and the total size."""
    offsets, end = {}, 0
    for item in items:
        offsets[item.name] = end + -end % (item.align or max(item.type.bits // 8, 1))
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

    def instructions(self) -> list[Instr]:
        return [statement for statement in self.body if type(statement) is Instr]


@frozen
class PtxModule:
    """A PTX module for one target."""

    target: Target = field(converter=Target)
    kernels: tuple[Kernel, ...] = field(default=(), converter=tuple[Kernel, ...])
    variables: tuple[Variable, ...] = field(default=(), converter=tuple[Variable, ...])
    #: The `.version` that parsed text declared, which validation holds it to.
    declared_version: Version | None = field(default=None, eq=False)

    def validate(self) -> None:
        """Raise ValidationError, listing every problem, unless the target can run this module."""
        from kaio.ir._validate import validate

        validate(self)

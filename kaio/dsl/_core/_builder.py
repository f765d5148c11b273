"""Collects a kernel's instructions, and knows which earlier results may still be used."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from kaio import ir
from kaio._errors import CompileError
from kaio._types._dtypes import ScalarType, f32
from kaio._types._signature import DeclaredArray, FragmentNote, Overlap, Site, TensorMapSpec
from kaio._types._sizes import Axis, SizeClasses
from kaio.dsl._core import _pseudo
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._semantics import Semantics
from kaio.ir._names import mangle
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

MAX_INSTRUCTIONS = 200_000

#: Statements, and lists that stand for statements which are filled in later.
StatementList = list["Statement | StatementList"]

T = TypeVar("T")
REGISTER_PREFIX = {"pred": "p", "b16": "h", "b32": "r", "b64": "rd", "f32": "f", "f64": "fd"}


class Gradient(NamedTuple):
    """Asks for the backward of a kernel. Its last parameters are the arrays for the gradients."""

    #: The paths of the arrays whose gradients it adds to, and of those whose gradients it is given.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Its grid and its block have only one axis.
    is_flat: bool
    is_deterministic: bool
    #: The inputs' gradients are uninitialised, have one axis, and have a thread for each element.
    fills_inputs: bool = False


class Options(NamedTuple):
    """Everything but the arguments that decides what code a kernel becomes."""

    target: ir.Target
    block: tuple[int, int, int] | None = None
    default_float: ScalarType = f32
    fma: bool = True
    #: Check indices and divisors at run time.
    checked: bool = False
    overlap: Overlap = Overlap.NONE
    cluster: tuple[int, int, int] | None = None
    #: How many blocks a multiprocessor must have registers for.
    min_blocks: int | None = None
    #: Give every result NumPy's dtype, even if it then wraps. Ops use this to infer result types.
    numpy_types: bool = False
    #: Which numbers of the launch are small. With None, the code is right for any.
    sizes: SizeClasses | None = None
    #: The sizes that an earlier trace needed as constants, as `capped` gives them.
    fixed_sizes: tuple[tuple[Axis, int], ...] = ()
    #: The calls whose NumPy arrays an earlier trace needed to hold run-time values.
    array_makers: frozenset[Hashable] = frozenset()
    gradient: Gradient | None = None


class BasicBlock:
    """A basic block, and a node of the dominator tree.

    It is `active` while it dominates the point being traced, which is when its results are usable.
    """

    __slots__ = ("active", "facts", "parent")

    def __init__(self, parent: "BasicBlock | None") -> None:
        self.parent = parent
        self.active = parent is None
        #: The inequalities that the branches leading here have established. See `_signs`.
        self.facts: tuple[Any, ...] = parent.facts if parent else ()


class CodePosition(NamedTuple):
    """How much had been emitted at some point, so that later code can be discarded."""

    block: BasicBlock
    body: int
    cold: int
    sites: int
    size: int
    inexact: int
    counts: dict[str, int]


class VariableName(NamedTuple):
    name: str
    #: How many calls deep the variable is. A parameter of the kernel has 0.
    depth: int


class TripCounter:
    """Empty slots in a run-time loop, which get a counter of its trips if a check needs one."""

    def __init__(self) -> None:
        self.before: StatementList = []
        self.top: StatementList = []
        self.register: ir.Reg | None = None


class KernelSetup(Protocol):
    """The start-up code for mbarriers and tensor maps, which can be emitted only at the end."""

    #: For each pipeline, the variable of its "full" barriers, by that of its "empty" ones.
    rings: dict[str, str]
    #: The variables that TMA fills only after a fence of their own, or a pipeline's release.
    fenced: set[str]

    def finish(self) -> dict[TensorMapSpec, ir.Param]:
        """Emit the code, and return the parameters of the tensor maps."""


class Builder:
    """The instructions of one kernel, and what the final passes need to know about them."""

    def __init__(self, options: Options, semantics: Semantics[Any]) -> None:
        self.options = options
        self.semantics = semantics
        self.target = options.target
        #: The prologue runs first, so its results are usable everywhere. Cold code is out of line.
        self.prologue: StatementList = []
        self.body: StatementList = []
        self.cold: StatementList = []
        self.entry = self.block = BasicBlock(None)
        self.loc: Callable[[], ir.Loc | None] = lambda: None
        #: Counts every instruction emitted, also those that were rolled back.
        self.emitted = 0
        self._discarded = 0
        #: What was done to numbers that Python would have kept as they are. See `note_inexact`.
        self.inexact: list[Hashable] = []
        #: Results of pure instructions, by mnemonic and operands, to be reused.
        self.computed: dict[tuple[Any, ...], Any] = {}
        #: The "log" and "grid" pointers, which the launcher passes after the kernel's parameters.
        self.hidden_params: dict[str, ir.Param] = {}
        #: The registers that hold a copy of a special register, by names such as "tid.x".
        self.special_registers: dict[str, ir.Reg] = {}
        #: The least and the most that the parameters and special registers hold, by register name.
        self.bounds: dict[str, tuple[int, int]] = {}
        #: The axis whose size each parameter's register holds.
        self.axes: dict[Operand, Axis] = {}
        #: The arguments that may be too large for 32-bit indices.
        self.large_arrays: set[str] = set()
        self.dynamic_shared: ir.Variable | None = None
        #: The names of the constant tables in global memory, by their contents.
        self.tables: dict[bytes, str] = {}
        #: The calls in the kernel that made each of those, if any did.
        self.table_makers: dict[frozenset[str], set[Hashable]] = {}
        self.setup: KernelSetup | None = None
        #: The instructions after which a thread must exit if another has reported a fault, by id.
        self.fault_exits: dict[int, ir.Instr] = {}
        #: Each call of `set_registers` so far: where it is, and the count that it sets.
        self.register_counts: list[tuple[BasicBlock, int]] = []
        self.sites: dict[Site, int] = {}
        self.variables: list[ir.Variable] = []
        self.declared: list[DeclaredArray] = []
        #: The arrays that each memory instruction may touch, by the instruction's id.
        self.accesses: dict[int, tuple[ir.Instr, frozenset[str]]] = {}
        #: For each of those instructions, how many low bits of its base register are clear.
        self.alignments: dict[int, int] = {}
        #: The 64-bit indices that an access shows to be valid for a small array, by its id.
        self.valid_indices: dict[int, Sequence[ir.Reg]] = {}
        #: The labels in code that so seldom runs that it is not worth making larger.
        self.rare_labels: set[Statement] = set()
        #: The arrays whose alignment a vector access relies on.
        self.vectorised: set[str] = set()
        #: The row lengths that are assumed to be multiples of a vector, each with its array.
        self.row_lengths: dict[ir.Reg, str] = {}
        #: The registers whose alignment the tensor-core functions rely on.
        self.multiples: set[ir.Reg] = set()
        #: The arrays that fragments take to overlap no written one, which the launch checks.
        self.read_only: set[str] = set()
        self.fragment_notes: tuple[FragmentNote, ...] = ()
        #: Whether gradients are wanted of what is being traced, and the links noted, by id.
        self.records_links = options.gradient is not None
        self.links: dict[int, tuple[ir.Instr, Any]] = {}
        #: The registers that hold `global_idx.x`, and the accesses to rows at that index, by id.
        self.global_indices: list[ir.Reg | None] = []
        self.own_rows: set[int] = set()
        #: The shared variables whose contents matter only within one operation.
        self.scratch: set[str] = set()
        #: The array arguments, so that TMA can tell a whole argument from a view.
        self.arguments: list[object] = []
        self.arrays_made = 0
        #: Whether some collective is in or after a run-time branch, so that threads may miss it.
        self.has_guarded_collective = False
        #: A `TripCounter` for each run-time loop around the point being traced.
        self.loops: list[TripCounter] = []
        #: The results that are uniform in a "warp", "warpgroup" or "block", by register id.
        self.uniform: dict[int, tuple[ir.Reg, str]] = {}
        #: Registers that are changed in place, unlike those of values.
        self.mutable: set[str] = set()
        #: The registers per thread at the start, if the kernel changes that number.
        self.entry_registers: int | None = None
        #: What the registers and labels stand for, by their provisional names.
        self.variables_of: dict[str, VariableName] = {}
        self.constructs: dict[str, tuple[str, ir.Loc | None]] = {}
        self._counts: dict[str, int] = {}
        self._counts_in_prologue: dict[str, int] = {}
        self._names: set[str] = set()
        self._made_once: dict[Hashable, Any] = {}

    def emit(
        self, mnemonic: str, *operands: Operand, guard: ir.Reg | ir.Not | None = None
    ) -> ir.Instr:
        self.emitted += 1
        if self.emitted > MAX_INSTRUCTIONS:
            raise Refusal(
                f"the kernel grew past the limit of {MAX_INSTRUCTIONS:,} instructions\n"
                "Keep a long loop as a loop with kaio.range(...)."
            )
        instr = ir.Instr(_pseudo.form(mnemonic), operands, guard, self.loc())
        self.body.append(instr)
        return instr

    def packs(self, dtype: ScalarType) -> bool:
        """Whether several elements may share a register. A backward follows each one alone."""
        return dtype.itemsize >= 4 or self.options.gradient is None

    @property
    def size(self) -> int:
        """How many instructions were emitted and not rolled back."""
        return self.emitted - self._discarded

    @property
    def loop_count(self) -> int:
        """How many run-time loops were emitted and not rolled back."""
        return self._counts.get("$loop", 0)

    def note_inexact(self, what: Hashable) -> None:
        """Record a step whose result might differ if its operands were known at compile time."""
        self.inexact.append((self.loc(), what))

    def with_operands(
        self, instr: ir.Instr, operands: Iterable[Operand], guard: ir.Reg | ir.Not | None
    ) -> ir.Instr:
        """Return a changed copy of an instruction, which inherits what is recorded about it."""
        copy = ir.Instr(instr.form, tuple(operands), guard, instr.loc)
        if id(instr) in self.accesses:
            self.accesses[id(copy)] = copy, self.accesses[id(instr)][1]
        if id(instr) in self.fault_exits:
            self.fault_exits[id(copy)] = copy
        return copy

    def _next(self, family: str) -> int:
        self._counts[family] = number = self._counts.get(family, 0) + 1
        return number

    def register(self, type_: str) -> ir.Reg:
        prefix = REGISTER_PREFIX[type_]
        name = f"%{prefix}{self._next(prefix)}"
        # A register that was rolled back may have had this name.
        self.variables_of.pop(name, None)
        self.mutable.discard(name)
        return ir.Reg(name, type_)

    def name_register(self, reg: ir.Reg, name: str, depth: int = 0) -> None:
        """Give a register a variable's name, unless it has one from as near the kernel."""
        known = self.variables_of.get(reg.name)
        if known is None or depth < known.depth:
            self.variables_of[reg.name] = VariableName(name, depth)

    def label(self, construct: str, loc: ir.Loc | None = None) -> ir.Symbol:
        """Return a new label for a part of the construct at `loc`, or at the current line."""
        name = f"${construct}{self._next('$' + construct)}"
        self.constructs[name] = construct, loc or self.loc()
        return ir.Symbol(name)

    def place(self, label: ir.Symbol) -> None:
        self.body.append(ir.Label(label.name))

    def name(self, wanted: str) -> str:
        """Return a legal PTX name like `wanted` that nothing else in the module has."""
        stem = name = mangle(wanted)
        while name in self._names:
            name = f"{stem}_{self._next(' ' + stem)}"
        self._names.add(name)
        return name

    def enter(self, block: BasicBlock) -> None:
        """Go on tracing at the end of `block`."""
        meeting = block
        entered = []
        while not meeting.active:
            entered.append(meeting)
            meeting = meeting.parent or self.entry
        while self.block is not meeting:
            self.block.active = False
            self.block = self.block.parent or self.entry
        for each in entered:
            each.active = True
        self.block = block

    def start_block(self, predecessors: Iterable[BasicBlock] = ()) -> BasicBlock:
        """Start a block that is reached from these, or else from the current one."""
        for position, block in enumerate(predecessors):
            while position and not block.active:
                block = block.parent or self.entry
            self.enter(block)
        self.enter(BasicBlock(self.block))
        return self.block

    @contextmanager
    def writing_to(self, code: StatementList, after: BasicBlock | None = None) -> Iterator[None]:
        """Emit into `code`, in a block of its own that follows `after` or the current block."""
        body, block = self.body, self.block
        self.body = code
        self.start_block([after or block])
        try:
            yield
        finally:
            self.body = body
            self.enter(block)

    @contextmanager
    def located_at(self, loc: ir.Loc | None) -> Iterator[None]:
        """Attribute the instructions emitted inside to this line of Python."""
        locate, self.loc = self.loc, lambda: loc
        try:
            yield
        finally:
            self.loc = locate

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gives, emitting its code only once, at the start of the kernel."""
        if key not in self._made_once:
            saved = self.body, self.block, self.loc, self.computed
            self.body, self.block, self.loc = self.prologue, self.entry, lambda: None
            self.computed = {}  # it runs first, so it can use no result of the body
            try:
                self._made_once[key] = make()
                self._counts_in_prologue = dict(self._counts)
            finally:
                self.body, self.block, self.loc, self.computed = saved
        return self._made_once[key]  # type: ignore[no-any-return]

    def recall(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gives, emitting its code again only where the last result is lost."""
        block, found = self.computed.get((key,), (None, None))
        if block is None or not block.active:
            found = make()
            self.computed[key,] = self.block, found
        return found  # type: ignore[no-any-return]

    def checkpoint(self) -> CodePosition:
        sizes = len(self.body), len(self.cold), len(self.sites), self.size, len(self.inexact)
        point = CodePosition(self.block, *sizes, dict(self._counts))
        self.start_block()
        return point

    def roll_back(self, point: CodePosition) -> None:
        """Discard the code emitted since `point`. Its results can never be used again."""
        del self.body[point.body :]
        del self.cold[point.cold :]
        del self.inexact[point.inexact :]
        self._discarded = self.emitted - point.size
        while len(self.sites) > point.sites:
            self.sites.popitem()
        # The prologue stays, so the names that it has taken since must stay taken.
        self._counts = dict(point.counts)
        for family, count in self._counts_in_prologue.items():
            self._counts[family] = max(count, self._counts.get(family, 0))
        self.start_block([point.block])


def flatten(code: StatementList) -> Iterator[Statement]:
    for item in code:
        if isinstance(item, list):
            yield from flatten(item)
        else:
            yield item


active_builder: ContextVar[Builder | None] = ContextVar("active_builder", default=None)


def builder() -> Builder:
    """Return the builder of the kernel being traced."""
    found = active_builder.get()
    if found is None:
        raise CompileError(
            "this works only inside a kernel: decorate the function with @kaio.kernel and launch "
            "it as function[grid, block](...)"
        )
    return found

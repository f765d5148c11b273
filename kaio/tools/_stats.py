"""`kaio.stats`: a kernel's instruction counts, registers, memory and occupancy."""

import math
import textwrap
from collections import Counter
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from kaio import ir
from kaio._errors import ArgumentError, InvalidConfigError
from kaio._jit._kernel import Kernel, Specialization
from kaio._types._signature import Signature
from kaio.ir._nodes import Space, place
from kaio.ir._occupancy import TargetOccupancy, occupancy
from kaio.ir._queries import Index
from kaio.ir._targets import WARP_SIZE
from kaio.runtime import Device
from kaio.runtime._launch._config import Dims, as_block, as_shared_bytes
from kaio.tools import _assembly, _mix, _programs, _sass
from kaio.tools._code import Code, as_module, find_kernel
from kaio.tools._decisions import Decision, decisions_of, table_rows
from kaio.tools._mix import FrozenCounts

_WIDTH = 100


@frozen(repr=False, kw_only=True)
class Stats:
    """A kernel's static figures, made by `kaio.stats`. Printing it shows a table.

    Instructions are those of the PTX, including the functions that the kernel calls. Each is
    counted once, however often it runs. `compiler` and the attributes after it need ptxas or a
    GPU's driver, and are `None` without either.

    Attributes:
        name: The kernel's symbol.
        target: The target that the figures are for.
        instructions: The number of instructions.
        mix: Instructions by kind, such as `"float"` or `"global loads"`. Every kind has an entry.
        opcodes: Instructions by opcode, the commonest first.
        shared_bytes: Shared memory per block, static and dynamic together.
        local_bytes: Local arrays per thread, as the PTX declares them. The compiler may move some
            to registers.
        fragments: What the compiler chose for each source line's fragments, ordered by file and
            line. An entry has `file`, `line`, `kind`, `text` and `repeats`, which is how often the
            code has it. The kinds are `"layout"`, `"conversion"`, `"product"` and `"pipeline"`. It
            is `None` for code that was not traced from Python, such as PTX text.
        compiler: The ptxas or driver that gave the remaining figures.
        registers: Registers per thread.
        spill_stores: The bytes that the code stores to local memory for lack of registers.
        spill_loads: The bytes of those spills that it loads.
        stack_bytes: Local memory per thread in the machine code, including spills.
        notes: The compiler's warnings and remarks.
        occupancy: How well the launch fills a multiprocessor. It has `fraction`, `threads`,
            `blocks_per_multiprocessor` and `limited_by`.
    """

    name: str
    target: ir.Target
    instructions: int
    mix: Mapping[str, int]
    opcodes: Mapping[str, int]
    shared_bytes: int
    local_bytes: int
    fragments: tuple[Decision, ...] | None = field(default=None, eq=False)
    compiler: str | None = None
    registers: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None
    stack_bytes: int | None = None
    notes: tuple[str, ...] | None = None
    occupancy: TargetOccupancy | None = None
    _mnemonics: Mapping[str, int]
    _module: ir.PtxModule = field(eq=False)
    _cubin: bytes | None = field(default=None, eq=False)

    @property
    def conversions(self) -> int | None:
        """How many times the code moves a fragment between threads, to change its layout.

        Each place in the code counts once, however often it runs. It is `None` if `fragments` is.
        """
        if self.fragments is None:
            return None
        return sum(each.repeats for each in self.fragments if each.kind == "conversion")

    def count(self, pattern: str) -> int:
        """Count the instructions that have an opcode and some modifiers.

        Args:
            pattern: An opcode and any of its modifiers, in any order, as in `"ld.global.v4"`.

        Returns:
            The number of matching instructions.

        Raises:
            ArgumentError: If `pattern` is not a string of words joined by dots.
        """
        if not isinstance(pattern, str) or not all(pattern.split(".")):
            raise ArgumentError(f'count takes a pattern such as "ld.global.v4", not {pattern!r}')
        opcode, *wanted = pattern.split(".")
        total = 0
        for mnemonic, count in self._mnemonics.items():
            first, *words = mnemonic.split(".")
            words += [word.partition("::")[0] for word in words]
            total += count * (first == opcode and set(wanted) <= set(words))
        return total

    def sass(self, *, annotate: bool = False) -> str | None:
        """Disassemble the machine code that ptxas makes of the kernel.

        Args:
            annotate: Whether to put each source line above its instructions.

        Returns:
            The SASS text, or `None` without a ptxas and an nvdisasm that know the target.

        Raises:
            PtxLoadError: If ptxas or nvdisasm fails.
        """
        cubin = self._cubin
        if cubin is None:
            assembly = _assembly.with_ptxas(self._module, find_kernel(self._module, self.name))
            cubin = assembly.cubin if assembly else None
        return None if cubin is None else _sass.disassemble(cubin, self._module, annotate)

    def rows(self) -> list[tuple[str, str]]:
        """Return the table that printing shows.

        Returns:
            A label and a text for each row. The label is empty if the row is about the same source
            line as the one before.
        """
        return self._figures() + table_rows(self.fragments or ())

    def _figures(self) -> list[tuple[str, str]]:
        mix = sorted(self.mix.items(), key=lambda item: -item[1])
        rows = [
            ("kernel", self.name),
            ("target", str(self.target)),
            ("PTX instructions", f"{self.instructions:,}"),
            ("mix", ", ".join(f"{kind} {count}" for kind, count in mix if count) or "none"),
            ("shared memory", f"{self.shared_bytes:,} bytes a block"),
            ("local arrays", f"{self.local_bytes:,} bytes a thread"),
        ]
        if self.fragments:
            rows.append(("conversions", f"{self.conversions} between layouts"))
        if self.compiler is None:
            advice = (
                f"unknown, as are spills and occupancy. They need a ptxas that knows "
                f"{self.target} ({_programs.INSTALL}), or a GPU as the device."
            )
            return [*rows, ("registers", advice)]
        spills = f"{self.spill_stores} bytes stored, {self.spill_loads} loaded"
        stack = "unknown" if self.stack_bytes is None else f"{self.stack_bytes:,} bytes a thread"
        if not (self.spill_stores or self.spill_loads):
            spills = f"unknown ({_programs.INSTALL})" if self.spill_stores is None else "none"
        return [
            *rows,
            ("registers", f"{self.registers} a thread"),
            ("spills", spills),
            ("stack", stack),
            ("occupancy", str(self.occupancy)),
            ("compiler", self.compiler),
            *(("note", note) for note in self.notes or ()),
        ]

    def __repr__(self) -> str:
        rows = self.rows()
        indent = max(len(label) for label, _ in rows) + 2
        wrapper = textwrap.TextWrapper(
            _WIDTH, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
        )
        return "\n".join(wrapper.fill(label.ljust(indent) + text) for label, text in rows)


def stats(
    code: Code,
    target: str | None = None,
    *,
    name: str | None = None,
    block: Dims | None = None,
    shared_bytes: int = 0,
    device: Device | int | str | None = None,
    small: bool = False,
) -> Stats:
    """Count a kernel's instructions, and find its registers, spills and occupancy.

    For a kernel with fragments, it also lists each line's layouts, conversions, products and
    pipelines. It runs nothing, and needs no GPU.

    Args:
        code: A kernel, a specialization, a `kaio.ir.PtxModule` or PTX text.
        target: The target, such as `"sm_90"`. The default is that of `device`, or else sm_80 for a
            Python kernel and the code's own for PTX.
        name: Which kernel, if the code has several.
        block: The launch's block, for the occupancy. The default is the block that the kernel
            declares, or else the largest one with the best occupancy.
        shared_bytes: The launch's dynamic shared memory.
        device: The device to give figures for. If it is a GPU, its driver compiles the kernel in
            place of ptxas.
        small: For a Python kernel, describe the variant for small launches, as in `Kernel.ptx`.

    Returns:
        The figures.

    Raises:
        ArgumentError: If `code` is none of those kinds, or `device` doesn't have the target.
        CompileError: If a Python kernel can't be compiled, or has a parameter whose type or
            constant value is still open.
        InvalidConfigError: If the kernel or the target doesn't allow the block or the shared
            memory.
        PtxLoadError: If PTX can't be parsed or compiled, or `name` doesn't pick one kernel.
        ValidationError: If the target is unknown, or the code is not valid for it.
    """
    chosen = None if device is None else Device(device)
    if chosen and target is None and isinstance(code, Kernel | Specialization):
        target = chosen.info().target
    module = as_module(code, target, small)
    if chosen and module.target.sm != chosen.info().target.sm:
        if target is not None or not chosen.info().target.includes(module.target):
            raise ArgumentError(
                f"{chosen} is {chosen.info().target}, so it has no figures for {module.target}"
            )
        module = as_module(module, chosen.info().target)
    kernel, index = find_kernel(module, name), Index(module)

    def declared(space: Space) -> int:
        return place(index.static_variables(kernel, space))[1]

    sizes, dynamic = _block_sizes(kernel, block), as_shared_bytes(shared_bytes)
    if isinstance(kernel.interface, Signature):
        dynamic += kernel.interface.reserved_shared
    if (shared := declared("shared") + dynamic) > module.target.max_shared:
        raise InvalidConfigError(
            f"{kernel.name} needs {shared} bytes of shared memory per block, "
            f"and {module.target} allows {module.target.max_shared}"
        )
    compiled: dict[str, Any] = {}
    if assembly := _assemble(module, kernel, chosen):
        compiled = assembly._asdict()
        needs = compiled.pop("static_shared") + dynamic, compiled.pop("barriers")
        choices = (occupancy(module.target, size, assembly.registers, *needs) for size in sizes)
        compiled["occupancy"] = max(choices, key=lambda choice: choice.fraction)
    found = list(_mix.instructions(index.reachable(kernel)))
    mnemonics, opcodes, kinds = (Counter(each[at] for each in found) for at in range(3))
    return Stats(
        name=kernel.name,
        target=module.target,
        instructions=len(found),
        mix=FrozenCounts((kind, kinds[kind]) for kind in _mix.KINDS),
        opcodes=FrozenCounts(opcodes.most_common()),
        shared_bytes=shared,
        local_bytes=declared("local"),
        fragments=decisions_of(kernel.interface),
        mnemonics=FrozenCounts(mnemonics.items()),
        module=module,
        **compiled,
    )


def _block_sizes(kernel: ir.Kernel, block: Dims | None) -> list[int]:
    """Return the thread counts to choose from, the largest first."""
    most = math.prod(kernel.max_block or (ir.Target.max_threads,))
    shape = kernel.required_block if block is None else as_block(block)
    if shape is None:
        return [*range(min(most, ir.Target.max_threads), 0, -WARP_SIZE)]
    if kernel.required_block not in (None, shape):
        raise InvalidConfigError(
            f"{kernel.name} was compiled for the block {kernel.required_block}, not {shape}"
        )
    if math.prod(shape) > most:
        raise InvalidConfigError(f"a block of {kernel.name} can have at most {most} threads")
    return [math.prod(shape)]


def _assemble(
    module: ir.PtxModule, kernel: ir.Kernel, device: Device | None
) -> _assembly.Assembly | None:
    if device is None or device._backend.ordinal is None:
        if assembly := _assembly.with_ptxas(module, kernel):
            return assembly
        # A driver compiles for its own GPU whatever the PTX's target, so the two must match.
        gpus = map(Device, range(Device.count() if device is None else 0))
        device = next((gpu for gpu in gpus if gpu.info().target.sm == module.target.sm), None)
    return None if device is None else _assembly.with_driver(module, kernel, device)

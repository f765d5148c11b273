"""`kaio.stats`: what a kernel is made of, and what it takes of a multiprocessor."""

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
from kaio.ir._occupancy import WARP, TargetOccupancy, occupancy
from kaio.ir._queries import Index
from kaio.runtime import Device
from kaio.runtime._launch._config import Dims, as_block, as_shared_bytes
from kaio.tools import _assembly, _mix, _programs, _sass
from kaio.tools._code import Code, as_module, find_kernel
from kaio.tools._mix import Counts

_WIDTH = 100


@frozen(repr=False, kw_only=True)
class Stats:
    """A kernel's figures, made by `kaio.stats`. Those that need a compiler are None without one.

    Instructions are PTX's, each counted once however often it runs, with those of the functions
    that the kernel calls.
    """

    name: str
    target: ir.Target
    instructions: int
    #: Instructions by kind. Every kind is there, if only with 0.
    mix: Mapping[str, int]
    #: Instructions by opcode, the commonest first.
    opcodes: Mapping[str, int]
    #: Per block, static and dynamic together.
    shared_bytes: int
    #: Per thread, as the PTX declares. The compiler may move some to registers.
    local_bytes: int
    #: Which ptxas or driver gave the figures below.
    compiler: str | None = None
    #: Per thread.
    registers: int | None = None
    #: Bytes that the code moves to and from local memory for want of registers.
    spill_stores: int | None = None
    spill_loads: int | None = None
    #: Local memory per thread in the machine code, spills included.
    stack_bytes: int | None = None
    #: The compiler's warnings and remarks.
    notes: tuple[str, ...] | None = None
    occupancy: TargetOccupancy | None = None
    _mnemonics: Mapping[str, int]
    _module: ir.PtxModule = field(eq=False)
    _cubin: bytes | None = field(default=None, eq=False)

    def count(self, pattern: str) -> int:
        """Count instructions by an opcode and any of its modifiers, as in "ld.global.v4"."""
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
        """Return ptxas's machine code as text, or None without ptxas and nvdisasm.

        `annotate` puts each Python line above its instructions.
        """
        cubin = self._cubin
        if cubin is None:
            assembly = _assembly.with_ptxas(self._module, find_kernel(self._module, self.name))
            cubin = assembly.cubin if assembly else None
        return None if cubin is None else _sass.disassemble(cubin, self._module, annotate)

    def rows(self) -> list[tuple[str, str]]:
        """Return the table as pairs of a label and a text."""
        mix = sorted(self.mix.items(), key=lambda item: -item[1])
        rows = [
            ("kernel", self.name),
            ("target", str(self.target)),
            ("PTX instructions", f"{self.instructions:,}"),
            ("mix", ", ".join(f"{kind} {count}" for kind, count in mix if count) or "none"),
            ("shared memory", f"{self.shared_bytes:,} bytes a block"),
            ("local arrays", f"{self.local_bytes:,} bytes a thread"),
        ]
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
) -> Stats:
    """Return the figures of a kernel, a specialization, a module or PTX text. No GPU is needed.

    `name` picks one of a module's kernels. `block` and `shared_bytes` are a launch's, for the
    occupancy; with no block given or declared, it is that of the largest one that fills the most.
    A `device` supplies the target, and if it is a GPU its driver compiles in place of ptxas.
    """
    chosen = None if device is None else Device(device)
    if chosen and target is None and isinstance(code, Kernel | Specialization):
        target = chosen.info().target
    module = as_module(code, target)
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
        mix=Counts((kind, kinds[kind]) for kind in _mix.KINDS),
        opcodes=Counts(opcodes.most_common()),
        shared_bytes=shared,
        local_bytes=declared("local"),
        mnemonics=Counts(mnemonics.items()),
        module=module,
        **compiled,
    )


def _block_sizes(kernel: ir.Kernel, block: Dims | None) -> list[int]:
    """Return the thread counts to choose from, the largest first."""
    most = math.prod(kernel.max_block or (ir.Target.max_threads,))
    shape = kernel.required_block if block is None else as_block(block)
    if shape is None:
        return [*range(min(most, ir.Target.max_threads), 0, -WARP)]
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
        # A driver compiles for its own GPU, whatever the PTX's target.
        gpus = map(Device, range(Device.count() if device is None else 0))
        device = next((gpu for gpu in gpus if gpu.info().target.sm == module.target.sm), None)
    return None if device is None else _assembly.with_driver(module, kernel, device)

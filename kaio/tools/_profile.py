"""`kaio.profile`: runs one launch on the simulator, and counts what each line did."""

import contextvars
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from attrs import field, frozen

from kaio._errors import ArgumentError
from kaio.ir import Loc
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._backends._profiling import Probe, active_probe
from kaio.runtime._function import Function
from kaio.runtime._launch._launchable import Launchable
from kaio.runtime._launch._launcher import Launcher
from kaio.tools._counts import HEADINGS, Counts, Line, cells
from kaio.tools._decisions import Decision, decisions_of
from kaio.tools._sources import Place, Sources, definition_of, place_of

_WIDEST_SOURCE = 60


@frozen(kw_only=True, repr=False)
class Profile(Counts):
    """The counts of one launch, made by `kaio.profile`. Printing it shows a table by line.

    The attributes that it inherits from `Counts` are the launch's totals. `profile["tile["]` adds
    up the lines that contain that text, and `profile[12]` those with that number.

    Attributes:
        name: The kernel's name.
        grid: The launch's grid.
        block: The launch's block.
        lines: The `Counts` of each source line that ran, ordered by file and number. Each also has
            `file`, `line` and `text`.
        ptx: The PTX that ran, with line information.
        ptx_lines: The counts of each line of `ptx` that ran, by its number.
    """

    name: str
    grid: Dim3
    block: Dim3
    lines: tuple[Line, ...]
    ptx: str
    ptx_lines: Mapping[int, Counts] = field(hash=False)
    _entry: str
    _dynamic_shared: int
    _definition: Place | None
    _fragments: tuple[Decision, ...] | None
    _sources: Sources = field(eq=False)

    def __getitem__(self, which: str | int) -> Counts:
        """Add up the counts of some source lines.

        Args:
            which: A text that the lines contain, or their line number.

        Returns:
            The sum over the matching lines.

        Raises:
            ArgumentError: If no line that ran matches.
        """
        chosen = [
            line
            for line in self.lines
            if (which in line.text if isinstance(which, str) else which == line.line)
        ]
        if not chosen:
            ran = "".join(f"\n  {line.line}: {line.text}" for line in self.lines)
            raise ArgumentError(
                f"no line of {self.name} that ran matches {which!r}. These ran:{ran}"
            )
        names = [each.name for each in Counts.__attrs_attrs__]
        return Counts(**{name: sum(getattr(line, name) for line in chosen) for name in names})

    def __repr__(self) -> str:
        several = len({line.file for line in self.lines}) > 1
        rows = [["line", *HEADINGS, "source"]]
        for line in self.lines:
            number = f"{Path(line.file).name}:{line.line}" if several else str(line.line)
            cut = len(line.text) > _WIDEST_SOURCE
            rows.append([number, *cells(line), line.text[:_WIDEST_SOURCE] + "..." * cut])
        rows.append(["all", *cells(self), ""])
        widths = [*(max(len(row[at]) for row in rows) for at in range(len(HEADINGS) + 1)), 0]
        table = ("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)
        return "\n".join([f"{self.name}, grid {self.grid}, block {self.block}", *table])


def profile(launcher: Callable[..., None], /, *args: Any, **kwargs: Any) -> Profile:
    """Run one launch on the simulator, and count what each source line did.

    The kernel really runs, so it writes to its arrays as `launcher(*args, **kwargs)` would.

    Args:
        launcher: What `k[grid, block]`, `k.over(n)` or `k.configure(...)` returns.
        *args: The kernel's arguments. Arrays are host arrays or the simulator's Buffers.
        **kwargs: Further arguments, by name.

    Returns:
        The counts, in total and by line.

    Raises:
        ArgumentError: If `launcher` is not a launcher, its function was loaded on a GPU, the
            arguments don't fit, or nothing ran because the grid is empty or a graph is capturing.
        CompileError: If the kernel can't be compiled.
        KernelError: If the simulator finds a fault, such as a race.
    """
    from kaio.sim import Counters  # `from kaio import *` must not load the simulator

    if (winner := getattr(launcher, "_winner", None)) is not None:  # a tuned kernel's launcher
        launcher, args, kwargs = winner(args, kwargs)
    if not isinstance(launcher, Launcher):
        name = launcher.__name__ if isinstance(launcher, Launchable) else "kernel"
        raise ArgumentError(
            f"kaio.profile takes a launcher and its arguments, not {launcher!r}: "
            f"write kaio.profile({name}[grid, block], ...)"
        )
    owner, grid, setup = launcher._target, launcher._grid, launcher._setup
    values, probe = owner._binder.bind(args, kwargs), Probe(Counters())
    module = owner._module if isinstance(owner, Function) else None
    if isinstance(owner, Function) and not owner._device._backend.synchronous:
        raise ArgumentError(
            f'a profile comes from the simulator: load {owner.__name__} on kaio.Device("sim")'
        )
    simulator = setup.device if setup.device and setup.device._backend.synchronous else None
    setup = setup._replace(device=simulator, stream=None)

    def launch() -> None:
        active_probe.set(probe)
        owner._launch(setup, grid, values)

    contextvars.copy_context().run(launch)
    if not probe.ptx:
        raise ArgumentError(f"{owner.__name__} did not run: its grid is empty, or a graph took it")
    definition, counted = definition_of(owner), probe.counters.by_place()
    by_line = _summed(counted, lambda loc: place_of(loc, definition))
    sources = Sources(probe.ptx, module._cuda_text if module else None)
    return Profile(
        **sum(counted.values(), Counter[str]()),
        name=owner.__name__,
        grid=grid,
        block=setup.block,
        lines=tuple(
            Line(file=file, line=line, text=sources.text(file, line), **counts)
            for (file, line), counts in sorted(by_line.items())
        ),
        ptx=probe.ptx,
        ptx_lines={n: Counts(**c) for n, c in _summed(counted, lambda loc: loc.ptx_line).items()},
        entry=probe.entry,
        dynamic_shared=probe.dynamic_shared,
        definition=definition,
        fragments=decisions_of(probe.signature),
        sources=sources,
    )


def _summed(counted: dict[Loc, Counter[str]], key: Callable[[Loc], Any]) -> dict[Any, Counter[str]]:
    sums = defaultdict[Any, Counter[str]](Counter)
    for loc, counts in counted.items():
        sums[key(loc)].update(counts)
    return sums

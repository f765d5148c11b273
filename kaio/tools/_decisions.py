"""What the compiler decided about a kernel's fragments, gathered by source line."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kaio._types._signature import Signature
from kaio.tools._sources import Place


class Decision(NamedTuple):
    """A layout, conversion, product or pipeline of one source line."""

    file: str
    line: int
    kind: str
    text: str
    #: How often the code has it, as when a loop is unrolled or a helper is called twice.
    repeats: int

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}" + f" ({self.repeats} times)" * (self.repeats > 1)


def decisions_of(interface: object) -> tuple[Decision, ...] | None:
    """Return a traced kernel's decisions in the order of its lines, or None for any other code."""
    if not isinstance(interface, Signature):
        return None
    counted = Counter(
        (loc.file if loc else "", loc.line if loc else 0, kind, text)
        for loc, kind, text in interface.fragment_notes
    )
    folded = (Decision(*key, repeats) for key, repeats in counted.items())
    return tuple(sorted(folded, key=lambda each: (each.file, each.line)))


def by_line(decisions: Iterable[Decision]) -> dict[Place, list[Decision]]:
    lines: dict[Place, list[Decision]] = {}
    for each in decisions:
        lines.setdefault((each.file, each.line), []).append(each)
    return lines


def table_rows(decisions: Iterable[Decision]) -> list[tuple[str, str]]:
    """Return a row for each decision. Only the first of a line has a label."""
    lines, rows = by_line(decisions), []
    several = len({file for file, _ in lines}) > 1
    for (file, line), own in lines.items():
        label = f"{Path(file).name}:{line}" if several else f"line {line}"
        rows += [("" if at else label, str(each)) for at, each in enumerate(own)]
    return rows

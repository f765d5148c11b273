"""Writes the PTX coverage page from the instruction table: python -m tests.docs.coverage_page"""

import re
from pathlib import Path

from kaio.ir import isa

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "coverage.md"

_TITLES = {
    "integer": "Integers and bits",
    "floating": "Floating point",
    "compare": "Comparison and selection",
    "convert": "Conversion",
    "memory": "Moves, loads and stores",
    "atomic": "Atomics and reductions",
    "sync": "Barriers, fences and warp operations",
    "control": "Control flow",
    "mma": "Warp-wide matrix products",
    "addresses": "Addresses and caches",
    "mbarrier": "mbarriers",
    "copies": "Asynchronous copies",
    "matrix": "Matrix moves and warpgroup products",
    "video": "Video",
}
_OLDEST_SM = 70
#: Words that differ only in one of these numbers are shown as a range, if there are many.
_NUMBERED = re.compile(r"(?<=m64n)\d+|(?<=%envreg)\d+|(?<=%pm)\d")
_LONGEST_SERIES = 5

_INTRODUCTION = """\
# PTX coverage

kaio parses, validates and [simulates](../guides/simulator.md) the instructions on this page, as
well as `call` and `brx.idx`. The page is generated from the instruction table.

An instruction's line has every type and modifier that it takes, though not in every combination.
"Needs" is the first target with any of its forms, if that is later than sm_70. The validator says
when a form needs more.

## Not supported

The parser and the simulator refuse these by name. [Raw PTX](../guides/modules.md) that uses them
still loads on a GPU. `*` stands for any opcode.
"""


def _code(words):
    return f"`{' '.join(words)}`" if words else ""


def _table(heads, lines):
    rows = [f"| {' | '.join(cells)} |" for cells in (heads, *lines)]
    return "\n".join([rows[0], "|---" * len(heads) + "|", *rows[1:]]) + "\n"


def _abridged(words):
    series = {}
    for word in dict.fromkeys(words):
        series.setdefault(_NUMBERED.sub("#", word), []).append(word)
    return [
        word
        for each in series.values()
        for word in ([f"{each[0]}…{each[-1]}"] if len(each) > _LONGEST_SERIES else each)
    ]


def _by_number(word):
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", word)]


def _needs(needs):
    first = min(needs, key=lambda each: (bool(each.only), each.sm))
    return str(first) if first.only or first.sm > _OLDEST_SM else ""


def _instructions(family):
    by_opcode = {}
    for row in isa._rows(family):
        by_opcode.setdefault(row.opcode, []).append(row)
    opcodes = {}
    for opcode, rows in by_opcode.items():
        slots = {}
        for slot in (slot for row in rows for slot in row.slots):
            slots.setdefault(slot.name, []).extend(slot.choices)
        types = {word for name in slots if name.isupper() for word in slots[name]}
        modifiers = [word for name in slots if not name.isupper() for word in slots[name]]
        types, modifiers = _code(sorted(types, key=_by_number)), _code(_abridged(modifiers))
        opcodes.setdefault((types, modifiers, _needs(row.needs for row in rows)), []).append(opcode)
    lines = [(_code(alike), *cells) for cells, alike in opcodes.items()]
    return _table(("Instructions", "Types", "Modifiers", "Needs"), lines)


def _special_registers():
    names = {}
    for name, (type_, needs) in isa.SPECIAL_REGISTERS.items():
        names.setdefault((_code([type_]), _needs([needs])), []).append(name.partition(".")[0])
    lines = [(_code(_abridged(alike)), *cells) for cells, alike in names.items()]
    return _table(("Registers", "Type", "Needs"), lines)


def text():
    missing = [(each.feature, _code(each.instructions.split())) for each in isa.UNSUPPORTED]
    parts = [
        _INTRODUCTION,
        _table(("Feature", "Opcodes, with the modifiers that mark it"), missing),
    ]
    for family in isa._FAMILIES:
        parts += [f"## {_TITLES[family]}\n", _instructions(family)]
    return "\n".join([*parts, "## Special registers\n", _special_registers()])


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")

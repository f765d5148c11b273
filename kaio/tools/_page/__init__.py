"""Writes a report as HTML. Every text from a user goes through `escape`, here or in `_colours`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from kaio.ir._queries import routines
from kaio.parse import parse_ptx
from kaio.tools._counts import HEADINGS, Counts, cells
from kaio.tools._decisions import Decision, by_line
from kaio.tools._page._colours import coloured_lines
from kaio.tools._profile import Profile
from kaio.tools._sources import PTX_ITSELF, Place, Sources, excerpt, place_of
from kaio.tools._stats import Stats

_LINE_INFO = re.compile(r"\s*\.(loc|file)\s[^;]*$")
_LONGEST_LINE, _LONG_FIGURE = 400, 40
_HUES = 8
_IN_THE_TITLE = "kernel", "target"
_CUDA_SUFFIXES = ".cu", ".cuh", ".h", ".hpp"
#: A line that uses less than this fraction of its sectors is highlighted.
_POOR_SECTOR_USE = 0.5
_MEANINGS = {
    "warps": "How often a warp ran it",
    "instructions": "PTX instructions run, once for each warp",
    "threads": "Of a warp's 32 threads, the mean number that ran together",
    "divergent": "Branches at which a warp's threads went different ways",
    "sectors": "32-byte sectors of global memory asked for",
    "used": "The share of those bytes that threads used",
    "wavefronts": "Passes over the banks of shared memory",
    "conflicts": "Passes that only bank conflicts made necessary",
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


class Subject(NamedTuple):
    name: str
    #: With line information, if there is any.
    ptx: str
    definition: Place | None
    stats: Stats
    profile: Profile | None


def render(subject: Subject) -> str:
    places = _places(subject)
    keys = {place: key for key, place in enumerate(sorted(set(places.values())))}
    own, profile = resources.files(__name__), subject.profile
    launch = f" · grid {profile.grid} · block {profile.block}" if profile else ""
    sass = subject.stats.sass()
    source = "".join(_source_rows(subject, keys))
    panes = [_pane("Source", source, HEADINGS if profile else ())] if source else []
    panes.append(
        _pane("PTX", "".join(_ptx_rows(subject, places, keys)), ("warps",) if profile else ())
    )
    machine = (
        f"<details><summary>Machine code</summary><pre>{escape(sass)}</pre></details>"
        if sass
        else ""
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(subject.name)} · kaio</title>
<style>{(own / "page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<header>
<h1>{escape(subject.name)} <small>{escape(subject.stats.target)}{launch}</small></h1>
<dl>{"".join(_figures(subject))}</dl>
</header>
<main>{"".join(panes)}</main>
{machine}
<script>{(own / "page.js").read_text(encoding="utf-8")}</script>
</body>
</html>
"""


def _places(subject: Subject) -> dict[int, Place]:
    """Return the source line of each line of the PTX that has one."""
    locs = (
        getattr(statement, "loc", None)
        for routine in routines(parse_ptx(subject.ptx))
        for statement in routine.body
    )
    places = {
        loc.ptx_line: place_of(loc, subject.definition) for loc in locs if loc and loc.ptx_line
    }
    return {number: place for number, place in places.items() if place[0] != PTX_ITSELF}


def _issues(counts: Counts) -> dict[str, bool]:
    """Return, for the columns that can show a performance problem, whether they do."""
    return {"used": counts.sector_use < _POOR_SECTOR_USE, "conflicts": counts.bank_conflicts > 0}


def _figures(subject: Subject) -> Iterator[str]:
    figures = [(*row, False) for row in subject.stats._figures() if row[0] not in _IN_THE_TITLE]
    if profile := subject.profile:
        issues, split = _issues(profile), f"{profile.divergent_branches:,} of {profile.branches:,}"
        figures[:0] = [
            ("instructions run", f"{profile.instructions:,}", False),
            ("divergent branches", split, False),
            (
                "global sectors",
                f"{profile.sectors:,}, {profile.sector_use:.0%} used",
                issues["used"],
            ),
            ("bank conflicts", f"{profile.bank_conflicts:,}", issues["conflicts"]),
        ]
    for label, text, poor in sorted(figures, key=lambda figure: len(figure[1]) > _LONG_FIGURE):
        yield f"<div{_poor(poor)}><dt>{escape(label)}</dt><dd>{escape(text)}</dd></div>"


def _poor(is_poor: bool) -> str:
    return ' class="poor"' * is_poor


def _pane(title: str, rows: str, headings: tuple[str, ...]) -> str:
    heads = "".join(f'<th title="{escape(_MEANINGS[h])}">{h}</th>' for h in headings)
    return (
        f'<section id="{title.lower()}" tabindex="0" aria-label="{title}"><table>'
        f'<thead><tr><th></th>{heads}<th class="code">{title}</th></tr></thead>'
        f"<tbody>{rows}</tbody></table></section>"
    )


def _row(key: int | None, number: object, columns: str, code: str, focusable: bool = False) -> str:
    link = "" if key is None else f' data-line="{key}" class="hue{key % _HUES}"'
    link += ' tabindex="0"' * (focusable and key is not None)
    return f'<tr{link}><td class="number">{number}</td>{columns}<td class="code">{code}</td></tr>\n'


def _source_rows(subject: Subject, keys: dict[Place, int]) -> Iterator[str]:
    profile, used = subject.profile, defaultdict[str, list[int]](list)
    counts = {(line.file, line.line): line for line in profile.lines} if profile else {}
    most = max((line.instructions for line in counts.values()), default=1)
    decisions = by_line(subject.stats.fragments or ())
    for file, number in (*keys, *decisions):  # a line may have a layout and no instruction
        used[file].append(number)
    sources = profile._sources if profile else Sources(subject.ptx)
    own = subject.definition and subject.definition[0]
    for file in sorted(used, key=lambda file: file != own):
        lines = sources.lines(file)
        numbers = excerpt(lines, used[file])
        language = "cuda" if Path(file).suffix in _CUDA_SUFFIXES else "python"
        coloured, width = coloured_lines("".join(lines), language), len(HEADINGS) * bool(profile)
        yield f'<tr class="file"><td colspan="{width + 2}">{escape(Path(file).name)}</td></tr>'
        for before, number in zip([numbers[0] - 1, *numbers], numbers, strict=False):
            columns = _columns(counts.get((file, number), Counts()), most) if profile else ""
            if number > before + 1:
                yield _row(None, "⋮", "<td></td>" * width, "")
            code = coloured[number - 1] if 0 < number <= len(lines) else "<i>not found</i>"
            code += "".join(map(_remark, decisions.get((file, number), ())))
            yield _row(keys.get((file, number)), number, columns, code, focusable=True)


def _remark(decision: Decision) -> str:
    classes = "decision" + " poor" * (decision.kind == "conversion")
    return f'<div class="{classes}">{escape(str(decision))}</div>'


def _columns(counts: Counts, most: int) -> str:
    first, *others = cells(counts)
    issues = _issues(counts)
    bar = f'<td class="bar" style="--share: {counts.instructions / most:.1%}">{first}</td>'
    marked = zip(HEADINGS[1:], others, strict=True)
    return bar + "".join(
        f"<td{_poor(issues.get(name, False))}>{text}</td>" for name, text in marked
    )


def _ptx_rows(subject: Subject, places: dict[int, Place], keys: dict[Place, int]) -> Iterator[str]:
    lines = subject.ptx.rstrip().split("\n")
    lines = [line[:_LONGEST_LINE] + " …" * (len(line) > _LONGEST_LINE) for line in lines]
    for number, code in enumerate(coloured_lines("\n".join(lines), "ptx")[: len(lines)], 1):
        if number not in places and _LINE_INFO.match(lines[number - 1]):
            continue
        columns = ""
        if subject.profile:
            counts = subject.profile.ptx_lines.get(number, Counts())
            columns, issues = f"<td>{cells(counts)[0]}</td>", _issues(counts)
            notes = [f"{counts.sector_use:.0%} of each sector used"] * issues["used"]
            notes += [f"{counts.bank_conflicts:,} bank conflicts"] * issues["conflicts"]
            code += "".join(f' <span class="poor">{note}</span>' for note in notes)
        yield _row(keys[places[number]] if number in places else None, "", columns, code)

"""Disassembles machine code with nvdisasm."""

import linecache
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from kaio import ir
from kaio._errors import PtxLoadError
from kaio.ir._queries import routines
from kaio.tools import _programs

#: The last nvdisasm that reads Volta's code (sm_70 and sm_72). Later ones start at sm_75.
LAST_FOR_VOLTA = 13, 0
FIRST_KEPT_SM = 75

_PLACE = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_INSTRUCTION = re.compile(r"\s*(/\*[0-9a-f]+\*/)\s*(@\S+)?\s*(.*)")
_LABEL = re.compile(r"(?!\.text\.)\S+:$")
#: ptxas ends a kernel with a jump to itself and NOPs, which are left out of the listing.
_PADDING = re.compile(r"^(\S+):\n.* BRA `\(\1\) ?;\n(?:.* NOP ?;\n)*(?:\.L\S+:\n)?", re.M)


def disassemble(cubin: bytes, module: ir.PtxModule, annotate: bool) -> str | None:
    """Return the labels and instructions, or None if no nvdisasm knows the target."""
    is_old = module.target.sm < FIRST_KEPT_SM
    programs = [p for p in _programs.find("nvdisasm") if not is_old or p.version <= LAST_FOR_VOLTA]
    if not programs:
        return None
    options = ["--print-code", *["--print-line-info"] * annotate]
    with tempfile.TemporaryDirectory(prefix="kaio-") as folder:
        Path(folder, "kernel.cubin").write_bytes(cubin)
        for program in programs:
            done = program.run(*options, "kernel.cubin", folder=folder)
            if not done.returncode:
                return _PADDING.sub("", "".join(_tidy(done.stdout, module)))
    raise PtxLoadError(
        f"{program} can't read code for {module.target}: {done.stderr.strip()}", done.stderr
    )


def _tidy(listing: str, module: ir.PtxModule) -> Iterator[str]:
    locs = (getattr(each, "loc", None) for routine in routines(module) for each in routine.body)
    texts = {(loc.file, loc.line): loc.text for loc in locs if loc}
    for line in listing.splitlines():
        if place := _PLACE.match(line):
            file, number = unquote(place[1]), int(place[2])
            text = texts.get((file, number)) or linecache.getline(file, number).strip()
            yield f"    // {Path(file).name}:{number}: {text}".rstrip(": ") + "\n"
        elif instruction := _INSTRUCTION.match(line):
            yield f"    {instruction[1]} {instruction[2] or '':>6} {instruction[3].rstrip()}\n"
        elif _LABEL.match(line):
            yield line + "\n"

"""Assembles PTX, and reads the code and data of the result."""

import inspect
import re
import struct
import subprocess
import tempfile
from pathlib import Path

import kaio.emit
from kaio.parse import parse_ptx
from tests import ptxas

#: Without conftest's wrapper, which would assemble everything a second time.
emit_ptx = inspect.unwrap(kaio.emit.emit_ptx)
_NO_BITS = 8
_CODE_AND_DATA = (".text.", ".nv.constant", ".nv.global", ".nv.shared", ".nv.local")


def _is_new(ptx):
    return bool(re.search(r"\.version 9", ptx))


def assemble(ptx, *options, newest=False):
    """Return (the cubin or None, the log). A target before sm_70 is assembled for sm_70."""
    targets = re.findall(r"\.target[\s\w,]*(?:sm|compute)_([7-9]\d[af]?|1\d\d[af]?)\b", ptx)
    target = f"sm_{targets[-1] if targets else 70}"
    if re.search(r"\.target [\w, ]*debug", ptx):
        options = ("-O0",)
    program = ptxas.find(13) if newest or _is_new(ptx) else ptxas.for_target(target)
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.ptx"), Path(folder, "out.cubin")
        source.write_text(ptx + "\n", encoding="ascii")
        command = [program, f"-arch={target}", *options, source, "-o", output]
        done = subprocess.run(command, capture_output=True, text=True)
        return None if done.returncode else output.read_bytes(), done.stderr


def code_and_data(cubin):
    """Return those sections of a cubin by name: their bytes, or the size if they have none."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    step, count, names = struct.unpack_from("<3H", cubin, 0x3A)
    headers = [struct.unpack_from("<2I4Q", cubin, table + step * n) for n in range(count)]
    sections = {}
    for name_at, kind, _, _, start, size in headers:
        name_at += headers[names][4]
        name = cubin[name_at : cubin.index(0, name_at)].decode()
        if name.startswith(_CODE_AND_DATA):
            empty = kind == _NO_BITS or name.startswith((".nv.shared", ".nv.local"))
            sections[name] = size if empty or name == ".nv.global" else cubin[start : start + size]
    return sections


def changed_by_printing(ptx):
    """Return the sections of machine code and data that differ after parsing and printing."""
    before, after = (
        assemble(text, newest=_is_new(ptx)) for text in (ptx, emit_ptx(parse_ptx(ptx)))
    )
    assert before[0] and after[0], before[1] + after[1]
    before, after = code_and_data(before[0]), code_and_data(after[0])
    return [name for name in before | after if before.get(name) != after.get(name)]

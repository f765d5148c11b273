"""Assembles PTX, and reads the code and data of the result."""

import re
import struct
import subprocess
import tempfile
from pathlib import Path

from tests import ptxas

_NO_BITS = 8
_CODE_AND_DATA = (".text.", ".nv.constant", ".nv.global", ".nv.shared", ".nv.local")


def assemble(ptx, *options):
    """Return (the cubin or None, the log). A target before sm_70 is assembled for sm_70."""
    targets = re.findall(r"\.target[\s\w,]*(?:sm|compute)_([7-9]\d[af]?|1\d\d[af]?)\b", ptx)
    target = f"sm_{targets[-1] if targets else 70}"
    if re.search(r"\.target [\w, ]*debug", ptx):
        options = ("-O0",)
    program = ptxas.find(13) if re.search(r"\.version 9", ptx) else ptxas.for_target(target)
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

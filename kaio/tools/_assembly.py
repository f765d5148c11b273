"""Compiles a kernel with ptxas or the driver, and reads its figures from the compiler's log."""

import functools
import re
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from kaio import ir
from kaio._errors import PtxLoadError
from kaio.emit import emit_ptx
from kaio.ir._queries import Index, routines
from kaio.runtime import Device
from kaio.tools import _programs
from kaio.tools._programs import Program

_MESSAGE = re.compile(r"^ptxas (?:.*?line (\d+); )?(info|warning|error|fatal)\s*: (.*)", re.M)
#: The lines of `ptxas -v` that every kernel gets, which are not worth reporting as notes.
_USUAL_MESSAGE = re.compile(
    r"\d+ bytes gmem|Compiling entry|Function properties|Used \d+ registers|Compile time"
)
_FRAME = re.compile(
    r"Function properties for (\S+)\n.*?(\d+) bytes stack frame, "
    r"(\d+) bytes spill stores, (\d+) bytes spill loads"
)


class Assembly(NamedTuple):
    compiler: str = ""
    registers: int = 0
    static_shared: int = 0
    barriers: int = 0
    stack_bytes: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None
    notes: tuple[str, ...] | None = None
    cubin: bytes | None = None


@functools.cache
def _targets(ptxas: Program) -> frozenset[str]:
    return frozenset(re.findall(r"'(sm_\w+)'", ptxas.run("--help").stdout))


def with_ptxas(module: ir.PtxModule, kernel: ir.Kernel) -> Assembly | None:
    """Use the newest ptxas that knows the target and the PTX version, if there is one."""
    known = [each for each in _programs.find("ptxas") if module.target in _targets(each)]
    if not known:
        return None
    ptxas, text = known[0], emit_ptx(module, line_info=True)
    options = ["--verbose", f"--gpu-name={module.target}", f"--entry={kernel.name}"]
    options += [] if module.debug else ["--generate-line-info"]
    with tempfile.TemporaryDirectory(prefix="kaio-") as folder:
        Path(folder, "kernel.ptx").write_bytes(text.encode())
        done = ptxas.run(*options, "kernel.ptx", "--output-file=kernel.cubin", folder=folder)
        log = done.stdout + done.stderr
        if "Unsupported .version" in log:
            return None
        if done.returncode:
            reason = "\n".join(_notes(log, text)) or log.strip() or f"status {done.returncode}"
            raise PtxLoadError(f"{ptxas} can't compile {kernel.name}:\n{reason}", log)
        cubin = Path(folder, "kernel.cubin").read_bytes()
    if assembly := read_log(log, text, module, kernel):
        return assembly._replace(compiler=str(ptxas), cubin=cubin)
    raise PtxLoadError(f"{ptxas} gave no figures for {kernel.name}:\n{log}", log)


def with_driver(module: ir.PtxModule, kernel: ir.Kernel, device: Device) -> Assembly:
    # The driver logs nothing for code that is in its cache, so a unique comment is added.
    text = f"{emit_ptx(module, line_info=True)}// {uuid.uuid4()}\n"
    loaded = device.load_ptx(text)
    function = loaded.function(kernel.name)
    return (read_log(loaded.log, text, module, kernel) or Assembly())._replace(
        compiler=f"the driver of {device.info().name}",
        registers=function.registers,
        static_shared=function.shared_mem,
    )


def read_log(log: str, text: str, module: ir.PtxModule, kernel: ir.Kernel) -> Assembly | None:
    """Return one kernel's figures from a verbose log, which may cover the whole module."""
    section = log.partition(f"Compiling entry function '{kernel.name}'")[2]
    used = re.search(r"Used (\d+) registers(.*)", section)
    # A function's figures follow the kernel that it was compiled for, or else stand alone.
    own = section.partition("Compiling entry function")[0]
    frames = {name: [*map(int, rest)] for name, *rest in _FRAME.findall(f"{log}\n{own}")}
    if not used or kernel.name not in frames:
        return None

    def figure(unit: str) -> int:
        found = re.search(rf"(\d+) {unit}", used[2])
        return int(found[1]) if found else 0

    reached = {routine.name for routine in Index(module).reachable(kernel)}
    others = {routine.name for routine in routines(module)} - reached
    notes = [n for n in _notes(log, text) if others.isdisjoint(re.findall(r"'([\w$%]+)'", n))]
    return Assembly(
        registers=int(used[1]),
        static_shared=figure("bytes smem"),
        barriers=figure("barriers"),
        stack_bytes=max(frames[kernel.name][0], figure("bytes cumulative stack")),
        spill_stores=sum(frames[name][1] for name in reached & frames.keys()),
        spill_loads=sum(frames[name][2] for name in reached & frames.keys()),
        notes=tuple(notes),
    )


def _notes(log: str, text: str) -> list[str]:
    """Return the log's messages, with each PTX line number replaced by its place in the source."""
    files = dict(re.findall(r'^\.file (\d+) "(.*)"', text, re.M))
    places, place = {}, ""
    for number, line in enumerate(text.splitlines(), 1):
        if found := re.match(r"\s*\.loc (\d+) (\d+)", line):
            place = f"{unquote(files[found[1]])}:{found[2]}"
        elif line == "}":
            place = ""
        places[str(number)] = place

    def around(match: re.Match[str]) -> str:
        return f"around {places[match[1]]}" if places.get(match[1]) else match[0]

    notes = []
    for line, level, message in _MESSAGE.findall(log):
        if not _USUAL_MESSAGE.match(message):
            message = re.sub(r"(?:in )?around line (\d+)", around, message.strip())
            notes.append(": ".join(filter(None, (places.get(line), level, message))))
    return [*dict.fromkeys(notes)]

"""Builds error messages: the source line, the threads, and the array element."""

import linecache
import re
from collections.abc import Iterable

import numpy as np

from kaio._errors import KernelError
from kaio.ir import Instr
from kaio.sim._memory import Piece, padded
from kaio.sim._state._group import Fault
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array

_MOST_RANGES = 6
#: For each instruction that advice may name, what a kernel in Python calls for it.
_IN_PYTHON = {
    "wgmma.wait_group": "kaio.wgmma.wait",
    "cp.async.bulk.wait_group.read": "kaio.tma.wait_stores",
    "cp.async.wait_group": "kaio.cp_async.wait",
    "fence.proxy.async.global": 'kaio.asm("fence.proxy.async.global")',
    "fence.proxy.async": "kaio.tma.fence",
    "griddepcontrol.wait": "kaio.grid.wait_for_dependencies",
    "setmaxnreg": "kaio.warpgroup.set_registers",
}


def location(instr: Instr) -> str:
    return str(instr.loc or "<unknown line>")


def quote(instr: Instr, wave: Wave) -> list[str]:
    """Return an instruction's source line, where it is known, and the calls that led to it."""
    loc, lines = instr.loc, []
    text = loc and loc.text
    if loc and not text and wave.launch.traced:
        text = linecache.getline(loc.file, loc.line).strip()
    if text:
        lines.append(f"    {text}")
    while loc and (loc := loc.caller):
        lines.append(f"  called from {loc}")
    return lines


def cite(instr: Instr, remark: str, wave: Wave) -> list[str]:
    """Return the lines of a message that point to an instruction besides the faulty one."""
    return [f"{location(instr)}: {remark}", *quote(instr, wave)]


def in_python(advice: Iterable[str], wave: Wave) -> list[str]:
    """Translate the instructions that some advice names, for a kernel that is in Python."""
    text = " ".join(advice) if wave.launch.traced else ""
    named = re.findall("|".join(map(re.escape, _IN_PYTHON)), text)
    return [f"In Python, {ptx} is {ours}." for ptx, ours in _IN_PYTHON.items() if ptx in named]


def error_for(fault: Fault, instr: Instr, wave: Wave) -> KernelError:
    """Turn a lane's fault into the error that users see."""
    thread = f"kernel {wave.launch.name}, {wave.name_thread(fault.lane)}"
    first = f"{location(instr)}: {fault.text}, in {thread}"
    notes = [*fault.notes, *in_python(fault.notes[-1:], wave)]
    return fault.kind("\n".join([first, *quote(instr, wave), *notes]))


def name_element(wave: Wave, piece: Piece, offset: int, nbytes: int) -> str:
    """Name the array and index at an offset in a piece's storage."""
    launch, space = wave.launch, piece.space
    stride = {"shared": wave.shared_stride, "local": padded(launch.layout.local_bytes)}.get(space)
    address = offset % stride if stride else piece.storage.address + offset
    if name := launch.names.element(space, address, nbytes):
        return name
    return f"offset {address} of {space} memory" if stride else launch.memory.describe(address)


def name_shared(wave: Wave, offset: int, nbytes: int) -> str:
    """As `name_element`, for an offset in the wave's shared memory."""
    return name_element(wave, Piece(None, "shared", wave.shared, offset), offset, nbytes)


def name_threads(threads: Array) -> str:
    """Name sorted thread numbers, as in "threads 0-15, 32"."""
    runs = np.split(threads, (np.diff(threads) != 1).nonzero()[0] + 1)
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    if len(ranges) > _MOST_RANGES:
        ranges[_MOST_RANGES:] = [f"... ({len(threads)} in all)"]
    return f"thread{'s' * (len(threads) > 1)} {', '.join(ranges)}"


def list_threads(wave: Wave, block: int, whereabouts: Iterable[tuple[Array, Instr, str]]) -> str:
    """List where one block's threads are, given sets of lanes with what each is doing."""
    lines = []
    for lanes, instr, doing in whereabouts:
        threads = lanes[lanes // wave.block_threads == block] % wave.block_threads
        if len(threads):
            lines.append((threads[0], f"  {name_threads(threads)}: {doing} at {location(instr)}"))
    return "\n".join(line for _, line in sorted(lines))

"""The registers that a block's warps hand to one another with `setmaxnreg`."""

import math
from collections import defaultdict

import numpy as np

from kaio._errors import BarrierError
from kaio.ir import Imm, Instr, Kernel, Target
from kaio.ir._targets import ARCHITECTURES, SM_REGISTERS, WARP_SIZE, WARPGROUP_SIZE
from kaio.sim._state._group import Fault, Group
from kaio.sim._state._reports import cite, error_for, in_python, name_threads
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array

#: The warps of a warpgroup each live in their own partition of the SM's register file.
_WARPS = WARPGROUP_SIZE // WARP_SIZE
#: The most that the per-thread register counts of one partition's warps can add up to.
_PER_PART = SM_REGISTERS // WARPGROUP_SIZE
_STEP, _MOST = 8, 256
_WHOLE_WARPGROUPS = "Branch by warpgroup, and put it before any branch by warp or thread."


def _count(instr: Instr) -> int:
    (operand,) = instr.operands
    assert type(operand) is Imm
    return operand.bits


def _grows(instr: Instr) -> bool:
    return instr.form.modifiers["action"] == "inc"


def _spelt(instr: Instr) -> str:
    return f"setmaxnreg.{instr.form.modifiers['action']} {_count(instr)}"


def registers_at_entry(kernel: Kernel, target: Target) -> int | None:
    """Return the registers that ptxas gives each thread, or None if it ignores `setmaxnreg`."""
    counts = [_count(i) for i in kernel.instructions() if i.form.opcode == "setmaxnreg"]
    shape, caps = kernel.required_block or kernel.max_block, []
    if kernel.max_registers:
        caps.append(-(-kernel.max_registers // _STEP) * _STEP)
    if shape and kernel.min_blocks:
        warps = -(-math.prod(shape) // WARP_SIZE) * kernel.min_blocks
        if warps <= ARCHITECTURES[target.sm].warps:
            caps.append(_PER_PART // -(-warps // _WARPS) // _STEP * _STEP)
    if not counts or not caps:
        return None
    if kernel.max_registers and min(caps) == caps[0] < _MOST:
        return caps[0]
    return min(*caps, max(counts))  # no more than the largest that any warp will ask for


class RegisterPool:
    """Each block's free registers.

    Only `setmaxnreg.dec` adds to them. PTX does not promise that a warp gives its own back by
    exiting.
    """

    def __init__(self, wave: Wave) -> None:
        assert wave.launch.layout.registers
        self._wave = wave
        self._entry = wave.launch.layout.registers
        self._held = [self._entry] * wave.warps
        self._free = np.zeros((wave.blocks, _WARPS), np.int64)
        #: The `setmaxnreg`s that each warpgroup has begun, by its first warp, and how many of them
        #: each warp has run.
        self._changes = defaultdict[int, list[Instr]](list)
        self._made = [0] * wave.warps

    def _first_of(self, warp: int) -> int:
        return warp - warp % self._wave.block_warps % _WARPS

    def _lane(self, warp: int) -> int:
        block, within = divmod(warp, self._wave.block_warps)
        return block * self._wave.block_threads + within * WARP_SIZE

    def _part(self, warp: int) -> tuple[int, int]:
        block, within = divmod(warp, self._wave.block_warps)
        return block, within % _WARPS

    def can_serve(self, lanes: Array, instr: Instr) -> Array:
        """Return which of the lanes, which are whole warps, can run a `setmaxnreg` now."""
        free, warps = self._free.copy(), self._wave.warp_of[lanes]
        served = np.zeros(self._wave.warps, bool)
        for warp in np.unique(warps).tolist():
            self._check(warp, instr)
            more = _count(instr) - self._held[warp]
            if more <= free[self._part(warp)]:
                free[self._part(warp)] -= more
                served[warp] = True
        return served.take(warps)

    def change(self, lanes: Array, instr: Instr) -> None:
        for warp in np.unique(self._wave.warp_of[lanes]).tolist():
            self._free[self._part(warp)] -= _count(instr) - self._held[warp]
            self._held[warp] = _count(instr)
            self._made[warp] += 1
        self._wave.note_change()

    def _check(self, warp: int, instr: Instr) -> None:
        wave, held, first = self._wave, self._held[warp], self._first_of(warp)
        changes, made, lane = self._changes[first], self._made[warp], self._lane(warp)
        if -(-wave.block_warps // _WARPS) * self._entry > _PER_PART:
            text = f"the register budget can't be met: {wave.block_threads} threads that start "
            text += f"with {self._entry} registers each don't fit in a multiprocessor's 65536"
            raise Fault(BarrierError, lane, text, ["Lower the count at entry, which is .maxnreg."])
        if self._lane(first) % wave.block_threads + WARPGROUP_SIZE > wave.block_threads:
            text = "setmaxnreg needs all 128 threads of a warpgroup, and this one has fewer"
            raise Fault(BarrierError, lane, text)
        if made == len(changes):
            changes.append(instr)
        elif _spelt(other := changes[made]) != _spelt(instr):
            text = f"the warps of a warpgroup disagree: this one runs {_spelt(instr)}"
            notes = cite(other, f"another runs {_spelt(other)}", wave)
            raise Fault(BarrierError, lane, text, [*notes, "All four must make the same change."])
        if _count(instr) < held if _grows(instr) else _count(instr) > held:
            way, other_way = ("raise", "dec") if _grows(instr) else ("lower", "inc")
            text = f"{_spelt(instr)} can only {way} a thread's count of registers, which is {held}"
            notes = cite(changes[made - 1], "that was set here", wave) if made else []
            advice = f"Use setmaxnreg.{other_way}, or another count."
            raise Fault(BarrierError, lane, text + " at entry" * (not made), [*notes, advice])

    def check_ending(self) -> None:
        """Once all threads have exited, refuse a warp that missed a change its warpgroup made."""
        for first in sorted(self._changes):
            made = self._made[first : first + _WARPS]
            if min(made) < max(made):
                warp, instr = first + made.index(min(made)), self._changes[first][min(made)]
                text = f"only some warps of a warpgroup run {_spelt(instr)}: this one never does"
                fault = Fault(BarrierError, self._lane(warp), text, [_WHOLE_WARPGROUPS])
                raise error_for(fault, instr, self._wave)

    def explain(self, group: Group, instr: Instr) -> list[str]:
        """Say why lanes that wait to make a change never will."""
        wave = self._wave
        stuck = int(wave.warp_of[group.lane_array()[0]])
        if np.count_nonzero(wave.warp_of[group.lane_array()] == stuck) < WARP_SIZE:
            text = f"{_spelt(instr)} is reached by only part of a warp"
            return [*cite(instr, text, wave), _WHOLE_WARPGROUPS]
        start, lines, counts = stuck - stuck % wave.block_warps, [], []
        for first in range(start, start + wave.block_warps, _WARPS):
            thread = (first - start) * WARP_SIZE
            threads = name_threads(np.arange(thread, wave.block_threads)[:WARPGROUP_SIZE])
            if changes := self._changes.get(first):
                counts.append(_count(changes[-1]))
                done = self._made[first : first + _WARPS].count(len(changes))
                verb = "have" if done == _WARPS else "ask for" if _grows(changes[-1]) else "go to"
                some = f", but only {done} of their 4 warps have run it" * (0 < done < _WARPS)
                lines += cite(changes[-1], f"{threads} {verb} {counts[-1]}{some}", wave)
            else:
                counts.append(self._entry)
                lines.append(f"{threads} keep their {self._entry}")
        total = self._entry * len(counts)
        head = f"The register budget is not met, so {_spelt(instr)} waits for ever. The warpgroups "
        head += f"want {' + '.join(map(str, counts))} = {sum(counts)} registers a thread, and the "
        head += f"block has {len(counts)} x {self._entry} = {total}."
        advice = f"Keep the sum within {total}. Only a setmaxnreg to fewer, by a whole warpgroup, "
        advice += "gives registers back: exiting does not."
        return [head, *lines, advice, *in_python([advice], wave)]

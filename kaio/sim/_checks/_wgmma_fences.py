"""Finds a `wgmma` whose registers were used with no `wgmma.fence` since."""

from collections.abc import Sequence

import numpy as np

from kaio._errors import RaceError
from kaio.ir import Instr
from kaio.ir._flow import BasicBlock
from kaio.sim._analysis._facts import Touches
from kaio.sim._state._group import Fault
from kaio.sim._state._reports import cite
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array

_BEFORE_COMMIT, _AFTER_COMMIT = 1, 2
_ADVICE = "Put wgmma.fence after the last other use of its registers, and before it."


class WgmmaFences:
    def __init__(self, wave: Wave, touches: Touches) -> None:
        self._wave = wave
        self._touches = touches
        #: Which lanes have ever fenced, and which have not committed since.
        self._fenced, self._open = np.zeros((2, wave.size), bool)
        #: For each basic block that uses a `wgmma`'s registers, and each lane: whether the lane ran
        #: it before or after the commit, or 0 if not since its last fence.
        self._ran: dict[BasicBlock, Array] = {}

    def note(self, block: BasicBlock, lanes: Array) -> None:
        if block not in self._ran:
            self._ran[block] = np.zeros(self._wave.size, np.int8)
        when = np.where(self._open[lanes], _BEFORE_COMMIT, _AFTER_COMMIT)
        self._ran[block][lanes] = when

    def fence(self, lanes: Array) -> None:
        self._fenced[lanes] = self._open[lanes] = True
        for ran in self._ran.values():
            ran[lanes] = 0
        self._ran = {block: ran for block, ran in self._ran.items() if ran.any()}

    def commit(self, lanes: Array) -> None:
        self._open[lanes] = False

    def check(self, lanes: Array, wgmma: Instr, names: Sequence[str]) -> None:
        if not (fenced := self._fenced[lanes]).all():
            text = "a warpgroup's first wgmma has no wgmma.fence before it"
            raise Fault(RaceError, int(lanes[fenced.argmin()]), text, [_ADVICE])
        for block, ran in self._ran.items():
            touches = self._touches[block]
            for name in filter(touches.__contains__, names if ran[lanes].any() else ()):
                # Compilers put `mov`s after the fence, and leave it to ptxas to add another.
                late = ran[lanes] > (_BEFORE_COMMIT if touches[name].form.opcode == "mov" else 0)
                if late.any():
                    text = f"this wgmma takes {name}, which was used with no wgmma.fence since"
                    notes = [*cite(touches[name], "that use", self._wave), _ADVICE]
                    raise Fault(RaceError, int(lanes[late.argmax()]), text, notes)

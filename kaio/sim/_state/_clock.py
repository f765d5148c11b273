"""Simulated time, in nanoseconds that are also cycles. It advances when it is read.

A loop with a time-out therefore ends, and is not taken for a deadlock. But libraries also read the
clock to decide how long to sleep between polls, and such a loop never repeats its state. So while
threads poll and memory does not change, time runs faster and faster, and after days of simulated
time it stops, which lets the deadlock be detected.
"""

_STEP = 1000
_STEADY_READINGS = 1000
#: Not a power of two, whose multiples would soon leave the 32-bit clock unchanged.
_GROWTH = 1.1
_LAST_READING = 1270


class Clock:
    def __init__(self) -> None:
        self._now = 0
        #: How many readings have advanced it.
        self.ticks = 0
        self._idle_readings = 0
        self._changes = self._polls = 0

    def read(self, changes: int, polls: int) -> int:
        """Return the time, given how often the launch has changed memory and polled it."""
        if changes != self._changes:
            self._idle_readings = 0
        elif polls != self._polls:
            self._idle_readings += 1
        if self._idle_readings < _LAST_READING:
            self._now += int(_STEP * _GROWTH ** max(self._idle_readings - _STEADY_READINGS, 0))
            self.ticks += 1
        self._changes, self._polls = changes, polls
        return self._now % (1 << 64)

    def sleep(self, duration: int) -> None:
        if self._idle_readings < _LAST_READING:
            self._now += duration

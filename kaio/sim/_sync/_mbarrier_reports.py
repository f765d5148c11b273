"""Error messages for mistakes with mbarriers: byte counts, parities and pipeline stages."""

from kaio._errors import BarrierError, RaceError
from kaio.sim._state._group import Fault
from kaio.sim._state._reports import cite, name_shared
from kaio.sim._state._wave import Wave
from kaio.sim._sync._mbarrier_state import NBYTES, ByteCounts, MBarrier

_EXPECT_ALL = (
    "Expect the bytes of all copies that signal it in one phase: whole boxes, and those that "
    "other blocks multicast to it."
)
_WAIT_FOR_READERS = (
    "Before it refills a stage, the producer must wait until all that read it have released it."
)
_WAIT_FOR_CLUSTER = (
    "A multicast refills the stage in every block that it names. Readers must release it to each "
    "block that sends to them, and the sender must wait for all of those arrivals."
)


def name(wave: Wave, offset: int) -> str:
    return f"the mbarrier at {name_shared(wave, offset, NBYTES)}"


def wait_for_readers(wave: Wave, lane: int, block: int) -> str:
    """Advise a lane that refills a stage in some block too early."""
    return _WAIT_FOR_READERS if lane // wave.block_threads == block else _WAIT_FOR_CLUSTER


def waiting_for(wave: Wave, barrier: MBarrier) -> str:
    """Say what the current phase still lacks."""
    lacks = [f"{barrier.pending} of {barrier.expected} arrivals"] * (barrier.pending > 0)
    lacks += [f"{barrier.nbytes} bytes"] * (barrier.nbytes > 0)
    text = f"waiting for phase {barrier.phase} of {name(wave, barrier.offset)}"
    text += f", which lacks {' and '.join(lacks)}" * bool(lacks)
    return text + (f", and got {-barrier.nbytes} bytes too many," if barrier.nbytes < 0 else ",")


def _entries(wave: Wave, counted: ByteCounts) -> list[str]:
    return [
        line
        for verb, entries in (("expects", counted.expected), ("brings", counted.brought))
        for instr, nbytes in entries.values()
        for line in cite(instr, f"this {verb} {nbytes} bytes", wave)
    ]


def _sums(wave: Wave, barrier: MBarrier, counted: ByteCounts, phase: int, more: int = 0) -> str:
    expected, brought = counted.totals()
    text = f"{name(wave, barrier.offset)} expected {expected} bytes in phase {phase}"
    return f"{text}, and copies brought {brought + more}"


def wrong_count(wave: Wave, barrier: MBarrier) -> list[str]:
    """Explain a phase that has all its arrivals, and can't end."""
    head = f"Wrong byte count: {_sums(wave, barrier, barrier.counted, barrier.phase)}."
    return [head, *_entries(wave, barrier.counted), _EXPECT_ALL]


def excess(wave: Wave, barrier: MBarrier, lane: int) -> Fault:
    """Report copies that bring more bytes than the phase expected."""
    text = f"wrong byte count: {_sums(wave, barrier, barrier.counted, barrier.phase)}"
    return Fault(BarrierError, lane, text, [*_entries(wave, barrier.counted), _EXPECT_ALL])


def between_phases(
    wave: Wave, barrier: MBarrier, lane: int, nbytes: int, idle_waits: list[str]
) -> Fault:
    """Report a copy that could be counted in the phase before the one that it is meant for."""
    phase, notes = barrier.phase - 1, _entries(wave, barrier.previous)
    advice = wait_for_readers(wave, lane, barrier.block)
    if barrier.counted.expected:
        text = f"a stage is reused too early: this copy is for phase {barrier.phase} of "
        text += f"{name(wave, barrier.offset)}, but the copies of phase {phase} may not have landed"
        return Fault(RaceError, lane, text, [*notes, *idle_waits, advice])
    sums = _sums(wave, barrier, barrier.previous, phase, nbytes)
    notes += [f"So the phase can end before its data is there. {_EXPECT_ALL}"]
    notes += [f"If this copy is for the next phase, the stage is reused too early. {advice}"]
    return Fault(BarrierError, lane, f"wrong byte count: {sums} with this one", notes)


def unexpected_bytes(wave: Wave, barrier: MBarrier) -> list[str]:
    """Point out copies that came after a phase had ended, and that nothing expects."""
    expected, brought = barrier.counted.totals()
    if expected or not brought or not barrier.phase:
        return []
    sums = _sums(wave, barrier, barrier.previous, barrier.phase - 1, brought)
    head = f"The byte count may be wrong: {sums}, of which {brought} after it had ended."
    return [head, _EXPECT_ALL]


def wrong_parity(wave: Wave, awaited: list[tuple[MBarrier, int]]) -> list[str]:
    """Suggest why threads wait for phases at which nothing has arrived."""
    tests: dict[int, list[str]] = {}
    for barrier, thread in awaited:
        phase, instr = barrier.phase, barrier.last_test
        if instr and "parity" in instr.form.modifiers:
            text = f"this waits with parity {phase & 1} for phase {phase} of "
            text += name(wave, barrier.offset)
            tests.setdefault(id(instr), cite(instr, text, wave))
            if barrier.seen[thread] < phase:
                advice = f"It has missed phase {phase - 1}, which takes parity {phase - 1 & 1}. "
                advice += "A ring's parity starts at 0, or 1 for a free stage, and flips each lap."
                return [*cite(instr, text, wave), advice]
    advice = "Nothing has arrived at those phases. Is every stage filled, and released after use?"
    if not any(barrier.phase for barrier, _ in awaited):
        advice = "Nothing has arrived yet. A wait that is to pass at first, as a producer's for a "
        advice += "free stage is, must use parity 1."
    return [*(line for lines in tests.values() for line in lines), advice] if tests else []

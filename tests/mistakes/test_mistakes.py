"""The simulator names each mistake, and runs its corrected twin."""

import re

import pytest

import kaio
from tests.mistakes import catalogue

MISTAKES = catalogue()


def message_of(mistake, device):
    with pytest.raises(mistake.error) as caught:
        mistake.run(device, fixed=False)
    return str(caught.value)


@pytest.mark.sim
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_in_the_same_words_each_time(name):
    message = message_of(MISTAKES[name], kaio.Device())
    first, text, *others = (*MISTAKES[name].says, "")
    assert re.search(text, message, re.DOTALL), message
    assert re.search(".*".join([first, *others]), message, re.DOTALL), message
    assert message_of(MISTAKES[name], kaio.Device()) == message


@pytest.mark.parametrize("name", MISTAKES)
def test_the_corrected_twin_passes(name, device):
    MISTAKES[name].run(device, fixed=True)


@pytest.mark.sim
def test_without_checks_races_and_unwritten_memory_pass_and_bounds_do_not():
    device = kaio.Device("sim", checks=False)
    for name in ("no_barrier_before_reading", "tile_with_no_padding", "copy_not_waited_for"):
        MISTAKES[name].run(device, fixed=False)
    for name in ("past_the_end", "past_an_allocation"):
        assert "out of bounds" in message_of(MISTAKES[name], device)

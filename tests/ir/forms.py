"""Lists the forms of the instruction table's rows."""

import itertools
import math
import random

from kaio import ValidationError
from kaio.ir import isa


def _choices_of(row):
    return [(*slot.choices, None) if slot.optional else slot.choices for slot in row.slots]


def _known_forms(row, spellings):
    for words in spellings:
        try:
            yield isa.form(".".join(filter(None, (row.opcode, *words))))
        except ValidationError:
            continue


def forms_of(row):
    return _known_forms(row, itertools.product(*_choices_of(row)))


def sample_of(row, count, seed=0):
    """Return up to `count` forms of a row, and all of them if it has no more."""
    rng, choices = random.Random(f"{row.pattern} {seed}"), _choices_of(row)
    if math.prod(map(len, choices)) <= 4 * count:
        spellings = list(itertools.product(*choices))
        rng.shuffle(spellings)
    else:
        spellings = ([rng.choice(words) for words in choices] for _ in range(200 * count))
    found = {}
    for form in _known_forms(row, spellings):
        found[form] = None
        if len(found) == count:
            break
    return list(found)

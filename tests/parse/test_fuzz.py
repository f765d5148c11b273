"""Damaged text gives a module or a located error. Set KAIO_FUZZ_TEXTS for a longer run."""

import os
import random
import re

import kaio
from kaio.parse import parse_ptx
from kaio.parse._outline import parse_outline
from kaio.sim import Memory, Program
from tests.parse.cubins import emit_ptx
from tests.parse.test_parse import PROGRAM
from tests.parse.test_structure import CASES, HEADER, expand

SEEDS = [re.findall(r"\.?[\w%$]+|\s+|.", text) for text in (PROGRAM, *map(expand, CASES))]
ODD = ("\0", "é", "\ud800", "²", '"', "/*", "//", "::", "0x", "1e999", "-1", "0", str(2**63), "\n")
WORDS = sorted({word for seed in SEEDS for word in seed}.union(ODD))


def damaged(generator):
    words = list(generator.choice(SEEDS))
    for _ in range(generator.choice((1, 1, 1, 2, 4))):
        # Mostly near the end, where the cases differ from each other.
        at = max(len(words) - int(generator.expovariate(1 / 25)), 0)
        other, first = generator.choice(SEEDS), "".join(words[at:])[:1]
        start = generator.randrange(len(other))
        alike = [word for word in (*words, *other) if word[0] == first]
        words[at : at + generator.choice((0, 1, 1, 1, 5))] = generator.choice(
            (
                [],
                [generator.choice(WORDS)],
                [generator.choice(ODD)],
                [generator.choice(alike or ODD)],
                other[start : start + generator.randint(1, 30)],
            )
        )
    return "".join(words)


def fate(text):
    for parse in (parse_outline, parse_ptx):
        try:
            module = parse(text)
        except kaio.PtxLoadError as error:
            assert re.match(r"<ptx>:\d+:\d+: ", str(error))
            module = None
    if module is None:
        return "refused"
    try:
        module.validate()
    except kaio.ValidationError:
        return "invalid"
    assert parse_ptx(emit_ptx(module)) == module
    if all(variable.nbytes < 1 << 20 for variable in module.variables):
        _link(module)
    return "valid"


def _link(module):
    try:
        program = Program(module, Memory())
        for kernel in module.kernels:
            decoded = program._decode(kernel.name)
            for block in decoded.blocks:
                decoded.code(block)
    except kaio.PtxLoadError as error:
        assert "simulator" in str(error) or "must be declared" in str(error)


def test_every_undamaged_case():
    assert {fate(expand(case)) for case in CASES} == {"refused", "invalid", "valid"}


def test_damaged_text():
    generator, fates = random.Random(0), set()
    for _ in range(int(os.environ.get("KAIO_FUZZ_TEXTS", 2000))):
        text = damaged(generator)
        try:
            fates.add(fate(text))
        except Exception as error:
            error.add_note(ascii(text.removeprefix(HEADER)))
            raise
    assert fates == {"refused", "invalid", "valid"}

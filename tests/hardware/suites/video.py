"""Video instructions, with their selectors, masks, merges and negations."""

import itertools

import numpy as np

from kaio.ir import isa
from tests.hardware.case import Case, Random
from tests.ir.forms import forms_of

_PER_KERNEL = 200
_EDGES = [0, 1, 2, 31, 32, 33, 0x7F, 0x80, 0xFF, 0x7FFF, 0x8000, 0xFFFF]
_EDGES += [0x7FFFFFFF, 0x80000000, 0x80000001, 0xFFFFFFFE, 0xFFFFFFFF, 0x7F80FF00, 0x80007FFF]
_PARTS = ".b0 .b1 .b2 .b3 .h0 .h1".split()
_SIGNS = ("", "", ""), ("-", "-", ""), ("-", "", ""), ("", "-", ""), ("", "", "-"), ("-", "-", "-")


def _scalar_operands(form, random):
    """Whole words overflow where parts don't, so each mixture of the two is tried."""
    for whole in itertools.product((True, False), repeat=2):
        a, b = ("" if each else random.choice(_PARTS, ()) for each in whole)
        if form.opcode == "vmad":
            for x, y, z in _SIGNS[: 2 if "po" in form.modifiers else None]:
                yield f"%d, {x}%a{a}, {y}%b{b}, {z}%c"
            continue
        yield f"%d, %a{a}, %b{b}, %c"
        if "op" not in form.modifiers:
            yield f"%d, %a{a}, %b{b}"
            yield from (f"%d{part}, %a{a}, %b{b}, %c" for part in _PARTS)


def _lanewise_operands(form, random):
    lanes = int(form.opcode[-1])
    unit = ".h" if lanes == 2 else ".b"
    yield "%d, %a, %b, %c"
    for _ in range(4):
        written = random.integers(1, 2**lanes, ())
        mask = "".join(str(lane) for lane in reversed(range(lanes)) if written >> lane & 1)
        a, b = ("".join(map(str, random.integers(0, 2 * lanes, lanes))) for _ in "ab")
        yield f"%d{unit}{mask}, %a{unit}{a}, %b{unit}{b}, %c"


def _instructions(row, wide):
    random = Random(row.pattern)
    operands = _lanewise_operands if row.opcode[-1] in "24" else _scalar_operands
    found = [f"{form.mnemonic} {each}" for form in forms_of(row) for each in operands(form, random)]
    kept = len(found) if wide else 8 if operands is _lanewise_operands else 60
    chosen = [found[at] for at in sorted(np.argsort(random.bits(len(found)))[:kept])]
    # CUDA 13.0 merges the wrong half of a scalar result into .h1. ptxas 13.5 has it right.
    return [text for text in chosen if operands is _lanewise_operands or "%d.h1" not in text]


def _kernel(instructions, threads):
    body = "\n".join(
        f"{text}; st.global.u32 [%out+{4 * threads * row}], %d;"
        for row, text in enumerate(instructions)
    )
    return f""".version 7.0 .target sm_70 .address_size 64
.entry k(.param .u64 sources, .param .u64 results) {{
.reg .b32 %t, %a, %b, %c, %d; .reg .b64 %in, %out;
mov.u32 %t, %tid.x;
ld.param.u64 %in, [sources]; mad.wide.u32 %in, %t, 12, %in;
ld.param.u64 %out, [results]; mad.wide.u32 %out, %t, 4, %out;
ld.global.u32 %a, [%in]; ld.global.u32 %b, [%in+4]; ld.global.u32 %c, [%in+8];
{body}
}}"""


def cases(wide):
    random, threads = Random("video"), 256 if wide else 32
    edges, anything = random.choice(_EDGES, (threads, 3)), random.bits((threads, 3), 32)
    sources = np.where(random.bits((threads, 3), 1), edges, anything).astype(np.uint32)
    rows = [row for row in isa.ROWS if row.opcode.startswith("v") and row.opcode != "vote"]
    instructions = list(dict.fromkeys(text for row in rows for text in _instructions(row, wide)))
    for start in range(0, len(instructions), _PER_KERNEL):
        some = instructions[start : start + _PER_KERNEL]
        results = np.zeros((len(some), threads), np.uint32)
        yield Case(some[0], _kernel(some, threads), [sources, results], block=threads, rows=some)

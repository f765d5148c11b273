"""The computing instructions of the table, each on edge cases and random operands.

A kernel runs many forms on the same operands, and stores each result in a row of its own.
"""

import zlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from kaio.ir import Target, Type
from kaio.ir.isa import _compare, _convert, _floating, _integer
from tests.hardware.case import HEADER, Case, Random
from tests.hardware.operands import edges, operands
from tests.hardware.tolerances import tolerance
from tests.ir.forms import forms_of

_TARGET = Target("sm_90a")
_BLOCK = 256
_FORMS_PER_KERNEL = 100
#: About as many forms of a row are kept among the tests.
_FORMS_PER_ROW = 32
#: These have rules that show only where two edge cases meet, so they are always run on every pair.
_DELICATE = (
    "mul.ftz.f32 mul.rp.ftz.f32 mul.ftz.f16 div.rn.ftz.f32 fma.rn.ftz.f32 "
    "add.f64 sub.rm.f64 mul.f64 div.rn.f64 fma.rn.f64 min.f64"
).split()


class _Trial(NamedTuple):
    """An instruction, with the registers that it writes and their widths."""

    text: str
    results: list[tuple[str, int]]
    has_literal: bool


def _sources(form):
    return [spec for spec in form.operands[1:] if not spec.literal]


def _trial(form, literals=(), wider=False):
    """`literals` are pairs of a source's number and the text that takes its place."""
    result, *specs = form.operands
    width = lambda spec: 64 if wider and spec.wider else spec.type.bits
    results = [(f"%d{width(result)}", width(result))]
    results += [("%q", 1)] * result.pairable
    texts, number = ["|".join(name for name, _ in results)], 0
    for spec in specs:
        if spec.literal:
            texts.append(str(zlib.crc32(form.mnemonic.encode()) & 0xFF))
            continue
        negated = "!" * (spec.negatable and "combine" in form.modifiers and len(form.mnemonic) % 2)
        texts.append(dict(literals).get(number, f"{negated}%x{number}_{width(spec)}"))
        number += 1
    text = f"{form.mnemonic} {', '.join(texts)};"
    if form.reads_carry:
        text = f"add.cc.u32 %carry, %x{number}_32, -1; {text}"
    if form.writes_carry:
        text += " addc.u32 %carry, 0, 0;"
        results.append(("%carry", 32))
    return _Trial(text, results, bool(literals))


def _is_unlike_a_register(form, number, literal):
    """ptxas works out the true sine of a literal, and keeps 16 bits of a count for 16 bits."""
    if form.opcode in ("shl", "shr"):
        return number == 1 and form.operands[0].type.bits == 16 and literal >= 1 << 16
    return form.opcode in ("sin", "cos")


def _with_literals(form, count):
    """ptxas makes other code for a literal operand, such as a product for a division."""
    random = Random(form.mnemonic)
    for number, spec in enumerate(_sources(form)):
        spelling = {"f32": "0f{:08X}", "f64": "0d{:016X}"}.get(spec.type, "{:#x}")
        if spec.type.is_integer or spec.type in ("f32", "f64"):
            chosen = random.choice(spec.values or edges(spec.type), count).tolist()
            for bits in dict.fromkeys(chosen):
                if not _is_unlike_a_register(form, number, bits):
                    yield _trial(form, [(number, spelling.format(bits))])


def _is_chosen(text, one_in):
    """The choice does not depend on what else there is, so it lasts while the table changes."""
    return zlib.crc32(text.encode()) % one_in == 0


def _trials(row, wide):
    """Yield each form with a trial of it, and how many threads it is run on."""
    forms = [f for f in forms_of(row) if all(needs.met_by(_TARGET) for _, needs in f.needs)]
    for form in forms:
        kept = _is_chosen(form.mnemonic, -(-len(forms) // _FORMS_PER_ROW))
        threads = 4096 if wide else 2048 if form.mnemonic in _DELICATE else _BLOCK * kept
        if threads:
            yield form, _trial(form), threads
        variants = [*_with_literals(form, 6 if wide else 1)] if kept else []
        if (kept or wide) and _trial(form, wider=True) != _trial(form):
            variants.append(_trial(form, wider=True))
        for trial in variants:
            if wide or _is_chosen(trial.text, 12):
                yield form, trial, _BLOCK


def _kernel(trials, sources, threads, width):
    lines = [
        HEADER,
        ".entry k(.param .u64 sources, .param .u64 results) {",
        ".reg .pred %d1, %q; .reg .b8 %d8; .reg .b16 %d16; .reg .b32 %d32, %carry, %i, %block;",
        ".reg .b64 %d64, %from, %to, %stored;",
        f"mov.u32 %i, %tid.x; mov.u32 %block, %ctaid.x; mad.lo.u32 %i, %block, {_BLOCK}, %i;",
        "ld.param.u64 %from, [sources]; mad.wide.u32 %from, %i, 8, %from;",
        f"ld.param.u64 %to, [results]; mad.wide.u32 %to, %i, {width // 8}, %to;",
    ]
    for n in range(sources):
        for bits in (8, 16, 32, 64):
            lines.append(f".reg .b{bits} %x{n}_{bits};")
            lines.append(f"ld.global.b{bits} %x{n}_{bits}, [%from+{8 * n * threads}];")
        lines.append(f".reg .pred %x{n}_1; setp.ne.b32 %x{n}_1, %x{n}_32, 0;")
    offset = 0
    for trial in trials:
        lines.append(trial.text)
        for name, bits in trial.results:
            if bits == 1:
                lines.append(f"selp.b64 %stored, 1, 0, {name};")
                name, bits = "%stored", 8
            lines.append(f"st.global.b{bits} [%to+{offset}], {name};")
            offset += threads * width // 8
    return "\n".join([*lines, "}"])


def _operands(types, threads):
    """The bits above an operand are random too, for the forms that take a wider register."""
    random, columns = Random(" ".join(types)), []
    for stride, name in enumerate(types):
        column = operands(random, name, threads, stride)
        columns.append(column if name == "pred" else column | random.bits(threads) << name.bits)
    return np.stack(columns)


def cases(wide):
    groups = defaultdict(list)
    for row in (*_integer.ROWS, *_floating.ROWS, *_compare.ROWS, *_convert.ROWS):
        for form, trial, threads in _trials(row, wide):
            types = (*(spec.type for spec in _sources(form)), *[Type.pred] * form.reads_carry)
            width = max(8, *(bits for _, bits in trial.results))
            groups[types, threads, width, tolerance(form, trial.has_literal)].append(trial)
    for (types, threads, width, allowed), group in groups.items():
        sources, group = _operands(types, threads), list({t.text: t for t in group}.values())
        for at in range(0, len(group), _FORMS_PER_KERNEL):
            trials = group[at : at + _FORMS_PER_KERNEL]
            rows = [f"{trial.text} {name}" for trial in trials for name, _ in trial.results]
            yield Case(
                f"{trials[0].text} and {len(trials) - 1} more",
                _kernel(trials, len(types), threads, width),
                [sources, np.zeros((len(rows), threads), f"u{width // 8}")],
                threads // _BLOCK,
                _BLOCK,
                tolerance=allowed,
                rows=rows,
            )

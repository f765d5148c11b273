"""Makes cases from the instruction table: legal instructions, and near misses of them."""

import contextlib
import functools
import itertools
import re
from typing import NamedTuple

from kaio import ValidationError
from kaio.ir import Target, Type, isa
from kaio.ir._targets import OLD_TARGETS
from kaio.parse import parse_ptx
from tests import ptxas
from tests.ir.agreement.judges import module_text

REGISTER_TYPES = "pred b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2 f32 f64".split()
_LAST_MINOR = {3: 2, 4: 3, 5: 0, 6: 5, 7: 8, 8: 8, 9: 4}
#: From the first that has 64-bit addresses.
VERSIONS = [(2, 3), *((a, b) for a, last in _LAST_MINOR.items() for b in range(last + 1))]
#: Near misses are tried here, where the table claims to be complete.
HOME = Target("sm_90a"), (8, 8)
_OLD = {f"sm_{sm}": OLD_TARGETS[sm] for sm in sorted(OLD_TARGETS)}
_TARGETS = [*_OLD, *(target for target in Target.all() if not target.startswith("sm_101"))]

_COMMON_WORDS = """rn rz rm rp rni rna ftz sat relu satfinite approx NaN abs xorsign lo hi wide cc
    add min and eq ltu clamp sync aligned uni relaxed acquire release volatile cta gpu sys global
    shared local const param v2 v4 pred b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2
    bf16 bf16x2 tf32 f32 f64 u16x2 s16x2""".split()
_REGISTERS = [f"%{name}_0" for name in REGISTER_TYPES]
_INTEGERS = (
    "0 1 -1 2 3 4 5 13 16 24 32 33 128 255 256 65536 0x100000 0xFFFFFFFF 0x100000000".split()
)
_FLOATS = "0f3F800000 0d3FF0000000000000 1.5 0.0".split()
_VARIABLES = [f"in_{space}" for space in ("global", "shared", "local", "const", "param")]
_ITEMS = [*_REGISTERS, *"1 0f3F800000 0d3FF0000000000000 _ %tid.x in_shared %b32_0.b0".split()]
_ODD_OPERANDS = [
    *_ITEMS,
    *"0 -1 33 256 0x100000000 %laneid %clock64 %is_explicit_cluster !%pred_0 !%b32_0".split(),
    *"end k in_global in_param in_shared+4 %b32_0+4 -%b32_0 [%b64_0]".split(),
    *"{%b32_0} {%b16_0,%b16_1} {%b32_0,%b32_1} {%b32_0,_} {%b8_0,%b8_1,%b8_2,%b8_3}".split(),
]
_PAIRS = "{0}|%pred_9 _|%pred_9 {0}|_ {0}|%b32_9".split()
_SELECTORS = "b3 b4 h0 h1 h2 h10 h01 h23 h40 b20 b02 b3210 b7654 b8000 b000".split()
_ODD_ADDRESSES = [
    *(f"[{base}]" for base in (*_REGISTERS, *_VARIABLES, "16", "end", "k", "%tid.x")),
    *"[%b64_0+16] [%b64_0+-16] [%b64_0+0x80000000] [in_shared+16] [%b64_0].unified".split(),
    *"[%b64_0,{%s32_0}] %b64_0 in_shared in_shared[16] in_global[%b32_0] 16 _".split(),
]


class Case(NamedTuple):
    mnemonic: str
    operands: tuple[str, ...]
    target: str = HOME[0]
    version: tuple[int, int] = HOME[1]
    guard: str = ""
    #: How it differs from a legal instruction.
    change: str = "none"

    @property
    def text(self):
        return f"{self.guard} {self.mnemonic} {', '.join(self.operands)};".strip()

    def __str__(self):
        return f"{self.text}  // {self.target}, PTX {self.version[0]}.{self.version[1]}"


def _register(type_, number):
    return f"%{type_ if type_ in REGISTER_TYPES else f'b{type_.bits}'}_{number}"


def _operand(spec, position):
    if spec.kind == "label":
        return "end"
    if spec.kind == "sink":
        return "_"
    if spec.kind == "address":
        return f"[%b64_0,{_vector(Type.s32, spec.count)}]" if spec.count else "[%b64_0]"
    if spec.count:
        return _vector(spec.type, spec.count)
    if spec.literal:
        return str(spec.values[-1] if spec.values else 1)
    return _register(spec.type, position) + "|%pred_9" * spec.paired


def _vector(type_, count):
    return "{" + ",".join(_register(type_, n) for n in range(count)) + "}"


def _case(form, specs):
    return Case(form.mnemonic, tuple(_operand(spec, n) for n, spec in enumerate(specs)))


def legal(form, rng):
    return _case(form, rng.choice(form.signatures))


def _first_ptx(target):
    return max(VERSIONS[0], _OLD[target] if target in _OLD else Target(target).first_ptx)


def _has(target, needs):
    if target in _OLD:
        return not needs.only and int(target[3:]) >= needs.sm
    return needs.met_by(Target(target))


def _can_be_judged(target, version):
    """CUDA 13 is the first to know PTX 9, and knows no target before sm_75."""
    dropped = target in _OLD or target in ptxas.ONLY_12
    return _first_ptx(target) <= version and not (dropped and version >= (9, 0))


@functools.cache
def _places():
    return [place for place in itertools.product(_TARGETS, VERSIONS) if _can_be_judged(*place)]


def across_targets(form, rng):
    case = legal(form, rng)
    yield from where_it_begins(case)
    # Some features came sooner to sm_90 than to the first target that has them.
    for target, version in (rng.choice(_places()), ("sm_90", (7, 8))):
        yield case._replace(target=target, version=version)


def is_at_home(form):
    return all(needs.met_by(HOME[0]) and needs.ptx <= HOME[1] for _, needs in form.needs)


def needs_of(case):
    instr = next(iter(parse_ptx(module_text([case])).kernels[0].instructions()))
    return [needs for _, needs in (*instr.form.needs, *instr.form.operand_needs(instr.operands))]


def where_it_begins(case):
    """Yield an instruction where it first is legal, a version sooner, and a target sooner."""
    all_needs = needs_of(case)
    first = max(needs.ptx for needs in all_needs)
    capable = [t for t in _TARGETS if all(_has(t, needs) for needs in all_needs)]
    target = next(t for t in capable if _can_be_judged(t, max(first, _first_ptx(t))))
    version = max(first, _first_ptx(target))
    sooner = VERSIONS[max(VERSIONS.index(version) - 1, 0)]
    lesser = [t for t in _TARGETS[: _TARGETS.index(target)] if _first_ptx(t) <= HOME[1]]
    places = [(target, version), (target, sooner), *((t, HOME[1]) for t in lesser[-1:])]
    for place in places:
        if _can_be_judged(*place):
            yield case._replace(target=place[0], version=place[1])


def special_registers():
    for name, (type_, _) in isa.SPECIAL_REGISTERS.items():
        yield from where_it_begins(Case(f"mov.{type_}", (f"%{type_}_0", name)))
        for other in ("pred", "u16", "b16", "s32", "u64", "b64", "f32"):
            yield Case(f"mov.{other}", (f"%{other}_0", name), change="special")
        yield Case("cvt.u64.u32", ("%u64_0", name), change="special")


@functools.cache
def _vocabulary(opcode):
    rows = [row for row in isa.ROWS if row.opcode == opcode]
    return sorted({word for row in rows for slot in row.slots for word in slot.choices})


def _respelt(form, rng, words, change, replaced=None):
    """Return the case of a changed mnemonic, with the operands that it would have if legal."""
    mnemonic = ".".join((form.opcode, *words))
    try:
        form = isa.form(mnemonic)
    except ValidationError:
        if replaced:
            modifiers = {slot: replaced.get(word, word) for slot, word in form.modifiers.items()}
            with contextlib.suppress(Exception):  # the row need not make sense of the new word
                form = isa.Form(mnemonic, form.row, modifiers)
    return legal(form, rng)._replace(mnemonic=mnemonic, change=change)


def changed_modifiers(form, rng):
    """Yield a form with each modifier dropped, repeated, moved and replaced, and with one more."""
    words = form.mnemonic.removeprefix(form.opcode).split(".")[1:]
    own = _vocabulary(form.opcode)
    for new in dict.fromkeys((*rng.sample(own, min(len(own), 40)), *_COMMON_WORDS)):
        at = rng.randint(0, len(words))
        yield _respelt(form, rng, [*words[:at], new, *words[at:]], f"add .{new}")
    for at, word in enumerate(words):
        rest = words[:at] + words[at + 1 :]
        yield _respelt(form, rng, rest, f"drop .{word}")
        yield _respelt(form, rng, [*words[: at + 1], *words[at:]], "repeat")
        for to in {0, max(at - 1, 0), len(rest)} - {at}:
            yield _respelt(form, rng, [*rest[:to], word, *rest[to:]], f"move .{word}")
        for new in _alternatives(word):
            changed = [*words[:at], new, *words[at + 1 :]]
            yield _respelt(form, rng, changed, f"use .{new}", {word: new})


@functools.cache
def _alternatives(word):
    """Return the words that some row has in one slot with this one. For a type, that is all."""
    slots = [slot.choices for row in isa.ROWS for slot in row.slots]
    if word in Type.__members__:
        slots.append(tuple(Type.__members__))
    found = {other for choices in slots if word in choices for other in choices}
    if re.fullmatch(r"m\d+n\d+k\d+", word):
        n = re.search(r"n\d+k", word)[0]
        found = {other for choices in slots for other in choices if n in other}
        found |= {word.replace(n, f"n{width}k") for width in (4, 40, 264)}
    return sorted(found - {word})


def _changed_vectors(operand):
    items = operand[1:-1].split(",")
    yield from ([*items[:-1], odd] for odd in _ITEMS)
    yield from ([odd, *items[1:]] for odd in _ITEMS)
    yield from ([odd.replace("_0", f"_{n}") for n in range(len(items))] for odd in _ITEMS)
    yield from filter(None, (items[1:], [*items, items[0]]))


def _odd_operands(spec, operand):
    if spec.kind == "address" and spec.count:
        base, coordinates = operand[1:-1].split(",", 1)
        yield from (f"[{base},{{{','.join(items)}}}]" for items in _changed_vectors(coordinates))
        yield from (odd.replace("]", f",{coordinates}]") for odd in _ODD_ADDRESSES[:-7])
        yield from (f"[{base}]", f"[{base},%s32_0]")
    elif spec.kind == "address":
        yield from _ODD_ADDRESSES
    elif spec.count:
        yield from ("{" + ",".join(items) + "}" for items in _changed_vectors(operand))
        yield from (operand[1:-1].split(",")[0], "%b64_0", "1", "_")
    else:
        operand = operand.partition("|")[0]
        # A syntax error ends a run of ptxas, so those that are certain are left out.
        yield from (odd for odd in _ODD_OPERANDS if odd != "_" or spec.writes)
        yield from (pair.format(operand) for pair in _PAIRS if spec.writes)
        yield f"{{{operand}}}"
        if spec.reads and (spec.literal or spec.values or spec.role):
            yield from (*_INTEGERS, *_FLOATS)
        if spec.symbolic:
            yield from (*_VARIABLES, "in_shared[4]", "%tid", "%gridid", "%envreg0")
        if spec.selectors:
            yield from (f"{sign}{operand}.{each}" for each in _SELECTORS for sign in ("", "-"))
        for parts in (2, 4) if spec.splittable else ():
            whole = _vector(Type(f"b{max(spec.type.bits // parts, 8)}"), parts)
            yield from ("{" + ",".join(items) + "}" for items in _changed_vectors(whole))


def changed_operand(form, specs, at):
    """Yield a form with each of many other things in the place of one operand."""
    case = _case(form, specs)
    before, (operand, *after) = case.operands[:at], case.operands[at:]
    for odd in _odd_operands(specs[at], operand):
        change = re.sub(r"(%\w+)_\d+(,\1_\d+)+", r"\1...", odd)
        yield case._replace(operands=(*before, odd, *after), change=change)


def changed_counts(form, rng):
    """Yield a form with one operand more or less, and with a guard."""
    case = legal(form, rng)
    for extra in ("%b32_0", "%pred_0", "%b64_0", "1", *case.operands[-1:]):
        yield case._replace(operands=(*case.operands, extra), change="one more")
    if case.operands:
        yield case._replace(operands=case.operands[1:], change="one less")
        yield case._replace(operands=case.operands[:-1], change="one less")
    for guard in ("@%pred_0", "@!%pred_0", "@%b32_0"):
        yield case._replace(guard=guard, change="guard")

"""Makes cases from the instruction table: legal instructions, and near misses of them."""

import contextlib
import functools
from typing import NamedTuple

from kaio import ValidationError
from kaio.ir import Target, Type, isa

REGISTER_TYPES = "pred b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2 f32 f64".split()
_LAST_MINOR = {6: 5, 7: 8, 8: 8, 9: 4}
VERSIONS = [(major, minor) for major, last in _LAST_MINOR.items() for minor in range(last + 1)]
#: Near misses are tried here, where the table claims to be complete.
HOME = Target("sm_90a"), (8, 8)
_TARGETS = [target for target in Target.all() if not target.startswith("sm_101")]

_COMMON_WORDS = """rn rz rm rp rni rna ftz sat relu satfinite approx NaN abs xorsign lo hi wide cc
    add min and eq ltu clamp sync aligned uni relaxed acquire release volatile cta gpu sys global
    shared local const param v2 v4 pred b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2
    bf16 bf16x2 tf32 f32 f64 u16x2 s16x2""".split()
_LITERALS = "0 1 -1 2 4 16 32 33 255 256 0xFFFFFFFF 0x100000000 0f3F800000 0d3FF0000000000000 1.5"
_ODD_OPERANDS = [
    *(f"%{name}_0" for name in REGISTER_TYPES),
    *_LITERALS.split(),
    *"%tid.x %laneid %clock64 %is_explicit_cluster WARP_SZ _ !%pred_0 !%b32_0 end".split(),
    *"in_global in_shared in_local in_const in_param in_shared+4 %b32_0+4 -%b32_0".split(),
    *"%b32_0|%pred_0 %pred_0|%pred_1 _|%pred_0 %pred_0|_ %b32_0|_ %b32_0|%b32_1".split(),
    *"%b32_0.b0 %b32_0.h1 %b32_0.h10 %b32_0.h23 %b32_0.b20 %b32_0.b7654 [%b64_0]".split(),
    *"{%b32_0} {%b16_0,%b16_1} {%b32_0,%b32_1} {%f32_0,%u32_1} {%b32_0,_} {%b32_0,1}".split(),
    *"{%b8_0,%b8_1} {%b8_0,%b8_1,%b8_2,%b8_3} {%b16_0,%b16_1,%b16_2,%b16_3}".split(),
    "{%b64_0,%b64_1}",
]
_ODD_ADDRESSES = [
    *(f"[%{name}_0]" for name in REGISTER_TYPES),
    *(f"[in_{space}]" for space in ("global", "shared", "local", "const", "param")),
    *"[%b64_0+16] [%b64_0+-16] [%b64_0-16] [in_shared+16] [16] [end] %b64_0 in_shared 16".split(),
]


class Case(NamedTuple):
    mnemonic: str
    operands: tuple[str, ...]
    target: Target = HOME[0]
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


def legal(form, rng):
    specs = rng.choice(form.signatures)
    return Case(form.mnemonic, tuple(_operand(spec, n) for n, spec in enumerate(specs)))


def _first_target(form):
    if all(needs.met_by(HOME[0]) for _, needs in form.needs):
        candidates = [target for target in _TARGETS if HOME[0].includes(target)]
    else:
        candidates = _TARGETS
    return next(t for t in candidates if all(needs.met_by(t) for _, needs in form.needs))


def across_targets(form, rng):
    """Yield a form where it first is legal, a target and a version sooner, and anywhere."""
    case, target = legal(form, rng), _first_target(form)
    version = max(form.first_ptx, target.first_ptx)
    yield case._replace(target=target, version=version)
    if version > target.first_ptx:
        yield case._replace(target=target, version=VERSIONS[VERSIONS.index(version) - 1])
    if earlier := [t for t in _TARGETS[: _TARGETS.index(target)] if t.first_ptx <= HOME[1]]:
        yield case._replace(target=earlier[-1])
    yield case._replace(**rng.choice(places()))


@functools.cache
def places():
    return [
        {"target": target, "version": version}
        for target in _TARGETS
        for version in VERSIONS
        if target.first_ptx <= version and (version <= HOME[1] or target.sm >= 75)
    ]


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


def _changed_modifier(form, rng):
    words = form.mnemonic.removeprefix(form.opcode).split(".")[1:]
    own = _vocabulary(form.opcode)
    new = rng.choice(own if own and rng.random() < 0.6 else _COMMON_WORDS)
    change = rng.choice(("add", "replace", "replace", "drop", "move", "repeat")) if words else "add"
    at = rng.randrange(len(words) + (change == "add"))
    if change == "replace":
        return _respelt(form, rng, [*words[:at], new, *words[at + 1 :]], change, {words[at]: new})
    if change in ("add", "repeat"):
        words.insert(at, new if change == "add" else words[at])
    elif change == "move":
        words.insert(rng.randrange(len(words)), words.pop(at))
    else:
        del words[at]
    return _respelt(form, rng, words, change)


def _changed_item(operand, rng):
    items = operand[1:-1].split(",")
    odd = rng.choice([each for each in _ODD_OPERANDS if "{" not in each])
    type_ = Type(rng.choice(REGISTER_TYPES))
    items = rng.choice(
        [
            [*items[:-1], odd],
            [odd, *items[1:]],
            [_register(type_, n) for n in range(len(items))],
            items[1:] or items * 2,
            [*items, items[0]],
        ]
    )
    return "{" + ",".join(items) + "}"


def _changed_operand(form, rng):
    case = legal(form, rng)
    operands, roll = list(case.operands), rng.random()
    if roll < 0.02:
        return case._replace(guard=rng.choice(("@%pred_0", "@!%pred_0", "@%b32_0", "@1")))
    at = rng.randrange(len(operands) or 1)
    if roll < 0.07 or not operands:
        operands.append(rng.choice([*operands, "%b32_0", "%pred_0", "%b64_0", "1"]))
    elif roll < 0.12:
        del operands[rng.choice((at, -1))]
    elif operands[at].startswith("[") and roll < 0.9:
        operands[at] = rng.choice(_ODD_ADDRESSES)
    elif operands[at].startswith("{") and roll < 0.8:
        operands[at] = _changed_item(operands[at], rng)
    elif not operands[at].startswith("%") and roll < 0.8:
        operands[at] = rng.choice(_LITERALS.split())
    else:
        operands[at] = rng.choice(_ODD_OPERANDS)
    return case._replace(operands=tuple(operands), change="operand")


def near_miss(form, rng):
    return (_changed_modifier if rng.random() < 0.4 else _changed_operand)(form, rng)

"""Atomics, and the `multimem` operations on memory that several GPUs share."""

from functools import partial

from kaio.ir._types import Type
from kaio.ir.isa._needs import FERMI
from kaio.ir.isa._qualifiers import (
    HINT,
    NEEDS,
    SCOPES,
    SHARED,
    policy,
    reject_double_literals,
    reject_half_an_ordering,
    vector,
)
from kaio.ir.isa._table import Effect, Modifiers, Needs, Row

_UPDATES = Effect.READS | Effect.WRITES | Effect.SYNCHRONIZES
_HALVES = "f16 bf16 f16x2 bf16x2"
_EXTRA = {
    **NEEDS,
    "relaxed|acquire|release|acq_rel": Needs(70, (6, 0)),
    "cta|gpu|sys|f64": Needs(60, (5, 0)),
    "generic": FERMI,
    "f32": FERMI,
    "shared|shared::cta|b64|u64": Needs(12),
    "shared|shared::cta b64|u64": FERMI,
    "and|or|xor|min|max b64|u64|s64": Needs(32, (3, 1)),
    "f16x2": Needs(60, (6, 2)),
    "f16|b16": Needs(70, (6, 3)),
    "bf16|bf16x2": Needs(90, (7, 8)),
    "v2|v4|v8": Needs(90, (8, 1)),
    "b128": Needs(90, (8, 3)),
    "b128 sys": Needs(90, (8, 4)),
}


def _bits(modifiers: Modifiers) -> int:
    return int(modifiers.get("vec", "v1")[1:]) * Type(modifiers["T"]).bits


def _reject(modifiers: Modifiers) -> str | None:
    if "hint" in modifiers and modifiers.get("space", "global") != "global":
        return "cache hints apply only to global memory"
    return "a vector is at most 16 bytes" if _bits(modifiers) > 128 else None


def _atomic(opcode: str, op: str, types: str, flags: str = "{.$hint}") -> Row:
    def operands(modifiers: Modifiers) -> str:
        data = "$T" + vector(modifiers)
        sink = "" if "bf16" in modifiers["T"] else "_"  # ptxas crashes on a sink for a bf16 result
        result = f">{sink}{data} " if opcode == "atom" else ""
        expected = "expected=$T " if op == "cas" else ""
        return f"{result}[] {expected}value={data}{policy(modifiers)}"

    return Row(
        opcode + "{.$order}{.$within}{.$space}.$op" + flags + ".$T",
        operands,
        needs=Needs(11, (1, 2)),
        extra=_EXTRA,
        effect=_UPDATES,
        reject=_reject,
        variables="global shared" if opcode == "atom" else "global shared local",
        order="relaxed acquire release acq_rel" if opcode == "atom" else "relaxed release",
        within=SCOPES,
        space="global" if "vec" in flags else f"global {SHARED}",
        op=op,
        hint=HINT,
        vec="v2 v4 v8",
        T=types,
    )


def _reductions(opcode: str) -> tuple[Row, ...]:
    return (
        _atomic(opcode, "and or xor", "b32 b64"),
        _atomic(opcode, "add", "u32 s32 u64 f32 f64"),
        _atomic(opcode, "inc dec", "u32"),
        _atomic(opcode, "min max", "u32 s32 u64 s64"),
        _atomic(opcode, "add", _HALVES, ".noftz{.$hint}"),
        _atomic(opcode, "add", "f32", "{.$hint}.$vec"),
        _atomic(opcode, "add min max", _HALVES, ".noftz{.$hint}.$vec"),
    )


def _reject_multimem(modifiers: Modifiers) -> str | None:
    if not 32 <= _bits(modifiers) <= 128:
        return "it moves 4, 8 or 16 bytes"
    if "weak" in modifiers and "order" in modifiers:
        return "it is either weak or ordered"
    if "acc" in modifiers and modifiers["op"] != "add":
        return "only a sum can have a wider accumulator"
    return reject_half_an_ordering(modifiers)


_multimem = partial(
    Row,
    operands=lambda m: f"[] value=$T{vector(m)}",
    needs=Needs(90, (8, 1)),
    extra={"acc::f32": Needs(90, (8, 2))},
    reject=_reject_multimem,
    order="relaxed release",
    within=SCOPES,
    space="global",
    vec="v2 v4 v8",
    acc="acc::f32",
)
_ACCESS = "{.$order}{.$within}{.$space}"
_OPERATIONS = (
    ("and or xor", "b32 b64", ""),
    ("add", "u32 s32 u64 f64", ""),
    ("min max", "u32 s32 u64 s64", ""),
    ("add", "f32", "{.$vec}"),
)

ROWS = (
    *_reductions("atom"),
    *_reductions("red"),
    _atomic("atom", "exch", "b32 b64 b128"),
    _atomic("atom", "cas", "b16 b32 b64 b128", ""),
    *(
        _multimem(
            f"multimem.ld_reduce {{.weak}}{_ACCESS}.$op{flags}.$T",
            operands=lambda m: f">$T{vector(m)} []",
            effect=Effect.READS,
            order="relaxed acquire",
            op=op,
            T=types,
        )
        for op, types, flags in (*_OPERATIONS, ("add min max", _HALVES, "{.$acc}{.$vec}"))
    ),
    *(
        _multimem(
            f"multimem.st {{.weak}}{_ACCESS}{flags}.$T",
            effect=Effect.WRITES,
            reject_operands=reject_double_literals,
            T=types,
        )
        for types, flags in (("b32 b64 u32 u64 s32 s64 f64", ""), (f"f32 {_HALVES}", "{.$vec}"))
    ),
    *(
        _multimem(f"multimem.red {_ACCESS}.$op{flags}.$T", effect=_UPDATES, op=op, T=types)
        for op, types, flags in (*_OPERATIONS, ("add", _HALVES, "{.$vec}"))
    ),
)

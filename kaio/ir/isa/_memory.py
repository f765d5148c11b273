"""Moves, loads and stores."""

from collections.abc import Sequence
from functools import partial

from kaio.ir._operands import Operand, Vec
from kaio.ir._types import Type
from kaio.ir.isa._needs import FERMI
from kaio.ir.isa._qualifiers import HINT, NEEDS, PREFETCH, SCOPES, SHARED, policy, vector
from kaio.ir.isa._table import Effect, Modifiers, Needs, Row

_DATA = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64"
_COHERENT = f"global {SHARED}"
_EVICTION = "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate"
_EXTRA = {
    **NEEDS,
    _EVICTION.replace(" ", "|"): Needs(70, (7, 4)),
    "weak|relaxed|acquire|release": Needs(70, (6, 0)),
    "generic": FERMI,
    "ca|cg|cs|lu|cv|wb|wt": FERMI,
    "nc": Needs(32, (3, 1)),
    "mmio": Needs(70, (8, 2)),
    "b128": Needs(70, (8, 3)),
    "b128 sys": Needs(70, (8, 4)),
    "volatile local": Needs(ptx=(9, 1)),
}


def _reject_access(modifiers: Modifiers) -> str | None:
    if int(modifiers.get("vec", "v1")[1:]) * Type(modifiers["T"]).bits > 128:
        return "a vector is at most 16 bytes"
    if "cache" in modifiers and "evict" in modifiers:
        return "a cache operator and an eviction priority exclude each other"
    hinted = modifiers.keys() & {"evict", "prefetch", "hint"}
    if hinted and modifiers.get("space", "global") != "global":
        return "cache hints apply only to global memory"
    return None


def _special(modifiers: Modifiers) -> str:
    return "" if Type(modifiers["T"]).kind == "float" else "%"


def _reject_two_vectors(_: Modifiers, operands: Sequence[Operand]) -> str | None:
    both = all(type(operand) is Vec for operand in operands)
    return "can have only one operand that is a vector" if both else None


_move = partial(Row, moves=True)
_pack = partial(_move, reject_operands=_reject_two_vectors)
_access = partial(
    Row,
    extra=_EXTRA,
    reject=_reject_access,
    moves=True,
    vec="v2 v4",
    T=_DATA,
    evict=_EVICTION,
    hint=HINT,
    prefetch=PREFETCH,
    within=SCOPES,
    space=_COHERENT,
)
_load = partial(_access, operands=lambda m: f">$T+{vector(m)} []{policy(m)}", effect=Effect.READS)
_store = partial(
    _access, operands=lambda m: f"[] value=$T+{vector(m)}{policy(m)}", effect=Effect.WRITES
)

ROWS = (
    _move("mov.$T", ">$T %&$T", T="u16 u32 u64 s16 s32 s64"),
    _pack("mov.$T", ">~$T %&~$T", T="b16 b32 b64"),
    _pack("mov.$T", ">~$T %~$T", needs=Needs(70, (8, 3)), T="b128"),
    _move("mov.$T", lambda m: f">$T {_special(m)}$T", T="pred f32 f64"),
    _move(
        "mov.$vec.$T",
        lambda m: f">$T{vector(m)} {_special(m)}$T{vector(m)}",
        reject=_reject_access,
        vec="v2 v4",
        T="b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64",
    ),
    _load(
        "ld{.weak}{.$space}{.$cache}{.$evict}{.$hint}{.$prefetch}{.$vec}.$T",
        space=f"{_COHERENT} const local param param::entry param::func",
        cache="ca cg cs lu cv",
    ),
    _load(
        "ld.$space{.$cache}.nc{.$evict}{.$hint}{.$prefetch}{.$vec}.$T",
        space="global",
        cache="ca cg cs",
    ),
    _load("ld.$order{.$space}{.$prefetch}{.$vec}.$T", order="volatile", space=f"{_COHERENT} local"),
    _load(
        "ld.$order.$within{.$space}{.$evict}{.$hint}{.$prefetch}{.$vec}.$T", order="relaxed acquire"
    ),
    _load("ld.mmio.$order.$within{.$space}.$T", order="relaxed", within="sys", space="global"),
    _load("ldu{.$space}{.$vec}.$T", needs=FERMI, space="global"),
    _store(
        "st{.weak}{.$space}{.$cache}{.$evict}{.$hint}{.$vec}.$T",
        space=f"{_COHERENT} local param param::func",
        cache="wb cg cs wt",
    ),
    _store("st.$order{.$space}{.$vec}.$T", order="volatile", space=f"{_COHERENT} local"),
    _store("st.$order.$within{.$space}{.$evict}{.$hint}{.$vec}.$T", order="relaxed release"),
    _store("st.mmio.$order.$within{.$space}.$T", order="relaxed", within="sys", space="global"),
)

"""Comparison and selection. `T` is the type compared or selected, and `D` that of set's result."""

from collections.abc import Iterator

from kaio.ir.isa._needs import HALVES
from kaio.ir.isa._table import Modifiers, Needs, Row

_ORDERED = "eq ne lt le gt ge"
_FLOAT = f"{_ORDERED} equ neu ltu leu gtu geu num nan"
_SELECTED = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64"
_SM90 = Needs(90, (7, 8))
#: The comparisons of each kind of integer.
_INTEGERS = {
    "b16 b32 b64": "eq ne",
    "s16 s32 s64": _ORDERED,
    "u16 u32 u64": f"{_ORDERED} lo ls hi hs",
}


def _operands(modifiers: Modifiers) -> str:
    if "D" in modifiers:
        result = ">$D"
    else:
        result = ">_pred" if modifiers["T"] in ("f16", "bf16") else ">_pred|p"
    flag = " ^pred" if "bf16" in modifiers.get("D", "") + modifiers["T"] else " pred"
    return f"{result} $T $T" + (flag if "combine" in modifiers else "")


def _needs(modifiers: Modifiers) -> Needs:
    result, compared = modifiers.get("D", "pred"), modifiers["T"]
    if "bf16" in result + compared:
        return _SM90
    if result[0] in "us" and compared.startswith("f16"):
        return Needs(53, (6, 5))
    return HALVES if "f16" in result + compared else Needs()


def _row(types: str, results: str = "", ftz: str = "") -> Row:
    """Return a row of set if it has `results`, and otherwise one of setp."""
    modifiers = ".$cmp{.$combine}" + ftz
    return Row(
        f"set{modifiers}.$D.$T" if results else f"setp{modifiers}.$T",
        _operands,
        extra=_needs,
        cmp=_INTEGERS.get(types, _FLOAT),
        combine="and or xor",
        D=results,
        T=types,
    )


def _set() -> Iterator[Row]:
    for types in (*_INTEGERS, "f64"):
        yield _row(types, "u32 s32 f32 f16 bf16")
    yield _row("f32", "u32 s32 f32 f16", "{.ftz}")
    yield _row("f16", "u16 s16 u32 s32 f16", "{.ftz}")
    yield _row("f16x2", "u32 s32 f16x2", "{.ftz}")
    yield _row("f32 f16", "bf16")
    yield _row("bf16", "u16 s16 u32 s32 bf16")
    yield _row("bf16x2", "u32 s32 bf16x2")


ROWS = (
    *map(_row, _INTEGERS),
    _row("f32 f16 f16x2", ftz="{.ftz}"),
    _row("f64 bf16 bf16x2"),
    *_set(),
    Row("selp.$T", ">$T $T $T pred", T=_SELECTED),
    Row("slct.$T.$C", ">$T $T $T $C", T=_SELECTED, C="s32"),
    Row("slct{.ftz}.$T.$C", ">$T $T $T $C", T=_SELECTED, C="f32"),
)

"""Conversions between types. `D` is the destination type and `A` the source type."""

from collections.abc import Sequence

from kaio.ir._operands import Imm, Operand
from kaio.ir._types import Type
from kaio.ir.isa._table import Modifiers, Needs, Row

_INTEGERS = "u8 u16 u32 u64 s8 s16 s32 s64"
_FLOATS = "f16 bf16 f32 f64"
_TO_INTEGRAL, _TO_FLOAT = "rni rzi rmi rpi", "rn rz rm rp"
_FP8 = "e4m3x2 e5m2x2"
_SM80, _SM90 = Needs(80, (7, 0)), Needs(90, (7, 8))
_SATFINITE = {"satfinite": Needs(70, (8, 1))}
_SM89 = Needs(89, (8, 1), sooner=(90, (7, 8)))


def _operands(modifiers: Modifiers) -> str:
    to, source = Type(modifiers["D"]), Type(modifiers["A"])
    wider = "" if "packed" in (to.kind, source.kind) else "+"
    if to.is_integer and source.is_integer:
        return ">$D+ %$A+"
    if (to, source) == ("f32", "f64") and "ftz" in modifiers:
        return ">$D $A+"
    return f">$D{wider}" + f" $A{wider}" * (2 if to.endswith("x2") and source is Type.f32 else 1)


def _bf16_needs(modifiers: Modifiers) -> Needs:
    pair = modifiers["D"], modifiers["A"]
    if pair == ("f32", "bf16"):
        return _SM90 if "ftz" in modifiers else Needs(80, (7, 1))
    if pair == ("bf16", "f32"):
        return _SM80
    return _SM90 if "bf16" in pair else Needs()


def _reject_integer(modifiers: Modifiers) -> str | None:
    to, source = Type(modifiers["D"]), Type(modifiers["A"])
    holds_all = to.bits >= source.bits if to.kind == source.kind else to.bits > source.bits
    if "sat" in modifiers and holds_all and (to.kind == "signed" or source.kind == "unsigned"):
        return ".sat is illegal where the destination holds every source value"
    return None


def _reject_float(modifiers: Modifiers) -> str | None:
    pair = modifiers["D"], modifiers["A"]
    if "ftz" in modifiers and "f32" not in pair:
        return ".ftz needs an f32 source or destination"
    if "bf16" in pair and "sat" in modifiers:
        return ".sat does not apply to bf16"
    return None


def _float(rounding: str, to: str, source: str, optional: bool = False) -> Row:
    slot = "{.$rnd}" if optional else ".$rnd" if rounding else ""
    return Row(
        "cvt" + slot + "{.ftz}{.sat}.$D.$A",
        _operands,
        extra=_bf16_needs,
        reject=_reject_float,
        rnd=rounding,
        D=to,
        A=source,
    )


def _reject_double(modifiers: Modifiers, operands: Sequence[Operand]) -> str | None:
    source = operands[1]
    if modifiers["rnd"] == "rna" and type(source) is Imm and source.type is Type.f64:
        return "needs a literal to be written in f32, as 0f3F800000"
    return None


def _from_f32(modifiers: str, to: str, needs: Needs, rounding: str = "rn rz") -> Row:
    pattern = f"cvt.$rnd{modifiers}.$D.$A"
    return Row(
        pattern,
        _operands,
        needs=needs,
        extra=_SATFINITE,
        reject_operands=_reject_double,
        rnd=rounding,
        D=to,
        A="f32",
    )


def _pack(to: str, needs: Needs, rest: str = "") -> Row:
    operands = ">u32+ $A+ $A+" + (" $C+" if rest else "")
    return Row(f"cvt.pack .sat.$D.$A{rest}", operands, needs=needs, D=to, A="s32", C="b32")


ROWS = (
    Row("cvt{.sat}.$D.$A", _operands, reject=_reject_integer, D=_INTEGERS, A=_INTEGERS),
    _float(_TO_INTEGRAL, _INTEGERS, _FLOATS),
    _float(_TO_FLOAT, _FLOATS, _INTEGERS),
    *(_float(_TO_INTEGRAL, same, same, optional=True) for same in _FLOATS.split()),
    _float("", "f32 f64", "f16"),
    _float("", "f64", "f32"),
    _float(_TO_FLOAT, "f16 f32 f64", "bf16", optional=True),
    _float(_TO_FLOAT, "bf16", "f16", optional=True),
    _float(_TO_FLOAT, "f32 f16 bf16", "f64"),
    _float(_TO_FLOAT, "f16 bf16", "f32"),
    _from_f32(".satfinite", "f16", Needs()),
    _from_f32("{.relu}{.satfinite}", "f16 bf16 f16x2 bf16x2", _SM80),
    _from_f32("{.satfinite}", "tf32", _SM80, "rna"),
    _from_f32("{.relu}", "tf32", _SM90),
    Row("cvt.$rnd.satfinite{.relu}.$D.$A", _operands, needs=_SM89, rnd="rn", D=_FP8, A="f32 f16x2"),
    Row("cvt.$rnd{.relu}.$D.$A", _operands, needs=_SM89, rnd="rn", D="f16x2", A=_FP8),
    _pack("u16 s16", Needs(72, (6, 5))),
    _pack("u8 s8", Needs(72, (6, 5)), ".$C"),
    _pack("u4 s4 u2 s2", Needs(75, (6, 5)), ".$C"),
)

"""Integer arithmetic, logic and bit manipulation."""

from kaio.ir.isa._needs import FERMI
from kaio.ir.isa._table import Modifiers, Needs, Row

_INTEGERS = "u16 u32 u64 s16 s32 s64"
_BITS = "b16 b32 b64"
_NARROW = "u16 u32 s16 s32"
_WORDS, _PACKED = "u32 u64 s32 s64", "u16x2 s16x2"
_DOT, _CHAINED = Needs(61, (5, 0)), Needs(20, (3, 0))
_WIDE_CARRY = {"cc u64|s64": Needs(20, (4, 3))}
_FIELD = "u32{0..255} u32{0..255}"
_SM90, _PTX76 = Needs(90, (8, 0)), Needs(70, (7, 6))
_UNARY, _BINARY, _TERNARY = ">$T $T", ">$T $T $T", ">$T $T $T $T"


def _wide(modifiers: Modifiers) -> str:
    narrow = modifiers["T"]
    return f"{narrow[0]}{2 * int(narrow[1:])}"


ROWS = (
    *(Row(f"{op}.$T", _BINARY, T=_INTEGERS) for op in ("add", "sub", "div", "rem", "min", "max")),
    *(Row(f"{op}.$T", _BINARY, T=_PACKED, needs=_SM90) for op in ("add", "min", "max")),
    *(Row(f"{op}.sat.$T", _BINARY, T="s32") for op in ("add", "sub", "addc", "subc")),
    *(Row(f"{op}.relu.$T", _BINARY, T="s32 s16x2", needs=_SM90) for op in ("min", "max")),
    *(Row(f"{op}.$T", _UNARY, T="s16 s32 s64") for op in ("abs", "neg")),
    Row("mul.$half|.$T", _BINARY, half="lo hi", T=_INTEGERS),
    Row("mad.$half|.$T", _TERNARY, half="lo hi", T=_INTEGERS),
    Row("mul.$half|.$T", lambda m: f">{_wide(m)} $T $T", half="wide", T=_NARROW),
    Row("mad.$half|.$T", lambda m: f">{_wide(m)} $T $T {_wide(m)}", half="wide", T=_NARROW),
    Row("mul24.$half|.$T", _BINARY, half="lo hi", T="u32 s32"),
    Row("mad24.$half|.$T", _TERNARY, half="lo hi", T="u32 s32"),
    *(Row(f"{op}.$half|.sat.$T", _TERNARY, half="hi", T="s32") for op in ("mad", "mad24")),
    *(Row(f"{op}.$T", _BINARY, T=_INTEGERS) for op in ("addc", "subc")),
    *(
        Row(f"{op}.cc.$T", _BINARY, T=_WORDS, extra=_WIDE_CARRY)
        for op in ("add", "sub", "addc", "subc")
    ),
    Row("madc.$half|.$T", _TERNARY, half="lo hi", T=_WORDS, needs=_CHAINED, extra=_WIDE_CARRY),
    *(
        Row(
            f"{op}.$half|.cc.$T",
            _TERNARY,
            half="lo hi",
            T=_WORDS,
            needs=_CHAINED,
            extra=_WIDE_CARRY,
        )
        for op in ("mad", "madc")
    ),
    Row("sad.$T", _TERNARY, T=_INTEGERS),
    Row("dp4a.$A.$B", ">u32 $A $B u32", A="u32 s32", B="u32 s32", needs=_DOT),
    Row("dp2a.$half|.$A.$B", ">u32 $A $B u32", half="lo hi", A="u32 s32", B="u32 s32", needs=_DOT),
    *(Row(f"{op}.$T", _BINARY, T=f"pred {_BITS}") for op in ("and", "or", "xor")),
    Row("not.$T", _UNARY, T=f"pred {_BITS}"),
    Row("cnot.$T", _UNARY, T=_BITS),
    Row("lop3.$T", ">_$T $T $T $T #u32", T="b32", needs=Needs(50, (4, 3))),
    Row(
        "lop3.$combine.$T",
        ">_$T|P $T $T $T #u32 pred",
        needs=Needs(70, (8, 2)),
        combine="and or",
        T="b32",
    ),
    Row("shl.$T", ">$T $T u32", T=_BITS),
    Row("shr.$T", ">$T $T u32", T=f"{_BITS} {_INTEGERS}"),
    Row(
        "shf.$side|.$mode.$T",
        ">$T $T $T u32",
        side="l r",
        mode="clamp wrap",
        T="b32",
        needs=Needs(32, (3, 1)),
    ),
    *(Row(f"{op}.$T", ">u32 $T", T="b32 b64", needs=FERMI) for op in ("popc", "clz")),
    Row("bfind{.shiftamt}.$T", ">u32 $T", T=_WORDS, needs=FERMI),
    Row("brev.$T", _UNARY, T="b32 b64", needs=FERMI),
    Row("bfe.$T", f">$T $T {_FIELD}", T=_WORDS, needs=FERMI),
    Row("bfi.$T", f">$T $T $T {_FIELD}", T="b32 b64", needs=FERMI),
    Row("fns.$T", _TERNARY, T="b32", needs=Needs(30, (6, 0))),
    Row("bmsk.$mode.$T", ">u32 u32 u32", needs=_PTX76, mode="clamp wrap", T="b32"),
    Row("szext.$mode.$T", ">$T $T u32", needs=_PTX76, mode="clamp wrap", T="u32 s32"),
    Row("prmt.$T{.$mode}", _TERNARY, T="b32", mode="f4e b4e rc8 ecl ecr rc16", needs=FERMI),
)

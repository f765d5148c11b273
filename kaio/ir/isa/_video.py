"""Video instructions: integer arithmetic on the bytes and halves of words."""

from collections.abc import Sequence
from functools import partial

from kaio.ir._operands import Operand, Part
from kaio.ir.isa._needs import FERMI
from kaio.ir.isa._table import Modifiers, Needs, Row

_WORDS = "u32 s32"
_SOURCES = "u32@part u32@part"


def _scalar_operands(modifiers: Modifiers) -> str:
    """A third source is the input of a second operation, or the word to merge the result into."""
    if "op" in modifiers:
        return f">u32 {_SOURCES} u32"
    return f">u32 {_SOURCES} / >u32@part {_SOURCES} u32"


def _reject_negations(modifiers: Modifiers, operands: Sequence[Operand]) -> str | None:
    a, b, c = (type(each) is Part and each.negated for each in operands[1:])
    if "po" in modifiers and (a != b or c):
        return "can negate neither the product nor the addend"
    return "can negate the product or the addend, but not both" if a != b and c else None


_scalar = partial(
    Row,
    operands=_scalar_operands,
    needs=FERMI,
    D=_WORDS,
    A=_WORDS,
    B=_WORDS,
    op="add min max",
    compare="eq ne lt le gt ge",
)


def _lanewise(lanes: int, parts: str) -> tuple[Row, ...]:
    row = partial(
        _scalar,
        operands=f">u32@{parts}_mask ^u32@{parts} ^u32@{parts} ^u32",
        needs=Needs(30, (3, 0)),
        reject=lambda m: "a sum is not saturated" if "sat" in m and "op" in m else None,
        op="add",
    )
    names = "vadd", "vsub", "vavrg", "vabsdiff", "vmin", "vmax"
    return (
        *(row(f"{name}{lanes}.$D.$A.$B{{.sat}}{{.$op}}") for name in names),
        row(f"vset{lanes}.$A.$B.$compare{{.$op}}"),
    )


ROWS = (
    *(
        _scalar(name + ".$D.$A.$B{.sat}{.$op}")
        for name in ("vadd", "vsub", "vabsdiff", "vmin", "vmax")
    ),
    *(
        _scalar(name + ".$D.$A.$B{.sat}.$mode{.$op}", B="u32", mode="clamp wrap")
        for name in ("vshl", "vshr")
    ),
    _scalar("vset.$A.$B.$compare{.$op}"),
    _scalar(
        "vmad.$D.$A.$B{.po}{.sat}{.$scale}",
        operands=">u32 -u32@part -u32@part -u32",
        reject_operands=_reject_negations,
        scale="shr7 shr15",
    ),
    *_lanewise(2, "halves"),
    *_lanewise(4, "bytes"),
)

"""The table of the PTX instructions that kaio knows.

`ROWS` has a `Row` for each family of instructions, and `form` looks a mnemonic up in it.
`SPECIAL_REGISTERS` maps each special register to its type and its `Needs`. `UNSUPPORTED` names the
features of PTX that the table leaves out.
"""

import copyreg
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from kaio._errors import ValidationError
from kaio.ir.isa._special import SPECIAL_REGISTERS
from kaio.ir.isa._specs import OperandSpec
from kaio.ir.isa._table import Effect, Form, Needs, Row
from kaio.ir.isa._unsupported import UNSUPPORTED

__all__ = [
    "ROWS",
    "SPECIAL_REGISTERS",
    "UNSUPPORTED",
    "Effect",
    "Form",
    "Needs",
    "OperandSpec",
    "Row",
    "form",
]

#: Each has a file of rows, in the notation that `_table` explains. To keep start-up quick, a file
#: is imported only when those before it have failed to match a mnemonic.
_FAMILIES = (
    "integer",
    "floating",
    "compare",
    "convert",
    "memory",
    "atomic",
    "sync",
    "control",
    "mma",
    "addresses",
    "mbarrier",
    "copies",
    "matrix",
    "video",
)

if TYPE_CHECKING:
    ROWS: tuple[Row, ...]
else:

    def __getattr__(name):
        if name != "ROWS":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return tuple(row for family in _FAMILIES for row in _rows(family))


@cache
def _rows(family: str) -> tuple[Row, ...]:
    return import_module(f"{__name__}._{family}").ROWS  # type: ignore[no-any-return]


@cache
def _by_first_word(family: str) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for row in _rows(family):
        rows.setdefault(row.opcode.partition(".")[0], []).append(row)
    return rows


@cache
def form(mnemonic: str) -> Form:
    """Look an instruction up in the table.

    Args:
        mnemonic: The opcode with its modifiers, such as "add.rn.f32".

    Returns:
        Its form. The same mnemonic always gives the same object.

    Raises:
        ValidationError: If the table does not have it. The message says why, or lists the opcode's
            forms.
    """
    words = mnemonic.split(".")
    related, reason = [], None
    for family in _FAMILIES:
        for row in _by_first_word(family).get(words[0], ()):
            related.append(row)
            if not _has_opcode(mnemonic, row):
                continue
            modifiers = row.match(words[row.opcode.count(".") + 1 :])
            if modifiers is not None:
                reason = row.reject(modifiers)
                if reason is None:
                    return Form(mnemonic, row, modifiers)
    raise ValidationError(_refusal(mnemonic, related, reason))


# Forms compare by identity, so a pickle or a copy must lead back to the cached one.
copyreg.pickle(Form, lambda each: (form, (each.mnemonic,)))


def _has_opcode(mnemonic: str, row: Row) -> bool:
    return f"{mnemonic}.".startswith(f"{row.opcode}.")


def _refusal(mnemonic: str, related: list[Row], reason: str | None) -> str:
    for each in UNSUPPORTED:
        if each.covers(mnemonic):
            return f"{mnemonic!r} is not supported: kaio does not have {each.feature}"
    if not related:
        return f"unknown or unsupported instruction {mnemonic!r}"
    opcode = max((row.opcode for row in related if _has_opcode(mnemonic, row)), key=len, default="")
    if not opcode:
        opcodes = ", ".join(dict.fromkeys(row.opcode for row in related))
        return f"unknown instruction {mnemonic!r}: there are {opcodes}"
    patterns = dict.fromkeys(row.pattern for row in related if row.opcode == opcode)
    reason = reason or f"its forms are {', '.join(patterns)}"
    return f"{mnemonic!r} is not a known form of {opcode}: {reason}"
